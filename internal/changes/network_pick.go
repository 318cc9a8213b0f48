package changes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// withExistingTypes lets an entry with no type name a bond, VLAN or bridge that the machine has.
func withExistingTypes(m *model.Machine, entries []api.Interface) []api.Interface {
	entries = slices.Clone(entries)
	for i, entry := range entries {
		at := slices.IndexFunc(m.Interfaces, func(iface model.Interface) bool { return iface.Name == entry.Name })
		if entry.Type != "" || entry.Match != nil || at < 0 || m.Interfaces[at].Type == physical {
			continue
		}
		have := m.Interfaces[at]
		entries[i].Type = have.Type
		if len(entry.Parents) == 0 {
			entries[i].Parents = have.Parents
		}
		if have.Type == vlan && entry.VID == nil {
			entries[i].VID = &have.VLAN.VID
		}
	}
	return entries
}

func isNIC(entry api.Interface) bool { return cmp.Or(entry.Type, physical) == physical }

func speed(nic *model.Interface) int { return cmp.Or(nic.LinkSpeed, nic.Speed) }

// pickNICs gives each physical entry a NIC of its own, and the NIC the entry's name.
func (w *networkPlanner) pickNICs() *api.Error {
	nics := where(each(w.have.ordered(), func(key string) *model.Interface { return w.have[key] }),
		func(iface *model.Interface) bool { return iface.Type == physical })
	// A loose rule should take neither an unplugged NIC nor the one that the machine boots from.
	slices.SortStableFunc(nics, func(a, b *model.Interface) int {
		return cmp.Or(first(a.LinkSpeed > 0, b.LinkSpeed > 0), first(!a.Boot, !b.Boot))
	})
	var rules []int
	var candidates [][]int
	for i, entry := range w.entries {
		if isNIC(entry) {
			rules, candidates = append(rules, i), append(candidates, w.candidates(entry, nics))
		}
	}
	picks, short := assign(candidates)
	if picks == nil && len(rules) > 0 {
		return w.noNIC(rules[short], len(candidates[short]) > 0)
	}
	for rule, i := range rules {
		entry, key := w.entries[i], keyOf(nics[picks[rule]])
		if other := w.have.named(entry.Name); other != nil && keyOf(other) != key {
			return mismatch(item("interfaces", i)+".name", "%s cannot be renamed %s, since %s has another interface of that name; %s",
				w.have[key].Name, entry.Name, w.m.Hostname, w.inventory())
		}
		w.target[key].Name = cmp.Or(entry.Name, w.target[key].Name)
		w.bind(i, key)
		if entry.Match != nil && entry.Match.Name != "" && w.names[entry.Match.Name] == "" {
			w.names[entry.Match.Name] = key
		}
	}
	return nil
}

func (w *networkPlanner) candidates(entry api.Interface, nics []*model.Interface) []int {
	match := api.NICMatch{Name: entry.Name}
	if entry.Match != nil {
		match = *entry.Match
	}
	if match.Name != "" && entry.Name != "" && !slices.ContainsFunc(nics, func(nic *model.Interface) bool { return nic.Name == match.Name }) {
		// An earlier run may have renamed it.
		match.Name = entry.Name
	}
	mac, _ := model.ParseMAC(match.MAC)
	var found []int
	for i, nic := range nics {
		switch {
		case match.Name != "" && nic.Name != match.Name,
			match.MAC != "" && !strings.EqualFold(nic.MAC, mac),
			match.Boot != nil && nic.Boot != *match.Boot,
			match.Tag != "" && !slices.Contains(nic.Tags, match.Tag),
			speed(nic) < match.MinSpeed:
		case nic.Name == entry.Name:
			return []int{i}
		case match.Name != "" || entry.Name == "" || !w.namedAsParent(nic.Name):
			found = append(found, i)
		}
	}
	return found
}

// namedAsParent says that some entry counts on a NIC's present name.
func (w *networkPlanner) namedAsParent(name string) bool {
	return slices.ContainsFunc(w.entries, func(entry api.Interface) bool { return slices.Contains(entry.Parents, name) })
}

func (w *networkPlanner) noNIC(index int, taken bool) *api.Error {
	entry, field := w.entries[index], item("interfaces", index)
	switch {
	case taken:
		return mismatch(field, "every NIC of %s that fits is taken by another entry; %s", w.m.Hostname, w.inventory())
	case entry.Match == nil:
		return mismatch(field+".name", "%s has no NIC %s; %s", w.m.Hostname, entry.Name, w.inventory())
	}
	rule := map[string]string{"name": entry.Match.Name, "mac": entry.Match.MAC, "tag": entry.Match.Tag}
	if entry.Match.Boot != nil {
		rule["boot"] = fmt.Sprint(*entry.Match.Boot)
	}
	if entry.Match.MinSpeed != 0 {
		rule["min_speed"] = fmt.Sprint(entry.Match.MinSpeed)
	}
	return mismatch(field+".match", "%s has no free NIC with %.200s; %s", w.m.Hostname, pairs(rule, " "), w.inventory())
}

func (w *networkPlanner) inventory() string {
	return "it has " + listing(each(w.m.Interfaces, func(iface model.Interface) string {
		if iface.Type != physical {
			return iface.Name + " (" + iface.Type + ")"
		}
		facts := []string{iface.MAC}
		if speed(&iface) > 0 {
			facts = append(facts, fmt.Sprintf("%d Mbit/s", speed(&iface)))
		}
		if iface.Boot {
			facts = append(facts, "boot")
		}
		return iface.Name + " (" + join(append(facts, iface.Tags...)) + ")"
	}))
}
