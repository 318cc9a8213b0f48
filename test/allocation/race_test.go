package allocation

import (
	"flag"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

var everyWrite = flag.Bool("every-write", false, "put a fault at every write, and not just at every fifth")

// eachWrite runs a test for one write after another, until it reports that there are no more. The versions take turns.
func eachWrite(t *testing.T, machines, atLeast int, test func(w *world, n int) (more bool)) {
	t.Helper()
	t.Parallel()
	stride := 5
	if *everyWrite {
		stride = 1
	}
	n := 1 - stride
	for more := true; more && !t.Failed(); {
		n += stride
		sitetest.Run(t, simulator.Options{Version: sitetest.Versions[n%2], Machines: machines}, func(w *world) { more = test(w, n) })
	}
	if t.Failed() || n <= atLeast {
		t.Errorf("stopped at write %d of at least %d", n, atLeast)
	}
}

func TestOutsiderAllocatesWhileStorageIsLaidOut(t *testing.T) {
	eachWrite(t, 0, 10, func(w *world, n int) bool {
		ids := add(w, server{CPUs: 2}, server{})
		var taken simulator.Snapshot
		last, before := false, w.Machine(ids[0])
		isNth := nth(n)
		beforeWrite(w, func(r *http.Request) bool {
			last = last || taken.SystemID == "" && op("allocate")(r)
			return isNth(r) || last
		}, func() {
			allocateAs(w, simulator.UserKey, ids[0])
			taken = w.Machine(ids[0])
		})
		got := w.Must(`{id: c, kind: allocate, set: {%s}}`, everything)
		equal(w, "machine", idsOf(got), ids[1:])
		contains(w, settings(w.Machine(ids[1])), "node-1.example.test allocated", "md0", "203.0.113.11")

		theirs := w.Machine(ids[0])
		equal(w, "the outsider's machine, but for its disks",
			strings.TrimSuffix(settings(theirs), theirs.Storage), strings.TrimSuffix(settings(taken), taken.Storage))
		equal(w, "held", w.Known(ids[0]).Held, false)
		contains(w, notesOf(got), before.Hostname, "was chosen")
		equal(w, "disks reported as not put back", strings.Contains(notesOf(got), "not put back"), theirs.Storage != before.Storage)
		equal(w, "marked for attention", len(w.Known(ids[0]).Attention) > 0, theirs.Storage != before.Storage)

		w.Must(`{kind: release, allocation: c}`)
		equal(w, "after our release", settings(w.Machine(ids[0])), settings(theirs))
		return !last
	})
}

func TestOutsiderWhoSharesTheAgentsUserWinsToo(t *testing.T) {
	both(t, 0, func(w *world) {
		ids := add(w, server{CPUs: 2}, server{})
		beforeWrite(w, op("allocate"), func() { allocateAs(w, simulator.AdminKey, ids[0]) })
		equal(w, "machine", idsOf(w.Must(`{kind: allocate, set: {%s}}`, labels)), ids[1:])
		equal(w, "the outsider's machine", w.Machine(ids[0]).Status, "allocated")
		equal(w, "writes that MAAS took for it", len(slices.DeleteFunc(writesTo(w, ids[0]), func(r simulator.Request) bool { return r.Status >= 400 })), 0)
	})
}

func TestLostRaceWithNoSpareGivesAllBack(t *testing.T) {
	both(t, 2, func(w *world) {
		before := w.MAAS.Machines()
		beforeWrite(w, op("set_storage_layout"), func() { allocateAs(w, simulator.UserKey, before[0].SystemID) })
		w.Failed(w.Do(`{kind: deploy, count: 2, set: {%s}}`, everything), api.CodeNoCapacity)
		asBefore(w, before[1])
		equal(w, "deployments", w.Machine(before[1].SystemID).Deployments, 0)
		equal(w, "owner of the other", only(w).Owner, "user")
	})
}

func TestLostMachineIsWaitedFor(t *testing.T) {
	both(t, 1, func(w *world) {
		id := only(w).SystemID
		beforeWrite(w, op("allocate"), func() { allocateAs(w, simulator.UserKey, id) })
		intent := w.Submit(`{kind: allocate, match: {system_id: %s}, wait: 1h, set: {%s}}`, id, everything)
		w.Pass(10 * time.Minute)
		operate(w, id, "release")
		soon(w, intent)
		contains(w, settings(only(w)), `node-1.example.test allocated owner="admin"`, "md0")
	})
}

func TestOutsiderWhoLetsGoAtOnceCostsNothing(t *testing.T) {
	both(t, 1, func(w *world) {
		id, once := only(w).SystemID, nth(1)
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if op("set_boot_disk")(r) && once(r) {
				allocateAs(w, simulator.UserKey, id)
				defer operate(w, id, "release")
			}
			return next(), nil
		})
		w.Must(`{kind: allocate, set: {%s}}`, mirroredRoot)
		contains(w, only(w).Storage, "md0")
	})
}

