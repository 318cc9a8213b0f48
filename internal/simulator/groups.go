package simulator

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

type groupKind struct{ path, title, member, prefix string }

var (
	raids        = groupKind{"raid", "RAID", "raid", "md"}
	volumeGroups = groupKind{"volume-group", "volume group", "lvm-pv", "vg"}
	bcaches      = groupKind{"bcache", "Bcache", "bcache-backing", "bcache"}
	cacheSets    = groupKind{"bcache-cache-set", "cache set", "bcache-cache", "cache"}
	datastores   = groupKind{"vmfs-datastore", "VMFS", "vmfs6", "datastore"}

	raidMinimum = map[string]int{"raid-0": 2, "raid-1": 2, "raid-5": 3, "raid-6": 4, "raid-10": 3}
)

func groupRoutes() routeTable {
	table := routeTable{}
	for _, kind := range []groupKind{raids, volumeGroups, bcaches, cacheSets} {
		table["nodes/*/"+kind.path+"s/"] = map[string]route{
			"GET": {anyUser, func(c *call) (any, error) { return each(c.mc.groupsOf(kind), c.mc.showGroup), nil }},
		}
		table["nodes/*/"+kind.path+"/*/"] = map[string]route{
			"GET":    {anyUser, onGroup(kind, "", func(c *call, g *group) (any, error) { return c.mc.showGroup(g), nil })},
			"DELETE": {admin, onGroup(kind, "delete "+kind.title, func(c *call, g *group) (any, error) { return nil, c.mc.removeGroup(g) })},
		}
	}
	table["nodes/*/raids/"]["POST"] = route{admin, (*call).createRAID}
	table["nodes/*/volume-groups/"]["POST"] = route{admin, (*call).createVolumeGroup}
	table["nodes/*/bcache-cache-sets/"]["POST"] = route{admin, (*call).createCacheSet}
	table["nodes/*/bcaches/"]["POST"] = route{admin, (*call).createBcache}
	table["nodes/*/bcache/*/"]["PUT"] = route{admin, onGroup(bcaches, "update Bcache", (*call).updateBcache)}
	one := table["nodes/*/volume-group/*/"]
	one["POST create_logical_volume"] = route{admin, onGroup(volumeGroups, "create logical volume", (*call).createVolume)}
	one["POST delete_logical_volume"] = route{admin, onGroup(volumeGroups, "delete logical volume", (*call).deleteVolume)}
	return table
}

func onGroup(kind groupKind, action string, h func(*call, *group) (any, error)) handler {
	return func(c *call) (any, error) {
		g := find(c.mc.groupsOf(kind), func(g *group) bool { return refersTo(c.args[1], g.id, g.name) })
		if g == nil && kind == cacheSets {
			return nil, &refusal{status: http.StatusNotFound}
		} else if g == nil {
			return nil, notFound(kind.title)
		}
		if err := c.needReady(action + " because the machine"); action != "" && err != nil {
			return nil, err
		}
		return h(c, g)
	}
}

func (s *storage) groupsOf(kind groupKind) []*group {
	return filter(s.groups, func(g *group) bool { return g.kind == kind })
}

func (s *storage) madeBy(g *group) []*device {
	return filter(s.devices, func(d *device) bool { return d.from == g })
}

func (g *group) size() int64 {
	n := int64(len(g.members))
	smallest := slices.MinFunc(g.members, func(a, b *device) int { return cmp.Compare(a.size, b.size) }).size
	switch {
	case g.kind == volumeGroups:
		return align(totalSize(g.members)) - n*alignment
	case g.kind != raids:
		return smallest
	case g.level == "raid-0":
		return totalSize(g.members) - n*raidOverhead
	}
	halves := map[string]int64{"raid-1": 2, "raid-5": 2 * (n - 1), "raid-6": 2 * (n - 2), "raid-10": n}[g.level]
	return smallest*halves/2 - raidOverhead
}

// addGroup claims the group's members, and makes its virtual device if it is of a kind that has one.
func (m *MAAS) addGroup(mc *machine, g *group) *group {
	g.id, g.uuid = m.nextID("group"), m.newUUID()
	g.name = cmp.Or(g.name, fmt.Sprintf("%s%d", g.kind.prefix, len(mc.groupsOf(g.kind))))
	for fstype, devices := range [][]*device{g.members, g.spares} {
		for _, d := range devices {
			d.fs = &filesystem{fstype: []string{g.kind.member, "raid-spare"}[fstype], uuid: m.newUUID(), group: g}
		}
	}
	mc.groups = append(mc.groups, g)
	if g.kind == raids || g.kind == bcaches || g.kind == datastores {
		m.addVirtual(mc, g, g.name, g.size())
	}
	return g
}

func (m *MAAS) addVirtual(mc *machine, g *group, name string, size int64) *device {
	d := &device{id: m.nextID("device"), name: name, size: size, uuid: m.newUUID(), from: g}
	mc.devices = append(mc.devices, d)
	return d
}

