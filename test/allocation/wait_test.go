package allocation

import (
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func queued(w *world, ids ...string) {
	w.T.Helper()
	w.Pass(time.Minute)
	for _, id := range ids {
		equal(w, "state of "+id, w.Intent(id).State, api.StateQueued)
	}
}

// soon is Await for an intent that has no more reason to wait.
func soon(w *world, id string) api.Intent {
	w.T.Helper()
	w.Pass(2 * time.Minute)
	return w.Succeeded(w.Intent(id))
}

func TestAllocateWaitsForCommissioning(t *testing.T) {
	const commission = `{kind: commission, bmc: {type: ipmi, address: 192.0.2.10, user: u, password: p}, set: {hostname: fresh, tags: [new]}}`
	for name, match := range map[string]string{
		"hostname": "hostname: fresh", "tag": "tags: [new]", "any": "", "where": `where: 'machine.power_address == "192.0.2.10"'`,
	} {
		t.Run(name, func(t *testing.T) {
			both(t, 0, func(w *world) {
				if err := w.MAAS.Rack(server{PowerAddress: "192.0.2.10"}); err != nil {
					w.T.Fatal(err)
				}
				first := w.Submit(commission)
				w.Pass(time.Second)
				second := w.Submit(`{kind: allocate, wait: 10h, match: {%s}}`, match)
				equal(w, "machine", idsOf(w.Succeeded(w.Await(first))), idsOf(soon(w, second)))
				contains(w, settings(only(w)), "fresh.maas allocated", "tags=[new]")
			})
		})
	}
}

func TestWaitersAreServedInOrderOfArrival(t *testing.T) {
	both(t, 1, func(w *world) {
		w.Must(`{id: z, kind: allocate}`)
		line := []string{"z", "d", "a", "c", "b"}
		for _, id := range line[1:] {
			w.Submit(`{id: %s, kind: allocate, wait: 1h}`, id)
		}
		for i, next := range line[1:] {
			queued(w, line[i+1:]...)
			contains(w, w.Intent(next).Message, "waiting for capacity")
			if i == 1 {
				w.Restart()
			}
			w.Must(`{kind: release, allocation: %s}`, line[i])
			soon(w, next)
		}
	})
}

func TestSmallRequestsDoNotStarveALargeOne(t *testing.T) {
	both(t, 3, func(w *world) {
		add(w, server{Pool: "pool-b"})
		for _, id := range []string{"a", "b", "c"} {
			w.Must(`{id: %s, kind: allocate, match: {pool: default}}`, id)
		}
		large := w.Submit(`{kind: allocate, count: 3, match: {pool: default}, wait: 1h}`)
		small := w.Submit(`{kind: allocate, match: {pool: default}, wait: 1h}`)
		for _, id := range []string{"a", "b"} {
			w.Must(`{kind: release, allocation: %s}`, id)
			w.Restart()
			w.Failed(w.Do(`{kind: allocate, match: {pool: default}}`), api.CodeNoCapacity, "kept for an earlier request")
			queued(w, large, small)
		}
		w.Must(`{kind: allocate, match: {pool: pool-b}}`)
		w.Must(`{kind: release, allocation: c}`)
		soon(w, large)
		queued(w, small)
	})
}

func TestLaterRequestThatSeesAFreeMachineFirstLeavesIt(t *testing.T) {
	both(t, 1, func(w *world) {
		w.Config.Poll.Events = api.Duration(time.Minute)
		id := only(w).SystemID
		allocateAs(w, simulator.UserKey, id)
		first := w.Submit(`{kind: allocate, wait: 1h}`)
		w.Pass(70 * time.Second)
		operate(w, id, "release")
		w.Pass(10 * time.Second)
		w.Failed(w.Do(`{kind: allocate}`), api.CodeNoCapacity)
		soon(w, first)
	})
}

func TestWaiterKeepsItsMachinesThroughAFault(t *testing.T) {
	both(t, 2, func(w *world) {
		w.Must(`{id: a, kind: allocate}`)
		large := w.Submit(`{kind: allocate, count: 2, wait: 1h, set: {zone: zone-a}}`)
		small := w.Submit(`{kind: allocate, wait: 1h}`)
		failUntil := time.Now().Add(30 * time.Second)
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if r.URL.Path == "/MAAS/api/2.0/zones/" && time.Now().Before(failUntil) {
				return &http.Response{StatusCode: http.StatusInternalServerError}, nil
			}
			return next(), nil
		})
		w.Must(`{kind: release, allocation: a}`)
		soon(w, large)
		queued(w, small)
	})
}

