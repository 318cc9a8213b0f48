package simulator

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// machine is MAAS's record. The hardware that it stands for, if any, is a server.
type machine struct {
	rowID                               int
	systemID, hostname, description     string
	architecture, minKernel             string
	domain, pool, zone                  *named
	tags                                []string
	status                              status
	previous                            status // the last lasting status, to which rescue mode and mark_fixed return
	statusSince                         time.Time
	statusAction                        *string
	statusMessage, errorDescription     string
	epoch                               int // rises with each status change, which calls off the work of the last
	owner, agentName                    string
	annotations                         map[string]string
	locked, deleted, enlisting, scanned bool
	events                              []int // indexes into the event log

	bmc        *bmc
	powerKeys  map[string]string // the power parameters that are this machine's, not its BMC's
	powerState string            // what MAAS believes
	bmcReached bool
	powering   *powerAction // what the rack is doing with its BMC; always nil on 3.7
	server     *server      // nil for a placeholder
	phantom    *server      // what answers at a BMC address where nothing is racked
	run        *run
	faults     map[string]bool

	cpus, memory int
	uefi         bool // MAAS has seen it boot, and until then assumes a BIOS
	nics         []*nic
	gateway      *link
	storage

	commissioning, testing scriptSet
	testRuns               []*testRun
	statusBeforeTesting    status
	commissionOptions      url.Values
	deployment             deployment
	wipe                   wipe
	wipeEpoch              int // the epoch in which a network boot runs the wipe
	releaseRun
	releaseResults []releaseResultJSON
	vmHost         *vmHost // on which this VM runs
	counts         Counts
}

// scriptSet is the latest run of one kind of scripts. Its id is 0 if there was none.
type scriptSet struct {
	id     int
	result result
}

type result int

const (
	resultUnknown result = -1
	resultPending result = 0
	resultRunning result = 1
	resultPassed  result = 2
	resultFailed  result = 3
	resultAborted result = 5
)

var resultNames = map[result]string{
	resultUnknown: "Unknown", resultPending: "Pending", resultRunning: "Running", resultPassed: "Passed", resultFailed: "Failed", resultAborted: "Aborted",
}

func (mc *machine) fqdn() string { return mc.hostname + "." + mc.domain.name }

// fleet is every machine and server, with the indexes that keep a request's work apart from the fleet's size.
type fleet struct {
	machines    []*machine // oldest first
	byID        map[string]*machine
	byHostname  map[string]*machine
	byMAC       map[string]*machine
	byAddress   map[string][]*machine // by power address, as typed
	serversAt   map[string][]*server  // by BMC host, however spelt
	serverByMAC map[string]*server
}

func newFleet() fleet {
	return fleet{
		byID: map[string]*machine{}, byHostname: map[string]*machine{}, byMAC: map[string]*machine{},
		byAddress: map[string][]*machine{}, serversAt: map[string][]*server{}, serverByMAC: map[string]*server{},
	}
}

func byAge(a, b *machine) int { return cmp.Compare(a.rowID, b.rowID) }

// addMachine makes a New record. An empty hostname gets a random one.
func (m *MAAS) addMachine(hostname string) *machine {
	mc := &machine{
		rowID: m.nextID("node"), systemID: m.newSystemID(), statusSince: m.now, powerState: "unknown",
		domain: m.domains.items[0], pool: m.pools.items[0], zone: m.zones.items[0], bmc: &bmc{},
		commissioning: scriptSet{result: resultUnknown}, testing: scriptSet{result: resultUnknown},
	}
	m.machines = append(m.machines, mc)
	m.byID[mc.systemID] = mc
	m.rename(mc, hostname)
	return mc
}

func (m *MAAS) removeMachine(mc *machine) {
	for len(mc.nics) > 0 {
		m.removeNIC(mc, mc.nics[0])
	}
	m.unindexAddress(mc)
	i, _ := slices.BinarySearchFunc(m.machines, mc, byAge)
	m.machines = slices.Delete(m.machines, i, i+1)
	delete(m.byID, mc.systemID)
	delete(m.byHostname, mc.hostname)
	mc.deleted = true
	mc.epoch++
}

func (m *MAAS) rename(mc *machine, hostname string) {
	if hostname == "" {
		hostname = m.newHostname()
	}
	delete(m.byHostname, mc.hostname)
	mc.hostname = hostname
	m.byHostname[hostname] = mc
}

func (m *MAAS) newSystemID() string {
	const alphabet = "34678abcdefghkmnpqrstwxy"
	for {
		id := make([]byte, 6)
		for i := range id {
			id[i] = alphabet[m.random.IntN(len(alphabet))]
		}
		if m.byID[string(id)] == nil {
			return string(id)
		}
	}
}

var (
	adjectives = strings.Fields("able amber brave brisk civil clever daring eager early fair fine gentle grand hardy " +
		"honest jolly kind lively loyal merry mild neat noted polite proud quiet rapid sharp steady sunny tidy witty")
	animals = strings.Fields("alpaca badger bison condor coyote crane dingo egret falcon ferret gecko heron ibex " +
		"jackal koala lemur llama lynx marten newt ocelot otter panda quail raven seal stork tapir trout viper wren yak")
)

func (m *MAAS) newHostname() string {
	base := adjectives[m.random.IntN(len(adjectives))] + "-" + animals[m.random.IntN(len(animals))]
	name := base
	for n := 2; m.byHostname[name] != nil; n++ {
		name = fmt.Sprintf("%s%d", base, n)
	}
	return name
}

// uuid is kept as a number and spelt out on demand, which saves a large fleet some memory.
type uuid uint64

func (m *MAAS) newUUID() uuid { return uuid(m.random.Uint64() | 1) }

func (u uuid) MarshalText() ([]byte, error) {
	n := uint64(u)
	return fmt.Appendf(nil, "%08x-%04x-4%03x-a%03x-%012x", n>>32, n>>16&0xffff, n>>4&0xfff, n&0xfff, n*0x9e3779b97f4a7c15>>16), nil
}
