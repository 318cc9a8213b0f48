package changes_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

var bigServer = simulator.Server{
	NICSpeeds: []int{1000, 10000, 10000, 25000},
	Disks: []simulator.Disk{
		{Name: "sda", Size: 250e9, Tags: []string{"ssd"}}, {Name: "sdb", Size: 500e9}, {Name: "sdc", Size: 500e9},
		{Name: "sdd", Size: 1e12}, {Name: "sde", Size: 120e9, Tags: []string{"ssd"}},
	},
}

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func drawFields(t *rapid.T) api.Set {
	return api.Set{
		Hostname: oneOf(t, "hostname", "", "web-1", "web-2"), Domain: oneOf(t, "domain", "", "example.test"),
		Pool: oneOf(t, "pool", "", "pool-a", "new pool"), Zone: oneOf(t, "zone", "", "zone-a", "zone-b"),
		Description: oneOf(t, "description", nil, new(""), new(" front end\n")),
		Tags:        oneOf(t, "tags", nil, []string{"a"}, []string{"a", "b"}), RemoveTags: oneOf(t, "remove", nil, []string{"a"}),
	}
}

func drawLinks(t *rapid.T, subnet string) []api.Link {
	// The addresses keep clear of those that MAAS hands out.
	prefix := map[string]string{"pxe": "198.51.100.6", "data": "203.0.113.6", "other": "203.0.113.16"}[subnet]
	static := api.Link{Subnet: subnet, Address: prefix + oneOf(t, "host", "0", "1", "2"), DefaultGateway: rapid.Bool().Draw(t, "gateway")}
	auto := api.Link{Subnet: subnet}
	return oneOf(t, "links", nil, []api.Link{}, []api.Link{auto}, []api.Link{static}, []api.Link{{Subnet: subnet, DefaultGateway: true}},
		[]api.Link{{Mode: "dhcp"}, static}, []api.Link{{Mode: "dhcp", Subnet: subnet}}, []api.Link{auto, auto, static},
		[]api.Link{{Mode: "static", Subnet: subnet}}, []api.Link{{Mode: "link_up", Subnet: subnet}})
}

// drawInterfaces builds up to two towers, each of NICs, a bond, a VLAN and a bridge, with any of them left out.
func drawInterfaces(t *rapid.T, m *model.Machine) []api.Interface {
	var nics []model.Interface
	for _, iface := range m.Interfaces {
		if iface.Type == "physical" {
			nics = append(nics, iface)
		}
	}
	nics = rapid.Permutation(nics).Draw(t, "nics")
	var all []api.Interface
	for tower := range rapid.IntRange(0, 2).Draw(t, "towers") {
		var top string
		mtu := 9000
		add := func(entry api.Interface) {
			entry.AcceptRA, entry.Tags = oneOf(t, "accept_ra", nil, nil, new(true), new(false)), oneOf(t, "tags", nil, nil, []string{"a", "b"})
			if entry.MTU = min(mtu, oneOf(t, "mtu", 0, 0, 0, 1400, 2000, 9000)); entry.MTU != 0 {
				mtu = entry.MTU
			}
			all, top = append(all, entry), entry.Name
		}
		nic := nics[2*tower]
		add(oneOf(t, "nic", api.Interface{Name: nic.Name}, api.Interface{Name: "up" + fmt.Sprint(nic.ID), Match: &api.NICMatch{MAC: nic.MAC}}))
		if rapid.Bool().Draw(t, "bond") {
			add(api.Interface{
				Name: fmt.Sprint("bond", tower), Type: "bond", Parents: []string{top, nics[2*tower+1].Name}[:oneOf(t, "members", 2, 1)],
				BondMode: oneOf(t, "mode", "", "802.3ad", "active-backup"), BondMiimon: oneOf(t, "miimon", nil, new(0), new(50)),
			})
		}
		subnet := "pxe"
		if rapid.Bool().Draw(t, "vlan") {
			add(api.Interface{Name: oneOf(t, "name", top+".100", fmt.Sprint("data", tower)), Type: "vlan", Parents: []string{top}, Fabric: "fabric-0", VID: new(100)})
			subnet = "data"
		} else if rapid.Bool().Draw(t, "other fabric") {
			subnet = "other"
		}
		if rapid.Bool().Draw(t, "bridge") {
			add(api.Interface{Name: fmt.Sprint("br", tower), Type: "bridge", Parents: []string{top}, BridgeSTP: oneOf(t, "stp", nil, new(true), new(false))})
		}
		all[len(all)-1].Links = drawLinks(t, subnet)
	}
	return rapid.Permutation(all).Draw(t, "order")
}

