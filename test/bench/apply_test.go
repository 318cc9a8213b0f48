package bench

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const (
	maxUnchangedReads = 3
	declared          = `kind: apply, allocation: w, user_data: "#!/bin/sh\njoin", approve: [all], ` +
		`set: {hostname: 'w-{{.Seq}}', pool: pool-a, tags: [worker], interfaces: [{type: vlan, parents: [eth0], vid: 100}]}`
)

// The count is a matter of behaviour, and does not depend on the hardware.
func TestAnUnchangedApplyOnlyListsItsMembers(t *testing.T) {
	if reads, writes := unchangedApply(t, 12); reads != 1 || writes > 0 {
		t.Errorf("it made %d reads and %d writes", reads, writes)
	}
}

func applyRows(t *testing.T) []row {
	reads, writes := unchangedApply(t, 200)
	took, needed := rollout(t)
	added := 100 * (took.Seconds()/needed.Seconds() - 1)
	return []row{
		{
			Measure: "An unchanged apply of 200 members", Figure: fmt.Sprintf("%d reads, %d writes", reads, writes),
			Target: "at most 3 reads, and no write", Met: reads <= maxUnchangedReads && writes == 0,
		},
		{
			Measure: "A rollout of 20 members, one at a time, over MAAS's time releasing and deploying",
			Figure:  fmt.Sprintf("+%.1f%% (%s for %s)", added, minutes(took), minutes(needed)), Target: "under 2%", Met: added < 2,
		},
	}
}

// unchangedApply counts all requests but the event log's, hours after the caches were last filled.
func unchangedApply(t *testing.T, members int) (reads, writes int) {
	onFakeClock(t, members, func(w *sitetest.World) {
		notRefreshing(&w.Config.Poll)
		learnFleet(w)
		w.Must(`{%s, distro_series: noble, count: %d, timeout: 1d}`, declared, members)
		w.Pass(2 * time.Hour)
		before, requests := len(w.Writes()), startProfile(w.MAAS)
		reads = int(costOf(w.MAAS, func() {
			w.Must(`{%s, distro_series: noble, count: %d, timeout: 1d}`, declared, members)
			w.Pass(time.Minute)
		}).requests)
		writes = len(w.Writes()) - before
		t.Logf("an unchanged apply of %d members:%s", members, requests)
	})
	return reads - writes, writes
}

func rollout(t *testing.T) (took, needed time.Duration) {
	onFakeClock(t, 200, func(w *sitetest.World) {
		learnFleet(w)
		w.Must(`{%s, distro_series: jammy, count: %d}`, declared, jobSize)
		w.Pass(time.Hour)
		var mu sync.Mutex
		var since time.Time
		w.MAAS.OnStatus(func(_, status string) {
			mu.Lock()
			defer mu.Unlock()
			if status == "releasing" || status == "deploying" {
				since = time.Now()
			} else if !since.IsZero() {
				needed, since = needed+time.Since(since), time.Time{}
			}
		})
		requests := startProfile(w.MAAS)
		took = costOf(w.MAAS, func() { w.Must(`{%s, distro_series: noble, count: %d}`, declared, jobSize) }).took
		t.Logf("the rollout took %s:%s", took.Round(time.Second), requests)
	})
	return took, needed
}
