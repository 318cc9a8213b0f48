package deployment

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestAReplacementTakesTheMembersPlace(t *testing.T) {
	const members = `members: [{name: db, user_data: mine, set: {hostname: 'db-{{.Seq}}', pool: pool-a, interfaces: [
		{type: vlan, parents: [eth0], vid: 100, links: [{subnet: data, mode: static, address: 203.0.113.10}]}]}}], on_release: {quick_erase: true}`
	for name, intents := range map[string][]string{
		"allocated by the deploy": {`{kind: deploy, allocation: web, on_failure: replace, ` + members + `}`},
		"held before":             {`{kind: allocate, allocation: web, ` + members + `}`, `{kind: deploy, allocation: web, on_failure: replace}`},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 2, func(w world) {
				w.SetPolicies(`[{name: tagged, trigger: allocate, set: {tags: [web]}}]`)
				bad, was := w.ids[0], w.Machine(w.ids[0])
				w.fault(bad, "deploy")
				var result api.IntentMachine
				for _, intent := range intents {
					result = w.Must("%s", intent).Machines[0]
				}
				good := w.Machine(w.ids[1])
				w.expect(result.SystemID == good.SystemID && result.Member == "db" && mentions(result.Notes, bad) && mentions(result.Events, "Installation failed"), "the story", result)
				w.expect(good.Status == "deployed" && good.Hostname == "db-1" && good.Pool == "pool-a" && string(good.UserData) == "mine" &&
					slices.Contains(good.Addresses, "203.0.113.10") && slices.Equal(good.Tags, []string{"web"}), "the member's settings", good)
				now := w.Machine(bad)
				w.expect(now.Status == "ready" && !now.Unerased && now.Hostname == was.Hostname && now.Network == was.Network && len(now.Tags) == 1, "the bad one restored", now)
				allocation := w.Allocation("web")
				w.expect(len(allocation.Machines) == 1 && len(allocation.Drift) == 0 && len(w.Events("allocation.released", "web")) == 0, "one member throughout", allocation)
			})
		})
	}
}

func TestAQuarantineLastsUntilItsTagIsRemoved(t *testing.T) {
	run(t, 2, func(w world) {
		bad := w.ids[0]
		w.fault(bad, "deploy")
		w.Must(`{kind: deploy, machine: {system_id: %s}, on_failure: replace}`, bad)
		w.expect(slices.Equal(w.quarantined(), []string{bad}) && len(w.Events("machine.quarantined", bad)) == 1, "the tag and one event")
		w.Restart()
		w.expect(strings.Contains(w.attention(bad, "quarantined"), "Installation failed"), "the reason", w.Known(bad))
		w.refused("", `{kind: allocate, match: {}}`, api.CodeNoCapacity, "quarantined")
		w.refused("", `{kind: allocate, match: {system_id: `+bad+`}}`, api.CodeNoCapacity, "quarantined")
		w.refused("", `{kind: deploy, machine: {system_id: `+bad+`}}`, api.CodeWrongState, "remove the tag")

		w.MAAS.ClearFault(bad)
		w.Outsider(simulator.AdminKey, "POST", "tags/maas-agent-quarantined/?op=update_nodes", "remove", bad)
		w.Pass(time.Second)
		w.expect(w.deployed(``) == bad && len(w.Known(bad).Attention) == 0, "it in use again", w.Known(bad))
	})
}

func TestMaxReplacements(t *testing.T) {
	run(t, 4, func(w world) {
		w.fault(w.ids[0], "deploy")
		w.Failed(w.Do(`{kind: deploy, match: {}, on_failure: replace, max_replacements: 0}`), api.CodeMAASFailed, "max_replacements (0)")
		w.expect(len(w.calls("deploy")) == 1 && len(w.quarantined()) == 1, "one try", w.quarantined())
		w.inStatus("ready", 4)

		w.fault(w.ids[1], "deploy")
		w.fault(w.ids[2], "deploy")
		w.expect(w.deployed(`on_failure: replace`) == w.ids[3] && len(w.quarantined()) == 3, "two replacements by default", w.quarantined())
	})
}

func TestAReplacementWaitsForCapacityOnlyIfAsked(t *testing.T) {
	run(t, 2, func(w world) {
		w.fault(w.ids[0], "deploy")
		w.Failed(w.Do(`{kind: deploy, count: 2, on_failure: replace}`), api.CodeNoCapacity, "Installation failed", "no replacement")
		w.inStatus("ready", 2)

		w.fault(w.ids[1], "deploy")
		w.Submit(`{id: web, kind: deploy, match: {}, on_failure: replace, wait: 1h}`)
		w.Pass(30 * time.Minute)
		spare := w.MAAS.AddReady(simulator.Server{})
		w.expect(w.Succeeded(w.Await("web")).Machines[0].SystemID == spare, "the new machine")
	})
}

