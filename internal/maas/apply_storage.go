package maas

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Storage does without the library's calls: it has none for layouts, cannot label a disk's file system, and has
// a call for each kind of device where a path serves for all.

// deviceRef is where a model.Device is in MAAS's API.
type deviceRef struct {
	// block and partition are 0 for a volume group.
	block, partition int
	// group is the id of a RAID, bcache or volume group, and cacheSet that of the set on this device. Each is 0 until it has been looked up.
	group, cacheSet int
}

func (a *applier) learnStorage(storage model.Storage) {
	a.devices = map[string]deviceRef{}
	for _, block := range storage.Devices {
		a.devices[block.Name] = deviceRef{block: block.ID}
		for name, partition := range block.PartitionsByPosition() {
			a.devices[name] = deviceRef{block: block.ID, partition: partition.ID}
		}
	}
	// A machine's JSON does not say which id is whose, so only an only one is certain.
	if len(storage.RAIDs) == 1 {
		a.setGroup(storage.RAIDs[0].Name, storage.RAIDs[0].ID)
	}
	if len(storage.VolumeGroups) == 1 {
		a.setGroup(model.GroupName(storage.VolumeGroups[0].Name), storage.VolumeGroups[0].ID)
	}
}

func (a *applier) setGroup(name string, id int) {
	ref := a.devices[name]
	ref.group = id
	a.devices[name] = ref
}

// groupPath is the path of a RAID, a bcache or a volume group.
func (a *applier) groupPath(ctx context.Context, kind model.DeviceKind, name string) (string, error) {
	path, key := "raid", func(name string) string { return name }
	switch kind {
	case model.KindGroup:
		path, key = "volume-group", model.GroupName
	case model.KindOther:
		path = "bcache"
	}
	if a.devices[name].group == 0 {
		var groups []entity.RAID // Of the other two, too, only the name and id are used.
		if err := a.call(ctx, http.MethodGet, a.nodePath("%ss/", path), "", nil, &groups); err != nil {
			return "", err
		}
		for _, group := range groups {
			a.setGroup(key(group.Name), group.ID)
		}
	}
	if a.devices[name].group == 0 {
		return "", outOfDate(string(kind), name)
	}
	return a.nodePath("%s/%d/", path, a.devices[name].group), nil
}

// devicePath is the path of a block device or a partition.
func (a *applier) devicePath(name string) (string, error) {
	switch ref := a.devices[name]; {
	case ref.block == 0:
		return "", outOfDate("device", name)
	case ref.partition != 0:
		return a.nodePath("blockdevices/%d/partition/%d", ref.block, ref.partition), nil
	default:
		return a.nodePath("blockdevices/%d/", ref.block), nil
	}
}

func (a *applier) applyStorage(ctx context.Context, change model.Change) error {
	if change.Device.Filesystem.Type == model.BcacheCache {
		switch change.Op {
		case model.OpFormat:
			return a.createCacheSet(ctx, change.Device.Name)
		case model.OpUnformat:
			return a.deleteCacheSet(ctx, change.Device.Name)
		}
	}
	switch change.Op {
	case model.OpSetCache:
		return a.setCache(ctx, change.Device)
	case model.OpLayout:
		return a.setLayout(ctx, change)
	case model.OpCreateDevice:
		return a.createDevice(ctx, change)
	case model.OpDeleteDevice:
		return a.deleteDevice(ctx, change.Device)
	}
	path, err := a.devicePath(change.Device.Name)
	if err != nil {
		return err
	}
	op, form, fs := string(change.Op), url.Values{}, change.Device.Filesystem
	switch change.Op {
	case model.OpBootDisk:
		op = "set_boot_disk"
	case model.OpTagDisk:
		op, form = "add_tag", url.Values{"tag": {change.Tag}}
	case model.OpUntagDisk:
		op, form = "remove_tag", url.Values{"tag": {change.Tag}}
	case model.OpFormat:
		form.Set("fstype", fs.Type)
		setText(form, "label", fs.Label)
	case model.OpMount:
		form.Set("mount_point", fs.Mount)
		form.Set("mount_options", fs.MountOptions)
	}
	return a.call(ctx, http.MethodPost, path, op, form, nil)
}

