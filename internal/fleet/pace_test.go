package fleet_test

import (
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

var eager = config.Poll{Events: api.Duration(time.Second), Waiting: "@every 1s", Census: "@every 1s", Resync: "@every 1s"}

func TestASlowMAASIsAskedLessAndNeverTwiceAtOnce(t *testing.T) {
	run(t, simulator.Options{Machines: 3}, eager, func(w *sitetest.World, ids []string) {
		var mu sync.Mutex
		underWay := map[string]bool{}
		requestsAt := func(delay time.Duration) int {
			w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
				kind := r.URL.Path + r.URL.Query().Get("op")
				mu.Lock()
				if underWay[kind] {
					w.T.Errorf("two requests for %s at once", kind)
				}
				underWay[kind] = true
				mu.Unlock()
				time.Sleep(delay)
				mu.Lock()
				defer mu.Unlock()
				delete(underWay, kind)
				return next(), nil
			})
			w.Pass(time.Minute)
			before := w.MAAS.Stats().Requests
			w.Pass(10 * time.Minute)
			return w.MAAS.Stats().Requests - before
		}
		// Asking again as soon as an answer came would make 120 requests of each kind.
		if quick, slow := requestsAt(200*time.Millisecond), requestsAt(5*time.Second); quick < 600 || slow > 50 {
			w.T.Errorf("%d requests of a quick MAAS in ten minutes, and %d of a slow one", quick, slow)
		}
		w.MAAS.Intercept(nil)
		w.Pass(30 * time.Second)
		act(w, ids[0], "allocate")
		w.Pass(2 * time.Second)
		wantStatus(w, ids[0], "allocated")
	})
}

func TestNoScheduleTakesATenthOfAWorker(t *testing.T) {
	run(t, simulator.Options{Machines: 50, Costs: true}, eager, func(w *sitetest.World, _ []string) {
		before := w.MAAS.Stats().MAASSeconds
		w.Pass(15 * time.Minute)
		if share := (w.MAAS.Stats().MAASSeconds - before) / 900; share < 0.05 || share >= 0.1 {
			w.T.Errorf("idle, it takes %.1f%% of a worker", 100*share)
		}
	})
}

func TestRefreshingWaitsForIntents(t *testing.T) {
	run(t, simulator.Options{Machines: 50, Costs: true}, eager, func(w *sitetest.World, _ []string) {
		w.Pass(time.Minute)
		refreshes := func(requests []simulator.Request) (count int) {
			for _, r := range requests {
				if r.Query.Has("not_id") || len(r.Query["id"]) == 25 {
					count++
				}
			}
			return count
		}
		w.Must(`{kind: allocate, count: 1}`)
		start := time.Now()
		busy := requestsDuring(w, func() { w.Must(`{kind: allocate, count: 24}`) })
		took := time.Since(start)
		if idle := requestsDuring(w, func() { w.Pass(took) }); refreshes(busy) > 0 || refreshes(idle) < 2 {
			w.T.Errorf("in %s: %d refreshes during the intent, %d after it", took, refreshes(busy), refreshes(idle))
		}
	})
}

func TestRefreshingIsNotPutOffForEver(t *testing.T) {
	run(t, simulator.Options{Machines: 10, Costs: true}, defaults, func(w *sitetest.World, ids []string) {
		w.Outsider(simulator.AdminKey, http.MethodPut, "machines/"+ids[1]+"/", "hostname", "renamed")
		for start := time.Now(); w.Known(ids[1]).Hostname != "renamed"; {
			if time.Since(start) > 20*time.Minute {
				w.T.Fatal("a busy site is never refreshed")
			}
			for _, op := range []string{"allocate", "release"} {
				act(w, ids[0], op)
				w.Pass(3 * time.Second)
			}
		}
	})
}

