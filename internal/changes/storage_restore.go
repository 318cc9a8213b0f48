package changes

import (
	"reflect"
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

func rememberStorage(prev model.StorageBaseline, m *model.Machine, list []model.Change) model.StorageBaseline {
	if len(list) == 0 {
		return prev
	}
	start := stackOf(m)
	next := model.StorageBaseline{Disks: prev.Disks, Unknown: prev.Unknown, Tags: prev.Tags}
	// File systems are no reason to drop a record: while a machine is allocated, MAAS hides those that release brings back.
	next.Ours = where(prev.Ours, func(device model.Device) bool { return sameDevice(device, start.get(device.Name)) })
	now := start
	for _, change := range list {
		before := now
		now = now.simulate(change)
		isNew := func(device model.Device) bool { return !reflect.DeepEqual(device, before.get(device.Name)) }
		next.Disks = slices.Concat(next.Disks, now.holding(isNew), before.holding(func(device model.Device) bool { return now.index(device.Name) < 0 }))
		for _, device := range where(now, isNew) {
			device.Bcache = model.Bcache{} // as it is stored
			if !slices.ContainsFunc(next.Ours, func(ours model.Device) bool { return explains(ours, device) }) {
				next.Ours = append(slices.DeleteFunc(next.Ours, func(ours model.Device) bool { return explains(device, ours) }), device)
			}
		}
		if change.Op == model.OpTagDisk {
			next.Tags = withTag(next.Tags, change.Device.Name, change.Tag)
		}
		if change.Once && change.Op == model.OpLayout {
			next.Unknown, next.Disks = true, now.names()
		}
	}
	// A RAID or volume group is put back with all its disks.
	for count := -1; count != len(next.Disks); {
		count = len(next.Disks)
		touched, _ := start.split(next.Disks)
		next.Disks = sorted(slices.Concat(next.Disks, start.holding(func(device model.Device) bool { return touched.index(device.Name) >= 0 })))
	}
	_, untouched := start.split(prev.Disks)
	added, _ := untouched.split(next.Disks)
	next.Old = slices.Concat(prev.Old, added)
	return next
}

// explains says that have is the known device, or a step on the way to or from it.
func explains(known, have model.Device) bool {
	fs := have.Filesystem
	return sameDevice(known, have) && (fs.Type == "" || fs.Type == known.Filesystem.Type && (fs.Mount == "" || sameMount(fs, known.Filesystem)))
}

// restoreStorage puts back the disks that we changed, all or none, since a
// system is spread over them. The other disks stay as they are.
func restoreStorage(m *model.Machine, baseline *model.Baseline) ([]model.Change, notes) {
	if len(baseline.Storage.Disks) == 0 && len(baseline.BootDisk.Ours) == 0 {
		return nil, nil
	}
	var kept notes
	b, r := baseline.Storage, newStorageDiff(m)
	r.exact = true
	old := stack(slices.Clone(b.Old))
	mine, others := r.now.split(b.Disks)
	known := slices.Concat(b.Old, b.Ours)
	foreign := where(mine, func(device model.Device) bool {
		return !b.Unknown && !slices.ContainsFunc(known, func(other model.Device) bool { return explains(other, device) })
	})
	foreign = append(foreign, slices.Concat(old, others).twins()...)
	if len(foreign) > 0 {
		kept.add("the storage on %s is left, since someone has changed %s", join(b.Disks), join(each(foreign.names(), model.ShownName)))
		return nil, kept
	}
	if slices.ContainsFunc(old, func(device model.Device) bool { return isDisk(device) && r.now.get(device.Name).Size != device.Size }) {
		kept.add("the storage on %s cannot be put back, since a disk has been removed or replaced", join(b.Disks))
		return nil, kept
	}
	boot := r.boot
	if disk, changed := kept.undo("boot disk", baseline.BootDisk, r.boot); changed && isDisk(r.now.get(disk)) {
		boot = disk
	}
	for i, device := range old {
		if mountedAt(others.mounts()...)(device) {
			kept.add("%s is left unmounted, since someone has mounted another device at %s", device.Name, device.Filesystem.Mount)
			old[i].Filesystem.Mount, old[i].Filesystem.MountOptions = "", ""
		}
	}
	target := slices.Concat(others, old)
	reached := r.reach(target, boot, b.Disks)
	// One of MAAS's layouts takes one request, and is the only way back to a bcache, whose mode and cache a machine does not show.
	if (!reached || slices.ContainsFunc(r.finish(), model.Change.NeedsReady)) && !slices.ContainsFunc(others, inUse) {
		if short := byLayout(m, target, boot); short != nil && (!reached || len(short) < len(r.list)) {
			return short, kept
		}
	}
	if !reached {
		kept.add("the storage on %s cannot be put back, since only a layout makes such a bcache or datastore again; it was %s", join(b.Disks), old.summary())
	}
	return r.finish(), kept
}

// byLayout returns nil unless one of MAAS's layouts builds exactly a part of the target, to which the rest can be added.
func byLayout(m *model.Machine, target stack, boot string) []model.Change {
	differs := func(device model.Device) bool {
		want := target.get(device.Name)
		return !sameDevice(want, device) || want.Bootable != device.Bootable || want.Filesystem != device.Filesystem || device.IsPiece() && want.Size != device.Size
	}
	for _, name := range []string{flat, lvm, bcache} {
		r := newStorageDiff(m)
		change, err := layout{name: name, boot: boot}.change(m, r.now)
		if err != nil || slices.ContainsFunc(where(change.Result, inUse), differs) {
			continue
		}
		r.bootForLayout(boot)
		r.do(change)
		if r.reach(target, boot, nil) {
			return r.finish()
		}
	}
	return nil
}
