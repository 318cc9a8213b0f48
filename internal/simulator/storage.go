package simulator

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	alignment     = 4 << 20 // of partitions, and the size of an LVM extent
	tableOverhead = 5 << 20
	raidOverhead  = 128 << 10
)

// storage is a machine's disks and what is built on them.
type storage struct {
	devices  []*device // physical, then virtual
	bootDisk *device   // nil unless somebody chose one
	groups   []*group
	special  []*filesystem
	// kept is how the file systems were at allocation: changes made since are lost on release.
	kept        map[*device]*filesystem
	keptSpecial []*filesystem
}

// device is a physical disk, a partition or the virtual device of a group.
type device struct {
	id            int
	name          string // empty for a partition
	size          int64
	uuid          uuid
	tags          []string
	model, serial string
	disk          *device // what a partition is on
	from          *group  // what a virtual device is made by
	partitions    []*device
	bootable      bool
	number        int  // of a partition whose number is not its position
	legacy        bool // room and a partition number are kept for a BIOS boot loader
	fs            *filesystem
}

// filesystem is never changed once a device has it, so that it can be kept.
type filesystem struct {
	fstype              string
	label               *string
	uuid                uuid
	mountPoint, options string
	mountedByHand       bool   // MAAS then shows no options as "", not null
	group               *group // set if the device is a member of one
}

// group is a RAID, a volume group, a bcache or a cache set.
type group struct {
	id               int
	kind             groupKind
	name             string
	uuid             uuid
	level, cacheMode string
	cacheSet         *group
	members, spares  []*device
}

func align(size int64) int64 { return max(size, 0) / alignment * alignment }

func (d *device) fullName() string {
	switch {
	case d.disk != nil:
		number := slices.Index(d.disk.partitions, d) + 1
		if d.legacy {
			number++
		}
		return fmt.Sprintf("%s-part%d", d.disk.fullName(), cmp.Or(d.number, number))
	case d.from != nil && d.from.kind == volumeGroups:
		return d.from.name + "-" + d.name
	}
	return d.name
}

func (d *device) free() bool     { return d.fs == nil && len(d.partitions) == 0 }
func (d *device) physical() bool { return d.disk == nil && d.from == nil }

// groupOf returns a group that the device or one of its partitions belongs to.
func (d *device) groupOf() *group {
	for _, part := range append([]*device{d}, d.partitions...) {
		if part.fs != nil && part.fs.group != nil {
			return part.fs.group
		}
	}
	return nil
}

func totalSize(devices []*device) (size int64) {
	for _, d := range devices {
		size += d.size
	}
	return size
}

func (d *device) overhead() int64 {
	if d.legacy {
		return tableOverhead + 1<<20
	}
	return tableOverhead
}

func (d *device) available() int64 {
	if d.fs != nil {
		return 0
	}
	return align(d.size - d.overhead() - totalSize(d.partitions))
}

func (fs *filesystem) usedFor() string {
	switch {
	case fs.fstype == "raid":
		return "Active " + fs.group.level + " device for " + fs.group.name
	case fs.fstype == "raid-spare":
		return "Spare " + fs.group.level + " device for " + fs.group.name
	case fs.fstype == "lvm-pv":
		return "LVM volume for " + fs.group.name
	case fs.fstype == "bcache-cache":
		return "Cache device for " + fs.group.name
	case fs.fstype == "bcache-backing":
		return "Backing device for " + fs.group.name
	case fs.fstype == "vmfs6" && fs.group != nil:
		return "VMFS extent for " + fs.group.name
	case fs.mountPoint == "":
		return "Unmounted " + fs.fstype + " formatted filesystem"
	}
	return fs.fstype + " formatted filesystem mounted at " + fs.mountPoint
}

func (s *storage) allDevices() []*device {
	var all []*device
	for _, d := range s.devices {
		all = append(append(all, d), d.partitions...)
	}
	return all
}

func (s *storage) bootDevice() *device {
	return cmp.Or(s.bootDisk, find(s.devices, (*device).physical))
}

func findDevice(devices []*device, ref string) *device {
	return find(devices, func(d *device) bool { return refersTo(ref, d.id, d.fullName()) })
}

func (s *storage) isMounted(mountPoint string) bool {
	return slices.ContainsFunc(s.allDevices(), func(d *device) bool { return d.fs != nil && d.fs.mountPoint == mountPoint }) ||
		slices.ContainsFunc(s.special, func(fs *filesystem) bool { return fs.mountPoint == mountPoint })
}

func (s *storage) keepFilesystems() {
	s.kept, s.keptSpecial = map[*device]*filesystem{}, slices.Clone(s.special)
	for _, d := range s.allDevices() {
		s.kept[d] = d.fs
	}
}

func (s *storage) dropAcquiredFilesystems() {
	if s.kept != nil {
		for d, fs := range s.kept {
			d.fs = fs
		}
		s.special, s.kept, s.keptSpecial = s.keptSpecial, nil, nil
	}
}

// resetDiskTags leaves each disk the tags that commissioning gives it.
func (mc *machine) resetDiskTags() {
	for _, disk := range mc.server.Disks {
		if d := find(mc.devices, func(d *device) bool { return d.serial == disk.Serial }); d != nil {
			d.tags = slices.Clone(disk.Tags)
		}
	}
}

func (s *storage) clearStorage() {
	*s = storage{devices: filter(s.devices, (*device).physical), bootDisk: s.bootDisk}
	for _, d := range s.devices {
		d.partitions, d.fs = nil, nil
	}
}

// scanStorage makes the disks what commissioning found, with the flat layout. Known disks keep their ids and tags.
func (m *MAAS) scanStorage(mc *machine) {
	mc.clearStorage()
	known := mc.devices
	mc.devices = each(mc.server.Disks, func(disk Disk) *device {
		if d := find(known, func(d *device) bool { return d.serial == disk.Serial }); d != nil {
			return d
		}
		return &device{
			id: m.nextID("device"), name: disk.Name, size: disk.Size, tags: slices.Clone(disk.Tags), model: disk.Model, serial: disk.Serial,
		}
	})
	for _, d := range mc.devices {
		d.legacy = !mc.uefi
	}
	if boot := mc.bootDevice(); boot.available() >= efiSize+alignment {
		m.buildLayout(mc, layout{name: "flat", root: boot})
	}
}

// addPartition takes the rest of the disk if size is 0. The caller has checked that it fits.
func (m *MAAS) addPartition(d *device, size int64, bootable bool) *device {
	p := &device{id: m.nextID("partition"), size: align(cmp.Or(size, d.available())), uuid: m.newUUID(), disk: d, bootable: bootable, legacy: d.legacy}
	d.partitions = append(d.partitions, p)
	return p
}

func (m *MAAS) format(d *device, fstype, label, mountPoint string) {
	d.fs = &filesystem{fstype: fstype, label: &label, uuid: m.newUUID(), mountPoint: mountPoint}
}

// parseSize reads bytes, a number with a decimal suffix, or a percentage of whole.
func parseSize(text string, whole int64) (int64, bool) {
	text, unit := strings.ToUpper(strings.TrimSpace(text)), 1.0
	for suffix, factor := range map[string]float64{"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "%": float64(whole) / 100} {
		if strings.HasSuffix(text, suffix) {
			unit = factor
		}
	}
	if unit != 1 {
		text = text[:len(text)-1]
	}
	n, err := strconv.ParseFloat(text, 64)
	return int64(n * unit), err == nil && n >= 0 && n*unit < 1<<62
}
