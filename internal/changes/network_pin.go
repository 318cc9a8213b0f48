package changes

import (
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Pins returns those that still hold for a machine, and one for each automatic address that it has now.
func Pins(m *model.Machine, earlier []model.Pin) []model.Pin {
	pins := where(earlier, func(pin model.Pin) bool {
		return m.Status != model.StatusDeployed || slices.Contains(m.StaticAddresses(), pin.Link.Address)
	})
	for _, iface := range m.Interfaces {
		for _, link := range iface.Links {
			if link.Mode == auto && link.Address != "" {
				link.ID, link.Mode = 0, static
				pins = model.With(pins, model.Pin{Interface: iface.Name, Link: link})
			}
		}
	}
	return pins
}

// pin makes an automatic link on the pin's subnet static, on its own interface if that still has one.
func (w *networkPlanner) pin(pin model.Pin) {
	order := w.target.ordered()
	slices.SortStableFunc(order, func(a, b string) int {
		return first(w.target[a].Name == pin.Interface, w.target[b].Name == pin.Interface)
	})
	has := func(links []model.Link, mode string) bool {
		return slices.ContainsFunc(links, func(link model.Link) bool {
			return link.Mode == mode && link.Address != "" && link.Address == pin.Link.Address
		})
	}
	for _, key := range order {
		// Until its release, the machine has it as an automatic address still.
		if have := w.have[key]; has(w.linksOf(key), static) || have != nil && has(have.Links, auto) {
			return
		}
	}
	for _, key := range order {
		links := w.linksOf(key)
		if at := slices.IndexFunc(links, func(link model.Link) bool { return link.Mode == auto && link.SubnetID == pin.Link.SubnetID }); at >= 0 {
			if pin.Link.Address != "" {
				links[at].ID, links[at].Mode, links[at].Address = 0, static, pin.Link.Address
				w.target[key].Links = links
			}
			return
		}
	}
	// The automatic link has gone, and the static one is yet to come.
	for _, key := range order[:min(len(order), 1)] {
		links := w.linksOf(key)
		if w.target[key].Name == pin.Interface && w.keepsLinks(key) && len(links) > 0 &&
			!slices.ContainsFunc(links, func(link model.Link) bool { return link.SubnetID == pin.Link.SubnetID }) {
			w.target[key].Links = model.With(links, pin.Link)
		}
	}
}

func (w *networkPlanner) keepsLinks(key string) bool {
	have, want := w.have[key], w.target[key]
	return want.Links == nil && have != nil && have.VLAN.ID == want.VLAN.ID && w.target.master(key) == ""
}

// linksOf copies the links that an interface is to end up with.
func (w *networkPlanner) linksOf(key string) []model.Link {
	if w.keepsLinks(key) {
		return addressing(w.have[key].Links)
	}
	return slices.Clone(w.target[key].Links)
}

// Part is as much of a baseline as puts back the named interfaces and, if asked, the storage.
func Part(m *model.Machine, b *model.Baseline, interfaces []string, storage bool) *model.Baseline {
	part := &model.Baseline{Interfaces: map[string]model.InterfaceBaseline{}}
	if b == nil {
		return part
	}
	if storage {
		part.Storage, part.BootDisk = b.Storage, b.BootDisk
	}
	have := networkOf(m)
	for key, iface := range have {
		if !slices.Contains(interfaces, iface.Name) {
			continue
		}
		// A bond or bridge gives its NICs their links back.
		nics := where(iface.Parents, func(parent string) bool { return enslaves(iface.Type) && have[parent].Type == physical })
		for _, key := range append(nics, key) {
			if entry, touched := b.Interfaces[key]; touched {
				part.Interfaces[key] = entry
			}
		}
	}
	return part
}
