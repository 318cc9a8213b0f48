package changes

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// networkPlanner works out the interfaces that a machine should end up with.
type networkPlanner struct {
	m       *model.Machine
	catalog *model.Catalog
	entries []api.Interface

	have, target network
	// names gives the key for each name that an entry may use as a parent.
	names map[string]string
	// entryOf gives the index of the entry that describes an interface.
	entryOf map[string]int
}

func newNetworkPlanner(m *model.Machine, entries []api.Interface, catalog *model.Catalog) *networkPlanner {
	w := &networkPlanner{m: m, catalog: catalog, entries: entries, have: networkOf(m), names: map[string]string{}, entryOf: map[string]int{}}
	w.target = newTarget(w.have)
	for key, iface := range w.have {
		w.names[iface.Name] = key
	}
	return w
}

func planNetwork(m *model.Machine, entries []api.Interface, catalog *model.Catalog, pins []model.Pin) ([]model.Change, *api.Error) {
	if len(entries)+len(pins) == 0 {
		return nil, nil
	}
	w := newNetworkPlanner(m, entries, catalog)
	for _, step := range []func() *api.Error{w.pickNICs, w.addVirtual, w.addLinks, w.dropConflicts, w.checkMTUs, w.chooseVLANs, w.checkAddresses} {
		if len(entries) == 0 {
			break
		}
		if err := step(); err != nil {
			return nil, err
		}
	}
	for _, pin := range pins {
		w.pin(pin)
	}
	r := diffNetwork(m, w.target)
	for _, key := range w.listed() {
		if iface := r.now[key]; iface != nil {
			r.list = append(r.list, tagInterface(iface, entries[w.entryOf[key]].Tags)...)
		}
	}
	return r.list, nil
}

func (w *networkPlanner) bind(index int, key string) {
	entry, iface := w.entries[index], w.target[key]
	w.entryOf[key], w.names[iface.Name] = index, key
	if name := label(entry); name != "" {
		w.names[name] = key
	}
	maps.Copy(iface.Options, options(entry))
	if entry.AcceptRA != nil {
		iface.AcceptRA = strconv.FormatBool(*entry.AcceptRA)
	}
	if entry.MTU != 0 {
		iface.MTU = entry.MTU
	}
}

// listed returns the keys of the interfaces that entries describe, in the entries' order.
func (w *networkPlanner) listed() []string {
	return slices.SortedFunc(maps.Keys(w.entryOf), func(a, b string) int { return w.entryOf[a] - w.entryOf[b] })
}

// needed says that an entry describes the interface or something on top of it.
func (w *networkPlanner) needed(key string) bool {
	_, isListed := w.entryOf[key]
	return isListed || slices.ContainsFunc(w.target.children(key), w.needed)
}

func (w *networkPlanner) field(key string) string {
	if index, ok := w.entryOf[key]; ok {
		return item("interfaces", index)
	}
	return "interfaces"
}

// addVirtual adds the bonds, VLANs and bridges, in whatever order they were listed.
func (w *networkPlanner) addVirtual() *api.Error {
	waiting := map[string]int{}
	var labels []string
	for i, entry := range w.entries {
		if !isNIC(entry) {
			waiting[label(entry)], labels = i, append(labels, label(entry))
		}
	}
	for _, name := range parentsFirst(labels, func(name string) []string { return w.entries[waiting[name]].Parents }) {
		index := waiting[name]
		var parents []string
		for j, parent := range w.entries[index].Parents {
			field := item(item("interfaces", index)+".parents", j)
			if _, loops := waiting[parent]; loops {
				return invalid(field, "%s and %s are built on each other", name, parent)
			}
			if w.names[parent] == "" {
				return mismatch(field, "%s has no interface %.80s; %s", w.m.Hostname, parent, w.inventory())
			}
			parents = append(parents, w.names[parent])
		}
		if err := w.add(index, parents); err != nil {
			return err
		}
		delete(waiting, name)
	}
	return w.checkParents()
}

func (w *networkPlanner) add(index int, parents []string) *api.Error {
	entry, field := w.entries[index], item("interfaces", index)
	name := entry.Name
	if name == "" {
		name = w.vlanName(parents[0], *entry.VID)
	}
	iface := w.target.named(name)
	if iface != nil && iface.Type == physical {
		return mismatch(field+".name", "%s is a NIC of %s, so a %s cannot have that name", name, w.m.Hostname, entry.Type)
	}
	if _, twice := w.entryOf[name]; twice {
		return invalid(field+".name", "two interfaces are called %s", name)
	}
	if iface == nil || iface.Type != entry.Type {
		iface = &model.Interface{Name: name, Type: entry.Type, Options: map[string]string{}}
	}
	if entry.Type == vlan {
		iface.VLAN.VID = *entry.VID
	}
	iface.Parents = parents
	w.target[name] = iface
	w.bind(index, name)
	return nil
}

