package fleet_test

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestOurOwnChangesCostNoReadThoughMAASLogsThemBeforeItAnswers(t *testing.T) {
	run(t, simulator.Options{Machines: 1}, logOnly, func(w *sitetest.World, ids []string) {
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			response := next()
			if r.Method == http.MethodPost {
				time.Sleep(10 * time.Second)
			}
			return response, nil
		})
		var calls []string
		for _, r := range requestsDuring(w, func() { w.Must(`{kind: deploy, count: 1}`) }) {
			if r.SystemID == ids[0] && r.Op != "set_workload_annotations" {
				calls = append(calls, cmp.Or(r.Op, "read"))
			}
		}
		if want := []string{"read", "allocate", "deploy", "read"}; !slices.Equal(calls, want) {
			w.T.Errorf("the calls were %v, want %v", calls, want)
		}
		wantStatus(w, ids[0], "deployed")
	})
}

func TestEachStatusIsToldOnceWhoeverCausedIt(t *testing.T) {
	for _, version := range sitetest.Versions {
		t.Run(version, func(t *testing.T) {
			run(t, simulator.Options{Version: version, Machines: 2}, logOnly, func(w *sitetest.World, ids []string) {
				var mu sync.Mutex
				truth := map[string][]string{}
				w.MAAS.OnStatus(func(id, status string) {
					mu.Lock()
					defer mu.Unlock()
					truth[id] = append(truth[id], status)
				})
				w.MAAS.SetBMCDelay(5 * time.Second)
				for _, step := range []struct {
					op    string
					takes time.Duration
				}{{"commission", 6 * time.Minute}, {"allocate", 2 * time.Second}, {"deploy", 11 * time.Minute}, {"release", time.Minute}} {
					act(w, ids[0], step.op)
					w.Pass(step.takes)
				}
				w.Must(`{id: ours, kind: deploy, machine: {system_id: "%s"}}`, ids[1])
				w.Must(`{kind: release, allocation: ours, quick_erase: true}`)

				mu.Lock()
				defer mu.Unlock()
				for _, id := range ids {
					if told := statusesTold(w, id); len(told) < 5 || !slices.Equal(told, truth[id]) {
						w.T.Errorf("told %v, but the machine went through %v", told, truth[id])
					}
					var last uint64
					for _, event := range w.Events("", id) {
						revision := sitetest.Data[api.Machine](event).Revision
						if revision != last+1 {
							w.T.Errorf("revision %d follows %d", revision, last)
						}
						last = revision
					}
				}
			})
		})
	}
}

func TestABootCostsOneReadForEachStatus(t *testing.T) {
	run(t, simulator.Options{Machines: 3}, logOnly, func(w *sitetest.World, ids []string) {
		requests := requestsDuring(w, func() {
			act(w, ids[0], "deploy")
			w.Pass(11 * time.Minute)
		})
		wantStatus(w, ids[0], "deployed")
		if len(requests) != 2 || len(w.Known(ids[0]).IPAddresses) == 0 {
			w.T.Errorf("read %s, and shows %s", sitetest.Show(requests), sitetest.Show(w.Known(ids[0])))
		}
	})
}

func TestLockingAndPowerAreToldAsChanges(t *testing.T) {
	run(t, simulator.Options{Machines: 1}, logOnly, func(w *sitetest.World, ids []string) {
		act(w, ids[0], "deploy")
		w.Pass(11 * time.Minute)
		for i, step := range []struct {
			op     string
			power  string
			locked bool
		}{{"power_off", "off", false}, {"power_on", "on", false}, {"lock", "on", true}, {"unlock", "on", false}} {
			act(w, ids[0], step.op)
			w.Pass(5 * time.Second)
			changes := w.Events("machine.changed", ids[0])
			if len(changes) <= i {
				w.T.Fatalf("no event after %s", step.op)
			}
			if shown := sitetest.Data[api.Machine](changes[len(changes)-1]); shown.PowerState != step.power || shown.Locked != step.locked {
				w.T.Errorf("after %s: %s", step.op, sitetest.Show(shown))
			}
		}
	})
}

func TestAServerThatEnlistsIsDiscovered(t *testing.T) {
	run(t, simulator.Options{}, logOnly, func(w *sitetest.World, _ []string) {
		if err := w.MAAS.Rack(simulator.Server{PowerAddress: "192.0.2.7", PoweredOn: true}); err != nil {
			w.T.Fatal(err)
		}
		w.Pass(6 * time.Minute)
		id := w.MAAS.Machines()[0].SystemID
		wantEvents(w, "machine.discovered", id, 1)
		if wantStatus(w, id, "new"); w.Known(id).PowerAddress != "192.0.2.7" {
			w.T.Errorf("shown as %s", sitetest.Show(w.Known(id)))
		}
	})
}

func TestEventsThatCommitOutOfOrderAreNotMissed(t *testing.T) {
	run(t, simulator.Options{Machines: 30, EventLag: 4 * time.Second}, logOnly, func(w *sitetest.World, ids []string) {
		for _, id := range ids {
			act(w, id, "allocate")
			w.Pass(300 * time.Millisecond)
		}
		w.Pass(6 * time.Second)
		for _, id := range ids {
			wantStatus(w, id, "allocated")
		}
	})
}

