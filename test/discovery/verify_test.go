package discovery

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

func (w world) wantQuarantined(id string, want bool, words string) {
	w.T.Helper()
	listed := slices.ContainsFunc(w.Known(id).Attention, func(a api.Attention) bool {
		return a.Reason == "quarantined" && strings.Contains(a.Message, words)
	})
	w.want(slices.Contains(w.Machine(id).Tags, model.QuarantineTag) == want && listed == want, fmt.Sprint("quarantined: ", want), w.Machine(id), w.Known(id))
}

func TestAMachineThatFailsExpectIsQuarantinedUntilItPasses(t *testing.T) {
	runEach(t, []string{"unknown", "new", "ready"}, func(w world, start string) {
		s := server{PowerAddress: address, Serial: "S1", CPUs: 4}
		switch start {
		case "unknown":
			w.rack(s)
		case "new":
			w.enlisted(s)
		default:
			w.MAAS.AddReady(s)
		}
		id := w.Failed(w.Do(byBMC, "ipmi", `expect: {min_cpu_count: 8}`), api.CodeHardwareMismatch, "quarantined").Machines[0].SystemID
		w.Restart()
		w.wantQuarantined(id, true, "8")
		w.want(len(w.Events("machine.quarantined", id)) == 1, "one event", w.Events("", id))
		w.Failed(w.Do(`{kind: deploy, match: {}}`), api.CodeNoCapacity, "quarantined")

		w.want(noted(w.Must(byBMC, "ipmi", `machine: {serial: S1}`), "quarantined"), "a note")
		w.wantQuarantined(id, true, "8")
		w.Must(byBMC, "ipmi", `expect: {min_cpu_count: 4}`)
		w.wantQuarantined(id, false, "")
		w.Must(`{kind: deploy, match: {}}`)
	})
}

func TestPassingExpectLiftsNoOtherQuarantine(t *testing.T) {
	run(t, func(w world) {
		id := w.MAAS.AddReady(server{PowerAddress: address, Tags: []string{model.QuarantineTag}})
		w.Failed(w.Do(byBMC, "ipmi", `expect: {min_cpu_count: 80}`), api.CodeHardwareMismatch)
		w.Must(byBMC, "ipmi", `expect: {min_cpu_count: 1}`)
		w.wantQuarantined(id, true, "tagged")
	})
}

func TestAServerThatTurnsOutToBeAnotherIsQuarantined(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerAddress: address, Serial: "S1"})
		id := w.Failed(w.Do(byBMC, "ipmi", `machine: {serial: S2}`), api.CodeHardwareMismatch).Machines[0].SystemID
		w.wantQuarantined(id, true, "want S2")
		w.Must(byBMC, "ipmi", `machine: {serial: S1}`)
		w.wantQuarantined(id, false, "")
	})
}

func TestKeysOfTwoServersAreRefusedBeforeAnyWrite(t *testing.T) {
	const other = `bmc: {type: ipmi, address: 192.0.2.32, user: admin, password: example}`
	for name, c := range map[string]struct {
		fields string
		code   api.Code
		words  []string
	}{
		"a pasted MAC":               {`machine: {mac: "` + mac + `"}, ` + other, api.CodeAmbiguous, []string{mac, "192.0.2.32", address}},
		"a shared serial":            {`machine: {serial: CHASSIS01}, ` + other, api.CodeAmbiguous, []string{"CHASSIS01", "192.0.2.32"}},
		"with recommission":          {`recommission: true, machine: {serial: CHASSIS01}, ` + other, api.CodeAmbiguous, []string{"CHASSIS01", "192.0.2.32"}},
		"as a power address":         {`machine: {serial: CHASSIS01, power_address: 192.0.2.32}`, api.CodeAmbiguous, []string{"CHASSIS01", "192.0.2.32"}},
		"a shared serial, and a MAC": {`machine: {serial: CHASSIS01, mac: "02:00:5e:aa:bb:02"}`, api.CodeHardwareMismatch, []string{"CHASSIS01", "02:00:5e:aa:bb:02"}},
		"and a BMC's MAC":            {`machine: {serial: CHASSIS01, bmc_mac: "02:00:5e:99:00:02"}`, api.CodeHardwareMismatch, []string{"CHASSIS01", "02:00:5e:99:00:02"}},
		"a pasted address":           {`machine: {serial: S2, power_address: ` + address + `}`, api.CodeHardwareMismatch, []string{"S2", address}},
	} {
		t.Run(name, func(t *testing.T) {
			runEach(t, []string{"new", "ready"}, func(w world, status string) {
				s := server{PowerAddress: address, Serial: "CHASSIS01", MACs: []string{mac}, BMCMAC: "02:00:5e:99:00:01"}
				if status == "new" {
					w.enlisted(s)
				} else {
					w.MAAS.AddReady(s)
				}
				w.rack(server{PowerAddress: "192.0.2.32", Serial: "CHASSIS01"})
				intent := `{kind: commission, ` + c.fields + `, set: {hostname: db-02}}`
				plan := w.Plan("%s", intent)
				w.want(plan.Error != nil && plan.Error.Code == c.code, "a plan that is refused", plan)
				w.Failed(w.Do("%s", intent), c.code, c.words...)
				w.noWrites()
			})
		})
	}
}

