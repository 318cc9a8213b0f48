package simulator

import (
	"fmt"
	"strings"
)

type storageJSON struct {
	Storage      float64          `json:"storage"`
	BootDisk     *diskJSON        `json:"boot_disk"`
	BlockDevices []diskJSON       `json:"blockdevice_set"`
	Physical     []diskJSON       `json:"physicalblockdevice_set"`
	Virtual      []diskJSON       `json:"virtualblockdevice_set"`
	Special      []filesystemJSON `json:"special_filesystems"`
	RAIDs        []incompleteJSON `json:"raids"`
	VolumeGroups []incompleteJSON `json:"volume_groups"`
	Bcaches      []incompleteJSON `json:"bcaches"`
	CacheSets    []incompleteJSON `json:"cache_sets"`
}

// incompleteJSON is all that a machine tells of its groups.
type incompleteJSON struct {
	ID         int    `json:"id"`
	SystemID   string `json:"system_id"`
	Incomplete bool   `json:"__incomplete__"`
}

// volumeJSON is what MAAS answers on creating a logical volume.
type volumeJSON struct {
	ID          int    `json:"id"`
	SystemID    string `json:"system_id"`
	Name        string `json:"name"`
	UUID        *uuid  `json:"uuid"`
	Size        int64  `json:"size"`
	Used        int64  `json:"used_size"`
	Available   int64  `json:"available_size"`
	ResourceURI string `json:"resource_uri"`
}

type diskJSON struct {
	volumeJSON
	Type        string          `json:"type"`
	Path        string          `json:"path"`
	IDPath      *string         `json:"id_path"`
	Model       *string         `json:"model"`
	Serial      *string         `json:"serial"`
	BlockSize   int             `json:"block_size"`
	NUMANode    *int            `json:"numa_node"`
	StoragePool *string         `json:"storage_pool"`
	Tags        []string        `json:"tags"`
	UsedFor     string          `json:"used_for"`
	TableType   *string         `json:"partition_table_type"`
	Partitions  []partitionJSON `json:"partitions"`
	Filesystem  *filesystemJSON `json:"filesystem"`
	*firmwareJSON
}

type firmwareJSON struct {
	Version *string `json:"firmware_version"`
}

type partitionJSON struct {
	ID          int             `json:"id"`
	SystemID    string          `json:"system_id"`
	DeviceID    int             `json:"device_id"`
	Type        string          `json:"type"`
	UUID        uuid            `json:"uuid"`
	Path        string          `json:"path"`
	Size        int64           `json:"size"`
	Bootable    bool            `json:"bootable"`
	Tags        []string        `json:"tags"`
	UsedFor     string          `json:"used_for"`
	Filesystem  *filesystemJSON `json:"filesystem"`
	ResourceURI string          `json:"resource_uri"`
}

type filesystemJSON struct {
	Type       string  `json:"fstype"`
	Label      *string `json:"label"`
	UUID       uuid    `json:"uuid"`
	MountPoint *string `json:"mount_point"`
	Options    *string `json:"mount_options"`
}

func showFilesystem(fs *filesystem) filesystemJSON {
	out := filesystemJSON{fs.fstype, fs.label, fs.uuid, orNull(fs.mountPoint), orNull(fs.options)}
	if fs.mountedByHand {
		out.Options = new(fs.options)
	}
	return out
}

// hidesFilesystems is true while testing and releasing, when MAAS looks for the owner's copies and there are none.
func (mc *machine) hidesFilesystems() bool {
	return mc.kept == nil && !mc.status.in(statusNew, statusCommissioning, statusFailedCommissioning, statusReady, statusBroken)
}

func (mc *machine) showUse(d *device) (*filesystemJSON, string) {
	if d.fs == nil || d.fs.group == nil && mc.hidesFilesystems() {
		return nil, "Unused"
	}
	return new(showFilesystem(d.fs)), d.fs.usedFor()
}

func (mc *machine) showPartition(p *device) partitionJSON {
	out := partitionJSON{
		ID: p.id, SystemID: mc.systemID, DeviceID: p.disk.id, Type: "partition", UUID: p.uuid,
		Path: "/dev/disk/by-dname/" + p.fullName(), Size: p.size, Bootable: p.bootable, Tags: copyOf(p.tags),
		ResourceURI: uri("nodes/%s/blockdevices/%d/partition/%d", mc.systemID, p.disk.id, p.id),
	}
	out.Filesystem, out.UsedFor = mc.showUse(p)
	return out
}