func (a *applier) setLayout(ctx context.Context, change model.Change) error {
	form := formOf(change.Values)
	form.Set("storage_layout", change.Name)
	for option, disk := range change.Values {
		if !strings.HasSuffix(option, "_device") {
			continue
		}
		if a.devices[disk].block == 0 {
			return outOfDate("disk", disk)
		}
		form.Set(option, strconv.Itoa(a.devices[disk].block))
	}
	m, err := a.callMachine(ctx, http.MethodPost, machinePath(a.id), "set_storage_layout", form)
	if err == nil {
		a.learnStorage(m.Storage)
	}
	return err
}

func (a *applier) createDevice(ctx context.Context, change model.Change) error {
	device, form := change.Device, url.Values{}
	var path, op string
	var err error
	switch device.Kind {
	case model.KindPartition:
		path, err = a.devicePath(device.On[0])
		path += "partitions/"
		setFlag(form, "bootable", device.Bootable)
	case model.KindVolume:
		path, err = a.groupPath(ctx, model.KindGroup, device.On[0])
		op = "create_logical_volume"
		form.Set("name", device.OwnName())
	case model.KindOther:
		path = a.nodePath("bcaches/")
		if form, err = a.cacheForm(ctx, device.Bcache); err == nil {
			form.Set("name", device.Name)
			err = a.addMembers(form, []string{device.Bcache.Backing}, "backing_device", "backing_partition")
		}
	default:
		if path = a.nodePath("raids/"); device.Kind == model.KindGroup {
			path = a.nodePath("volume-groups/")
		}
		form.Set("name", model.ShownName(device.Name))
		setText(form, "level", device.Level)
		if err = a.addMembers(form, device.On, "block_devices", "partitions"); err == nil {
			err = a.addMembers(form, device.Spares, "spare_devices", "spare_partitions")
		}
	}
	if err != nil {
		return err
	}
	if device.IsPiece() && !change.Rest {
		form.Set("size", strconv.FormatInt(device.Size, 10))
	}
	var reply entity.RAID // Of any other device only the id is used.
	if err := a.call(ctx, http.MethodPost, path, op, form, &reply); err != nil {
		return err
	}
	switch device.Kind {
	case model.KindPartition:
		a.devices[device.Name] = deviceRef{block: a.devices[device.On[0]].block, partition: reply.ID}
	case model.KindVolume:
		a.devices[device.Name] = deviceRef{block: reply.ID}
	default:
		a.devices[device.Name] = deviceRef{block: reply.VirtualDevice.ID, group: reply.ID}
	}
	return nil
}

func (a *applier) addMembers(form url.Values, members []string, blocks, partitions string) error {
	for _, name := range members {
		switch ref := a.devices[name]; {
		case ref.block == 0:
			return outOfDate("device", name)
		case ref.partition != 0:
			form.Add(partitions, strconv.Itoa(ref.partition))
		default:
			form.Add(blocks, strconv.Itoa(ref.block))
		}
	}
	return nil
}

func (a *applier) deleteDevice(ctx context.Context, device model.Device) error {
	r := request{method: http.MethodDelete}
	var err error
	switch device.Kind {
	case model.KindPartition:
		r.path, err = a.devicePath(device.Name)
	case model.KindVolume:
		r = request{method: http.MethodPost, op: "delete_logical_volume", params: url.Values{"id": {strconv.Itoa(a.devices[device.Name].block)}}}
		r.path, err = a.groupPath(ctx, model.KindGroup, device.On[0])
	default:
		r.path, err = a.groupPath(ctx, device.Kind, device.Name)
	}
	if err != nil {
		return err
	}
	return a.do(ctx, r, nil)
}
