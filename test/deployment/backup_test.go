package deployment

import (
	"fmt"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// survives restores a backup, and fails the test if the agent then releases or powers down anything.
func (w world) survives(restore func(), running int) {
	w.T.Helper()
	restore()
	before := len(w.calls("release")) + len(w.calls("power_off"))
	w.Start()
	w.Pass(5 * time.Hour)
	w.inStatus("deployed", running)
	w.expect(len(w.calls("release"))+len(w.calls("power_off")) == before, "no release and no power call", w.calls("release"))
}

func TestARestoredLeaseThatWasRenewedSinceAsksForAPerson(t *testing.T) {
	for name, later := range map[string]func(w world){
		"renewed": func(w world) { w.Must(`{kind: renew, allocation: web, ttl: 30d}`) },
		"lifted":  func(w world) { w.Must(`{kind: renew, allocation: web, ttl: none}`) },
		"grown":   func(w world) { w.Must(`{kind: allocate, allocation: web, grow: true, match: {}, ttl: 30d}`) },
		"renewed, and a member released": func(w world) {
			w.Must(`{kind: renew, allocation: web, ttl: 30d}`)
			w.Must(`{kind: release, machine: {system_id: %s}}`, w.ids[0])
			w.Pass(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 3, func(w world) {
				w.Must(`{id: web, kind: deploy, count: 2, ttl: 2h}`)
				restore := w.Backup()
				later(w)
				running := len(w.InStatus("deployed"))
				w.survives(restore, running)
				w.expect(w.attention(w.ids[1], "stale") != "" && w.Known(w.ids[1]).Annotations == nil, "attention", w.Known(w.ids[1]))
				w.refused("", `{kind: allocate, allocation: web, grow: true, match: {}, ttl: 1h}`, api.CodeWrongState, "backup")

				w.Must(`{kind: renew, allocation: web, ttl: 1h}`)
				w.Pass(time.Minute)
				w.expect(w.attention(w.ids[1], "stale") == "", "that a renew settles it", w.Known(w.ids[1]))
				w.awaitReleased("web")
			})
		})
	}
}

func TestARestoredLeaseThatNobodyRenewedStillEnds(t *testing.T) {
	run(t, 1, func(w world) {
		w.deployed(`ttl: 1h`)
		w.Must(`{kind: renew, allocation: web, ttl: 2h}`)
		w.Backup()()
		w.Start()
		w.awaitReleased("web")
	})
}

func TestARestoredIntentSparesALaterDeployment(t *testing.T) {
	for name, intent := range map[string]string{
		"release": `{id: old, kind: release, machine: {system_id: %s}, force: true}`,
		"power":   `{id: old, kind: power, machine: {system_id: %s}, state: "off", force: true, timeout: 1d}`,
	} {
		for _, heard := range []time.Duration{0, 25 * time.Millisecond} {
			t.Run(name+" after "+heard.String(), func(t *testing.T) {
				run(t, 1, func(w world) {
					id := w.ids[0]
					w.Start()
					w.Outsider(simulator.UserKey, "POST", "machines/"+id+"/?op=deploy")
					w.awaitStatus(id, "deployed")
					w.Pass(2 * time.Minute)
					resume := w.PauseIntake()
					w.Submit(intent, id)
					if heard > 0 {
						resume()
						w.Pass(heard)
					}
					restore := w.Backup()
					resume()
					w.Succeeded(w.Await("old"))
					w.Must(`{kind: release, machine: {system_id: %s}, force: true}`, id)
					w.deployed(``)
					w.survives(restore, 1)
				})
			})
		}
	}
}

func TestARestoredDeployLeavesWhatRuns(t *testing.T) {
	for _, fields := range []string{`count: 2`, `count: 2, on_failure: release`, `count: 2, on_failure: replace`} {
		for _, at := range []time.Duration{50 * time.Millisecond, 100 * time.Millisecond, time.Minute} {
			t.Run(fields+" at "+at.String(), func(t *testing.T) {
				run(t, 2, func(w world) {
					w.Start()
					w.Pass(time.Minute)
					w.Submit(`{id: web, kind: deploy, set: {hostname: 'web-{{.Seq}}'}, %s}`, fields)
					w.Pass(at)
					restore := w.Backup()
					w.Succeeded(w.Await("web"))
					w.Must(`{kind: release, machine: {system_id: %s}}`, w.ids[0])
					w.Must(`{id: other, kind: deploy, match: {}}`)
					w.Pass(3 * time.Hour)
					w.survives(restore, 2)
				})
			})
		}
	}
}