func TestAServerThatBootsIntoAnothersPlaceholderGetsNoSettings(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerAddress: "192.0.2.31", MACs: []string{mac}}, server{PowerAddress: address, PoweredOn: true, NeverEnlists: true})
		id := w.Submit(byBMC, "ipmi", `machine: {mac: "`+mac+`"}, set: {hostname: db-02}`)
		w.waitsFor(id, "running")
		w.boot(mac)
		w.Failed(w.Await(id), api.CodeHardwareMismatch, "192.0.2.31", address)
		w.want(w.records(1)[0].Hostname != "db-02", "no settings", w.MAAS.Machines())
	})
}

func TestPlainHTTPIsNotDroppedInSilence(t *testing.T) {
	const intent = `{kind: commission, bmc: {type: redfish, address: "http://%s/redfish/v1/Systems/1", user: admin, password: example}}`
	run(t, func(w world) {
		w.rack(server{PowerType: "redfish", PowerAddress: "192.0.2.35:8000"}, server{PowerType: "redfish", PowerAddress: address})
		w.Failed(w.Do(intent, "192.0.2.35:8000"), api.CodeInvalid, "https")
		w.noWrites()
		result := w.Must(intent, address)
		w.want(noted(result, "https"), "a note", result)
	})
}

func TestPortsTellServersApart(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerAddress: "192.0.2.60:6231", Serial: "vm-1"}, server{PowerAddress: "192.0.2.60:6232", Serial: "vm-2"})
		for _, id := range w.deliver("hostname,bmc_address,bmc_user,bmc_password\nvm-1,192.0.2.60:6231,admin,example\nvm-2,192.0.2.60:6232,admin,example\n") {
			machine := w.Known(w.ready(w.Await(id)).SystemID)
			w.want(machine.Hostname == machine.Serial, "its own row's name", machine)
		}
		w.records(2)
	})
}

func TestOnlyATimeoutThatWasAskedForStopsRunningScripts(t *testing.T) {
	const burnIn = `options: {testing_scripts: [stress-ng-cpu-long]}, set: {hostname: burnt-in}`
	runEach(t, []string{"default", "default, and an outage", "asked for"}, func(w world, timeout string) {
		w.Config.Poll.Events = api.Duration(2 * time.Minute)
		w.rack(server{PowerAddress: address})
		if timeout == "asked for" {
			w.Failed(w.Do(byBMC, "ipmi", burnIn+", timeout: 2h"), api.CodeTimeout)
			w.want(w.calls("abort") == 1, "an abort", w.Writes())
			return
		}
		id := w.Submit(byBMC, "ipmi", burnIn)
		if w.waitsFor(id, "testing"); timeout != "default" {
			w.Stop()
			w.Pass(3 * time.Hour)
			w.Start()
		}
		w.Pass(12 * time.Hour)
		w.want(w.readyOnce(w.Await(id)).Hostname == "burnt-in" && w.calls("abort") == 0, "its settings, and no abort", w.Writes())
	})
}
