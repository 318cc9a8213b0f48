package fleet_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

var defaults = config.Default().Poll

func TestTheScheduleFindsUnloggedChanges(t *testing.T) {
	edit := func(form ...string) func(*sitetest.World, string) {
		return func(w *sitetest.World, id string) {
			w.Outsider(simulator.AdminKey, http.MethodPut, "machines/"+id+"/", form...)
		}
	}
	for name, test := range map[string]struct {
		change func(w *sitetest.World, id string)
		within time.Duration
		event  string
		shows  string
	}{
		"renamed":      {edit("hostname", "renamed"), 5 * time.Minute, "changed", `"hostname":"renamed"`},
		"another pool": {edit("pool", "pool-b"), 5 * time.Minute, "changed", `"pool":"pool-b"`},
		"another BMC": {
			edit("power_type", "ipmi", "power_parameters_power_address", "192.0.2.99"), 25 * time.Hour, "changed", `"power_address":"192.0.2.99"`,
		},
		"tagged": {func(w *sitetest.World, id string) {
			w.Outsider(simulator.AdminKey, http.MethodPost, "tags/", "name", "gpu")
			w.Outsider(simulator.AdminKey, http.MethodPost, "tags/gpu/?op=update_nodes", "add", id)
		}, 5 * time.Minute, "changed", `"gpu"`},
		"added": {
			func(w *sitetest.World, _ string) { w.MAAS.AddReady(simulator.Server{Hostname: "added"}) }, 30 * time.Second, "discovered", `"hostname":"added"`,
		},
		"deleted": {
			func(w *sitetest.World, id string) {
				w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+id+"/")
			}, 30 * time.Second, "removed", `"ready"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			poll := defaults
			poll.Events = api.Duration(time.Minute)
			run(t, simulator.Options{Machines: 3}, poll, func(w *sitetest.World, ids []string) {
				before := len(w.Events("", ""))
				test.change(w, ids[0])
				w.Pass(test.within)
				events := w.Events("", "")[before:]
				if len(events) != 1 || events[0].Type != "maas.machine."+test.event || !strings.Contains(string(events[0].Data), test.shows) {
					w.T.Fatalf("want one %s with %s, got %s", test.event, test.shows, sitetest.Show(events))
				}
				w.Pass(11 * time.Minute)
				wantEvents(w, "", "", before+1)
			})
		})
	}
}

func TestResyncAloneFindsAddedAndDeletedMachines(t *testing.T) {
	poll := logOnly
	poll.Resync = "*/2 * * * * *"
	run(t, simulator.Options{Machines: 2}, poll, func(w *sitetest.World, ids []string) {
		added := w.MAAS.AddReady(simulator.Server{})
		w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+ids[0]+"/")
		w.Pass(2 * time.Second)
		wantEvents(w, "machine.discovered", added, 1)
		wantEvents(w, "machine.removed", ids[0], 1)
	})
}

func TestAnIntentEndsWithoutTheEventLog(t *testing.T) {
	for status, body := range map[int]string{http.StatusOK: `{"count": 0, "events": []}`, http.StatusInternalServerError: "no"} {
		run(t, simulator.Options{Machines: 1}, defaults, func(w *sitetest.World, _ []string) {
			answer(w, isPoll, status, body)
			result := w.Must(`{kind: deploy, count: 1}`)
			if late := result.EndedAt.Sub(w.Machine(result.Machines[0].SystemID).StatusSince); late > time.Minute {
				w.T.Errorf("with polls answered %d it ended %s late", status, late)
			}
		})
	}
}

func TestNoMachineIsRemovedForAFailedPoll(t *testing.T) {
	all := func(*http.Request) bool { return true }
	lists := func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/machines/") }
	for name, fail := range map[string]func(*sitetest.World){
		"500":        func(w *sitetest.World) { answer(w, lists, http.StatusInternalServerError, "oops") },
		"502":        func(w *sitetest.World) { answer(w, all, http.StatusBadGateway, "<html>") },
		"404":        func(w *sitetest.World) { answer(w, lists, http.StatusNotFound, "Not Found") },
		"403":        func(w *sitetest.World) { answer(w, lists, http.StatusForbidden, "") },
		"a web page": func(w *sitetest.World) { answer(w, all, http.StatusOK, "<html>Sign in</html>") },
		"no body":    func(w *sitetest.World) { answer(w, lists, http.StatusOK, "") },
		"null":       func(w *sitetest.World) { answer(w, lists, http.StatusOK, "null") },
		"cut short":  func(w *sitetest.World) { answer(w, lists, http.StatusOK, "[") },
		"empty census": func(w *sitetest.World) {
			w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
				switch {
				case r.URL.Query().Has("not_id"):
					return reply(http.StatusInternalServerError, "oops"), nil
				case isCensus(r):
					return reply(http.StatusOK, "{}"), nil
				}
				return next(), nil
			})
		},
		"no connection": func(w *sitetest.World) {
			w.MAAS.Intercept(func(*http.Request, func() *http.Response) (*http.Response, error) { return nil, errors.New("reset") })
		},
		"no answer": func(w *sitetest.World) {
			w.MAAS.Intercept(func(r *http.Request, _ func() *http.Response) (*http.Response, error) {
				<-r.Context().Done()
				return nil, r.Context().Err()
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, simulator.Options{Machines: 3}, defaults, func(w *sitetest.World, ids []string) {
				fail(w)
				act(w, ids[0], "allocate")
				act(w, ids[1], "allocate")
				w.Pass(11 * time.Minute)
				w.MAAS.Intercept(nil)
				w.Pass(3 * time.Minute)
				wantEvents(w, "machine.removed", "", 0)
				wantEvents(w, "machine.discovered", "", len(ids))
				wantStatus(w, ids[0], "allocated")
			})
		})
	}
}

func TestARestartListsNoFleetAndRepeatsNoEvent(t *testing.T) {
	poll := defaults
	poll.Census = "@every 10s"
	run(t, simulator.Options{Machines: 100, Costs: true}, poll, func(w *sitetest.World, ids []string) {
		w.Stop()
		act(w, ids[0], "allocate")
		requests := requestsDuring(w, func() {
			for range 4 {
				if w.Restart(); !w.View().Complete() {
					w.T.Error("the fleet counts as unknown again")
				}
				w.Pass(15 * time.Second)
			}
		})
		for _, r := range requests {
			// With no event to know MAAS by, a few machines are read.
			if few := len(r.Query["id"]); strings.HasSuffix(r.Path, "/machines/") && (few == 0 || few > 5) {
				w.T.Errorf("asked for %s", sitetest.Show(r))
			}
		}
		wantEvents(w, "machine.discovered", "", len(ids))
		wantEvents(w, "machine.changed", "", 0)
		wantStatus(w, ids[0], "allocated")
	})
}

func TestTheFleetIsCompleteOnlyOnceAllOfItIsRead(t *testing.T) {
	const size = 100
	sitetest.Run(t, simulator.Options{Machines: size, Costs: true}, func(w *sitetest.World) {
		restarted := false
		w.Eventually("the fleet is known", func() bool {
			page, err := w.View().Machines(api.Query{Limit: size})
			if err != nil || page.Complete && len(page.Items) < size {
				w.T.Fatalf("complete with %d machines: %v", len(page.Items), err)
			}
			if !restarted && len(page.Items) > 0 && len(page.Items) < size {
				restarted = true
				w.Restart()
			}
			return page.Complete
		})
		wantEvents(w, "machine.discovered", "", size)
		if !restarted || w.MAAS.Stats().FullLists > 0 {
			w.T.Errorf("restarted half-way: %t; full lists: %d", restarted, w.MAAS.Stats().FullLists)
		}
	})
}

func TestAFleetThatCannotBeReadIsNotComplete(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 2}, func(w *sitetest.World) {
		answer(w, func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/machines/") && !isCensus(r) }, http.StatusInternalServerError, "oops")
		w.Start()
		if w.Pass(20 * time.Minute); w.View().Complete() {
			w.T.Fatal("complete with no machine read")
		}
		w.MAAS.Intercept(nil)
		awaitComplete(w)
		wantEvents(w, "machine.discovered", "", 2)
	})
}

func TestHintsAreCheckedAndCostLittle(t *testing.T) {
	run(t, simulator.Options{Machines: 2}, logOnly, func(w *sitetest.World, ids []string) {
		added := w.MAAS.AddReady(simulator.Server{MACs: []string{"02:00:5e:00:00:01"}})
		w.Outsider(simulator.AdminKey, http.MethodPut, "machines/"+ids[0]+"/", "hostname", "renamed")
		requests := requestsDuring(w, func() {
			for range 1000 {
				for _, ref := range []api.MachineRef{{SystemID: ids[0]}, {MAC: "02:00:5e:00:00:01"}, {SystemID: "nosuch"}} {
					w.Site().Fleet.Hint(ref)
				}
				w.Pass(2 * time.Millisecond)
			}
		})
		wantEvents(w, "machine.changed", ids[0], 1)
		wantEvents(w, "machine.discovered", added, 1)
		wantEvents(w, "", "nosuch", 0)
		if len(requests) > 10 {
			w.T.Errorf("3,000 hints in two seconds made %d requests", len(requests))
		}
	})
}
