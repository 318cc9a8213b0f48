package simulator

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Server is a piece of hardware. Whatever is left out comes from the standard model: an IPMI BMC that takes any
// login, three 10 Gbit/s NICs, 8 cores, 16 GiB, a 250 GB SSD and two 500 GB disks.
type Server struct {
	PowerType, PowerAddress  string
	PowerUser, PowerPassword string            // if set, the BMC refuses other logins, but for the one that MAAS adds
	PowerParameters          map[string]string // such as node_id, or the webhook URIs
	MACs                     []string          // the first boots from the network
	BMCMAC, Serial           string
	PoweredOn                bool   // it has just booted, and enlists at once
	NeverEnlists             bool   // with PoweredOn: it runs its own OS, and enlists only if it is rebooted
	EnlistAs                 string // the power type that it enlists with; default PowerType
	Dead                     bool   // its BMC does not answer
	FixedCredentials         bool   // commissioning cannot add MAAS's own user to its BMC

	DPU    bool   // which 3.7 refuses to erase
	VMHost string // for AddVM: the system id of a machine that is deployed as a VM host

	CPUs, MemoryMiB int
	Disks           []Disk
	NICSpeeds       []int // in Mbit/s; if set, the server has this many NICs

	// These describe the record that AddReady or AddVM makes. A zone, pool or tag is created where missing.
	Hostname, Zone, Pool string
	Tags                 []string
}

// Disk is a physical disk of a Server.
type Disk struct {
	Name          string
	Size          int64 // in bytes
	Tags          []string
	Model, Serial string
}

type server struct {
	Server
	number       int
	racked       bool // known to exist, rather than assumed from a record's MAC
	virtual      bool
	on           bool
	boots        int // rises with each change of power, which ends whatever was running
	maasPassword string
	subnet       *subnet // where it boots from
	holdsData    bool
	failedLogins int
	powerCycles  int
}

func (m *MAAS) newServer(spec Server) *server {
	n := m.nextID("server")
	s := &server{Server: spec, number: n, on: spec.PoweredOn}
	s.PowerType = cmp.Or(s.PowerType, "ipmi")
	s.PowerParameters = maps.Clone(s.PowerParameters)
	s.CPUs, s.MemoryMiB = cmp.Or(s.CPUs, 8), cmp.Or(s.MemoryMiB, 16384)
	s.maasPassword = fmt.Sprintf("generated-%08x", m.random.Uint32())
	s.MACs, s.NICSpeeds, s.Disks = slices.Clone(s.MACs), slices.Clone(s.NICSpeeds), slices.Clone(s.Disks)
	for len(s.MACs) < cmp.Or(len(spec.NICSpeeds), 3) {
		s.MACs = append(s.MACs, fmt.Sprintf("52:54:%02x:%02x:%02x:%02x", 0xf0+n>>16, n>>8&0xff, n&0xff, len(s.MACs)))
	}
	for len(s.NICSpeeds) < len(s.MACs) {
		s.NICSpeeds = append(s.NICSpeeds, 10000)
	}
	if len(s.Disks) == 0 {
		rotary := []string{"rotary", "7200rpm", "sata"}
		s.Disks = []Disk{{Size: 250e9, Tags: []string{"ssd", "sata"}}, {Size: 500e9, Tags: rotary}, {Size: 500e9, Tags: rotary}}
	}
	for i := range s.Disks {
		d := &s.Disks[i]
		d.Name, d.Model = cmp.Or(d.Name, fmt.Sprintf("sd%c", 'a'+i)), cmp.Or(d.Model, "SIM DISK")
		d.Serial = cmp.Or(d.Serial, fmt.Sprintf("%06d-%s", n, d.Name))
	}
	// MAAS takes disks in the order of their names, so nvme0n1 and not sda is the boot disk.
	slices.SortFunc(s.Disks, func(a, b Disk) int { return cmp.Compare(a.Name, b.Name) })
	return s
}