func TestARestartCatchesUpOnManyPagesOfTheLog(t *testing.T) {
	run(t, simulator.Options{Machines: 60}, logOnly, func(w *sitetest.World, ids []string) {
		w.Stop()
		for _, id := range ids {
			for range 5 {
				act(w, id, "allocate")
				act(w, id, "release")
				w.Pass(2 * time.Second)
			}
			act(w, id, "allocate")
		}
		polls := w.MAAS.Stats().EventPolls
		w.Start()
		if w.Pass(time.Second / 2); w.MAAS.Stats().EventPolls-polls < 3 {
			w.T.Fatal("the backlog fits one page")
		}
		w.Pass(2 * time.Second)
		for _, id := range ids {
			wantStatus(w, id, "allocated")
		}
	})
}

func TestAChangeOutlivesReadsThatFailAndARestart(t *testing.T) {
	run(t, simulator.Options{Machines: 1}, logOnly, func(w *sitetest.World, ids []string) {
		answer(w, func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/machines/") }, http.StatusGatewayTimeout, "")
		act(w, ids[0], "allocate")
		w.Pass(time.Minute)
		w.Stop()
		w.MAAS.Intercept(nil)
		w.Start()
		w.Pass(2 * time.Second)
		wantStatus(w, ids[0], "allocated")
	})
}

func TestASlowWriteDoesNotHideAChange(t *testing.T) {
	run(t, simulator.Options{Machines: 1}, logOnly, func(w *sitetest.World, ids []string) {
		site := w.Site()
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			response := next()
			if !isPoll(r) {
				time.Sleep(3 * time.Second)
			}
			return response, nil
		})
		// Its answer, which says Ready, arrives during the read that the allocation brings.
		go site.Fleet.Write(context.Background(), ids[0], func() (*model.Machine, error) { return site.MAAS.Machine(context.Background(), ids[0]) }) //nolint:errcheck // The record shows how it went.
		w.Pass(time.Second)
		act(w, ids[0], "allocate")
		w.Pass(10 * time.Second)
		wantStatus(w, ids[0], "allocated")
	})
}

func TestOneMachineThatMAASCannotShowHoldsUpNoOther(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 60}, func(w *sitetest.World) {
		w.Config.Poll = logOnly
		machines := w.MAAS.Machines()
		bad, good := machines[0].SystemID, machines[1].SystemID
		var failures atomic.Int64
		answer(w, func(r *http.Request) bool {
			fails := r.URL.Query().Get("op") == "" && strings.Contains(r.URL.String(), bad)
			if fails {
				failures.Add(1)
			}
			return fails
		}, http.StatusInternalServerError, "'NoneType' object has no attribute 'name'")
		awaitComplete(w)
		wantEvents(w, "machine.discovered", "", len(machines)-1)
		if !strings.Contains(w.Log(), bad) {
			w.T.Error("the log does not name the machine")
		}

		act(w, bad, "allocate")
		act(w, good, "allocate")
		w.Pass(2 * time.Second)
		wantStatus(w, good, "allocated")
		w.Pass(5 * time.Minute)
		failures.Store(0)
		if w.Pass(10 * time.Minute); failures.Load() > 25 {
			w.T.Errorf("asked for it %d times in ten minutes", failures.Load())
		}
		w.MAAS.Intercept(nil)
		if w.Pass(2 * time.Minute); w.Known(bad).Status != "allocated" {
			w.T.Errorf("once mended it is shown as %s", sitetest.Show(w.Known(bad)))
		}
	})
}

func TestARevokedKeyIsAnOutageThatIsProbedGently(t *testing.T) {
	run(t, simulator.Options{Machines: 1}, logOnly, func(w *sitetest.World, ids []string) {
		var asked atomic.Int64
		answer(w, func(*http.Request) bool { return asked.Add(1) > 0 }, http.StatusUnauthorized, "Authorization Error: 'Invalid access token: admin'")
		act(w, ids[0], "allocate")
		if w.Pass(10 * time.Minute); asked.Load() > 60 {
			w.T.Errorf("%d requests in ten minutes", asked.Load())
		}
		wantEvents(w, "agent.maas_unreachable", "", 1)
		w.MAAS.Intercept(nil)
		w.Pass(40 * time.Second)
		wantEvents(w, "agent.maas_reachable", "", 1)
		wantStatus(w, ids[0], "allocated")
	})
}

func TestAReadSharedWithACallerWhoGivesUpStillWorks(t *testing.T) {
	run(t, simulator.Options{Machines: 3, Costs: true}, logOnly, func(w *sitetest.World, ids []string) {
		fleet := w.Site().Fleet
		impatient, cancel := context.WithTimeout(w.T.Context(), 100*time.Millisecond)
		defer cancel()
		errs := make([]error, 3)
		var readers sync.WaitGroup
		for i, ctx := range []context.Context{w.T.Context(), impatient, w.T.Context()} {
			readers.Go(func() { errs[i] = fleet.Read(ctx, ids[i]) })
			w.Pass(time.Millisecond)
		}
		if readers.Wait(); errs[0] != nil || errs[1] == nil || errs[2] != nil {
			w.T.Errorf("the reads gave %v; only the second should fail", errs)
		}
	})
}
