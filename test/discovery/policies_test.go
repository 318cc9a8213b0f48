package discovery

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

const rackPolicies = `
- {name: rack-12, trigger: discovered, when: 'inCIDR(machine.power_address, "192.0.2.0/25")', commission: {options: {skip_bmc_config: true}}, set: {tags: [found]}}
- {name: by-serial, trigger: ready, set: {hostname: 'srv-{{.Machine.Serial}}', tags: [checked]}}
- {name: by-network, trigger: ready, when: 'inCIDR(machine.power_address, "192.0.2.0/25")', set: {zone: zone-a}}
`

func (w world) awaitStatus(id, status string) {
	w.T.Helper()
	w.Eventually(id+" is "+status, func() bool { return w.Machine(id).Status == status })
}

func TestPoliciesCommissionAndNameWhatTheyMatch(t *testing.T) {
	runEach(t, []string{"before the agent starts", "later"}, func(w world, when string) {
		w.SetPolicies(rackPolicies)
		if when == "later" {
			w.Start()
		}
		inside, outside := w.enlisting(server{PowerAddress: address, Serial: "AB12"}), w.enlisted(server{PowerAddress: "192.0.2.200", Serial: "CD34"})
		w.Start()
		result := w.Await("auto-discovered-" + inside)
		machine := w.ready(result)
		w.want(machine.Hostname == "srv-ab12" && machine.Zone == "zone-a" && slices.Equal(machine.Tags, []string{"checked", "found"}) &&
			machine.CommissionOptions.Has("skip_bmc_config") && len(result.Policies) == 3, "all three policies", machine, result)
		events := w.Events("machine.unmatched", "")
		w.want(len(events) == 1 && events[0].Subject == outside && w.Machine(outside).Status == "new", "the other unmatched", events)

		// Ready policies hold whoever commissions, and only once.
		w.admin("POST", "machines/"+outside+"/?op=commission")
		w.Eventually("it has its name", func() bool { return w.Machine(outside).Hostname == "srv-cd34" })
		w.admin("PUT", "machines/"+outside+"/", "hostname", "chosen")
		w.Must(`{kind: commission, machine: {serial: CD34}}`)
		w.Must(`{kind: allocate, allocation: both, count: 2}`)
		w.Must(`{kind: release, allocation: both}`)
		w.Pass(time.Minute)
		w.want(w.Machine(outside).Hostname == "chosen" && w.Machine(outside).Zone == "default", "the operator's name", w.Machine(outside))
	})
}

func TestIntentGoesBeforeTheDiscoveredPolicyAndOverTheReadyOnes(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		w.SetPolicies(rackPolicies + `- {name: slot, trigger: ready, when: 'intent.labels.slot != ""', enforce: true, set: {description: 'Slot {{.Intent.Labels.slot}}'}}`)
		w.rack(server{PowerType: powerType, PowerAddress: address, Serial: "AB12"})
		result := w.Do(byBMC, powerType, "labels: {slot: '7'}, set: {hostname: mine, description: mine}")
		w.Pass(10 * time.Minute)
		machine := w.readyOnce(result)
		w.want(machine.Hostname == "mine" && machine.Description == "Slot 7" && machine.Zone == "zone-a" && slices.Equal(machine.Tags, []string{"checked"}),
			"the intent's name with the ready policies", machine)
		w.want(len(w.Events("intent.accepted", "")) == 1, "no intent of the agent's own", w.Events("intent.accepted", ""))
	})
}

func TestNewPolicyTakesUpAnUnmatchedMachine(t *testing.T) {
	run(t, func(w world) {
		id := w.enlisted(server{PowerAddress: address})
		w.Eventually("it is unmatched", func() bool { return len(w.Events("machine.unmatched", id)) == 1 })
		w.noWrites()
		w.SetPolicies(`[{name: label, trigger: discovered, set: {zone: zone-b}}]`)
		w.Succeeded(w.Await("auto-discovered-" + id))
		w.want(w.Machine(id).Zone == "zone-b" && w.Machine(id).Status == "new", "settings, and no commissioning", w.Machine(id))
	})
}

