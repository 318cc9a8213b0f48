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
			made := b.partition(item(field+".partitions", i)+".size", name, bytesOf(partition.Size), filesystem(partition.Filesystem))
			names[model.PartitionName(diskLabel(disk), i+1)], names[partition.Name] = made, made
		}
	}
	delete(names, "")
	var used []string
	resolve := func(field string, members []string) []string {
		found := each(members, func(member string) string { return names[member] })
		for i, name := range found {
			switch {
			case b.err != nil:
			case name == "":
				b.err = mismatch(item(field, i), "%s is neither a disk of %s nor the name of a disk, partition or earlier RAID in storage; %s", members[i], s.m.Hostname, diskInventory(s.m))
			case slices.Contains(used, name) || b.get(name).Filesystem.Type != "" || len(b.pieces(name)) > 0:
				b.err = invalid(item(field, i), "%s is already partitioned, formatted or part of something else", members[i])
			}
			used = append(used, name)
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
	for i, group := range s.want.VolumeGroups {
		field := item("storage.volume_groups", i)
		b.group(group.Name, resolve(field+".devices", group.Devices))
		for j, volume := range group.Volumes {
			b.volume(item(field+".volumes", j)+".size", group.Name, volume.Name, bytesOf(volume.Size), filesystem(volume.Filesystem))
		}
	}
	return b.stack, b.err
}
