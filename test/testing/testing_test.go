// Package testing_test runs hardware tests on a whole site: by intent, as a burn-in, and on a schedule.
package testing_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const byID = `{kind: test, machine: {system_id: %s}, %s}`

func first(w *sitetest.World) string { return w.MAAS.Machines()[0].SystemID }

func breakTests(w *sitetest.World, id string) {
	w.T.Helper()
	if err := w.MAAS.Fault(id, "testing"); err != nil {
		w.T.Fatal(err)
	}
}

func expect(w *sitetest.World, id, status string, quarantined bool, tests int) {
	w.T.Helper()
	if m := w.Machine(id); m.Status != status || slices.Contains(m.Tags, model.QuarantineTag) != quarantined || m.Tests != tests {
		w.T.Fatalf("it is %s with tags %v after %d tests; want %s, quarantined %t, after %d", m.Status, m.Tags, m.Tests, status, quarantined, tests)
	}
}

func awaitMessage(w *sitetest.World, id, words string) {
	w.T.Helper()
	w.Eventually(words, func() bool {
		machines := w.Intent(id).Machines
		return len(machines) > 0 && strings.Contains(machines[0].Message, words)
	})
}

func TestFailureQuarantinesUntilTheSameScriptPasses(t *testing.T) {
	sitetest.RunBoth(t, 1, func(w *sitetest.World) {
		id := first(w)
		breakTests(w, id)
		failed := w.Failed(w.Do(byID, id, "scripts: [memtester, smartctl-short]"), api.CodeMAASFailed, "smartctl-short failed on disk sdc (", "serial", "(simulated)")
		want := []api.ScriptResult{
			{Name: "memtester", Status: "passed"}, {Name: "smartctl-short", Status: "passed", Device: "sda"}, {Name: "smartctl-short", Status: "passed", Device: "sdb"},
			{Name: "smartctl-short", Status: "failed", Device: "sdc", Output: "smartctl-short failed (simulated)"},
		}
		if got := failed.Machines[0].Results; !slices.Equal(got, want) {
			w.T.Errorf("results %v, want %v", got, want)
		}
		expect(w, id, "failed_testing", true, 1)
		w.MAAS.ClearFault(id)
		w.Must(byID, id, "scripts: [memtester]")
		expect(w, id, "ready", true, 2)
		w.Must(byID, id, "scripts: [smartctl-short]")
		expect(w, id, "ready", false, 3)
		w.Must(`{kind: allocate}`)
	})
}

func TestPassLeavesAnotherQuarantine(t *testing.T) {
	sitetest.Run(t, simulator.Options{}, func(w *sitetest.World) {
		id := w.MAAS.AddReady(simulator.Server{Tags: []string{model.QuarantineTag}})
		breakTests(w, id)
		w.Failed(w.Do(byID, id, "scripts: [gateway-connectivity]"), api.CodeMAASFailed, "on NIC eth0 (")
		w.MAAS.ClearFault(id)
		w.Must(byID, id, "scripts: [gateway-connectivity]")
		expect(w, id, "ready", true, 2)
	})
}

func TestOutputShowsNoParameter(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
		w.MAAS.AddScript("vendor-check")
		breakTests(w, first(w))
		w.Failed(w.Do(byID, first(w), "scripts: [vendor-check], script_parameters: {token: hunter2}"), api.CodeMAASFailed, "called with token=[hidden]")
		for _, event := range w.Events("", "") {
			if strings.Contains(string(event.Data), "hunter2") {
				w.T.Errorf("%s shows the parameter", event.Type)
			}
		}
	})
}

func TestDeadBMCIsNotBlamedOnAScript(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
		w.MAAS.SetBMCsReachable(false)
		w.Failed(w.Do(byID, first(w), "scripts: [memtester]"), api.CodeMAASFailed, "BMC")
	})
}

func TestRunningMemberStaysHeld(t *testing.T) {
	sitetest.RunBoth(t, 1, func(w *sitetest.World) {
		id := first(w)
		w.Must(`{id: web, kind: deploy, count: 1, protect: true}`)
		w.Failed(w.Do(`{kind: test, count: 1}`), api.CodeNoCapacity)
		w.Failed(w.Do(byID, id, "force: true"), api.CodeNeedsApproval)
		expect(w, id, "deployed", false, 0)

		breakTests(w, id)
		w.Failed(w.Do(byID, id, "approve: [all]"), api.CodeMAASFailed)
		w.Pass(10 * time.Minute)
		w.Failed(w.Do(`{kind: release, allocation: web}`), api.CodeNeedsApproval)
		w.Failed(w.Do(byID, id, ""), api.CodeNeedsApproval)
		expect(w, id, "failed_testing", true, 1)

		w.MAAS.ClearFault(id)
		w.Must(byID, id, "approve: [all]")
		expect(w, id, "deployed", false, 2)
		if m := w.Machine(id); m.Owner == "" || !m.PoweredOn || w.Known(id).Allocation != "web" {
			w.T.Errorf("it is %q's, on %t, in allocation %q", m.Owner, m.PoweredOn, w.Known(id).Allocation)
		}
	})
}

