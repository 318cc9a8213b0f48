package discovery

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestBothEndsOfAPlaceholder(t *testing.T) {
	runEach(t, []string{"ipmi as ipmi", "ipmi as redfish", "redfish as redfish", "redfish as ipmi"}, func(w world, name string) {
		given, enlistsAs, _ := strings.Cut(name, " as ")
		w.rack(server{PowerType: given, PowerAddress: address, EnlistAs: enlistsAs})
		machine := w.readyOnce(w.Do(byBMC, given, "options: {enable_ssh: true}"))
		w.want((w.Writes()[0].SystemID == machine.SystemID) == (enlistsAs == "ipmi"), "a takeover only by IPMI", w.Writes())
		w.want(len(machine.MACs) == 3 && machine.CommissionOptions.Has("enable_ssh"), "the real NICs, and the options", machine)
		w.want(len(w.Events("machine.unmatched", "")) == 0, "nothing unmatched")
	})
}

func TestRunningServerIsNeverRestartedUnasked(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		w.rack(server{PowerType: powerType, PowerAddress: address, PoweredOn: true, NeverEnlists: true})
		w.Failed(w.Do(byBMC, powerType, "timeout: 20m"), api.CodeTimeout, "running", "boot: always")
		state, _ := w.MAAS.ServerAt(address)
		w.want(state.PoweredOn && state.PowerCycles == 0 && len(w.records(0)) == 0, "the server left running", state)

		machine := w.ready(w.Do(byBMC, powerType, "boot: always"))
		w.want(machine.PowerCycles == 1 && len(w.records(1)) == 1, "one restart", machine)
	})
}

func TestRunningServerThatEnlistsLater(t *testing.T) {
	for _, options := range []string{"", "options: {skip_storage: true}"} {
		runEach(t, bothEnds, func(w world, powerType string) {
			w.rack(server{PowerType: powerType, PowerAddress: address, PoweredOn: true, NeverEnlists: true})
			id := w.Submit(byBMC, powerType, options)
			w.Pass(5 * time.Minute)
			w.boot(address)
			machine := w.ready(w.Await(id))
			w.records(1)
			w.want(machine.PowerCycles == 1, "only the person's restart", machine)
			w.want(options == "" && machine.Commissionings == 1 || machine.CommissionOptions.Has("skip_storage"), "one commissioning, or the options", machine)
		})
	}
}

func TestRunningServerIsBootedOnceItIsOff(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerAddress: address, PoweredOn: true, NeverEnlists: true})
		// A BMC that now and then misses a question must not end a long wait.
		queries := 0
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if strings.Contains(r.URL.String(), "query_power_state") {
				if queries++; queries%3 == 0 {
					return answer(http.StatusServiceUnavailable, "No rack controllers can access the BMC of node x"), nil
				}
			}
			return next(), nil
		})
		id := w.Submit(byBMC, "ipmi", "")
		w.Pass(15 * time.Minute)
		w.admin("POST", "machines/"+w.MAAS.Machines()[0].SystemID+"/?op=power_off")
		w.readyOnce(w.Await(id))
	})
}

func TestBootNever(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerAddress: address})
		id := w.Submit(byBMC, "ipmi", "boot: never")
		w.Pass(10 * time.Minute)
		w.noWrites()
		w.boot(address)
		w.readyOnce(w.Await(id))
	})
}

