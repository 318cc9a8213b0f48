package deployment

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const deployWithDisks = `{id: %s, kind: deploy, count: %d, set: {storage: {layout: blank, raids: [{name: md0, level: 1, devices: [a2, b2], fs: ext4, mount: /}], disks: [
	{name: a, match: {min_size: 400GB}, partitions: [{size: 512MiB, fs: fat32, mount: /boot/efi}, {name: a2}]},
	{name: b, match: {min_size: 400GB}, partitions: [{size: 512MiB}, {name: b2}]}]}}}`

// busySite has a MAAS with a rate limit, its real speed, or both, and one machine deployed as web.
func busySite(t *testing.T, machines int, rate float64, realSpeed bool, test func(world)) {
	t.Helper()
	sitetest.Run(t, simulator.Options{Machines: machines + 1, Costs: realSpeed, Seed: 1}, func(site *sitetest.World) {
		w := world{World: site}
		w.Config.MAAS.Rate, w.Config.Poll = rate, config.Default().Poll
		w.deployed(``)
		w.Pass(10 * time.Minute) // Until then a write may wait for MAAS's power check.
		test(w)
	})
}

// timed is how long a caller's intent takes to succeed.
func (w world) timed(caller, format string, args ...any) time.Duration {
	w.T.Helper()
	start := time.Now()
	return w.Succeeded(w.as(caller, format, args...)).EndedAt.Sub(start)
}

func (w world) startJob(caller, id string, machines int) {
	w.Send(caller, w.Request(deployWithDisks, id, machines))
	w.Eventually("the job has its machines", func() bool { return len(w.Intent(id).Machines) > 0 })
}

const switchWeb = `{kind: power, allocation: web, state: "%s"}`

func TestPowerDoesNotWaitForALargeJob(t *testing.T) {
	for _, c := range []struct {
		machines  int
		rate      float64
		realSpeed bool
	}{{40, 4, false}, {40, 0, true}, {256, 4, false}, {256, 4, true}, {256, 0, true}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			busySite(t, c.machines, c.rate, c.realSpeed, func(w world) {
				idle := w.timed("", switchWeb, "off")
				w.Pass(time.Minute)
				w.Submit(deployWithDisks, "job", c.machines)
				w.Pass(100 * time.Millisecond)
				for _, state := range slices.Repeat([]string{"on", "off"}, 6) {
					if busy := w.timed("", switchWeb, state); busy > 2*idle {
						w.T.Errorf("power %s took %s, and %s on an idle site", state, busy, idle)
					}
					w.Pass(17300 * time.Millisecond)
				}
			})
		})
	}
}

func TestALargeJobEndsUnderEndlessPowerIntents(t *testing.T) {
	busySite(t, 10, 4, true, func(w world) {
		w.startJob("", "job", 10)
		for w.Intent("job").EndedAt.IsZero() {
			w.Must(switchWeb, "cycle")
		}
		w.Succeeded(w.Await("job"))
	})
}

func TestSmallJobsAndOtherCallersDoNotWaitForALargeJob(t *testing.T) {
	const allocate = `{kind: allocate, count: %d, set: {storage: {layout: lvm}}}`
	for _, c := range []struct {
		caller          string
		machines, times int
	}{{"", 4, 2}, {"other", 20, 3}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			busySite(t, 140, 4, false, func(w world) {
				w.Config.Callers = map[string]config.Caller{"other": {}}
				w.Restart()
				w.Pass(time.Minute)
				idle := w.timed(c.caller, allocate, c.machines)
				w.startJob("", "job", 100)
				w.Pass(10 * time.Second)
				if busy := w.timed(c.caller, allocate, c.machines); busy > time.Duration(c.times)*idle {
					w.T.Errorf("it took %s, and %s on an idle site", busy, idle)
				}
			})
		})
	}
}

func TestADeployCallThatHangsHoldsUpNoOtherMachine(t *testing.T) {
	const machines = 3
	for hanging := range int32(machines) {
		t.Run(fmt.Sprint("call ", hanging+1), func(t *testing.T) {
			sitetest.Run(t, simulator.Options{Machines: machines}, func(w *sitetest.World) {
				var calls atomic.Int32
				w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
					if r.URL.Query().Get("op") == "deploy" && calls.Add(1) == hanging+1 {
						<-r.Context().Done()
						return nil, r.Context().Err()
					}
					return next(), nil
				})
				id := w.Submit(`{kind: deploy, count: %d, match: {}}`, machines)
				if w.Pass(50 * time.Second); len(w.InStatus("allocated")) != 1 {
					w.T.Errorf("%d machines have not begun to deploy", len(w.InStatus("allocated")))
				}
				w.Succeeded(w.Await(id))
			})
		})
	}
}
