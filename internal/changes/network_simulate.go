package changes

import (
	"slices"
	"strconv"

	"github.com/maas-agent/maas-agent/internal/model"
)

// simulate does to n what MAAS does on a change, side effects included. It skips a
// change whose interface is not there.
func (n network) simulate(change model.Change, status model.Status) {
	iface := n.named(change.Name)
	switch {
	case change.Op == model.OpCreateInterface:
		n.create(change, status)
	case change.Op == model.OpClearGateways:
		n.clearGateway(false)
		n.clearGateway(true)
	case iface == nil:
	case change.Op == model.OpUpdateInterface:
		n.update(iface, change)
	case change.Op == model.OpDeleteInterface:
		n.remove(keyOf(iface))
	case change.Op == model.OpLink:
		n.link(iface, change)
	case change.Op == model.OpUnlink:
		if i := change.Link.Index(iface.Links); i >= 0 {
			iface.Links = slices.Delete(iface.Links, i, i+1)
			ensureLinkUp(iface)
		}
	case change.Op == model.OpSetGateway:
		if i := change.Link.Index(iface.Links); i >= 0 {
			n.clearGateway(isIPv6(change.Link))
			iface.Links[i].DefaultGateway = true
		}
	}
}

func (n network) create(change model.Change, status model.Status) {
	iface := &model.Interface{Name: change.Name, Type: change.Type, VLAN: change.VLAN, Options: map[string]string{}}
	for _, name := range change.Parents {
		parent := n.named(name)
		if parent == nil {
			return
		}
		iface.Parents = append(iface.Parents, keyOf(parent))
	}
	for _, key := range iface.Parents {
		if borrowsLinks(iface, status) {
			iface.Links = append(iface.Links, n[key].Links...)
		}
		if enslaves(iface.Type) {
			n[key].Links = nil
		}
	}
	ensureLinkUp(iface)
	n[keyOf(iface)] = iface
	n.update(iface, change)
}

// borrowsLinks says that MAAS moves the parent's links to a new interface. On
// release it moves whatever links the interface has back, and deletes it.
func borrowsLinks(iface *model.Interface, status model.Status) bool {
	return iface.Type == bridge && status == model.StatusAllocated
}

func (n network) update(iface *model.Interface, change model.Change) {
	for attribute, value := range change.Values {
		switch {
		case attribute == "name":
			iface.Name = value
		case attribute == "vlan":
			n.move(iface, change.VLAN)
		case attribute == "mtu":
			mtu, _ := strconv.Atoi(value)
			n.setMTU(iface, mtu)
		case attribute == acceptRA:
			iface.AcceptRA = value
		case isOption(attribute):
			iface.Options[attribute] = value
		}
	}
}

// move puts an interface on a VLAN. It loses its links, and a bond or bridge takes its parents along.
func (n network) move(iface *model.Interface, to model.VLAN) {
	if iface.VLAN.ID != to.ID {
		iface.VLAN, iface.Links = to, nil
	}
	if enslaves(iface.Type) {
		for _, parent := range iface.Parents {
			n.move(n[parent], to)
		}
	}
}

// setMTU also lowers children that are above the new MTU, and raises parents that are below it or have none.
func (n network) setMTU(iface *model.Interface, mtu int) {
	if iface.MTU == mtu {
		return
	}
	if iface.MTU = mtu; mtu == 0 {
		return
	}
	for _, child := range n.children(keyOf(iface)) {
		if n[child].MTU > mtu {
			n.setMTU(n[child], mtu)
		}
	}
	for _, parent := range iface.Parents {
		if n[parent].MTU < mtu {
			n.setMTU(n[parent], mtu)
		}
	}
}

func (n network) link(iface *model.Interface, change model.Change) {
	link := change.Link
	link.ID = 0
	iface.Links = where(iface.Links, func(have model.Link) bool {
		return !change.Replace && have.Mode != linkUp && (have.Mode != dhcp || link.Mode != static)
	})
	if link.DefaultGateway {
		n.clearGateway(isIPv6(link))
	}
	iface.Links = append(iface.Links, link)
}

func (n network) clearGateway(ipv6 bool) {
	for _, iface := range n {
		for i, link := range iface.Links {
			iface.Links[i].DefaultGateway = link.DefaultGateway && isIPv6(link) != ipv6
		}
	}
}

func ensureLinkUp(iface *model.Interface) {
	if len(iface.Links) == 0 && connected(iface) {
		iface.Links = []model.Link{{Mode: linkUp}}
	}
}
