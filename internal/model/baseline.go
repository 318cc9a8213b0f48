package model

import "slices"

// Baseline holds what a machine was before the agent changed it, and what the
// agent made of it. Nil means that nothing was changed. It is never changed in place.
type Baseline struct {
	// Fields holds hostname, domain, pool, zone and description.
	Fields map[string]Setting `json:"fields,omitempty"`
	// Apart restores each of Fields by a write of its own, since MAAS refused them together.
	Apart bool `json:"apart,omitempty"`
	// Tags says of each tag that was added or removed whether the machine had it.
	Tags        map[string]bool    `json:"tags,omitempty"`
	Annotations map[string]Setting `json:"annotations,omitempty"`
	// Owner is whose annotations those are.
	Owner string `json:"owner,omitempty"`
	// Interfaces is keyed by #ID for a physical NIC, which may be renamed, and by name for the others.
	Interfaces map[string]InterfaceBaseline `json:"interfaces,omitempty"`
	// InterfaceTags holds the tags that the agent may have added, under the keys of Interfaces.
	InterfaceTags map[string][]string `json:"interface_tags,omitempty"`
	BootDisk      Setting             `json:"boot_disk,omitzero"`
	Storage       StorageBaseline     `json:"storage,omitzero"`
	// Member is what the allocation wanted of the machine before a later intent added to that.
	Member *Member `json:"member,omitempty"`
}

// AddsAddress reports whether the agent may have given the machine a static address.
func (b *Baseline) AddsAddress() bool {
	if b == nil {
		return false
	}
	for _, nic := range b.Interfaces {
		if slices.ContainsFunc(nic.Links, func(link Link) bool { return link.Mode == "static" }) {
			return true
		}
	}
	return false
}

// Setting is one value that the agent has changed.
type Setting struct {
	Old string `json:"old"`
	// Ours holds each value that the agent may have left, wherever it was cut off.
	Ours []string `json:"ours"`
}

// InterfaceBaseline is one interface that the agent has changed, made or removed.
type InterfaceBaseline struct {
	// Old is nil for one that the agent made. Its parents are keys of Baseline.Interfaces.
	Old *Interface `json:"old,omitempty"`
	// Ours holds, for each changed attribute, the values that the agent may have left.
	Ours map[string][]string `json:"ours,omitempty"`
	// Links holds the links that the agent may have added.
	Links []Link `json:"links,omitempty"`
}

// StorageBaseline covers the disks that the agent has changed.
type StorageBaseline struct {
	Disks []string `json:"disks,omitempty"`
	Old   []Device `json:"old,omitempty"`
	// Ours holds the devices and file systems that the agent may have made.
	Ours []Device `json:"ours,omitempty"`
	// Tags holds the tags that the agent may have added to each disk.
	Tags map[string][]string `json:"tags,omitempty"`
	// Unknown says that a layout was applied whose result cannot be foretold, so whatever is there counts as ours.
	Unknown bool `json:"unknown,omitempty"`
}

// Touched reports whether the agent has changed any disk.
func (b StorageBaseline) Touched() bool { return len(b.Disks)+len(b.Tags) > 0 }
