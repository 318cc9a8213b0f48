package allocation

import (
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestPoliciesApplyInOrderAndAreNamed(t *testing.T) {
	both(t, 0, func(w *world) {
		ids := add(w, server{Tags: []string{"gpu"}, CPUs: 2}, server{})
		before := w.MAAS.Machines()
		w.SetPolicies(`
- {name: fixed, trigger: allocate, enforce: true, set: {zone: zone-b}}
- {name: base, trigger: allocate, set: {pool: pool-a, description: base, tags: [base], interfaces: [{type: vlan, parents: [eth0], vid: 100}]}}
- {name: gpu, trigger: allocate, when: '"gpu" in machine.tags', set: {pool: pool-b, hostname: 'gpu-{{.Seq}}'}}
- {name: web, trigger: allocate, when: 'intent.labels.role == "web"', set: {tags: [web]}}
- {name: broken, trigger: allocate, when: 'machine.disks[7].size > 0', set: {tags: [never]}}
- {name: later, trigger: ready, set: {tags: [never]}}`)
		got := w.Must(`{id: c, kind: allocate, count: 2, set: {zone: zone-a, description: own, tags: [own], interfaces: [{name: eth0.100, links: [{subnet: data}]}]}}`)
		contains(w, settings(w.Machine(ids[0])), "gpu-1.maas", `pool=pool-b zone=zone-b description="own" tags=[base gpu own]`, "[auto 203.0.113.0/25]")
		contains(w, settings(w.Machine(ids[1])), `pool=pool-a zone=zone-b description="own" tags=[base own]`)
		equal(w, "the intent's policies", got.Policies, []string{"fixed", "base", "gpu"})
		equal(w, "the second machine's", got.Machines[1].Policies, []string{"fixed", "base"})
		contains(w, notesOf(got), "policy broken was not applied")
		w.Must(`{kind: release, allocation: c}`)
		asBefore(w, before...)
	})
}

func TestEnforceHoldsAgainstLaterIntents(t *testing.T) {
	both(t, 1, func(w *world) {
		w.SetPolicies(`[{name: fixed, trigger: allocate, enforce: true, set: {hostname: '{{.Intent.Labels.role}}-{{.Machine.Hostname}}',
			description: '{{.Intent.Labels.note}}', pool: pool-a, tags: [audited], interfaces: [{name: eth0, mtu: 1400}],
			storage: {layout: bcache, layout_options: {cache_mode: writeback}, disks: [{name: sdb, boot: true}]}}}]`)
		want := "db-" + only(w).Hostname + ".maas"
		w.Must(`{id: c, kind: allocate, labels: {role: db, note: '{{braces}}'}}`)
		writesNothing(w, func() {
			got := w.Must(`{kind: configure, allocation: c, set: {hostname: mine, description: mine, pool: pool-b, remove_tags: [audited],
				interfaces: [{name: eth0, mtu: 9000}], storage: {layout: flat}}}`)
			equal(w, "policies", got.Policies, []string{"fixed"})
		})
		equal(w, "policies, where none is in the way", w.Must(`{kind: deploy, allocation: c, set: {zone: zone-a}}`).Policies, nil)
		contains(w, settings(only(w)), want+" deployed", `pool=pool-a zone=zone-a description="{{braces}}" tags=[audited]`, "mtu=1400", "bcache0")
	})
}

func TestDeny(t *testing.T) {
	both(t, 0, func(w *world) {
		w.Config.Callers = map[string]config.Caller{"ci": {}}
		ids := add(w, server{Hostname: "gpu", Tags: []string{"gpu"}, CPUs: 2}, server{}, server{Disks: []simulator.Disk{{Size: 500e9}}})
		w.SetPolicies(`
- {name: no-gpu, trigger: allocate, when: 'intent.caller == "ci" && "gpu" in machine.tags', deny: CI may not use GPU machines}
- {name: small-disk, trigger: allocate, when: 'machine.disks[1].size < 100', deny: too small}`)
		asCI := func(intent string) api.Intent { return w.Await(w.Send("ci", w.Request("%s", intent))) }
		equal(w, "machine", idsOf(w.Succeeded(asCI(`{kind: allocate}`))), ids[1:2])
		writesNothing(w, func() {
			w.Failed(asCI(`{kind: allocate}`), api.CodeNoCapacity, "policy no-gpu (CI may not use GPU machines): 1", "small-disk", "failed to evaluate")
			w.Failed(asCI(`{kind: deploy, match: {hostname: gpu}}`), api.CodeNoCapacity, "no-gpu")
			w.Failed(asCI(`{kind: deploy, machine: {hostname: gpu}}`), api.CodeNoCapacity, "no-gpu")
			w.Failed(asCI(`{kind: allocate, mark: false, set: {remove_tags: [gpu]}}`), api.CodeNoCapacity, "no-gpu")
		})
		equal(w, "the operator's machine", idsOf(w.Must(`{kind: allocate}`)), ids[:1])
	})
}

func TestReloadAppliesToWaitingAndLaterIntentsOnly(t *testing.T) {
	both(t, 2, func(w *world) {
		w.SetPolicies(`[{name: old, trigger: allocate, set: {tags: [old]}}]`)
		first := idsOf(w.Must(`{kind: allocate}`))[0]
		w.SetPolicies(`[{name: freeze, trigger: allocate, deny: maintenance}]`)
		waiting := w.Submit(`{kind: allocate, wait: 10h}`)
		queued(w, waiting)
		contains(w, w.Intent(waiting).Message, "maintenance")

		w.SetPolicies(`[{name: new, trigger: allocate, set: {tags: [new]}}]`)
		got := soon(w, waiting)
		equal(w, "policies", got.Policies, []string{"new"})
		equal(w, "tags", w.Machine(idsOf(got)[0]).Tags, []string{"new"})
		equal(w, "tags of the earlier machine", w.Machine(first).Tags, []string{"old"})
	})
}

const onExternalAllocate = `[{name: outside, trigger: external_allocate, when: 'machine.owner != "other"', set: {hostname: '{{.Machine.Owner}}-{{.Seq}}',
	pool: guests, tags: [guest, shared], interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{subnet: data}]}]}}]`

func TestExternalAllocate(t *testing.T) {
	both(t, 4, func(w *world) {
		w.SetPolicies(onExternalAllocate)
		machines := w.MAAS.Machines()
		learn(w)
		allocateAs(w, simulator.UserKey, machines[0].SystemID)
		w.Pass(time.Minute)
		contains(w, settings(only(w)), `user-1.maas allocated owner="user" pool=guests`, "tags=[guest shared]", "eth0.100")
		done := w.Events("intent.succeeded", "")
		equal(w, "intents", len(done), 1)
		equal(w, "policies", sitetest.Data[api.Intent](done[0]).Policies, []string{"outside"})
		equal(w, "held", w.Known(machines[0].SystemID).Held, false)

		writesNothing(w, func() {
			allocateAs(w, simulator.OtherKey, machines[1].SystemID)
			w.Outsider(simulator.UserKey, http.MethodPost, "machines/"+machines[2].SystemID+"/?op=deploy")
			edit(w, machines[0].SystemID, "hostname", "renamed")
			w.Restart()
			w.Pass(70 * time.Minute)
		})
		equal(w, "policies of the agent's own allocation", w.Must(`{kind: allocate}`).Policies, nil)
		w.Pass(time.Minute)
		equal(w, "its name", w.Machine(machines[3].SystemID).Hostname, machines[3].Hostname)
	})
}

func TestExternalAllocateStopsWhenTheOwnerDeploys(t *testing.T) {
	both(t, 1, func(w *world) {
		w.SetPolicies(onExternalAllocate)
		id := only(w).SystemID
		learn(w)
		deployed := false
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if deployed && r.Method != http.MethodGet {
				w.T.Errorf("a write to a machine that is deploying: %s", r.URL)
			} else if r.Method == http.MethodPut {
				deployed = true // The rename is on its way, and is the last write.
				w.Outsider(simulator.UserKey, http.MethodPost, "machines/"+id+"/?op=deploy")
			}
			return next(), nil
		})
		allocateAs(w, simulator.UserKey, id)
		w.Pass(20 * time.Minute)
		w.Failed(sitetest.Data[api.Intent](w.Events("intent.failed", "")[0]), api.CodeWrongState, "only while it is Allocated")
		equal(w, "status", only(w).Status, "deployed")
	})
}

func TestReadyPoliciesComeBeforeAllocation(t *testing.T) {
	both(t, 1, func(w *world) {
		w.SetPolicies(`[{name: layout, trigger: ready, set: {tags: [checked], storage: {layout: lvm}}}]`)
		learn(w)
		operate(w, only(w).SystemID, "commission")
		w.Must(`{id: c, kind: allocate, wait: 1h}`)
		contains(w, settings(only(w)), "tags=[checked]", "vgroot")
		w.Must(`{kind: release, allocation: c}`)
		contains(w, settings(only(w)), "tags=[checked]", "vgroot")
	})
}

func TestNoPolicyAndNoIntentWritesNothing(t *testing.T) {
	both(t, 2, func(w *world) {
		learn(w)
		allocateAs(w, simulator.UserKey, only(w).SystemID)
		operate(w, w.MAAS.Machines()[1].SystemID, "commission")
		writesNothing(w, func() { w.Pass(20 * time.Minute) })
	})
}
