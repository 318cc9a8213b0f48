package simulator

import (
	"net/http"
	"slices"
	"strings"
)

func storageRoutes() routeTable {
	read := route{anyUser, onDevice(func(*call, *device) error { return nil })}
	ready := func(action string, f func(*call, *device) error) route {
		return route{admin, onDevice(func(c *call, d *device) error {
			if err := c.needReady(action); err != nil {
				return err
			}
			return f(c, d)
		})}
	}
	withShared := func(noun, owner string, routes map[string]route) map[string]route {
		for op, f := range map[string]func(*call, *device) error{
			"format": (*call).formatDevice, "unformat": (*call).unformat, "mount": (*call).mount, "unmount": (*call).unmount,
		} {
			routes["POST "+op] = route{editor, onDevice(func(c *call, d *device) error {
				if err := c.needReadyOrAllocated(op+" "+noun, owner); err != nil {
					return err
				}
				return f(c, d)
			})}
		}
		update := "update " + noun + " because the " + owner
		routes["GET"] = read
		routes["DELETE"] = ready("delete block device because the "+owner, (*call).deleteDevice)
		for op, f := range map[string]func(*call, *device) error{
			"add_tag":    (*call).tagDevice,
			"remove_tag": func(c *call, d *device) error { d.tags = without(d.tags, c.get("tag")); return nil },
		} {
			if routes["POST "+op] = ready(update, f); noun == "partition" {
				routes["POST "+op] = route{admin, onDevice(f)}
			}
		}
		return routes
	}
	table := groupRoutes()
	table["nodes/*/blockdevices/"] = map[string]route{
		"GET": {anyUser, (*call).listDevices},
	}
	table["nodes/*/blockdevices/*/"] = withShared("block device", "machine", map[string]route{
		"PUT":                ready("update block device because the machine", func(*call, *device) error { return nil }), // MAAS ignores tags, and no other field is simulated
		"POST set_boot_disk": {admin, withDevice((*call).setBootDisk)},
	})
	table["nodes/*/blockdevices/*/partitions/"] = map[string]route{
		"GET":  {anyUser, withDevice(func(c *call, d *device) (any, error) { return each(d.partitions, c.mc.showPartition), nil })},
		"POST": {admin, withDevice((*call).createPartition)},
	}
	table["nodes/*/blockdevices/*/partition/*"] = withShared("partition", "node", map[string]route{}) // no final slash
	return table
}

func (c *call) tagDevice(d *device) error {
	if c.get("tag") == "" {
		return invalid("tags", "Item %d in the array did not validate: This field cannot be blank.", len(d.tags)+1)
	}
	d.tags = c.withTag(d.tags)
	return nil
}

func (c *call) listDevices() (any, error) {
	disks := each(c.mc.devices, c.mc.showDisk)
	for i := range disks {
		disks[i].firmwareJSON = nil
	}
	return disks, nil
}

// withDevice finds the block device or partition in the path.
func withDevice(h func(*call, *device) (any, error)) handler {
	return func(c *call) (any, error) {
		d := findDevice(c.mc.devices, c.args[1])
		if d == nil {
			return nil, notFound("BlockDevice")
		}
		if len(c.args) > 2 {
			if d = findDevice(d.partitions, c.args[2]); d == nil {
				return nil, notFound("Partition")
			}
		}
		return h(c, d)
	}
}

// onDevice runs f on that device, and answers with what is left of it.
func onDevice(f func(*call, *device) error) handler {
	return withDevice(func(c *call, d *device) (any, error) {
		if err := f(c, d); err != nil || c.method == http.MethodDelete {
			return nil, err
		}
		return c.mc.showDevice(d), nil
	})
}

func (c *call) needReady(action string) error {
	if c.mc.status != statusReady {
		return conflict("Cannot %s is not Ready.", action)
	}
	return nil
}

func (c *call) needReadyOrAllocated(action, owner string) error {
	switch {
	case !c.mc.status.in(statusReady, statusAllocated):
		return conflict("Cannot %s because the %s is not Ready or Allocated.", action, owner)
	case c.mc.status == statusReady && !c.isAdmin():
		return refuse(http.StatusForbidden, "Cannot %s because you don't have the permissions on a Ready %s.", action, owner)
	}
	return nil
}

func (c *call) setBootDisk(d *device) (any, error) {
	if err := c.needReady("set as boot disk because the machine"); err != nil {
		return nil, err
	}
	if !d.physical() {
		return nil, refuse(http.StatusBadRequest, "Cannot set a virtual block device as the boot disk.")
	}
	if d.fs != nil && d.fs.group != nil {
		return nil, invalid("boot_disk", "Cannot be set as the boot disk; already in-use in %s '%s'.", d.fs.group.kind.title, d.fs.group.name)
	}
	c.mc.bootDisk, d.fs = d, nil // a file system on the whole disk goes without a word
	return plainText("OK"), nil
}

// parseBytes reads an optional size within bounds; 0 if there is none.
func (c *call) parseBytes(most int64) (int64, error) {
	size, ok := parseSize(c.get("size"), 0)
	switch {
	case c.get("size") == "":
		return 0, nil
	case !ok:
		return 0, invalid("size", "Enter a valid value.")
	case size < alignment:
		return 0, invalid("size", "Ensure this value is greater than or equal to %d.", alignment)
	case size > most:
		return 0, invalid("size", "Ensure this value is less than or equal to %d.", most)
	}
	return size, nil
}