func (mc *machine) showDisk(d *device) diskJSON {
	out := diskJSON{
		volumeJSON: volumeJSON{
			ID: d.id, SystemID: mc.systemID, Name: d.fullName(), UUID: orNull(d.uuid), Size: d.size, Available: d.available(),
			ResourceURI: uri("nodes/%s/blockdevices/%d/", mc.systemID, d.id),
		},
		Type: "virtual", Path: "/dev/disk/by-dname/" + d.fullName(), Model: orNull(d.model), Serial: orNull(d.serial),
		BlockSize: 512, Tags: copyOf(d.tags), Partitions: each(d.partitions, mc.showPartition),
	}
	switch {
	case d.physical():
		out.Type, out.IDPath, out.NUMANode, out.firmwareJSON = "physical", new("/dev/disk/by-id/wwn-"+d.serial), new(0), &firmwareJSON{}
	case d.from.kind == volumeGroups:
		out.BlockSize = 4096
	case d.from.kind == datastores:
		out.BlockSize = 1024
	}
	if out.Filesystem, out.UsedFor = mc.showUse(d); out.Filesystem != nil {
		out.Used = d.size
	} else if d.fs != nil {
		out.Available = align(d.size - d.overhead())
	}
	if n := len(d.partitions); n > 0 {
		out.TableType, out.Used = new("GPT"), totalSize(d.partitions)+d.overhead()
		if out.UsedFor = fmt.Sprintf("GPT partitioned with %d partitions", n); n == 1 {
			out.UsedFor = strings.TrimSuffix(out.UsedFor, "s")
		}
	}
	return out
}

// showDevice gives a diskJSON or a partitionJSON.
func (mc *machine) showDevice(d *device) any {
	if d.disk != nil {
		return mc.showPartition(d)
	}
	return mc.showDisk(d)
}

func (mc *machine) showStorage() storageJSON {
	refs := func(kind groupKind) []incompleteJSON {
		return each(mc.groupsOf(kind), func(g *group) incompleteJSON { return incompleteJSON{g.id, mc.systemID, true} })
	}
	all := each(mc.devices, mc.showDisk)
	physical := filter(mc.devices, (*device).physical)
	out := storageJSON{
		Storage: float64(totalSize(physical)) / 1e6, BlockDevices: all, Physical: all[:len(physical)], Virtual: all[len(physical):],
		Special: each(mc.special, showFilesystem),
		RAIDs:   refs(raids), VolumeGroups: refs(volumeGroups), Bcaches: refs(bcaches), CacheSets: refs(cacheSets),
	}
	if mc.hidesFilesystems() {
		out.Special = []filesystemJSON{}
	}
	for i, d := range physical {
		if d == mc.bootDevice() {
			out.BootDisk = &all[i]
		}
	}
	return out
}

// groupJSON has the fields of all four kinds of group, each of which fills in its own.
type groupJSON struct {
	ID             int        `json:"id"`
	SystemID       string     `json:"system_id,omitzero"`
	Name           string     `json:"name"`
	UUID           uuid       `json:"uuid,omitzero"`
	Size           int64      `json:"size,omitzero"`
	HumanSize      string     `json:"human_size,omitzero"`
	Level          string     `json:"level,omitzero"`
	Devices        []any      `json:"devices,omitzero"`
	Spares         []any      `json:"spare_devices,omitzero"`
	VirtualDevice  *diskJSON  `json:"virtual_device,omitzero"`
	Volumes        []diskJSON `json:"logical_volumes,omitzero"`
	Used           *int64     `json:"used_size,omitzero"`
	Available      *int64     `json:"available_size,omitzero"`
	HumanUsed      string     `json:"human_used_size,omitzero"`
	HumanAvailable string     `json:"human_available_size,omitzero"`
	CacheMode      string     `json:"cache_mode,omitzero"`
	CacheSet       *groupJSON `json:"cache_set,omitzero"`
	BackingDevice  any        `json:"backing_device,omitzero"`
	CacheDevice    any        `json:"cache_device,omitzero"`
	ResourceURI    string     `json:"resource_uri,omitzero"`
}

func (mc *machine) showGroup(g *group) groupJSON {
	out := groupJSON{ID: g.id, SystemID: mc.systemID, Name: g.name, ResourceURI: uri("nodes/%s/%s/%d/", mc.systemID, g.kind.path, g.id)}
	members, made := each(g.members, mc.showDevice), mc.madeBy(g)
	if g.kind == cacheSets {
		out.CacheDevice = members[0]
		return out
	}
	out.UUID, out.Size, out.HumanSize = g.uuid, g.size(), humanSize(g.size())
	switch g.kind {
	case raids:
		out.Level, out.Devices, out.Spares, out.VirtualDevice = g.level, members, each(g.spares, mc.showDevice), new(mc.showDisk(made[0]))
	case bcaches:
		out.CacheMode, out.CacheSet = g.cacheMode, new(mc.showGroup(g.cacheSet))
		out.BackingDevice, out.VirtualDevice = members[0], new(mc.showDisk(made[0]))
	default:
		used := totalSize(made)
		out.Devices, out.Volumes, out.Used, out.Available = members, each(made, mc.showDisk), &used, new(g.size()-used)
		out.HumanUsed, out.HumanAvailable = humanSize(used), humanSize(g.size()-used)
	}
	return out
}

func humanSize(size int64) string {
	text, value := fmt.Sprintf("%d bytes", size), float64(size)
	for _, unit := range []string{"kB", "MB", "GB", "TB", "PB"} {
		if value /= 1000; value >= 1 {
			text = fmt.Sprintf("%.1f %s", value, unit)
		}
	}
	return text
}