func TestWrongPasswordIsNotTriedUntilTheBMCLocks(t *testing.T) {
	runEach(t, []string{"unknown", "unknown with a MAC", "known", "known, by policy"}, func(w world, name string) {
		w.rack(server{PowerAddress: address, MACs: []string{mac}, PowerUser: "root", PowerPassword: "another"})
		known := strings.HasPrefix(name, "known")
		if known {
			w.admin("POST", "machines/", "commission", "false", "architecture", "amd64", "mac_addresses", mac, "power_type", "ipmi",
				"power_parameters_power_address", address, "power_parameters_power_user", "root", "power_parameters_power_pass", "stale")
		}
		var result api.Intent
		switch name {
		case "known, by policy":
			w.SetPolicies(`[{name: all, trigger: discovered, commission: {}}]`)
			w.Start()
			result = w.Await("auto-discovered-" + w.MAAS.Machines()[0].SystemID)
		case "unknown with a MAC":
			result = w.Do(byBMC, "ipmi", "machine: {mac: '"+mac+"'}")
		default:
			result = w.Do(byBMC, "ipmi", "")
		}
		w.Failed(result, api.CodeMAASFailed, "BMC", "password")
		w.Restart()
		w.Pass(20 * time.Minute)
		state, _ := w.MAAS.ServerAt(address)
		w.want(state.FailedLogins <= 2 && !state.PoweredOn, "at most two logins", state)
		if !known {
			w.records(0)
			w.readyOnce(w.Do(`{kind: commission, bmc: {type: ipmi, address: %s, user: root, password: another}}`, address))
		}
	})
}

func TestDeadBMCFailsAtOnce(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		w.rack(server{PowerType: powerType, PowerAddress: address, Dead: true})
		result := w.Failed(w.Do(byBMC, powerType, ""), api.CodeMAASFailed, "BMC at "+address)
		w.want(result.EndedAt.Sub(result.CreatedAt) < time.Minute, "a quick failure", result)
		w.records(0)
	})
}

func TestServerThatNeverBootsFromTheNetwork(t *testing.T) {
	runEach(t, []string{"", "machine: {mac: '" + mac + "'}"}, func(w world, key string) {
		w.rack(server{PowerType: "redfish", PowerAddress: address, MACs: []string{mac}})
		id := w.Submit(byBMC, "redfish", key)
		w.Pass(30 * time.Second)
		w.MAAS.SetRackConnected(false) // Its one request to boot gets no answer.
		w.Pass(time.Minute)
		w.MAAS.SetRackConnected(true)
		w.Failed(w.Await(id), api.CodeTimeout, "did not enlist", "boot from the network")
		w.Pass(time.Minute)
		w.records(0)
		w.readyOnce(w.Do(byBMC, "redfish", key)) // It was switched off again, so it can be booted again.
	})
}

func TestRecordThatFailsCommissioningIsKeptWithItsLogs(t *testing.T) {
	runEach(t, []string{"", "machine: {mac: '" + mac + "'}"}, func(w world, key string) {
		w.rack(server{PowerAddress: address, MACs: []string{mac}})
		id := w.Submit(byBMC, "ipmi", key)
		w.waitsFor(id, "boot and enlist")
		systemID := w.MAAS.Machines()[0].SystemID
		w.fault(systemID, "commissioning")
		result := w.Failed(w.Await(id), api.CodeMAASFailed, "50-maas-01-commissioning failed")
		w.want(w.records(1)[0].Status == "failed_commissioning" && len(result.Machines[0].Events) > 0, "the record and its events", result)

		w.MAAS.ClearFault(systemID)
		w.want(w.ready(w.Do(byBMC, "ipmi", key)).SystemID == systemID, "the same record")
	})
}

func TestStoppingLeavesNoPlaceholder(t *testing.T) {
	// These fall in the power-on, the boot, the first moments of enlistment, and the tests or the twin's own commissioning.
	for _, seconds := range []int{1, 30, 62, 295} {
		t.Run(fmt.Sprint(seconds), func(t *testing.T) {
			runEach(t, []string{"ipmi cancel", "ipmi timeout", "redfish cancel", "redfish timeout"}, func(w world, name string) {
				powerType, how, _ := strings.Cut(name, " ")
				w.rack(server{PowerType: powerType, PowerAddress: address})
				if how == "timeout" {
					w.Failed(w.Do(byBMC, powerType, fmt.Sprintf("timeout: %ds", seconds)), api.CodeTimeout)
				} else {
					id := w.Submit(byBMC, powerType, "")
					w.Pass(time.Duration(seconds) * time.Second)
					w.Must(`{kind: cancel, intent: %s}`, id)
					w.want(w.Await(id).State == api.StateCancelled, "cancelled", w.Await(id))
				}
				enlisted := min(seconds/60, 1)
				w.records(enlisted)
				w.Pass(enlistTime)
				state, _ := w.MAAS.ServerAt(address)
				w.want(!state.PoweredOn && len(w.InStatus("commissioning")) == 0, "nothing left running", state, w.records(enlisted))

				w.ready(w.Do(byBMC, powerType, ""))
				w.records(1)
			})
		})
	}
}