func drawStorage(t *rapid.T) *api.Storage {
	storage := &api.Storage{Layout: oneOf(t, "layout", "none", "", "", "blank", "blank", "flat", "lvm", "bcache")}
	mounts := []string{"/srv", "/var", "/home", "/opt", "/a", "/b", "/c", "/d", "/e", "/f", "/g"}
	disks := []string{"sdb", "sdc", "sdd"}
	switch storage.Layout {
	case "none":
		return nil
	case "", "blank":
		mounts, disks = append(oneOf(t, "system", nil, []string{"/boot/efi", "/"}), mounts...), append(disks, "sda")
	case "flat":
		storage.LayoutOptions = oneOf(t, "options", nil, map[string]api.Scalar{"root_size": "50%", "boot_size": "1GiB"}, map[string]api.Scalar{"root_device": "sde"})
	case "lvm":
		storage.LayoutOptions = oneOf(t, "options", nil, map[string]api.Scalar{"vg_name": "sys", "lv_size": "50GB"})
	}
	fs := func() api.Filesystem {
		fs := oneOf(t, "fs", api.Filesystem{FS: "ext4", Mount: "?"}, api.Filesystem{FS: "xfs", Mount: "?", MountOptions: "noatime"},
			api.Filesystem{FS: "ext4"}, api.Filesystem{FS: "ext4", Label: "data", Mount: "?"}, api.Filesystem{FS: "swap"}, api.Filesystem{})
		if fs.Mount != "" {
			fs.Mount, mounts = mounts[0], mounts[1:]
		}
		return fs
	}
	var free []string
	for i, name := range rapid.Permutation(disks).Draw(t, "disks")[:rapid.IntRange(0, 3).Draw(t, "count")] {
		disk := api.Disk{Name: fmt.Sprint("d", i), Match: &api.DiskMatch{Name: name}}
		switch oneOf(t, "use", "partitions", "member", "whole") {
		case "partitions":
			disk.Partitions = []api.Partition{{Size: oneOf[api.Scalar](t, "size", "512MiB", "10GB", "5%"), Filesystem: fs()}, {Name: disk.Name + "p", Size: oneOf[api.Scalar](t, "size", "", "100GB")}}
			free = append(free, disk.Name+"p")
		case "member":
			free = append(free, disk.Name)
		case "whole":
			disk.Filesystem = fs()
		}
		storage.Disks = append(storage.Disks, disk)
	}
	if len(storage.Disks) > 0 && len(disks) == 4 {
		storage.Disks[0].Boot = rapid.Bool().Draw(t, "boot")
	}
	if len(free) >= 2 && rapid.Bool().Draw(t, "raid") {
		raid := api.RAID{Name: "md0", Level: oneOf[api.Scalar](t, "level", "1", "0"), Devices: free[:2]}
		if free = free[2:]; raid.Level == "1" && rapid.Bool().Draw(t, "spare") {
			raid.Spares, free = free, nil
		}
		if raid.Filesystem = fs(); raid.FS == "" {
			free = append(slices.Clone(free), "md0")
		}
		storage.RAIDs = []api.RAID{raid}
	}
	if len(free) >= 2 && rapid.Bool().Draw(t, "bcache") {
		bcache := api.Bcache{Name: "fast", BackingDevice: free[0], CacheDevice: free[1], CacheMode: oneOf(t, "mode", "", "writeback"), Filesystem: fs()}
		if free = free[2:]; bcache.FS == "" {
			free = append(slices.Clone(free), bcache.Name)
		}
		storage.Bcaches = []api.Bcache{bcache}
	}
	if len(free) > 0 && rapid.Bool().Draw(t, "lvm") {
		volumes := []api.Volume{{Name: "a", Size: oneOf[api.Scalar](t, "size", "20GB", "30GiB"), Filesystem: fs()}, {Name: "b", Filesystem: fs()}}
		storage.VolumeGroups = []api.VolumeGroup{{Name: oneOf(t, "group", "vg0", "vg1"), Devices: free, Volumes: volumes[:rapid.IntRange(1, 2).Draw(t, "volumes")]}}
	}
	return storage
}

