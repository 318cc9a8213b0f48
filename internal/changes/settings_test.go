package changes_test

import (
	"encoding/json"
	"errors"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// everything is the simulator's state, with the labels and tags of the disks, and each cache mode.
func (s *site) everything() string {
	text := strings.Join(s.state(), "\n")
	for _, disk := range s.machine().Storage.Devices {
		text += "\n" + disk.Name + " label=" + disk.Filesystem.Label + " tags=" + strings.Join(disk.Tags, ",")
		for _, partition := range disk.Partitions {
			text += "\n" + partition.Name + " label=" + partition.Filesystem.Label
		}
	}
	return text
}

func TestSettingsAreMadeAndPutBack(t *testing.T) {
	const cached = `storage: {bcaches: [{name: fast, backing_device: sdb, cache_device: sde, fs: xfs, mount: /srv}]}`
	for name, test := range map[string]struct{ given, first, set, shows string }{
		"a label":         {set: `storage: {disks: [{name: sdb, fs: ext4, mount: /data, label: data}]}`, shows: "sdb label=data"},
		"another label":   {given: `storage: {disks: [{name: sdb, fs: ext4, mount: /a, label: old}]}`, set: `storage: {disks: [{name: sdb, fs: ext4, mount: /a, label: new}]}`, shows: "sdb label=new"},
		"halves":          {set: `storage: {disks: [{name: sdb, partitions: [{size: 50%}, {size: 50%}]}]}`, shows: "sdb-part2 249997295616"},
		"part of a group": {set: `storage: {volume_groups: [{name: vg, devices: [sdb], volumes: [{name: a, size: 10%}]}]}`, shows: "vg-a 49996103680"},
		"disk tags":       {set: `storage: {disks: [{name: sde, tags: [osd, ssd]}]}`, shows: "sde label= tags=osd,ssd"},
		"a data disk":     {set: `storage: {disks: [{match: {tags: [ssd]}, tags: [osd]}]}`, shows: "sde label= tags=osd,ssd"},
		"a bcache":        {set: cached, shows: "Backing device for fast, writethrough through sde"},
		"its mode":        {first: cached, set: strings.Replace(cached, "fs:", "cache_mode: writeback, fs:", 1), shows: "writeback through sde"},
		"its roles":       {first: cached, set: `storage: {bcaches: [{name: fast, backing_device: sde, cache_device: sdb}]}`, shows: "writethrough through sdb"},
		"in its place":    {first: cached, set: `storage: {disks: [{name: sdb, fs: xfs}, {name: sde, fs: ext4}]}`, shows: "Unmounted ext4"},
		"over file systems": {
			given: `storage: {disks: [{name: sdb, fs: xfs, mount: /a}, {name: sde, fs: ext4, mount: /b}]}`, set: cached, shows: "writethrough through sde",
		},
		"several bcaches": {set: `storage: {layout: flat, disks: [{name: sde, partitions: [{name: c1, size: 50%}, {name: c2}]}], bcaches: [
			{name: b0, backing_device: sdb, cache_device: c1}, {name: b1, backing_device: sdc, cache_device: c2}, {name: b2, backing_device: sdd, cache_device: c2}],
			volume_groups: [{name: vg, devices: [b0, b1], volumes: [{name: a}]}]}`, shows: "b2, writethrough through sde-part2"},
		"a cached RAID": {
			set: `storage: {raids: [{name: md0, level: 1, devices: [sdb, sdc]}], bcaches: [{name: b0, backing_device: md0, cache_device: sda}]}`, shows: "b0, writethrough through sda-part1",
		},
		"vmfs6":          {set: `storage: {layout: vmfs6, layout_options: {root_size: 100GiB}}`, shows: "sda-part3 107374182400: VMFS extent"},
		"vmfs7":          {set: `storage: {layout: vmfs7}`, shows: "sda-part8 215637557248: VMFS extent"},
		"NIC tags":       {given: `interfaces: [{name: eth1, tags: [a, b]}]`, set: `interfaces: [{name: up, match: {name: eth1}, mtu: 9000, tags: [a, sriov]}]`, shows: "tags=a,b,sriov"},
		"a bond's":       {set: `interfaces: [{name: bond0, type: bond, parents: [eth1, eth2], accept_ra: true, tags: [up]}]`, shows: "tags=up"},
		"accept_ra":      {set: `interfaces: [{name: eth1, accept_ra: false}]`, shows: "accept-ra=false"},
		"accept_ra anew": {given: `interfaces: [{name: eth1, accept_ra: false}]`, set: `interfaces: [{name: eth1, accept_ra: true}]`, shows: "accept-ra=true"},
		"kernel options": {given: `kernel_opts: quiet`, set: `kernel_opts: iommu=pt`, shows: "[maas-agent-kernel-"},
	} {
		t.Run(name, func(t *testing.T) {
			// The second time, the agent dies after every write.
			for _, cuts := range [][]int{nil, {1, 1, 1, 1, 1, 1, 1, 1}} {
				synctest.Test(t, func(t *testing.T) {
					s := newSite(t, "3.4", bigServer)
					s.given(test.given)
					before := s.everything()
					s.set(test.first)
					s.cuts = cuts
					if s.set(test.set); !strings.Contains(s.everything(), test.shows) || s.everything() == before {
						t.Fatalf("want %q in\n%s", test.shows, s.everything())
					}
					s.cuts = cuts
					equal(t, "what is kept", s.restore(true), nil)
					equal(t, "the machine", s.everything(), before)
				})
			}
		})
	}
}

func TestADiskIsPickedByItsIDPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "3.4", bigServer)
		path := s.machine().Storage.Devices[2].IDPath
		equal(t, "the plan", words(s.set(`storage: {disks: [{match: {id_path: `+path+`}, fs: xfs}]}`)), []string{"format sdc: => xfs"})
	})
}

