package changes

import (
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/maas-agent/maas-agent/internal/model"
)

// The keys of InterfaceBaseline.Ours that are not attributes.
const (
	shapeKey   = "shape"
	linksKey   = "links"
	gatewayKey = "gateway"
)

func rememberNetwork(prev map[string]model.InterfaceBaseline, m *model.Machine, list []model.Change) map[string]model.InterfaceBaseline {
	if len(list) == 0 {
		return prev
	}
	now := networkOf(m)
	baseline := map[string]model.InterfaceBaseline{}
	for key, entry := range prev {
		baseline[key] = pruned(entry, now[key], now)
	}
	for _, change := range list {
		before := now.clone()
		now.simulate(change, m.Status)
		for _, key := range sorted(append(keys(before), keys(now)...)) {
			if !reflect.DeepEqual(before[key], cloneInterface(now[key])) {
				record(baseline, key, before[key], now[key])
			}
		}
		if iface := now.named(change.Name); iface != nil && borrowsLinks(iface, m.Status) {
			shareLinks(baseline, now, iface)
		}
	}
	return baseline
}

// pruned copies an entry without the values that are past, so that a baseline does not grow with every change.
func pruned(entry model.InterfaceBaseline, have *model.Interface, now network) model.InterfaceBaseline {
	values := attributes(have)
	values[shapeKey] = shape(have)
	entry.Old, entry.Ours = cloneInterface(entry.Old), maps.Clone(entry.Ours)
	for attribute, written := range entry.Ours {
		entry.Ours[attribute] = where(written, func(value string) bool {
			return attribute == gatewayKey || value == "" || value == values[attribute]
		})
	}
	entry.Links = where(entry.Links, func(link model.Link) bool {
		return slices.ContainsFunc(keys(now), func(key string) bool { return slices.ContainsFunc(now[key].Links, link.Fits) })
	})
	return entry
}

// record notes one step of one interface. Before or after is nil where it does not exist.
func record(baseline map[string]model.InterfaceBaseline, key string, before, after *model.Interface) {
	entry, known := baseline[key]
	if !known {
		entry = model.InterfaceBaseline{Old: cloneInterface(before), Ours: map[string][]string{}}
	}
	if entry.Ours == nil {
		entry.Ours = map[string][]string{}
	}
	touch := func(attribute string, values ...string) {
		// What someone else made of an attribute before we first change it is what we put back.
		if _, touched := entry.Ours[attribute]; !touched && entry.Old != nil && shape(before) == shape(entry.Old) {
			copyAttribute(entry.Old, before, attribute)
		}
		entry.Ours[attribute] = sorted(append(values, entry.Ours[attribute]...))
	}
	remade := before == nil || after == nil
	old, values := attributes(before), attributes(after)
	for _, attribute := range slices.Concat(keys(old), keys(values), where(keys(entry.Ours), isOption)) {
		if !remade && old[attribute] == values[attribute] {
			continue
		}
		if _, touched := entry.Ours[attribute]; !touched && !remade && isOption(attribute) && shape(before) != shape(entry.Old) {
			// It has the default that it got when we made it.
			touch(attribute, old[attribute])
		}
		touch(attribute, values[attribute])
	}
	if remade {
		touch(shapeKey, shape(after))
	}
	if remade || !slices.Equal(before.Links, after.Links) {
		touch(linksKey)
	}
	if after != nil {
		var had []model.Link
		if before != nil {
			had = before.Links
		}
		_, added := compareLinks(had, addressing(after.Links))
		entry.Links = withLinks(entry.Links, added)
		for _, link := range after.Links {
			if link.DefaultGateway && !slices.Contains(had, link) {
				touch(gatewayKey, strconv.Itoa(link.SubnetID))
			}
		}
	}
	baseline[key] = entry
}

// shareLinks counts a bridge's links as ours on its parent too, where release will put them.
func shareLinks(baseline map[string]model.InterfaceBaseline, now network, iface *model.Interface) {
	for _, parent := range iface.Parents {
		lent := cloneInterface(now[parent])
		lent.Links = iface.Links
		record(baseline, parent, now[parent], lent)
	}
}

func withLinks(links, more []model.Link) []model.Link {
	for _, link := range more {
		link.ID, link.DefaultGateway = 0, false
		if !slices.Contains(links, link) {
			links = append(links, link)
		}
	}
	return links
}

func copyAttribute(to, from *model.Interface, attribute string) {
	switch {
	case attribute == "name":
		to.Name = from.Name
	case attribute == "vlan":
		to.VLAN = from.VLAN
	case attribute == "mtu":
		to.MTU = from.MTU
	case attribute == acceptRA:
		to.AcceptRA = from.AcceptRA
	case attribute == linksKey:
		to.Links = slices.Clone(from.Links)
	case isOption(attribute):
		to.Options[attribute] = from.Options[attribute]
	}
}
