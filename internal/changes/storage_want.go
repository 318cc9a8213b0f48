package changes

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// layoutDraft works out the storage that a machine should end up with.
type layoutDraft struct {
	m    *model.Machine
	want api.Storage
	now  stack
	// picks holds MAAS's name for the disk of each entry.
	picks []string
	// members holds the names that RAIDs and volume groups are built on.
	members []string
	mounts  []string
	boot    string
}

func planStorage(m *model.Machine, want *api.Storage) ([]model.Change, *api.Error) {
	if want == nil {
		return nil, nil
	}
	s := newSketch(m, *want)
	var err *api.Error
	if s.picks, err = pickDisks(m, s.want.Disks, func(int, string) bool { return true }); err != nil {
		return nil, err
	}
	s.chooseBoot()
	r := newStorageDiff(m)
	if s.want.Layout == "" || s.want.Layout == blank {
		err = s.byHand(r)
	} else {
		err = s.onLayout(r)
	}
	if err != nil {
		return nil, err
	}
	for entry, disk := range s.picks {
		r.tagDisk(disk, s.want.Disks[entry].Tags)
	}
	return r.finish(), nil
}

func newSketch(m *model.Machine, want api.Storage) *layoutDraft {
	s := &layoutDraft{m: m, want: want, now: stackOf(m), boot: bootDisk(m)}
	var named []string
	for _, disk := range want.Disks {
		named, s.mounts = append(named, disk.Name), append(s.mounts, filesystem(disk.Filesystem).Mount)
		for _, partition := range disk.Partitions {
			named, s.mounts = append(named, partition.Name), append(s.mounts, filesystem(partition.Filesystem).Mount)
		}
	}
	for _, raid := range want.RAIDs {
		named, s.mounts = append(named, raid.Name), append(s.mounts, filesystem(raid.Filesystem).Mount)
		s.members = slices.Concat(s.members, raid.Devices, raid.Spares)
	}
	for _, entry := range want.Bcaches {
		named, s.mounts = append(named, entry.Name), append(s.mounts, filesystem(entry.Filesystem).Mount)
		s.members = append(s.members, entry.BackingDevice, entry.CacheDevice)
	}
	for _, group := range want.VolumeGroups {
		s.members = append(s.members, group.Devices...)
		for _, volume := range group.Volumes {
			s.mounts = append(s.mounts, filesystem(volume.Filesystem).Mount)
		}
	}
	// A member may be one of the machine's disks that has no entry.
	s.want.Disks = slices.Clone(want.Disks)
	for _, name := range s.members {
		isMatched := slices.ContainsFunc(want.Disks, func(disk api.Disk) bool { return diskLabel(disk) == name })
		if !slices.Contains(named, name) && !isMatched && isDisk(s.now.get(name)) {
			s.want.Disks, named = append(s.want.Disks, api.Disk{Name: name}), append(named, name)
		}
	}
	return s
}

func diskLabel(disk api.Disk) string { return cmp.Or(disk.Name, diskMatch(disk).Name) }

func filled(disk api.Disk) bool { return disk.FS != "" || len(disk.Partitions) > 0 }

// described says that an entry says what is on its disk, and does not only pick it.
func (s *layoutDraft) described(entry int) bool {
	disk := s.want.Disks[entry]
	return filled(disk) || slices.Contains(s.members, diskLabel(disk))
}

func filesystem(want api.Filesystem) model.Filesystem {
	fs := model.Filesystem{Type: want.FS, Label: strings.TrimSpace(want.Label), MountOptions: strings.TrimSpace(want.MountOptions)}
	if want.FS == swap {
		fs.Mount = swapMount
	} else if want.Mount != "" {
		fs.Mount = path.Clean(strings.TrimSpace(want.Mount))
	}
	return fs
}

// chooseBoot takes the disk that is marked, or else the one with the EFI partition.
func (s *layoutDraft) chooseBoot() {
	entry := slices.IndexFunc(s.want.Disks, func(disk api.Disk) bool { return disk.Boot })
	if entry < 0 {
		entry = slices.IndexFunc(s.want.Disks, func(disk api.Disk) bool {
			return slices.ContainsFunc(disk.Partitions, func(partition api.Partition) bool { return filesystem(partition.Filesystem).Mount == efiMount })
		})
	}
	if entry < 0 {
		return
	}
	s.boot = s.picks[entry]
	// A new boot disk is of no use while the system stays on the old one.
	if s.want.Layout == "" && !s.described(entry) && !overlap(s.mounts, systemMounts) && !slices.Contains(s.now.holding(mountedAt(systemMounts...)), s.boot) {
		s.want.Layout = flat
		if roots := where(s.now, mountedAt("/")); len(roots) > 0 && roots[0].Kind == model.KindVolume {
			s.want.Layout = lvm
		}
	}
}

