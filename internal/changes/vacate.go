package changes

import (
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Vacate lists the changes that take a hostname and static addresses from a machine, so that another can have them.
func Vacate(m *model.Machine, hostname string, addresses []string) []model.Change {
	have := networkOf(m)
	target := newTarget(have)
	for key, iface := range have {
		taken := func(link model.Link) bool { return link.Mode == static && slices.Contains(addresses, link.Address) }
		if !slices.ContainsFunc(iface.Links, taken) {
			continue
		}
		target[key].Links = each(addressing(iface.Links), func(link model.Link) model.Link {
			if taken(link) {
				link.ID, link.Mode, link.Address = 0, auto, ""
			}
			return link
		})
	}
	list := diffNetwork(m, target).list
	if strings.EqualFold(m.Hostname, hostname) {
		list = append(list, update(m, map[string]string{"hostname": "node-" + m.SystemID})...)
	}
	return list
}
