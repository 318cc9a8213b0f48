package changes

import (
	"maps"
	"reflect"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// withTag returns a copy of added with one more tag under key.
func withTag(added map[string][]string, key, tag string) map[string][]string {
	next := map[string][]string{}
	maps.Copy(next, added)
	next[key] = sorted(append(slices.Clone(added[key]), tag))
	return next
}

func diskTags(m *model.Machine, name string) []string {
	if i := slices.IndexFunc(m.Storage.Devices, func(disk model.BlockDevice) bool { return disk.Name == name }); i >= 0 {
		return m.Storage.Devices[i].Tags
	}
	return nil
}

func (r *storageDiff) tagDisk(disk string, tags []string) {
	for _, tag := range model.Without(sorted(tags), diskTags(r.m, disk)...) {
		r.do(model.Change{Op: model.OpTagDisk, Device: model.Device{Kind: model.KindDisk, Name: disk}, Tag: tag, What: "tag " + disk, New: tag})
	}
}

func untagDisks(m *model.Machine, added map[string][]string) (list []model.Change) {
	for _, disk := range keys(added) {
		for _, tag := range added[disk] {
			if slices.Contains(diskTags(m, disk), tag) {
				list = append(list, model.Change{Op: model.OpUntagDisk, Rebuild: true, Device: model.Device{Kind: model.KindDisk, Name: disk}, Tag: tag, What: "untag " + disk, Old: tag})
			}
		}
	}
	return list
}

func tagInterface(iface *model.Interface, tags []string) []model.Change {
	return each(model.Without(sorted(tags), iface.Tags...), func(tag string) model.Change {
		return model.Change{Op: model.OpTagInterface, Name: iface.Name, Tag: tag, What: "tag " + iface.Name, New: tag}
	})
}

func onlyTags(entry api.Interface) bool {
	return len(entry.Tags) > 0 && reflect.DeepEqual(entry, api.Interface{Name: entry.Name, Tags: entry.Tags})
}

// WithoutTags returns what entries say besides their tags.
func WithoutTags(entries []api.Interface) (rest []api.Interface) {
	for _, entry := range entries {
		if !onlyTags(entry) {
			entry.Tags = nil
			rest = append(rest, entry)
		}
	}
	return rest
}

// planTagsAlone answers for entries that only tag interfaces by name, and so must move nothing.
func planTagsAlone(m *model.Machine, entries []api.Interface) (list []model.Change, ok bool) {
	have := networkOf(m)
	for _, entry := range entries {
		iface := have.named(entry.Name)
		if iface == nil || !onlyTags(entry) {
			return nil, false
		}
		list = append(list, tagInterface(iface, entry.Tags)...)
	}
	return list, len(entries) > 0
}

// InterfaceTags cuts entries down to the tags that m's present interfaces lack, which MAAS adds in any status.
func InterfaceTags(m *model.Machine, entries []api.Interface) (tagged []api.Interface, err error) {
	if !slices.ContainsFunc(entries, func(entry api.Interface) bool { return len(entry.Tags) > 0 }) {
		return nil, nil
	}
	w := newNetworkPlanner(m, withExistingTypes(m, entries), &model.Catalog{})
	for _, step := range []func() *api.Error{w.pickNICs, w.addVirtual} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	for _, key := range w.listed() {
		if iface := w.have[key]; iface != nil {
			if missing := model.Without(w.entries[w.entryOf[key]].Tags, iface.Tags...); len(missing) > 0 {
				tagged = append(tagged, api.Interface{Name: iface.Name, Tags: missing})
			}
		}
	}
	return tagged, nil
}

func rememberInterfaceTags(added map[string][]string, m *model.Machine, list []model.Change) map[string][]string {
	now := networkOf(m)
	for _, change := range list {
		if change.Network() {
			now.simulate(change, m.Status)
		} else if iface := now.named(change.Name); iface != nil && change.Op == model.OpTagInterface {
			added = withTag(added, keyOf(iface), change.Tag)
		}
	}
	return added
}

// untagInterfaces passes over those that the agent has made, whose tags go with them.
func untagInterfaces(m *model.Machine, b *model.Baseline) (list []model.Change) {
	have := networkOf(m)
	for _, key := range keys(b.InterfaceTags) {
		entry, touched := b.Interfaces[key]
		for _, tag := range b.InterfaceTags[key] {
			if iface := have[key]; iface != nil && (!touched || entry.Old != nil) && slices.Contains(iface.Tags, tag) {
				list = append(list, model.Change{Op: model.OpUntagInterface, Name: iface.Name, Tag: tag, What: "untag " + iface.Name, Old: tag})
			}
		}
	}
	return list
}
