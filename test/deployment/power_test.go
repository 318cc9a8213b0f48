package deployment

import (
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestPowerOnForARunningServerMakesNoCall(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(``)
		w.untouched(func() {
			for _, intent := range []string{"on-1", "on-1", "on-2"} {
				w.Submit(`{id: %s, kind: power, machine: {system_id: %s}, state: "on"}`, intent, id)
			}
			w.Succeeded(w.Await("on-1"))
			w.Succeeded(w.Await("on-2"))
		})
	})
}

func TestPowerOffOnAndCycle(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: web, kind: deploy, count: 2}`)
		w.MAAS.SetBMCDelay(40 * time.Second)
		for _, c := range []struct {
			state, ends string
			offs, ons   int
		}{{"off", "off", 1, 0}, {"off", "off", 1, 0}, {"on", "on", 1, 1}, {"cycle", "on", 2, 2}, {"off", "off", 3, 2}, {"cycle", "on", 3, 3}} {
			for _, machine := range w.Must(`{kind: power, allocation: web, state: %s}`, c.state).Machines {
				w.expect(machine.PowerState == c.ends && w.Machine(machine.SystemID).PoweredOn == (c.ends == "on"), c.ends, machine)
			}
			w.expect(len(w.calls("power_off")) == 2*c.offs && len(w.calls("power_on")) == 2*c.ons, "only the calls that are needed for "+c.state, w.Writes())
		}
		w.inStatus("deployed", 2)
	})
}

func TestPowerGoesByTheBMCAndNotByMAASsRecord(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(``)
		pressButton := func() {
			w.Must(`{kind: power, allocation: web, state: "off"}`)
			if err := w.MAAS.Boot(w.Machine(id).MACs[0]); err != nil {
				w.T.Fatal(err)
			}
		}
		pressButton()
		w.untouched(func() { w.Must(`{kind: power, allocation: web, state: "on"}`) })
		pressButton()
		w.Must(`{kind: power, allocation: web, state: "off"}`)
		w.expect(!w.Machine(id).PoweredOn, "it off")
	})
}

func TestAPowerCallWithNoAnswerIsNotRepeated(t *testing.T) {
	for name, lose := range map[string]func(w world){
		"504": func(w world) { w.answer("power_on", 1, true, 504, nil, "<html>Time-out</html>") },
		"a crash": func(w world) {
			w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
				response := next()
				if r.URL.Query().Get("op") == "power_on" {
					w.Crash(time.Second)
				}
				return response, nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(w world) {
				id := w.deployed(``)
				w.MAAS.SetBMCDelay(30 * time.Second)
				lose(w)
				w.Must(`{kind: power, allocation: web, state: cycle}`)
				w.expect(len(w.calls("power_on")) == 1 && len(w.calls("power_off")) == 1 && w.Machine(id).PoweredOn, "one cycle", w.Writes())
			})
		})
	}
}

func TestPowerIsRefusedWhereItWouldDeployOrIsNotOurs(t *testing.T) {
	run(t, 3, func(w world) {
		w.Must(`{id: web, kind: allocate, match: {}}`)
		w.refused("", `{kind: power, allocation: web, state: "on"}`, api.CodeWrongState, "deploy")
		w.refused("", `{kind: power, allocation: web, state: cycle}`, api.CodeWrongState, "deploy")
		w.untouched(func() { w.Must(`{kind: power, allocation: web, state: "off"}`) })

		theirs, free := w.ids[1], w.ids[2]
		w.Outsider(simulator.UserKey, "POST", "machines/"+theirs+"/?op=deploy")
		w.awaitStatus(theirs, "deployed")
		w.refused("", `{kind: power, machine: {system_id: `+theirs+`}, state: "off"}`, api.CodeForbidden, "force")
		w.refused("", `{kind: power, machine: {system_id: `+free+`}, state: "on", force: true}`, api.CodeWrongState)
		w.Must(`{kind: power, machine: {system_id: %s}, state: "off", force: true}`, theirs)
		w.expect(!w.Machine(theirs).PoweredOn && len(w.calls("power_off")[0].Form) == 0, "it off, and force not passed on", w.calls("power_off"))
	})
}

func TestPowerSaysWhenTheBMCCannotBeUsed(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: web, kind: deploy, count: 2}`)
		w.fault(w.ids[0], "power")
		result := w.Failed(w.Do(`{kind: power, allocation: web, state: "off"}`), api.CodeMAASFailed, "BMC")
		w.expect(w.Machine(w.ids[0]).PoweredOn && !w.Machine(w.ids[1]).PoweredOn && took(result) < time.Minute, "a quick answer, and the other one off", result)
		for _, m := range result.Machines {
			w.expect(m.Step == "power-off", "the step that it ended at", m)
		}

		manual := w.MAAS.AddReady(simulator.Server{PowerType: "manual"})
		w.refused("", `{kind: power, machine: {system_id: `+manual+`}, state: "off", force: true}`, api.CodeUnsupported)
	})
}

func TestAnIntentForOneMemberFollowsAnEarlierOneForAll(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: web, kind: allocate, count: 2}`)
		w.Must(`{kind: deploy, machine: {system_id: %s}}`, w.ids[0])
		w.Submit(`{kind: deploy, machine: {system_id: %s}}`, w.ids[1])
		all := w.Submit(`{kind: power, allocation: web, state: cycle, timeout: 1h}`)
		w.Must(`{kind: power, machine: {system_id: %s}, state: "off", timeout: 1h}`, w.ids[0])
		w.Succeeded(w.Await(all))
		w.expect(!w.Machine(w.ids[0]).PoweredOn, "the later intent to have the last word", w.Machine(w.ids[0]))
	})
}