func TestABadImageIsBlamedAndNoHardwareStaysQuarantined(t *testing.T) {
	for name, c := range map[string]struct {
		machines, mostTries int
		fields              string
	}{
		"one at a time":       {6, 3, `count: 1, on_failure: replace, max_replacements: 5`},
		"with one spare":      {2, 2, `count: 1, on_failure: replace`},
		"two at once":         {6, 4, `count: 2, on_failure: replace`},
		"more than the limit": {14, 6, `count: 12, on_failure: replace`},
		"without replacing":   {3, 3, `count: 3, on_failure: release`},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, c.machines, func(w world) {
				w.Config.Limits.Deploying = 4
				w.MAAS.BreakImage("noble")
				result := w.Failed(w.Do(`{kind: deploy, distro_series: noble, %s}`, c.fields), api.CodeMAASFailed, "image is suspect", "Installation failed")
				w.expect(w.quarantined() == nil && len(w.calls("deploy")) <= c.mostTries, "an early stop", w.quarantined(), len(w.calls("deploy")), result)
				w.inStatus("ready", c.machines)
				w.Must(`{kind: allocate, count: %d}`, c.machines)
			})
		})
	}
}

func TestABadImageDoesNotCostAnAllocationItsMachines(t *testing.T) {
	run(t, 5, func(w world) {
		w.MAAS.BreakImage("noble")
		w.Must(`{id: web, kind: allocate, count: 2, set: {hostname: 'web-{{.Seq}}'}}`)
		w.Failed(w.Do(`{kind: deploy, allocation: web, distro_series: noble, on_failure: replace}`), api.CodeMAASFailed, "image is suspect")
		w.expect(len(w.Allocation("web").Machines) == 2, "both members", w.Allocation("web"))
		w.Must(`{kind: deploy, allocation: web, distro_series: jammy, on_failure: replace}`)
		w.inStatus("deployed", 2)
		w.inStatus("ready", 3)
		names := []string{w.InStatus("deployed")[0].Hostname, w.InStatus("deployed")[1].Hostname}
		w.expect(w.quarantined() == nil && slices.Contains(names, "web-1") && slices.Contains(names, "web-2"), "their names, and no quarantine", names, w.quarantined())
	})
}

func TestBadMachinesThatFailFirstDoNotCondemnTheImage(t *testing.T) {
	run(t, 7, func(w world) {
		for _, id := range w.ids[:3] {
			w.fault(id, "power")
		}
		w.Must(`{kind: deploy, count: 4, on_failure: replace}`)
		w.inStatus("deployed", 4)
		w.expect(slices.Equal(w.quarantined(), w.ids[:3]), "the three quarantined", w.quarantined())
	})
}

func TestAMachineThatCannotBeErasedIsSetAsideAndReplaced(t *testing.T) {
	for name, faults := range map[string][]string{"bad disks": {"deploy", "erase"}, "a dead BMC": {"power"}} {
		t.Run(name, func(t *testing.T) {
			run(t, 2, func(w world) {
				bad, was := w.ids[0], w.Machine(w.ids[0])
				for _, fault := range faults {
					w.fault(bad, fault)
				}
				good := w.deployed(`on_failure: replace, on_release: {quick_erase: true}, set: {hostname: web, interfaces: [{name: eth0, mtu: 1400}]}`)
				w.expect(w.Machine(good).Hostname == "web" && len(w.Allocation("web").Machines) == 1, "the replacement alone", w.Allocation("web"))
				w.Restart()
				w.Pass(time.Hour)
				aside := w.Known(bad)
				w.expect(aside.Status == "failed_disk_erasing" && strings.HasPrefix(aside.Allocation, "auto-aside-") && w.attention(bad, "failed") != "", "it set aside", aside)

				w.MAAS.ClearFault(bad)
				w.Must(`{kind: release, machine: {system_id: %s}}`, bad)
				now := w.Machine(bad)
				w.expect(now.Status == "ready" && now.Erases == 1 && now.Network == was.Network && now.Hostname == was.Hostname, "it erased and restored", now)
				w.awaitReleased(aside.Allocation)
			})
		})
	}
}

func TestAReplacementDoesNotWaitForHoursOfErasing(t *testing.T) {
	run(t, 2, func(w world) {
		w.Config.Poll.Events = api.Duration(time.Minute)
		w.MAAS.SetSiteErase(true)
		bad, was := w.ids[0], w.Machine(w.ids[0])
		w.fault(bad, "deploy")
		result := w.Must(`{id: web, kind: deploy, match: {}, on_failure: replace, set: {hostname: web, interfaces: [{name: eth0, mtu: 1400}]}}`)
		w.expect(took(result) < 30*time.Minute, "two deployments' time", result)
		w.awaitReleased(w.Known(bad).Allocation)
		now := w.Machine(bad)
		w.expect(now.Status == "ready" && now.Network == was.Network && !w.Known(bad).Held && len(w.quarantined()) == 1, "it restored, and still quarantined", now)
	})
}

func TestSeparateIntentsDoNotQuarantineABusyFleetOverOneImage(t *testing.T) {
	run(t, 4, func(w world) {
		w.fault(w.ids[0], "deploy")
		w.Do(`{kind: deploy, match: {}, on_failure: replace, max_replacements: 0}`)
		w.MAAS.BreakImage("noble")
		var ids, notes []string
		for range 3 {
			ids = append(ids, w.Submit(`{kind: deploy, match: {}, distro_series: noble, on_failure: replace}`))
		}
		for _, id := range ids {
			notes = append(notes, w.Failed(w.Await(id), api.CodeNoCapacity).Machines[0].Notes...)
		}
		w.expect(slices.Equal(w.quarantined(), w.ids[:1]) && mentions(notes, "suspect"), "only the machine that failed another image", w.quarantined(), notes)
	})
}
