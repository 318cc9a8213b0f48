package changes

import (
	"maps"
	"slices"
	"strconv"

	"github.com/maas-agent/maas-agent/internal/model"
)

// networkRestorer works out the interfaces that a machine should go back to.
type networkRestorer struct {
	notes
	baseline     map[string]model.InterfaceBaseline
	have, target network
	// kept holds the interfaces that stay as they are built, and with them what they are built on.
	kept map[string]bool
}

func restoreNetwork(m *model.Machine, baseline map[string]model.InterfaceBaseline) ([]model.Change, notes) {
	if len(baseline) == 0 {
		return nil, nil
	}
	u := &networkRestorer{baseline: baseline, have: networkOf(m), kept: map[string]bool{}}
	u.target = newTarget(u.have)
	for _, key := range slices.Backward(u.have.ordered()) {
		u.undo(key)
	}
	u.recreate()
	u.settle()
	r := diffNetwork(m, u.target)
	u.restoreGateways(r)
	for i := range r.list {
		r.list[i].OrDisconnect = r.list[i].Op == model.OpUpdateInterface
	}
	return r.list, u.notes
}

// undo decides what becomes of an interface that is there. Its children have been decided.
func (u *networkRestorer) undo(key string) {
	have := u.have[key]
	entry, touched := u.baseline[key]
	carries := slices.ContainsFunc(u.have.children(key), func(child string) bool { return u.kept[child] })
	switch {
	case !touched:
		u.kept[key] = true
	case shape(have) == shape(entry.Old):
		u.kept[key] = carries
		u.undoAttributes(key)
		u.undoLinks(key)
	case !slices.Contains(entry.Ours[shapeKey], shape(have)):
		u.kept[key] = true
		u.add("%s is left, since it has been made anew by someone else", have.Name)
	case carries || u.changedSince(key):
		u.kept[key] = true
		u.add("%s is left, since someone has changed it or built on it", have.Name)
		u.dropOurLinks(key)
	default:
		delete(u.target, key)
	}
}

// ours says whether an attribute's value is one that we may have left.
func (u *networkRestorer) ours(key, attribute, value string) bool {
	written, touched := u.baseline[key].Ours[attribute]
	switch {
	case slices.Contains(written, value):
		return true
	case attribute == "mtu" && touched && value != "":
		// Putting back one interface's MTU can pass it on to its relatives.
		for other, entry := range u.baseline {
			if other != key && attributes(entry.Old)["mtu"] == value && u.related(key, other) {
				return true
			}
		}
	}
	return false
}

func (u *networkRestorer) related(a, b string) bool {
	return slices.ContainsFunc(u.have.groups(u.have.ordered(), func(string) bool { return true }), func(family []string) bool {
		return slices.Contains(family, a) && slices.Contains(family, b)
	})
}

// changedSince says that someone else has changed an interface that we made.
func (u *networkRestorer) changedSince(key string) bool {
	for attribute, value := range attributes(u.have[key]) {
		written, touched := u.baseline[key].Ours[attribute]
		// An option that we did not give has MAAS's default, which is not known here.
		defaulted := isOption(attribute) && (!touched || slices.Contains(written, ""))
		if !defaulted && !u.ours(key, attribute, value) {
			return true
		}
	}
	_, foreign := u.sortLinks(key)
	return len(foreign) > 0
}

