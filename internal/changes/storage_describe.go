package changes

import (
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// describe lays out the entries on empty disks.
func (s *layoutDraft) describe() (stack, *api.Error) {
	b := &builder{m: s.m, stack: s.now.bare()}
	names := map[string]string{}
	for entry, disk := range s.want.Disks {
		field, name := item("storage.disks", entry), s.picks[entry]
		if len(disk.Partitions) == 0 && s.described(entry) && name == s.boot {
			// MAAS puts nothing straight on the boot disk.
			name = b.partition(field, name, 0, model.Filesystem{})
		}
		names[diskLabel(disk)] = name
		b.format(name, filesystem(disk.Filesystem))
		for i, partition := range disk.Partitions {
			made := b.partition(item(field+".partitions", i)+".size", name, b.sizeOn(name, partition.Size), filesystem(partition.Filesystem))
			names[model.PartitionName(diskLabel(disk), i+1)], names[partition.Name] = made, made
		}
	}
	delete(names, "")
	var used []string
	claim := func(field, member string) string {
		name := names[member]
		switch {
		case b.err != nil:
		case name == "":
			b.err = mismatch(field, "%s is neither a disk of %s nor the name of a disk, partition or earlier RAID in storage; %s", member, s.m.Hostname, diskInventory(s.m))
		case slices.Contains(used, name) || b.get(name).Filesystem.Type != "" || len(b.pieces(name)) > 0:
			b.err = invalid(field, "%s is already partitioned, formatted or part of something else", member)
		}
		used = append(used, name)
		return name
	}
	resolve := func(field string, members []string) (found []string) {
		for i, member := range members {
			found = append(found, claim(item(field, i), member))
		}
		return found
	}
	for i, raid := range s.want.RAIDs {
		field := item("storage.raids", i)
		if b.index(raid.Name) >= 0 {
			return nil, invalid(field+".name", "%s already has a device called %s", s.m.Hostname, raid.Name)
		}
		b.raid(raid.Name, raidLevel(raid.Level), resolve(field+".devices", raid.Devices), resolve(field+".spares", raid.Spares), filesystem(raid.Filesystem))
		names[raid.Name] = raid.Name
	}
	b.bcaches(s.want.Bcaches, claim)
	for _, entry := range s.want.Bcaches {
		names[entry.Name] = entry.Name
	}
	for i, group := range s.want.VolumeGroups {
		field := item("storage.volume_groups", i)
		b.group(group.Name, resolve(field+".devices", group.Devices))
		for j, volume := range group.Volumes {
			b.volume(item(field+".volumes", j)+".size", group.Name, volume.Name, b.sizeOn(model.GroupName(group.Name), volume.Size), filesystem(volume.Filesystem))
		}
	}
	return b.stack, b.err
}
