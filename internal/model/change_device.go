package model

import (
	"iter"
	"slices"
	"strconv"
	"strings"
)

// DeviceKind is a kind of Device.
type DeviceKind string

// The kinds of Device.
const (
	KindDisk      DeviceKind = "disk"
	KindPartition DeviceKind = "partition"
	KindRAID      DeviceKind = "RAID"
	KindGroup     DeviceKind = "volume group"
	KindVolume    DeviceKind = "volume"
	// KindOther is a bcache or a datastore. A bcache is On every cache device, since a machine does not show which is whose.
	KindOther DeviceKind = "device"
)

// Device is one piece of storage, in the one shape that changes and baselines use for all kinds.
type Device struct {
	Kind DeviceKind `json:"kind"`
	// Name is MAAS's, but see PartitionName and GroupName.
	Name string `json:"name"`
	// On names what the device is built on.
	On         []string   `json:"on,omitempty"`
	Spares     []string   `json:"spares,omitempty"`
	Level      string     `json:"level,omitempty"`
	Size       int64      `json:"size,omitempty"`
	Bootable   bool       `json:"bootable,omitempty"`
	Filesystem Filesystem `json:"filesystem,omitzero"`
	// Bcache is known only of one that a set describes.
	Bcache Bcache `json:"-"`
}

// Bcache is what it takes to make one.
type Bcache struct{ Backing, Cache, Mode string }

// IsPiece says that the device is cut from another, and so has a size of its own choosing.
func (d Device) IsPiece() bool { return d.Kind == KindPartition || d.Kind == KindVolume }

// OwnName is the name that MAAS stores, which no two devices may share. A volume's lacks its group's.
func (d Device) OwnName() string {
	if d.Kind == KindVolume {
		return strings.TrimPrefix(d.Name, ShownName(d.On[0])+"-")
	}
	return d.Name
}

// PartitionName names a partition by its position, counted from 1 in the order
// of making. MAAS's own number depends on the boot method and cannot be foretold.
func PartitionName(device string, position int) string {
	return device + "-part" + strconv.Itoa(position)
}

// GroupName names a volume group apart from the block devices, whose names it may share.
func GroupName(name string) string { return name + "/" }

// ShownName is a Device's name as MAAS and people know it.
func ShownName(name string) string { return strings.TrimSuffix(name, GroupName("")) }

// PartitionsByPosition yields the partitions in the order of making, each under its PartitionName.
func (d BlockDevice) PartitionsByPosition() iter.Seq2[string, Partition] {
	return func(yield func(string, Partition) bool) {
		byID := slices.SortedStableFunc(slices.Values(d.Partitions), func(a, b Partition) int { return a.ID - b.ID })
		for i, partition := range byID {
			if !yield(PartitionName(d.Name, i+1), partition) {
				return
			}
		}
	}
}