func TestPlaceholderThatSomeoneDeletes(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerAddress: address, PoweredOn: true, NeverEnlists: true})
		id := w.Submit(byBMC, "ipmi", "")
		w.waitsFor(id, "running")
		w.admin("DELETE", "machines/"+w.MAAS.Machines()[0].SystemID+"/")
		w.Failed(w.Await(id), api.CodeWrongState, "was deleted")
		w.records(0)
	})
}

func TestPlaceholderThatNoIntentOwns(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		w.SetPolicies(`[{name: all, trigger: discovered, commission: {}}]`)
		w.rack(server{PowerType: powerType, PowerAddress: address})
		w.admin("POST", "machines/", "hostname", model.PlaceholderPrefix+"left", "commission", "false", "architecture", "amd64", "mac_addresses", mac,
			"power_type", powerType, "power_parameters_power_address", address, "power_parameters_power_user", "root", "power_parameters_power_pass", "old")
		w.Start()
		w.Pass(time.Minute)
		w.noWrites()
		result := w.Do(byBMC, powerType, "")
		w.readyOnce(result)
		w.want(noted(result, "left over"), "a note", result)
	})
}

func TestServerDeployedWhileTheAgentWasStopped(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerType: "redfish", PowerAddress: address, PoweredOn: true, NeverEnlists: true})
		var once sync.Once
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if strings.Contains(r.URL.String(), "query_power_state") {
				once.Do(w.Kill)
			} else if strings.Contains(r.URL.Path, "/events/") {
				time.Sleep(3 * time.Second) // The log is slower than the intent.
			}
			return next(), nil
		})
		id := w.Submit(byBMC, "redfish", "boot: always")
		w.Pass(time.Minute)
		w.Stop()
		w.boot(address)
		w.Pass(6 * time.Minute)
		twin := w.MAAS.Machines()[1].SystemID
		w.admin("POST", "machines/"+twin+"/?op=commission")
		w.Pass(6 * time.Minute)
		w.Outsider(simulator.OtherKey, "POST", "machines/"+twin+"/?op=deploy")
		w.Pass(11 * time.Minute)
		before := w.Machine(twin)

		w.Start()
		w.Failed(w.Await(id), api.CodeWrongState, "deployed")
		w.Pass(time.Minute)
		after := w.records(1)[0]
		w.want(after.PoweredOn && after.PowerCycles == before.PowerCycles, "the server left running", after)
	})
}

func TestTwinThatEnlistsDuringAnOutage(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerType: "redfish", PowerAddress: address})
		id := w.Submit(byBMC, "redfish", "")
		w.waitsFor(id, "boot and enlist")
		w.Stop()
		w.Pass(40 * time.Minute) // MAAS gives up on the placeholder meanwhile.
		w.Start()
		w.readyOnce(w.Await(id))
	})
}

func TestSwappedBMCCables(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		const row = `{kind: commission, machine: {serial: %s}, bmc: {type: %s, address: %s, user: u, password: p}, set: {hostname: %[1]s}}`
		w.rack(server{PowerType: powerType, PowerAddress: "192.0.2.1", Serial: "s2"}, server{PowerType: powerType, PowerAddress: "192.0.2.2", Serial: "s1"})
		first := w.Submit(row, "s1", powerType, "192.0.2.1")
		w.Pass(2 * time.Minute)
		second := w.Submit(row, "s2", powerType, "192.0.2.2")
		w.Failed(w.Await(first), api.CodeHardwareMismatch, "has serial s2, want s1")
		w.Failed(w.Await(second), api.CodeHardwareMismatch, "has serial s1, want s2")
		w.records(2)
		w.Failed(w.Do(row, "s1", powerType, "192.0.2.1"), api.CodeAmbiguous, "swapped")
	})
}