func TestMemberThatFailedIsReleasedAndErased(t *testing.T) {
	for _, kind := range []string{"allocate", "deploy"} {
		sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
			id := first(w)
			w.Must(`{id: web, kind: %s, count: 1}`, kind)
			breakTests(w, id)
			w.Failed(w.Do(byID, id, ""), api.CodeMAASFailed)
			if kind == "allocate" {
				w.Failed(w.Do(byID, id, ""), api.CodeWrongState, "out of allocation web")
			}
			w.Must(`{kind: release, allocation: web, quick_erase: true}`)
			if expect(w, id, "ready", true, 1); w.Machine(id).Erases != 1 || w.Known(id).Held {
				w.T.Errorf("after %s: %d erases, held %t", kind, w.Machine(id).Erases, w.Known(id).Held)
			}
		})
	}
}

func TestMemberThatFailedLeavesNoAnnotations(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
		id := first(w)
		w.Must(`{id: web, kind: allocate, set: {annotations: {team: web}}}`)
		breakTests(w, id)
		w.Failed(w.Do(byID, id, ""), api.CodeMAASFailed)
		w.Must(`{kind: release, allocation: web}`)
		if expect(w, id, "ready", true, 1); len(w.Machine(id).Annotations) > 0 {
			w.T.Errorf("its next owner gets %v", w.Machine(id).Annotations)
		}
	})
}

func TestSomeoneElsesNeedsForce(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
		id := first(w)
		w.Outsider(simulator.UserKey, http.MethodPost, "machines/"+id+"/?op=deploy")
		w.Pass(15 * time.Minute)
		w.Failed(w.Do(byID, id, ""), api.CodeForbidden, "force")
		w.Must(byID, id, "force: true")
		expect(w, id, "deployed", false, 1)
	})
}

func TestMatchWaitsForFreeMachines(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 2}, func(w *sitetest.World) {
		w.Must(`{id: web, kind: allocate}`)
		test := w.Submit(`{kind: test, match: {pool: default}, count: 2, wait: 10m}`)
		w.Pass(time.Minute)
		w.Must(`{kind: release, allocation: web}`)
		for _, m := range w.Succeeded(w.Await(test)).Machines {
			expect(w, m.SystemID, "ready", false, 1)
		}
	})
}

func TestLongTestShowsItsScriptAndCanBeCancelled(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
		test := w.Submit(byID, first(w), "scripts: [memtester, stress-ng-cpu-long]")
		awaitMessage(w, test, "running stress-ng-cpu-long")
		w.Restart()
		w.Pass(90 * time.Minute) // beyond the default time-out
		awaitMessage(w, test, "running stress-ng-cpu-long")
		w.Must(`{kind: cancel, intent: %s}`, test)
		expect(w, first(w), "ready", false, 1)
	})
}

func TestAbortInMAASIsNoPass(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
		test := w.Submit(byID, first(w), "scripts: [stress-ng-cpu-long]")
		awaitMessage(w, test, "running")
		w.Outsider(simulator.AdminKey, http.MethodPost, "machines/"+first(w)+"/?op=abort")
		w.Failed(w.Await(test), api.CodeMAASFailed, "stopped before their end")
		expect(w, first(w), "ready", false, 1)
	})
}

func TestBadTestsAreRefused(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
		w.Failed(w.Do(`{kind: test}`), api.CodeInvalid, "needs machine")
		w.Failed(w.Do(`{kind: test, count: 1, force: true}`), api.CodeInvalid, "force")
		w.Failed(w.Do(byID, first(w), "count: 2"), api.CodeInvalid, "count")
		w.Failed(w.Do(byID, first(w), "scripts: [none]"), api.CodeInvalid, "scripts[0]")
		w.Failed(w.Do(byID, first(w), "script_parameters: {op: release}"), api.CodeInvalid, "script_parameters.op")
		if intent := w.Do(byID, first(w), "scripts: [nope]"); intent.Error == nil || !strings.Contains(intent.Error.Message, "nope") {
			w.T.Errorf("got %s", sitetest.Show(intent))
		}
		expect(w, first(w), "ready", false, 0)
	})
}

func TestBurnIn(t *testing.T) {
	sitetest.RunBoth(t, 1, func(w *sitetest.World) {
		const burnIn = `{kind: commission, machine: {system_id: %s}, recommission: true, options: {testing_scripts: [badblocks]}}`
		id := first(w)
		breakTests(w, id)
		intent := w.Submit(burnIn, id)
		awaitMessage(w, intent, "running badblocks on sd")
		w.Failed(w.Await(intent), api.CodeMAASFailed, "badblocks failed on disk sdc")
		expect(w, id, "failed_testing", true, 0)
		w.MAAS.ClearFault(id)
		if results := w.Must(burnIn, id).Machines[0].Results; len(results) != 3 {
			w.T.Errorf("results %v", results)
		}
		expect(w, id, "ready", false, 0)
	})
}
