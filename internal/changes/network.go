package changes

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Interface types and link modes.
const (
	physical = "physical"
	bond     = "bond"
	vlan     = "vlan"
	bridge   = "bridge"

	auto   = "auto"
	dhcp   = "dhcp"
	static = "static"
	linkUp = "link_up"
)

// enslaves says that a type takes its parents over: they share its VLAN and have no links.
func enslaves(kind string) bool { return kind == bond || kind == bridge }

// network is a working copy of a machine's interfaces, by key. Parents are keys too.
type network map[string]*model.Interface

// keyOf identifies an interface. Only a NIC keeps its identity under a new name.
func keyOf(iface *model.Interface) string {
	if iface.Type == physical {
		return "#" + strconv.Itoa(iface.ID)
	}
	return iface.Name
}

func networkOf(m *model.Machine) network {
	n, byName := network{}, map[string]string{}
	for _, iface := range m.Interfaces {
		n[keyOf(&iface)], byName[iface.Name] = cloneInterface(&iface), keyOf(&iface)
	}
	for _, iface := range n {
		known := where(iface.Parents, func(name string) bool { return byName[name] != "" })
		iface.Parents = each(known, func(name string) string { return byName[name] })
	}
	return n
}

func cloneInterface(iface *model.Interface) *model.Interface {
	if iface == nil {
		return nil
	}
	clone := *iface
	clone.Links, clone.Options = slices.Clone(iface.Links), map[string]string{}
	for option, value := range iface.Options {
		clone.Options[option] = strings.ToLower(value)
	}
	return &clone
}

func (n network) clone() network {
	clone := make(network, len(n))
	for key, iface := range n {
		clone[key] = cloneInterface(iface)
	}
	return clone
}

// ordered lists the keys, parents first.
func (n network) ordered() []string {
	all := keys(n)
	slices.SortStableFunc(all, func(a, b string) int { return cmp.Compare(n[a].ID, n[b].ID) })
	return parentsFirst(all, func(key string) []string { return n[key].Parents })
}

// parentsFirst reorders names as little as it takes to put each after its parents.
func parentsFirst(names []string, parents func(string) []string) []string {
	waiting := make(map[string]bool, len(names))
	for _, name := range names {
		waiting[name] = true
	}
	var order []string
	var visit func([]string)
	visit = func(names []string) {
		for _, name := range names {
			if waiting[name] {
				waiting[name] = false
				visit(parents(name))
				order = append(order, name)
			}
		}
	}
	visit(names)
	return order
}

func (n network) named(name string) *model.Interface {
	for _, iface := range n {
		if iface.Name == name {
			return iface
		}
	}
	return nil
}

func (n network) children(key string) []string {
	var found []string
	for child, iface := range n {
		if slices.Contains(iface.Parents, key) {
			found = append(found, child)
		}
	}
	slices.Sort(found)
	return found
}

// master is the bond or bridge that an interface is part of, or "".
func (n network) master(key string) string {
	for _, child := range n.children(key) {
		if enslaves(n[child].Type) {
			return child
		}
	}
	return ""
}

// gateway finds the link that is chosen as an address family's default gateway. The interface is nil for none.
func (n network) gateway(ipv6 bool) (*model.Interface, model.Link) {
	for _, iface := range n {
		for _, link := range iface.Links {
			if link.DefaultGateway && isIPv6(link) == ipv6 {
				return iface, link
			}
		}
	}
	return nil, model.Link{}
}

// remove drops an interface and, as MAAS does, each child that has no other parent.
func (n network) remove(key string) {
	delete(n, key)
	for _, child := range n.children(key) {
		if iface := n[child]; iface != nil {
			iface.Parents = where(iface.Parents, func(parent string) bool { return parent != key })
			if len(iface.Parents) == 0 {
				n.remove(child)
			}
		}
	}
}

// shape is what cannot be changed without making the interface anew. It is empty for none.
func shape(iface *model.Interface) string {
	if iface == nil {
		return ""
	}
	text := iface.Type + " " + join(sorted(iface.Parents))
	if iface.Type == vlan {
		text += " " + strconv.Itoa(iface.VLAN.ID)
	}
	return text
}

// acceptRA is an attribute only where it is set. An empty value unsets it.
const acceptRA = "accept_ra"

// attributes gives what an update can change, as MAAS's form takes it.
func attributes(iface *model.Interface) map[string]string {
	values := map[string]string{}
	if iface == nil {
		return values
	}
	maps.Copy(values, iface.Options)
	values["name"], values["vlan"], values["mtu"] = iface.Name, "", ""
	if connected(iface) {
		values["vlan"] = strconv.Itoa(iface.VLAN.ID)
	}
	if iface.AcceptRA != "" {
		values[acceptRA] = iface.AcceptRA
	}
	if iface.MTU != 0 {
		values["mtu"] = strconv.Itoa(iface.MTU)
	}
	return values
}

func isOption(attribute string) bool {
	return strings.HasPrefix(attribute, "bond_") || strings.HasPrefix(attribute, "bridge_")
}

func connected(iface *model.Interface) bool { return iface.VLAN != model.VLAN{} }

// addressing leaves out link_up, which MAAS adds and drops by itself where there is no other link.
func addressing(links []model.Link) []model.Link {
	return where(links, func(link model.Link) bool { return link.Mode != linkUp })
}

// compareLinks pairs wanted links with those that an interface has, and returns the rest of each.
func compareLinks(want, have []model.Link) (missing, extra []model.Link) {
	want, extra = slices.Clone(want), slices.Clone(have)
	// A link that takes any address must not pair with an address that another asks for.
	slices.SortStableFunc(want, func(a, b model.Link) int { return first(a.Address != "", b.Address != "") })
	for _, link := range want {
		if i := slices.IndexFunc(extra, link.Fits); i >= 0 {
			extra = slices.Delete(extra, i, i+1)
		} else {
			missing = append(missing, link)
		}
	}
	return missing, extra
}

// isIPv6 tells the two default gateways apart.
func isIPv6(link model.Link) bool { return strings.Contains(link.CIDR, ":") }
