package api

// Set says what a machine should be. Its strings are Go templates.
type Set struct {
	Hostname    string  `json:"hostname,omitempty"`
	Domain      string  `json:"domain,omitempty"`
	Pool        string  `json:"pool,omitempty"`
	Zone        string  `json:"zone,omitempty"`
	Description *string `json:"description,omitempty"`
	// Tags are added, and created where missing.
	Tags       []string `json:"tags,omitempty"`
	RemoveTags []string `json:"remove_tags,omitempty"`
	// Annotations need a machine that has an owner. An empty value removes one.
	Annotations map[string]string `json:"annotations,omitempty"`
	Interfaces  []Interface       `json:"interfaces,omitempty"`
	Storage     *Storage          `json:"storage,omitempty"`
}

// Interface is one wanted network interface.
type Interface struct {
	// Name is what other entries call this one. MAAS names a VLAN PARENT.VID.
	Name string `json:"name,omitempty"`
	// Type is physical (the default), bond, vlan or bridge.
	Type string `json:"type,omitempty"`
	// Match picks a physical NIC; without it, Name does.
	Match   *NICMatch `json:"match,omitempty"`
	Parents []string  `json:"parents,omitempty"`
	Fabric  string    `json:"fabric,omitempty"`
	VID     *int      `json:"vid,omitempty"`
	MTU     int       `json:"mtu,omitempty"`

	BondMode           string `json:"bond_mode,omitempty"`
	BondMiimon         *int   `json:"bond_miimon,omitempty"`
	BondDowndelay      *int   `json:"bond_downdelay,omitempty"`
	BondUpdelay        *int   `json:"bond_updelay,omitempty"`
	BondLACPRate       string `json:"bond_lacp_rate,omitempty"`
	BondXmitHashPolicy string `json:"bond_xmit_hash_policy,omitempty"`
	BondNumGratARP     *int   `json:"bond_num_grat_arp,omitempty"`

	BridgeType string `json:"bridge_type,omitempty"`
	BridgeSTP  *bool  `json:"bridge_stp,omitempty"`
	BridgeFD   *int   `json:"bridge_fd,omitempty"`

	// Links replace the interface's links. Left out they are kept; [] removes them.
	Links []Link `json:"links,omitzero"`
}

// NICMatch picks a physical NIC. Every key that is given must fit.
type NICMatch struct {
	Name string `json:"name,omitempty"`
	MAC  string `json:"mac,omitempty"`
	// Boot picks the PXE interface, or with false any other.
	Boot *bool  `json:"boot,omitempty"`
	Tag  string `json:"tag,omitempty"`
	// MinSpeed is in Mbit/s.
	MinSpeed int `json:"min_speed,omitempty"`
}

// Link joins an interface to a subnet.
type Link struct {
	// Subnet is a CIDR or a subnet's name.
	Subnet string `json:"subnet,omitempty"`
	// Mode is auto, dhcp, static or link_up. The default is static with an address, else auto.
	Mode           string `json:"mode,omitempty"`
	Address        string `json:"address,omitempty"`
	DefaultGateway bool   `json:"default_gateway,omitempty"`
}

// Storage is a machine's wanted disk layout.
type Storage struct {
	// Layout is blank, flat, lvm, bcache or custom.
	Layout        string            `json:"layout,omitempty"`
	LayoutOptions map[string]Scalar `json:"layout_options,omitempty"`
	Disks         []Disk            `json:"disks,omitempty"`
	RAIDs         []RAID            `json:"raids,omitempty"`
	VolumeGroups  []VolumeGroup     `json:"volume_groups,omitempty"`
}

// Filesystem formats and mounts any device.
type Filesystem struct {
	FS           string `json:"fs,omitempty"`
	Mount        string `json:"mount,omitempty"`
	MountOptions string `json:"mount_options,omitempty"`
}

// Disk is one wanted physical disk.
type Disk struct {
	// Name is what other entries call this disk.
	Name string `json:"name,omitempty"`
	// Match picks the disk; without it, Name does.
	Match      *DiskMatch  `json:"match,omitempty"`
	Boot       bool        `json:"boot,omitempty"`
	Partitions []Partition `json:"partitions,omitempty"`
	Filesystem
}

// DiskMatch picks a disk. Every key that is given must fit.
type DiskMatch struct {
	Name    string   `json:"name,omitempty"`
	Serial  string   `json:"serial,omitempty"`
	Model   string   `json:"model,omitempty"`
	Tags    []string `json:"tags,omitempty"`
	MinSize Scalar   `json:"min_size,omitempty"`
	MaxSize Scalar   `json:"max_size,omitempty"`
	// Pick is smallest or largest.
	Pick string `json:"pick,omitempty"`
}

// Partition is one wanted partition. With no size it takes the rest of the disk.
type Partition struct {
	Name string `json:"name,omitempty"`
	Size Scalar `json:"size,omitempty"`
	Filesystem
}

// RAID is one wanted software RAID.
type RAID struct {
	Name string `json:"name,omitempty"`
	// Level is 0, 1, 5, 6 or 10.
	Level   Scalar   `json:"level,omitempty"`
	Devices []string `json:"devices,omitempty"`
	Spares  []string `json:"spares,omitempty"`
	Filesystem
}

// VolumeGroup is one wanted LVM volume group.
type VolumeGroup struct {
	Name    string   `json:"name,omitempty"`
	Devices []string `json:"devices,omitempty"`
	Volumes []Volume `json:"volumes,omitempty"`
}

// Volume is one wanted logical volume. With no size it takes the rest of the group.
type Volume struct {
	Name string `json:"name,omitempty"`
	Size Scalar `json:"size,omitempty"`
	Filesystem
}
