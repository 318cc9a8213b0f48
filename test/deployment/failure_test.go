package deployment

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/request"
)

func TestAFailedDeploymentIsReleasedWithMAASsReason(t *testing.T) {
	run(t, 2, func(w world) {
		bad, name := w.ids[1], w.Machine(w.ids[1]).Hostname
		w.fault(bad, "deploy")
		result := w.Failed(w.Do(`{id: web, kind: deploy, count: 2, set: {hostname: 'web-{{.Seq}}'}}`), api.CodeMAASFailed, "Installation failed", bad)
		w.inStatus("ready", 2)
		for _, machine := range result.Machines {
			w.expect(!machine.Held && (machine.SystemID == bad) == mentions(machine.Events, "Installation failed"), "the bad machine's events", machine)
			w.expect(!mentions(machine.Events, "Releasing"), "events from before the release", machine)
		}
		w.expect(w.Machine(bad).Hostname == name && w.quarantined() == nil && w.Allocation("web").State == "released", "all as it was", w.Machine(bad))
	})
}

func TestKeepLeavesEveryMachineAndADeployTriesTheFailedOneAgain(t *testing.T) {
	run(t, 2, func(w world) {
		bad := w.ids[0]
		w.fault(bad, "deploy")
		result := w.Failed(w.Do(`{id: web, kind: deploy, count: 2, on_failure: keep, set: {hostname: 'web-{{.Seq}}', annotations: {team: shop},
			interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{subnet: data}]}]}}`), api.CodeMAASFailed, bad)
		w.inStatus("deployed", 1)
		w.expect(result.Machines[0].Held && result.Machines[1].Held && len(w.calls("release")) == 0, "both held", result)
		before := w.Machine(bad)

		w.Failed(w.Do(`{kind: deploy, allocation: web}`), api.CodeMAASFailed, bad)
		w.inStatus("failed_deployment", 1)
		w.MAAS.ClearFault(bad)
		w.Must(`{kind: deploy, allocation: web}`)
		w.inStatus("deployed", 2)
		after := w.Machine(bad)
		w.expect(after.Deployments == 3 && w.Machine(w.ids[1]).Deployments == 1, "that only it is deployed again", after)
		w.expect(after.Hostname == before.Hostname && after.Network == before.Network && after.Annotations["team"] == "shop", "its settings", before, after)
		w.expect(len(w.Allocation("web").Drift) == 0, "no drift", w.Allocation("web"))
		w.Must(`{kind: release, allocation: web}`)
		w.expect(w.Machine(bad).Hostname != before.Hostname, "its first name back")
	})
}

func TestAMemberStaysHeldWhenItsSecondDeploymentIsCancelled(t *testing.T) {
	run(t, 1, func(w world) {
		w.fault(w.ids[0], "deploy")
		w.Do(`{id: web, kind: deploy, match: {}, on_failure: keep, on_release: {quick_erase: true}, set: {hostname: web, annotations: {team: shop}}}`)
		w.Submit(`{id: again, kind: deploy, allocation: web}`)
		w.awaitCount("disk_erasing", 1)
		w.Must(`{kind: cancel, intent: again}`)
		w.Pass(time.Hour)
		machine := w.Machine(w.ids[0])
		w.expect(machine.Status == "allocated" && machine.Hostname == "web" && machine.Annotations["team"] == "shop" && len(w.Allocation("web").Machines) == 1, "it held", machine, w.Intent("again"))
	})
}

func TestOnlyTheFailedIntentsMachinesAreGivenBack(t *testing.T) {
	run(t, 3, func(w world) {
		running := w.deployed(``)
		w.fault(w.ids[2], "deploy")
		w.Failed(w.Do(`{kind: deploy, allocation: web, grow: true, count: 2}`), api.CodeMAASFailed)
		w.inStatus("ready", 2)
		members := w.Allocation("web").Machines
		w.expect(len(members) == 1 && members[0].SystemID == running && w.Machine(running).Status == "deployed", "the running member alone", members)
	})
}

