package bench

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const startFleet = 10_000

func startRows(t *testing.T) []row {
	var named, anyMachine, unlogged time.Duration
	var restart row
	onFakeClock(t, startFleet, func(w *sitetest.World) {
		id := w.MAAS.AddReady(simulator.Server{Hostname: "wanted"})
		named = untilAllocated(w, `{kind: allocate, match: {hostname: wanted}}`)
		if w.Machine(id).Status != "allocated" {
			w.T.Fatal("another machine was allocated")
		}
		restart = restartRow(w)
	})
	onFakeClock(t, startFleet, func(w *sitetest.World) {
		// A MAAS in use has a log. The simulator's starts empty.
		for _, m := range w.MAAS.Machines()[:50] {
			w.Outsider(simulator.OtherKey, http.MethodPost, "machines/?op=allocate", "system_id", m.SystemID)
			w.Outsider(simulator.OtherKey, http.MethodPost, "machines/"+m.SystemID+"/?op=release")
		}
		w.Pass(time.Minute)
		anyMachine = untilAllocated(w, `{kind: allocate, match: {}}`)
	})
	onFakeClock(t, startFleet, func(w *sitetest.World) { unlogged = untilAllocated(w, `{kind: allocate, match: {}}`) })
	show := func(length time.Duration) string { return fmt.Sprintf("%.1f s", length.Seconds()) }
	const limit, target = 3 * time.Second, "under way within 3 s"
	return []row{
		{"Cold start, 10,000 machines: a named machine is Allocated", show(named), target, named < limit},
		{"The same for any machine", show(anyMachine), target, anyMachine < limit},
		{"The same for any machine, with MAAS's event log empty", show(unlogged), "under 5 s", unlogged < 5*time.Second},
		restart,
	}
}

// untilAllocated starts the agent with an intent waiting, and returns the time until MAAS has acted on it.
func untilAllocated(w *sitetest.World, intent string) time.Duration {
	start, requests := time.Now(), startProfile(w.MAAS)
	result := w.Must(intent)
	w.T.Logf("%s:%s", intent, requests)
	return w.Machine(result.Machines[0].SystemID).StatusSince.Sub(start)
}

func restartRow(w *sitetest.World) row {
	learnFleet(w)
	w.Pass(time.Minute)
	discovered, start := len(w.Events("machine.discovered", "")), time.Now()
	w.Restart()
	w.Pass(5 * time.Minute)
	lists := 0 // A census that leaves out the known machines lists none of the fleet.
	for _, r := range w.MAAS.Requests() {
		if r.Time.After(start) && r.Path == "/MAAS/api/2.0/machines/" && !r.Query.Has("id") && !r.Query.Has("not_id") && !r.Query.Has("not_status") {
			lists++
		}
	}
	repeated := len(w.Events("machine.discovered", "")) - discovered
	return row{
		"The five minutes after a restart, 10,000 machines", fmt.Sprintf("%d lists of the fleet, %d `discovered` events", lists, repeated),
		"none of either", lists+repeated == 0,
	}
}
