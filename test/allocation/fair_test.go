package allocation

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestAClaimThatWaitsForMAASHoldsUpNoOther(t *testing.T) {
	sitetest.RunBoth(t, 4, func(w *sitetest.World) {
		slow := w.MAAS.Machines()[3].SystemID
		w.Eventually("the fleet is known", func() bool { return w.Site().Fleet.Status().Complete })
		var once sync.Once
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if strings.Contains(r.URL.String(), "boot-resources") {
				once.Do(func() { time.Sleep(44 * time.Second) })
			}
			return next(), nil
		})
		first := w.Submit(`{kind: deploy, machine: {system_id: %s}, distro_series: noble, set: {hostname: 'n-{{.Seq}}'}}`, slow)
		behind := w.Submit(`{kind: power, machine: {mac: "%s"}, state: "off", timeout: 1h}`, w.Machine(slow).MACs[0])
		other := w.Must(`{kind: allocate, match: {}, set: {hostname: 'n-{{.Seq}}'}}`)
		if took := other.EndedAt.Sub(other.CreatedAt); took > 5*time.Second {
			w.T.Errorf("the other claim took %s", took)
		}
		if name := w.Succeeded(w.Await(first)).Machines[0].Hostname; name != "n-2" {
			w.T.Errorf("the claim that was overtaken named its machine %s", name)
		}
		w.Succeeded(w.Await(behind)) // It would be wrong_state, had it gone first.
	})
}

func TestASlowReadOfAChosenMachineHoldsUpNoOtherClaim(t *testing.T) {
	sitetest.RunBoth(t, 2, func(w *sitetest.World) {
		w.Eventually("the fleet is known", func() bool { return w.Site().Fleet.Status().Complete })
		var slowed atomic.Bool
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if strings.Contains(r.URL.Path, "/machines/") && !slowed.Swap(true) {
				time.Sleep(44 * time.Second)
			}
			return next(), nil
		})
		first := w.Submit(`{kind: allocate, match: {}}`)
		other := w.Must(`{kind: allocate, match: {}}`)
		if took := other.EndedAt.Sub(other.CreatedAt); took > 5*time.Second {
			w.T.Errorf("the other claim took %s", took)
		}
		if w.Succeeded(w.Await(first)).Machines[0].SystemID == other.Machines[0].SystemID {
			w.T.Error("both have the same machine")
		}
	})
}

func TestASlowListHoldsUpOnlyTheClaimsThatNeedIt(t *testing.T) {
	for list, set := range map[string]string{
		"/zones/": "zone: zone-a", "/subnets/": "interfaces: [{name: eth0, mtu: 1400}]", "/vlans/": "interfaces: [{name: eth0, mtu: 1400}]",
	} {
		t.Run(strings.Trim(list, "/"), func(t *testing.T) {
			sitetest.Run(t, simulator.Options{Machines: 3}, func(w *sitetest.World) {
				w.Eventually("the fleet is known", func() bool { return w.Site().Fleet.Status().Complete })
				var reads atomic.Int32
				w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
					if strings.HasSuffix(r.URL.Path, list) && reads.Add(1) == 1 {
						time.Sleep(20 * time.Second)
					}
					return next(), nil
				})
				first := w.Submit(`{kind: allocate, match: {}, set: {%s}}`, set)
				w.Eventually("the list is being read", func() bool { return reads.Load() > 0 })
				second := w.Submit(`{kind: allocate, match: {}, set: {%s}}`, set)
				other := w.Must(`{kind: allocate, match: {}, set: {pool: pool-a}}`)
				if took := other.EndedAt.Sub(other.CreatedAt); took > 5*time.Second {
					w.T.Errorf("the other claim took %s", took)
				}
				w.Succeeded(w.Await(first))
				if w.Succeeded(w.Await(second)); reads.Load() != 1 {
					w.T.Errorf("the list was read %d times", reads.Load())
				}
			})
		})
	}
}

func TestWhatIsReservedForACallerCountsAgainstItsQuota(t *testing.T) {
	sitetest.RunBoth(t, 7, func(w *sitetest.World) {
		w.Config.Callers = map[string]config.Caller{"ci": {MaxMachines: new(2)}}
		busy := w.Must(`{id: busy, kind: allocate, match: {}}`).Machines[0].SystemID
		var ids []string
		for range 6 {
			ids = append(ids, w.Send("ci", w.Request(`{kind: allocate, wait: 1h, members: [{match: {system_id: %s}}, {}]}`, busy)))
		}
		for _, id := range ids[1:] {
			w.Failed(w.Await(id), api.CodeQuota, "max_machines")
		}
		w.Must(`{kind: allocate, count: 5}`)
		w.Must(`{kind: release, allocation: busy}`)
		w.Succeeded(w.Await(ids[0]))
	})
}

func TestAnAllocationAtItsLimitRefusesToGrowAndStillExpires(t *testing.T) {
	sitetest.Run(t, simulator.Options{}, func(w *sitetest.World) {
		tags := make([]string, 20)
		for i := range tags {
			tags[i] = fmt.Sprintf("a-tag-with-a-rather-long-name-%d", i)
		}
		for range 1001 {
			w.MAAS.AddReady(simulator.Server{Tags: tags})
		}
		w.Config.Poll.Events = api.Duration(time.Minute)
		w.Eventually("the fleet is known", func() bool { return w.Site().Fleet.Status().Complete })
		for range 4 {
			w.Must(`{kind: allocate, allocation: big, grow: true, count: 250, mark: false, ttl: 10m}`)
		}
		w.Failed(w.Do(`{kind: allocate, allocation: big, grow: true, count: 1}`), api.CodeQuota, "1000 machines")
		w.Eventually("it has expired", func() bool { return w.Allocation("big").State == "released" })
	})
}
