package changes

import (
	"net/netip"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// addLinks looks up the subnets of the entries' links.
func (w *networkPlanner) addLinks() *api.Error {
	var all []model.Link
	for _, key := range w.listed() {
		wanted := w.entries[w.entryOf[key]].Links
		if wanted == nil {
			continue
		}
		links := []model.Link{}
		for i, want := range wanted {
			field := item(w.field(key)+".links", i)
			link, err := w.resolve(field, want)
			if err != nil {
				return err
			}
			for _, other := range all {
				if link.Address != "" && link.Address == other.Address {
					return invalid(field+".address", "%s is given twice", link.Address)
				}
				if link.DefaultGateway && other.DefaultGateway && isIPv6(link) == isIPv6(other) {
					return invalid(field+".default_gateway", "the default gateway is already on %s", other.CIDR)
				}
			}
			links, all = append(links, link), append(all, link)
		}
		w.target[key].Links = links
	}
	return nil
}

// checkAddresses refuses an address that stays on another of the machine's interfaces.
func (w *networkPlanner) checkAddresses() *api.Error {
	holders := map[string]string{}
	for key, have := range w.have {
		if want := w.target[key]; want != nil && want.Links == nil && want.VLAN.ID == have.VLAN.ID && w.target.master(key) == "" {
			for _, link := range where(have.Links, func(link model.Link) bool { return link.Mode == static }) {
				holders[link.Address] = have.Name
			}
		}
	}
	for _, key := range w.listed() {
		for i, link := range w.target[key].Links {
			if holder := holders[link.Address]; holder != "" && link.Address != "" {
				return at(item(w.field(key)+".links", i)+".address", model.Hinted(api.CodeHardwareMismatch,
					"to move it, give "+holder+" an entry with other links, or with links: []", "%s already has %s on %s", w.m.Hostname, link.Address, holder))
			}
		}
	}
	return nil
}

func (w *networkPlanner) resolve(field string, want api.Link) (model.Link, *api.Error) {
	link := model.Link{Mode: linkMode(want), DefaultGateway: want.DefaultGateway}
	if want.Subnet == "" && want.Address == "" {
		return link, nil
	}
	address, _ := netip.ParseAddr(want.Address)
	subnet, found := findSubnet(w.catalog.Subnets, want.Subnet, address)
	if !found {
		known := each(w.catalog.Subnets, func(subnet model.Subnet) string {
			if subnet.Name == subnet.CIDR {
				return subnet.CIDR
			}
			return subnet.CIDR + " (" + subnet.Name + ")"
		})
		if want.Subnet == "" {
			return link, notFound(field+".address", "subnet that holds", want.Address, known)
		}
		return link, notFound(field+".subnet", "subnet", want.Subnet, known)
	}
	link.SubnetID, link.SubnetName, link.CIDR = subnet.ID, subnet.Name, subnet.CIDR
	if address.IsValid() {
		if !prefixOf(subnet).Contains(address) {
			return link, invalid(field+".address", "%s is not in %s", address, subnet.CIDR)
		}
		link.Address = address.String()
	}
	if want.DefaultGateway && subnet.Gateway == "" {
		return link, invalid(field+".default_gateway", "the subnet %s has no gateway address in MAAS", subnet.CIDR)
	}
	return link, nil
}

func prefixOf(subnet model.Subnet) netip.Prefix {
	prefix, _ := netip.ParsePrefix(subnet.CIDR)
	return prefix
}

// findSubnet finds a subnet by CIDR or name, or with neither the narrowest that holds the address.
func findSubnet(subnets []model.Subnet, name string, address netip.Addr) (model.Subnet, bool) {
	prefix, err := netip.ParsePrefix(name)
	fitting := where(subnets, func(subnet model.Subnet) bool {
		if name == "" {
			return prefixOf(subnet).Contains(address)
		}
		return subnet.Name == name || err == nil && prefixOf(subnet) == prefix.Masked()
	})
	if len(fitting) == 0 {
		return model.Subnet{}, false
	}
	return slices.MaxFunc(fitting, func(a, b model.Subnet) int { return prefixOf(a).Bits() - prefixOf(b).Bits() }), true
}
