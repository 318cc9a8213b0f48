package allocation

import (
	"fmt"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

func stockUp(w *world, name string, count int) {
	w.T.Helper()
	w.Must(`{kind: apply, allocation: %s, count: %d, stock: {callers: [a]}}`, name, count)
	w.Pass(time.Minute)
}

func ready(w *world, stock string) int { return model.Deref(w.Allocation(stock).Stock).Ready }

func deployments(w *world) (count int) {
	for _, machine := range w.MAAS.Machines() {
		count += machine.Deployments
	}
	return count
}

func TestStockGivesUpOnlyWhatMakesARequestWhole(t *testing.T) {
	shared(t, 5, func(w *world) {
		stockUp(w, "s", 3)
		w.Must(`{kind: allocate}`)
		writesNothing(w, func() {
			w.Failed(w.Await(as(w, "a", `{kind: allocate, count: 5}`)), api.CodeNoCapacity)
			w.Failed(w.Await(as(w, "a", `{kind: allocate, count: 5, wait: 10m}`)), api.CodeNoCapacity)
			w.Failed(w.Do(`{kind: apply, allocation: rival, count: 2, stock: {}, wait: 10m}`), api.CodeNoCapacity)
			contains(w, w.Plan(`{kind: allocate, count: 3}`).Message, "stock to give way: 2")
			w.Pass(time.Minute)
		})
		id := as(w, "a", `{kind: allocate, count: 3, ttl: 1h}`)
		w.Eventually("it waits for stock", func() bool { return queueOf(w, id).Reason == api.QueueStock })
		w.Succeeded(w.Await(id))
		w.Pass(30 * time.Minute)
		equal(w, "ready, and deployments", []int{ready(w, "s"), deployments(w)}, []int{1, 3})
		w.Pass(2 * time.Hour)
		equal(w, "ready after the lease", ready(w, "s"), 3)
	})
}

func TestRequestsAtOnceEachHaveAnotherMachineGiveWay(t *testing.T) {
	for name, disturb := range map[string]func(*world){"running": func(*world) {}, "restarting": (*world).Restart} {
		t.Run(name, func(t *testing.T) {
			shared(t, 5, func(w *world) {
				stockUp(w, "s", 5)
				ids := []string{as(w, "a", `{kind: allocate}`), as(w, "a", `{kind: allocate, count: 2}`), w.Submit(`{kind: allocate, priority: 1}`)}
				w.Eventually("the last waits for stock", func() bool { return queueOf(w, ids[2]).Reason == api.QueueStock })
				disturb(w)
				for _, id := range ids {
					w.Succeeded(w.Await(id))
				}
				w.Pass(time.Hour)
				equal(w, "ready, and deployments", []int{ready(w, "s"), deployments(w)}, []int{1, 5})
			})
		})
	}
}

func TestAMachineOnItsWayIntoStockGivesWayOnceItIsThere(t *testing.T) {
	shared(t, 1, func(w *world) {
		fill := w.Submit(`{kind: apply, allocation: s, count: 1, stock: {callers: [a]}}`)
		w.Pass(2 * time.Minute)
		id := as(w, "a", `{kind: allocate, wait: 1h}`)
		w.Succeeded(w.Await(fill))
		w.Succeeded(w.Await(id))
	})
}

func TestStockGivesWayToTheReplacementOfAFailedMachine(t *testing.T) {
	shared(t, 2, func(w *world) {
		stockUp(w, "s", 1)
		if err := w.MAAS.Fault(w.InStatus("ready")[0].SystemID, "deploy"); err != nil {
			w.T.Fatal(err)
		}
		member := w.Allocation("s").Machines[0].SystemID
		equal(w, "machine", idsOf(w.Must(`{kind: deploy, count: 1, on_failure: replace}`)), []string{member})
	})
}

func TestTwoStocksAndRealWorkNeitherLoopNorStarve(t *testing.T) {
	shared(t, 4, func(w *world) {
		stockUp(w, "s", 3)
		w.Must(`{id: first, kind: allocate, count: 4, ttl: 10m}`)
		w.Submit(`{kind: apply, allocation: t, count: 2, stock: {callers: [a]}, wait: 24h}`)
		for round := range 3 {
			var ids []string
			for i, count := range []int{1, 4, 2} {
				ids = append(ids, as(w, []string{"a", "b"}[i%2], `{kind: allocate, count: %d, wait: 3h, ttl: 20m}`, count))
			}
			for _, id := range ids {
				w.Succeeded(w.Await(id))
			}
			w.Pass(3 * time.Hour)
			equal(w, fmt.Sprint("machines in stock after round ", round), ready(w, "s")+ready(w, "t"), 4)
		}
		if ready(w, "s") == 0 || ready(w, "t") == 0 {
			w.T.Errorf("the stocks have %d and %d", ready(w, "s"), ready(w, "t"))
		}
		writesNothing(w, func() { w.Pass(6 * time.Hour) })
	})
}

func TestStockThatAWaiterCountsOnIsKeptForIt(t *testing.T) {
	for name, disturb := range map[string]func(*world){"running": func(*world) {}, "restarting": (*world).Restart} {
		t.Run(name, func(t *testing.T) {
			shared(t, 4, func(w *world) {
				stockUp(w, "s", 2)
				w.Succeeded(w.Await(as(w, "b", `{kind: allocate, count: 2, ttl: 30m}`)))
				large := w.Submit(`{kind: allocate, count: 3, wait: 1h, priority: 100, ttl: 10m}`)
				queued(w, large)
				disturb(w)
				for _, fields := range []string{`from: s, count: 2`, `from: s`, `count: 1`} {
					w.Failed(w.Await(as(w, "a", `{kind: deploy, ttl: 5h, %s}`, fields)), api.CodeNoCapacity)
				}
				later := as(w, "a", `{kind: deploy, from: s, count: 2, ttl: 5h, wait: 3h}`)
				positions(w, large, later)
				equal(w, "ready while it waits", ready(w, "s"), 2)
				w.Succeeded(w.Await(large))
				w.Succeeded(w.Await(later))
			})
		})
	}
}

func TestStockThatIsKeptGoesToWhoeverMayHaveAKeptMachine(t *testing.T) {
	for name, fields := range map[string]string{"ahead": `priority: 1, ttl: 5h`, "borrowing": `ttl: 5m`, "after a cancel": `ttl: 5h, wait: 1h`} {
		t.Run(name, func(t *testing.T) {
			shared(t, 2, func(w *world) {
				stockUp(w, "s", 1)
				w.Must(`{kind: allocate, ttl: 30m}`)
				large := as(w, "b", `{kind: allocate, count: 2, wait: 1h}`)
				queued(w, large)
				claim := w.Submit(`{kind: deploy, from: s, %s}`, fields)
				if name == "after a cancel" {
					queued(w, claim)
					w.Must(`{kind: cancel, intent: %s}`, large)
				}
				equal(w, "warm", w.Succeeded(w.Await(claim)).Machines[0].Warm, true)
				if name == "borrowing" {
					w.Failed(w.Do(`{kind: renew, allocation: %s, ttl: 5h}`, claim), api.CodeNoCapacity)
					w.Succeeded(w.Await(large))
				}
			})
		})
	}
}
