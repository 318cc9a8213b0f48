package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func idleRows(t *testing.T) (rows []row) {
	for _, fleet := range []int{1000, 10_000} {
		onFakeClock(t, fleet, func(w *sitetest.World) {
			learnFleet(w)
			// The time from one read of a machine to the next is the longest that a change to it can go unseen.
			var rounds time.Duration
			requests := startProfile(w.MAAS)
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
			t.Logf("idle in a fleet of %d for %s:%s", fleet, idle.took, requests)
			share := idle.seconds / idle.took.Seconds()
			rows = append(rows,
				row{
					fmt.Sprintf("Idle, %s machines", thousands(fleet)), fmt.Sprintf("%.1f%% of a MAAS worker", 100*share),
					"nothing, and sees no change", "under 10%", share < 0.1,
				},
				row{
					Measure: fmt.Sprintf("Longest unseen unlogged change, %s machines", thousands(fleet)),
					Agent:   fmt.Sprintf("added: %s; edited or deleted: %s", minutes(censuses), minutes(rounds)),
				})
		})
	}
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

func thousands(n int) string { return strings.TrimPrefix(fmt.Sprintf("%d,%03d", n/1000, n%1000), "0,") }