func (s *storage) removeGroup(g *group) error {
	made := s.madeBy(g)
	switch {
	case g.kind == volumeGroups && len(made) > 0:
		return invalid(wholeForm, "This volume group has logical volumes; it cannot be deleted.")
	case len(made) > 0 && made[0].groupOf() != nil:
		return invalid(wholeForm, "Cannot delete block device because its part of a %s.", made[0].groupOf().kind.title)
	case slices.ContainsFunc(s.groups, func(other *group) bool { return other.cacheSet == g }):
		return refuse(http.StatusBadRequest, "Cannot delete cache set; it's currently in use.")
	}
	for _, d := range slices.Concat(g.members, g.spares) {
		d.fs = nil
	}
	s.groups = without(s.groups, g)
	s.devices = filter(s.devices, func(d *device) bool { return d.from != g })
	return nil
}

// freeDevices resolves a field of whole devices and one of partitions, none of which may be in use or in taken.
func (c *call) freeDevices(devicesField, partitionsField string, taken []*device, problems fieldErrors) (found []*device) {
	for i, field := range []string{devicesField, partitionsField} {
		choices := filter(c.mc.allDevices(), func(d *device) bool {
			return d.free() && (d.disk != nil) == (i == 1) && !slices.Contains(taken, d)
		})
		for _, ref := range c.values[field] {
			d := findDevice(choices, ref)
			if d == nil {
				problems.badChoice(field, ref)
				break
			}
			found = append(without(found, d), d)
		}
	}
	return found
}

// partitionWhole is what MAAS does to disks that are given whole but must hold a partition table.
func (m *MAAS) partitionWhole(devices []*device, chosen func(*device) bool) []*device {
	return each(devices, func(d *device) *device {
		if d.physical() && chosen(d) {
			return m.addPartition(d, 0, false)
		}
		return d
	})
}

func (c *call) createRAID() (any, error) {
	if err := c.needReady("create RAID because the machine"); err != nil {
		return nil, err
	}
	problems := fieldErrors{}
	g := &group{kind: raids, name: c.get("name"), level: c.get("level")}
	g.members = c.freeDevices("block_devices", "partitions", nil, problems)
	g.spares = c.freeDevices("spare_devices", "spare_partitions", g.members, problems)
	least, known := raidMinimum[g.level]
	switch level := strings.TrimPrefix(g.level, "raid-"); {
	case !known:
		problems.badChoice("level", g.level)
	case len(problems) > 0:
	case level == "0" && (len(g.members) < least || len(g.spares) > 0):
		problems.add(wholeForm, "RAID level 0 must have at least 2 raid devices and no spares.")
	case len(g.members) < least:
		problems.add(wholeForm, "RAID level %s must have at least %d raid devices and any number of spares.", level, least)
	case findDevice(c.mc.devices, g.name) != nil:
		problems.add(wholeForm, nameInUse)
	}
	if len(problems) > 0 {
		return nil, problems
	}
	hasBootDisk := slices.Contains(slices.Concat(g.members, g.spares), c.mc.bootDevice())
	all := func(*device) bool { return hasBootDisk }
	g.members, g.spares = c.partitionWhole(g.members, all), c.partitionWhole(g.spares, all)
	return c.mc.showGroup(c.addGroup(c.mc, g)), nil
}

const nameInUse = "Block device with this Node config and Name already exists."

func (c *call) createVolumeGroup() (any, error) {
	if err := c.needReady("create volume group because the machine"); err != nil {
		return nil, err
	}
	problems := fieldErrors{}
	members := c.freeDevices("block_devices", "partitions", nil, problems)
	if c.get("name") == "" {
		problems.add("name", required)
	} else if len(members) == 0 && len(problems) == 0 {
		problems.add(wholeForm, "At least one valid block device or partition is required.")
	}
	if len(problems) > 0 {
		return nil, problems
	}
	members = c.partitionWhole(members, func(d *device) bool { return d == c.mc.bootDevice() })
	return c.mc.showGroup(c.addGroup(c.mc, &group{kind: volumeGroups, name: c.get("name"), members: members})), nil
}

func (c *call) createVolume(g *group) (any, error) {
	name, room := c.get("name"), g.size()-totalSize(c.mc.madeBy(g))
	size, err := c.parseBytes(room)
	switch {
	case err != nil:
		return nil, err
	case name == "":
		return nil, invalid("name", required)
	case room < alignment:
		return nil, invalid(wholeForm, "Volume group (%s) cannot hold any more logical volumes, because it doesn't have enough free space.", g.name)
	case slices.ContainsFunc(c.mc.devices, func(d *device) bool { return d.name == name }): // in any group
		return nil, invalid(wholeForm, nameInUse)
	}
	return c.mc.showDisk(c.addVirtual(c.mc, g, name, align(cmp.Or(size, room)))).volumeJSON, nil
}

func (c *call) deleteVolume(g *group) (any, error) {
	if d := findDevice(c.mc.madeBy(g), c.get("id")); d != nil {
		return nil, c.deleteDevice(d)
	}
	return nil, nil
}