func TestAMachineThatNeverLeavesDeploying(t *testing.T) {
	run(t, 2, func(w world) {
		hung := w.ids[0]
		w.fault(hung, "hang")
		w.Submit(`{id: hung, kind: deploy, machine: {system_id: %s}, timeout: 40m}`, hung)
		w.expect(took(w.Must(`{kind: deploy, match: {}}`)) < 12*time.Minute, "that other work goes on")
		result := w.Failed(w.Await("hung"), api.CodeTimeout, "40m", "Configuring OS")
		events := result.Machines[0].Events
		w.expect(mentions(events, "Configuring OS") && !mentions(events, "Releasing"), "the events from before the release", result)
		w.Pass(time.Hour)
		w.expect(len(w.Events("intent.failed", "hung")) == 1 && w.Machine(hung).Status == "ready" && w.Machine(hung).Deployments == 1, "one time-out", w.Machine(hung))
	})
}

func TestCancelAndTimeOutCleanUpAlike(t *testing.T) {
	for name, c := range map[string]struct {
		fields string
		held   bool
	}{"its own machines": {`allocation: %s, count: 2, set: {hostname: 'x-{{.Seq}}', tags: [x]}`, false}, "machines held before": {`allocation: %s`, true}} {
		t.Run(name, func(t *testing.T) {
			run(t, 4, func(w world) {
				for _, allocation := range []string{"a", "b"} {
					if c.held {
						w.Must(`{kind: allocate, allocation: %s, count: 2}`, allocation)
					}
				}
				w.Submit(`{id: cancelled, kind: deploy, `+c.fields+`}`, "a")
				w.Submit(`{id: late, kind: deploy, timeout: 5m, `+c.fields+`}`, "b")
				w.awaitCount("deploying", 4)
				w.Pass(2 * time.Minute)
				w.Must(`{kind: cancel, intent: cancelled}`)
				w.expect(w.Intent("cancelled").State == api.StateCancelled, "that cancel waits for the clean-up", w.Intent("cancelled"))
				late := w.Failed(w.Await("late"), api.CodeTimeout)
				for _, result := range append(w.Await("cancelled").Machines, late.Machines...) {
					machine := w.Machine(result.SystemID)
					w.expect(result.Held == c.held && result.Status == machine.Status && (machine.Status == "ready") != c.held, "the truth in the last event", result, machine)
					w.expect(len(machine.Tags) == 0 && machine.Hostname[:2] != "x-" && mentions(result.Notes, "goes on deploying") == c.held, "it restored", result, machine)
				}
				w.expect(len(late.Machines[0].Events) > 0 && len(late.Machines[1].Events) > 0, "each late machine's events", late)
			})
		})
	}
}

func TestCancel(t *testing.T) {
	run(t, 1, func(w world) {
		w.deployed(``)
		w.Submit(`{id: waiting, kind: deploy, match: {}, wait: 1h}`)
		w.untouched(func() {
			w.Must(`{kind: cancel, intent: waiting}`)
			w.Must(`{kind: cancel, intent: waiting}`)
			w.Must(`{kind: cancel, intent: web}`)
		})
		w.expect(w.Intent("waiting").State == api.StateCancelled && w.Intent("web").State == api.StateSucceeded, "that an ended intent stays as it is")
		w.refused("", `{kind: cancel, intent: never-sent}`, api.CodeNotFound, "never-sent")
		w.Must(`{kind: release, allocation: web}`)
		w.Pass(time.Minute)
		w.inStatus("ready", 1)
	})
}

