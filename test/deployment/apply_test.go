package deployment

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestApplyMakesAnAllocationAndThenLeavesItAlone(t *testing.T) {
	run(t, 4, func(w world) {
		const fields = `count: 3, distro_series: noble, user_data: "#cloud-config\npassword: hunter2", ` + named
		w.plans("add add add", fields)
		w.apply(fields)
		w.hasNames("w-1 w-2 w-3")
		allocation := w.Allocation("w")
		w.expect(allocation.Protected && allocation.Spec.Count == 3 && strings.Contains(allocation.Spec.UserData, "sha256:"), "a protected spec", allocation)
		w.expect(!strings.Contains(sitetest.Show(w.Events("", "")), "hunter2"), "no secret in any event")

		w.Pass(time.Hour)
		writes := len(w.Writes())
		w.plans("keep keep keep", fields)
		w.apply(fields)
		w.Restart()
		w.apply(fields)
		w.expect(len(w.Writes()) == writes, "no write", w.Writes()[writes:])
		w.expect(len(w.Site().Store.Allocations.Get("w").Secrets) == 1, "only the last user data kept")
	})
}

func TestApplyChangesInPlaceAndUndoesWhatItLeavesOut(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`count: 2, set: {tags: [a, b], annotations: {k: v, gone: soon}}`)
		const next = `count: 2, set: {tags: [b, c], pool: pool-a, zone: zone-b, description: hello, annotations: {k: w}}`
		w.plans("update update", next)
		w.apply(next)
		for _, m := range w.members() {
			w.expect(slices.Equal(m.Tags, []string{"b", "c"}) && m.Pool == "pool-a" && m.Zone == "zone-b" && m.Description == "hello" &&
				m.Annotations["k"] == "w" && m.Annotations["gone"] == "" && m.Deployments == 1, "changes in place", m)
		}
		w.plans("keep keep", next)
	})
}

func TestWhatTakesAReinstall(t *testing.T) {
	const disk = `storage: {disks: [{name: sdb, fs: xfs, mount: /data}]}`
	const vlan = `interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{subnet: data}]}]`
	for name, test := range map[string]struct{ before, after, action string }{
		"series":            {`distro_series: jammy`, `distro_series: noble`, "reinstall"},
		"series by number":  {`distro_series: jammy`, `distro_series: '22.04'`, "keep"},
		"series left out":   {`distro_series: noble`, `labels: {a: b}`, "keep"},
		"kernel":            {`distro_series: jammy`, `distro_series: jammy, hwe_kernel: hwe-22.04`, "reinstall"},
		"user data":         {`user_data: "#!/bin/sh\na"`, `user_data: "#!/bin/sh\nb"`, "reinstall"},
		"user data dropped": {`user_data: "#!/bin/sh\na"`, `labels: {a: b}`, "reinstall"},
		"revision":          {`revision: a`, `revision: b`, "reinstall"},
		"hostname":          {`set: {hostname: a}`, `set: {hostname: b}`, "reinstall"},
		"hostname by id":    {`set: {hostname: '{{.Intent.ID}}'}`, `set: {hostname: '{{.Intent.ID}}'}`, "keep"},
		"derived hostname":  {`set: {hostname: '{{.Machine.Hostname}}-x'}`, `set: {hostname: '{{.Machine.Hostname}}-x'}`, "keep"},
		"vlan":              {`labels: {a: b}`, `set: {` + vlan + `}`, "reinstall"},
		"vlan dropped":      {`set: {` + vlan + `}`, `labels: {a: b}`, "reinstall"},
		"disk":              {`labels: {a: b}`, `set: {` + disk + `}`, "reinstall"},
		"disk dropped":      {`set: {` + disk + `}`, `labels: {a: b}`, "reinstall"},
		"layout":            {`set: {storage: {layout: flat}}`, `set: {storage: {layout: lvm}}`, "reinstall"},
		"disk kept":         {`revision: a, set: {` + disk + `}`, `revision: b, set: {` + disk + `}`, "reinstall"},
		"layout kept":       {`distro_series: jammy, set: {storage: {layout: lvm}}`, `distro_series: '22.04', set: {storage: {layout: lvm}}`, "keep"},
		"label in template": {
			`labels: {v: '1'}, user_data_template: true, user_data: "#!/bin/sh\necho {{.Intent.Labels.v}}"`,
			`labels: {v: '2'}, user_data_template: true, user_data: "#!/bin/sh\necho {{.Intent.Labels.v}}"`, "reinstall",
		},
		"revision dropped":    {`revision: a`, `labels: {a: b}`, "keep"},
		"template turned off": {`user_data_template: true, user_data: "#!/bin/sh\n{{.Index}}"`, `user_data: "#!/bin/sh\n{{.Index}}"`, "reinstall"},
		"rollout":             {`rollout: {batch: 1}`, `rollout: {batch: 3}, repair: {}, wait: 1h`, "keep"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 2, func(w world) {
				w.apply(`count: 1, %s`, test.before)
				id := w.members()[0].SystemID
				w.plans(test.action, `count: 1, %s`, test.after)
				w.apply(`count: 1, approve: [all], %s`, test.after)
				w.plans("keep", `count: 1, %s`, test.after)
				got := w.members()[0]
				w.expect(got.SystemID == id && got.Status == "deployed" && got.Erases == 0, "the same machine, not erased", got)
				if test.action == "keep" {
					w.hasInstalls("1")
					return
				}
				w.hasInstalls("2")
				// It is as the new spec would have made it from scratch.
				fresh := w.Machine(w.Must(`{kind: apply, allocation: fresh, count: 1, %s}`, strings.Replace(test.after, "hostname: b", "hostname: c", 1)).Machines[0].SystemID)
				w.expect(got.Storage == fresh.Storage && string(got.UserData) == string(fresh.UserData) &&
					strings.Contains(got.Network, "eth0.100") == strings.Contains(fresh.Network, "eth0.100"), "the same as a new member", got, fresh)
			})
		})
	}
}

