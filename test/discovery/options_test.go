package discovery

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestOptionsReachMAAS(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		w.MAAS.AddScript("50-firmware")
		w.rack(server{PowerType: powerType, PowerAddress: address})
		machine := w.readyOnce(w.Do(byBMC, powerType, `architecture: amd64, options: {enable_ssh: true, skip_bmc_config: true, skip_networking: true,
			skip_storage: true, commissioning_scripts: [50-firmware, maas-lshw], testing_scripts: [none], script_parameters: {50-firmware_level: 3}}`))
		for name, value := range map[string]string{
			"enable_ssh": "true", "skip_bmc_config": "true", "skip_networking": "true", "skip_storage": "true",
			"commissioning_scripts": "50-firmware,maas-lshw", "testing_scripts": "none", "50-firmware_level": "3",
		} {
			w.want(machine.CommissionOptions.Get(name) == value, name+"="+value, machine.CommissionOptions)
		}
	})
}

func TestWhatCannotWorkBootsNothing(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerAddress: address})
		w.Failed(w.Do(byBMC, "ipmi", "options: {commissioning_scripts: [nonesuch]}"), api.CodeMAASRefused, "nonesuch")
		w.Failed(w.Do(byBMC, "ipmi", "architecture: vax"), api.CodeMAASRefused, "vax")
		w.Failed(w.Do(byBMC, "ipmi", "set: {zone: nowhere}"), api.CodeNotFound, "nowhere")
		w.Failed(w.Do(byBMC, "ipmi", "set: {domain: no.test}"), api.CodeNotFound, "no.test")
		w.Failed(w.Do(byBMC, "virsh", ""), api.CodeInvalid, "power_id")
		w.Failed(w.Do(`{kind: commission, bmc: {type: ipmi, address: %s, parameters: {colour: red}}}`, address), api.CodeMAASRefused, "colour")
		w.Failed(w.Do(`{kind: commission, bmc: {type: ipmi, address: %s, credentials: none}}`, address), api.CodeInvalid, "bmc.credentials")
		state, _ := w.MAAS.ServerAt(address)
		w.want(!state.PoweredOn && len(w.records(0)) == 0, "the server left off", state)
	})
}

func TestRecommission(t *testing.T) {
	run(t, func(w world) {
		id := w.MAAS.AddReady(server{PowerAddress: address})
		machine := w.ready(w.Do(byBMC, "ipmi", "options: {enable_ssh: true}, set: {zone: zone-a}"))
		w.want(machine.Commissionings == 0 && machine.Zone == "zone-a", "only the settings", machine)
		machine = w.readyOnce(w.Do(byBMC, "ipmi", "options: {enable_ssh: true}, recommission: true"))
		w.want(machine.CommissionOptions.Has("enable_ssh"), "the options", machine)

		w.Must(`{kind: allocate, allocation: held, mark: false}`)
		w.Failed(w.Do(byBMC, "ipmi", "recommission: true"), api.CodeWrongState, "allocation held")
		w.Must(`{kind: release, allocation: held}`)

		w.fault(id, "testing")
		w.Failed(w.Do(byBMC, "ipmi", "recommission: true"), api.CodeMAASFailed, "failed_testing")
		w.want(w.Machine(id).Commissionings == 2, "no second try", w.Machine(id))
	})
}

// MAAS does not commission from Failed testing.
func TestMachineThatFailedItsTestsIsCommissionedAgainWithoutBeingOffered(t *testing.T) {
	run(t, func(w world) {
		id := w.MAAS.AddReady(server{PowerAddress: address})
		w.fault(id, "testing")
		w.Failed(w.Do(byBMC, "ipmi", "recommission: true"), api.CodeMAASFailed, "failed_testing", "smartctl-validate")
		w.Failed(w.Do(byBMC, "ipmi", ""), api.CodeMAASFailed, "failed_testing")
		w.MAAS.ClearFault(id)
		machine := w.ready(w.Do(byBMC, "ipmi", ""))
		w.want(machine.Commissionings == 3, "one commissioning for each intent", machine)
	})
}