func (c *call) createPartition(d *device) (any, error) {
	if err := c.needReady("create partition because the node"); err != nil {
		return nil, err
	}
	size, err := c.parseBytes(d.size)
	switch {
	case err != nil:
		return nil, err
	case d.fs != nil:
		return nil, invalid(wholeForm, "Cannot create a partition table on a block device that has a filesystem.")
	case d.from != nil && d.from.kind == volumeGroups:
		return nil, invalid(wholeForm, "Cannot create a partition table on a logical volume.")
	case max(align(size), alignment) > d.available():
		return nil, invalid("size", "Partition cannot be saved; not enough free space on the block device.")
	}
	return c.mc.showPartition(c.addPartition(d, size, c.flag("bootable"))), nil
}

func (c *call) deleteDevice(d *device) error {
	switch g := d.groupOf(); {
	case g != nil:
		return invalid(wholeForm, "Cannot delete %s because its part of a %s.", d.fullName(), g.kind.title)
	case d.disk != nil:
		d.disk.partitions = without(d.disk.partitions, d)
	case d.from != nil && d.from.kind != volumeGroups:
		return c.mc.removeGroup(d.from)
	default:
		if c.mc.devices = without(c.mc.devices, d); c.mc.bootDisk == d {
			c.mc.bootDisk = nil
		}
	}
	return nil
}

var formats = strings.Fields("ext2 ext4 xfs fat32 vfat swap btrfs zfsroot")

func (c *call) formatDevice(d *device) error {
	problems := fieldErrors{}
	switch fstype := c.get("fstype"); {
	case !slices.Contains(formats, fstype):
		problems.badChoice("fstype", fstype)
	case len(c.get("label")) > 255:
		problems.add("label", "Ensure this value has at most 255 characters (it has %d).", len(c.get("label")))
	case len(d.partitions) > 0:
		problems.add(wholeForm, "Cannot format block device with a partition table.")
	case d.groupOf() != nil:
		problems.add(wholeForm, "Cannot format a device that is part of a %s.", d.groupOf().kind.title)
	case d == c.mc.bootDevice():
		problems.add(wholeForm, "Cannot place filesystem directly on the boot disk. Create a partition on the boot disk first and then format the partition.")
	default:
		c.format(d, fstype, c.get("label"), "")
	}
	return problems.orNil()
}

func (c *call) unformat(d *device) error {
	switch {
	case d.fs == nil:
		return refuse(http.StatusBadRequest, "Block device is not formatted.")
	case d.fs.mountPoint != "":
		return refuse(http.StatusBadRequest, "Filesystem is mounted and cannot be unformatted. Unmount the filesystem before unformatting the block device.")
	case d.fs.group != nil:
		return refuse(http.StatusBadRequest, "Filesystem is part of a %s, and cannot be unformatted.", d.fs.group.kind.title)
	}
	d.fs = nil
	return nil
}

// mounted returns a copy of fs at the form's mount point.
func (c *call) mounted(fs filesystem) (*filesystem, error) {
	point := c.get("mount_point")
	switch {
	case fs.fstype == "swap":
		point = "none"
	case !strings.HasPrefix(point, "/"):
		return nil, invalid("mount_point", "Enter a valid value.")
	case point != fs.mountPoint && c.mc.isMounted(point):
		return nil, invalid(wholeForm, "Another filesystem is already mounted at %s.", point)
	}
	fs.mountPoint, fs.options, fs.mountedByHand = point, c.get("mount_options"), true
	return &fs, nil
}

func (c *call) mount(d *device) error {
	switch {
	case d.fs == nil:
		return invalid(wholeForm, "Cannot mount an unformatted partition or block device.")
	case d.fs.group != nil:
		return invalid(wholeForm, "Filesystem is part of a filesystem group, and cannot be mounted.")
	}
	fs, err := c.mounted(*d.fs)
	if err == nil {
		d.fs = fs
	}
	return err
}

func (c *call) unmount(d *device) error {
	switch {
	case d.fs == nil:
		return refuse(http.StatusBadRequest, "Block device is not formatted.")
	case d.fs.mountPoint == "":
		return refuse(http.StatusBadRequest, "Filesystem is already unmounted.")
	}
	d.fs = &filesystem{fstype: d.fs.fstype, label: d.fs.label, uuid: d.fs.uuid}
	return nil
}

func (c *call) mountSpecial() (any, error) {
	if !c.mc.status.in(statusReady, statusAllocated) {
		return nil, conflict("Cannot mount the filesystem because the machine is not Ready or Allocated.")
	}
	problems := fieldErrors{}
	if problems.oneOf("fstype", c.get("fstype"), "tmpfs", "ramfs"); len(problems) > 0 {
		return nil, problems
	}
	fs, err := c.mounted(filesystem{fstype: c.get("fstype"), uuid: c.newUUID()})
	if err != nil {
		return nil, err
	}
	c.mc.special = append(c.mc.special, fs)
	return c.show(c.mc), nil
}