func TestPlanLeavesTheLineAlone(t *testing.T) {
	both(t, 2, func(w *world) {
		w.Must(`{kind: allocate}`)
		add(w, server{Pool: "pool-b"})
		queued(w, w.Submit(`{id: large, kind: allocate, count: 2, match: {pool: default}, wait: 1h}`))
		w.Plan(`{id: large, kind: allocate, allocation: other, match: {pool: pool-b}, set: {zone: nowhere}}`)
		w.Failed(w.Do(`{kind: allocate, match: {pool: default}}`), api.CodeNoCapacity, "kept for an earlier request")
	})
}

func TestRequestThatCanNeverFitHoldsNobodyUp(t *testing.T) {
	both(t, 2, func(w *world) {
		start := time.Now()
		huge := w.Submit(`{kind: allocate, count: 3, wait: 30m}`)
		w.Must(`{kind: allocate}`)
		w.Failed(w.Await(huge), api.CodeNoCapacity, "wanted 3")
		equal(w, "time waited", time.Since(start).Round(time.Minute), 30*time.Minute)
	})
}

func TestWaiterThatLeavesFreesWhatItKept(t *testing.T) {
	for name, leave := range map[string]func(*world){
		"cancel":      func(w *world) { w.Must(`{kind: cancel, intent: large}`) },
		"end of wait": func(w *world) { w.Failed(w.Await("large"), api.CodeNoCapacity) },
	} {
		t.Run(name, func(t *testing.T) {
			both(t, 2, func(w *world) {
				w.Must(`{kind: allocate}`)
				w.Submit(`{id: large, kind: allocate, count: 2, wait: 10m}`)
				small := w.Submit(`{kind: allocate, wait: 1h}`)
				queued(w, "large", small)
				leave(w)
				soon(w, small)
			})
		})
	}
}

func TestReplacementKeepsItsPlaceInTheLine(t *testing.T) {
	both(t, 0, func(w *world) {
		ids := add(w, server{CPUs: 2}, server{})
		w.Must(`{id: a, kind: allocate, match: {system_id: %s}}`, ids[1])
		if err := w.MAAS.Fault(ids[0], "deploy"); err != nil {
			w.T.Fatal(err)
		}
		first := w.Submit(`{kind: deploy, match: {}, on_failure: replace, wait: 2h}`)
		second := w.Submit(`{kind: allocate, wait: 2h}`)
		w.Pass(time.Hour)
		w.Must(`{kind: release, allocation: a}`)
		queued(w, second)
		equal(w, "replacement", idsOf(w.Succeeded(w.Await(first))), ids[1:])
	})
}

func TestWaitingCostsMAASNoMoreThanIdling(t *testing.T) {
	both(t, 1, func(w *world) {
		w.Must(`{kind: allocate}`)
		hour := func() int {
			w.Pass(time.Minute)
			before := w.MAAS.Stats()
			w.Pass(time.Hour)
			after := w.MAAS.Stats()
			return after.Requests - after.EventPolls - before.Requests + before.EventPolls
		}
		idle := hour()
		for range 20 {
			w.Submit(`{kind: allocate, wait: 5h}`)
		}
		if waiting := hour(); waiting > idle+2 {
			w.T.Errorf("%d requests in an hour with 20 waiters, and %d with none", waiting, idle)
		}
	})
}

func TestLikeRequestsShareALookButNotADenial(t *testing.T) {
	both(t, 0, func(w *world) {
		add(w, server{Zone: "zone-a"}, server{Zone: "zone-b"})
		w.SetPolicies(`[{name: barred, trigger: allocate, when: 'intent.labels.team == "x"', deny: not you}]`)
		w.Must(`{id: a, kind: allocate, match: {zone: zone-a}}`)
		w.Must(`{id: b, kind: allocate, match: {zone: zone-b}}`)
		var barred, own, others []string
		for range 3 {
			barred = append(barred, w.Submit(`{kind: allocate, wait: 1h, match: {zone: zone-a}, labels: {team: x}}`))
		}
		for range 3 {
			others = append(others, w.Submit(`{kind: allocate, wait: 1h, match: {zone: zone-a}}`))
		}
		for _, zone := range []string{"zone-c", "zone-b"} {
			own = append(own, w.Submit(`{kind: allocate, wait: 1h, match: {where: machine.zone == intent.labels.zone}, labels: {zone: %s}}`, zone))
		}
		w.Must(`{kind: release, allocation: b}`)
		soon(w, own[1])
		holder := "a"
		for _, next := range others {
			w.Must(`{kind: release, allocation: %s}`, holder)
			holder = soon(w, next).ID
		}
		queued(w, append(barred, own[0])...)
	})
}
