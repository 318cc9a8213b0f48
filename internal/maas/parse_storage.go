package maas

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

// deviceJSON and partitionJSON are the library's, but for a size that MAAS may write with a decimal point.
type deviceJSON struct {
	entity.BlockDevice
	Size       float64         `json:"size"`
	Partitions []partitionJSON `json:"partitions"`
}

type partitionJSON struct {
	entity.BlockDevicePartition
	Size float64 `json:"size"`
}

// deviceName reads a partition's name from its path, the only place where MAAS gives it.
func deviceName(name, path string) string {
	return intern(cmp.Or(name, path[strings.LastIndex(path, "/")+1:]))
}

func filesystemOf(fs entity.PartitionFileSystem) model.Filesystem {
	return model.Filesystem{Type: intern(fs.FSType), Label: intern(fs.Label), Mount: intern(fs.MountPoint), MountOptions: intern(fs.MountOptions)}
}

func partitionOf(j partitionJSON) model.Partition {
	return model.Partition{
		ID: j.ID, Name: deviceName("", j.Path), Size: int64(j.Size), Bootable: j.Bootable, Tags: names(j.Tags), Filesystem: filesystemOf(j.FileSystem),
	}
}

func deviceOf(j deviceJSON) model.BlockDevice {
	device := model.BlockDevice{
		ID:         j.ID,
		Name:       deviceName(j.Name, j.Path),
		Virtual:    j.Type == "virtual",
		Size:       int64(j.Size),
		Serial:     j.Serial,
		IDPath:     j.IDPath,
		Model:      intern(j.Model),
		Tags:       names(j.Tags),
		Filesystem: filesystemOf(j.Filesystem),
		Partitions: convert(j.Partitions, partitionOf),
	}
	slices.SortStableFunc(device.Partitions, func(a, b model.Partition) int { return cmp.Compare(a.ID, b.ID) })
	return device
}

func (j *machineJSON) storage() model.Storage {
	storage := model.Storage{Devices: convert(j.BlockDeviceSet, deviceOf), Bcaches: len(j.BCaches)}
	slices.SortStableFunc(storage.Devices, func(a, b model.BlockDevice) int {
		switch {
		case a.Virtual == b.Virtual:
			return cmp.Compare(a.ID, b.ID)
		case a.Virtual:
			return 1
		}
		return -1
	})
	for i, device := range storage.Devices {
		storage.Devices[i].Boot = device.ID != 0 && device.ID == j.BootDisk.ID
	}
	for _, device := range j.BlockDeviceSet {
		j.join(&storage, deviceName(device.Name, device.Path), device.UsedFor)
		for _, partition := range device.Partitions {
			j.join(&storage, deviceName("", partition.Path), partition.UsedFor)
		}
	}
	addVolumes(&storage)
	slices.SortStableFunc(storage.RAIDs, func(a, b model.RAID) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortStableFunc(storage.VolumeGroups, func(a, b model.VolumeGroup) int { return cmp.Compare(a.ID, b.ID) })
	return storage
}

var raidMember = regexp.MustCompile(`^(Active|Spare) (raid-\d+) device for (.+)$`)

// join adds member to its RAID or volume group. A machine's JSON has only the ids
// of those, in the order in which their first members appear, and each member's
// used_for has the rest. Reading that saves two requests for each machine.
func (j *machineJSON) join(storage *model.Storage, member, usedFor string) {
	if name, ok := strings.CutPrefix(usedFor, "Backing device for "); ok {
		put(&storage.Backing, name, member)
	} else if name, ok := strings.CutPrefix(usedFor, "LVM volume for "); ok {
		i := slices.IndexFunc(storage.VolumeGroups, func(group model.VolumeGroup) bool { return group.Name == name })
		if i < 0 {
			i = len(storage.VolumeGroups)
			storage.VolumeGroups = append(storage.VolumeGroups, model.VolumeGroup{ID: idAt(j.VolumeGroups, i), Name: intern(name)})
		}
		group := &storage.VolumeGroups[i]
		group.Devices = sorted(append(group.Devices, member))
	} else if match := raidMember.FindStringSubmatch(usedFor); match != nil {
		i := slices.IndexFunc(storage.RAIDs, func(raid model.RAID) bool { return raid.Name == match[3] })
		if i < 0 {
			i = len(storage.RAIDs)
			storage.RAIDs = append(storage.RAIDs, model.RAID{ID: idAt(j.RAIDs, i), Name: intern(match[3]), Level: intern(match[2])})
		}
		members := &storage.RAIDs[i].Devices
		if match[1] == "Spare" {
			members = &storage.RAIDs[i].Spares
		}
		*members = sorted(append(*members, member))
	}
}

func idAt[T entity.MachineRAID | entity.MachineVolumeGroup](list []T, i int) int {
	if i >= len(list) {
		return 0
	}
	return entity.MachineRAID(list[i]).ID
}

// addVolumes gives each logical volume, named GROUP-VOLUME, to the group with the longest name that fits.
func addVolumes(storage *model.Storage) {
	for _, device := range storage.Devices {
		if !device.Virtual || slices.ContainsFunc(storage.RAIDs, func(raid model.RAID) bool { return raid.Name == device.Name }) {
			continue
		}
		var owner *model.VolumeGroup
		for i, group := range storage.VolumeGroups {
			if strings.HasPrefix(device.Name, group.Name+"-") && (owner == nil || len(group.Name) > len(owner.Name)) {
				owner = &storage.VolumeGroups[i]
			}
		}
		if owner != nil {
			owner.Volumes = append(owner.Volumes, device.Name)
		}
	}
}
