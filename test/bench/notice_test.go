package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const (
	deployments = 200
	noticeFleet = 1000
)

func noticeRows(t *testing.T) (rows []row) {
	for _, run := range []struct {
		name   string
		spread time.Duration
	}{
		{"From Deployed in MAAS to its event, 200 deployments of 10 to 15 minutes", 5 * time.Minute},
		{"The same when all take exactly 10 minutes, so that two end each second", 0},
	} {
		delays := noticeDelays(t, run.spread)
		median, p99 := percentile(delays, 50), percentile(delays, 99)
		rows = append(rows, row{
			run.name, fmt.Sprintf("median %.2f s, p99 %.2f s", median.Seconds(), p99.Seconds()),
			"median under 1.5 s; p99 under 3 s", median < 1500*time.Millisecond && p99 < 3*time.Second,
		})
	}
	return rows
}

// varyBoots has each server take a random further time to power on.
func varyBoots(maas *simulator.MAAS, spread time.Duration) {
	random := rand.New(rand.NewPCG(1, 2))
	maas.OnStatus(func(_, status string) {
		if status == "deploying" {
			maas.SetBMCDelay(time.Second + time.Duration(random.Float64()*float64(spread)))
		}
	})
}

// noticeDelays leaves out the changes that the agent makes itself, of which MAAS's reply tells it at once.
func noticeDelays(t *testing.T, spread time.Duration) (delays []time.Duration) {
	onFakeClock(t, noticeFleet, func(w *sitetest.World) {
		varyBoots(w.MAAS, spread)
		w.Config.Limits.Deploying = deployments
		learnFleet(w)
		start, requests := time.Now(), startProfile(w.MAAS)
		id := w.Submit(`{kind: deploy, count: %d}`, deployments)
		w.Eventually("all are under way at once", func() bool { return len(w.Events("machine.status", "")) >= 2*deployments })
		if deploying := len(w.InStatus("deploying")); deploying != deployments {
			w.T.Fatalf("%d deployments are under way, want %d", deploying, deployments)
		}
		w.Succeeded(w.Await(id))
		t.Logf("the agent took %s:%s", time.Since(start).Round(time.Second), requests)
		for _, event := range w.Events("machine.status", "") {
			if sitetest.Data[api.Machine](event).Status == "deployed" {
				delays = append(delays, event.Time.Sub(w.Machine(event.Subject).StatusSince))
			}
		}
		if len(delays) != deployments {
			w.T.Fatalf("%d events told of %d deployments", len(delays), deployments)
		}
	})
	return delays
}
