package changes

import (
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

// storageDiff lists the changes from a machine's storage to a target.
type storageDiff struct {
	m *model.Machine
	// now and boot are what the changes so far have made of the machine.
	now  stack
	boot string
	// exact also compares boot flags and the lack of a label, for a target that was read from MAAS.
	exact bool
	list  []model.Change
}

func newStorageDiff(m *model.Machine) *storageDiff {
	return &storageDiff{m: m, now: stackOf(m), boot: bootDisk(m)}
}

func (r *storageDiff) do(change model.Change) {
	r.list = append(r.list, change)
	r.now = r.now.simulate(change)
}

// finish marks the list as a rebuild unless it only formats and mounts.
func (r *storageDiff) finish() []model.Change {
	rebuild := slices.ContainsFunc(r.list, func(change model.Change) bool {
		return inBcache(change.Device.Filesystem) || !slices.Contains([]model.Op{model.OpFormat, model.OpUnformat, model.OpMount, model.OpUnmount}, change.Op)
	})
	for i := range r.list {
		r.list[i].Rebuild = rebuild
	}
	return r.list
}

func (r *storageDiff) bootFrom(disk string) {
	if disk != r.boot {
		r.do(model.Change{Op: model.OpBootDisk, Device: model.Device{Kind: model.KindDisk, Name: disk}, What: "boot disk", Old: r.boot, New: disk})
		r.boot = disk
	}
}

// usesWhole reports a disk that is used without partitions. Asked to boot from it, MAAS refuses or drops its file system.
func (s stack) usesWhole(disk string) bool {
	return s.get(disk).Filesystem.Type != "" || slices.ContainsFunc(s, func(device model.Device) bool {
		return device.Kind != model.KindPartition && slices.Contains(beneath(device), disk)
	})
}

// bootForLayout is bootFrom just before a layout, whose clearing may have to come first.
func (r *storageDiff) bootForLayout(disk string) {
	if disk != r.boot && r.now.usesWhole(disk) {
		change, _ := layout{name: blank}.change(r.m, r.now)
		r.do(change)
	}
	r.bootFrom(disk)
}

// reach adds the changes that lead to target. It reports false, and adds none,
// where that would take a layout that clears more than the disks in scope.
func (r *storageDiff) reach(target stack, boot string, scope []string) bool {
	standing := r.standing(target)
	stale := where(r.now, func(device model.Device) bool { return standing.index(device.Name) < 0 })
	_, others := r.now.split(scope)
	// What is outside the scope is known only from the machine, so a crash after clearing it would lose it.
	mayClear := !slices.ContainsFunc(others, inUse)
	mustClear := slices.ContainsFunc(stale, layoutOnly) || slices.ContainsFunc(standing, func(device model.Device) bool {
		return layoutOnly(device) && !layoutOnly(target.get(device.Name))
	})
	clears := mayClear && (mustClear || len(stale) > 0)
	if clears {
		standing = standing.bare()
	}
	if mustClear && !mayClear || slices.ContainsFunc(target, func(device model.Device) bool {
		undescribed := device.Kind == model.KindOther && device.Bcache == model.Bcache{}
		return layoutOnly(device) && !layoutOnly(standing.get(device.Name)) || undescribed && standing.index(device.Name) < 0
	}) {
		return false
	}
	if clears {
		change, _ := layout{name: blank}.change(r.m, r.now)
		r.do(change)
	} else {
		r.takeDown(stale)
	}
	r.vacate(target)
	r.bootFrom(boot)
	for _, device := range target {
		if r.now.index(device.Name) < 0 {
			for _, member := range device.On {
				if cache := target.get(member); cache.Filesystem.Type == model.BcacheCache {
					r.fill(cache)
				}
			}
			r.create(device)
		}
	}
	for _, device := range target {
		r.fill(device)
	}
	return true
}

// standing returns the devices that can stay.
func (r *storageDiff) standing(target stack) stack {
	// Partitions can only be added at the end, so those after one that goes must go too.
	cut := map[string]bool{}
	return r.now.without(func(device model.Device) bool {
		want := target.get(device.Name)
		differs := !sameDevice(device, want) || r.exact && device.Bootable != want.Bootable
		if device.Kind == model.KindOther {
			// Its members may have swapped roles.
			differs = differs || slices.ContainsFunc(device.On, func(name string) bool { return r.now.get(name).Filesystem.Type != target.get(name).Filesystem.Type })
		}
		if device.Kind == model.KindPartition {
			differs = differs || cut[device.On[0]]
			cut[device.On[0]] = differs
		}
		return differs && !isDisk(device)
	})
}

func (r *storageDiff) takeDown(stale stack) {
	for _, device := range slices.Backward(stale) {
		if device.Filesystem.Type == model.BcacheCache {
			r.unformat(device)
		}
		r.do(model.Change{Op: model.OpDeleteDevice, Device: device, What: "delete " + string(device.Kind) + " " + model.ShownName(device.Name), Old: deviceText(device)})
	}
}

// vacate frees the devices and mount points that the target needs for something else.
func (r *storageDiff) vacate(target stack) {
	for _, device := range r.now {
		have, want := device.Filesystem, target.get(device.Name).Filesystem
		if have.Type != want.Type && (inBcache(have) || inBcache(want)) {
			want = model.Filesystem{} // MAAS goes to or from these only by way of an empty device.
		}
		// Formatting drops a mount by itself, and mounting moves it.
		replaced := want.Type != "" && (want.Type != have.Type || want.Mount != "")
		if have.Mount != "" && have.Mount != want.Mount && (!replaced || mountedAt(target.mounts()...)(device)) {
			r.do(model.Change{Op: model.OpUnmount, Device: device, What: "unmount " + device.Name, Old: filesystemText(have)})
		}
		if have.Type != "" && want.Type == "" {
			r.unformat(device)
		}
	}
}

func (r *storageDiff) unformat(device model.Device) {
	r.do(model.Change{Op: model.OpUnformat, Device: device, What: "unformat " + device.Name, Old: device.Filesystem.Type})
}

func (r *storageDiff) create(device model.Device) {
	device.Filesystem = model.Filesystem{}
	rest := device.IsPiece() && device.Size == r.now.free(r.m, device.On[0])
	r.do(model.Change{Op: model.OpCreateDevice, Device: device, Rest: rest, What: "create " + string(device.Kind) + " " + model.ShownName(device.Name), New: deviceText(device)})
}

func (r *storageDiff) fill(device model.Device) {
	have, want := r.now.get(device.Name).Filesystem, device.Filesystem
	if want.Type == "" {
		return
	}
	if have.Type != want.Type || (r.exact || want.Label != "") && have.Label != want.Label {
		change := model.Change{Op: model.OpFormat, Device: device, What: "format " + device.Name, Old: filesystemText(have), New: want.Type}
		if want.Label != "" {
			change.New += " labelled " + want.Label
		}
		r.do(change)
		have = model.Filesystem{}
	}
	if want.Mount != "" && !sameMount(have, want) {
		change := model.Change{Op: model.OpMount, Device: device, What: "mount " + device.Name, New: filesystemText(want)}
		if have.Mount != "" {
			change.Old = filesystemText(have)
		}
		r.do(change)
	}
}
