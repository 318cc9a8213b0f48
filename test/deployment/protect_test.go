package deployment

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestProtectedMembersStopOnlyByName(t *testing.T) {
	run(t, 3, func(w world) {
		w.apply(`count: 2, ` + named)
		first, second := w.members()[0].SystemID, w.members()[1].SystemID
		for intent, want := range map[string][]string{
			`{kind: release, allocation: w}`:                              {first, second},
			`{kind: release, allocation: w, approve: [W-1.maas, nobody]}`: {second},
			`{kind: release, machine: {hostname: w-1}, force: true}`:      {first},
			`{kind: power, allocation: w, state: 'off', approve: [w-2]}`:  {first},
			`{kind: power, machine: {hostname: w-2}, state: cycle}`:       {second},
			`{kind: replace, machine: {hostname: w-2}}`:                   {second},
			spec(`count: 1, ` + named):                                    {second},
			spec(`count: 3, revision: b, set: {tags: [a]}`):               {first, second},
			spec(`count: 2, revision: b, protect: false, approve: [w-1]`): {second},
		} {
			w.untouched(func() {
				result := w.Failed(w.Do("%s", intent), api.CodeNeedsApproval)
				w.expect(slices.Equal(result.Error.Machines, want), "the machines listed", intent, result)
			})
			plan := w.Plan("%s", intent)
			w.expect(plan.Error != nil && slices.ContainsFunc(plan.Machines, func(m api.PlannedMachine) bool { return m.Wipes || m.Stops }), "a plan all the same", intent, plan)
		}
		w.refused("", `{kind: renew, allocation: w, ttl: 1s}`, api.CodeWrongState, "protected")
		w.refused("", `{kind: allocate, allocation: w, grow: true, protect: false}`, api.CodeWrongState, "protected")
		w.refused("", `{kind: deploy, match: {}, protect: true, ttl: 1h}`, api.CodeInvalid, "protect")

		w.Publish(api.KindPower, "", []byte(`{"id": "off", "machine": {"hostname": "w-1"}, "state": "off", "approve": "all"}`))
		w.Succeeded(w.Await("off"))
		w.Must(`{kind: power, allocation: w, state: 'on'}`)
		plan := w.plans("keep keep", `count: 2, protect: false, repair: {max: 2}, `+named)
		w.expect(slices.Equal(plan.Changes, []api.Change{{What: "protect", Old: "true", New: "false"}, {What: "repair", New: "{max:2}"}}), "the allocation's changes", plan)
		w.apply(`count: 2, protect: false, ` + named)
		w.Must(`{kind: release, allocation: w}`)
		w.inStatus("ready", 3)
	})
}

func TestADeployCanProtectAndStillCleansUp(t *testing.T) {
	run(t, 2, func(w world) {
		w.fault(w.ids[1], "deploy")
		w.Failed(w.Do(`{kind: deploy, count: 2, protect: true}`), api.CodeMAASFailed)
		w.inStatus("ready", 2)
		w.deployed(`protect: true`)
		w.refused("", `{kind: release, allocation: web}`, api.CodeNeedsApproval)
	})
}

