package promises

import (
	"net/http"

	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

const (
	cluster = `kind: apply, allocation: web, ` + userData + `, `
	static  = `set: {hostname: 'web-{{.Seq}}', interfaces: [{name: eth0, links: [{address: '{{ipAdd "198.51.100.10" .Seq}}'}]}]}`
	disk    = `set: {annotations: {team: shop}, storage: {disks: [{name: sdb, fs: xfs, mount: /data}]}}`
)

func outsiderDoes(op string) func(*rig) {
	return func(r *rig) {
		id := r.Site().Fleet.Members("web")[0].SystemID
		r.meddle(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op="+op, id, nil)
	}
}

// grown adds members one by one, so that they get the same automatic addresses in every run.
func grown(count int, fields string) func(*rig) {
	return func(r *rig) {
		for n := range count {
			r.must(`{%s count: %d, %s}`, cluster, n+1, fields)
		}
	}
}

var clusterStories = []story{
	{name: "apply anew", machines: 2, when: sends(`{id: web, ` + cluster + `count: 2, ` + static + `}`), ends: "succeeded"},
	{
		name: "apply in place", machines: 1, given: did(`{id: web, ` + cluster + `count: 1, set: {tags: [old]}}`), ends: "succeeded",
		when: sends(`{` + cluster + `count: 1, set: {tags: [new], pool: pool-a}}`),
	},
	{
		name: "apply rolls out", machines: 4, ends: "succeeded",
		given: grown(3, `on_release: {quick_erase: true}, `+disk),
		when:  sends(`{` + cluster + `count: 3, distro_series: noble, approve: [all], rollout: {batch: 2}, ` + disk + `}`),
	},
	{
		name: "apply rolls out through gates", machines: 2, given: did(`{id: web, ` + cluster + `count: 2, ` + static + `}`), ends: "succeeded",
		when: sends(`{` + cluster + `count: 2, revision: b, approve: [web-1, web-2], rollout: {gates: [drain, ready], pause: 1m}, ` + static + `}`),
	},
	{
		name: "apply changes the hardware", machines: 1, given: did(`{id: web, ` + cluster + `count: 1, set: ` + hardware + `}`), ends: "succeeded",
		when: sends(`{` + cluster + `count: 1, approve: [all], erase: true, quick_erase: true, set: {hostname: web}}`),
	},
	{
		name: "apply stops at a failure", machines: 2, ends: "maas_failed",
		given: then(grown(2, ""), func(r *rig) { r.MAAS.BreakImage("noble") }),
		when:  sends(`{` + cluster + `count: 2, distro_series: noble, approve: [all]}`),
	},
	{
		name: "apply twice, and shrink", machines: 2, given: did(`{id: web, ` + cluster + `count: 1}`), ends: "succeeded succeeded needs_approval",
		when: sends(`{`+cluster+`count: 2}`, `{`+cluster+`count: 1, approve: [all], rollout: {}}`, `{`+cluster+`count: 1, revision: b}`),
	},
	{
		name: "apply adopts", machines: 2, ends: "succeeded",
		given: func(r *rig) {
			r.Outsider(simulator.AdminKey, http.MethodPost, "machines/"+r.nth(0)+"/?op=deploy")
			r.Outsider(simulator.UserKey, http.MethodPost, "machines/"+r.nth(1)+"/?op=deploy")
			r.awaitStatus("deployed", 2)
		},
		when: func(r *rig) {
			r.submit(`{id: web, kind: apply, allocation: web, adopt: true, members: [{match: {system_id: %s}}, {match: {system_id: %s}}]}`, r.nth(0), r.nth(1))
		},
	},
	{
		name: "replace a running member", machines: 2, given: did(`{id: web, ` + cluster + `count: 1, ` + static + `}`), ends: "succeeded",
		when: sends(`{kind: replace, machine: {hostname: web-1}, approve: [web-1]}`),
	},
	{
		name: "replace a broken member", machines: 2, given: then(did(`{id: web, `+cluster+`count: 1, `+static+`}`), outsiderDoes("mark_broken")), ends: "succeeded",
		when: sends(`{kind: replace, machine: {hostname: web-1}}`),
	},
	{
		name: "repair", machines: 2, given: did(`{id: web, ` + cluster + `count: 1, repair: {after: 1m}, set: {hostname: web}}`), racy: true,
		when: func(r *rig) {
			_ = r.Site().Allocations.NoteAlerts(r.T.Context(), []model.AlertNotice{{ID: "down", Firing: true, Hostname: "web"}}) // A fault may lose it.
			r.awaitStatus("deployed", 2)
		},
	},
	{name: "stock is filled", machines: 1, when: sends(`{id: web, ` + cluster + `count: 1, stock: {}}`), ends: "succeeded"},
	{
		name: "stock hands over, and is refilled", machines: 2, given: did(`{id: web, ` + cluster + `count: 1, stock: {}}`), ends: "succeeded",
		when: sends(`{id: job, kind: deploy, from: web, set: {hostname: job}, ssh_keys: [ssh-ed25519 ` + secret + `], ` + userData + `}`),
	},
	{
		name: "stock has one machine for two", machines: 1, given: did(`{id: web, ` + cluster + `count: 1, stock: {}}`), ends: "succeeded no_capacity",
		when: sends(`{id: a, kind: deploy, from: web, `+userData+`}`, `{id: b, kind: deploy, from: web, `+userData+`}`),
	},
	{
		name: "stock is short", machines: 2, given: did(`{id: web, ` + cluster + `count: 1, stock: {}}`), ends: "succeeded",
		when: sends(`{id: job, kind: deploy, from: web, count: 2, ` + userData + `}`),
	},
	{
		name: "stock runs a script that fails", machines: 1, given: did(`{id: web, ` + cluster + `count: 1, stock: {}}`), ends: "maas_failed",
		when: sends(`{id: job, kind: deploy, from: web, user_data: "#!/bin/sh\nexit 3"}`),
	},
	{name: "forget", machines: 1, given: did(`{id: web, ` + cluster + `count: 1}`), when: sends(`{kind: forget, allocation: web}`), ends: "succeeded"},
}
