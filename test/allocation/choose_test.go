package allocation

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestEveryMatchKey(t *testing.T) {
	both(t, 0, func(w *world) {
		// The smallest machine wins a tie, so a key that is ignored picks plain.
		ids := add(w, server{Hostname: "plain", CPUs: 2, Tags: []string{"slow"}}, server{
			Hostname: "special", CPUs: 32, MemoryMiB: 65536, Zone: "zone-b", Pool: "pool-b", Tags: []string{"gpu", "nvme"}, Serial: "S1",
			NICSpeeds: []int{25000, 25000}, Disks: []simulator.Disk{{Size: 900e9, Tags: []string{"ssd"}}, {Size: 4000e9}},
		})
		edit(w, ids[1], "architecture", "arm64/generic")
		for _, match := range []string{
			"system_id: " + ids[1], "hostname: special", "hostname: SPECIAL.maas", "min_cpu_count: 3", "min_memory: 16385",
			"arch: arm64", "arch: arm64/generic", "tags: [gpu, nvme]", "not_tags: [slow]", "zone: zone-b", "pool: pool-b",
			"storage: 'root:800(ssd),data:3000'", "interfaces: 'fast:link_speed=25000'",
			`where: 'machine.serial == "S1" && intent.labels.size == "big"'`,
		} {
			got := w.Must(`{kind: allocate, allocation: a, labels: {size: big}, match: {%s}}`, match)
			equal(w, match, hostnames(w.InStatus("allocated")), []string{"special"})
			equal(w, match+": result", idsOf(got), ids[1:])
			w.Failed(w.Do(`{kind: allocate, labels: {size: big}, match: {%s}}`, match), api.CodeNoCapacity, "held by an allocation: 1")
			w.Must(`{kind: release, allocation: a}`)
		}
		equal(w, "writes to the machine that never fitted", len(writesTo(w, ids[0])), 0)
		equal(w, "any machine", idsOf(w.Must(`{kind: allocate, match: {}}`)), ids[:1])
	})
}

func TestNamedMachineThatIsBusy(t *testing.T) {
	for name, occupy := range map[string]func(w *world, id string){
		"allocated by someone": func(w *world, id string) { allocateAs(w, simulator.UserKey, id) },
		"deploying":            func(w *world, id string) { operate(w, id, "deploy") },
		"commissioning":        func(w *world, id string) { operate(w, id, "commission") },
		"held":                 func(w *world, id string) { w.Must(`{kind: allocate, match: {system_id: %s}}`, id) },
		"reserved":             func(w *world, id string) { w.Must(`{kind: allocate, mark: false, match: {system_id: %s}}`, id) },
		"deleted":              func(w *world, id string) { w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+id+"/") },
		"quarantined": func(w *world, id string) {
			w.Outsider(simulator.AdminKey, http.MethodPost, "tags/", "name", "maas-agent-quarantined")
			w.Outsider(simulator.AdminKey, http.MethodPost, "tags/maas-agent-quarantined/?op=update_nodes", "add", id)
		},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, 0, func(w *world) {
				ids := add(w, server{Hostname: "wanted"}, server{Hostname: "other"})
				w.MAAS.SetVMHost(true)
				learn(w)
				occupy(w, ids[0]) // The agent has yet to hear of what an outsider does.
				writesNothing(w, func() {
					w.Failed(w.Do(`{kind: allocate, match: {hostname: wanted}}`), api.CodeNoCapacity)
					w.Failed(w.Do(`{kind: deploy, match: {system_id: %s}}`, ids[0]), api.CodeNoCapacity)
				})
				equal(w, "the other machine", w.Machine(ids[1]).Status, "ready")
			})
		})
	}
}

