package model

import (
	"fmt"
	"slices"
)

// Op is a kind of write to MAAS.
type Op string

// The writes to a machine's own fields, with the parts of a Change that each uses.
const (
	OpCreatePool Op = "create_pool" // Name
	OpCreateTag  Op = "create_tag"  // Name
	OpUpdate     Op = "update"      // Values: hostname, domain, pool, zone, description
	OpTag        Op = "tag"         // Name
	OpUntag      Op = "untag"       // Name
	OpAnnotate   Op = "annotate"    // Values
	// OpKernelOpts adds the tag Name, and sees to it that it has the kernel options New. With none it removes the tag.
	OpKernelOpts Op = "kernel_opts"
)

// The writes to interfaces. Name is the interface's name when the write is made.
const (
	OpCreateInterface Op = "create_interface" // Type, Parents, VLAN, Values
	OpUpdateInterface Op = "update_interface" // VLAN, Values, OrDisconnect
	OpDeleteInterface Op = "delete_interface"
	OpLink            Op = "link"        // Link, Replace
	OpUnlink          Op = "unlink"      // Link
	OpSetGateway      Op = "set_gateway" // Link
	OpClearGateways   Op = "clear_gateways"
	OpTagInterface    Op = "tag_interface"   // Tag
	OpUntagInterface  Op = "untag_interface" // Tag
)

// The writes to storage. All but the first use Device.
const (
	OpLayout       Op = "layout" // Name, Values, Result
	OpBootDisk     Op = "boot_disk"
	OpCreateDevice Op = "create_device" // Rest
	OpDeleteDevice Op = "delete_device"
	OpFormat       Op = "format"
	OpUnformat     Op = "unformat"
	OpMount        Op = "mount"
	OpUnmount      Op = "unmount"
	OpTagDisk      Op = "tag_disk"   // Tag
	OpUntagDisk    Op = "untag_disk" // Tag
	OpSetCache     Op = "set_cache"
)

// Change is one write to MAAS. It names interfaces and devices, since those
// that an earlier change makes have no id yet.
type Change struct {
	Op Op
	// What, Old and New say the change in words. Old or New is empty where there is nothing.
	What, Old, New string
	// Once marks a change whose effect cannot be seen on the machine, so that
	// every plan has it. The caller applies it once and drops it from then on.
	Once bool
	// Rebuild marks every storage change of a list that does more than format and mount.
	Rebuild bool

	Name string
	// Tag is an interface's or a disk's.
	Tag string
	// Values are form fields by MAAS's names. A layout's root_device and cache_device name disks.
	Values map[string]string

	Type    string
	Parents []string
	VLAN    VLAN
	// OrDisconnect leaves the NIC on no VLAN if MAAS no longer has VLAN.
	OrDisconnect bool
	Link         Link
	// Replace drops the interface's other links.
	Replace bool

	Device Device
	// Rest gives the new device all the room that is left.
	Rest bool
	// Result is what a layout builds, unless the change is Once.
	Result []Device
}

// NeedsReady says that the change is part of a storage rebuild, all of which
// must be done before the machine is allocated.
func (c Change) NeedsReady() bool { return c.Rebuild }

// Creates says that the change makes a pool or a tag, and does nothing to the machine.
func (c Change) Creates() bool { return c.Op == OpCreatePool || c.Op == OpCreateTag }

// NeedsOwner says that the machine must be allocated first.
func (c Change) NeedsOwner() bool { return c.Op == OpAnnotate }

// AnyState says that the change works in every status, Releasing and Disk erasing included.
func (c Change) AnyState() bool {
	switch c.Op {
	case OpCreatePool, OpCreateTag, OpUpdate, OpTag, OpUntag, OpKernelOpts, OpTagInterface, OpUntagInterface:
		return true
	}
	return false
}

// Network says that the change is to interfaces, links or the gateway.
func (c Change) Network() bool {
	switch c.Op {
	case OpCreateInterface, OpUpdateInterface, OpDeleteInterface, OpLink, OpUnlink, OpSetGateway, OpClearGateways:
		return true
	}
	return false
}

// Storage says that the change is to disks or what is on them.
func (c Change) Storage() bool { return !c.AnyState() && !c.NeedsOwner() && !c.Network() }

// AtInstallation says that the change reaches a machine's system only when that is installed.
func (c Change) AtInstallation() bool { return c.Network() || c.Storage() || c.Op == OpKernelOpts }

// ChangeError is the failure of one change of a list. Those before it were made.
type ChangeError struct {
	Change Change
	Err    error
}

func (e *ChangeError) Error() string {
	if e.Change.New == "" {
		return e.Change.What + ": " + e.Err.Error()
	}
	return fmt.Sprintf("%s (%.200s): %v", e.Change.What, e.Change.New, e.Err)
}

func (e *ChangeError) Unwrap() error { return e.Err }

// Fits says whether have is a link that l asks for. An address counts only on
// a static link, and a DHCP link that names no subnet fits any.
func (l Link) Fits(have Link) bool {
	switch {
	case l.Mode != have.Mode:
		return false
	case l.Mode == "dhcp" && (l.SubnetID == 0 || have.Address != ""): // Given a lease, MAAS shows that one's subnet.
		return true
	case l.Mode == "static" && l.Address != "" && l.Address != have.Address:
		return false
	}
	return l.SubnetID == have.SubnetID
}

// Index finds the link in a list: the very same one, or else the first that fits. It is -1 for none.
func (l Link) Index(links []Link) int {
	if i := slices.IndexFunc(links, func(have Link) bool { return have.ID == l.ID && l.Fits(have) }); i >= 0 {
		return i
	}
	return slices.IndexFunc(links, l.Fits)
}
