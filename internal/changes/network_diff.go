package changes

import (
	"maps"
	"slices"
	"strconv"

	"github.com/maas-agent/maas-agent/internal/model"
)

// networkDiff lists the changes from a machine's interfaces to a target. In the
// target, nil links leave an interface's links alone.
type networkDiff struct {
	status        model.Status
	start, target network
	// now is what the changes so far have made of start.
	now  network
	list []model.Change
}

// newTarget is the target that changes nothing.
func newTarget(n network) network {
	target := n.clone()
	for _, iface := range target {
		// An interface that is made anew takes its MAC from its parents.
		iface.Links, iface.MAC = nil, ""
	}
	return target
}

func diffNetwork(m *model.Machine, target network) *networkDiff {
	r := &networkDiff{status: m.Status, start: networkOf(m), now: networkOf(m), target: target}
	for _, key := range r.start.ordered() {
		if have := r.now[key]; have != nil && shape(have) != shape(target[key]) {
			r.do(model.Change{Op: model.OpDeleteInterface, Name: have.Name, What: "delete " + have.Type + " " + have.Name, Old: r.describe(have)})
		}
	}
	order := target.ordered()
	for _, key := range slices.Backward(order) {
		r.clearMTU(key)
	}
	for _, step := range []func(key string){r.update, r.create, r.unlink, r.link, r.gateway} {
		for _, key := range order {
			step(key)
		}
	}
	return r
}

func (r *networkDiff) do(change model.Change) {
	r.list = append(r.list, change)
	r.now.simulate(change, r.status)
}

func (r *networkDiff) parentNames(iface *model.Interface) []string {
	return each(iface.Parents, func(key string) string { return r.now[key].Name })
}

func (r *networkDiff) describe(iface *model.Interface) string {
	values := attributes(iface)
	delete(values, "name")
	delete(values, "vlan")
	text := "on " + join(r.parentNames(iface)) + "; " + vlanText(iface.VLAN)
	if settings := pairs(values, " "); settings != "" {
		text += "; " + settings
	}
	return text
}

// clearMTU comes before the parents are lowered, which would lower this interface and so raise its other parents again.
func (r *networkDiff) clearMTU(key string) {
	if have := r.now[key]; have != nil && len(have.Parents) > 0 && have.MTU != 0 && r.target[key].MTU == 0 {
		r.do(model.Change{
			Op: model.OpUpdateInterface, Name: have.Name, Values: map[string]string{"mtu": ""},
			What: "update " + have.Name, Old: "mtu " + strconv.Itoa(have.MTU),
		})
	}
}

func (r *networkDiff) update(key string) {
	have, want := r.now[key], r.target[key]
	if have == nil {
		return
	}
	old, values := attributes(have), attributes(want)
	values[acceptRA] = want.AcceptRA
	maps.DeleteFunc(values, func(attribute, value string) bool {
		return value == old[attribute] || value == "" && isOption(attribute)
	})
	if r.now.master(key) != "" {
		// MAAS would move it back. It goes where its bond or bridge goes.
		delete(values, "vlan")
	}
	if start := r.start[key]; start != nil && start.MTU == want.MTU {
		// No new MTU was asked for, so MAAS may adjust it to the relatives'.
		delete(values, "mtu")
	}
	if len(values) == 0 {
		return
	}
	maps.DeleteFunc(old, func(attribute, _ string) bool { _, changed := values[attribute]; return !changed })
	shown := maps.Clone(values)
	if _, moved := values["vlan"]; moved {
		old["vlan"], shown["vlan"] = vlanText(have.VLAN), vlanText(want.VLAN)
	}
	r.do(model.Change{
		Op: model.OpUpdateInterface, Name: have.Name, VLAN: want.VLAN, Values: values,
		What: "update " + have.Name, Old: pairs(old, " "), New: pairs(shown, " "),
	})
}

func (r *networkDiff) create(key string) {
	want := r.target[key]
	if r.now[key] != nil {
		return
	}
	if start := r.start[key]; start != nil && want.Links == nil && start.VLAN.ID == want.VLAN.ID && r.target.master(key) == "" {
		want.Links = each(addressing(start.Links), func(link model.Link) model.Link {
			holder, _ := r.target.gateway(isIPv6(link))
			link.DefaultGateway = link.DefaultGateway && holder == nil
			return link
		})
	}
	values := attributes(want)
	if enslaves(want.Type) {
		values["mac_address"] = want.MAC
	}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	r.do(model.Change{
		Op: model.OpCreateInterface, Name: want.Name, Type: want.Type, Parents: r.parentNames(want), VLAN: want.VLAN, Values: values,
		What: "create " + want.Type + " " + want.Name, New: r.describe(want),
	})
}

// compare returns the links to add, in a working order, and those to remove.
func (r *networkDiff) compare(key string) (missing, extra []model.Link) {
	have, want := r.now[key], r.target[key].Links
	if want == nil {
		return nil, nil
	}
	missing, extra = compareLinks(want, have.Links)
	if !connected(have) || len(addressing(want)) > 0 {
		missing = addressing(missing)
	}
	// A new static link removes a DHCP link.
	slices.SortStableFunc(missing, func(a, b model.Link) int { return first(a.Mode != dhcp, b.Mode != dhcp) })
	return missing, addressing(extra)
}

// unlink removes the links that a new link cannot simply replace. It comes
// before all linking, so that an address can move between interfaces.
func (r *networkDiff) unlink(key string) {
	have := r.now[key]
	missing, extra := r.compare(key)
	replaceable := len(missing) > 0 && len(extra) == len(addressing(have.Links))
	for _, link := range extra {
		if !replaceable || r.wantedElsewhere(key, link) {
			r.do(model.Change{Op: model.OpUnlink, Name: have.Name, Link: link, What: "unlink " + have.Name, Old: linkText(link)})
		}
	}
}

func (r *networkDiff) wantedElsewhere(key string, link model.Link) bool {
	for other, iface := range r.target {
		if other != key && link.Address != "" && slices.ContainsFunc(iface.Links, link.Fits) {
			return true
		}
	}
	return false
}

func (r *networkDiff) link(key string) {
	name := r.now[key].Name
	for missing, extra := r.compare(key); len(missing) > 0; missing, extra = r.compare(key) {
		link := missing[0]
		link.DefaultGateway = link.DefaultGateway && (link.Mode == auto || link.Mode == static)
		r.do(model.Change{Op: model.OpLink, Name: name, Link: link, Replace: len(extra) > 0, What: "link " + name, Old: linksText(extra), New: linkText(link)})
	}
}

func (r *networkDiff) gateway(key string) {
	have := r.now[key]
	for _, link := range r.target[key].Links {
		isSet := slices.ContainsFunc(have.Links, func(other model.Link) bool { return other.DefaultGateway && link.Fits(other) })
		if link.DefaultGateway && !isSet {
			r.setGateway(have.Name, link)
		}
	}
}

func (r *networkDiff) setGateway(name string, link model.Link) {
	change := model.Change{Op: model.OpSetGateway, Name: name, Link: link, What: "default gateway", New: link.CIDR + " on " + name}
	if holder, old := r.now.gateway(isIPv6(link)); holder != nil {
		change.Old = old.CIDR + " on " + holder.Name
	}
	r.do(change)
}
