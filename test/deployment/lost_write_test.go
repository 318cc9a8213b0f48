package deployment

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestADeployJustAfterCommissioningComesOutRight(t *testing.T) {
	for _, bmc := range []time.Duration{2 * time.Second, 15 * time.Second} {
		for _, after := range []time.Duration{0, 19 * time.Second, 19900 * time.Millisecond, 21 * time.Second, 33 * time.Second} {
			t.Run(fmt.Sprint(bmc, " ", after), func(t *testing.T) {
				run(t, 1, func(w world) {
					id := w.ids[0]
					w.Config.Poll.Events, w.Config.MAAS.Rate = api.Duration(time.Second), 2
					w.MAAS.SetPowerQueryDelay(bmc)
					w.Start()
					ready := make(chan struct{}, 1)
					w.admin(id, "commission")
					w.MAAS.OnStatus(func(_, status string) {
						if status == "ready" && len(ready) == 0 {
							ready <- struct{}{}
						}
					})
					<-ready
					w.Pass(after)
					w.deployed(`wait: 1m, set: {hostname: web, pool: pool-a}`)
					w.Pass(time.Hour)
					got := w.Machine(id)
					w.expect(got.Hostname == "web" && got.Pool == "pool-a" && got.Status == "deployed" && strings.HasPrefix(got.AgentName, "maas-agent-"), "it as asked", got)
					w.expect(got.LostWrites == 0 || bmc > 10*time.Second, "no write in the window", got)
				})
			})
		}
	}
}

func TestTwentyServersAreCommissionedNamedAndDeployed(t *testing.T) {
	runWith(t, simulator.Options{}, func(w world) {
		w.Config.Poll.Events, w.Config.MAAS.Rate = api.Duration(time.Second), 3
		w.MAAS.SetPowerQueryDelay(2 * time.Second)
		var ids []string
		for i := range 20 {
			address := fmt.Sprint("192.0.2.", 10+i)
			if err := w.MAAS.Rack(simulator.Server{PowerType: "ipmi", PowerAddress: address}); err != nil {
				w.T.Fatal(err)
			}
			w.Submit(`{kind: commission, bmc: {type: ipmi, address: %s, user: admin, password: admin}, set: {hostname: n%d}}`, address, i)
			ids = append(ids, w.Submit(`{kind: deploy, machine: {hostname: n%d}}`, i))
		}
		for i, id := range ids {
			got := w.Machine(w.Succeeded(w.Await(id)).Machines[0].SystemID)
			w.expect(got.Hostname == fmt.Sprint("n", i) && got.Status == "deployed" && got.LostWrites == 0, "it as asked", got)
		}
	})
}

// A MAAS that is late with its check opens the window when the agent no longer waits for it.
func TestAWriteThatMAASUndoesIsMadeAgain(t *testing.T) {
	for _, c := range []struct{ loadedBefore, savedAfter string }{
		{"allocate", "allocate"}, {"allocate", "PUT"}, {"allocate", "deploy"}, {"PUT", "PUT"}, {"PUT", "deploy"}, {"deploy", "deploy"},
	} {
		t.Run(c.loadedBefore+" to "+c.savedAfter, func(t *testing.T) {
			run(t, 1, func(w world) {
				id := w.ids[0]
				var save func()
				saved := false
				w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
					is := func(call string) bool { return r.Method == call || r.URL.Query().Get("op") == call }
					if save == nil && is(c.loadedBefore) {
						save = w.MAAS.LoadRow(id)
					}
					response := next()
					if !saved && is(c.savedAfter) {
						saved = true
						save()
					}
					return response, nil
				})
				w.deployed(`set: {hostname: web}`)
				got := w.Machine(id)
				w.expect(got.LostWrites == 1 && got.Hostname == "web" && got.Status == "deployed" && got.AgentName != "", "it as asked", got)
			})
		})
	}
}

func TestAReleaseJustAfterDeployingIsNotUndone(t *testing.T) {
	run(t, 1, func(w world) {
		w.Config.Poll.Events = api.Duration(time.Second)
		w.MAAS.SetPowerQueryDelay(3 * time.Second)
		id := w.deployed(``)
		w.Pass(20 * time.Second)
		w.Must(`{kind: release, allocation: web}`)
		w.Pass(time.Minute)
		w.expect(w.Machine(id).Status == "ready" && w.Machine(id).LostWrites == 0, "it released", w.Machine(id))
	})
}
