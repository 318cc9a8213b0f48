package allocation

import (
	"net/http"
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func TestConfigureAnAllocation(t *testing.T) {
	both(t, 3, func(w *world) {
		before := w.MAAS.Machines()
		ids := idsOf(w.Must(`{id: c, kind: allocate, count: 2, set: {hostname: 'node-{{.Seq}}'}}`))
		const set = `{kind: configure, allocation: c, set: {hostname: 'db-{{.Seq}}', annotations: {slot: '{{.Index}}'}, ` + bondedBridge + `,
			storage: {disks: [{name: sdb, fs: xfs, mount: /srv}]}}}`
		equal(w, "machines", idsOf(w.Must(set)), ids)
		contains(w, settings(w.Machine(ids[0])), "db-1.maas allocated", "slot:0", "203.0.113.11", "mounted at /srv")
		contains(w, settings(w.Machine(ids[1])), "db-2.maas allocated", "slot:1", "203.0.113.12", "mounted at /srv")
		writesNothing(w, func() { w.Must(set) })

		w.Must(`{kind: configure, machine: {hostname: db-2}, set: {tags: [primary]}}`)
		equal(w, "tags in the allocation's record", w.Allocation("c").Machines[1].Tags, []string{"primary"})
		equal(w, "drift", w.Allocation("c").Drift, nil)
		equal(w, "notes", notesOf(w.Must(`{kind: release, allocation: c}`)), "")
		asBefore(w, before...)
	})
}

func TestConfigureSaysWhatTheStatusForbids(t *testing.T) {
	both(t, 1, func(w *world) {
		refused := func(set string, code api.Code, words ...string) {
			w.T.Helper()
			writesNothing(w, func() { w.Failed(w.Do(`{kind: configure, allocation: c, set: {tags: [t], %s}}`, set), code, words...) })
		}
		refused(`pool: pool-b`, api.CodeNotFound, "no allocation c")
		w.Must(`{id: c, kind: allocate}`)
		refused(mirroredRoot, api.CodeWrongState, "allocated", "set of the allocate or deploy intent")
		w.Must(`{kind: deploy, allocation: c}`)
		refused(`interfaces: [{name: eth0, mtu: 9000}]`, api.CodeWrongState, "deployed", "release it")
		w.Must(`{kind: configure, allocation: c, set: {%s}}`, labels)
		operate(w, only(w).SystemID, "lock")
		refused(`pool: pool-b`, api.CodeWrongState, "locked")
	})
}

func TestFailedConfigureLeavesTheAllocationAsItWas(t *testing.T) {
	both(t, 3, func(w *world) {
		first := w.MAAS.Machines()
		ids := idsOf(w.Must(`{id: c, kind: allocate, count: 2, set: {%s}}`, labels))
		before := w.InStatus("allocated")
		// The second address is in MAAS's dynamic range.
		w.Failed(w.Do(`{kind: configure, allocation: c, set: {hostname: 'db-{{.Seq}}', annotations: {a: b},
			interfaces: [{name: eth0, mtu: 9000, links: [{address: '{{ipAdd "198.51.100.199" .Index}}'}]}]}}`), api.CodeMAASRefused, "198.51.100.200")
		for _, was := range before {
			equal(w, "settings", settings(w.Machine(was.SystemID)), settings(was))
		}

		if err := w.MAAS.Fault(ids[0], "deploy"); err != nil {
			w.T.Fatal(err)
		}
		w.Must(`{kind: deploy, allocation: c, on_failure: replace}`)
		equal(w, "a replacement inherits nothing of it", hostnames(w.InStatus("deployed")), []string{"node-1", "node-2"})
		w.Must(`{kind: release, allocation: c}`)
		equal(w, "names", hostnames(w.MAAS.Machines()), hostnames(first))
	})
}

func TestRevertGoesOnPastARefusal(t *testing.T) {
	both(t, 0, func(w *world) {
		ids := add(w, server{Hostname: "first", CPUs: 2}, server{})
		w.Must(`{id: c, kind: allocate}`)
		before := only(w)
		// Annotations come after the rename, so the old name is free to be taken.
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if !op("set_workload_annotations")(r) {
				return next(), nil
			}
			edit(w, ids[1], "hostname", "first")
			return refusal("not today"), nil
		})
		got := w.Do(`{kind: configure, allocation: c, set: {%s, annotations: {team: shop}, interfaces: [{name: eth0, mtu: 9000}]}}`, labels)
		contains(w, notesOf(w.Failed(got, api.CodeMAASRefused)), "could not put back hostname (first)")
		before.Hostname = "node-1"
		equal(w, "settings", settings(only(w)), settings(before))
	})
}