func TestFailureStartsNoLoop(t *testing.T) {
	runEach(t, []string{"commissioning", "testing", "power", "aborted", "ready policy"}, func(w world, fault string) {
		w.SetPolicies(rackPolicies)
		id := w.enlisted(server{PowerAddress: address})
		w.Start()
		switch fault {
		case "aborted":
			w.awaitStatus(id, "commissioning")
			w.Pass(time.Minute)
			w.admin("POST", "machines/"+id+"/?op=abort")
		case "ready policy": // The server has no serial to be named by.
		default:
			w.fault(id, fault)
		}
		result := w.Await("auto-discovered-" + id)
		writes := len(w.Writes())
		w.Restart()
		w.SetPolicies(rackPolicies)
		w.Pass(20 * time.Minute)
		w.want(result.State == api.StateFailed && len(w.Writes()) == writes && w.calls("commission") <= 2 && w.Machine(id).Commissionings <= 1,
			"one failure and no more writes", result, w.Writes())
	})
}

func TestCapOnCommissioning(t *testing.T) {
	runEach(t, []string{"policy", "placeholders"}, func(w world, source string) {
		const servers, limit = 6, 2
		w.Config.Limits.Commissioning = limit
		// Time in the queue does not count, or the last would fail.
		w.Config.Timeouts.Commission = api.Duration(11 * time.Minute)
		w.SetPolicies(`[{name: all, trigger: discovered, commission: {}}]`)
		at := func(n int) string { return fmt.Sprintf("192.0.2.%d", n+1) }
		for n := range servers {
			w.rack(server{PowerType: bothEnds[n%2], PowerAddress: at(n), PoweredOn: source == "policy"})
		}
		w.Pass(enlistTime)
		for n := 0; n < servers && source == "placeholders"; n++ {
			w.Submit(`{kind: commission, bmc: {type: %s, address: %s, user: u, password: p}}`, bothEnds[n%2], at(n))
		}
		most, restarted := 0, false
		w.Eventually("all are Ready", func() bool {
			running := 0
			for n := range servers {
				if state, _ := w.MAAS.ServerAt(at(n)); state.PoweredOn {
					running++
				}
			}
			if most = max(most, running); running == limit && !restarted {
				page, _ := w.View().Intents(w.T.Context(), api.Query{State: "queued"})
				w.want(len(page.Items) == servers-limit, "the rest queued", page)
				restarted = true
				w.Restart()
			}
			return len(w.Events("intent.succeeded", "")) == servers
		})
		w.want(most == limit && len(w.records(servers)) == len(w.InStatus("ready")), "the limit reached and kept", most)
	})
}

func TestSequenceNamesOfServersThatFinishTogether(t *testing.T) {
	run(t, func(w world) {
		w.SetPolicies(`[{name: all, trigger: discovered, commission: {}}, {name: number, trigger: ready, set: {hostname: 'n-{{.Seq}}'}}]`)
		w.Start()
		var ids, names []string
		for range 5 {
			ids = append(ids, w.enlisting(server{}))
		}
		for _, id := range ids {
			names = append(names, w.ready(w.Await("auto-discovered-"+id)).Hostname)
		}
		slices.Sort(names)
		w.want(strings.Join(names, " ") == "n-1 n-2 n-3 n-4 n-5", "five names", names)
	})
}

func TestReadyPoliciesFollowCommissioningAndNotTests(t *testing.T) {
	run(t, func(w world) {
		w.SetPolicies(rackPolicies)
		id := w.enlisted(server{PowerAddress: address, Serial: "S1"})
		w.fault(id, "testing")
		w.Start()
		w.Failed(w.Await("auto-discovered-"+id), api.CodeMAASFailed, "failed_testing")
		w.admin("POST", "machines/"+id+"/?op=override_failed_testing")
		w.Eventually("it has its name", func() bool { return w.Machine(id).Hostname == "srv-s1" })

		w.MAAS.ClearFault(id)
		w.admin("PUT", "machines/"+id+"/", "hostname", "chosen")
		w.admin("POST", "machines/"+id+"/?op=test")
		result := w.Do(byBMC, "ipmi", "options: {enable_ssh: true}")
		w.Pass(time.Minute)
		w.want(w.readyOnce(result).Hostname == "chosen", "the operator's name", w.Machine(id))
	})
}
