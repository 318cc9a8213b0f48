package deployment

import (
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func (w world) drifts(allocation string) (whats []string) {
	for _, event := range w.Events("allocation.drifted", allocation) {
		drift := sitetest.Data[api.Allocation](event).Drift
		whats = append(whats, drift[len(drift)-1].What)
	}
	return whats
}

func TestDriftIsReportedOnceAndNeverFought(t *testing.T) {
	for _, c := range []struct {
		what  string
		act   func(w world, id string)
		stays bool
	}{
		{"released", func(w world, id string) { w.admin(id, "release") }, false},
		{"renamed", func(w world, id string) { w.rename(id, "theirs") }, true},
		{"locked", func(w world, id string) { w.admin(id, "lock") }, true},
		{"broken", func(w world, id string) { w.admin(id, "mark_broken") }, false},
		{"deleted", func(w world, id string) { w.Outsider(simulator.AdminKey, "DELETE", "machines/"+id+"/") }, false},
	} {
		for _, when := range []string{"while the agent runs", "while it is down"} {
			t.Run(c.what+" "+when, func(t *testing.T) {
				run(t, 2, func(w world) {
					w.Config.Poll.Resync = "@every 10m"
					id := w.Must(`{id: web, kind: deploy, count: 2, set: {hostname: 'web-{{.Seq}}'}}`).Machines[0].SystemID
					w.untouched(func() {
						if when == "while it is down" {
							w.Stop()
						}
						c.act(w, id)
						w.Pass(time.Minute)
						w.Start()
						w.Pass(15 * time.Minute)
						w.Restart()
						w.Pass(15 * time.Minute)
					})
					drifts, allocation := w.drifts("web"), w.Allocation("web")
					w.expect(len(drifts) == 1 && drifts[0] == c.what && allocation.Drift[0].SystemID == id, "one event", drifts, allocation)
					w.expect((len(allocation.Machines) == 2) == c.stays && w.Known(id).Held == c.stays, "the members", allocation)

					before := len(w.Writes())
					if c.what == "locked" {
						w.refused("", `{kind: release, allocation: web}`, api.CodeWrongState, "web-1 is locked")
						w.Must(`{kind: release, machine: {hostname: web-2}}`)
					} else {
						w.Do(`{kind: release, allocation: web}`)
					}
					w.expect(w.Machine(w.ids[1]).Status == "ready", "the other member released")
					for _, write := range w.Writes()[before:] {
						w.expect(write.SystemID != id || c.what == "renamed", "no write to it", write)
					}
				})
			})
		}
	}
}

func TestAMachineThatSomeoneElseNowRunsIsNeverTouched(t *testing.T) {
	for name, take := range map[string]func(w world, id string){
		"another user":     func(w world, id string) { w.takeOver(id, simulator.UserKey) },
		"the agent's user": func(w world, id string) { w.takeOver(id, simulator.AdminKey) },
		"a user who copies the name and the mark": func(w world, id string) {
			ours := w.Machine(id)
			w.admin(id, "release")
			w.Pass(2 * time.Second)
			w.Outsider(simulator.UserKey, "POST", "machines/?op=allocate", "system_id", id, "agent_name", ours.AgentName)
			w.Outsider(simulator.UserKey, "POST", "machines/"+id+"/?op=set_workload_annotations", "maas_agent", ours.Annotations["maas_agent"])
		},
	} {
		for _, late := range []string{
			`{kind: release, allocation: web}`, `{kind: release, allocation: web, erase: true}`, `{kind: power, allocation: web, state: "off"}`,
			`{kind: deploy, allocation: web}`, `{kind: renew, allocation: web, ttl: 1s}`,
		} {
			t.Run(name+" "+late, func(t *testing.T) {
				run(t, 1, func(w world) {
					w.Config.Poll.Events = api.Duration(time.Hour) // Only the check before the call can tell.
					w.Must(`{id: web, kind: allocate, match: {}, set: {hostname: web}}`)
					take(w, w.ids[0])
					w.untouched(func() {
						result := w.Do("%s", late)
						harmless := result.Kind == api.KindRenew || late == `{kind: release, allocation: web}`
						w.expect(harmless || result.Error != nil && result.Error.Code == api.CodeWrongState && result.Error.Hint != "", "wrong_state", result)
						w.awaitReleased("web")
					})
					drifts := w.drifts("web")
					w.expect(len(drifts) == 1 && drifts[0] == "taken", "one drifted event", drifts)
				})
			})
		}
	}
}

func TestALockIsNeverLifted(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(`ttl: 1h`)
		w.admin(id, "lock")
		w.refused("", `{kind: release, allocation: web}`, api.CodeWrongState, "locked")
		w.refused("", `{kind: power, allocation: web, state: "off"}`, api.CodeWrongState, "locked")
		w.untouched(func() { w.Pass(5 * time.Hour) })
		w.expect(len(w.Events("intent.failed", "")) == 3, "one expiry that fails, and no more", len(w.Events("intent.failed", "")))
		w.admin(id, "unlock")
		w.Pass(2 * time.Minute)
		w.inStatus("ready", 1)
	})
}