// vlanName names a VLAN interface that its entry does not.
func (w *networkPlanner) vlanName(parent string, vid int) string {
	for _, key := range w.have.children(parent) {
		if child := w.have[key]; child.Type == vlan && child.VLAN.VID == vid {
			return child.Name
		}
	}
	if name := w.target[parent].Name + "." + strconv.Itoa(vid); interfaceForm.pattern.MatchString(name) {
		return name
	}
	// PARENT.VID is longer than Linux allows.
	for n := 0; ; n++ {
		if name := fmt.Sprintf("vlan%d.%d", n, vid); w.target.named(name) == nil {
			return name
		}
	}
}

// checkParents also catches what was on top of an interface that has changed its type.
func (w *networkPlanner) checkParents() *api.Error {
	seen := map[string]bool{}
	for _, key := range w.target.ordered() {
		iface := w.target[key]
		for _, parent := range iface.Parents {
			_, isListed := w.entryOf[key]
			_, parentIsListed := w.entryOf[parent]
			under := w.target[parent]
			switch {
			case !seen[parent]:
				return invalid(w.field(key)+".parents", "%s and %s are built on each other", iface.Name, under.Name)
			case (isListed || parentIsListed) && (under.Type == iface.Type || iface.Type == bond && under.Type != physical):
				return invalid(w.field(key)+".parents", "the %s %s cannot be built on the %s %s", iface.Type, iface.Name, under.Type, under.Name)
			}
		}
		if len(sorted(iface.Parents)) < len(iface.Parents) {
			return invalid(w.field(key)+".parents", "two of the parents of %s are the same NIC", iface.Name)
		}
		seen[key] = true
	}
	return nil
}

// clashes says that MAAS cannot have both on one parent.
func clashes(a, b *model.Interface) bool {
	return a.Type == bond || b.Type == bond || a.Type == b.Type && (a.Type == bridge || a.VLAN.VID == b.VLAN.VID)
}

// dropConflicts drops the interfaces that no entry needs and that hold a parent that one does need.
func (w *networkPlanner) dropConflicts() *api.Error {
	for _, key := range w.listed() {
		iface := w.target[key]
		for _, parent := range iface.Parents {
			for _, other := range w.target.children(parent) {
				if other == key || w.target[other] == nil || !clashes(iface, w.target[other]) {
					continue
				}
				if w.needed(other) {
					return invalid(w.field(key)+".parents", "%s cannot carry both %s and %s", w.target[parent].Name, iface.Name, other)
				}
				w.target.remove(other)
			}
		}
		master := w.target.master(key)
		switch {
		case master == "" || len(addressing(iface.Links)) == 0:
		case w.needed(master):
			return invalid(w.field(key)+".links", "%s is part of %s, so the links belong there", iface.Name, master)
		default:
			w.target.remove(master)
		}
	}
	// Only now is it known which bonds and bridges stay.
	for _, key := range w.listed() {
		if w.target.master(key) != "" {
			w.target[key].Links = nil
		}
	}
	return nil
}

// checkMTUs refuses a pair of MTUs of which MAAS would keep changing one to fit the other.
func (w *networkPlanner) checkMTUs() *api.Error {
	lowest := map[string]string{}
	asked := func(key string) int {
		if index, ok := w.entryOf[key]; ok {
			return w.entries[index].MTU
		}
		return 0
	}
	for _, key := range w.target.ordered() {
		for _, parent := range w.target[key].Parents {
			if limit := lowest[parent]; limit != "" && (lowest[key] == "" || asked(limit) < asked(lowest[key])) {
				lowest[key] = limit
			}
		}
		limit := lowest[key]
		switch {
		case limit != "" && asked(key) > asked(limit):
			return invalid(w.field(key)+".mtu", "%d is above the MTU of %s beneath it, %d", asked(key), w.target[limit].Name, asked(limit))
		case asked(key) != 0:
			lowest[key] = key
		case limit != "":
			// If it is made anew, the MTU that it had must not raise its parents'.
			w.target[key].MTU = min(w.target[key].MTU, asked(limit))
		}
	}
	return nil
}