func TestMachineThatStopsFittingIsRestoredAndPassedOver(t *testing.T) {
	for name, change := range map[string]func(w *world, id string){
		"moved":   func(w *world, id string) { edit(w, id, "pool", "pool-b") },
		"deleted": func(w *world, id string) { w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+id+"/") },
	} {
		t.Run(name, func(t *testing.T) {
			both(t, 0, func(w *world) {
				ids := add(w, server{CPUs: 2}, server{})
				before := only(w)
				beforeWrite(w, op("set_boot_disk"), func() { change(w, ids[0]) })
				equal(w, "machine", idsOf(w.Must(`{kind: allocate, match: {pool: default}, set: {%s}}`, mirroredRoot)), ids[1:])
				if first, exists := w.MAAS.Machine(ids[0]); exists {
					equal(w, "disks of the first", first.Storage, before.Storage)
				}
			})
		})
	}
}

func TestMatchThatMAASReadsOtherwiseIsNotTriedOnTheWholeFleet(t *testing.T) {
	both(t, 9, func(w *world) {
		before := w.MAAS.Machines()
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if !op("allocate")(r) {
				return next(), nil
			}
			conflict := refusal("No machine available.")
			conflict.StatusCode = http.StatusConflict
			return conflict, nil
		})
		w.Failed(w.Do(`{kind: allocate, match: {storage: 'root:100'}}`), api.CodeMAASRefused, "5 Ready machines")
		asBefore(w, before...)
	})
}

func TestALongRestoreStopsSoonAfterSomeoneTakesTheMachine(t *testing.T) {
	both(t, 1, func(w *world) {
		id, first := only(w).SystemID, nth(1)
		w.Must(`{id: c, kind: allocate, set: {%s}}`, everything)
		var afterwards atomic.Int32
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if r.Method == http.MethodGet || !strings.Contains(r.URL.Path, id) {
				return next(), nil
			}
			if only(w).Status == "ready" && first(r) {
				allocateAs(w, simulator.UserKey, id)
			}
			if only(w).Owner == "user" {
				afterwards.Add(1)
				time.Sleep(25 * time.Second) // Longer than the time between polls of the event log.
			}
			return next(), nil
		})
		contains(w, notesOf(w.Must(`{kind: release, allocation: c}`)), "not put back", "someone else's")
		equal(w, "writes to the outsider's machine: only the one under way", afterwards.Load(), 1)
	})
}

func TestTheEndOfOurOwnReleaseDoesNotStopARestore(t *testing.T) {
	both(t, 1, func(w *world) {
		before := only(w)
		w.Must(`{id: c, kind: deploy, match: {}, set: {%s}}`, labels)
		beforeWrite(w, func(r *http.Request) bool { return !op("release")(r) }, func() {
			for w.Known(before.SystemID).Status != "ready" {
				time.Sleep(time.Second)
			}
		})
		w.Must(`{kind: release, allocation: c}`)
		asBefore(w, before)
		equal(w, "a step was tried again", strings.Contains(w.Log(), "tried again"), false)
	})
}

func TestAReleaseThatArrivesLateDoesNotReachTheNextUser(t *testing.T) {
	both(t, 1, func(w *world) {
		w.Must(`{id: a, kind: deploy, match: {}}`)
		w.Pass(time.Hour)
		id, onItsWay := only(w).SystemID, make(chan func() *http.Response, 1)
		var held atomic.Bool
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if op("release")(r) && held.CompareAndSwap(false, true) {
				onItsWay <- next
				return &http.Response{StatusCode: http.StatusGatewayTimeout, Header: http.Header{}, Body: http.NoBody}, nil
			}
			return next(), nil
		})
		release := w.Submit(`{kind: release, allocation: a}`)
		arrive := <-onItsWay
		w.Pass(time.Duration(w.Config.MAAS.Timeout) - 10*time.Second)
		equal(w, "the status while the first call may yet arrive", w.Machine(id).Status, "deployed")

		_ = arrive().Body.Close()
		w.Eventually("the machine is Ready", func() bool { return w.Machine(id).Status == "ready" })
		allocateAs(w, simulator.UserKey, id)
		w.Succeeded(w.Await(release))
		w.Pass(time.Hour)
		equal(w, "the next user's machine", w.Machine(id).Status, "allocated")
	})
}
