package changes

import (
	"cmp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	swap = "swap"
	// swapMount is the mount point that MAAS shows for swap that is in use.
	swapMount = "none"
	efiMount  = "/boot/efi"
)

// systemMounts are the mount points that make a disk part of the operating system's.
var systemMounts = []string{"/", "/boot", efiMount}

// stack is a machine's storage as one list, in which each device comes after what it is built on.
type stack []model.Device

func stackOf(m *model.Machine) stack {
	devices, canonical := map[string]model.Device{}, map[string]string{}
	var names, caches, extents []string
	add := func(device model.Device, fs model.Filesystem) {
		// Membership of a RAID or volume group shows in what is built on the device.
		if !slices.Contains([]string{"raid", "raid-spare", "lvm-pv"}, fs.Type) {
			device.Filesystem = fs
		}
		if fs.Type == model.BcacheCache {
			caches = append(caches, device.Name)
		} else if device.Kind != model.KindOther && layoutOnly(device) {
			extents = append(extents, device.Name)
		}
		devices[device.Name], names = device, append(names, device.Name)
	}
	for _, block := range m.Storage.Devices {
		kind := model.KindDisk
		if block.Virtual {
			kind = model.KindOther
		}
		add(model.Device{Kind: kind, Name: block.Name, Size: block.Size}, block.Filesystem)
		for name, partition := range block.PartitionsByPosition() {
			canonical[partition.Name] = name
			add(model.Device{Kind: model.KindPartition, Name: name, On: []string{block.Name}, Size: partition.Size, Bootable: partition.Bootable}, partition.Filesystem)
		}
	}
	members := func(names []string) []string {
		return sorted(each(names, func(name string) string { return cmp.Or(canonical[name], name) }))
	}
	for _, raid := range m.Storage.RAIDs {
		if device, ok := devices[raid.Name]; ok {
			device.Kind, device.Level, device.On, device.Spares = model.KindRAID, raid.Level, members(raid.Devices), members(raid.Spares)
			devices[raid.Name] = device
		}
	}
	for _, group := range m.Storage.VolumeGroups {
		name := model.GroupName(group.Name)
		add(model.Device{Kind: model.KindGroup, Name: name, On: members(group.Devices)}, model.Filesystem{})
		for _, volume := range group.Volumes {
			if device, ok := devices[volume]; ok {
				device.Kind, device.On = model.KindVolume, []string{name}
				devices[volume] = device
			}
		}
	}
	for name, device := range devices {
		if device.Kind == model.KindOther {
			if device.On = sorted(extents); m.Storage.Backing[name] != "" {
				device.On = sorted(append(members([]string{m.Storage.Backing[name]}), caches...))
			}
			devices[name] = device
		}
	}
	order := parentsFirst(names, func(name string) []string { return beneath(devices[name]) })
	return each(order, func(name string) model.Device { return devices[name] })
}

// layoutOnly says that a device is, or is part of, something that only one of MAAS's layouts can make or remove.
func layoutOnly(device model.Device) bool {
	return device.Kind == model.KindOther && len(device.On) == 0 || strings.HasPrefix(device.Filesystem.Type, "vmfs")
}

func beneath(device model.Device) []string { return slices.Concat(device.On, device.Spares) }

func isDisk(device model.Device) bool { return device.Kind == model.KindDisk }

// inUse says that a device is more than an empty disk.
func inUse(device model.Device) bool { return !isDisk(device) || device.Filesystem.Type != "" }

func (s stack) index(name string) int {
	return slices.IndexFunc(s, func(device model.Device) bool { return device.Name == name })
}

// get returns the zero Device for a name that is not there.
func (s stack) get(name string) model.Device {
	if i := s.index(name); i >= 0 {
		return s[i]
	}
	return model.Device{}
}

func (s stack) names() []string {
	return each(s, func(device model.Device) string { return device.Name })
}

// bare is the disks with nothing on them.
func (s stack) bare() stack {
	return each(where(s, isDisk), func(disk model.Device) model.Device {
		return model.Device{Kind: model.KindDisk, Name: disk.Name, Size: disk.Size}
	})
}

// roots gives for each device the disks that it rests on.
func (s stack) roots() map[string][]string {
	roots := make(map[string][]string, len(s))
	for _, device := range s {
		var disks []string
		if isDisk(device) {
			disks = append(disks, device.Name)
		}
		for _, name := range beneath(device) {
			disks = append(disks, roots[name]...)
		}
		roots[device.Name] = sorted(disks)
	}
	return roots
}

// split parts the devices that rest on any of the disks from the others.
func (s stack) split(disks []string) (on, off stack) {
	roots := s.roots()
	for _, device := range s {
		if overlap(roots[device.Name], disks) {
			on = append(on, device)
		} else {
			off = append(off, device)
		}
	}
	return on, off
}