func TestPassingFaultsAreOutlasted(t *testing.T) {
	for name, fault := range map[string]func(w world, op string){
		"a database conflict": func(w world, op string) { w.answer(op, 3, false, 409, http.Header{"Retry-After": {"5"}}, "conflict") },
		"500":                 func(w world, op string) { w.answer(op, 3, false, 500, nil, "Internal Server Error") },
		"502":                 func(w world, op string) { w.answer(op, 3, false, 502, nil, "<html>Bad Gateway</html>") },
		"500 after acting":    func(w world, op string) { w.answer(op, 1, true, 500, nil, "Internal Server Error") },
		"504 after acting":    func(w world, op string) { w.answer(op, 1, true, 504, nil, "<html>Time-out</html>") },
		"no rack": func(w world, _ string) {
			w.MAAS.SetRackConnected(false)
			time.AfterFunc(6*time.Minute, func() { w.MAAS.SetRackConnected(true) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 2, func(w world) {
				fault(w, "deploy")
				id := w.deployed(`on_failure: replace`)
				fault(w, "power_off")
				w.Must(`{kind: power, allocation: web, state: "off"}`)
				fault(w, "release")
				w.Must(`{kind: release, allocation: web, quick_erase: true}`)
				machine := w.Machine(id)
				w.expect(id == w.ids[0] && machine.Deployments == 1 && machine.Erases == 1 && machine.Status == "ready" && w.quarantined() == nil, "each thing done once", machine)
			})
		})
	}
}

func TestAFaultThatLastsEndsTheIntentWithItsCause(t *testing.T) {
	run(t, 2, func(w world) {
		w.MAAS.SetRackConnected(false)
		w.Submit(`{id: web, kind: deploy, match: {}, on_failure: replace, timeout: 10m}`)
		w.Pass(time.Hour) // The clean-up must outlast it.
		w.MAAS.SetRackConnected(true)
		w.Failed(w.Await("web"), api.CodeTimeout, "MAAS answered")
		w.expect(len(w.calls("deploy")) < 20 && w.quarantined() == nil, "few calls, and no blame on the machine", len(w.calls("deploy")))
		w.inStatus("ready", 2)
	})
}

func TestADeploymentThatSomeoneAbortsIsNotStartedAgain(t *testing.T) {
	run(t, 1, func(w world) {
		w.Submit(`{id: web, kind: deploy, match: {}}`)
		w.awaitCount("deploying", 1)
		w.Pass(time.Minute)
		w.admin(w.ids[0], "abort")
		w.Failed(w.Await("web"), api.CodeWrongState, "outside the agent")
		w.expect(w.Machine(w.ids[0]).Deployments == 1, "one deployment")
		w.inStatus("ready", 1)
	})
}

func TestARetryGoesOnWithTheMachinesThatWereKept(t *testing.T) {
	const deploy = `{id: %s, kind: deploy, allocation: web, count: %d, on_failure: keep, set: {hostname: 'web-{{.Seq}}'}}`
	run(t, 4, func(w world) {
		w.fault(w.ids[0], "deploy")
		w.Failed(w.Do(deploy, "web", 2), api.CodeMAASFailed)
		w.MAAS.ClearFault(w.ids[0])
		w.Failed(w.Do(deploy, "other-r2", 2), api.CodeWrongState, "exists")
		w.Failed(w.Do(deploy, "web-r2", 3), api.CodeWrongState, "exists")
		w.Must(deploy, "web-r3", 2)
		w.inStatus("deployed", 2)
		w.expect(w.Machine(w.ids[0]).Hostname == "web-1" && len(w.calls("deploy")) == 3, "one more deployment", w.Machine(w.ids[0]))
	})
}

func TestARetryTakesUpItsAllocationWhateverTheID(t *testing.T) {
	const deploy = `{id: %s, kind: deploy, allocation: %s, match: {}, on_failure: keep}`
	for _, id := range []string{strings.Repeat("x", 62), strings.Repeat("x", 64), "rack-r12"} {
		run(t, 2, func(w world) {
			w.fault(w.ids[0], "deploy")
			w.Failed(w.Do(deploy, id, id), api.CodeMAASFailed)
			w.MAAS.ClearFault(w.ids[0])
			w.Must(deploy, request.AttemptID(id, 2), id)
			w.expect(w.Machine(w.ids[0]).Status == "deployed", "the kept machine is deployed", w.Machine(w.ids[0]))
			w.inStatus("ready", 1)
		})
	}
}