func TestARestoredRepairLeavesTheMemberThatItRepaired(t *testing.T) {
	run(t, 1, func(w world) {
		w.fault(w.ids[0], "deploy")
		w.Failed(w.Do(`{id: web, kind: deploy, match: {}, on_failure: keep}`), api.CodeMAASFailed)
		w.MAAS.ClearFault(w.ids[0])
		w.Pass(time.Minute)
		w.Submit(`{id: again, kind: deploy, allocation: web}`)
		w.Pass(30 * time.Millisecond)
		restore := w.Backup()
		w.Succeeded(w.Await("again"))
		w.survives(restore, 1)
	})
}

func TestARestoreDoesNotReopenWhatWasSettled(t *testing.T) {
	for name, story := range map[string]func(w world) (restore func()){
		"a deploy that timed out, and kept one member": func(w world) func() {
			w.fault(w.ids[1], "hang")
			w.Submit(`{id: web, kind: deploy, count: 2, timeout: 20m}`)
			w.Pass(time.Minute)
			defer w.Await("web")
			return w.Backup()
		},
		"a release that was cancelled": func(w world) func() {
			w.Submit(`{id: web, kind: deploy, match: {}}`)
			w.Submit(`{id: done, kind: release, machine: {system_id: %s}, quick_erase: true}`, w.ids[0])
			w.Pass(time.Minute)
			defer w.Await("web")
			defer w.Must(`{kind: cancel, intent: done}`)
			return w.Backup()
		},
		"a power-off that a power-on followed": func(w world) func() {
			w.Submit(`{id: web, kind: deploy, match: {}}`)
			w.Submit(`{kind: power, allocation: web, state: "off", timeout: 1h}`)
			w.Pass(time.Minute)
			defer w.Must(`{kind: power, allocation: web, state: "on", timeout: 1h}`)
			return w.Backup()
		},
	} {
		t.Run(name, func(t *testing.T) { run(t, 2, func(w world) { w.survives(story(w), 1) }) })
	}
}

func TestCancellingAReopenedDeployLeavesWhatHadSucceeded(t *testing.T) {
	runWithHook(t, 1, func(w world, open func()) {
		open()
		w.Submit(`{id: web, kind: deploy, match: {}, wait_for: cloud-init}`)
		w.Pass(time.Minute)
		restore := w.Backup()
		w.Succeeded(w.Await("web"))
		restore()
		w.Start()
		w.Pass(time.Minute)
		w.Must(`{kind: cancel, intent: web}`)
		w.expect(w.Machine(w.ids[0]).Status == "deployed" && w.attention(w.ids[0], "stale") != "", "it kept", w.Known(w.ids[0]))
	})
}

func TestARestoredAllocationDoesNotWipeWhatItHasForgottenSince(t *testing.T) {
	for name, then := range map[string]string{
		"forgotten":         "",
		"adopted elsewhere": `{kind: apply, allocation: db, adopt: true, members: [{match: {system_id: '%s'}}]}`,
	} {
		for _, noticed := range []time.Duration{0, time.Hour} {
			t.Run(fmt.Sprint(name, " ", noticed), func(t *testing.T) {
				run(t, 1, func(w world) {
					id := w.deployed("")
					restore := w.Backup()
					w.Must(`{kind: forget, allocation: web}`)
					if then != "" {
						w.Must(then, id)
					}
					restore()
					w.Start()
					w.Pass(noticed)
					w.expect(noticed == 0 || w.attention(id, "unconfirmed") != "", "attention", w.Known(id))
					for _, intent := range []string{`{kind: release, allocation: web}`, `{kind: power, state: 'off', allocation: web}`} {
						w.Failed(w.Do("%s", intent), api.CodeNeedsApproval)
					}
					w.expect(w.Machine(id).Status == "deployed" && w.Machine(id).PoweredOn, "it running", w.Machine(id))
					w.Must(`{kind: release, allocation: web, approve: ['%s']}`, id)
				})
			})
		}
	}
}

func TestADeployKeepsAMemberThatHasLostItsAnnotation(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed("")
		w.admin(id, "set_workload_annotations", "maas_agent", "")
		w.Pass(2 * time.Hour)
		w.expect(w.attention(id, "unconfirmed") != "", "attention", w.Known(id))
		w.Must(`{kind: deploy, allocation: web}`)
		w.Pass(time.Minute)
		w.expect(w.attention(id, "unconfirmed") == "" && w.Machine(id).Deployments == 1, "it kept as it is", w.Known(id))
		w.Must(`{kind: release, allocation: web}`)
	})
}
