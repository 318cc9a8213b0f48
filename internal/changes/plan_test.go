package changes_test

import (
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

const contractSet = `
hostname: web-01
domain: example.test
pool: web
zone: zone-a
description: front end
tags: [web]
interfaces:
  - {name: up1, type: physical, match: {name: eth1}}
  - {name: bond0, type: bond, parents: [up1, eth2], bond_mode: 802.3ad, mtu: 9000}
  - type: vlan
    parents: [bond0]
    fabric: fabric-0
    vid: 100
    links: [{subnet: 203.0.113.0/25, mode: static, address: 203.0.113.10, default_gateway: true}]
storage:
  layout: blank
  disks:
    - {name: a, match: {min_size: 400GB}, boot: true, partitions: [{size: 512MiB, fs: fat32, mount: /boot/efi}, {name: a2}]}
    - {name: b, match: {min_size: 400GB}, partitions: [{size: 512MiB}, {name: b2}]}
    - {name: fast, match: {tags: [ssd]}}
  raids: [{name: md0, level: 1, devices: [a2, b2], fs: ext4, mount: /}]
  volume_groups: [{name: vg0, devices: [fast], volumes: [{name: data, size: 100GB, fs: xfs, mount: /srv}]}]
`

var hddFirst = simulator.Server{Disks: []simulator.Disk{
	{Name: "sda", Size: 4e12}, {Name: "sdb", Size: 960e9, Tags: []string{"ssd"}}, {Name: "sdc", Size: 240e9, Tags: []string{"ssd"}},
}}

// TestScenarios holds each list to the letter, and checks that it costs one
// request a change, that a second plan is empty, and that restoring undoes it.
func TestScenarios(t *testing.T) {
	for _, test := range []struct {
		name             string
		server           simulator.Server
		given, set, want string
	}{
		{name: "nothing differs", set: `{hostname: First, pool: default, remove_tags: [a], interfaces: [{name: eth0, links: [{subnet: pxe}]}], storage: {layout: flat}}`},
		{name: "everything at once", set: contractSet, want: `
			storage layout: sda-part1 512 MiB fat32 at /boot/efi; sda-part2 249.5 GB ext4 at / => blank
			boot disk: sda => sdb
			create partition sdb-part1: => 512 MiB
			create partition sdb-part2: => 499.5 GB
			create partition sdc-part1: => 512 MiB
			create partition sdc-part2: => 499.5 GB
			create RAID md0: => raid-1 of sdb-part2, sdc-part2
			create volume group vg0: => on sda
			create volume vg0-data: => 100 GB
			format sdb-part1: => fat32
			mount sdb-part1: => fat32 at /boot/efi
			format md0: => ext4
			mount md0: => ext4 at /
			format vg0-data: => xfs
			mount vg0-data: => xfs at /srv
			create tag: => web
			add tag: => web
			update eth1: name eth1, vlan fabric-2 untagged => name up1, vlan fabric-0 untagged
			update eth2: vlan fabric-3 untagged => vlan fabric-0 untagged
			create bond bond0: => on up1, eth2; fabric-0 untagged; bond_mode 802.3ad, mtu 9000
			create vlan bond0.100: => on bond0; fabric-0 VLAN 100
			link bond0.100: => static 203.0.113.10 on 203.0.113.0/25 (default gateway)
			create pool: => web
			hostname, domain, pool, zone, description: first, maas, default, default, => web-01, example.test, web, zone-a, front end`},
		{name: "a VLAN with one link", set: `interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{subnet: data}]}]`, want: `
			create vlan eth0.100: => on eth0; fabric-0 VLAN 100
			link eth0.100: => auto on 203.0.113.0/25`},
		{name: "a bridge on a VLAN on an LACP bond, listed children first", set: `interfaces: [
			{name: br0, type: bridge, parents: [bond0.100], links: [{address: 203.0.113.10}]},
			{type: vlan, parents: [bond0], vid: 100},
			{name: bond0, type: bond, parents: [eth0, eth1], bond_mode: 802.3ad, mtu: 9000}]`, want: `
			update eth1: vlan fabric-2 untagged => vlan fabric-0 untagged
			create bond bond0: => on eth0, eth1; fabric-0 untagged; bond_mode 802.3ad, mtu 9000
			create vlan bond0.100: => on bond0; fabric-0 VLAN 100
			create bridge br0: => on bond0.100; fabric-0 VLAN 100
			link br0: => static 203.0.113.10 on 203.0.113.0/25`},
		{name: "a link is replaced in one request", set: `interfaces: [{match: {boot: true}, links: [{address: 198.51.100.9}]}]`,
			want: `link eth0: auto on 198.51.100.0/24 => static 198.51.100.9 on 198.51.100.0/24`},
		{name: "an existing link becomes the gateway", set: `interfaces: [{name: eth0, links: [{subnet: pxe, default_gateway: true}]}]`,
			want: `default gateway: => 198.51.100.0/24 on eth0`},
		{name: "an address moves to an earlier NIC", given: `interfaces: [{name: eth1, links: [{address: 198.51.100.9}]}]`,
			set: `interfaces: [{name: eth0, links: [{address: 198.51.100.9}]}, {name: eth1, links: [{mode: dhcp}]}]`, want: `
			unlink eth1: static 198.51.100.9 on 198.51.100.0/24 =>
			link eth0: auto on 198.51.100.0/24 => static 198.51.100.9 on 198.51.100.0/24
			link eth1: => dhcp`},
		{name: "a name alone changes an existing bond", given: `interfaces: [{name: bond0, type: bond, parents: [eth1, eth2]}]`,
			set: `interfaces: [{name: bond0, bond_mode: active-backup}]`, want: `update bond0: bond_mode balance-rr => bond_mode active-backup`},
		{name: "a VLAN is in the way of a bond", given: `interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{address: 203.0.113.9}]}]`,
			set: `interfaces: [{name: bond0, type: bond, parents: [eth0]}]`, want: `
			delete vlan eth0.100: on eth0; fabric-0 VLAN 100 =>
			create bond bond0: => on eth0; fabric-0 untagged`},
		{name: "a loose rule leaves a NIC for a strict one", server: bigServer,
			set: `interfaces: [{name: a, match: {min_speed: 10000}}, {name: b, match: {name: eth1}}, {name: c, match: {}}]`, want: `
			update eth1: name eth1 => name b
			update eth2: name eth2 => name a
			update eth3: name eth3 => name c`},
		{name: "a long parent name", set: `interfaces: [{name: enp129s0f1np1, match: {boot: true}}, {type: vlan, parents: [enp129s0f1np1], vid: 200}]`, want: `
			update eth0: name eth0 => name enp129s0f1np1
			create vlan vlan0.200: => on enp129s0f1np1; fabric-0 VLAN 200`},
		{name: "a mirrored root with no layout", set: `storage: {
			disks: [{name: sdb, partitions: [{size: 512MiB, fs: fat32, mount: /boot/efi}, {}]}],
			raids: [{name: md0, level: 1, devices: [sdb-part2, sdc], fs: ext4, mount: /}]}`, want: `
			storage layout: sda-part1 512 MiB fat32 at /boot/efi; sda-part2 249.5 GB ext4 at / => blank
			boot disk: sda => sdb
			create partition sdb-part1: => 512 MiB
			create partition sdb-part2: => 499.5 GB
			create RAID md0: => raid-1 of sdb-part2, sdc
			format sdb-part1: => fat32
			mount sdb-part1: => fat32 at /boot/efi
			format md0: => ext4
			mount md0: => ext4 at /`},
		{name: "boot from the smallest SSD", server: hddFirst, set: `storage: {disks: [{match: {tags: [ssd], pick: smallest}, boot: true}]}`, want: `
			boot disk: sda => sdc
			storage layout: sda-part1 512 MiB fat32 at /boot/efi; sda-part2 3.999 TB ext4 at / => flat`},
		{name: "a data disk is never the system's", server: hddFirst, set: `storage: {disks: [{match: {pick: largest}, fs: xfs, mount: /srv/}]}`, want: `
			format sdb: => xfs
			mount sdb: => xfs at /srv`},
		{name: "lvm with options", set: `storage: {layout: lvm, layout_options: {root_device: big, root_size: 100GiB, lv_size: 50%}, disks: [{name: big, match: {pick: largest}}]}`,
			want: `storage layout: sda-part1 512 MiB fat32 at /boot/efi; sda-part2 249.5 GB ext4 at / => lvm lv_size=50%, root_device=sdb, root_size=100GiB`},
		{name: "bcache", server: hddFirst, set: `storage: {layout: bcache}`,
			want: `storage layout: sda-part1 512 MiB fat32 at /boot/efi; sda-part2 3.999 TB ext4 at / => bcache`},
		{name: "other disks are not cleared", given: `storage: {volume_groups: [{name: g, devices: [sdb], volumes: [{name: v, fs: xfs, mount: /srv}]}]}`,
			set: `storage: {disks: [{name: sdb, fs: swap}]}`, want: `
			delete volume g-v: 500 GB xfs at /srv =>
			delete volume group g: on sdb =>
			format sdb: => swap
			mount sdb: => swap`},
	} {
		t.Run(test.name, func(t *testing.T) {
			onBothVersions(t, test.server, func(t *testing.T, s *site) {
				s.given(test.given)
				start, writes := s.state(), s.sim.Stats().Writes
				list := s.set(strings.ReplaceAll(test.set, "\t", " "))
				equal(t, "changes", words(list), lines(test.want))
				equal(t, "writes", s.sim.Stats().Writes-writes, len(list))
				equal(t, "kept", s.restore(false), nil)
				equal(t, "restored", s.state(), start)
			})
		})
	}
}

func TestWhatCannotWorkFailsBeforeAnyWrite(t *testing.T) {
	const mismatch, missing, invalid = api.CodeHardwareMismatch, api.CodeNotFound, api.CodeInvalid
	onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
		for _, test := range []struct {
			set         string
			code        api.Code
			field, says string
		}{
			{`hostname: '{{.Seq}}'`, invalid, "hostname", "valid name"},
			{`zone: nope`, missing, "zone", "default, zone-a, zone-b"},
			{`domain: nope`, missing, "domain", "example.test, maas"},
			{`interfaces: [{name: eth9}]`, mismatch, "interfaces[0].name", "10000 Mbit/s, boot), eth1 ("},
			{`interfaces: [{name: b, type: bond, parents: [eth1, eth9]}]`, mismatch, "interfaces[0].parents[1]", "eth2 ("},
			{`interfaces: [{match: {min_speed: 25000}}]`, mismatch, "interfaces[0].match", "min_speed 25000"},
			{`interfaces: [{match: {boot: true}}, {name: eth0}]`, mismatch, "interfaces[1]", "taken by another"},
			{`interfaces: [{name: eth2, match: {boot: true}}]`, mismatch, "interfaces[0].name", "cannot be renamed"},
			{`interfaces: [{name: eth1, type: bond, parents: [eth2]}]`, mismatch, "interfaces[0].name", "is a NIC"},
			{`interfaces: [{name: eth1, bond_mode: 802.3ad}]`, invalid, "interfaces[0].bond_mode", "type physical"},
			{`interfaces: [{name: eth1, fabric: nope}]`, missing, "interfaces[0].fabric", "second"},
			{`interfaces: [{type: vlan, parents: [eth0], vid: 7}]`, missing, "interfaces[0].vid", "fabric-0 VLAN 100, fabric-0 VLAN 200"},
			{`interfaces: [{name: eth0, links: [{subnet: nope}]}]`, missing, "interfaces[0].links[0].subnet", "203.0.113.0/25 (data)"},
			{`interfaces: [{name: eth0, links: [{address: 192.0.2.1}]}]`, missing, "interfaces[0].links[0].address", "198.51.100.0/24"},
			{`interfaces: [{name: eth0, links: [{subnet: data, address: 192.0.2.1}]}]`, invalid, "interfaces[0].links[0].address", "not in 203.0.113.0/25"},
			{`interfaces: [{name: eth0, links: [{subnet: pxe}, {subnet: data}]}]`, invalid, "interfaces[0].links[1].subnet", "VLAN 100"},
			{`interfaces: [{type: vlan, parents: [eth0], vid: 100}, {name: eth0, fabric: second}]`, missing, "interfaces[0].vid", "second has no VLAN 100"},
			{`interfaces: [{name: eth0, links: [{subnet: pxe}]}, {name: b, type: bond, parents: [eth0]}]`, invalid, "interfaces[0].links", "links belong there"},
			{`interfaces: [{name: eth0, mtu: 1500}, {type: vlan, parents: [eth0], vid: 100, mtu: 9000}]`, invalid, "interfaces[1].mtu", "above the MTU of eth0"},
			{`interfaces: [{name: a, type: bridge, parents: [b]}, {name: b, type: bond, parents: [a]}]`, invalid, "interfaces[1].parents[0]", "on each other"},
			{`interfaces: [{name: a, type: bridge, parents: [eth0]}, {name: b, type: bond, parents: [a]}]`, invalid, "interfaces[1].parents", "cannot be built on"},
			{`interfaces: [{name: b, type: bond, parents: [eth0]}, {type: vlan, parents: [eth0], vid: 100}]`, invalid, "interfaces[0].parents", "cannot carry both"},
			{`storage: {disks: [{match: {tags: [nvme]}, boot: true}]}`, mismatch, "storage.disks[0]", "sda (250 GB"},
			{`storage: {disks: [{match: {tags: [ssd]}, fs: xfs}]}`, mismatch, "storage.disks[0]", "holds the system"},
			{`storage: {disks: [{name: sdb, partitions: [{size: 400GB}, {size: 200GB}]}]}`, mismatch, "storage.disks[0].partitions[1].size", "only 100 GB left"},
			{`storage: {volume_groups: [{name: g, devices: [sdb], volumes: [{name: v, size: 1TB}]}]}`, mismatch, "storage.volume_groups[0].volumes[0].size", "only 500 GB"},
			{`storage: {raids: [{name: md0, level: 1, devices: [sdb, sdx]}]}`, mismatch, "storage.raids[0].devices[1]", "sdc (500 GB"},
			{`storage: {layout: flat, layout_options: {root_size: 9T}}`, mismatch, "storage.layout", "does not fit"},
			{`storage: {layout: flat, layout_options: {root_device: sdx}}`, mismatch, "storage.layout_options.root_device", "sdb"},
			{`storage: {layout: flat, disks: [{name: sda, fs: xfs}]}`, mismatch, "storage.disks[0]", "use layout blank"},
			{`storage: {layout: flat, disks: [{name: sdb, fs: xfs, mount: /}]}`, invalid, "storage.layout", "use layout blank"},
			{`storage: {layout: bcache}`, mismatch, "storage.layout", "needs an SSD"},
		} {
			want := parse(test.set)
			want.Tags = []string{"new"}
			_, failure := s.try(want)
			err, _ := errors.AsType[*api.Error](failure)
			if err == nil || err.Code != test.code || err.Field != test.field || !strings.Contains(err.Message, test.says) {
				t.Errorf("%s\n got %#v\nwant %s at %s: …%s…", test.set, err, test.code, test.field, test.says)
			}
		}
		equal(t, "writes", s.sim.Stats().Writes, 0)
	})
}

