package api

// Set says what a machine should be. Its strings are Go templates.
type Set struct {
	// Hostname has up to 63 letters, digits and inner hyphens.
	Hostname string `json:"hostname,omitempty"`
	// Domain is a DNS domain that MAAS has.
	Domain string `json:"domain,omitempty"`
	// Pool is a resource pool, which is created if it is missing.
	Pool string `json:"pool,omitempty"`
	// Zone is an availability zone that MAAS has.
	Zone string `json:"zone,omitempty"`
	// Description is free text. An empty one clears it.
	Description *string `json:"description,omitempty"`
	// Tags are added, and created where missing.
	Tags []string `json:"tags,omitempty"`
	// RemoveTags are taken off the machine.
	RemoveTags []string `json:"remove_tags,omitempty"`
	// Annotations need a machine that has an owner. An empty value removes one.
	Annotations map[string]string `json:"annotations,omitempty"`
	// KernelOpts are added to the kernel's command line at deployment, through a tag that the agent makes. An empty one removes them.
	KernelOpts *string `json:"kernel_opts,omitempty"`
	// Interfaces may come in any order. Those that are not named stay, unless they are in the way.
	Interfaces []Interface `json:"interfaces,omitempty"`
	// Storage is the disk layout, which MAAS changes only while the machine is Ready.
	Storage *Storage `json:"storage,omitempty"`
}

// Interface is one wanted network interface.
type Interface struct {
	// Name is what other entries call this one. MAAS names a VLAN PARENT.VID.
	Name string `json:"name,omitempty"`
	// Type is physical (the default), bond, vlan or bridge.
	Type string `json:"type,omitempty"`
	// Match picks a physical NIC; without it, Name does.
	Match *NICMatch `json:"match,omitempty"`
	// Parents names the NICs of a bond, or the one interface under a VLAN or bridge.
	Parents []string `json:"parents,omitempty"`
	// Fabric names the fabric to be on. Without it, the links' subnets or the parents decide.
	Fabric string `json:"fabric,omitempty"`
	// VID is the id of the VLAN to be on, where 0 is untagged. The type vlan needs it.
	VID *int `json:"vid,omitempty"`
	// MTU is in bytes, from 552. MAAS raises the parents' to match.
	MTU int `json:"mtu,omitempty"`
	// AcceptRA says whether the interface accepts IPv6 router advertisements.
	AcceptRA *bool `json:"accept_ra,omitempty"`
	// Tags are added to the interface, also on a deployed machine.
	Tags []string `json:"tags,omitempty"`

	// BondMode is the Linux bonding mode, such as active-backup or 802.3ad.
	BondMode string `json:"bond_mode,omitempty"`
	// BondMiimon is the time between checks of a bond's links, in milliseconds.
	BondMiimon *int `json:"bond_miimon,omitempty"`
	// BondDowndelay is how long a failed link stays in the bond, in milliseconds.
	BondDowndelay *int `json:"bond_downdelay,omitempty"`
	// BondUpdelay is how long a recovered link waits to rejoin the bond, in milliseconds.
	BondUpdelay *int `json:"bond_updelay,omitempty"`
	// BondLACPRate is slow or fast, for the mode 802.3ad.
	BondLACPRate string `json:"bond_lacp_rate,omitempty"`
	// BondXmitHashPolicy says how traffic is spread over a bond's links, such as layer3+4.
	BondXmitHashPolicy string `json:"bond_xmit_hash_policy,omitempty"`
	// BondNumGratARP is how many announcements a bond sends to its peers after a failover.
	BondNumGratARP *int `json:"bond_num_grat_arp,omitempty"`

	// BridgeType is standard or ovs.
	BridgeType string `json:"bridge_type,omitempty"`
	// BridgeSTP turns a bridge's spanning tree protocol on or off.
	BridgeSTP *bool `json:"bridge_stp,omitempty"`
	// BridgeFD is a bridge's forward delay, in seconds.
	BridgeFD *int `json:"bridge_fd,omitempty"`

	// Links replace the interface's links. Left out they are kept; [] removes them.
	Links []Link `json:"links,omitzero"`
}

// NICMatch picks a physical NIC. Every key that is given must fit.
type NICMatch struct {
	// Name is the NIC's present name in MAAS, such as eth1.
	Name string `json:"name,omitempty"`
	// MAC is the NIC's address, in any usual spelling.
	MAC string `json:"mac,omitempty"`
	// Boot picks the PXE interface, or with false any other.
	Boot *bool `json:"boot,omitempty"`
	// Tag is one that the NIC has in MAAS.
	Tag string `json:"tag,omitempty"`
	// MinSpeed is in Mbit/s.
	MinSpeed int `json:"min_speed,omitempty"`
}

// Link joins an interface to a subnet.
type Link struct {
	// Subnet is a CIDR or a subnet's name.
	Subnet string `json:"subnet,omitempty"`
	// Mode is auto, dhcp, static or link_up. The default is static with an address, else auto.
	Mode string `json:"mode,omitempty"`
	// Address is a static IP address, with no prefix length.
	Address string `json:"address,omitempty"`
	// DefaultGateway makes this subnet's gateway the machine's default route.
	DefaultGateway bool `json:"default_gateway,omitempty"`
}

