package render

import (
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"

	"github.com/maas-agent/maas-agent/api"
)

// WithAddresses gives the named interfaces static addresses. Each goes on the link that the set has for it, if any.
func WithAddresses(set api.Set, addresses map[string]string) api.Set {
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		entry, address := api.Interface{Name: name}, addresses[name]
		if at := slices.IndexFunc(set.Interfaces, func(nic api.Interface) bool { return interfaceName(nic) == name }); at >= 0 {
			entry.Links = slices.Clone(set.Interfaces[at].Links)
		}
		at := slices.IndexFunc(entry.Links, func(link api.Link) bool { return mayHave(link, address) })
		if at < 0 {
			at, entry.Links = len(entry.Links), append(entry.Links, api.Link{})
		}
		entry.Links[at].Mode, entry.Links[at].Address = "static", address
		set = Merge(set, api.Set{Interfaces: []api.Interface{entry}})
	}
	return set
}

// mayHave takes the first link, unless that is for the other kind of IP or has an address of its own.
func mayHave(link api.Link, address string) bool {
	parsed, _ := netip.ParseAddr(address)
	subnet, err := netip.ParsePrefix(link.Subnet)
	return link.Address == "" && (err != nil || subnet.Addr().Is4() == parsed.Is4())
}

// InterfaceNames lists the interfaces that a rendered set names.
func InterfaceNames(set api.Set) (names []string) {
	for _, nic := range set.Interfaces {
		if name := interfaceName(nic); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Addresses lists the static addresses of a rendered set, and gives the first on each interface by its name.
func Addresses(set api.Set) (all []string, byInterface map[string]string) {
	byInterface = map[string]string{}
	for _, nic := range set.Interfaces {
		for _, link := range nic.Links {
			if address, err := netip.ParseAddr(link.Address); err == nil {
				all = append(all, address.String())
				byInterface[interfaceName(nic)] = cmp.Or(byInterface[interfaceName(nic)], address.String())
			}
		}
	}
	return all, byInterface
}

// Numbered has .Index follow .Seq. A stock's members leave with their names and addresses, so their places say nothing of what is free.
func Numbered(set api.Set) api.Set {
	numbered, _ := mapStrings(set, func(text string) (string, error) { // This never fails.
		return action.ReplaceAllStringFunc(text, func(code string) string {
			return indexField.ReplaceAllString(code, "${1}(add ${2}.Seq -1)")
		}), nil
	})
	return numbered
}

var (
	action     = regexp.MustCompile(`\{\{[^{}]*`)
	indexField = regexp.MustCompile(`([{\s(|=])(\$?)\.[Ii]ndex\b`)
)
