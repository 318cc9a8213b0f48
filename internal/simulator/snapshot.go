package simulator

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Snapshot is a machine as MAAS and its rack know it, including what the API does not show.
type Snapshot struct {
	SystemID, Hostname, Domain string
	Status                     string // as the list filter spells it
	StatusSince                time.Time
	StatusMessage              string
	Owner, AgentName           string
	Annotations                map[string]string
	Pool, Zone, Description    string
	Tags                       []string // sorted
	Locked                     bool
	MACs                       []string // of the physical NICs, the boot NIC first
	Addresses                  []string
	Serial                     string

	PowerType, PowerAddress  string
	PowerUser, PowerPassword string
	PoweredOn                bool // the truth, which MAAS may not know
	Placeholder              bool // no server has its MACs or has taken it over

	Series                           string
	KernelOptions                    string   // the extra ones that the deployment got
	ReleaseScripts                   []string // those that the latest release with any has run
	CrashDump                        bool
	UserData                         []byte
	CommissionOptions, DeployOptions url.Values // the forms of the latest such calls
	EraseMethod                      string     // of the latest erase: zero, secure, quick or "secure quick"
	Unerased                         bool       // its disks hold a deployment
	Claimed                          Claimed

	// Network and Storage are the configuration as text without ids: equal text is an equal configuration.
	Network, Storage string
	Counts
}

// Counts says how often things were done to a machine.
type Counts struct {
	Commissionings int // started, not counting the enlistment of a new record
	Deployments    int // started
	Erases         int // finished
	Tests          int // started, not counting those of commissioning
	PowerCalls     int // power changes that MAAS began, for whatever operation
	PowerCycles    int // restarts of the running server at its BMC, through any record
	LostWrites     int // times that 3.4 saved an old row over a change
	FailedLogins   int // at its BMC, through any record
	ScriptRuns     int // claims' scripts that a waiting service started, over all deployments
}

// Machines returns every machine, oldest first. It is not a request and costs nothing.
func (m *MAAS) Machines() []Snapshot {
	m.lock()
	defer m.unlock()
	return each(m.machines, m.snapshot)
}

// Machine returns one machine, and whether it exists.
func (m *MAAS) Machine(systemID string) (Snapshot, bool) {
	m.lock()
	defer m.unlock()
	if mc := m.byID[systemID]; mc != nil {
		return m.snapshot(mc), true
	}
	return Snapshot{}, false
}

// ServerState is what can be seen of a racked server, with or without a record.
type ServerState struct {
	PoweredOn                 bool
	PowerCycles, FailedLogins int
}

// ServerAt returns the first server racked at a BMC address, and whether there is one.
func (m *MAAS) ServerAt(address string) (ServerState, bool) {
	m.lock()
	defer m.unlock()
	servers := m.serversAt[hostOf(address)]
	if len(servers) == 0 {
		return ServerState{}, false
	}
	return ServerState{servers[0].on, servers[0].powerCycles, servers[0].failedLogins}, true
}

func (m *MAAS) snapshot(mc *machine) Snapshot {
	s := m.controlled(mc)
	out := Snapshot{
		SystemID: mc.systemID, Hostname: mc.hostname, Domain: mc.domain.name, Status: mc.status.filter(),
		StatusSince: mc.statusSince, StatusMessage: mc.statusMessage, Owner: mc.owner, AgentName: mc.agentName,
		Pool: mc.pool.name, Zone: mc.zone.name, Description: mc.description, Tags: slices.Sorted(slices.Values(mc.tags)),
		Locked: mc.locked, Addresses: mc.addresses(), PowerType: mc.bmc.powerType, PowerAddress: mc.bmc.address(),
		PowerUser: mc.bmc.parameters["power_user"], PowerPassword: mc.bmc.parameters["power_pass"], PoweredOn: s.on,
		Placeholder: m.isPlaceholder(mc), Series: mc.deployment.series, UserData: slices.Clone(mc.deployment.userData),
		CommissionOptions: maps.Clone(mc.commissionOptions), DeployOptions: maps.Clone(mc.deployment.options),
		Network: mc.describeNetwork(), Storage: mc.describeStorage(), Counts: mc.counts,
	}
	out.ReleaseScripts = slices.Clone(mc.scriptsRun)
	out.KernelOptions, out.CrashDump = mc.deployment.kernelOptions, mc.deployment.crashDump
	out.PowerCycles, out.FailedLogins = s.powerCycles, s.failedLogins
	if service := mc.deployment.service; service != nil {
		out.Claimed = service.done
		out.Claimed.SSHKeys = slices.Clone(service.done.SSHKeys)
	}
	if mc.wipeEpoch > 0 && (!mc.scriptsOnly || len(mc.scriptsAsked) == 0) {
		out.EraseMethod = mc.wipe.String()
	}
	if len(mc.annotations) > 0 {
		out.Annotations = maps.Clone(mc.annotations)
	}
	if mc.server != nil {
		out.Serial, out.Unerased = mc.server.Serial, mc.server.holdsData
	}
	for _, n := range mc.nics {
		if n.kind == "physical" {
			out.MACs = append(out.MACs, n.mac)
		}
	}
	return out
}

// describeNetwork leaves out what MAAS changes by itself or cannot put back, and that makes no difference to a
// deployment: link_up links, addresses of auto links, a NIC's own empty fabric, and an MTU of 1500.
func (mc *machine) describeNetwork() string {
	lines := each(mc.nics, func(n *nic) string {
		line := n.name + " " + n.kind
		if len(n.parents) > 0 {
			line += " on " + strings.Join(nicNames(n.parents), "+")
		}
		if n.vlan != nil && !n.vlan.fabric.automatic {
			line += fmt.Sprintf(" vlan=%s/%d", n.vlan.fabric.name, n.vlan.vid)
		}
		for _, key := range sortedKeys(n.params) {
			if key != "mtu" || n.params[key] != defaultMTU {
				line += fmt.Sprintf(" %s=%v", key, n.params[key])
			}
		}
		if len(n.tags) > 0 {
			line += " tags=" + strings.Join(n.tags, ",")
		}
		links := each(filter(n.links, func(l *link) bool { return l.mode != "link_up" }), mc.describeLink)
		slices.Sort(links)
		return line + strings.Join(links, "") + "\n"
	})
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func (mc *machine) describeLink(l *link) string {
	text := " [" + l.mode
	if l.subnet != nil {
		text += " " + l.subnet.cidr.String()
	}
	if l.mode == "static" {
		text += " " + l.address.String()
	}
	if l == mc.gateway {
		text += " gateway"
	}
	return text + "]"
}

func (mc *machine) describeStorage() string {
	lines := each(mc.allDevices(), func(d *device) string {
		line := fmt.Sprintf("%s %d", d.fullName(), d.size)
		if d == mc.bootDevice() {
			line += " boot"
		}
		if d.fs != nil {
			line += ": " + d.fs.usedFor()
			if d.fs.options != "" {
				line += " (" + d.fs.options + ")"
			}
			if g := d.fs.group; g != nil && g.kind == bcaches {
				line += ", " + g.cacheMode + " through " + g.cacheSet.members[0].fullName()
			}
		}
		return line + "\n"
	})
	for _, fs := range mc.special {
		lines = append(lines, fs.usedFor()+"\n")
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
