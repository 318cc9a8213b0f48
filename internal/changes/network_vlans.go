package changes

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// requirement is a fabric or a VID that some field asks for.
type requirement struct{ field, value string }

// chooseVLANs puts the interfaces on VLANs. Interfaces that are built on each
// other share a fabric, and a bond or bridge shares its VLAN with its parents,
// so what one entry asks for, itself or through its subnets, holds for them all.
func (w *networkPlanner) chooseVLANs() *api.Error {
	for _, family := range w.target.groups(w.target.ordered(), func(string) bool { return true }) {
		if !slices.ContainsFunc(family, w.needed) {
			continue
		}
		fabric, err := w.chooseFabric(family)
		if err != nil {
			return err
		}
		for _, key := range family {
			if iface := w.target[key]; iface != nil && iface.Type == vlan && iface.VLAN.Fabric != fabric && !w.needed(key) {
				w.target.remove(key)
			}
		}
		family = where(family, func(key string) bool { return w.target[key] != nil })
		for _, group := range w.target.groups(family, enslaves) {
			chosen, err := w.chooseVLAN(group, fabric)
			if err != nil {
				return err
			}
			for _, key := range group {
				w.target[key].VLAN = chosen
			}
		}
	}
	return nil
}

// groups splits keys, which come parents first, so that each interface of a joining type is with its parents.
func (n network) groups(keys []string, joins func(kind string) bool) [][]string {
	var all [][]string
	for _, key := range keys {
		var merged []string
		all = where(all, func(group []string) bool {
			joined := joins(n[key].Type) && overlap(group, n[key].Parents)
			if joined {
				merged = append(merged, group...)
			}
			return !joined
		})
		all = append(all, append(merged, key))
	}
	return all
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

func (w *networkPlanner) requirements(keys []string) (fabrics, vids []requirement) {
	for _, key := range keys {
		iface, field := w.target[key], w.field(key)
		if index, ok := w.entryOf[key]; ok {
			if entry := w.entries[index]; entry.Fabric != "" {
				fabrics = append(fabrics, requirement{field + ".fabric", entry.Fabric})
			}
			if vid := w.entries[index].VID; vid != nil {
				vids = append(vids, requirement{field + ".vid", strconv.Itoa(*vid)})
			}
		} else if iface.Type == vlan {
			vids = append(vids, requirement{iface.Name, strconv.Itoa(iface.VLAN.VID)})
		}
		for i, link := range iface.Links {
			for _, subnet := range where(w.catalog.Subnets, func(subnet model.Subnet) bool { return link.CIDR != "" && subnet.ID == link.SubnetID }) {
				field := item(field+".links", i) + ".subnet"
				fabrics = append(fabrics, requirement{field, subnet.VLAN.Fabric})
				vids = append(vids, requirement{field, strconv.Itoa(subnet.VLAN.VID)})
			}
		}
	}
	return fabrics, vids
}

func agree(requirements []requirement, kind string) *api.Error {
	for _, other := range requirements {
		if other.value != requirements[0].value {
			return invalid(other.field, "this needs %s %s, but %s needs %s, and both must be the same", kind, other.value, requirements[0].field, requirements[0].value)
		}
	}
	return nil
}

// present lists the VLANs that the interfaces are on now, the one to keep first.
func (w *networkPlanner) present(keys []string) []model.VLAN {
	on := where(each(keys, func(key string) *model.Interface { return w.have[key] }), func(iface *model.Interface) bool {
		return iface != nil && connected(iface) && iface.Type == physical
	})
	inUse := func(iface *model.Interface) bool {
		return slices.ContainsFunc(w.catalog.Subnets, func(subnet model.Subnet) bool { return subnet.VLAN.Fabric == iface.VLAN.Fabric })
	}
	slices.SortStableFunc(on, func(a, b *model.Interface) int {
		return cmp.Or(first(a.Boot, b.Boot), first(inUse(a), inUse(b)), a.ID-b.ID)
	})
	return each(on, func(iface *model.Interface) model.VLAN { return iface.VLAN })
}

// chooseFabric returns "" where the interfaces are disconnected and nothing names a fabric.
func (w *networkPlanner) chooseFabric(family []string) (string, *api.Error) {
	requirements, _ := w.requirements(family)
	known := each(w.catalog.VLANs, func(v model.VLAN) string { return v.Fabric })
	for _, asked := range requirements {
		if !slices.Contains(known, asked.value) {
			return "", notFound(asked.field, "fabric", asked.value, known)
		}
	}
	if len(requirements) > 0 {
		return requirements[0].value, agree(requirements, "fabric")
	}
	if present := w.present(family); len(present) > 0 {
		return present[0].Fabric, nil
	}
	return "", nil
}

func (w *networkPlanner) chooseVLAN(group []string, fabric string) (model.VLAN, *api.Error) {
	_, requirements := w.requirements(group)
	onFabric := where(slices.Concat(w.present(group), w.catalog.VLANs), func(v model.VLAN) bool { return v.Fabric == fabric })
	if len(requirements) == 0 {
		if fabric == "" {
			return model.VLAN{}, nil
		}
		if present := where(w.present(group), func(v model.VLAN) bool { return v.Fabric == fabric }); len(present) > 0 {
			return present[0], nil
		}
		requirements = []requirement{{w.field(group[0]), "0"}}
	}
	if fabric == "" {
		return model.VLAN{}, invalid(requirements[0].field, "%s is on no fabric, so a vid needs fabric too", w.target[group[0]].Name)
	}
	for _, v := range onFabric {
		if strconv.Itoa(v.VID) == requirements[0].value {
			return v, agree(requirements, "VLAN")
		}
	}
	return model.VLAN{}, at(requirements[0].field, model.Hinted(api.CodeNotFound, "create the VLAN in MAAS, or name its fabric",
		"%s has no VLAN %s; MAAS has %s", fabric, requirements[0].value, listing(each(slices.SortedStableFunc(slices.Values(w.catalog.VLANs),
			func(a, b model.VLAN) int {
				return cmp.Or(first(a.Fabric == fabric, b.Fabric == fabric), first(a.VID > 0, b.VID > 0))
			}), vlanText))))
}