func TestAColdStartServesIntentsBeforeItsCensus(t *testing.T) {
	for name, match := range map[string]string{"named": "{hostname: wanted}", "any": "{}"} {
		t.Run(name, func(t *testing.T) {
			sitetest.Run(t, simulator.Options{Machines: 1000, Costs: true}, func(w *sitetest.World) {
				id := w.MAAS.AddReady(simulator.Server{Hostname: "wanted"})
				act(w, id, "allocate")
				act(w, id, "release")
				w.Pass(time.Minute)
				start := time.Now()
				w.Must(`{kind: allocate, match: %s}`, match)
				if machine := w.Machine(id); machine.Status != "allocated" || machine.StatusSince.Sub(start) >= 3*time.Second {
					w.T.Errorf("%s after %s", machine.Status, machine.StatusSince.Sub(start))
				}
			})
		})
	}
}

func TestAColdStartFindsReadyMachinesThatTheLogDoesNotName(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1000, Costs: true}, func(w *sitetest.World) {
		w.Must(`{kind: allocate, count: 2}`)
		for _, r := range w.MAAS.Requests() {
			if r.Op == "allocate" {
				break
			} else if r.Op == "power_parameters" && !r.Query.Has("id") {
				w.T.Error("the intent waited for the census")
			}
		}
	})
}

func TestAllFabricsAreListedOnlyAsALastResort(t *testing.T) {
	for name, test := range map[string]struct {
		entry, network string
		lists          int
	}{
		"a vid":                      {`{type: vlan, parents: [eth0], vid: 200}`, "vlan=fabric-0/200", 0},
		"a fabric":                   {`{name: eth1, fabric: second}`, "vlan=second/0", 0},
		"a subnet":                   {`{type: vlan, parents: [eth1], vid: 100, links: [{subnet: data}]}`, "vlan=fabric-0/100", 0},
		"an address":                 {`{name: eth1, links: [{address: 203.0.113.140}]}`, "vlan=second/0", 0},
		"a fabric with no subnet":    {`{name: eth1, fabric: OWN}`, "eth1 physical", 1},
		"a fabric that is not there": {`{name: eth1, fabric: nosuch}`, "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, simulator.Options{Machines: 2, Costs: true}, logOnly, func(w *sitetest.World, ids []string) {
				entry := strings.ReplaceAll(test.entry, "OWN", w.Known(ids[1]).Interfaces[1].Fabric)
				var result api.Intent
				lists := 0
				for _, r := range requestsDuring(w, func() {
					result = w.Do(`{kind: configure, machine: {system_id: "%s"}, set: {interfaces: [%s]}}`, ids[0], entry)
				}) {
					if strings.HasSuffix(r.Path, "/fabrics/") {
						lists++
					}
				}
				if test.network == "" {
					w.Failed(result, api.CodeNotFound, "nosuch")
				} else if w.Succeeded(result); !strings.Contains(w.Machine(ids[0]).Network, test.network) {
					w.T.Errorf("the network is:\n%s", w.Machine(ids[0]).Network)
				}
				if lists != test.lists {
					w.T.Errorf("listed all fabrics %d times, want %d", lists, test.lists)
				}
			})
		})
	}
}

func TestASilentMAASIsCalledSlowAtOnceAndUnreachableOnlyLater(t *testing.T) {
	run(t, simulator.Options{Machines: 3}, defaults, func(w *sitetest.World, _ []string) {
		w.Pass(time.Minute)
		served := make(chan struct{})
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			select {
			case <-served:
				return next(), nil
			case <-r.Context().Done():
				return nil, r.Context().Err()
			}
		})
		for _, step := range []struct {
			pass time.Duration
			says string
		}{{15 * time.Second, "^$"}, {10 * time.Second, "slow or silent.* 2[56]s old"}, {time.Minute, "slow or silent.* 1m2[56]s old"}} {
			w.Pass(step.pass)
			health := w.Site().Describe(api.Health{Ready: true})
			if !health.Ready || !health.MAASReachable || health.MAASSlow != (health.Message != "") || !regexp.MustCompile(step.says).MatchString(health.Message) {
				w.T.Errorf("want %s, got %s", step.says, sitetest.Show(health))
			}
		}
		close(served)
		w.Pass(2 * time.Second)
		if health := w.Site().Describe(api.Health{}); health.MAASSlow {
			w.T.Errorf("after the long list: %s", sitetest.Show(health))
		}
		wantEvents(w, "agent.maas_unreachable", "", 0)
	})
}