// checkWanted compares the simulator's own account with what was asked for.
func checkWanted(t *rapid.T, s *site, want api.Set) {
	state := strings.Join(s.state(), "\n")
	for _, entry := range want.Interfaces {
		i := slices.IndexFunc(s.state(), func(line string) bool { return strings.HasPrefix(line, entry.Name+" ") })
		if i < 0 {
			t.Fatalf("no %s in\n%s", entry.Name, state)
		}
		line, facts := s.state()[i], append([]string{entry.Type, entry.BondMode}, entry.Parents...)
		if entry.MTU != 0 {
			facts = append(facts, fmt.Sprint("mtu=", entry.MTU))
		}
		if facts = append(facts, strings.Join(entry.Tags, ",")); entry.AcceptRA != nil {
			facts = append(facts, fmt.Sprint("accept-ra=", *entry.AcceptRA))
		}
		count := 0
		for _, link := range entry.Links {
			if facts = append(facts, link.Address); link.DefaultGateway {
				facts = append(facts, "gateway")
			}
			if link.Mode != "link_up" {
				count++
			}
		}
		if slices.ContainsFunc(facts, func(fact string) bool { return !strings.Contains(line, fact) }) || entry.Links != nil && strings.Count(line, "[") != count {
			t.Fatalf("%q is not %+v", line, entry)
		}
	}
	if want.Storage == nil {
		return
	}
	for _, raid := range want.Storage.RAIDs {
		if !strings.Contains(state, "\n"+raid.Name+" ") || !strings.Contains(state, raid.Mount) {
			t.Fatalf("no %+v in\n%s", raid, state)
		}
	}
	for _, bcache := range want.Storage.Bcaches {
		if !strings.Contains(state, "Backing device for fast, "+bcache.CacheMode) || !strings.Contains(state, bcache.Mount) {
			t.Fatalf("no %+v in\n%s", bcache, state)
		}
	}
	for _, disk := range want.Storage.Disks {
		if len(disk.Partitions) > 0 && (strings.Count(state, "\n"+disk.Match.Name+"-part") != 2 || !strings.Contains(state, disk.Partitions[0].Mount)) {
			t.Fatalf("no %+v in\n%s", disk, state)
		}
	}
}

// restorable leaves out what cannot be made again once the agent has removed it.
func restorable(set api.Set) api.Set {
	for i := range set.Interfaces {
		set.Interfaces[i].Tags = nil
	}
	if set.Storage != nil && len(set.Storage.Bcaches) > 0 {
		set.Storage = nil
	}
	return set
}

// checkProperties starts from a state that someone else has set, applies some
// sets and restores, with any round cut off after any write. Every whole round
// must leave nothing to do, and MAAS must refuse nothing.
func checkProperties(t *testing.T, draw func(*rapid.T, *model.Machine) api.Set) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSite(t, oneOf(t, "version", "3.4", "3.7"), bigServer)
		cuts := rapid.SliceOfN(rapid.IntRange(0, 12), 0, 3)
		if rapid.Bool().Draw(t, "used") {
			_, _ = s.try(restorable(draw(t, s.machine()))) // a set that does not fit leaves the standard start
			s.baseline = nil
		}
		start := s.state()
		for range rapid.IntRange(1, 3).Draw(t, "sets") {
			want := draw(t, s.machine())
			s.cuts = cuts.Draw(t, "cuts")
			if rapid.IntRange(0, 3).Draw(t, "abandoned") == 3 {
				s.abandon(want)
			} else if _, err := s.try(want); err == nil {
				checkWanted(t, s, want)
			}
		}
		s.cuts = cuts.Draw(t, "cuts")
		equal(t, "kept", s.restore(rapid.Bool().Draw(t, "remember")), nil)
		equal(t, "the restored state", s.state(), start)
	})
}

func TestPropertiesOfInterfaces(t *testing.T) {
	checkProperties(t, func(t *rapid.T, m *model.Machine) api.Set { return api.Set{Interfaces: drawInterfaces(t, m)} })
}

func TestPropertiesOfStorage(t *testing.T) {
	checkProperties(t, func(t *rapid.T, _ *model.Machine) api.Set { return api.Set{Storage: drawStorage(t)} })
}

func TestPropertiesOfWholeSets(t *testing.T) {
	checkProperties(t, func(t *rapid.T, m *model.Machine) api.Set {
		set := drawFields(t)
		set.Interfaces, set.Storage = drawInterfaces(t, m), drawStorage(t)
		return set
	})
}
