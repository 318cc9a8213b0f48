package discovery

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestBMCAloneBeforeWhileAndAfterEnlistment(t *testing.T) {
	for when, arrange := range map[string]func(world, server){
		"before": func(w world, s server) { w.rack(s) },
		"while":  func(w world, s server) { w.enlisting(s); w.Pass(time.Minute) },
		"after":  func(w world, s server) { w.enlisted(s) },
	} {
		t.Run(when, func(t *testing.T) {
			runEach(t, bothEnds, func(w world, powerType string) {
				w.Start()
				arrange(w, server{PowerType: powerType, PowerAddress: address})
				machine := w.readyOnce(w.Do(byBMC, powerType, "set: {hostname: r12-01}"))
				w.want(machine.Hostname == "r12-01" && (w.calls("") == 1) == (when == "before"), "the name, and a create only for an unknown server", machine, w.Writes())
			})
		})
	}
}

func TestMACOfAKnownMachine(t *testing.T) {
	run(t, func(w world) {
		w.enlisted(server{MACs: []string{mac}})
		w.readyOnce(w.Do(`{kind: commission, machine: {mac: "%s"}}`, mac))
		writes := len(w.Writes())
		w.readyOnce(w.Do(`{kind: commission, machine: {mac: "%s"}}`, mac))
		w.want(writes == 1 && len(w.Writes()) == 1, "one commission call in all", w.Writes())
	})
}

func TestMACThatMAASLacksIsCreated(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		w.rack(server{PowerType: powerType, PowerAddress: address, MACs: []string{mac}})
		machine := w.readyOnce(w.Do(byBMC, powerType, `machine: {mac: "`+mac+`"}`))
		w.want(machine.MACs[0] == mac && w.calls("") == 1 && len(w.Events("machine.removed", "")) == 0, "the created record to last", machine)
	})
}

func TestMACWithABMC(t *testing.T) {
	const second = "02:00:5e:aa:bb:02"
	t.Run("of a second NIC", func(t *testing.T) {
		runEach(t, bothEnds, func(w world, powerType string) {
			w.rack(server{PowerType: powerType, PowerAddress: address, MACs: []string{mac, second}})
			machine := w.readyOnce(w.Do(byBMC, powerType, `machine: {mac: "`+second+`"}`))
			w.want(machine.MACs[0] == mac, "the MAC that it boots from", machine)
		})
	})
	// The simulator takes a record with a MAC for a server, though none is racked.
	runEach(t, []string{"ipmi, address: " + address, "redfish, address: " + address, "virsh, address: 'qemu:///system', parameters: {power_id: vm}"},
		func(w world, bmc string) {
			machine := w.readyOnce(w.Do(`{kind: commission, machine: {mac: "%s"}, bmc: {type: %s, user: u, password: p}}`, mac, bmc))
			w.want(machine.MACs[0] == mac && w.calls("") == 1, "one create", machine)
		})
}

func TestMACWithNoBMCAddressIsWaitedFor(t *testing.T) {
	runEach(t, []string{"", "bmc: {user: u, password: p}", "bmc: {type: ipmi}"}, func(w world, bmc string) {
		id := w.Submit(`{kind: commission, machine: {mac: "%s"}, %s}`, mac, bmc)
		w.waitsFor(id, "to enlist; with bmc.address, the agent would create")
		w.noWrites()
		w.enlisting(server{MACs: []string{mac}})
		w.readyOnce(w.Await(id))
	})
}

func TestBMCMACAlone(t *testing.T) {
	runEach(t, []string{`machine: {bmc_mac: "%s"}`, `bmc: {type: ipmi, parameters: {mac_address: "%s"}}`}, func(w world, key string) {
		const overRedfish, overIPMI = "02:00:5e:99:00:0a", "02:00:5e:99:00:0b"
		lost, found := w.Submit(`{kind: commission, timeout: 15m, `+key+`}`, overRedfish), w.Submit(`{kind: commission, `+key+`}`, overIPMI)
		w.enlisting(server{PowerType: "redfish", BMCMAC: overRedfish})
		id := w.enlisting(server{BMCMAC: overIPMI})
		w.want(w.ready(w.Await(found)).SystemID == id, "the IPMI server")
		w.Failed(w.Await(lost), api.CodeTimeout, overRedfish, "a Redfish server needs its serial")
	})
}

