package changes

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/maas-agent/maas-agent/api"
)

// raidMinimum is the fewest active devices that MAAS takes for each level.
var raidMinimum = map[string]int{"raid-0": 2, "raid-1": 2, "raid-5": 3, "raid-6": 4, "raid-10": 3}

// raidLevel spells a level as MAAS does.
func raidLevel(level api.Scalar) string {
	return "raid-" + strings.TrimPrefix(strings.TrimPrefix(string(level), "raid"), "-")
}

// storageChecker also remembers what may appear only once in a layout.
type storageChecker struct {
	*checker
	names, volumes, mounts map[string]bool
	// used holds the devices that are partitioned, formatted or part of something.
	used map[string]bool
}

func (c *checker) storage(want api.Storage) {
	c.layout(want)
	c.short("storage.disks", len(want.Disks))
	c.short("storage.raids", len(want.RAIDs))
	c.short("storage.bcaches", len(want.Bcaches))
	c.short("storage.volume_groups", len(want.VolumeGroups))
	s := storageChecker{c, map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}}
	hasBoot := false
	for i, disk := range want.Disks {
		field := item("storage.disks", i)
		s.disk(field, disk)
		c.failIf(disk.Boot && hasBoot, field+".boot", "only one disk can be the boot disk")
		hasBoot = hasBoot || disk.Boot
	}
	for i, raid := range want.RAIDs {
		s.raid(item("storage.raids", i), raid)
	}
	s.bcaches(want.Bcaches)
	for i, group := range want.VolumeGroups {
		s.group(item("storage.volume_groups", i), group)
	}
}

func (c *checker) layout(want api.Storage) {
	c.oneOf("storage.layout", want.Layout, blank, flat, lvm, bcache, vmfs6, vmfs7, custom)
	if c.template(want.Layout) || want.Layout == "" && !c.final {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(want.LayoutOptions)) {
		field, value := fmt.Sprintf("storage.layout_options.%.40s", name), string(want.LayoutOptions[name])
		known := layoutOptions[want.Layout]
		c.failIf(len(known) == 0, field, "options need layout flat, lvm, bcache, vmfs6 or vmfs7")
		c.oneOf(field, name, known...)
		switch {
		case name == "cache_mode":
			c.oneOf(field, value, cacheModes...)
		case name == "cache_no_part":
			c.oneOf(field, value, "true", "false")
		case strings.HasSuffix(name, "_size") && !c.template(value):
			_, err := parseShare(value, gib)
			c.failIf(err != nil, field, "%v", err)
		case !strings.HasSuffix(name, "_size"):
			c.needed(field, value, deviceForm)
		}
	}
	builds := len(want.RAIDs)+len(want.Bcaches)+len(want.VolumeGroups) > 0 || slices.ContainsFunc(want.Disks, filled)
	c.failIf(builds && !foreseeable(want), "storage.layout", "nothing can be built on top of layout custom, vmfs6 or vmfs7, or of bcache with options; disks may only be picked")
	c.failIf(want.Layout == bcache && len(want.Bcaches) > 0, "storage.bcaches", "layout bcache makes its own; to describe bcaches, use another layout")
}

// size returns 0 for a size that is left out or cannot be read yet.
func (c *checker) size(field string, text api.Scalar) int64 {
	if !c.given(string(text)) {
		return 0
	}
	size, err := ParseSize(string(text))
	c.failIf(err != nil, field, "%v", err)
	c.failIf(size < alignment, field, "%s is less than the smallest size, 4MiB; a number with no unit counts bytes", text)
	return size
}

// piece checks a partition or a volume.
func (s storageChecker) piece(field string, size api.Scalar, last bool) {
	if isShare(size) && s.given(string(size)) {
		_, err := parseShare(string(size), gib)
		s.failIf(err != nil, field+".size", "%v", err)
	} else {
		s.size(field+".size", size)
	}
	s.failIf(size == "" && !last, field+".size", "only the last may leave out its size and take the rest")
}