func TestAKernelTagThatWasAlteredIsMended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "3.4", simulator.Server{})
		tag := must(changes.Plan(s.machine(), parse(`kernel_opts: iommu=pt`), nil))[0].Name
		s.post("tags/", url.Values{"name": {tag}, "kernel_opts": {"other"}})
		s.set(`kernel_opts: iommu=pt`)
		s.post("machines/ID/?op=deploy", nil)
		m, _ := s.sim.Machine(s.id)
		equal(t, "the options", m.KernelOptions, "iommu=pt")
	})
}

func TestSettingsThatAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "3.4", bigServer)
		s.given(`storage: {bcaches: [{name: theirs, backing_device: sdd, cache_device: sde}]}`)
		for set, field := range map[string]string{
			`storage: {disks: [{name: sdb, label: data}]}`:                                        "storage.disks[0].fs",
			`storage: {disks: [{name: sdb, fs: xfs, label: thirteen-long}]}`:                      "storage.disks[0].label",
			`storage: {disks: [{name: sdb, partitions: [{size: 101%}]}]}`:                         "storage.disks[0].partitions[0].size",
			`storage: {disks: [{name: sdb, partitions: [{size: 60%}, {size: 60%}]}]}`:             "storage.disks[0].partitions[1].size",
			`storage: {disks: [{name: sdb, tags: ["a,b"]}]}`:                                      "storage.disks[0].tags[0]",
			`storage: {disks: [{match: {id_path: /dev/disk/by-id/none}}]}`:                        "storage.disks[0]",
			`storage: {bcaches: [{name: b, backing_device: sdb, cache_device: sdb}]}`:             "storage.bcaches[0].cache_device",
			`storage: {bcaches: [{name: b, backing_device: sdz, cache_device: sdb}]}`:             "storage.bcaches[0].backing_device",
			`storage: {bcaches: [{name: b, backing_device: sdb, cache_device: sdc}]}`:             "storage",
			`storage: {disks: [{name: sde, fs: xfs}]}`:                                            "storage",
			`storage: {layout: vmfs7, disks: [{name: sdb, fs: xfs}]}`:                             "storage.layout",
			`storage: {bcaches: [{name: b, backing_device: a, cache_device: c, cache_mode: on}]}`: "storage.bcaches[0].cache_mode",
			`interfaces: [{name: eth1, tags: [""]}]`:                                              "interfaces[0].tags[0]",
			`kernel_opts: "a\nb"`:                                                                 "kernel_opts",
		} {
			_, err := changes.Plan(s.machine(), parse(set), s.catalog(parse(set)))
			if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Field != field {
				t.Errorf("%s: got %s, want an error at %s", set, must(json.Marshal(err)), field)
			}
		}
	})
}
