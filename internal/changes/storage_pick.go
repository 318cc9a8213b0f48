package changes

import (
	"cmp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

func physicalDisks(m *model.Machine) []model.BlockDevice {
	disks := where(m.Storage.Devices, func(block model.BlockDevice) bool { return !block.Virtual })
	slices.SortStableFunc(disks, func(a, b model.BlockDevice) int { return a.ID - b.ID })
	return disks
}

// pickDisks gives each entry a disk of its own, out of those that may lets it have.
func pickDisks(m *model.Machine, entries []api.Disk, may func(entry int, disk string) bool) ([]string, *api.Error) {
	disks := physicalDisks(m)
	candidates := make([][]int, len(entries))
	fitting := make([]int, len(entries))
	for i, entry := range entries {
		match := diskMatch(entry)
		for j, disk := range disks {
			if fitsDisk(match, disk) {
				fitting[i]++
				if may(i, disk.Name) {
					candidates[i] = append(candidates[i], j)
				}
			}
		}
		order := map[string]int{"smallest": 1, "largest": -1}[match.Pick]
		slices.SortStableFunc(candidates[i], func(a, b int) int { return order * cmp.Compare(disks[a].Size, disks[b].Size) })
	}
	picks, short := assign(candidates)
	if picks != nil || len(entries) == 0 {
		return each(picks, func(j int) string { return disks[j].Name }), nil
	}
	entry, field := entries[short], item("storage.disks", short)
	if fitting[short] > 0 {
		return nil, mismatch(field, "every disk of %s that fits is taken by another entry or holds the system; %s", m.Hostname, diskInventory(m))
	}
	match := diskMatch(entry)
	return nil, mismatch(field, "%s has no disk with %.200s; %s", m.Hostname, cmp.Or(pairs(map[string]string{
		"name": match.Name, "serial": match.Serial, "id_path": match.IDPath, "model": match.Model, "tags": strings.Join(match.Tags, " and "),
		"min_size": string(match.MinSize), "max_size": string(match.MaxSize),
	}, " "), "any size"), diskInventory(m))
}

func diskMatch(entry api.Disk) api.DiskMatch {
	if entry.Match == nil {
		return api.DiskMatch{Name: entry.Name}
	}
	return *entry.Match
}

func fitsDisk(match api.DiskMatch, disk model.BlockDevice) bool {
	return (match.Name == "" || match.Name == disk.Name) &&
		(match.Serial == "" || strings.EqualFold(match.Serial, disk.Serial)) &&
		(match.IDPath == "" || match.IDPath == disk.IDPath) &&
		(match.Model == "" || strings.EqualFold(match.Model, disk.Model)) &&
		!slices.ContainsFunc(match.Tags, func(tag string) bool { return !slices.Contains(disk.Tags, tag) }) &&
		disk.Size >= bytesOf(match.MinSize) &&
		(match.MaxSize == "" || disk.Size <= bytesOf(match.MaxSize))
}

// bytesOf reads a size that has been checked. It is 0 for none.
func bytesOf(size api.Scalar) int64 {
	bytes, _ := ParseSize(string(size))
	return bytes
}

func diskInventory(m *model.Machine) string {
	return "its disks are " + listing(each(physicalDisks(m), func(disk model.BlockDevice) string {
		facts := where(append([]string{sizeText(disk.Size), disk.Model, disk.Serial}, disk.Tags...), func(fact string) bool { return fact != "" })
		return disk.Name + " (" + join(facts) + ")"
	}))
}