func TestTenIntentsForThreeMachines(t *testing.T) {
	both(t, 3, func(w *world) {
		var intents, won []string
		for range 10 {
			intents = append(intents, w.Submit(`{kind: allocate, set: {hostname: '{{.Intent.ID}}', %s}}`, mirroredRoot))
		}
		for i, id := range intents {
			got := w.Await(id)
			if i >= 3 {
				w.Failed(got, api.CodeNoCapacity)
				continue
			}
			machine := w.Succeeded(got).Machines[0].SystemID
			won = append(won, machine)
			for _, write := range writesTo(w, machine) {
				if name := write.Form.Get("hostname"); name != "" && name != id || write.Status >= 300 {
					w.T.Errorf("%s won %s, which got %+v", id, machine, write)
				}
			}
		}
		equal(w, "different machines", len(slices.Compact(slices.Sorted(slices.Values(won)))), 3)
		equal(w, "allocated", hostnames(w.InStatus("allocated")), intents[:3])
	})
}

func TestNoCapacityCountsEachConstraint(t *testing.T) {
	both(t, 0, func(w *world) {
		gpu := []string{"gpu"}
		ids := add(w, server{Tags: gpu}, server{Tags: gpu}, server{Tags: gpu, CPUs: 4}, server{Tags: gpu, CPUs: 4}, server{}, server{}, server{})
		allocateAs(w, simulator.UserKey, ids[0])
		writesNothing(w, func() {
			w.Failed(w.Do(`{kind: allocate, count: 2, match: {min_cpu_count: 8, tags: [gpu]}}`), api.CodeNoCapacity,
				"wanted 2 machines, found 1 in a fleet of 7", "tags gpu: 3", "min_cpu_count 8: 2", "not Ready: 1")
		})
		equal(w, "allocation events", len(w.Events("allocation.created", "")), 0)
	})
}

func TestChangesThatLogNothingAreSeen(t *testing.T) {
	both(t, 2, func(w *world) {
		learn(w)
		first := only(w).SystemID
		edit(w, first, "pool", "pool-a")
		equal(w, "just moved into the pool", idsOf(w.Must(`{kind: allocate, allocation: a, match: {pool: pool-a}}`)), []string{first})
		w.Must(`{kind: release, allocation: a}`)
		edit(w, first, "pool", "pool-b")
		writesNothing(w, func() { w.Failed(w.Do(`{kind: allocate, match: {pool: pool-a}}`), api.CodeNoCapacity) })
		fresh := add(w, server{CPUs: 64})
		equal(w, "just added", idsOf(w.Must(`{kind: allocate, match: {min_cpu_count: 64}}`)), fresh)
	})
}

func TestMembersGetTheirOwnValues(t *testing.T) {
	both(t, 0, func(w *world) {
		// Taken in order, the first member would get the small GPU machine that the second needs.
		ids := add(w, server{CPUs: 4, Tags: []string{"gpu"}}, server{CPUs: 16}, server{CPUs: 2})
		got := w.Must(`{id: c, kind: allocate, match: {min_cpu_count: 4}, set: {hostname: '{{.Member}}-{{.Index}}', pool: pool-a, tags: [all]},
			members: [{name: web}, {name: ml, match: {tags: [gpu]}, set: {pool: pool-b, tags: [own]}}]}`)
		equal(w, "machines", idsOf(got), []string{ids[1], ids[0]})
		contains(w, settings(w.Machine(ids[1])), "web-0.maas allocated", "pool=pool-a", "tags=[all]")
		contains(w, settings(w.Machine(ids[0])), "ml-1.maas allocated", "pool=pool-b", "tags=[all gpu own]")
		equal(w, "member", w.Allocation("c").Machines[1].Member, "ml")
	})
}