func TestAMemberDeployedAfterTheClaimStillNeedsApproval(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: w, kind: allocate, count: 2, protect: true}`)
		roll := w.Submit("%s", spec(`count: 2, set: {storage: {layout: lvm}}`))
		w.awaitStatus(w.ids[0], "deploying")
		w.admin(w.ids[1], "deploy")
		w.awaitStatus(w.ids[1], "deployed")
		w.Failed(w.Await(roll), api.CodeNeedsApproval)
		w.expect(w.Machine(w.ids[1]).Status == "deployed", "it left running")
	})
}

func TestForgetLeavesMachinesRunningForGood(t *testing.T) {
	run(t, 3, func(w world) {
		w.apply(`count: 3, ttl: 5h, repair: {}, ` + named)
		restore := w.Backup()
		w.Must(`{kind: forget, machine: {hostname: w-3}}`)
		w.hasNames("w-1 w-2")
		w.Must(`{kind: forget, allocation: w}`)
		for range 2 {
			w.Pass(10 * time.Hour)
			for _, m := range w.MAAS.Machines() {
				w.expect(m.Status == "deployed" && len(m.Annotations) == 0 && strings.HasPrefix(m.Hostname, "w-"), "it running, unmarked", m)
			}
			// The old records have a lease that runs out.
			restore()
			w.Start()
		}
	})
}

func TestAdoptionTakesRunningMachinesAsTheyAre(t *testing.T) {
	run(t, 4, func(w world) {
		for i, key := range []string{simulator.AdminKey, simulator.UserKey, simulator.AdminKey} {
			w.Outsider(key, http.MethodPost, "machines/"+w.ids[i]+"/?op=deploy", "distro_series", "focal")
		}
		w.awaitCount("deployed", 3)
		w.admin(w.ids[2], "lock")
		members := fmt.Sprintf(`adopt: true, set: {hostname: 'w-{{.Index}}'}, user_data: "#!/bin/sh\na",
			members: [{match: {system_id: '%s'}}, {match: {system_id: '%s'}}, {match: {hostname: %s}}]`, w.ids[0], w.ids[1], w.Machine(w.ids[2]).Hostname)
		before := w.MAAS.Machines()
		w.refused("", spec(`adopt: true, members: [{match: {system_id: '%s'}}]`, w.ids[3]), api.CodeWrongState, "ready")
		w.apply(`distro_series: jammy, %s`, members)
		w.Pass(time.Hour)
		w.Restart()
		w.untouched(func() { w.apply(`distro_series: jammy, %s`, members) })
		w.expect(len(w.members()) == 3 && slices.Equal(identities(w.MAAS.Machines()), identities(before)), "nothing renamed", w.members())
		w.hasInstalls("1 1 1")
		w.refused("", `{kind: release, machine: {system_id: '`+w.ids[1]+`'}}`, api.CodeNeedsApproval)

		w.admin(w.ids[2], "unlock")
		w.apply(`distro_series: noble, approve: [all], %s`, members)
		w.hasSeries("noble noble noble")
		w.hasNames("w-0 w-1 w-2")
		w.has("owners", "admin admin admin", func(m simulator.Snapshot) string { return m.Owner })
	})
}

func TestAnAdoptedMachineThatItsOwnerHasRedeployedIsNotOurs(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.ids[0]
		w.Outsider(simulator.UserKey, http.MethodPost, "machines/"+id+"/?op=deploy")
		w.awaitStatus(id, "deployed")
		w.apply(`adopt: true, members: [{match: {system_id: '%s'}}]`, id)
		w.Stop()
		w.takeOver(id, simulator.UserKey)
		w.Pass(time.Hour)
		w.Start()
		w.Do(`{kind: release, allocation: w, approve: [all]}`)
		w.expect(w.Machine(id).Status == "deployed" && !w.Known(id).Held, "it let go, and running", w.Machine(id))
	})
}

func TestAnOldFileDoesNotAdoptWhatAStrangerHasDeployedSince(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.ids[0]
		w.admin(id, "deploy")
		w.awaitStatus(id, "deployed")
		file := spec(`adopt: true, approve: [all], members: [{name: osd, match: {system_id: '%s'}}]`, id)
		w.Must("%s", file)
		w.takeOver(id, simulator.UserKey)
		w.awaitStatus(id, "deployed")
		w.refused("", file, api.CodeWrongState, "has left")
	})
}

func TestAnOldFileOutlastsItsAllocation(t *testing.T) {
	for _, end := range []string{`{kind: release, allocation: w, approve: [all]}`, `{kind: forget, allocation: w}`} {
		t.Run(end, func(t *testing.T) {
			run(t, 1, func(w world) {
				w.Config.Retention.Events = api.Duration(time.Hour)
				id := w.ids[0]
				w.admin(id, "deploy")
				w.awaitStatus(id, "deployed")
				const file = `adopt: true, members: [{name: osd, match: {system_id: '%s'}}]`
				w.apply(file, id)
				w.Must(`{kind: forget, allocation: w}`)
				w.apply(file, id)

				w.Must("%s", end)
				if w.Machine(id).Status == "deployed" {
					w.admin(id, "release")
				}
				w.awaitStatus(id, "ready")
				w.Outsider(simulator.UserKey, http.MethodPost, "machines/"+id+"/?op=deploy")
				w.Pass(2 * time.Hour)
				w.refused("", spec(file, id), api.CodeWrongState, "has left")
				w.apply(file+`, approve: ['%[1]s']`, id)
			})
		})
	}
}

func TestAMemberThatMAASFailedToReleaseIsStillRunning(t *testing.T) {
	run(t, 1, func(w world) {
		w.apply(`count: 1, distro_series: jammy`)
		w.fault(w.ids[0], "power")
		w.Failed(w.Do("%s", spec(`count: 1, distro_series: noble, approve: [all]`)), api.CodeMAASFailed)
		w.MAAS.ClearFault(w.ids[0])
		if w.Machine(w.ids[0]).PoweredOn {
			w.untouched(func() { w.apply(`count: 1, distro_series: jammy`) })
			w.refused("", spec(`count: 1, distro_series: noble`), api.CodeNeedsApproval)
		}
		w.apply(`count: 1, distro_series: noble, approve: [all]`)
		w.hasSeries("noble")
	})
}

func TestAnApproveBindsAnApplyThatIsNotProtected(t *testing.T) {
	run(t, 3, func(w world) {
		w.apply(`count: 3, protect: false, ` + named)
		w.refused("", spec(`count: 1, protect: false, approve: [w-3], `+named), api.CodeNeedsApproval, "w-2")
	})
}

func TestABlankValueInASpecIsRefused(t *testing.T) {
	run(t, 0, func(w world) {
		for i, field := range []string{`"user_data": null`, `"user_data": ""`, `"revision": " "`, `"set": null`, `"members": [{"name": ""}]`, `"members": [{"user_data": null}]`} {
			id := fmt.Sprint("blank", i)
			w.Publish(api.KindApply, "", fmt.Appendf(nil, `{"id": %q, "allocation": "w", "count": 1, %s}`, id, field))
			w.Failed(w.Await(id), api.CodeInvalid, "is empty")
		}
	})
}

func TestAPlansDigestDoesNotCoverAMachineThatHasJoinedSince(t *testing.T) {
	for _, fields := range []string{`kind: release, allocation: w`, `kind: power, allocation: w, state: 'off'`} {
		run(t, 2, func(w world) {
			w.Must(`{kind: deploy, allocation: w, match: {}}`)
			shown := w.Plan(`{%s}`, fields).Digest
			w.Must(`{kind: deploy, allocation: w, grow: true, match: {}}`)
			w.untouched(func() {
				w.Failed(w.Do(`{%s, plan_digest: %q}`, fields, shown), api.CodeWrongState, "changed since the plan")
			})
		})
	}
}

func TestAPlansDigestKeepsAnIntentToWhatWasShown(t *testing.T) {
	for _, fields := range []string{
		`kind: release, allocation: w`, `kind: renew, allocation: w, ttl: 1h`, `kind: power, state: 'off', machine: {system_id: ID}`,
		`kind: replace, machine: {system_id: ID}`, `kind: retire, machine: {system_id: ID}`, `kind: maintain, state: rescue, reason: x, machine: {system_id: ID}`,
	} {
		t.Run(fields, func(t *testing.T) {
			run(t, 2, func(w world) {
				id := w.Must(`{kind: deploy, allocation: w, match: {}}`).Machines[0].SystemID
				fields := strings.ReplaceAll(fields, "ID", id)
				shown := w.Plan(`{%s}`, fields).Digest
				w.Must(`{kind: release, allocation: w}`)
				w.Must(`{kind: deploy, allocation: w, match: {system_id: %s}}`, id)
				w.untouched(func() {
					w.Failed(w.Do(`{%s, plan_digest: %q}`, fields, shown), api.CodeWrongState, "changed since the plan")
				})
				w.Must(`{%s, plan_digest: %q}`, fields, w.Plan(`{%s}`, fields).Digest)
			})
		})
	}
}
