package deployment

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// named is a spec's usual settings: numbered names and static addresses.
const named = `set: {hostname: 'w-{{.Seq}}', interfaces: [{name: eth0, links: [{address: '{{ipAdd "198.51.100.10" .Seq}}'}]}]}`

func spec(fields string, args ...any) string {
	return fmt.Sprintf(`{kind: apply, allocation: w, `+fields+`}`, args...)
}

func (w world) apply(fields string, args ...any) api.Intent {
	w.T.Helper()
	return w.Must("%s", spec(fields, args...))
}

// members returns what MAAS has of the allocation w's machines, by index.
func (w world) members() (machines []simulator.Snapshot) {
	for _, record := range w.Site().Fleet.Members("w") {
		machines = append(machines, w.Machine(record.SystemID))
	}
	return machines
}

// identities are what a rollout must keep.
func identities(machines []simulator.Snapshot) (list []string) {
	for _, machine := range machines {
		list = append(list, fmt.Sprint(machine.SystemID, machine.Hostname, machine.Addresses))
	}
	return list
}

func each[T any](machines []simulator.Snapshot, field func(simulator.Snapshot) T) string {
	var words []string
	for _, machine := range machines {
		words = append(words, fmt.Sprint(field(machine)))
	}
	return strings.Join(words, " ")
}

func (w world) has(what, want string, field func(simulator.Snapshot) string) {
	w.T.Helper()
	if got := each(w.members(), field); got != want {
		w.T.Fatalf("the members' %s: want %s, got %s", what, want, got)
	}
}

func (w world) hasSeries(want string) {
	w.T.Helper()
	w.has("series", want, func(m simulator.Snapshot) string { return cmp.Or(m.Series, "-") })
}

func (w world) hasNames(want string) {
	w.T.Helper()
	w.has("names", want, func(m simulator.Snapshot) string { return m.Hostname })
}

func (w world) hasInstalls(want string) {
	w.T.Helper()
	w.has("installations", want, func(m simulator.Snapshot) string { return strconv.Itoa(m.Deployments) })
}

func (w world) plans(want, fields string, args ...any) api.Plan {
	w.T.Helper()
	plan := w.Plan("%s", spec(fields, args...))
	var actions []string
	for _, machine := range plan.Machines {
		actions = append(actions, string(machine.Action))
	}
	w.expect(strings.Join(actions, " ") == want, "a plan to "+want, plan)
	return plan
}

// atGate waits until a machine of the intent is at a gate, and returns its system id.
func (w world) atGate(intent string, gate api.Gate) (id string) {
	w.T.Helper()
	w.Eventually("a machine is at the gate "+string(gate), func() bool {
		for _, machine := range w.Intent(intent).Machines {
			if machine.Gate == gate {
				id = machine.SystemID
				return true
			}
		}
		w.expect(!w.Intent(intent).State.Ended(), "an open intent", w.Intent(intent))
		return false
	})
	return id
}

func (w world) resume(intent, id string) {
	w.T.Helper()
	w.Must(`{kind: resume, intent: %s, machine: {system_id: '%s'}}`, intent, id)
	w.Pass(time.Second)
}

// mostDown reports the most of these machines that are not Deployed at once, from now on.
func (w world) mostDown(machines []simulator.Snapshot) func() int {
	var mu sync.Mutex
	down, most := map[string]bool{}, 0
	w.MAAS.OnStatus(func(id, status string) {
		mu.Lock()
		defer mu.Unlock()
		if delete(down, id); status != "deployed" && slices.ContainsFunc(machines, func(m simulator.Snapshot) bool { return m.SystemID == id }) {
			down[id] = true
		}
		most = max(most, len(down))
	})
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		return most
	}
}