func TestMembersAreAllOrNothing(t *testing.T) {
	both(t, 3, func(w *world) {
		before := w.MAAS.Machines()
		writesNothing(w, func() {
			w.Failed(w.Do(`{kind: allocate, count: 4}`), api.CodeNoCapacity, "wanted 4", "found 3")
			w.Failed(w.Do(`{kind: allocate, members: [{name: a}, {name: b, match: {tags: [gpu]}}]}`), api.CodeNoCapacity, "tags gpu")
			w.Failed(w.Do(`{kind: allocate, members: [{name: a}, {name: b, set: {zone: nowhere}}]}`), api.CodeNotFound, "nowhere")
		})
		// Only MAAS knows that this address is in its dynamic range.
		w.Failed(w.Do(`{id: c, kind: allocate, set: {%s}, members: [{name: a}, {name: b},
			{name: c, set: {interfaces: [{name: eth0, links: [{address: 198.51.100.210}]}]}}]}`, everything), api.CodeMAASRefused, "198.51.100.210")
		asBefore(w, before...)
		equal(w, "the allocation", w.Allocation("c").State, "released")
		w.Must(`{kind: allocate, allocation: c, count: 3, set: {%s}}`, everything)
	})
}

func inZones(machines []simulator.Snapshot) map[string]int {
	counts := map[string]int{}
	for _, machine := range machines {
		counts[machine.Zone]++
	}
	return counts
}

func TestSpreadHoldsAsAnAllocationGrows(t *testing.T) {
	both(t, 6, func(w *world) {
		for range 3 {
			add(w, server{Zone: "zone-a", CPUs: 16}, server{Zone: "zone-b", CPUs: 32})
		}
		w.Must(`{id: c, kind: allocate, count: 3, spread: zone}`)
		equal(w, "zones", inZones(w.InStatus("allocated")), map[string]int{"default": 1, "zone-a": 1, "zone-b": 1})

		// A slow MAAS keeps each grow at work while the next one chooses.
		w.MAAS.Intercept(func(_ *http.Request, next func() *http.Response) (*http.Response, error) {
			time.Sleep(time.Second)
			return next(), nil
		})
		var grows []string
		for range 6 {
			grows = append(grows, w.Submit(`{kind: allocate, allocation: c, grow: true}`))
		}
		for _, id := range grows {
			w.Succeeded(w.Await(id))
		}
		equal(w, "zones", inZones(w.InStatus("allocated")), map[string]int{"default": 3, "zone-a": 3, "zone-b": 3})
		w.Must(`{kind: allocate, allocation: c, grow: true, count: 2}`)
		equal(w, "with two zones used up", inZones(w.InStatus("allocated"))["default"], 5)
	})
}

func TestGrow(t *testing.T) {
	both(t, 4, func(w *world) {
		const set = `set: {hostname: 'n-{{.Index}}'}`
		w.Must(`{id: c, kind: allocate, members: [{name: a}, {name: b}], %s}`, set)
		writesNothing(w, func() {
			w.Failed(w.Do(`{kind: allocate, allocation: c}`), api.CodeWrongState, "grow: true")
			w.Failed(w.Do(`{kind: allocate, allocation: c, grow: true, members: [{name: b}]}`), api.CodeWrongState, "member b")
			w.Failed(w.Do(`{kind: allocate, allocation: c, grow: true, count: 3}`), api.CodeNoCapacity)
		})
		w.Failed(w.Do(`{kind: allocate, allocation: c, grow: true, set: {interfaces: [{name: eth0, links: [{address: 198.51.100.210}]}]}}`), api.CodeMAASRefused)
		equal(w, "after a grow that failed", hostnames(w.InStatus("allocated")), []string{"n-0", "n-1"})

		got := w.Must(`{kind: allocate, allocation: c, grow: true, count: 2, %s}`, set)
		equal(w, "machines in the result", len(got.Machines), 2)
		equal(w, "after a grow", hostnames(w.InStatus("allocated")), []string{"n-0", "n-1", "n-2", "n-3"})
		equal(w, "members", len(w.Allocation("c").Machines), 4)
	})
}

func TestTwoIntentsForOneAllocationName(t *testing.T) {
	both(t, 2, func(w *world) {
		first, second := w.Submit(`{kind: allocate, allocation: c}`), w.Submit(`{kind: allocate, allocation: c}`)
		w.Succeeded(w.Await(first))
		w.Failed(w.Await(second), api.CodeWrongState, "exists already")
		equal(w, "allocated", len(w.InStatus("allocated")), 1)
	})
}
