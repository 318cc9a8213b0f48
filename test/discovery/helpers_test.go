// Package discovery tests how servers get to Ready, on a fake clock and judged from MAAS's side.
package discovery

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

type server = simulator.Server

const (
	address = "192.0.2.10"
	mac     = "02:00:5e:aa:bb:01"
	// byBMC takes a power type and more fields.
	byBMC = `{kind: commission, bmc: {type: %s, address: ` + address + `, user: root, password: calvin}, %s}`
	// enlistTime is enough for a server that has just booted to become New.
	enlistTime = 4 * time.Minute
)

type world struct{ *sitetest.World }

// run runs a test on each MAAS version, with no machines.
func run(t *testing.T, test func(world)) {
	t.Helper()
	sitetest.RunBoth(t, 0, func(w *sitetest.World) {
		w.Config.Poll.Events = api.Duration(20 * time.Second) // These tests mostly wait, so polls are their main cost.
		test(world{w})
	})
}

// runEach is run for each of the cases, such as power types.
func runEach(t *testing.T, cases []string, test func(w world, name string)) {
	t.Helper()
	for _, name := range cases {
		t.Run(name, func(t *testing.T) { run(t, func(w world) { test(w, name) }) })
	}
}

// bothEnds are the types for which a placeholder becomes the real record, and gets a twin.
var bothEnds = []string{"ipmi", "redfish"}

func (w world) rack(servers ...server) {
	w.T.Helper()
	for _, s := range servers {
		if err := w.MAAS.Rack(s); err != nil {
			w.T.Fatal(err)
		}
	}
}

func (w world) boot(addressOrMAC string) {
	w.T.Helper()
	if err := w.MAAS.Boot(addressOrMAC); err != nil {
		w.T.Fatal(err)
	}
}

func (w world) fault(id, what string) {
	w.T.Helper()
	if err := w.MAAS.Fault(id, what); err != nil {
		w.T.Fatal(err)
	}
}

// enlisting racks a running server, and returns the id of the record that it makes.
func (w world) enlisting(s server) string {
	w.T.Helper()
	s.PoweredOn = true
	w.rack(s)
	machines := w.MAAS.Machines()
	return machines[len(machines)-1].SystemID
}

// enlisted is enlisting, once the machine is New.
func (w world) enlisted(s server) string {
	w.T.Helper()
	id := w.enlisting(s)
	w.Pass(enlistTime)
	return id
}

// deployed has another user deploy the server.
func (w world) deployed(s server) string {
	w.T.Helper()
	id := w.MAAS.AddReady(s)
	w.Outsider(simulator.OtherKey, "POST", "machines/"+id+"/?op=deploy")
	w.Pass(11 * time.Minute)
	return id
}

func (w world) admin(method, path string, form ...string) {
	w.T.Helper()
	w.Outsider(simulator.AdminKey, method, path, form...)
}

func (w world) want(holds bool, what string, shown ...any) {
	w.T.Helper()
	if !holds {
		w.T.Fatalf("want %s, got %s", what, sitetest.Show(shown))
	}
}

// records checks how many records MAAS has, and that none has a placeholder's name.
func (w world) records(count int) []simulator.Snapshot {
	w.T.Helper()
	machines := w.MAAS.Machines()
	if len(machines) != count || slices.ContainsFunc(machines, func(m simulator.Snapshot) bool { return strings.HasPrefix(m.Hostname, model.PlaceholderPrefix) }) {
		w.T.Fatalf("want %d records and no placeholder, got %s", count, sitetest.Show(machines))
	}
	return machines
}

// ready checks that an intent has left a real server Ready, and has reported its PXE MAC.
func (w world) ready(intent api.Intent) simulator.Snapshot {
	w.T.Helper()
	result := w.Succeeded(intent).Machines[0]
	machine := w.Machine(result.SystemID)
	w.want(machine.Status == "ready" && !machine.Placeholder && result.PXEMAC == machine.MACs[0] && result.Hostname == machine.Hostname,
		"a Ready machine with its PXE MAC", result, machine)
	return machine
}

// readyOnce is ready for the only record in MAAS, commissioned once and never power-cycled.
func (w world) readyOnce(intent api.Intent) simulator.Snapshot {
	w.T.Helper()
	machine := w.ready(intent)
	w.records(1)
	w.want(machine.Commissionings == 1 && machine.PowerCycles == 0, "one commissioning and no power cycle", machine)
	return machine
}

func (w world) noWrites() {
	w.T.Helper()
	w.want(len(w.Writes()) == 0, "no writes", w.Writes())
}

// calls counts the agent's writes with an op. A create has none.
func (w world) calls(op string) (count int) {
	for _, request := range w.Writes() {
		if request.Method == http.MethodPost && request.Op == op && strings.Contains(request.Path, "/machines/") {
			count++
		}
	}
	return count
}

func (w world) waitsFor(id, words string) {
	w.T.Helper()
	w.Eventually(id+" waits with "+words, func() bool {
		intent := w.Intent(id)
		w.want(!intent.State.Ended(), "an intent that waits with "+words, intent)
		return strings.Contains(intent.Message, words) || len(intent.Machines) > 0 && strings.Contains(intent.Machines[0].Message, words)
	})
}

func noted(intent api.Intent, words string) bool {
	return strings.Contains(strings.Join(intent.Machines[0].Notes, "\n"), words)
}

func isCreate(r *http.Request) bool {
	return r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/machines/") && r.URL.Query().Get("op") == ""
}

func answer(status int, body string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
}
