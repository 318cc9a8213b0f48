package changes

import (
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// MAAS's sizes.
const (
	// alignment is the unit of partitions and of LVM extents.
	alignment      = 4 * mib
	tableOverhead  = 5 * mib
	raidSuperblock = 128 << 10
)

func roundDown(size int64) int64 { return max(0, size-size%alignment) }

// free is the room for one more partition or volume on a device.
func (s stack) free(m *model.Machine, name string) int64 {
	var room int64
	if device := s.get(name); device.Kind == model.KindGroup {
		for _, member := range device.On {
			room += s.get(member).Size - alignment
		}
	} else {
		room = device.Size - tableOverhead
		switch arch, _, _ := strings.Cut(m.Architecture, "/"); {
		case arch == "ppc64el":
			room -= 8 * mib
		case arch == "amd64" && m.BootMethod != "uefi":
			room -= mib
		}
	}
	for _, piece := range s.pieces(name) {
		room -= piece.Size
	}
	return roundDown(room)
}

// pieces lists a device's partitions, or a group's volumes.
func (s stack) pieces(name string) stack {
	return where(s, func(device model.Device) bool {
		return device.IsPiece() && device.On[0] == name
	})
}

// builder lays out devices as MAAS would, and keeps the first that does not fit as its error.
type builder struct {
	m *model.Machine
	stack
	err *api.Error
}

// sizeOn reads the size of a piece of a device. A percentage is of the room on that when it is empty.
func (b *builder) sizeOn(name string, size api.Scalar) int64 {
	empty := b.without(func(device model.Device) bool { return device.IsPiece() && device.On[0] == name })
	bytes, _ := parseShare(string(size), empty.free(b.m, name))
	return bytes
}

// cut adds a partition or volume. Size 0 takes the rest.
func (b *builder) cut(field string, device model.Device, size int64) string {
	room := b.free(b.m, device.On[0])
	if device.Size = roundDown(size); size == 0 {
		device.Size = room
	}
	if b.err == nil && (device.Size > room || device.Size == 0) {
		b.err = mismatch(field, "the %s %s needs %s, but %s has only %s left; %s",
			device.Kind, device.Name, sizeText(max(size, alignment)), model.ShownName(device.On[0]), sizeText(room), diskInventory(b.m))
	}
	b.stack = append(b.stack, device)
	return device.Name
}

func (b *builder) partition(field, disk string, size int64, fs model.Filesystem) string {
	return b.cut(field, model.Device{
		Kind: model.KindPartition, Name: model.PartitionName(disk, len(b.pieces(disk))+1), On: []string{disk},
		Bootable: fs.Mount == efiMount || fs.Mount == "/boot", Filesystem: fs,
	}, size)
}

func (b *builder) group(name string, members []string) {
	b.stack = append(b.stack, model.Device{Kind: model.KindGroup, Name: model.GroupName(name), On: sorted(members)})
}

func (b *builder) volume(field, group, name string, size int64, fs model.Filesystem) {
	b.cut(field, model.Device{Kind: model.KindVolume, Name: group + "-" + name, On: []string{model.GroupName(group)}, Filesystem: fs}, size)
}

func (b *builder) raid(name, level string, members, spares []string, fs model.Filesystem) {
	raid := model.Device{Kind: model.KindRAID, Name: name, Level: level, On: sorted(members), Spares: sorted(spares), Filesystem: fs}
	sizes := each(beneath(raid), func(name string) int64 { return b.get(name).Size })
	smallest, active := slices.Min(sizes), int64(len(members))
	switch level {
	case "raid-0":
		for _, size := range sizes {
			raid.Size += size - raidSuperblock
		}
	case "raid-1":
		raid.Size = smallest - raidSuperblock
	case "raid-5":
		raid.Size = smallest*(active-1) - raidSuperblock
	case "raid-6":
		raid.Size = smallest*(active-2) - raidSuperblock
	case "raid-10":
		raid.Size = smallest*active/2 - raidSuperblock
	}
	b.stack = append(b.stack, raid)
}

func (b *builder) format(name string, fs model.Filesystem) { b.stack[b.index(name)].Filesystem = fs }