func TestASpecThatCannotWorkTouchesNothing(t *testing.T) {
	run(t, 4, func(w world) {
		w.Must(`{kind: deploy, match: {system_id: '%s'}, set: {hostname: other, interfaces: [{name: eth0, links: [{address: 198.51.100.50}]}]}}`, w.ids[3])
		w.apply(`count: 2, distro_series: jammy`)
		before := w.Allocation("w").Spec
		address := func(first string) string {
			return `count: 2, set: {interfaces: [{name: eth0, links: [{address: '{{ipAdd "` + first + `" .Index}}'}]}]}`
		}
		for fields, code := range map[string]api.Code{
			`count: 2, distro_series: nobel`:                                                  api.CodeInvalid,
			`count: 2, distro_series: noble, hwe_kernel: hwe-22.04`:                           api.CodeInvalid,
			`count: 2, set: {interfaces: [{name: eth9, mtu: 9000}]}`:                          api.CodeHardwareMismatch,
			`count: 2, set: {storage: {disks: [{name: sdz, fs: xfs, mount: /data}]}}`:         api.CodeHardwareMismatch,
			`count: 2, set: {interfaces: [{name: eth0, links: [{address: 198.51.100.9}]}]}`:   api.CodeInvalid,
			address("198.51.100.49"):                                                          api.CodeWrongState,
			address("198.51.100.199"):                                                         api.CodeWrongState,
			address("198.51.100.2"):                                                           api.CodeWrongState,
			`members: [{}, {set: {hostname: other}}]`:                                         api.CodeWrongState,
			`count: 4, distro_series: noble`:                                                  api.CodeNoCapacity,
			`count: 2, revision: b, set: {zone: nowhere}`:                                     api.CodeNotFound,
			`distro_series: noble`:                                                            api.CodeInvalid,
			`count: 2, ttl: 1h`:                                                               api.CodeWrongState,
			`count: 2, user_data_template: true, user_data: "#!/bin/sh\n{{.Addresses.eth0}}"`: api.CodeInvalid,
		} {
			w.untouched(func() { w.Failed(w.Do("%s", spec(`approve: [all], %s`, fields)), code) })
		}
		w.expect(reflect.DeepEqual(w.Allocation("w").Spec, before), "the old spec", w.Allocation("w"))
	})
}

func TestApplyScalesByName(t *testing.T) {
	run(t, 5, func(w world) {
		const shared = `approve: [all], set: {hostname: '{{.Member}}'}, members: `
		w.apply(shared + `[{name: a}, {name: b}, {name: c}]`)
		w.plans("keep keep add remove", shared+`[{name: d}, {name: c}, {name: a}]`)
		w.apply(shared + `[{name: d}, {name: c}, {name: a}]`)
		w.hasNames("a c d")
		w.hasInstalls("1 1 1")
		w.inStatus("deployed", 3)
	})
}

func TestScalingDownTakesTheUnhealthyFirstAndKeepsTheSpread(t *testing.T) {
	run(t, 0, func(w world) {
		for i := range 6 {
			w.MAAS.AddReady(simulator.Server{Zone: []string{"zone-a", "zone-b"}[i%2]})
		}
		const fields = `approve: [all], spread: zone, set: {hostname: 'w-{{.Index}}'}, count: %d`
		w.apply(fields, 6)
		sick := w.members()[0]
		w.hear(model.AlertNotice{ID: "a", Firing: true, SystemID: sick.SystemID})
		w.apply(fields, 4)
		left := w.members()
		inZone := slices.DeleteFunc(slices.Clone(left), func(m simulator.Snapshot) bool { return m.Zone != sick.Zone })
		w.expect(len(left) == 4 && len(inZone) == 2 && left[0].Hostname == "w-1", "two healthy ones in each zone", identities(left))
		w.apply(fields, 5)
		w.expect(w.members()[0].Hostname == "w-0", "the lowest free index", identities(w.members()))
	})
}

func TestNewMembersComeAllOrNone(t *testing.T) {
	run(t, 3, func(w world) {
		w.apply(`count: 1, distro_series: jammy`)
		w.fault(w.ids[2], "deploy")
		w.Failed(w.Do("%s", spec(`count: 3, distro_series: noble, approve: [all]`)), api.CodeMAASFailed)
		w.hasSeries("jammy")
		w.inStatus("ready", 2)
	})
}