func TestNextIntentGoesOnWithAMachineLeftBrokenOnItsWayFromFailedTesting(t *testing.T) {
	run(t, func(w world) {
		id := w.MAAS.AddReady(server{PowerAddress: address})
		w.fault(id, "testing")
		w.Failed(w.Do(byBMC, "ipmi", "recommission: true"), api.CodeMAASFailed, "failed_testing")
		w.MAAS.ClearFault(id)
		stopped := w.Do(byBMC, "ipmi", "options: {testing_scripts: [unknown]}")
		w.Failed(stopped, api.CodeMAASRefused, "unknown")
		w.want(w.Machine(id).Status == "broken" && noted(stopped, "left Broken"), "it out of use, and a note", stopped)

		w.Restart()
		plan := w.Plan(byBMC, "ipmi", "")
		w.want(plan.Error == nil, "a plan that goes on", plan)
		w.ready(w.Do(byBMC, "ipmi", ""))

		// What a person marks broken afterwards is theirs to deal with.
		w.admin("POST", "machines/?op=allocate", "system_id", id)
		w.admin("POST", "machines/"+id+"/?op=mark_broken", "comment", "smoke")
		w.Pass(time.Minute)
		w.Failed(w.Do(byBMC, "ipmi", ""), api.CodeWrongState, "broken")
	})
}

func TestLateCleanUpLeavesAnotherUsersTestsAlone(t *testing.T) {
	run(t, func(w world) {
		id := w.MAAS.AddReady(server{PowerAddress: address})
		intent := w.Submit(byBMC, "ipmi", "recommission: true, timeout: 10m")
		w.waitsFor(intent, "to finish commissioning")
		w.Stop()
		w.Pass(15 * time.Minute)
		w.Outsider(simulator.OtherKey, "POST", "machines/?op=allocate", "system_id", id)
		w.admin("POST", "machines/"+id+"/?op=test")
		w.Start()
		w.Failed(w.Await(intent), api.CodeTimeout)
		w.want(w.calls("abort") == 0, "no abort", w.Writes())
	})
}

func TestDeployedMachineThatFailedATestIsNotWiped(t *testing.T) {
	run(t, func(w world) {
		id := w.MAAS.AddReady(server{PowerAddress: address})
		w.admin("POST", "machines/"+id+"/?op=deploy")
		w.Pass(11 * time.Minute)
		w.fault(id, "testing")
		w.admin("POST", "machines/"+id+"/?op=test")
		w.Pass(5 * time.Minute)
		w.Failed(w.Do(byBMC, "ipmi", "recommission: true"), api.CodeWrongState, "failed_testing", "jammy")
		w.noWrites()
	})
}

func TestCommissioningOutlastsAMissingRackController(t *testing.T) {
	run(t, func(w world) {
		w.MAAS.AddReady(server{PowerAddress: address})
		w.MAAS.SetRackConnected(false)
		id := w.Submit(byBMC, "ipmi", "recommission: true")
		w.Pass(3 * time.Minute)
		w.MAAS.SetRackConnected(true)
		w.readyOnce(w.Await(id))
	})
}

func TestNamedCredentialsReachOnlyMAAS(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		const password = "s3cret-of-the-factory"
		w.Config.Credentials = map[string]config.Credential{"factory": {User: "admin", Password: password}}
		w.rack(server{PowerType: powerType, PowerAddress: address, PowerUser: "admin", PowerPassword: password})
		w.readyOnce(w.Do(`{kind: commission, bmc: {type: %s, address: %s, credentials: factory}}`, powerType, address))
		w.want(!strings.Contains(sitetest.Show(w.Events("", ""))+w.Log(), password), "no password in events or log")
	})
}

func TestPlaceholderGoesThoughItsCredentialsHaveLeftTheConfig(t *testing.T) {
	run(t, func(w world) {
		w.Config.Credentials = map[string]config.Credential{"factory": {User: "admin", Password: "calvin"}}
		w.rack(server{PowerAddress: address, PoweredOn: true, NeverEnlists: true})
		id := w.Submit(`{kind: commission, bmc: {type: ipmi, address: %s, credentials: factory}}`, address)
		w.waitsFor(id, "running")
		w.Config.Credentials = nil
		w.Restart()
		w.Must(`{kind: cancel, intent: %s}`, id)
		w.records(0)
	})
}