func TestTheExamplesInTheReferenceWork(t *testing.T) {
	examples := strings.Split(string(must(os.ReadFile("../../docs/settings.md"))), "```yaml\nset:")[1:]
	equal(t, "examples", len(examples), 2)
	for _, example := range examples {
		text, _, _ := strings.Cut(example, "```")
		if len(newSite(t, "3.7", bigServer).set(text)) == 0 {
			t.Errorf("it changes nothing:%s", text)
		}
	}
}

func TestOnlyFormattingAndMountingWorkWhileAllocated(t *testing.T) {
	onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
		s.allocate()
		s.set(`{annotations: {team: shop}, storage: {layout: flat, disks: [{name: sdb, fs: xfs, mount: /srv}]}}`)
		list := must(changes.Plan(s.machine(), parse(`storage: {disks: [{name: sdc, partitions: [{fs: xfs}]}]}`), nil))
		if len(list) != 2 || !list[0].NeedsReady() || !list[1].NeedsReady() || changes.Allowed(s.machine(), list) == nil {
			t.Errorf("a rebuild must wholly need Ready: %+v", list)
		}
	})
}

func TestALayoutThatCannotBeRecognisedIsMarkedOnce(t *testing.T) {
	onBothVersions(t, hddFirst, func(t *testing.T, s *site) {
		start := s.state()
		for _, text := range []string{`storage: {layout: custom}`, `storage: {layout: bcache, layout_options: {cache_mode: writeback}}`} {
			if list := must(changes.Plan(s.machine(), parse(text), nil)); len(list) != 1 || !list[0].Once {
				t.Errorf("%s: %+v", text, list)
			}
		}
		s.set(`storage: {layout: bcache, layout_options: {cache_mode: writeback, cache_size: 10GiB}}`)
		equal(t, "bcaches", s.machine().Storage.Bcaches, 1)
		equal(t, "kept", s.restore(false), nil)
		equal(t, "restored", s.state(), start)
	})
}

