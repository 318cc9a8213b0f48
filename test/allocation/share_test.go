package allocation

import (
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/metrics"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// shared runs a test in a lab with the callers a, b and heavy, whose weight is 3.
func shared(t *testing.T, machines int, test func(*world)) {
	t.Helper()
	t.Parallel()
	sitetest.Run(t, simulator.Options{Machines: machines, Costs: true}, func(w *world) {
		w.Config.Callers = map[string]config.Caller{"a": {}, "b": {}, "heavy": {Weight: 3}}
		test(w)
	})
}

func as(w *world, caller, format string, args ...any) string {
	return w.Send(caller, w.Request(format, args...))
}

func queueOf(w *world, id string) api.Queue { return model.Deref(w.Intent(id).Queue) }

func positions(w *world, ids ...string) {
	w.T.Helper()
	queued(w, ids...)
	for i, id := range ids {
		equal(w, "position of "+id, queueOf(w, id).Position, i+1)
	}
}

func TestWaitersGoByPriorityThenShareThenArrival(t *testing.T) {
	for name, restart := range map[string]bool{"running": false, "restarting": true} {
		t.Run(name, func(t *testing.T) {
			shared(t, 8, func(w *world) {
				w.Succeeded(w.Await(as(w, "a", `{kind: allocate}`)))
				for i := range 7 {
					w.Must(`{id: busy%d, kind: allocate}`, i)
				}
				w.Submit(`{id: low, kind: allocate, wait: 5h, priority: -1}`)
				for _, id := range []string{"a1", "a2", "b1", "b2", "b3"} {
					as(w, id[:1], `{id: %s, kind: allocate, wait: 5h}`, id)
				}
				w.Submit(`{id: high, kind: allocate, wait: 5h, priority: 1}`)
				line := []string{"high", "b1", "a1", "b2", "a2", "b3", "low"}
				for i, next := range line {
					positions(w, line[i:]...)
					if !restart {
						w.Must(`{kind: release, allocation: busy%d}`, i)
					} else {
						id := w.Allocation(fmt.Sprint("busy", i)).Machines[0].SystemID
						w.Stop()
						operate(w, id, "release")
						w.Start()
					}
					if got := soon(w, next); got.Queue != nil || got.Waited < api.Duration(time.Minute) {
						w.T.Errorf("%s has queue %v, and waited %s", next, got.Queue, got.Waited)
					}
				}
			})
		})
	}
}

func TestMachinesFreedTogetherAreSharedByWeight(t *testing.T) {
	shared(t, 10, func(w *world) {
		w.Must(`{id: all, kind: allocate, count: 10}`)
		var ids []string
		for _, caller := range []string{"a", "heavy", "b"} {
			for range 10 {
				ids = append(ids, as(w, caller, `{kind: allocate, wait: 1h}`))
			}
		}
		queued(w, ids...)
		w.Must(`{kind: release, allocation: all}`)
		w.Pass(5 * time.Minute)
		served := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return w.Intent(id).State != api.StateSucceeded })
		equal(w, "served", served, slices.Concat(ids[:2], ids[10:16], ids[20:22]))
	})
}

func TestOnlyTheOperatorGivesAPriority(t *testing.T) {
	shared(t, 1, func(w *world) {
		for caller, code := range map[string]api.Code{"a": api.CodeForbidden, "": api.CodeInvalid} {
			got := w.Await(as(w, caller, `{kind: allocate, priority: %d}`, 101-len(caller)))
			equal(w, "refusal", model.Deref(got.Error).Code, code)
			contains(w, got.Error.Message, "priority")
		}
	})
}

