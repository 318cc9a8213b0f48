package model

// Storage is a machine's disks and what is built on them. Devices refer to each
// other by MAAS's names: sda, sda-part1, md0, vg0-data.
type Storage struct {
	// Devices holds the physical disks, then the virtual ones: RAIDs, logical volumes and bcaches.
	Devices      []BlockDevice `json:"devices,omitempty"`
	RAIDs        []RAID        `json:"raids,omitempty"`
	VolumeGroups []VolumeGroup `json:"volume_groups,omitempty"`
	Bcaches      int           `json:"bcaches,omitempty"`
	// Backing names the device behind each bcache.
	Backing map[string]string `json:"backing,omitempty"`
}

// BlockDevice is a physical or virtual disk. Sizes are in bytes.
type BlockDevice struct {
	ID         int         `json:"id"`
	Name       string      `json:"name"`
	Virtual    bool        `json:"virtual,omitempty"`
	Boot       bool        `json:"boot,omitempty"`
	Size       int64       `json:"size"`
	Serial     string      `json:"serial,omitempty"`
	IDPath     string      `json:"id_path,omitempty"`
	Model      string      `json:"model,omitempty"`
	Tags       []string    `json:"tags,omitempty"`
	Filesystem Filesystem  `json:"filesystem,omitzero"`
	Partitions []Partition `json:"partitions,omitempty"`
}

// Partition is part of a block device.
type Partition struct {
	ID         int        `json:"id"`
	Name       string     `json:"name"`
	Size       int64      `json:"size"`
	Bootable   bool       `json:"bootable,omitempty"`
	Tags       []string   `json:"tags,omitempty"`
	Filesystem Filesystem `json:"filesystem,omitzero"`
}

// Filesystem is a device's format. MAAS also uses it for membership: raid, lvm-pv and the like.
type Filesystem struct {
	Type         string `json:"type"`
	Label        string `json:"label,omitempty"`
	Mount        string `json:"mount,omitempty"`
	MountOptions string `json:"mount_options,omitempty"`
}

// The Filesystem types of a bcache's members.
const (
	BcacheBacking = "bcache-backing"
	BcacheCache   = "bcache-cache"
)

// RAID is a software RAID. Its own device is in Storage.Devices under the same name.
type RAID struct {
	ID   int    `json:"id"`
	Name string `json:"name"`
	// Level is spelt as MAAS does: raid-1.
	Level   string   `json:"level"`
	Devices []string `json:"devices,omitempty"`
	Spares  []string `json:"spares,omitempty"`
}

// VolumeGroup is an LVM volume group. Its volumes are in Storage.Devices.
type VolumeGroup struct {
	ID      int      `json:"id"`
	Name    string   `json:"name"`
	Devices []string `json:"devices,omitempty"`
	Volumes []string `json:"volumes,omitempty"`
}
