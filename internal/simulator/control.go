package simulator

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	faultCommissioning = "commissioning"
	faultTesting       = "testing"
	faultDeploy        = "deploy"
	faultHang          = "hang"
	faultErase         = "erase"
	faultQuickErase    = "quick_erase"
	faultRescue        = "rescue"
	faultPower         = "power"
	faultService       = "service"
)

var faultNames = []string{faultCommissioning, faultTesting, faultDeploy, faultHang, faultErase, faultQuickErase, faultRescue, faultPower, faultService}

// Rack adds a server that MAAS does not know. It enlists when it boots.
func (m *MAAS) Rack(spec Server) error {
	m.lock()
	defer m.unlock()
	s, err := m.rackServer(spec)
	if err == nil && s.on && !s.NeverEnlists {
		m.netboot(s)
	}
	return err
}

// Boot presses the power or reset button of the server with this MAC, or of all those at this BMC address.
func (m *MAAS) Boot(addressOrMAC string) error {
	m.lock()
	defer m.unlock()
	servers := m.serversAt[hostOf(addressOrMAC)]
	if mac, ok := parseMAC(addressOrMAC); ok && m.serverByMAC[mac] != nil {
		servers = []*server{m.serverByMAC[mac]}
	} else if mc := m.byMAC[mac]; mc != nil && mc.server != nil {
		servers = []*server{mc.server}
	}
	if len(servers) == 0 {
		return fmt.Errorf("no server has the MAC or BMC address %q", addressOrMAC)
	}
	for _, s := range servers {
		m.switchOn(s)
	}
	return nil
}

// AddReady adds a server with its Ready record, logging no event, and returns the system id.
// It panics if Rack would refuse the server, or if its hostname or a MAC is in use.
func (m *MAAS) AddReady(spec Server) string {
	m.lock()
	defer m.unlock()
	return m.addReady(spec).systemID
}

func (m *MAAS) addReady(spec Server) *machine {
	mc := m.addKnown(spec)
	mc.uefi = true
	m.scan(mc)
	m.scheduleTests(mc, nil)
	mc.endTests(resultPassed)
	mc.status, mc.statusMessage = statusReady, "Ready"
	return mc
}

// AddVM adds a virtual machine that has just been composed and is Commissioning. It panics as AddReady does.
func (m *MAAS) AddVM(spec Server) string {
	m.lock()
	defer m.unlock()
	mc := m.addKnown(m.vmSpec(spec))
	mc.server.virtual = true
	mc.vmHost = find(m.vmHosts, func(h *vmHost) bool { return h.host.systemID == spec.VMHost })
	m.addPhysical(mc, "eth0", mc.server.MACs[0])
	m.log(mc, levelInfo, "Commissioning", "")
	mc.commissioning = scriptSet{m.nextID("scripts"), resultPending}
	mc.counts.Commissionings++
	m.setStatus(mc, statusCommissioning)
	m.bootInto(mc)
	return mc.systemID
}

func (m *MAAS) vmSpec(spec Server) Server {
	if spec.PowerType == "" {
		spec.PowerType, spec.PowerAddress = "lxd", "https://10.199.0.1:8443"
		spec.PowerParameters = map[string]string{"instance_name": fmt.Sprintf("vm%d", m.nextID("vm"))}
	}
	spec.Tags = append(without(spec.Tags, "virtual"), "virtual")
	return spec
}

func (m *MAAS) addKnown(spec Server) *machine {
	s, err := m.rackServer(spec)
	if err == nil && (m.byHostname[spec.Hostname] != nil || m.recordOf(s) != nil) {
		err = fmt.Errorf("the hostname %q or a MAC address is in use", spec.Hostname)
	}
	if err != nil {
		panic("simulator: " + err.Error())
	}
	mc := m.addMachine(spec.Hostname)
	mc.server, mc.architecture, mc.bmcReached = s, architectures[0], true
	power := s.powerSettings(s.PowerType)
	if s.PowerUser != "" {
		power.parameters["power_user"], power.parameters["power_pass"] = s.PowerUser, s.PowerPassword
	}
	m.setPower(mc, power)
	mc.observePower(onOff(s.on))
	mc.zone, mc.pool = m.zones.ensure(spec.Zone), m.pools.ensure(spec.Pool)
	for _, name := range spec.Tags {
		if m.findTag(name) == nil {
			m.addTag(tagJSON{Name: name})
		}
	}
	mc.tags = slices.Clone(spec.Tags)
	return mc
}

// Fault makes a machine's commissioning, testing, deploy, erase, rescue or power fail, or its deployment hang,
// every time until ClearFault. With quick_erase, a quick erase leaves the data and MAAS counts it as done.
// With service, a stock's waiting service stands still and says nothing.
func (m *MAAS) Fault(systemID, what string) error {
	m.lock()
	defer m.unlock()
	mc := m.byID[systemID]
	switch {
	case mc == nil:
		return fmt.Errorf("no machine has the system id %q", systemID)
	case !slices.Contains(faultNames, what):
		return fmt.Errorf("unknown fault %q: the faults are %s", what, strings.Join(faultNames, ", "))
	case mc.faults == nil:
		mc.faults = map[string]bool{}
	}
	mc.faults[what] = true
	return nil
}