func TestAPoolOrTagThatAnotherIntentHasJustMade(t *testing.T) {
	onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
		want := parse(`{pool: new, tags: [new]}`)
		list := must(changes.Plan(s.machine(), want, s.catalog(want)))
		s.post("resourcepools/", url.Values{"name": {"new"}})
		s.post("tags/", url.Values{"name": {"new"}})
		s.round(s.machine(), list, true)
		if m := s.machine(); m.Pool != "new" || !slices.Contains(m.Tags, "new") {
			t.Errorf("pool %s, tags %v", m.Pool, m.Tags)
		}
	})
}

func TestApplyStopsAtTheFirstRefusalAndNamesTheChange(t *testing.T) {
	onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
		want := parse(`interfaces: [{name: eth0, links: [{address: 198.51.100.210}, {mode: dhcp}]}]`)
		_, err := s.client.Apply(t.Context(), s.machine(), must(changes.Plan(s.machine(), want, s.catalog(want))), nil)
		if _, ok := errors.AsType[*model.ChangeError](err); !ok || !strings.HasPrefix(err.Error(), "link eth0 (static 198.51.100.210 ") || !strings.Contains(err.Error(), "dynamic range") {
			t.Errorf("got %v", err)
		}
		equal(t, "writes", s.sim.Stats().Writes, 1)
	})
}

func TestANICKeepsItsLinkWhenALaterEntryDropsItsBond(t *testing.T) {
	s := newSite(t, "3.4", bigServer)
	s.set(`{"interfaces": [{"name": "bond0", "type": "bond", "parents": ["eth0", "eth3"]}]}`)
	changes := s.set(`{"interfaces": [{"name": "eth0", "links": [{"subnet": "pxe", "mode": "link_up"}]},
		{"type": "vlan", "parents": ["eth3"], "fabric": "fabric-0", "vid": 100}]}`)
	if want := "link eth0: => link_up on 198.51.100.0/24"; !slices.Contains(words(changes), want) {
		t.Errorf("no %q in %q", want, words(changes))
	}
}
