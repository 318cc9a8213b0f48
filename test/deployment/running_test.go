package deployment

import (
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestAMissedCallFromCloudInitLeavesTheMachineHeld(t *testing.T) {
	runWithHook(t, 1, func(w world, _ func()) {
		const deploy = `{kind: deploy, allocation: web, wait_for: cloud-init, timeout: 30m, %s}`
		w.Failed(w.Do(deploy, `match: {}`), api.CodeTimeout, "cloud-init")
		id := w.ids[0]
		w.Pass(24 * time.Hour)
		w.inStatus("deployed", 1)
		w.expect(w.Known(id).Held && w.attention(id, "unconfirmed") != "", "it held, with attention", w.Known(id))

		w.Failed(w.Do(deploy, ``), api.CodeTimeout, "cloud-init")
		w.Must(`{kind: deploy, allocation: web}`)
		w.expect(len(w.Known(id).Attention) == 0 && len(w.calls("release")) == 0, "it kept", w.Known(id))
	})
}

func TestATimeOutKeepsTheMembersThatRun(t *testing.T) {
	run(t, 2, func(w world) {
		w.fault(w.ids[1], "hang")
		w.Failed(w.Do(`{id: web, kind: deploy, count: 2, timeout: 20m}`), api.CodeTimeout)
		w.expect(w.Machine(w.ids[0]).Status == "deployed" && w.attention(w.ids[0], "unconfirmed") != "", "the first kept", w.Known(w.ids[0]))
		w.expect(w.Machine(w.ids[1]).Status == "ready", "the other given back")
		w.refused("", `{kind: deploy, allocation: web}`, api.CodeWrongState, "has lost")
		w.expect(mentions(w.Must(`{kind: power, allocation: web, state: "on"}`).Machines[0].Notes, "has lost"), "a note")
	})
}

func TestALockedMemberRefusesTheWholeRelease(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: web, kind: deploy, count: 2, set: {hostname: 'web-{{.Seq}}'}}`)
		w.admin(w.ids[1], "lock")
		plan := w.Plan(`{kind: release, allocation: web}`)
		w.expect(plan.Error != nil && plan.Error.Message == "web-2 is locked", "a plan that fails", plan)
		w.refused("", `{kind: release, allocation: web}`, api.CodeWrongState, "web-2 is locked")
	})
}

func TestAdoptingAppliesNoPolicy(t *testing.T) {
	run(t, 1, func(w world) {
		w.SetPolicies(`policies: [{name: names, trigger: allocate, set: {hostname: 'node-{{.Seq}}', pool: pool-a}}]`)
		before := w.Machine(w.ids[0])
		w.admin(before.SystemID, "deploy")
		w.awaitStatus(before.SystemID, "deployed")
		w.refused("", `{kind: deploy, adopt: true, distro_series: focal, match: {system_id: `+before.SystemID+`}}`, api.CodeWrongState, "focal")
		w.Must(`{kind: allocate, adopt: true, match: {system_id: %s}, set: {description: kept}}`, before.SystemID)
		after := w.Machine(before.SystemID)
		w.expect(after.Hostname == before.Hostname && after.Pool == before.Pool && after.Description == "kept", "only the intent's own set", after)
	})
}

func TestAMachineInRescueModeStaysHeld(t *testing.T) {
	for name, key := range map[string]string{"the agent's user": simulator.AdminKey, "another admin": simulator.DeputyKey} {
		for _, down := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				run(t, 2, func(w world) {
					w.Must(`{id: web, kind: deploy, count: 2}`)
					id := w.ids[1]
					if down {
						w.Stop()
					}
					w.Outsider(key, http.MethodPost, "machines/"+id+"/?op=rescue_mode")
					if w.Pass(time.Hour); !down {
						w.refused("", `{kind: release, allocation: web}`, api.CodeWrongState, "rescue")
					}
					w.Outsider(key, http.MethodPost, "machines/"+id+"/?op=exit_rescue_mode")
					w.Pass(time.Hour)
					w.Start()
					w.Pass(time.Hour)
					w.expect(len(w.Allocation("web").Machines) == 2 && len(w.drifts("web")) == 0, "both members", w.Allocation("web"))
					w.Must(`{kind: release, allocation: web}`)
					w.inStatus("ready", 2)
				})
			})
		}
	}
}

func TestAnEphemeralDeploymentIsNotStartedWithoutItsUserData(t *testing.T) {
	run(t, 2, func(w world) {
		w.deployed(`ephemeral: true, user_data: "#!/bin/sh\ntrue"`)
		w.refused("", `{kind: power, allocation: web, state: cycle}`, api.CodeWrongState, "user data")
		w.untouched(func() { w.Must(`{kind: power, allocation: web, state: "on"}`) })
		w.Must(`{kind: power, allocation: web, state: "off"}`)
		w.refused("", `{kind: power, allocation: web, state: "on"}`, api.CodeWrongState, "user data")

		w.Must(`{id: bare, kind: deploy, match: {}, ephemeral: true}`)
		w.Must(`{kind: power, allocation: bare, state: cycle}`)
	})
}

func TestADeployedMemberIsNotReportedAsWhatItIsNot(t *testing.T) {
	const first = `distro_series: jammy, user_data: "#!/bin/sh\none", set: {hostname: 'web-{{.Seq}}'}`
	run(t, 1, func(w world) {
		w.deployed(first)
		for fields, word := range map[string]string{
			`distro_series: noble`: "jammy", `hwe_kernel: hwe-22.04`: "hwe_kernel", `user_data: "#!/bin/sh\ntwo"`: "user_data",
			`ephemeral: true`: "ephemeral", `install_kvm: true`: "install_kvm", `set: {hostname: db}`: "hostname",
		} {
			w.refused("", `{kind: deploy, allocation: web, `+fields+`}`, api.CodeWrongState, word)
			w.expect(w.Plan(`{kind: deploy, allocation: web, %s}`, fields).Error != nil, "that the plan agrees on "+fields)
		}
		for _, fields := range []string{first, ``, `distro_series: ubuntu/jammy`, `set: {hostname: web-1}`} {
			w.untouched(func() { w.Must(`{kind: deploy, allocation: web, %s}`, fields) })
		}
	})
}

func TestAnAllocationThatHasLostAMemberIsNotDeployedShort(t *testing.T) {
	run(t, 4, func(w world) {
		w.Must(`{id: web, kind: allocate, count: 3, set: {hostname: 'w-{{.Seq}}'}}`)
		w.admin(w.ids[0], "mark_broken")
		w.Pass(time.Minute)
		w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+w.ids[1]+"/")
		w.refused("", `{kind: deploy, allocation: web}`, api.CodeWrongState, "lost w-1", "w-2")
		w.Must(`{kind: allocate, allocation: web, grow: true, match: {}}`)
		w.refused("", `{kind: deploy, allocation: web}`, api.CodeWrongState, "lost w-2")
		w.untouched(func() { w.Must(`{kind: release, allocation: web, machine: {hostname: w-2}}`) })
		w.expect(len(w.Must(`{kind: deploy, allocation: web}`).Machines) == 2, "both that are left deployed")
	})
}

func TestKeysThatContradictEachOtherReachNoMachine(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(`set: {hostname: db}`)
		for _, keys := range []string{`system_id: ` + id + `, hostname: scratch`, `hostname: db, mac: "02:00:00:00:00:99"`, `hostname: db, system_id: aaaaaa`} {
			w.refused("", `{kind: release, machine: {`+keys+`}}`, api.CodeAmbiguous, "db")
		}
		w.Must(`{kind: release, machine: {system_id: %s, hostname: DB.maas}}`, id)
	})
}