// holding lists the disks beneath the devices that fit.
func (s stack) holding(fits func(model.Device) bool) []string {
	roots := s.roots()
	var disks []string
	for _, device := range where(s, fits) {
		disks = append(disks, roots[device.Name]...)
	}
	return sorted(disks)
}

func mountedAt(points ...string) func(model.Device) bool {
	return func(device model.Device) bool {
		return device.Filesystem.Mount != "" && device.Filesystem.Mount != swapMount && slices.Contains(points, device.Filesystem.Mount)
	}
}

func (s stack) mounts() []string {
	return each(s, func(device model.Device) string { return device.Filesystem.Mount })
}

// twins returns the devices that MAAS would refuse, since an earlier one has their name.
func (s stack) twins() stack {
	seen := map[string]bool{}
	return where(s, func(device model.Device) bool {
		twin := seen[device.OwnName()]
		seen[device.OwnName()] = true
		return twin
	})
}

// without drops the devices that fit, and all that is built on them.
func (s stack) without(fits func(model.Device) bool) stack {
	var dropped []string
	return where(s, func(device model.Device) bool {
		if fits(device) || overlap(beneath(device), dropped) {
			dropped = append(dropped, device.Name)
			return false
		}
		return true
	})
}

// sameDevice compares how two devices are built, but not their file systems.
func sameDevice(a, b model.Device) bool {
	// MAAS's versions round the room that is left in slightly different ways.
	near := max(a.Size, b.Size)-min(a.Size, b.Size) < alignment+a.Size/4096
	return a.Kind == b.Kind && a.Name == b.Name && a.Level == b.Level &&
		slices.Equal(a.On, b.On) && slices.Equal(a.Spares, b.Spares) && (near || !a.IsPiece())
}

func sameMount(a, b model.Filesystem) bool {
	return a.Mount == b.Mount && a.MountOptions == b.MountOptions
}

// alike says that two stacks have the same devices, formats and mounts.
func alike(a, b stack) bool {
	a, b = where(a, inUse), where(b, inUse)
	return len(a) == len(b) && !slices.ContainsFunc(a, func(device model.Device) bool {
		other := b.get(device.Name)
		return !sameDevice(device, other) || device.Filesystem.Type != other.Filesystem.Type || !sameMount(device.Filesystem, other.Filesystem)
	})
}

// simulate returns what MAAS makes of s on a change. It skips a change whose device is not there.
func (s stack) simulate(change model.Change) stack {
	device := change.Device
	switch change.Op {
	case model.OpLayout:
		if change.Result == nil {
			return s.bare()
		}
		return slices.Clone(change.Result)
	case model.OpCreateDevice:
		device.Filesystem = model.Filesystem{}
		s = append(slices.Clip(s), device)
		if i := s.index(device.Bcache.Backing); i >= 0 {
			s[i].Filesystem = model.Filesystem{Type: model.BcacheBacking}
		}
		return s
	case model.OpDeleteDevice:
		s = s.without(func(other model.Device) bool { return other.Name == device.Name })
		for i, member := range s {
			if member.Filesystem.Type == model.BcacheBacking && slices.Contains(device.On, member.Name) {
				s[i].Filesystem = model.Filesystem{}
			}
		}
		return s
	}
	i := s.index(device.Name)
	if i < 0 {
		return s
	}
	s = slices.Clone(s)
	switch fs := &s[i].Filesystem; change.Op {
	case model.OpFormat:
		*fs = model.Filesystem{Type: device.Filesystem.Type, Label: device.Filesystem.Label}
	case model.OpUnformat:
		*fs = model.Filesystem{}
	case model.OpMount:
		fs.Mount, fs.MountOptions = device.Filesystem.Mount, device.Filesystem.MountOptions
	case model.OpUnmount:
		fs.Mount, fs.MountOptions = "", ""
	}
	return s
}

// summary says in a line what is on the disks.
func (s stack) summary() string {
	words := each(where(s, inUse), func(device model.Device) string { return model.ShownName(device.Name) + " " + deviceText(device) })
	return cmp.Or(strings.Join(words, "; "), "empty disks")
}

// bootDisk returns "" for a machine with no disks.
func bootDisk(m *model.Machine) string {
	disks := where(m.Storage.Devices, func(block model.BlockDevice) bool { return !block.Virtual })
	if len(disks) == 0 {
		return ""
	}
	return slices.MinFunc(disks, func(a, b model.BlockDevice) int { return cmp.Or(first(a.Boot, b.Boot), a.ID-b.ID) }).Name
}
