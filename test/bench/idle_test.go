package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func idleRows(t *testing.T) (rows []row) {
	load := func(measure string, idle cost) row {
		share := idle.seconds / idle.took.Seconds()
		return row{measure, fmt.Sprintf("%.1f%% of a MAAS worker", 100*share), "under 10%", share < 0.1}
	}
	const fleet = 1000
	onFakeClock(t, fleet, func(w *sitetest.World) {
		learnFleet(w)
		// The time from one read of a machine to the next is the longest that a change to it can go unseen.
		var rounds time.Duration
		idle := costOf(w.MAAS, func() {
			for rounds == 0 {
				w.Pass(20 * time.Minute)
				rounds = longestGap(w.MAAS.Requests(), fleet, func(r simulator.Request) []string {
					if r.Op != "" {
						return nil
					}
					return r.Query["id"]
				})
			}
		})
		censuses := longestGap(w.MAAS.Requests(), 1, func(r simulator.Request) []string {
			if !r.Query.Has("not_id") && !r.Query.Has("not_status") {
				return nil
			}
			return []string{"all"}
		})
		rows = append(rows, load("Idle, 1,000 machines", idle),
			row{Measure: "The longest that a change goes unseen there", Figure: fmt.Sprintf("added: %s; edited or deleted: %s", minutes(censuses), minutes(rounds))})
	})
	onFakeClock(t, fullSite, func(w *sitetest.World) {
		learnFleet(w)
		for requests := range slices.Chunk(declarations(fullSite), 10) {
			doAll(w, requests...)
		}
		for _, intent := range waitingIntents(fullSite) {
			w.Publish(api.KindAllocate, "", intent)
		}
		w.Pass(10 * time.Minute)
		if open := w.Site().Engine.OpenCount(); open != fullSite {
			w.T.Fatalf("%d intents are open, want %d", open, fullSite)
		}
		requests := startProfile(w.MAAS)
		rows = append(rows, load("Idle, in a full site of 10,000 machines", costOf(w.MAAS, func() { w.Pass(time.Hour) })))
		t.Logf("an idle hour in a full site:%s", requests)
	})
	return rows
}

// longestGap is the longest time between two requests about one thing, or 0 until that many things have had two.
func longestGap(requests []simulator.Request, things int, about func(simulator.Request) []string) (longest time.Duration) {
	last, twice := map[string]time.Time{}, map[string]bool{}
	for _, r := range requests {
		for _, thing := range about(r) {
			if before, seen := last[thing]; seen {
				longest, twice[thing] = max(longest, r.Time.Sub(before)), true
			}
			last[thing] = r.Time
		}
	}
	if len(twice) < things {
		return 0
	}
	return longest
}

func minutes(length time.Duration) string {
	if length >= 2*time.Hour {
		return fmt.Sprintf("%.1f h", length.Hours())
	}
	return fmt.Sprintf("%.0f min", length.Minutes())
}
