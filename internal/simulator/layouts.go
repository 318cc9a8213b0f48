package simulator

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
)

const (
	efiSize     = 512 << 20
	minBootSize = 512 << 20
	minRootSize = 3 << 30
)

// layout is a checked set_storage_layout form. A size of 0 is the default.
type layout struct {
	name                                      string
	root, cache                               *device
	bootSize, rootSize, volumeSize, cacheSize int64
	groupName, volumeName, cacheMode          string
	wholeCache                                bool
}

func (c *call) setStorageLayout() (any, error) {
	if c.mc.status != statusReady {
		return nil, conflict("Cannot change the storage layout on a machine that is not Ready.")
	}
	name, problems := c.get("storage_layout"), fieldErrors{}
	if name == "" {
		return nil, invalid("storage_layout", required)
	}
	if problems.oneOf("storage_layout", name, "bcache", "blank", "custom", "flat", "lvm", "vmfs6", "vmfs7"); len(problems) > 0 {
		return nil, problems
	}
	failed := func(why string) (any, error) {
		return nil, refuse(http.StatusBadRequest, "Failed to configure storage layout '%s': %s", name, why)
	}
	if c.mc.bootDevice() == nil {
		return failed("Node doesn't have any storage devices to configure.")
	}
	l := c.parseLayout(name, problems)
	switch {
	case len(problems) > 0:
		return nil, problems
	case name == "custom": // it needs a commissioning script's output, which no simulated server gives
		return failed("No custom storage layout configuration found")
	case c.mc.bootDevice().size < vmfsLayouts[name].smallestDisk:
		return nil, invalid("boot_size", "Boot disk must be at least %dGb.", vmfsLayouts[name].smallestDisk>>30)
	case name == "bcache" && (l.cache == nil || !slices.ContainsFunc(without(c.mc.devices, c.mc.bootDevice()), isSSD)):
		return failed("Node doesn't have an available cache device to setup bcache.")
	}
	c.mc.clearStorage()
	c.buildLayout(c.mc, l)
	return c.show(c.mc), nil
}

func (c *call) parseLayout(name string, problems fieldErrors) layout {
	boot, disks := c.mc.bootDevice(), filter(c.mc.devices, (*device).physical)
	size := func(field string, whole, least, most int64) int64 {
		n, ok := parseSize(c.get(field), whole)
		switch {
		case c.get(field) == "":
			return 0
		case !ok:
			problems.add(field, "Enter a valid value.")
		case n < least:
			problems.add(field, "Size is too small. Minimum size is %d.", least)
		case n > most:
			problems.add(field, "Size is too large. Maximum size is %d.", most)
		default:
			return n
		}
		return 0
	}
	disk := func(field string, choices []*device) *device {
		if c.get(field) != "" {
			problems.oneOf(field, c.get(field), each(choices, func(d *device) string { return strconv.Itoa(d.id) })...)
		}
		return findDevice(choices, c.get(field))
	}
	rest := boot.size - efiSize // MAAS measures against the boot disk, wherever the root goes
	l := layout{
		name: name, root: cmp.Or(disk("root_device", disks), boot),
		bootSize: size("boot_size", rest, minBootSize, rest-minRootSize), rootSize: size("root_size", rest, minRootSize, rest-minBootSize),
	}
	if name == "bcache" {
		l.bootSize = cmp.Or(l.bootSize, 1<<30)
		others := without(without(disks, boot), l.root)
		slices.SortStableFunc(others, func(a, b *device) int { return cmp.Compare(a.size, b.size) })
		l.cache = cmp.Or(disk("cache_device", others), find(others, isSSD))
		l.cacheMode, l.wholeCache = cmp.Or(c.get("cache_mode"), "writethrough"), c.flag("cache_no_part")
		problems.oneOf("cache_mode", l.cacheMode, "writeback", "writethrough", "writearound")
		if l.cache != nil {
			l.cacheSize = size("cache_size", l.cache.size, alignment, l.cache.size-tableOverhead)
		}
	}
	room := align(l.root.size - l.root.overhead())
	if l.root == boot {
		room -= efiSize + align(l.bootSize)
	}
	if name != "blank" && max(align(l.rootSize), minRootSize) > room {
		problems.add(wholeForm, "Size of the boot partition and root partition are larger than the available space on the boot disk.")
	}
	if name == "lvm" {
		l.groupName, l.volumeName = cmp.Or(c.get("vg_name"), "vgroot"), cmp.Or(c.get("lv_name"), "lvroot")
		room = align(cmp.Or(l.rootSize, room))
		l.volumeSize = min(size("lv_size", room, minRootSize, room), room-alignment)
	}
	return l
}

func isSSD(d *device) bool { return slices.Contains(d.tags, "ssd") }

// buildLayout starts from empty disks.
func (m *MAAS) buildLayout(mc *machine, l layout) {
	if l.name == "blank" {
		return
	}
	if _, forESXi := vmfsLayouts[l.name]; forESXi {
		m.buildVMFS(mc, l)
		return
	}
	boot := mc.bootDevice()
	if mc.uefi {
		m.format(m.addPartition(boot, efiSize, true), "fat32", "efi", "/boot/efi")
	}
	if l.bootSize > 0 {
		m.format(m.addPartition(boot, l.bootSize, true), "ext4", "boot", "/boot")
	}
	root := m.addPartition(l.root, l.rootSize, false)
	switch l.name {
	case "lvm":
		g := m.addGroup(mc, &group{kind: volumeGroups, name: l.groupName, members: []*device{root}})
		root = m.addVirtual(mc, g, l.volumeName, align(cmp.Or(l.volumeSize, g.size())))
	case "bcache":
		if !l.wholeCache {
			l.cache = m.addPartition(l.cache, l.cacheSize, false)
		}
		set := m.addGroup(mc, &group{kind: cacheSets, members: []*device{l.cache}})
		root = mc.madeBy(m.addGroup(mc, &group{kind: bcaches, members: []*device{root}, cacheSet: set, cacheMode: l.cacheMode}))[0]
	}
	m.format(root, "ext4", "root", "/")
}