func (s storageChecker) device(field, name string, fs api.Filesystem) {
	s.name(field+".name", name, deviceForm)
	s.once(s.names, field+".name", name, "two devices are called %s")
	s.oneOf(field+".fs", fs.FS, "ext4", "xfs", "btrfs", "fat32", "vfat", "swap", "ext2", "zfsroot")
	s.failIf(fs.Mount != "" && fs.FS == "", field+".fs", "mount needs fs")
	s.label(field, fs)
	s.failIf(fs.MountOptions != "" && fs.Mount == "" && fs.FS != swap && !s.template(fs.FS), field+".mount", "mount_options needs mount")
	if s.given(fs.Mount) && !s.template(fs.FS) {
		s.failIf(fs.FS == swap && fs.Mount != swapMount, field+".mount", "swap has no mount point")
		if fs.FS != swap {
			s.failIf(!path.IsAbs(fs.Mount), field+".mount", "%.80q is not an absolute path", fs.Mount)
			s.once(s.mounts, field+".mount", path.Clean(fs.Mount), "two devices are mounted at %.80s")
		}
	}
	if fs.FS != "" {
		s.used[name] = true
	}
}

// longestLabel is in bytes. MAAS takes a longer label, and the deployment then fails or cuts it short.
var longestLabel = map[string]int{"ext2": 16, "ext4": 16, "xfs": 12, "fat32": 11, "vfat": 11, swap: 15}

func (s storageChecker) label(field string, fs api.Filesystem) {
	s.failIf(fs.Label != "" && fs.FS == "", field+".fs", "label needs fs")
	if most := cmp.Or(longestLabel[fs.FS], 255); s.given(fs.Label) {
		s.failIf(len(strings.TrimSpace(fs.Label)) > most, field+".label", "a label on %s has at most %d bytes", fs.FS, most)
		s.failIf(strings.ContainsFunc(fs.Label, unicode.IsControl), field+".label", "a label cannot hold control characters")
	}
}

func (s storageChecker) disk(field string, disk api.Disk) {
	s.device(field, disk.Name, disk.Filesystem)
	s.deviceTags(field+".tags", disk.Tags)
	s.failIf(disk.Name == "" && disk.Match == nil, field+".name", "a disk needs a name or a match")
	s.failIf(disk.FS != "" && len(disk.Partitions) > 0, field+".fs", "a disk has either partitions or a file system")
	if match := disk.Match; match != nil {
		s.oneOf(field+".match.pick", match.Pick, "smallest", "largest")
		low, high := s.size(field+".match.min_size", match.MinSize), s.size(field+".match.max_size", match.MaxSize)
		s.failIf(high != 0 && high < low, field+".match.max_size", "max_size is less than min_size")
	}
	s.short(field+".partitions", len(disk.Partitions))
	for i, partition := range disk.Partitions {
		s.used[disk.Name] = true
		s.device(item(field+".partitions", i), partition.Name, partition.Filesystem)
		s.piece(item(field+".partitions", i), partition.Size, i == len(disk.Partitions)-1)
	}
}

func (s storageChecker) members(field string, names []string) {
	s.short(field, len(names))
	for i, name := range names {
		s.needed(item(field, i), name, deviceForm)
		s.once(s.used, item(field, i), name, "%s is already partitioned, formatted or part of something else")
	}
}

func (s storageChecker) raid(field string, raid api.RAID) {
	s.needed(field+".name", raid.Name, deviceForm)
	s.device(field, raid.Name, raid.Filesystem)
	if !s.template(string(raid.Level)) {
		level := raidLevel(raid.Level)
		fewest, known := raidMinimum[level]
		s.failIf(!known, field+".level", "the level must be 0, 1, 5, 6 or 10")
		s.failIf(len(raid.Devices) < fewest, field+".devices", "%s needs at least %d devices", level, fewest)
		s.failIf(level == "raid-0" && len(raid.Spares) > 0, field+".spares", "raid-0 can have no spares")
	}
	s.members(field+".devices", raid.Devices)
	s.members(field+".spares", raid.Spares)
}

func (s storageChecker) group(field string, group api.VolumeGroup) {
	s.needed(field+".name", group.Name, deviceForm)
	s.device(field, group.Name, api.Filesystem{})
	s.failIf(len(group.Devices) == 0, field+".devices", "a volume group needs devices")
	s.members(field+".devices", group.Devices)
	s.short(field+".volumes", len(group.Volumes))
	for i, volume := range group.Volumes {
		field := item(field+".volumes", i)
		s.needed(field+".name", volume.Name, deviceForm)
		s.once(s.volumes, field+".name", volume.Name, "two volumes are called %s, which MAAS refuses even in different groups")
		s.device(field, "", volume.Filesystem)
		s.piece(field, volume.Size, i == len(group.Volumes)-1)
	}
}