func TestAMemberThatNoLongerFitsIsReportedAndStays(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`count: 1`)
		result := w.apply(`count: 1, match: {tags: [gpu]}`)
		w.expect(result.Machines[0].Action == api.ActionKeep && mentions(result.Machines[0].Notes, "no longer fits"), "a note", result)
	})
}

func TestMembersGetTheirOwnValues(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`user_data_template: true, user_data: "#!/bin/sh\njoin {{.Member}} {{.Machine.Hostname}} {{index .Addresses \"eth0.100\"}}",
			set: {hostname: 'k-{{.Member}}', interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{subnet: data, default_gateway: true}]}]},
			members: [{name: a, addresses: {eth0.100: 203.0.113.7}}, {name: b, addresses: {eth0.100: 203.0.113.8}}]`)
		w.has("user data", "join a k-a 203.0.113.7 join b k-b 203.0.113.8", func(m simulator.Snapshot) string {
			return strings.TrimPrefix(string(m.UserData), "#!/bin/sh\n")
		})
		nics := w.Known(w.members()[1].SystemID).Interfaces
		at := slices.IndexFunc(nics, func(nic api.MachineInterface) bool { return nic.Name == "eth0.100" })
		w.expect(at >= 0 && slices.Equal(nics[at].Links, []api.MachineLink{{Subnet: "203.0.113.0/25", Mode: "static", Address: "203.0.113.8"}}), "its address", nics)
	})
}

func TestUserDataIsATemplateOnlyIfAsked(t *testing.T) {
	run(t, 1, func(w world) {
		const jinja = "## template: jinja\n#cloud-config\nhostname: '{{ v1.local_hostname }}'"
		refusal := w.Failed(w.Do(`{kind: deploy, match: {}, user_data_template: true, user_data: "#!/bin/sh\n{{\"hunter2\" 1}}"}`), api.CodeInvalid, "user_data")
		w.expect(!strings.Contains(refusal.Error.Message, "hunter2"), "no secret", refusal)
		w.apply(`count: 1, user_data: %q`, jinja)
		w.has("user data", jinja, func(m simulator.Snapshot) string { return string(m.UserData) })
	})
}

func TestAFirstApplyKeepsWhatADeployHasMade(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: w, kind: deploy, count: 2, ttl: 2h, distro_series: noble, user_data: "#!/bin/sh\na", ` + named + `}`)
		w.untouched(func() { w.apply(`count: 2, distro_series: noble, user_data: "#!/bin/sh\na", ` + named) })
		w.Pass(5 * time.Hour)
		w.hasInstalls("1 1")
		w.expect(w.Allocation("w").Protected && w.Allocation("w").ExpiresAt.IsZero(), "protection in place of the lease", w.Allocation("w"))
	})
}

func TestARenamedMemberGetsItsNameBackWithNoReinstall(t *testing.T) {
	run(t, 1, func(w world) {
		w.apply(`count: 1, ` + named)
		w.rename(w.ids[0], "typo")
		w.Pass(time.Second)
		w.apply(`count: 1, ` + named)
		w.hasNames("w-1")
		w.hasInstalls("1")
	})
}

func TestACallerAppliesWithinItsRights(t *testing.T) {
	run(t, 5, func(w world) {
		w.Config.Callers = map[string]config.Caller{
			"a": {MaxMachines: new(2)}, "b": {Kinds: []api.Kind{api.KindApply, api.KindReplace, api.KindForget}}, "short": {MaxTTL: api.Duration(time.Hour)},
		}
		w.Succeeded(w.as("a", "%s", spec(`count: 2`)))
		machine := fmt.Sprintf(`machine: {system_id: '%s'}`, w.members()[0].SystemID)
		w.refused("a", spec(`count: 3`), api.CodeQuota)
		w.refused("b", spec(`count: 1, approve: [all]`), api.CodeForbidden)
		w.refused("b", `{kind: replace, approve: [all], `+machine+`}`, api.CodeForbidden)
		w.refused("b", `{kind: forget, allocation: w}`, api.CodeForbidden)
		w.refused("a", `{kind: apply, allocation: x, adopt: true, members: [{match: {hostname: x}}]}`, api.CodeForbidden)
		w.refused("short", `{kind: apply, allocation: x, count: 1, protect: true}`, api.CodeQuota)
		for range 2 {
			w.Succeeded(w.as("a", `{kind: replace, approve: [all], machine: {system_id: '%s'}}`, w.members()[0].SystemID))
		}
		w.refused("a", fmt.Sprintf(`{kind: replace, approve: [all], machine: {system_id: '%s'}}`, w.members()[0].SystemID), api.CodeQuota, "quarantined")
		w.Succeeded(w.as("short", `{kind: apply, allocation: x, count: 1}`))
		w.expect(!w.Allocation("x").Protected && !w.Allocation("x").ExpiresAt.IsZero(), "a lease", w.Allocation("x"))
	})
}