// Storage is a machine's wanted disk layout.
type Storage struct {
	// Layout is blank, flat, lvm, bcache, vmfs6, vmfs7 or custom.
	Layout string `json:"layout,omitempty"`
	// LayoutOptions are MAAS's options for the layout, such as root_size.
	LayoutOptions map[string]Scalar `json:"layout_options,omitempty"`
	// Disks describes physical disks and their partitions.
	Disks []Disk `json:"disks,omitempty"`
	// RAIDs are software RAIDs over disks, partitions or earlier RAIDs.
	RAIDs []RAID `json:"raids,omitempty"`
	// Bcaches put a fast disk, partition or RAID in front of a slow one.
	Bcaches []Bcache `json:"bcaches,omitempty"`
	// VolumeGroups are LVM volume groups over disks, partitions, RAIDs or bcaches.
	VolumeGroups []VolumeGroup `json:"volume_groups,omitempty"`
}

// Filesystem formats and mounts any device.
type Filesystem struct {
	// FS is ext4, xfs, btrfs, fat32, vfat, ext2, zfsroot or swap.
	FS string `json:"fs,omitempty"`
	// Label is the filesystem's label, such as data.
	Label string `json:"label,omitempty"`
	// Mount is the absolute path to mount the filesystem at. Swap needs none.
	Mount string `json:"mount,omitempty"`
	// MountOptions are as in fstab, such as noatime.
	MountOptions string `json:"mount_options,omitempty"`
}

// Disk is one wanted physical disk.
type Disk struct {
	// Name is what other entries call this disk.
	Name string `json:"name,omitempty"`
	// Match picks the disk; without it, Name does.
	Match *DiskMatch `json:"match,omitempty"`
	// Boot makes this the disk that the machine boots from.
	Boot bool `json:"boot,omitempty"`
	// Tags are added to the disk.
	Tags []string `json:"tags,omitempty"`
	// Partitions are in their order on the disk.
	Partitions []Partition `json:"partitions,omitempty"`
	Filesystem
}

// DiskMatch picks a disk. Every key that is given must fit.
type DiskMatch struct {
	// Name is the disk's in MAAS, such as sda.
	Name string `json:"name,omitempty"`
	// Serial is the disk's serial number.
	Serial string `json:"serial,omitempty"`
	// IDPath is the disk's id_path in MAAS, such as /dev/disk/by-id/wwn-0x5000c500a1b2c3d4.
	IDPath string `json:"id_path,omitempty"`
	// Model is what the disk reports itself to be.
	Model string `json:"model,omitempty"`
	// Tags must all be on the disk, such as ssd.
	Tags []string `json:"tags,omitempty"`
	// MinSize is the least size, such as 400GB or 512GiB.
	MinSize Scalar `json:"min_size,omitempty"`
	// MaxSize is the greatest size, such as 2TB.
	MaxSize Scalar `json:"max_size,omitempty"`
	// Pick is smallest or largest.
	Pick string `json:"pick,omitempty"`
}

// Partition is one wanted partition. With no size it takes the rest of the disk.
type Partition struct {
	// Name is what other entries call this partition.
	Name string `json:"name,omitempty"`
	// Size is such as 512MiB, 100GB or 50% of the disk. The last partition may leave it out.
	Size Scalar `json:"size,omitempty"`
	Filesystem
}

// RAID is one wanted software RAID.
type RAID struct {
	// Name is the RAID's in MAAS, such as md0, and what other entries call it.
	Name string `json:"name,omitempty"`
	// Level is 0, 1, 5, 6 or 10.
	Level Scalar `json:"level,omitempty"`
	// Devices names the disks, partitions or earlier RAIDs that are its active members.
	Devices []string `json:"devices,omitempty"`
	// Spares names the devices that stand by for a member that fails.
	Spares []string `json:"spares,omitempty"`
	Filesystem
}

// Bcache is one wanted bcache device.
type Bcache struct {
	// Name is the device's in MAAS, such as bcache0, and what other entries call it.
	Name string `json:"name,omitempty"`
	// BackingDevice names the disk, partition or RAID that holds the data.
	BackingDevice string `json:"backing_device,omitempty"`
	// CacheDevice names the disk, partition or RAID that caches it. Several bcaches may share one.
	CacheDevice string `json:"cache_device,omitempty"`
	// CacheMode is writethrough (the default), writeback or writearound.
	CacheMode string `json:"cache_mode,omitempty"`
	Filesystem
}

// VolumeGroup is one wanted LVM volume group.
type VolumeGroup struct {
	// Name is the group's in MAAS, such as vg0.
	Name string `json:"name,omitempty"`
	// Devices names the disks, partitions, RAIDs or bcaches that make up the group.
	Devices []string `json:"devices,omitempty"`
	// Volumes are the group's logical volumes.
	Volumes []Volume `json:"volumes,omitempty"`
}

// Volume is one wanted logical volume. With no size it takes the rest of the group.
type Volume struct {
	// Name must be unique in the machine.
	Name string `json:"name,omitempty"`
	// Size is such as 100GB, or 50% of the group. The last volume may leave it out.
	Size Scalar `json:"size,omitempty"`
	Filesystem
}
