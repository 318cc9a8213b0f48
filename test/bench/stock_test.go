package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// stockRows times each intent from its message being stored to its outcome.
func stockRows(t *testing.T) []row {
	const claims = 11
	var warm, cold, together []time.Duration
	machines := map[string]bool{}
	onFakeClock(t, 200, func(w *sitetest.World) {
		learnFleet(w)
		const job = `ttl: 1h, ssh_keys: [ssh-ed25519 AAAA], user_data: "#!/bin/sh\ntrue"`
		took := func(intent api.Intent, fromStock bool) time.Duration {
			if w.Succeeded(intent).Machines[0].Warm != fromStock {
				w.T.Fatalf("want warm %t: %s", fromStock, sitetest.Show(intent))
			}
			return intent.EndedAt.Sub(intent.CreatedAt)
		}
		w.Must(`{kind: apply, allocation: ci, stock: {}, count: 10, distro_series: noble}`)
		for range claims {
			w.Pass(97 * time.Second)
			cold = append(cold, took(w.Do(`{kind: deploy, match: {}, distro_series: noble, `+job+`}`), false))
			warm = append(warm, took(w.Do(`{kind: deploy, from: ci, `+job+`}`), true))
		}
		w.Pass(30 * time.Minute)
		var ids []string
		requests := startProfile(w.MAAS)
		defer func() { t.Logf("ten claims at once:%s", requests) }()
		for range 10 {
			ids = append(ids, w.Submit(`{kind: deploy, from: ci, `+job+`}`))
		}
		for _, id := range ids {
			together, machines[w.Await(id).Machines[0].SystemID] = append(together, took(w.Await(id), true)), true
		}
	})
	median, times := percentile(warm, 50), percentile(cold, 50).Seconds()/percentile(warm, 50).Seconds()
	return []row{
		{
			"A machine from stock, against one from cold: median", fmt.Sprintf("%.2f s and %.0f s", median.Seconds(), percentile(cold, 50).Seconds()),
			"under 3 s, and 200 times shorter", median < 3*time.Second && times >= 200,
		},
		{
			Measure: "Ten claims at once", Target: "ten different machines", Met: len(machines) == 10,
			Figure: fmt.Sprintf("%d machines; median %.1f s, last %.1f s", len(machines), percentile(together, 50).Seconds(), percentile(together, 100).Seconds()),
		},
	}
}
