package maas

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/internal/model"
)

// deviceJSON is a block device or a partition.
type deviceJSON struct {
	ID         number   `json:"id"`
	Name       string   `json:"name"`
	Path       string   `json:"path"`
	Type       string   `json:"type"`
	Size       number   `json:"size"`
	Serial     string   `json:"serial"`
	Model      string   `json:"model"`
	Tags       []string `json:"tags"`
	Bootable   bool     `json:"bootable"`
	UsedFor    string   `json:"used_for"`
	Filesystem struct {
		Type         string `json:"fstype"`
		Label        string `json:"label"`
		Mount        string `json:"mount_point"`
		MountOptions string `json:"mount_options"`
	} `json:"filesystem"`
	Partitions []deviceJSON `json:"partitions"`
}

// name reads a partition's name from its path, the only place where MAAS gives it.
func (j deviceJSON) name() string {
	return intern(cmp.Or(j.Name, j.Path[strings.LastIndex(j.Path, "/")+1:]))
}

func (j deviceJSON) filesystem() model.Filesystem {
	fs := j.Filesystem
	return model.Filesystem{Type: intern(fs.Type), Label: intern(fs.Label), Mount: intern(fs.Mount), MountOptions: intern(fs.MountOptions)}
}

func (j deviceJSON) partition() model.Partition {
	return model.Partition{
		ID: int(j.ID), Name: j.name(), Size: int64(j.Size), Bootable: j.Bootable, Tags: names(j.Tags), Filesystem: j.filesystem(),
	}
}

func (j deviceJSON) device() model.BlockDevice {
	device := model.BlockDevice{
		ID:         int(j.ID),
		Name:       j.name(),
		Virtual:    j.Type == "virtual",
		Size:       int64(j.Size),
		Serial:     j.Serial,
		Model:      intern(j.Model),
		Tags:       names(j.Tags),
		Filesystem: j.filesystem(),
		Partitions: convert(j.Partitions, deviceJSON.partition),
	}
	slices.SortStableFunc(device.Partitions, func(a, b model.Partition) int { return cmp.Compare(a.ID, b.ID) })
	return device
}

func (j *machineJSON) storage() model.Storage {
	storage := model.Storage{Devices: convert(j.Devices, deviceJSON.device), Bcaches: len(j.Bcaches)}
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
		storage.Devices[i].Boot = device.ID != 0 && device.ID == int(j.BootDisk.ID)
	}
	for _, device := range j.Devices {
		j.join(&storage, device)
		for _, partition := range device.Partitions {
			j.join(&storage, partition)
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
func (j *machineJSON) join(storage *model.Storage, member deviceJSON) {
	if name, ok := strings.CutPrefix(member.UsedFor, "LVM volume for "); ok {
		i := slices.IndexFunc(storage.VolumeGroups, func(group model.VolumeGroup) bool { return group.Name == name })
		if i < 0 {
			i = len(storage.VolumeGroups)
			storage.VolumeGroups = append(storage.VolumeGroups, model.VolumeGroup{ID: idAt(j.VolumeGroups, i), Name: intern(name)})
		}
		group := &storage.VolumeGroups[i]
		group.Devices = sorted(append(group.Devices, member.name()))
	} else if match := raidMember.FindStringSubmatch(member.UsedFor); match != nil {
		i := slices.IndexFunc(storage.RAIDs, func(raid model.RAID) bool { return raid.Name == match[3] })
		if i < 0 {
			i = len(storage.RAIDs)
			storage.RAIDs = append(storage.RAIDs, model.RAID{ID: idAt(j.RAIDs, i), Name: intern(match[3]), Level: intern(match[2])})
		}
		members := &storage.RAIDs[i].Devices
		if match[1] == "Spare" {
			members = &storage.RAIDs[i].Spares
		}
		*members = sorted(append(*members, member.name()))
	}
}

func idAt(list []identified, i int) int {
	if i >= len(list) {
		return 0
	}
	return int(list[i].ID)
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
