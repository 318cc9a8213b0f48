package allocation

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// inOrder checks that the agent made these operations in this order, and that MAAS refused no write.
func inOrder(w *world, ops ...string) {
	w.T.Helper()
	var made []string
	for _, write := range w.Writes() {
		if slices.Contains(ops, write.Op) {
			made = append(made, write.Op)
		}
		if write.Status >= http.StatusMultipleChoices {
			w.T.Errorf("MAAS refused %+v", write)
		}
	}
	equal(w, "order of writes", made, ops)
}

func TestBridgeOnVLANOnBondIsBuiltParentsFirst(t *testing.T) {
	both(t, 1, func(w *world) {
		w.Must(`{id: c, kind: deploy, match: {}, set: {%s}}`, bondedBridge)
		inOrder(w, "allocate", "create_bond", "create_vlan", "create_bridge", "link_subnet", "deploy")
		contains(w, only(w).Network, "bond0 bond on eth1+eth2 vlan=fabric-0/0", "bond_mode=802.3ad", "mtu=9000",
			"bond0.100 vlan on bond0 vlan=fabric-0/100", "br0 bridge on bond0.100", "[static 203.0.113.0/25 203.0.113.11 gateway]")
		writesNothing(w, func() {
			w.Must(`{kind: configure, allocation: c, set: {%s}}`, bondedBridge)
			w.Must(`{kind: deploy, allocation: c, set: {%s}}`, bondedBridge)
		})
	})
}

func TestSecondRunWritesNothingAndReleaseRestores(t *testing.T) {
	for name, c := range map[string]struct{ set, want string }{
		"everything": {everything, "node-1.example.test"},
		"link modes": {`interfaces: [{name: eth0, links: [{mode: dhcp}]}, {name: eth1, links: [{subnet: other, mode: static}]},
			{name: eth2, fabric: fabric-0, vid: 100, links: [{subnet: data, mode: auto, default_gateway: true}]}]`, "[auto 203.0.113.0/25 gateway]"},
		"link up": {`interfaces: [{name: eth0, links: [{subnet: pxe, mode: link_up}]}, {name: eth1, links: [{subnet: pxe}]}]`,
			"eth0 physical vlan=fabric-0/0\n"},
		"bond of the PXE NIC": {`interfaces: [{name: up1, match: {boot: true}}, {name: up2, match: {min_speed: 10000}},
			{name: bond0, type: bond, parents: [up1, up2], bond_mode: active-backup, bond_miimon: 50, links: [{subnet: pxe}]}]`, "bond0 bond on up1+up2"},
		"bridge on the PXE NIC": {`interfaces: [{name: br0, type: bridge, parents: [eth0], bridge_stp: true, links: [{subnet: pxe}]}]`, "bridge_stp=true"},
		"lvm layout":            {`storage: {layout: lvm, layout_options: {vg_name: sys, lv_size: 50GB}}`, "sys-"},
		"bcache layout":         {`storage: {layout: bcache, disks: [{name: sdb, boot: true}]}`, "bcache0"},
		"volume group on the old boot disk": {strings.TrimSuffix(strings.Replace(mirroredRoot, "disks: [", "disks: [{name: fast, match: {tags: [ssd]}}, ", 1), "}") +
			`, volume_groups: [{name: vg0, devices: [fast], volumes: [{name: data, size: 100GB, fs: xfs, mount: /srv}]}]}`, "mounted at /srv"},
		"format only": {`storage: {disks: [{name: sdc, fs: xfs, mount: /srv, mount_options: noatime}]}`, "mounted at /srv (noatime)"},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, 1, func(w *world) {
				before := only(w)
				w.Must(`{id: c, kind: allocate, set: {%s}}`, c.set)
				inOrder(w, "allocate")
				writesNothing(w, func() { w.Must(`{kind: configure, allocation: c, set: {%s}}`, c.set) })
				w.Must(`{kind: deploy, allocation: c}`)
				contains(w, settings(only(w)), c.want)
				equal(w, "notes of the release", notesOf(w.Must(`{kind: release, allocation: c}`)), "")
				asBefore(w, before)

				w.Must(`{id: again, kind: allocate, set: {%s}}`, c.set)
				contains(w, settings(only(w)), c.want)
			})
		})
	}
}