// rackServer checks spec and puts the server in the rack.
func (m *MAAS) rackServer(spec Server) (*server, error) {
	for _, powerType := range []string{spec.PowerType, spec.EnlistAs} {
		if _, ok := drivers[powerType]; !ok {
			return nil, fmt.Errorf("unknown power type %q", powerType)
		}
	}
	spec.MACs = slices.Clone(spec.MACs)
	for i, text := range spec.MACs {
		mac, ok := parseMAC(text)
		if !ok {
			return nil, fmt.Errorf("%q is not a MAC address", text)
		}
		if m.serverByMAC[mac] != nil || slices.Contains(spec.MACs[:i], mac) {
			return nil, fmt.Errorf("a server with the MAC address %s is racked already", mac)
		}
		spec.MACs[i] = mac
	}
	s := m.newServer(spec)
	if n := s.number; s.PowerAddress == "" && strings.Contains(drivers[s.PowerType].shared, "power_address") {
		s.PowerAddress = fmt.Sprintf("10.%d.%d.%d", 200+n/62500, n/250%250, 1+n%250)
	}
	m.register(s)
	return s, nil
}

func (m *MAAS) register(s *server) {
	if s.racked {
		return
	}
	s.racked = true
	if host := hostOf(s.PowerAddress); host != "" {
		m.serversAt[host] = append(m.serversAt[host], s)
	}
	for _, mac := range s.MACs {
		m.serverByMAC[mac] = s
	}
}

// hostOf reduces the spellings of a BMC address to one. It never resolves a name.
func hostOf(address string) string {
	if _, rest, ok := strings.Cut(address, "://"); ok {
		address = rest
	}
	address, _, _ = strings.Cut(address, "/")
	address = strings.TrimSpace(address[strings.LastIndex(address, "@")+1:])
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = address
	}
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		host = ip.String()
	}
	// Virtual BMCs share a host, and each has a port of its own.
	if !slices.Contains([]string{"", "22", "80", "443", "623", "6794", "8006", "8443"}, port) {
		host = net.JoinHostPort(host, port)
	}
	return strings.ToLower(host)
}

// rackedAt returns the racked server that mc's power parameters lead to.
func (m *MAAS) rackedAt(mc *machine) *server {
	return find(m.serversAt[hostOf(mc.bmc.address())], func(s *server) bool {
		for key, value := range mc.powerKeys {
			if own := s.PowerParameters[key]; key != "mac_address" && value != "" && own != "" && own != value {
				return false
			}
		}
		return true
	})
}

// findServer decides what a new record with MACs stands for: the server that has them, nothing if another
// server is racked at its BMC address, or else a server that is taken to exist.
func (m *MAAS) findServer(mc *machine, macs []string) {
	for _, mac := range macs {
		if mc.server = m.serverByMAC[mac]; mc.server != nil {
			return
		}
	}
	if m.rackedAt(mc) == nil {
		mc.server = m.newServer(Server{
			PowerType: mc.bmc.powerType, PowerAddress: mc.bmc.address(), PowerParameters: mc.powerKeys, MACs: macs,
		})
		mc.phantom = mc.server
	}
}

// controlled returns the server that a power call for mc acts on.
func (m *MAAS) controlled(mc *machine) *server {
	if s := m.rackedAt(mc); s != nil {
		return s
	}
	if mc.server != nil && mc.bmc.address() == "" {
		return mc.server
	}
	if mc.phantom == nil {
		mc.phantom = &server{} // a BMC that obeys, in a server that never reaches MAAS
	}
	return mc.phantom
}

func (m *MAAS) isPlaceholder(mc *machine) bool {
	return mc.server == nil || !mc.server.racked && m.controlled(mc) != mc.server
}

// powerSettings are what the server reports of its BMC once MAAS's user has been added to it.
func (s *server) powerSettings(powerType string) powerSettings {
	parameters := map[string]string{
		"power_address": s.PowerAddress, "power_user": "maas", "power_pass": s.maasPassword, "mac_address": s.BMCMAC,
	}
	if powerType == "webhook" {
		clear(parameters)
	}
	maps.Copy(parameters, s.PowerParameters)
	return powerSettings{powerType, parameters}
}

func (s *server) accepts(b *bmc) bool {
	user, password := b.parameters["power_user"], b.parameters["power_pass"]
	if _, hasUsers := b.parameters["power_user"]; !hasUsers || s.PowerUser == "" && s.PowerPassword == "" {
		return true
	}
	return user == s.PowerUser && password == s.PowerPassword || user == "maas" && password == s.maasPassword
}