func TestThirdNewMachineIsUntouchedAndUnmatchedOnce(t *testing.T) {
	run(t, func(w world) {
		intents := []string{w.Submit(`{kind: commission, machine: {serial: S1}}`), w.Submit(`{kind: commission, machine: {power_address: 192.0.2.2}}`)}
		w.enlisting(server{Serial: "S1"})
		w.enlisting(server{PowerAddress: "192.0.2.2"})
		third := w.enlisting(server{})
		for _, id := range intents {
			w.ready(w.Await(id))
		}
		w.Restart()
		w.SetPolicies(`[{name: elsewhere, trigger: discovered, when: 'machine.serial == "other"', commission: {}}]`)
		w.admin("PUT", "machines/"+third+"/", "hostname", "renamed")
		w.Pass(61 * time.Minute)
		events := w.Events("machine.unmatched", "")
		w.want(len(events) == 1 && events[0].Subject == third, "one unmatched event", events)
		w.want(!slices.ContainsFunc(w.Writes(), func(r simulator.Request) bool { return r.SystemID == third }), "no write to the third", w.Writes())
		w.want(len(w.Known(third).Attention) == 1, "attention", w.Known(third))

		w.ready(w.Do(`{kind: commission, machine: {hostname: renamed}}`))
		w.want(len(w.Known(third).Attention) == 0, "no more attention", w.Known(third))
	})
}

func TestAddressIsNoPrefixAndNeverAGuess(t *testing.T) {
	run(t, func(w world) {
		const intent = `{kind: commission, bmc: {type: redfish, address: "redfish://192.0.2.10/redfish/v1/%s"}}`
		w.MAAS.AddReady(server{PowerType: "redfish", PowerAddress: "192.0.2.100"})
		first := w.MAAS.AddReady(server{PowerType: "redfish", PowerAddress: address, PowerParameters: map[string]string{"node_id": "1"}})
		w.want(w.ready(w.Do(intent, "")).SystemID == first, "the first")

		second := w.MAAS.AddReady(server{PowerType: "redfish", PowerAddress: address, PowerParameters: map[string]string{"node_id": "2"}})
		w.Failed(w.Do(intent, ""), api.CodeAmbiguous, first, second, "node_id")
		w.want(w.ready(w.Do(intent, "Systems/2")).SystemID == second, "the second")
		w.noWrites()
	})
}

func TestMACSpellings(t *testing.T) {
	run(t, func(w world) {
		id := w.MAAS.AddReady(server{MACs: []string{"02:00:5e:00:00:09", mac}, BMCMAC: "02:00:5E:AA:BB:02"})
		for _, spelling := range []string{"02-00-5E-AA-BB-0x", "02005EAABB0x", "0200.5eaa.bb0x", " 2:0:5e:aa:bb:x"} {
			for key, last := range map[string]string{"mac": "1", "bmc_mac": "2"} {
				found := w.ready(w.Do(`{kind: commission, machine: {%s: "%s"}}`, key, strings.Replace(spelling, "x", last, 1)))
				w.want(found.SystemID == id, "the same machine", spelling)
			}
		}
		for _, bad := range []string{"02:00:5e:aa:bb", "02:00:5e:aa:bb:01:02", "02:00:5e:aa:bb:0g"} {
			w.Failed(w.Do(`{kind: commission, machine: {mac: "%s"}}`, bad), api.CodeInvalid, "machine.mac")
		}
		w.noWrites()
	})
}

