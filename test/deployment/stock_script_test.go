package deployment

import (
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestAKeptMachineWhoseScriptFailedIsNeverCalledDeployed(t *testing.T) {
	const take = `{id: %s, kind: deploy, allocation: keep, from: w, ttl: 1h, on_failure: keep, user_data: "#!/bin/sh\n%s"}`
	run(t, 2, func(w world) {
		w.apply(`stock: {}, count: 2`)
		first := w.Failed(w.Do(take, "keep", "exit 7"), api.CodeMAASFailed, "exit status 7")
		w.expect(strings.Contains(first.Error.Hint, "release it"), "a hint for a machine that is kept", first)
		for _, fields := range []string{``, `user_data: "#!/bin/sh\nexit 7"`, `user_data: "#!/bin/sh\ntrue"`} {
			w.Failed(w.Do(`{kind: deploy, allocation: keep, %s}`, fields), api.CodeWrongState, "script failed", "exit status 7")
		}
		w.Failed(w.Do(take, "keep-r2", "true"), api.CodeWrongState, "still holds")
		w.Must(`{kind: release, allocation: keep}`)
		w.only(w.Do(take, "keep-r3", "true"), true)
		w.Must(`{kind: deploy, allocation: keep}`)
	})
}

func TestAScriptHasTheSameResultWhenTheStockIsShort(t *testing.T) {
	const take = `{kind: deploy, from: w, count: 2, user_data: "#!/bin/sh\n%s"}`
	run(t, 2, func(w world) {
		w.apply(`stock: {}, count: 1`)
		for _, machine := range w.Must(take, "sleep 300").Machines {
			w.expect(w.Machine(machine.SystemID).ScriptRuns == 1, "one run, warm or cold", machine)
		}
	})
	run(t, 1, func(w world) {
		w.apply(`stock: {}, count: 1`)
		w.MAAS.AddReady(simulator.Server{Zone: "zone-a"})
		w.Pass(10 * time.Minute)
		failed := w.Failed(w.Do(`{kind: deploy, from: w, match: {zone: zone-a}, user_data: "#!/bin/sh\nexit 7"}`), api.CodeMAASFailed, "exit status 7")
		w.expect(!failed.Machines[0].Warm && !failed.Machines[0].Held, "a cold machine, given back", failed)
	})
}

func TestAKeptMachineWhoseScriptTimedOutIsNeverCalledDeployed(t *testing.T) {
	run(t, 1, func(w world) {
		w.apply(`stock: {}, count: 1`)
		w.Failed(w.Do(`{id: slow, kind: deploy, from: w, timeout: 2m, on_failure: keep, user_data: "#!/bin/sh\nsleep 900"}`), api.CodeTimeout)
		w.Pass(time.Minute)
		w.Failed(w.Do(`{kind: deploy, allocation: slow}`), api.CodeWrongState, "did not finish")
	})
}

func TestTheResultSaysIfTheScriptHadStartedOnASilentMachine(t *testing.T) {
	for name, started := range map[string]bool{"started": true, "not started": false} {
		t.Run(name, func(t *testing.T) {
			run(t, 2, func(w world) {
				w.apply(`stock: {}, count: 2`)
				w.Pass(time.Minute)
				if !started {
					w.fault(w.ids[0], "service")
				}
				id := w.Submit(takeOne, "job", "sleep 300")
				if started {
					w.Pass(30 * time.Second)
					w.fault(w.ids[0], "service")
					w.Restart()
				}
				job := w.Succeeded(w.Await(id))
				w.expect(job.Machines[0].SystemID == w.ids[1] && mentions(job.Machines[0].Notes, "had already started") == started, "a note only if it had", job)
			})
		})
	}
}

func TestSilentMachinesAreSetAsideUnderTheirOwnNames(t *testing.T) {
	run(t, 4, func(w world) {
		w.apply(`stock: {}, count: 2`)
		w.Pass(time.Minute)
		job := w.Submit(`{kind: deploy, from: w, count: 2, ttl: 1h, user_data: "#!/bin/sh\nsleep 300"}`)
		w.Pass(30 * time.Second)
		for _, id := range w.ids[:2] {
			w.fault(id, "service")
		}
		w.Succeeded(w.Await(job))
		w.Pass(time.Minute)
		w.expect(len(w.quarantined()) == 2, "both set aside")
		for _, id := range w.quarantined() {
			record := w.Known(id)
			w.expect(len(record.Attention) == 1 && strings.Contains(w.Machine(id).Annotations[model.MarkKey], ":"+record.Allocation+":"),
				"only quarantined, and marked as set aside", record.Attention, w.Machine(id).Annotations)
			w.Must(`{kind: release, allocation: %s}`, record.Allocation)
			w.expect(w.Machine(id).Status == "ready", "it released", w.Machine(id))
		}
	})
}

func TestAStocksRecordAgreesWithAResultAtOnce(t *testing.T) {
	run(t, 3, func(w world) {
		w.apply(`stock: {}, count: 3`)
		w.Pass(time.Minute)
		for hits := 1; hits <= 3; hits++ {
			w.only(w.Do(`{kind: deploy, from: w}`), true)
			stock := w.Allocation("w")
			w.expect(len(stock.Machines) == 3-hits && *stock.Stock == api.StockLevel{Ready: 3 - hits, Hits: hits}, "the handover shown", stock)
		}
	})
}

func TestAShortfallSaysWhatTheStockGives(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`stock: {}, count: 2`)
		w.Pass(time.Minute)
		w.Failed(w.Do(`{kind: deploy, from: w, count: 3}`), api.CodeNoCapacity, "stock w gives 2 of 3, since it has 2 ready", "taken from stock for this request: 2")
		for _, fields := range []string{`count: 3, wait: 1h`, `count: 1`} {
			plan := w.Plan(`{kind: deploy, from: w, ephemeral: true, %s}`, fields)
			w.expect(strings.Contains(plan.Message, "ephemeral takes an installation") && strings.Contains(plan.Message, "waiting for"), "why it is cold", plan)
		}
	})
}

func TestAnApplyTellsOfAMembersFailedScript(t *testing.T) {
	run(t, 2, func(w world) {
		const spec = `allocation: keep, user_data: "#!/bin/sh\nexit 7"`
		w.apply(`stock: {}, count: 1`)
		w.Failed(w.Do(`{kind: deploy, from: w, on_failure: keep, %s}`, spec), api.CodeMAASFailed)
		applied := w.Must(`{kind: apply, count: 1, %s}`, spec)
		w.expect(strings.Contains(strings.Join(applied.Machines[0].Notes, " "), "exit status 7"), "a note about the script", applied)
	})
}