// avoid picks again so that no loose rule takes one of the system's disks for something else.
func (s *layoutDraft) avoid(system []string) (err *api.Error) {
	before := s.picks
	s.picks, err = pickDisks(s.m, s.want.Disks, func(entry int, disk string) bool {
		want := s.want.Disks[entry]
		inLayout := slices.Contains(slices.Collect(maps.Values(s.want.LayoutOptions)), api.Scalar(want.Name))
		forData := s.described(entry) || len(want.Tags) > 0 && !inLayout
		if match := diskMatch(want); want.Boot || !forData || match.Name != "" || match.Serial != "" || match.IDPath != "" {
			return disk == before[entry]
		}
		return !slices.Contains(system, disk)
	})
	return err
}

// scope lists the disks whose content is described.
func (s *layoutDraft) scope() []string {
	var disks []string
	for entry, disk := range s.picks {
		if s.described(entry) {
			disks = append(disks, disk)
		}
	}
	return disks
}

// byHand builds what is described, on blank disks or beside what the other disks hold.
func (s *layoutDraft) byHand(r *storageDiff) *api.Error {
	if s.want.Layout == "" && !overlap(s.mounts, systemMounts) {
		if err := s.avoid(s.now.holding(mountedAt(systemMounts...))); err != nil {
			return err
		}
	}
	scope := s.now.bare().names()
	if s.want.Layout == "" {
		moved := where(systemMounts, func(point string) bool { return slices.Contains(s.mounts, point) })
		scope = append(s.scope(), s.now.holding(mountedAt(moved...))...)
	}
	return s.build(r, scope)
}

// onLayout applies one of MAAS's layouts unless it is in place, and builds what is described on the other disks.
func (s *layoutDraft) onLayout(r *storageDiff) *api.Error {
	l := layout{name: s.want.Layout, boot: s.boot, options: map[string]string{}}
	for _, option := range keys(s.want.LayoutOptions) {
		value := string(s.want.LayoutOptions[option])
		if strings.HasSuffix(option, "_device") {
			disk := s.findDisk(value)
			if disk == "" {
				return mismatch("storage.layout_options."+option, "%s has no disk %s; %s", s.m.Hostname, value, diskInventory(s.m))
			}
			value = disk
		}
		l.options[option] = value
	}
	change, err := l.change(s.m, s.now)
	if err != nil {
		return err
	}
	if !foreseeable(s.want) {
		change.Once, change.Result = true, nil
		r.bootForLayout(s.boot)
		r.do(change)
		return nil
	}
	result := stack(change.Result)
	system := result.holding(inUse)
	if err := s.avoid(system); err != nil {
		return err
	}
	for entry, disk := range s.picks {
		if s.described(entry) && slices.Contains(system, disk) {
			return mismatch(item("storage.disks", entry), "layout %s needs %s for itself; to describe that disk, use layout blank", l.name, disk)
		}
	}
	if overlap(where(s.mounts, func(point string) bool { return point != "" }), result.mounts()) {
		return invalid("storage.layout", "layout %s mounts the system itself; to describe /, /boot or /boot/efi, use layout blank", l.name)
	}
	r.bootForLayout(s.boot)
	mine, rest := s.now.split(s.scope())
	if !alike(rest, result) || slices.ContainsFunc(mine, layoutOnly) {
		r.do(change)
	}
	return s.build(r, s.scope())
}

// findDisk takes an entry's name, or MAAS's name or id for a disk.
func (s *layoutDraft) findDisk(name string) string {
	if entry := slices.IndexFunc(s.want.Disks, func(disk api.Disk) bool { return disk.Name == name }); entry >= 0 {
		return s.picks[entry]
	}
	for _, disk := range physicalDisks(s.m) {
		if disk.Name == name || strconv.Itoa(disk.ID) == name {
			return disk.Name
		}
	}
	return ""
}

// build makes the disks in scope hold what is described and nothing else.
func (s *layoutDraft) build(r *storageDiff, scope []string) *api.Error {
	all, err := s.describe()
	if err != nil {
		return err
	}
	described, _ := all.split(scope)
	_, rest := r.now.split(scope)
	others := rest.without(func(device model.Device) bool { return described.index(device.Name) >= 0 })
	if s.want.Layout != "" && len(others) < len(rest) {
		return invalid("storage", "a RAID or volume group has a name that layout %s uses itself", s.want.Layout)
	}
	for i, device := range others {
		if mountedAt(described.mounts()...)(device) {
			others[i].Filesystem.Mount, others[i].Filesystem.MountOptions = "", ""
		}
	}
	target := slices.Concat(others, described)
	if twins := target.twins(); len(twins) > 0 {
		return mismatch("storage", "two devices would be called %s, which MAAS refuses even in different volume groups; %s has %s", twins[0].OwnName(), s.m.Hostname, s.now.summary())
	}
	if s.boot != r.boot && target.usesWhole(s.boot) {
		return mismatch("storage.disks", "%s is in use as a whole, so it cannot be the boot disk; give it partitions, or use layout blank", s.boot)
	}
	if cutsBcache(r.now, others, described) || !r.reach(target, s.boot, scope) {
		return at("storage", model.Hinted(api.CodeHardwareMismatch, "give a layout, such as blank",
			"the disks are part of a bcache or datastore, which cannot be removed alone; %s has %s", s.m.Hostname, s.now.summary()))
	}
	r.setCaches(described)
	return nil
}