func TestBMCOfADeployedMachine(t *testing.T) {
	runEach(t, []string{"cold start", "known fleet"}, func(w world, when string) {
		if when == "known fleet" {
			w.Start()
		}
		w.Names["bmc.example.test"] = []string{address}
		id := w.deployed(server{PowerAddress: address})
		for _, bmc := range []string{
			"ipmi, address: 192.0.2.10", "ipmi, address: '192.0.2.10:623'", "redfish, address: 'https://192.0.2.10/redfish/v1/Systems/1'", "ipmi, address: BMC.example.test.",
		} {
			w.Failed(w.Do(`{kind: commission, boot: always, recommission: true, bmc: {type: %s, user: u, password: p}}`, bmc), api.CodeWrongState, id, "deployed")
		}
		w.noWrites()
	})
}

func TestWriteThatGetsNoClearAnswer(t *testing.T) {
	faults := map[string]func() (*http.Response, error){
		"504":   func() (*http.Response, error) { return answer(http.StatusGatewayTimeout, "Gateway Time-out"), nil },
		"500":   func() (*http.Response, error) { return answer(http.StatusInternalServerError, "oops"), nil },
		"reset": func() (*http.Response, error) { return nil, errors.New("connection reset") },
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			runEach(t, bothEnds, func(w world, powerType string) {
				w.rack(server{PowerType: powerType, PowerAddress: address})
				w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
					if response := next(); r.Method == http.MethodGet {
						return response, nil
					}
					return fault()
				})
				w.readyOnce(w.Do(byBMC, powerType, ""))
				w.want(w.calls("") == 1, "one create", w.Writes())
			})
		})
	}
}

func TestCreateThatTakesEffectLate(t *testing.T) {
	runEach(t, []string{"followed", "cancelled"}, func(w world, end string) {
		w.rack(server{PowerType: "redfish", PowerAddress: address})
		var creates atomic.Int32
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if !isCreate(r) {
				return next(), nil
			}
			if creates.Add(1) == 1 {
				time.AfterFunc(40*time.Second, func() { next().Body.Close() })
			} else if end == "followed" {
				return next(), nil
			}
			return answer(http.StatusGatewayTimeout, "Gateway Time-out"), nil
		})
		id := w.Submit(byBMC, "redfish", "")
		if end == "followed" {
			w.readyOnce(w.Await(id))
			return
		}
		w.Pass(10 * time.Second)
		w.Must(`{kind: cancel, intent: %s}`, id)
		w.Pass(time.Minute)
		w.records(0)
	})
}

func TestHostnameFromAnUnknownSerial(t *testing.T) {
	runEach(t, []string{"intent", "policy"}, func(w world, source string) {
		const set = `set: {hostname: 'srv-{{.Machine.Serial}}', zone: zone-a}`
		id := w.enlisted(server{PowerAddress: address})
		before, own := w.Machine(id), set
		if source == "policy" {
			own = ""
			w.SetPolicies(`[{name: by-serial, trigger: ready, ` + set + `}]`)
		}
		w.Failed(w.Do(byBMC, "ipmi", own), api.CodeInvalid, "Serial")
		w.Pass(10 * time.Minute)
		after := w.Machine(id)
		w.want(after.Status == "ready" && after.Hostname == before.Hostname && after.Zone == before.Zone, "no change", after)
	})
}

func TestConfigureWaitsForAComposedVM(t *testing.T) {
	run(t, func(w world) {
		w.Start()
		w.Pass(time.Minute)
		id := w.MAAS.AddVM(server{Hostname: "vm-1"})
		machine := w.ready(w.Do(`{kind: configure, machine: {hostname: vm-1}, set: {interfaces: [
			{name: eth0, links: [{subnet: pxe, mode: static, address: 198.51.100.50}]}]}}`))
		w.want(machine.SystemID == id && slices.Equal(machine.Addresses, []string{"198.51.100.50"}), "the static address", machine)
	})
}
