package acceptance

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/maas-agent/maas-agent/api"
)

const (
	allocation = "acceptance"
	// lifeTime is what a slow server may need. Go's time-out ends a test with no clean-up.
	lifeTime = 2 * time.Hour
)

var approveAll = []string{api.ApproveAll}

// wiping is a test that writes to the machines of -wipe, and leaves them as it found them.
type wiping struct {
	maas   target
	agent  running
	guard  *guard
	id     string              // the first of the machines
	name   string              // begins every name that the test gives
	before map[string]settings // by system id
	sent   sync.Map            // the url.Values of each machine's latest deploy call
}

// stage is a part of a test that builds on those before it.
type stage struct {
	name string
	run  func(*testing.T)
}

// eachWiping runs the stages in order on each target, until one fails.
func eachWiping(t *testing.T, stages func(*wiping) []stage) {
	eachTarget(t, func(t *testing.T, maas target) {
		w := &wiping{maas: maas, name: "acceptance-" + strings.ToLower(rand.Text()[:8]), before: wipeable(t, maas)}
		w.id = maas.machines[0]
		w.guard = &guard{machines: maas.machines, name: w.name, onDeploy: func(id string, form url.Values) { w.sent.Store(id, form) }}
		defer report(t, w.guard)
		w.agent = startAgent(t, maas, w.guard)
		t.Cleanup(func() { w.cleanUp(t) })
		for _, stage := range stages(w) {
			if !t.Run(stage.name, stage.run) {
				return
			}
			for _, id := range maas.machines {
				agreeOn(t, maas, w.agent, id)
			}
		}
		w.expectAsBefore(t, maas.machines...)
	})
}

// wipeable ends the test unless every machine is free, and returns their settings.
func wipeable(t *testing.T, maas target) map[string]settings {
	if len(maas.machines) == 0 {
		t.Skip("name machines with -wipe SYSTEM_ID,…; their disks will be erased")
	}
	if deadline, ok := t.Deadline(); ok && maas.simulator == nil && time.Until(deadline) < lifeTime {
		t.Fatal("add -timeout 0: a time-out would leave the machines half way")
	}
	before := map[string]settings{}
	for _, id := range maas.machines {
		m := maas.read(t, id)
		switch {
		case m.Status != "Ready" || m.Owner != "" || m.Locked:
			t.Fatalf("%s (%s) is %s with the owner %q; -wipe takes only Ready machines that nobody holds", id, m.Hostname, m.Status, m.Owner)
		case m.PowerType == "" || m.PowerType == "manual":
			t.Fatalf("%s (%s) has no BMC, so MAAS cannot boot it", id, m.Hostname)
		case m.hasTag(quarantinedTag) || m.hasTag(retiredTag):
			t.Fatalf("%s (%s) is quarantined or retired", id, m.Hostname)
		}
		before[id] = m.sorted()
	}
	return before
}

// expect reads a machine from MAAS, and requires a status.
func (w *wiping) expect(t *testing.T, id, status string) record {
	t.Helper()
	m := w.maas.read(t, id)
	if m.Status != status {
		t.Fatalf("MAAS says that %s is %s, want %s", id, m.Status, status)
	}
	return m
}

func (w *wiping) expectAsBefore(t *testing.T, ids ...string) {
	t.Helper()
	for _, id := range ids {
		m := w.expect(t, id, "Ready")
		if diff := cmp.Diff(w.before[id], m.sorted(), cmpopts.EquateEmpty()); diff != "" || m.Owner != "" {
			t.Errorf("the owner of %s is %q; settings (-before +after):\n%s", id, m.Owner, diff)
		}
	}
}

// shows requires each of the facts of a machine, which are named for the message.
func shows(t *testing.T, m record, facts map[string]bool) {
	t.Helper()
	for what, holds := range facts {
		if !holds {
			t.Errorf("MAAS does not show %s: %+v", what, m)
		}
	}
}

func (w *wiping) withoutWrites(t *testing.T, act func()) {
	t.Helper()
	_, before, _ := w.guard.counts()
	act()
	if _, after, _ := w.guard.counts(); after != before {
		t.Errorf("the agent made %d writes, want none", after-before)
	}
}

// deployedWith returns a field of the latest call that deployed the machine.
func (w *wiping) deployedWith(id, field string) string {
	form, _ := w.sent.Load(id)
	values, _ := form.(url.Values)
	return values.Get(field)
}

func among(ids []string) *api.Match {
	return &api.Match{Where: `machine.system_id in ["` + strings.Join(ids, `", "`) + `"]`}
}

// cleanUp gives back what the agent holds if a stage failed, and deletes the test's tags, which the agent never does.
func (w *wiping) cleanUp(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), lifeTime)
	defer cancel()
	if t.Failed() {
		running, _ := w.agent.Intents(ctx, api.Query{State: string(api.StateRunning)})
		for _, intent := range running.Items {
			_, _ = w.agent.Do(ctx, api.Request{ID: "cancel-" + intent.ID, Kind: api.KindCancel, Intent: intent.ID}, nil)
		}
		held, _ := w.agent.Allocations(ctx, api.Query{})
		for _, a := range held.Items {
			_, _ = w.agent.Do(ctx, api.Request{ID: "clean-up-" + a.Name, Kind: api.KindRelease, Allocation: a.Name, Approve: approveAll}, nil)
		}
		t.Logf("look at %s in MAAS: a failed test may leave them renamed, tagged or deployed", strings.Join(w.maas.machines, ", "))
	}
	tags, err := w.maas.kernelOptions(ctx)
	must(t, err)
	for tag, options := range tags {
		if strings.Contains(tag+options, w.name) {
			must(t, w.maas.call(ctx, http.MethodDelete, "tags/"+tag+"/", nil))
		}
	}
}