func (u *networkRestorer) undoAttributes(key string) {
	have, entry := u.have[key], u.baseline[key]
	now, old := attributes(have), attributes(entry.Old)
	for _, attribute := range keys(entry.Ours) {
		switch {
		case now[attribute] == old[attribute]:
		case attribute == "vlan" && !connected(have):
			// A spare NIC has a fabric to itself, which MAAS deletes as the NIC leaves. Nothing is lost with it.
			if slices.ContainsFunc(entry.Old.Links, func(link model.Link) bool { return link.CIDR != "" }) {
				u.add("%s is left on no fabric; it was on %s", entry.Old.Name, vlanText(entry.Old.VLAN))
			}
		case u.ours(key, attribute, now[attribute]), isOption(attribute) && slices.Contains(entry.Ours[attribute], ""):
			copyAttribute(u.target[key], entry.Old, attribute)
		default:
			u.add("the %s of %s is left, since someone has changed it", attribute, have.Name)
		}
	}
	want := u.target[key]
	if holder := u.have.named(want.Name); holder != nil && holder != have && (holder.Type == physical || u.target[holder.Name] != nil) {
		u.add("%s keeps its name, since another interface is now called %s", have.Name, want.Name)
		want.Name = have.Name
	}
	for _, child := range where(u.have.children(key), func(child string) bool { return u.target[child] != nil }) {
		above := u.target[child]
		if enslaves(above.Type) {
			want.VLAN = above.VLAN
		} else if above.VLAN.Fabric != want.VLAN.Fabric {
			want.VLAN = have.VLAN
		}
		if want.MTU != 0 && want.MTU < above.MTU {
			want.MTU = have.MTU
		}
	}
}

// sortLinks returns the links that are not of our adding, and those of them that were not there at first.
func (u *networkRestorer) sortLinks(key string) (others, foreign []model.Link) {
	entry := u.baseline[key]
	var old []model.Link
	if entry.Old != nil {
		old = slices.Clone(entry.Old.Links)
	}
	for _, link := range addressing(u.have[key].Links) {
		fits := func(other model.Link) bool { return other.Fits(link) }
		if i := slices.IndexFunc(old, fits); i >= 0 {
			others, old = append(others, link), slices.Delete(old, i, i+1)
		} else if !slices.ContainsFunc(entry.Links, fits) {
			others, foreign = append(others, link), append(foreign, link)
		}
	}
	return others, foreign
}

func (u *networkRestorer) dropOurLinks(key string) {
	others, _ := u.sortLinks(key)
	u.target[key].Links = append([]model.Link{}, others...)
}

func (u *networkRestorer) undoLinks(key string) {
	entry, want := u.baseline[key], u.target[key]
	if _, touched := entry.Ours[linksKey]; !touched {
		return
	}
	_, foreign := u.sortLinks(key)
	switch {
	case len(foreign) > 0:
		u.add("%s keeps %s in place of its first links, since someone has added that", u.have[key].Name, linksText(foreign))
		want.VLAN = u.have[key].VLAN
		u.dropOurLinks(key)
	case want.VLAN.ID != entry.Old.VLAN.ID:
		u.dropOurLinks(key)
	default:
		want.Links = append([]model.Link{}, entry.Old.Links...)
	}
}

// recreate adds the interfaces that we removed, where there is still room for them.
func (u *networkRestorer) recreate() {
	gone := network{}
	for key, entry := range u.baseline {
		if entry.Old != nil && u.target[key] == nil {
			gone[key] = cloneInterface(entry.Old)
		}
	}
	for _, key := range gone.ordered() {
		old := gone[key]
		if enslaves(old.Type) && !slices.ContainsFunc(old.Parents, func(key string) bool { return u.target[key] == nil || connected(u.target[key]) }) {
			old.VLAN, old.Links = model.VLAN{}, nil
		}
		switch _, removed := u.baseline[key].Ours[shapeKey]; {
		case !removed:
			u.add("%s is gone from MAAS, so it cannot be put back", old.Name)
		case !u.roomFor(old):
			u.add("the %s %s cannot be put back, since what it was built on has been changed", old.Type, old.Name)
		default:
			old.Links = append([]model.Link{}, old.Links...)
			u.target[key] = old
		}
	}
}

func (u *networkRestorer) roomFor(old *model.Interface) bool {
	for _, key := range old.Parents {
		parent := u.target[key]
		if parent == nil || parent.VLAN.Fabric != old.VLAN.Fabric ||
			slices.ContainsFunc(u.target.children(key), func(other string) bool { return clashes(old, u.target[other]) }) {
			return false
		}
		if enslaves(old.Type) && parent.VLAN.ID != old.VLAN.ID {
			return false
		}
		if enslaves(old.Type) && u.have[key] != nil {
			if _, foreign := u.sortLinks(key); len(foreign) > 0 {
				return false
			}
		}
	}
	return u.target.named(old.Name) == nil
}