// ClearFault ends the named faults of a machine, or all of them if none is named.
func (m *MAAS) ClearFault(systemID string, what ...string) {
	m.lock()
	defer m.unlock()
	if len(what) == 0 {
		what = faultNames
	}
	if mc := m.byID[systemID]; mc != nil {
		for _, name := range what {
			delete(mc.faults, name)
		}
	}
}

// BreakImage makes every deployment of a series, such as "jammy", fail.
func (m *MAAS) BreakImage(series string) { m.locked(func() { m.brokenImages[series] = true }) }

// FixImage undoes BreakImage.
func (m *MAAS) FixImage(series string) { m.locked(func() { delete(m.brokenImages, series) }) }

// SetRackConnected disconnects or reconnects the rack controller, without which nothing boots or changes power.
func (m *MAAS) SetRackConnected(connected bool) {
	m.lock()
	defer m.unlock()
	m.rackDown = !connected
	for _, mc := range m.machines {
		if connected && mc.bmcReached {
			mc.observePower(onOff(m.controlled(mc).on))
		} else if !connected && !m.v37 {
			mc.powerState = "unknown"
		}
	}
}

// SetBMCsReachable cuts off or restores every BMC.
func (m *MAAS) SetBMCsReachable(reachable bool) { m.locked(func() { m.bmcsDown = !reachable }) }

// SetBMCDelay sets how long a power change takes. It starts as one second.
func (m *MAAS) SetBMCDelay(d time.Duration) { m.locked(func() { m.bmcDelay = d }) }

// SetPowerQueryDelay sets how long a BMC takes over the power check that follows commissioning, testing and
// deployment by 20 seconds, and over query_power_state. 3.4 can lose a write made in that time. It starts as zero: MAAS then knows the
// power state at once, and loses nothing. With any other value a dead BMC takes longer than query_power_state waits.
func (m *MAAS) SetPowerQueryDelay(d time.Duration) { m.locked(func() { m.queryDelay = d }) }

// SetSiteErase makes every release erase, by zeroing the disks, which takes four hours. For the other methods
// use MAAS's own set_config.
func (m *MAAS) SetSiteErase(forced bool) {
	m.locked(func() { m.erasing = eraseSettings{forced: forced} })
}

// SetVMHost makes an allocation that names no system id and matches nothing compose a VM, even in a dry run.
func (m *MAAS) SetVMHost(present bool) { m.locked(func() { m.composes = present }) }

// AddScript makes a script name valid for commissioning and testing.
func (m *MAAS) AddScript(name string) { m.locked(func() { m.scripts = append(m.scripts, name) }) }

// OnStatus has f called after each status change, one at a time and in order. It may call m, and should be quick.
func (m *MAAS) OnStatus(f func(systemID, status string)) { m.locked(func() { m.onStatus = f }) }

// SetCommissioningHook has f called, in a goroutine that Close waits for, whenever a server runs its
// commissioning scripts, at enlistment too.
func (m *MAAS) SetCommissioningHook(f func(Snapshot)) { m.locked(func() { m.onCommissioning = f }) }

// control serves /sim/, for tests in other processes.
func (m *MAAS) control(r *http.Request, body []byte) (any, error) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	var err error
	switch {
	case r.URL.Path != "/sim/servers" && r.URL.Path != "/sim/faults":
		return nil, refuse(http.StatusNotFound, "The controls are POST /sim/servers and POST /sim/faults.")
	case r.Method != http.MethodPost:
		return nil, refuse(http.StatusMethodNotAllowed, "Use POST.")
	case r.URL.Path == "/sim/servers":
		err = m.rackFromJSON(decoder)
	default:
		err = m.faultFromJSON(decoder)
	}
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "%v", err)
	}
	return struct{}{}, nil
}

func (m *MAAS) rackFromJSON(decoder *json.Decoder) error {
	var s struct {
		PowerType       string            `json:"power_type"`
		PowerAddress    string            `json:"power_address"`
		PowerUser       string            `json:"power_user"`
		PowerPassword   string            `json:"power_pass"`
		PowerParameters map[string]string `json:"power_parameters"`
		MACs            []string          `json:"macs"`
		BMCMAC          string            `json:"bmc_mac"`
		Serial          string            `json:"serial"`
		PoweredOn       bool              `json:"powered_on"`
		NeverEnlists    bool              `json:"never_enlists"`
		EnlistAs        string            `json:"enlist_as"`
		Dead            bool              `json:"dead"`
	}
	if err := decoder.Decode(&s); err != nil {
		return fmt.Errorf("reading the server: %w", err)
	}
	return m.Rack(Server{
		PowerType: s.PowerType, PowerAddress: s.PowerAddress, PowerUser: s.PowerUser, PowerPassword: s.PowerPassword,
		PowerParameters: s.PowerParameters, MACs: s.MACs, BMCMAC: s.BMCMAC, Serial: s.Serial, PoweredOn: s.PoweredOn,
		NeverEnlists: s.NeverEnlists, EnlistAs: s.EnlistAs, Dead: s.Dead,
	})
}

func (m *MAAS) faultFromJSON(decoder *json.Decoder) error {
	var fault struct {
		SystemID string `json:"system_id"`
		What     string `json:"what"`
		Clear    bool   `json:"clear"`
	}
	if err := decoder.Decode(&fault); err != nil {
		return fmt.Errorf("reading the fault: %w", err)
	}
	if fault.Clear {
		m.ClearFault(fault.SystemID, words(fault.What)...)
		return nil
	}
	return m.Fault(fault.SystemID, fault.What)
}