func TestALargeRequestOfTheCallerWhoHoldsMostStandsBackForAnHourAtMost(t *testing.T) {
	shared(t, 6, func(w *world) {
		w.Succeeded(w.Await(as(w, "a", `{kind: allocate, count: 3}`)))
		for _, id := range []string{"b1", "b2"} {
			w.Succeeded(w.Await(as(w, "b", `{id: %s, kind: allocate}`, id)))
		}
		large := as(w, "a", `{kind: allocate, count: 3, wait: 5h}`)
		queued(w, large)
		w.Succeeded(w.Await(as(w, "b", `{kind: allocate, ttl: 1h}`)))
		w.Pass(65 * time.Minute)
		small := as(w, "b", `{kind: allocate, wait: 5h}`)
		w.Must(`{kind: release, allocation: b1}`)
		positions(w, large, small)
		w.Restart()
		positions(w, large, small)
		equal(w, "queues", []api.Queue{queueOf(w, large), queueOf(w, small)}, []api.Queue{{Position: 1, Reason: api.QueueCapacity}, {Position: 2, Reason: api.QueueTurn}})
		w.Must(`{kind: allocate, priority: 1, ttl: 1m}`)
		w.Must(`{kind: release, allocation: b2}`)
		w.Pass(time.Minute)
		soon(w, large)
		queued(w, small)
	})
}

func TestAPriorityKeepsItsMachinesFromEarlierRequestsThroughARestart(t *testing.T) {
	shared(t, 2, func(w *world) {
		w.Must(`{id: x, kind: allocate}`)
		w.Must(`{id: z, kind: allocate}`)
		small, large := as(w, "a", `{kind: allocate, wait: 1h}`), w.Submit(`{kind: allocate, count: 2, wait: 1h, priority: 5}`)
		w.Must(`{kind: release, allocation: x}`)
		positions(w, large, small)
		w.Restart()
		positions(w, large, small)
		w.Must(`{kind: release, allocation: z}`)
		soon(w, large)
	})
}

func TestALeaseThatEndsInTimeBorrowsAKeptMachine(t *testing.T) {
	shared(t, 2, func(w *world) {
		w.Must(`{id: busy, kind: allocate, ttl: 2h}`)
		ends := w.Allocation("busy").ExpiresAt
		large := as(w, "a", `{kind: allocate, count: 2, wait: 5h}`)
		long, endless := as(w, "b", `{kind: allocate, wait: 5h, ttl: 3h}`), as(w, "b", `{kind: allocate, wait: 5h}`)
		erased := as(w, "b", `{kind: allocate, wait: 5h, ttl: 5m, on_release: {erase: true}}`)
		renewing := as(w, "b", `{kind: deploy, count: 1, wait: 5h, ttl: 5m, borrow: false}`)
		positions(w, large, long, endless, erased, renewing)
		equal(w, "estimates", []time.Time{queueOf(w, large).Estimate, queueOf(w, long).Estimate}, []time.Time{ends, {}})

		contains(w, notesOf(w.Succeeded(w.Await(as(w, "b", `{id: short, kind: allocate, ttl: 30m}`)))), "borrowed")
		w.Restart()
		w.Succeeded(w.Await(as(w, "b", `{kind: renew, allocation: short, ttl: 1h}`)))
		for _, longer := range []string{"kind: renew, ttl: 2h", "kind: renew, ttl: none", "kind: allocate, grow: true, ttl: 2h", "kind: deploy, count: 1, grow: true, ttl: 2h"} {
			w.Failed(w.Await(as(w, "b", `{allocation: short, %s}`, longer)), api.CodeNoCapacity, "must give them back")
		}
		w.Failed(w.Do(`{kind: apply, allocation: short, count: 1}`), api.CodeNoCapacity, "must give them back")
		w.Pass(time.Until(ends))
		soon(w, large)
	})
}