func TestPowerControlIsCompletedAndNeverReplaced(t *testing.T) {
	for name, test := range map[string]struct {
		form []string
		user string
	}{
		"no power type": {[]string{"power_type", "manual"}, "root"},
		"no login":      {[]string{"power_type", "ipmi", "power_parameters_power_address", address}, "root"},
		"a login": {[]string{
			"power_type", "ipmi", "power_parameters_power_address", address, "power_parameters_power_user", "own", "power_parameters_power_pass", "p",
		}, "own"},
	} {
		runEach(t, []string{name}, func(w world, _ string) {
			w.rack(server{PowerAddress: address, MACs: []string{mac}})
			w.admin("POST", "machines/", append(test.form, "commission", "false", "architecture", "amd64", "mac_addresses", mac)...)
			machine := w.readyOnce(w.Do(byBMC, "ipmi", "options: {skip_bmc_config: true}, machine: {mac: '"+mac+"'}"))
			w.want(machine.PowerAddress == address && machine.PowerUser == test.user, "the user "+test.user, machine)
		})
	}
}

func TestAHostnameThatDoesNotFitIsNoted(t *testing.T) {
	run(t, func(w world) {
		w.MAAS.AddReady(server{PowerAddress: address, MACs: []string{mac}})
		result := w.Must(byBMC, "ipmi", "machine: {hostname: other, mac: '"+mac+"'}")
		w.want(noted(result, "set.hostname"), "a note", result)
		w.noWrites()
	})
}

func TestExpectSaysWhatDiffers(t *testing.T) {
	run(t, func(w world) {
		w.SetPolicies(`[{name: tag, trigger: ready, set: {tags: [checked]}}]`)
		w.rack(server{PowerAddress: address, Serial: "S1", CPUs: 4, MemoryMiB: 8192, Disks: []simulator.Disk{{Size: 100e9, Tags: []string{"rotary"}}}})
		w.Failed(w.Do(byBMC, "ipmi", `expect: {min_cpu_count: 8, min_memory: 16384}, set: {hostname: wanted}`), api.CodeHardwareMismatch, "4", "8192", "16384")
		for fields, word := range map[string]string{
			`expect: {storage: "root:200(ssd)"}`: "ssd", `expect: {arch: arm64}`: "arm64", `expect: {where: "machine.disks.size() == 3"}`: "disks",
			`machine: {serial: S2}`: "has serial S1, want S2", `machine: {mac: "` + mac + `"}`: "want " + mac,
		} {
			w.Failed(w.Do(byBMC, "ipmi", fields), api.CodeHardwareMismatch, word)
		}
		w.Pass(10 * time.Minute)
		machine := w.records(1)[0]
		w.want(machine.Status == "ready" && machine.Hostname != "wanted" && !slices.Contains(machine.Tags, "checked"), "Ready with no settings", machine)

		machine = w.readyOnce(w.Do(byBMC, "ipmi", `expect: {min_cpu_count: 4, arch: amd64}, set: {hostname: wanted}`))
		w.want(machine.Hostname == "wanted" && slices.Contains(machine.Tags, "checked"), "the settings and the ready policy", machine)
	})
}

func TestPlanWritesNothing(t *testing.T) {
	run(t, func(w world) {
		w.MAAS.AddReady(server{Hostname: "old"})
		w.enlisted(server{Serial: "S1"})
		for intent, steps := range map[string]string{
			`bmc: {type: ipmi, address: 192.0.2.1}`: "create boot commission configure", `machine: {serial: S2}`: "find commission configure",
			`machine: {serial: S1}`: "commission configure", `machine: {hostname: old}, set: {hostname: new}`: "configure",
		} {
			plan := w.Plan(`{kind: commission, %s}`, intent)
			w.want(plan.Error == nil && strings.Join(plan.Machines[0].Steps, " ") == steps, steps, plan)
		}
		w.noWrites()
	})
}