// settle removes from the target what MAAS would not take, and leaves a default gateway that someone else has chosen.
func (u *networkRestorer) settle() {
	for _, key := range u.target.ordered() {
		iface := u.target[key]
		if iface != nil && slices.ContainsFunc(iface.Parents, func(parent string) bool { return u.target[parent] == nil }) {
			u.add("%s cannot be put back, since what it was built on has been changed", iface.Name)
			u.target.remove(key)
		} else if iface != nil && u.target.master(key) != "" {
			iface.Links = nil
		}
	}
	for key, have := range u.have {
		for _, link := range have.Links {
			want := u.target[key]
			if !link.DefaultGateway || u.choseGateway(key, link) || want == nil || want.Links != nil && link.Index(want.Links) < 0 {
				continue
			}
			u.target.clearGateway(isIPv6(link))
		}
	}
}

func (u *networkRestorer) choseGateway(key string, link model.Link) bool {
	return slices.Contains(u.baseline[key].Ours[gatewayKey], strconv.Itoa(link.SubnetID))
}

// restoreGateways takes back our choice of a link that stays. MAAS can only clear both address families at once.
func (u *networkRestorer) restoreGateways(r *networkDiff) {
	stale := map[string]string{}
	var again []model.Change
	for _, key := range r.now.ordered() {
		iface, old := r.now[key], u.baseline[key].Old
		for _, link := range where(iface.Links, func(link model.Link) bool { return link.DefaultGateway }) {
			wasChosen := old != nil && slices.ContainsFunc(old.Links, func(other model.Link) bool { return other.DefaultGateway && other.Fits(link) })
			if u.choseGateway(key, link) && !wasChosen {
				stale[link.CIDR] = iface.Name
			} else {
				again = append(again, model.Change{Name: iface.Name, Link: link})
			}
		}
	}
	if len(stale) == 0 {
		return
	}
	r.do(model.Change{Op: model.OpClearGateways, What: "default gateway", Old: pairs(stale, " on ")})
	for _, change := range again {
		r.setGateway(change.Name, change.Link)
	}
}

// keepInterface gives up on what a refused change would have put back.
func keepInterface(baseline map[string]model.InterfaceBaseline, refused model.Change) {
	for key, entry := range baseline {
		isOld := entry.Old != nil && entry.Old.Name == refused.Name
		if refused.Op != model.OpClearGateways && !isOld && key != refused.Name && !slices.Contains(entry.Ours["name"], refused.Name) {
			continue
		}
		entry.Old, entry.Ours = cloneInterface(entry.Old), maps.Clone(entry.Ours)
		switch {
		case refused.Op == model.OpClearGateways:
			delete(entry.Ours, gatewayKey)
		case refused.Op == model.OpLink && entry.Old != nil && refused.Link.Index(entry.Old.Links) >= 0:
			entry.Old.Links = slices.DeleteFunc(entry.Old.Links, refused.Link.Fits)
			if link := refused.Link; link.Mode == static && len(addressing(entry.Old.Links)) == 0 {
				// With no address at all, the machine could not be deployed again.
				link.ID, link.Mode, link.Address = 0, auto, ""
				entry.Old.Links = []model.Link{link}
			}
		case refused.Op == model.OpSetGateway && entry.Old != nil && refused.Link.Index(entry.Old.Links) >= 0:
			entry.Old.Links[refused.Link.Index(entry.Old.Links)].DefaultGateway = false
		case refused.Op == model.OpUpdateInterface && overlap(keys(entry.Ours), keys(refused.Values)):
			for attribute := range refused.Values {
				delete(entry.Ours, attribute)
			}
		default:
			delete(baseline, key)
			continue
		}
		baseline[key] = entry
	}
}