func TestWhatCannotWorkFailsBeforeAnyWrite(t *testing.T) {
	both(t, 2, func(w *world) {
		for _, c := range []struct {
			set   string
			code  api.Code
			words []string
		}{
			{`interfaces: [{name: eno1, mtu: 9000}]`, api.CodeHardwareMismatch, []string{"eno1", "eth0", "eth1", "eth2"}},
			{`interfaces: [{name: bond0, type: bond, parents: [eth1, eth7]}]`, api.CodeHardwareMismatch, []string{"eth7", "eth0", "eth2"}},
			{`interfaces: [{type: vlan, parents: [ens3], vid: 100}]`, api.CodeHardwareMismatch, []string{"ens3", "eth0"}},
			{`interfaces: [{name: fast, match: {min_speed: 100000}}]`, api.CodeHardwareMismatch, []string{"eth0"}},
			{`storage: {disks: [{name: nvme0n1, fs: xfs, mount: /srv}]}`, api.CodeHardwareMismatch, []string{"nvme0n1", "sda", "sdc"}},
			{`storage: {disks: [{name: sdb, partitions: [{size: 2TB}]}]}`, api.CodeHardwareMismatch, []string{"sdb", "500"}},
			{`storage: {layout: flat, layout_options: {root_size: 2TB}}`, api.CodeHardwareMismatch, []string{"sda"}},
			{`zone: zone-x`, api.CodeNotFound, []string{"zone-x", "zone-a"}},
			{`domain: nowhere.test`, api.CodeNotFound, []string{"nowhere.test", "example.test"}},
			{`hostname: 'n{{.Seq}}.nowhere.test'`, api.CodeNotFound, []string{"nowhere.test"}},
			{`interfaces: [{type: vlan, parents: [eth0], vid: 300}]`, api.CodeNotFound, []string{"300", "100"}},
			{`interfaces: [{name: eth1, fabric: third}]`, api.CodeNotFound, []string{"third", "second"}},
			{`interfaces: [{name: eth0, links: [{subnet: 192.0.2.0/24}]}]`, api.CodeNotFound, []string{"192.0.2.0/24", "203.0.113.0/25"}},
			{`interfaces: [{name: eth0, links: [{address: 198.51.100.7}]}]`, api.CodeInvalid, []string{"198.51.100.7", "ipAdd"}},
			{`hostname: same`, api.CodeWrongState, []string{"same", ".Seq"}},
			{`hostname: '{{.Intent.Labels.role}}-{{.Seq}}'`, api.CodeInvalid, []string{"role"}},
			{`annotations: {maas_agent: mine}`, api.CodeInvalid, []string{"maas_agent"}},
		} {
			writesNothing(w, func() {
				w.Failed(w.Do(`{kind: deploy, count: 2, set: {pool: new-pool, tags: [new-tag], %s}}`, c.set), c.code, c.words...)
			})
		}
		w.Must(`{kind: allocate, count: 2}`)
	})
}

func TestMirroredRootReplacesTheDefaultLayout(t *testing.T) {
	for name, set := range map[string]string{"blank": mirroredRoot, "no layout": strings.Replace(mirroredRoot, "layout: blank,", "", 1)} {
		t.Run(name, func(t *testing.T) {
			both(t, 1, func(w *world) {
				w.Must(`{kind: deploy, match: {}, set: {%s}}`, set)
				storage := only(w).Storage
				equal(w, "EFI mounts", strings.Count(storage, "mounted at /boot/efi\n"), 1)
				equal(w, "roots", strings.Count(storage, "mounted at /\n"), 1)
				equal(w, "partitions on sda", strings.Count(storage, "sda-part"), 0)
				contains(w, lineOf(storage, "md0 "), "ext4", "mounted at /")
				contains(w, lineOf(storage, "sdb "), "boot")
				inOrder(w, "set_boot_disk", "allocate", "deploy")
			})
		})
	}
}

func lineOf(text, prefix string) string {
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, prefix) {
			return line
		}
	}
	return ""
}

func TestBootFromTheSmallestSSD(t *testing.T) {
	both(t, 0, func(w *world) {
		hdd, ssd := []string{"rotary"}, []string{"ssd"}
		ids := add(w, server{Disks: []simulator.Disk{{Size: 8000e9, Tags: hdd}, {Size: 960e9, Tags: ssd}, {Size: 240e9, Tags: ssd}, {Size: 120e9, Tags: hdd}}},
			server{Disks: []simulator.Disk{{Size: 8000e9, Tags: hdd}}})
		const intent = `{kind: deploy, match: {system_id: %s}, set: {storage: {disks: [{match: {tags: [ssd], pick: smallest}, boot: true}]}}}`
		w.Must(intent, ids[0])
		storage := w.Machine(ids[0]).Storage
		contains(w, lineOf(storage, "sdc "), "boot")
		contains(w, lineOf(storage, "sdc-part2"), "mounted at /\n")
		equal(w, "partitions on sda", strings.Count(storage, "sda-part"), 0)
		writesNothing(w, func() { w.Failed(w.Do(intent, ids[1]), api.CodeHardwareMismatch, "ssd", "sda") })
	})
}

func TestPoolsAndTagsAreCreated(t *testing.T) {
	both(t, 5, func(w *world) {
		const intent = `{kind: allocate, count: 2, set: {pool: shop, tags: [shop, 'rack-{{.Index}}']}}`
		first, second := w.Submit(intent), w.Submit(intent)
		for _, id := range []string{first, second} {
			contains(w, settings(w.Machine(idsOf(w.Succeeded(w.Await(id)))[1])), "pool=shop", "tags=[rack-1 shop]")
		}
		// The agent has just seen these, and they are gone again.
		w.Outsider(simulator.AdminKey, http.MethodPost, "tags/", "name", "brief")
		w.Outsider(simulator.AdminKey, http.MethodPost, "resourcepools/", "name", "brief")
		w.Outsider(simulator.AdminKey, http.MethodPost, "zones/", "name", "zone-c")
		const brief = `{kind: allocate, set: {zone: zone-c, pool: brief, tags: [brief]}}`
		w.Plan(`{kind: allocate, set: {zone: zone-b}}`)
		w.Plan(brief)
		w.Outsider(simulator.AdminKey, http.MethodDelete, "tags/brief/")
		contains(w, settings(w.Machine(idsOf(w.Must(brief))[0])), "pool=brief", "zone=zone-c", "tags=[brief]")
	})
}
