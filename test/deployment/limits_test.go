package deployment

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// mostDeploying follows MAAS, and tells how many machines have been Deploying at once.
func (w world) mostDeploying() func() int {
	var mu sync.Mutex
	deploying, most := map[string]bool{}, 0
	w.MAAS.OnStatus(func(id, status string) {
		mu.Lock()
		defer mu.Unlock()
		if delete(deploying, id); status == "deploying" {
			deploying[id] = true
		}
		most = max(most, len(deploying))
	})
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		return most
	}
}

func TestThirtyDeploysAndALimitOfFive(t *testing.T) {
	run(t, 30, func(w world) {
		w.Config.Limits.Deploying = 5
		most := w.mostDeploying()
		var ids []string
		for range 30 {
			ids = append(ids, w.Submit(`{kind: deploy, match: {}, timeout: 15m}`))
		}
		w.Pass(time.Minute)
		states := map[api.State]int{}
		for _, id := range ids {
			states[w.Intent(id).State]++
		}
		w.expect(states[api.StateRunning] == 5 && states[api.StateQueued] == 25, "5 running and 25 queued", states)

		w.Pass(15 * time.Minute)
		w.Restart()
		for _, id := range ids {
			w.Succeeded(w.Await(id)) // The last has waited far longer than its timeout.
		}
		w.expect(most() == 5 && len(w.calls("deploy")) == 30, "five at once", most())
	})
}

func TestTheLimitHoldsWithinAnIntentAndEveryEndFreesAPlace(t *testing.T) {
	run(t, 6, func(w world) {
		w.Config.Limits.Deploying = 1
		most := w.mostDeploying()
		w.fault(w.ids[0], "hang")
		w.fault(w.ids[1], "deploy")
		w.Submit(`{id: hangs, kind: deploy, match: {}, timeout: 20m}`)
		w.Pass(time.Second)
		w.Submit(`{id: fails, kind: deploy, match: {}, on_failure: keep}`)
		w.Submit(`{id: refused, kind: deploy, match: {}, hwe_kernel: hwe-99.04}`)
		w.Submit(`{id: dropped, kind: deploy, match: {}}`)
		w.Submit(`{id: pair, kind: deploy, count: 2, timeout: 12m}`)
		w.Pass(time.Minute)
		w.Must(`{kind: cancel, intent: dropped}`)

		w.Failed(w.Await("refused"), api.CodeMAASRefused)
		w.Pass(time.Minute)
		pair := w.Intent("pair")
		steps := []string{pair.Machines[0].Step, pair.Machines[1].Step}
		w.expect(pair.State == api.StateRunning && slices.Contains(steps, "deploy") && slices.Contains(steps, "queued"), "one deploying and one queued", pair)
		w.Succeeded(w.Await("pair"))
		w.expect(most() == 1 && len(w.calls("deploy")) == 5, "one at a time", most(), len(w.calls("deploy")))
	})
}

func TestAStaleIntentTimesOutWithoutActing(t *testing.T) {
	run(t, 2, func(w world) {
		w.deployed(`ttl: 30d`)
		expires := w.Allocation("web").ExpiresAt
		w.Stop()
		var ids []string
		for _, intent := range []string{
			`{kind: power, allocation: web, state: cycle}`, `{kind: deploy, match: {}}`, `{kind: release, allocation: web}`, `{kind: renew, allocation: web, ttl: 1m}`,
		} {
			ids = append(ids, w.Submit("%s", intent))
		}
		w.Pass(72 * time.Hour)
		w.untouched(func() {
			w.Start()
			for _, id := range ids {
				w.Failed(w.Await(id), api.CodeTimeout)
			}
		})
		w.expect(w.Allocation("web").ExpiresAt.Equal(expires), "the old lease")
	})
}

func TestTheDefaultTimeOutIsTheKindsAndAnEraseStopsItsClock(t *testing.T) {
	run(t, 2, func(w world) {
		w.Config.Timeouts.Deploy = api.Duration(30 * time.Minute)
		w.fault(w.ids[0], "deploy")
		w.fault(w.ids[1], "hang")
		// The fixed address makes the replacement wait for the erase of 11 minutes.
		result := w.Failed(w.Do(`{kind: deploy, match: {}, on_failure: replace, on_release: {secure_erase: true},
			set: {interfaces: [{name: eth0, links: [{subnet: pxe, mode: static, address: 198.51.100.150}]}]}}`), api.CodeTimeout, "30m")
		w.expect(took(result) > 50*time.Minute && took(result) < time.Hour, "30 minutes and two erases", took(result).String())
		w.inStatus("ready", 2)
	})
}

func TestAnIntentBehindAnotherDoesNotActPastItsTimeOut(t *testing.T) {
	run(t, 1, func(w world) {
		w.Submit(`{id: web, kind: deploy, match: {}}`)
		w.Submit(`{id: late, kind: power, allocation: web, state: cycle, timeout: 2m}`)
		w.Submit(`{id: patient, kind: power, allocation: web, state: "off", timeout: 1h}`)
		w.Failed(w.Await("late"), api.CodeTimeout, "2m", "waiting for intent web")
		w.Succeeded(w.Await("patient"))
		w.expect(!w.Machine(w.ids[0]).PoweredOn && len(w.calls("power_on")) == 0, "it off, and never cycled", w.Machine(w.ids[0]))
	})
}

func TestAnIntentThatGetsNoMachinesIsNeverRunning(t *testing.T) {
	run(t, 0, func(w world) {
		w.Failed(w.Do(`{id: refused, kind: deploy, match: {}}`), api.CodeNoCapacity)
		w.Submit(`{id: cancelled, kind: deploy, match: {}, wait: 1h}`)
		w.Pass(time.Minute)
		w.Must(`{kind: cancel, intent: cancelled}`)
		for _, id := range []string{"refused", "cancelled"} {
			events := w.Events("", id)
			for _, event := range events[:len(events)-1] {
				intent := sitetest.Data[api.Intent](event)
				w.expect(intent.State == api.StateQueued && intent.Error == nil, "it queued until its outcome", intent)
			}
		}
	})
}