func TestBorrowingFollowsTheLeasesThatAreWaitedFor(t *testing.T) {
	shared(t, 2, func(w *world) {
		w.Must(`{id: busy, kind: allocate}`)
		large, small := as(w, "a", `{kind: allocate, count: 2, wait: 5h}`), as(w, "b", `{kind: allocate, wait: 5h, ttl: 1h}`)
		queued(w, large, small)
		equal(w, "estimate with no lease", queueOf(w, large).Estimate, time.Time{})
		w.Must(`{kind: renew, allocation: busy, ttl: 30m}`)
		queued(w, large, small)
		equal(w, "estimate", queueOf(w, large).Estimate, w.Allocation("busy").ExpiresAt)
		w.Must(`{kind: renew, allocation: busy, ttl: 2h}`)
		soon(w, small)
		w.Must(`{kind: cancel, intent: %s}`, large)
		w.Succeeded(w.Await(as(w, "b", `{kind: renew, allocation: %s, ttl: 9h}`, small)))
	})
}

// Whatever the callers, priorities and matches, nobody is forgotten: with every lease short, all are served and all machines come back.
func TestEveryWaiterIsServed(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			shared(t, 0, func(w *world) {
				random := rand.New(rand.NewPCG(uint64(seed), 1))
				for i := range 8 {
					add(w, server{Zone: []string{"zone-a", "zone-b"}[i%2]})
				}
				stockUp(w, "s", 2)
				var ids []string
				for range 40 {
					caller, priority := []string{"", "a", "b", "heavy"}[random.IntN(4)], 0
					if caller == "" {
						priority = random.IntN(3) - 1
					}
					ids = append(ids, as(w, caller, `{kind: allocate, wait: 12h, count: %d, ttl: %dm, priority: %d, match: {%s}}`,
						1+random.IntN(4), 2+random.IntN(20), priority, []string{"", "zone: zone-a", "zone: zone-b"}[random.IntN(3)]))
					if w.Pass(time.Duration(random.IntN(3)) * time.Minute); random.IntN(15) == 0 {
						w.Restart()
					}
				}
				for _, id := range ids {
					if got := w.Succeeded(w.Await(id)); got.Waited > api.Duration(11*time.Hour) {
						w.T.Errorf("%s was served only by the look at the end of its wait", id)
					}
				}
				w.Eventually("the stock is full, and the rest Ready", func() bool { return ready(w, "s") == 2 && len(w.InStatus("ready")) == 6 })
			})
		})
	}
}

func TestALongQueueMovesWithFewEvents(t *testing.T) {
	shared(t, 2, func(w *world) {
		w.Metrics = metrics.New("test")
		w.Must(`{id: x, kind: allocate, ttl: 5h}`)
		w.Must(`{id: z, kind: allocate, ttl: 6h}`)
		var ids []string
		for i := range 600 {
			ids = append(ids, as(w, []string{"a", "b"}[i/300], `{kind: allocate, wait: 9h, ttl: 7h}`))
		}
		unfit := w.Submit(`{kind: allocate, count: 3, wait: 9h}`)
		queued(w, ids[0], ids[599])
		equal(w, "reason", queueOf(w, unfit).Reason, api.QueueNoFit)
		equal(w, "last position", queueOf(w, ids[599]).Position, 601)
		before := len(w.Events("", ""))
		w.Must(`{kind: release, allocation: x}`)
		soon(w, ids[0])
		if events := len(w.Events("", "")) - before; events > 40 {
			w.T.Errorf("one freed machine made %d events", events)
		}
		equal(w, "next", queueOf(w, ids[300]), api.Queue{Position: 1, Reason: api.QueueCapacity, Estimate: w.Allocation("z").ExpiresAt})
		equal(w, "last position", queueOf(w, ids[599]).Position, 600)

		scrape := httptest.NewRecorder()
		w.Metrics.Handler().ServeHTTP(scrape, httptest.NewRequestWithContext(w.T.Context(), "GET", "/metrics", nil))
		var waits string
		for line := range strings.Lines(scrape.Body.String()) {
			if _, series, found := strings.Cut(line, "wait_duration_seconds_"); found {
				waits += series
			}
		}
		contains(w, waits, `bucket{caller="",le="1"} 2`, `bucket{caller="a",le="15"} 0`, `count{caller="a"} 1`)
	})
}
