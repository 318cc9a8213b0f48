package promises

import (
	"net/http"
	"net/url"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// A fate is what befalls a story at one of its writes.
type fate struct {
	name     string
	maasOnly bool
	fault    fault
	// meanwhile is what others do at that moment, given the story's first intent. It changes how the story ends.
	meanwhile func(r *rig, c call, intent string)
}

// longDown lets MAAS finish whatever it had begun.
const longDown = 150 * time.Second

var fates = []fate{
	{name: "crash before", fault: fault{dropped: true, down: time.Second}},
	{name: "crash after", fault: fault{down: time.Second}},
	{name: "reply lost", fault: fault{unanswered: true}},
	{name: "cancel", fault: fault{stall: time.Millisecond}, meanwhile: cancelIt},
	{name: "long crash", maasOnly: true, fault: fault{down: longDown}},
	{name: "504 after", maasOnly: true, fault: fault{status: http.StatusGatewayTimeout}},
	{name: "late arrival", maasOnly: true, fault: fault{late: true, down: time.Second}},
	{name: "cancel while down", maasOnly: true, fault: fault{down: time.Second}, meanwhile: cancelIt},
	{name: "taken while down", maasOnly: true, fault: fault{down: longDown}, meanwhile: usurp},
}

func cancelIt(r *rig, _ call, intent string) {
	if intent != "" {
		r.submit(`{id: interrupt, kind: cancel, intent: %s}`, intent)
	}
}

// usurp has a person who shares the agent's user release the machine, and deploy it for themselves.
func usurp(r *rig, c call, _ string) {
	time.Sleep(5 * time.Second)
	r.meddle(simulator.AdminKey, http.MethodPost, "machines/"+c.machine+"/?op=release", c.machine, nil)
	time.Sleep(longDown / 2)
	if c.machine != "" && r.meddle(simulator.AdminKey, http.MethodPost, "machines/?op=allocate", c.machine, url.Values{"system_id": {c.machine}}) {
		r.deployAs(simulator.AdminKey, c.machine)
	}
}

func (r *rig) deployAs(key, machine string) {
	r.meddle(key, http.MethodPost, "machines/"+machine+"/?op=deploy", machine, nil)
	r.locked(func() { delete(r.ledger.dirty, machine) }) // The disks are theirs now.
}