func TestPowerWorksAsSoonAsAMachineIsUnlocked(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(`ttl: 1h`)
		w.admin(id, "lock")
		w.Pass(time.Minute)
		w.admin(id, "unlock")
		w.Must(`{kind: power, allocation: web, state: "off"}`)
	})
}

func TestAnErasingReleaseNamesTheMembersThatItCameTooLateFor(t *testing.T) {
	run(t, 2, func(w world) {
		lost := w.Must(`{id: web, kind: deploy, match: {}, count: 2}`).Machines[0].SystemID
		w.admin(lost, "mark_broken")
		w.Pass(time.Minute)
		released := w.Must(`{kind: release, allocation: web, quick_erase: true}`).Machines
		w.expect(len(released) == 1 && mentions(released[0].Notes, "not erased") && mentions(released[0].Notes, lost), "a note on the lost member", released)
	})
}

func TestAnEraseThatKeepsFailingIsNotFoughtOver(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(``)
		w.fault(id, "erase")
		w.Failed(w.Do(`{kind: release, allocation: web, quick_erase: true}`), api.CodeMAASFailed)
		w.admin(id, "release")
		w.Pass(time.Hour)
		if w.Known(id).Status == "failed_disk_erasing" { // The agent has tried once more.
			w.untouched(func() {
				w.admin(id, "release")
				w.Pass(time.Hour)
			})
		}
		w.inStatus("ready", 1)
		w.expect(!w.Known(id).Held && w.attention(id, "erase_owed") != "", "it let go, with the erase still owed", w.Known(id))
		w.withheld()
	})
}

func TestAMachineStaysOursWhenSomeoneElsesReleaseFails(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(``)
		w.fault(id, "power")
		w.MAAS.Do(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op=release", nil)
		w.Pass(time.Hour)
		w.MAAS.ClearFault(id)
		w.inStatus("ready", 0)
		w.Must(`{kind: release, allocation: web}`)
		w.inStatus("ready", 1)
	})
}

func TestDriftDuringADeployment(t *testing.T) {
	run(t, 4, func(w world) {
		w.Config.Poll.Resync = "@every 2m"
		for i, name := range []string{"released", "broken", "deleted", "renamed"} {
			w.Submit(`{id: %s, kind: deploy, machine: {system_id: %s}, on_failure: replace, set: {hostname: %[1]s}}`, name, w.ids[i])
		}
		w.Pass(time.Minute)
		w.untouched(func() {
			w.admin(w.ids[0], "release")
			w.admin(w.ids[1], "mark_broken")
			w.Outsider(simulator.AdminKey, "DELETE", "machines/"+w.ids[2]+"/")
			w.rename(w.ids[3], "theirs")
			w.Failed(w.Await("released"), api.CodeWrongState, "outside the agent")
			w.Failed(w.Await("broken"), api.CodeWrongState, "broken")
			w.Failed(w.Await("deleted"), api.CodeNotFound, "deleted")
			w.Succeeded(w.Await("renamed"))
		})
		for _, name := range []string{"released", "broken", "deleted", "renamed"} {
			drifts := w.drifts(name)
			w.expect(len(drifts) == 1 && drifts[0] == name, name, drifts)
		}
	})
}

func TestAMachineThatWasBrokenIsUsedAgainOnceFixed(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(`install_kvm: true`)
		w.admin(id, "mark_broken")
		w.untouched(func() { w.Must(`{kind: release, allocation: web}`) })
		w.inStatus("broken", 1)
		w.Outsider(simulator.AdminKey, "DELETE", "vm-hosts/2/")
		w.admin(id, "mark_fixed") // which makes it Deployed, with no owner
		w.admin(id, "release")
		w.Must(`{id: next, kind: deploy, match: {}, wait: 1h}`)
		w.Must(`{kind: release, allocation: next}`)
		w.expect(len(w.Known(id).Attention) == 0, "nothing to look at", w.Known(id))
	})
}

func TestAllocationEventsTellItsLife(t *testing.T) {
	run(t, 2, func(w world) {
		w.deployed(`ttl: 1h, set: {hostname: web-1}`)
		w.Must(`{kind: allocate, allocation: web, grow: true, match: {}}`)
		w.Must(`{kind: configure, allocation: web, set: {hostname: 'shop-{{.Seq}}', domain: example.test}}`)
		w.awaitReleased("web")
		w.Must(`{kind: allocate, allocation: web, match: {}}`)
		w.Pass(time.Minute)

		var story []string
		var last api.Allocation
		most := 0
		for _, event := range w.Events("", "web") {
			if record, what := event.Split(); record == "allocation" {
				allocation := sitetest.Data[api.Allocation](event)
				w.expect(allocation.Revision > last.Revision && (allocation.State == "released") == (what == "released"), "a rising revision", last, allocation)
				if last, most = allocation, max(most, len(allocation.Machines)); len(story) == 0 || story[len(story)-1] != what {
					story = append(story, what)
				}
			}
		}
		w.expect(sitetest.Show(story) == `["created","changed","expiring","changed","released","created","changed"]`, "its story, with no drift", story)
		w.expect(most == 2 && sitetest.Show(last) == sitetest.Show(w.Allocation("web")) && last.ExpiresAt.IsZero(), "the last event as the query", last)
	})
}
