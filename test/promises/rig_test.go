// Package promises holds the agent to docs/promises.md through crashes, lost replies and chaos, on a fake clock.
package promises

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/site"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// secret is in every password and all user data that these tests send.
const secret = "hunter2-do-not-show"

// secretsKey is for the runs that encrypt what they store.
const secretsKey = "a key of the right length for these tests"

// speed makes commissioning take one minute and deployment two, so that a run has few polls.
const speed = 5

var tracing = flag.Bool("timeline", false, "log the intents, faults, writes to MAAS and changes of status of each run")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A promise is what a breach is filed under.
type promise string

const (
	oneOutcome    promise = "every intent gets exactly one outcome"
	noLeak        promise = "no machine is held without a record, or by two allocations"
	noPlaceholder promise = "no placeholder is left"
	onlyOurs      promise = "nothing that is not ours is written to"
	onlyOnce      promise = "no machine is deployed or power-cycled twice"
	noWipe        promise = "no running machine is wiped without a current intent or a confirmed lease"
	oneBatch      promise = "a rollout never has more than a batch down"
	erased        promise = "no owed erase is skipped"
	inOrder       promise = "events come in order with none missing"
	noSecret      promise = "no secret is shown or kept"
	sameEnd       promise = "a fault does not change what comes of an intent"
	undone        promise = "an intent that does not succeed takes back what it did"
	noSurprise    promise = "the agent meets no error of its own making"
)

type breach struct {
	promise promise
	detail  string
}

func (b breach) String() string { return fmt.Sprintf("broken: %s: %s", b.promise, b.detail) }

// rig is a world in which every call of the agent's can meet a fault, and is audited.
type rig struct {
	*sitetest.World
	// inFlight counts what after has yet to finish.
	inFlight atomic.Int32
	// deposed says that an old leader is expected to find another in its place.
	deposed bool

	mu sync.Mutex
	// decide says what befalls a call. It runs under mu.
	decide   func(call) fault
	leader   *site.Site
	sent     []api.Request
	ledger   ledger
	breaches []breach
}

// run returns the breaches of the promises during a test and after it.
func run(t *testing.T, options simulator.Options, test func(*rig)) (breaches []breach) {
	t.Helper()
	options.Speed, options.RequestLog = speed, 2000
	sitetest.Run(t, options, func(w *sitetest.World) {
		r := &rig{World: w, ledger: newLedger()}
		w.Backend, w.Transport = bucket{w.Memory, r}, wire{r}
		w.Config.Poll.Events = api.Duration(10 * time.Second)
		w.Opened = func(leader *site.Site) { r.locked(func() { r.leader = leader }) }
		w.Memory.OnPublish(r.auditEvent)
		w.MAAS.OnStatus(func(machine, status string) {
			if r.trace("MAAS: %s is %s", machine, status); status == "deploying" {
				r.locked(func() { r.ledger.installed[machine] = time.Now() })
			}
		})
		defer func() {
			for r.befall(nil); r.inFlight.Load() > 0; {
				r.Pass(lateBy)
			}
		}()
		test(r)
		r.befall(nil)
		r.settle()
		r.auditEnd()
		r.locked(func() { breaches = slices.Clone(r.breaches) })
	})
	return breaches
}

// keep runs a test, and fails it for each breach.
func keep(t *testing.T, options simulator.Options, test func(*rig)) {
	t.Helper()
	for _, b := range run(t, options, test) {
		t.Error(b)
	}
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) trace(format string, args ...any) {
	if *tracing {
		_, _ = fmt.Fprintln(r.T.Output(), time.Now().UTC().Format(time.TimeOnly), fmt.Sprintf(format, args...))
	}
}

func (r *rig) befall(decide func(call) fault) { r.locked(func() { r.decide = decide }) }

func (r *rig) breach(p promise, format string, args ...any) {
	b := breach{p, time.Now().UTC().Format(time.TimeOnly) + " " + fmt.Sprintf(format, args...)}
	r.locked(func() { r.breaches = append(r.breaches, b) })
}

// after does something later, and has settle wait for it.
func (r *rig) after(delay time.Duration, f func()) {
	r.inFlight.Add(1)
	time.AfterFunc(delay, func() {
		defer r.inFlight.Add(-1)
		f()
	})
}

// submit sends an intent, which is then owed an outcome.
func (r *rig) submit(format string, args ...any) (id string) {
	r.T.Helper()
	request := r.Request(format, args...)
	r.locked(func() {
		if request.ID == "" {
			request.ID = fmt.Sprintf("%s-%d", request.Kind, len(r.sent)+1)
		}
		r.sent = append(r.sent, request)
		if _, known := r.ledger.requests[request.ID]; !known {
			r.ledger.requests[request.ID] = request
		}
	})
	r.trace("sent %s", sitetest.Show(request))
	return r.Send("", request)
}

func (r *rig) do(format string, args ...any) api.Intent {
	r.T.Helper()
	return r.Await(r.submit(format, args...))
}

func (r *rig) must(format string, args ...any) api.Intent {
	r.T.Helper()
	return r.Succeeded(r.do(format, args...))
}

// settle waits until the agent is up and has nothing left to do, or for two days.
func (r *rig) settle() {
	r.Start()
	quiet := func() bool {
		return r.Up() && r.inFlight.Load() == 0 &&
			r.Site().Engine.OpenCount() == 0 && r.Site().Store.Unpublished() == 0 && r.Site().Fleet.Status().Trouble == nil
	}
	// Twice in a row, since a late request or a poll may bring more work.
	for calm, start := 0, time.Now(); calm < 2 && time.Since(start) < 50*time.Hour; calm++ {
		if r.Pass(max(12*time.Second, time.Since(start)/10)); !quiet() {
			calm = -1
		}
	}
}

// nth is the system id of MAAS's nth oldest machine, from 0.
func (r *rig) nth(n int) string { return r.MAAS.Machines()[n].SystemID }

func (r *rig) check(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

// awaitStatus waits until MAAS has that many machines in a status, or until it is clear that a fate has prevented that.
func (r *rig) awaitStatus(status string, count int) {
	start := time.Now()
	r.Eventually(status, func() bool { return len(r.InStatus(status)) >= count || time.Since(start) > 10*time.Minute })
}
