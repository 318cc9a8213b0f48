package simulator

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

func interfaceRoutes() routeTable {
	create := func(kind, action string) route {
		return route{admin, func(c *call) (any, error) {
			if err := c.checkRewirable(action); err != nil {
				return nil, err
			}
			return c.createNIC(kind)
		}}
	}
	change := func(action string, f func(*call, *nic) error) route { return route{admin, onNIC(action, f)} }
	return routeTable{
		"nodes/*/interfaces/": {
			"GET":                  {anyUser, func(c *call) (any, error) { return each(c.mc.nics, c.mc.showNIC), nil }},
			"POST create_physical": create("physical", "create"),
			"POST create_bond":     create("bond", "create bond"),
			"POST create_bridge":   create("bridge", "create bridge"),
			"POST create_vlan":     create("vlan", "create VLAN"),
		},
		"nodes/*/interfaces/*/": {
			"GET":                      {anyUser, onNIC("", func(*call, *nic) error { return nil })},
			"PUT":                      change("", (*call).updateNIC),
			"DELETE":                   change("delete interface", func(c *call, n *nic) error { c.removeNIC(c.mc, n); return nil }),
			"POST link_subnet":         change("link subnet", (*call).linkSubnet),
			"POST unlink_subnet":       change("unlink subnet", (*call).unlinkSubnet),
			"POST set_default_gateway": change("set default gateway", (*call).setDefaultGateway),
			"POST disconnect":          change("disconnect", func(c *call, n *nic) error { c.moveNIC(n, nil); return nil }),
			"POST add_tag":             change("", func(c *call, n *nic) error { n.tags = c.withTag(n.tags); return nil }),
			"POST remove_tag":          change("", func(c *call, n *nic) error { n.tags = without(n.tags, c.get("tag")); return nil }),
		},
	}
}

func (c *call) withTag(tags []string) []string {
	return append(without(tags, c.get("tag")), c.get("tag"))
}

func (c *call) checkRewirable(action string) error {
	if action == "" || c.mc.status.in(statusNew, statusReady, statusFailedTesting, statusAllocated, statusBroken) {
		return nil
	}
	return conflict("Cannot %s interface because the machine is not New, Ready, Allocated, or Broken.", action)
}

// onNIC runs f on the interface in the path, and answers with what is left of it.
func onNIC(action string, f func(*call, *nic) error) handler {
	return func(c *call) (any, error) {
		n := c.mc.findNIC(c.args[1])
		if n == nil {
			return nil, notFound("Interface")
		}
		if err := c.checkRewirable(action); err != nil {
			return nil, err
		}
		if err := f(c, n); err != nil || !slices.Contains(c.mc.nics, n) {
			return nil, err
		}
		return c.mc.showNIC(n), nil
	}
}

type nicParam struct {
	initial any // nil for none; an int or a bool also gives the type
	choices []string
}

var nicParams = map[string]nicParam{
	"bond_mode":             {"balance-rr", strings.Fields("balance-rr active-backup balance-xor broadcast 802.3ad balance-tlb balance-alb")},
	"bond_lacp_rate":        {"fast", []string{"fast", "slow"}},
	"bond_xmit_hash_policy": {"layer2", strings.Fields("layer2 layer2+3 layer3+4 encap2+3 encap3+4")},
	"bond_miimon":           {initial: 100}, "bond_updelay": {initial: 0}, "bond_downdelay": {initial: 0},
	"bond_num_grat_arp": {initial: 1},
	"bridge_type":       {"standard", []string{"standard", "ovs"}}, "bridge_stp": {initial: false}, "bridge_fd": {initial: 15},
}

// parseParams fills in n.params, which must be n's own copy. An empty value removes the MTU, and leaves the others alone.
func (c *call) parseParams(n *nic, problems fieldErrors) {
	number := func(key string, least int) {
		value, err := strconv.Atoi(c.get(key))
		if n.params[key] = value; err != nil {
			problems.add(key, "Enter a whole number.")
		} else if value < least {
			problems.add(key, "Ensure this value is greater than or equal to %d.", least)
		}
	}
	if c.get("mtu") != "" {
		number("mtu", 552)
	} else if c.has("mtu") {
		delete(n.params, "mtu")
	}
	if accept := strings.ToLower(c.get("accept_ra")); accept == "true" || accept == "false" {
		n.params["accept-ra"] = accept == "true"
	} else if c.has("accept_ra") {
		delete(n.params, "accept-ra")
	}
	for key, param := range nicParams {
		_, isSet := n.params[key]
		_, isNumber := param.initial.(int)
		switch {
		case !strings.HasPrefix(key, n.kind+"_"), c.get(key) == "" && isSet:
		case c.get(key) == "":
			n.params[key] = param.initial
		case isNumber:
			number(key, 0)
		case param.choices == nil:
			n.params[key] = c.flag(key)
		default:
			n.params[key] = c.get(key)
			problems.oneOf(key, c.get(key), param.choices...)
		}
	}
}

// parseNIC reads the form over a copy of n, and returns that copy.
func (c *call) parseNIC(n *nic, problems fieldErrors) nic {
	next := *n
	next.params = map[string]any{}
	maps.Copy(next.params, n.params)
	c.parseParams(&next, problems)
	c.parseIdentity(&next, problems)
	if c.has("vlan") {
		if next.vlan = c.findVLAN(c.get("vlan")); next.vlan == nil && c.get("vlan") != "" {
			problems.add("vlan", unknownChoice)
		}
	}
	if c.has("tags") {
		next.tags = without(strings.Split(c.get("tags"), ","), "")
	} else if len(n.tags) > 1 { // any other update loses all tags but the last
		next.tags = []string{last(n.tags)}
	}
	if c.get("enabled") != "" && n.kind == "physical" {
		next.disabled = !c.flag("enabled")
	}
	if refs := slices.Concat(c.values["parents"], c.values["parent"]); len(refs) > 0 && n.kind != "physical" {
		next.parents = nil
		for _, ref := range refs {
			if parent := c.mc.findNIC(ref); parent == nil || ref == parent.name || parent.buildsOn(n) {
				problems.badChoice("parents", ref)
			} else {
				next.parents = append(without(next.parents, parent), parent)
			}
		}
	}
	return next
}

func (n *nic) buildsOn(other *nic) bool {
	return n == other || slices.ContainsFunc(n.parents, func(parent *nic) bool { return parent.buildsOn(other) })
}

func (c *call) parseIdentity(n *nic, problems fieldErrors) {
	n.name = cmp.Or(c.get("name"), n.name)
	if text := c.get("mac_address"); text != "" {
		mac, ok := parseMAC(text)
		if owner := c.byMAC[mac]; !ok {
			problems.add("mac_address", "'%s' is not a valid MAC address.", text)
		} else if owner != nil && mac != n.mac && (owner != c.mc || n.kind == "physical") {
			problems.add("mac_address", "This MAC address is already in use by %s.", owner.hostname)
		}
		n.mac = mac
	}
}

// checkNIC checks next, which is to take the place of n.
func (c *call) checkNIC(n, next *nic, problems fieldErrors) error {
	if len(next.parents) == 0 && next.kind != "physical" && problems["parents"] == nil {
		problems.add("parents", "A %s interface must have a parent.", next.kind)
	}
	for _, parent := range next.parents {
		c.checkParent(n, next, parent, problems)
	}
	if next.kind == "bond" {
		busy := filter(next.parents, func(parent *nic) bool { return len(without(c.mc.children(parent), n)) > 0 })
		if len(busy) > 0 {
			problems.add("parents", "Interfaces already in-use: %s.", strings.Join(nicNames(busy), ", "))
		} else if n.id == 0 && slices.ContainsFunc(next.parents, func(parent *nic) bool { return parent.vlan != next.vlan }) {
			problems.add("parents", "All parents must belong to the same VLAN.")
		}
	}
	if len(problems) > 0 {
		return problems
	}
	switch other := find(c.mc.nics, func(other *nic) bool { return other.name == next.name }); {
	case next.name == "":
		return invalid("name", required)
	case next.mac == "":
		return invalid("mac_address", required)
	case other != nil && other != n:
		return invalid("name", "Node %s (%s) already has an interface named '%s'.", c.mc.systemID, c.mc.hostname, next.name)
	}
	return nil
}

func (c *call) checkParent(n, next, parent *nic, problems fieldErrors) {
	master := find(without(c.mc.children(parent), n), (*nic).aggregates)
	switch {
	case next.kind == "bridge" && parent.kind == "bridge":
		problems.add("parent", "A bridge interface can't have another bridge interface as parent.")
	case next.kind == "bridge" && master != nil:
		problems.add("parent", "A bridge interface can't have a parent that is already in a bond or a bridge.")
		problems["mac_address"] = []string{"This field cannot be blank."}
	case next.kind == "bond" && parent.kind != "physical":
		problems.add("parents", "Only physical interfaces can be bonded.")
	case next.kind != "vlan" || problems["vlan"] != nil:
	case len(next.parents) > 1:
		problems["parent"] = []string{"A VLAN interface must have exactly one parent."}
	case parent.kind == "vlan":
		problems.add("parent", "A VLAN interface can't have another VLAN interface as parent.")
	case master != nil && master.kind == "bond":
		problems.add("parent", "A VLAN interface can't have a parent that is already in a bond.")
	case next.vlan == nil:
		problems.add("vlan", "A VLAN interface must be connected to a tagged VLAN.")
	case next.vlan.vid == 0:
		problems.add("vlan", "A VLAN interface can only belong to a tagged VLAN.")
	case parent.vlan == nil || parent.vlan.fabric != next.vlan.fabric:
		problems.add("vlan", "A VLAN interface can only belong to a tagged VLAN on the same fabric as its parent interface.")
	}
}

func (c *call) createNIC(kind string) (any, error) {
	problems := fieldErrors{}
	n := &nic{kind: kind}
	next := c.parseNIC(n, problems)
	switch {
	case kind == "physical":
		next.name = cmp.Or(next.name, c.mc.nextNICName())
	case len(next.parents) > 0:
		first := find(c.mc.nics, func(n *nic) bool { return slices.Contains(next.parents, n) }) // the oldest, not the first named
		next.mac = cmp.Or(next.mac, first.mac)
		if kind != "vlan" {
			next.vlan = cmp.Or(next.vlan, first.vlan)
		} else if next.vlan != nil {
			next.name = cmp.Or(next.name, fmt.Sprintf("%s.%d", first.name, next.vlan.vid))
		}
	}
	if err := c.checkNIC(n, &next, problems); err != nil {
		return nil, err
	}
	var inherited []*link
	if kind == "bridge" && c.mc.status == statusAllocated {
		next.acquired, inherited = true, c.mc.takeLinks(next.parents[0])
	}
	c.saveNIC(n, next)
	c.addNIC(c.mc, n).links = inherited
	c.ensureLinkUp(n)
	return c.mc.showNIC(n), nil
}

// updateNIC takes only the name and the MAC while the machine is Deployed, and says nothing of the rest.
func (c *call) updateNIC(n *nic) error {
	problems := fieldErrors{}
	next := *n
	if c.mc.status == statusDeployed && n.kind == "physical" {
		c.parseIdentity(&next, problems)
	} else if err := c.checkRewirable("update interface"); err != nil {
		return err
	} else {
		next = c.parseNIC(n, problems)
	}
	if err := c.checkNIC(n, &next, problems); err != nil {
		return err
	}
	if n.kind == "physical" {
		delete(c.byMAC, n.mac)
		c.byMAC[next.mac] = c.mc
	}
	c.saveNIC(n, next)
	return nil
}

func (c *call) saveNIC(n *nic, next nic) {
	to, mtuChanged := next.vlan, next.params["mtu"] != n.params["mtu"]
	next.vlan = n.vlan
	*n = next
	c.moveNIC(n, to)
	if n.disabled {
		c.mc.dropLinks(n)
	}
	if mtu, ok := n.params["mtu"].(int); ok && mtuChanged {
		c.mc.spreadMTU(n, mtu)
	}
}

// moveNIC loses the NIC's links if the VLAN changes. The members of a bond or bridge follow it, and have no links.
func (c *call) moveNIC(n *nic, to *vlan) {
	if n.vlan != to {
		c.mc.dropLinks(n)
		c.setVLAN(n, to)
	}
	if n.aggregates() {
		for _, parent := range n.parents {
			c.mc.dropLinks(parent)
			c.moveNIC(parent, to)
		}
	}
}

// spreadMTU raises the MTU of the NIC's parents and lowers that of its children, where they would not fit.
func (mc *machine) spreadMTU(n *nic, mtu int) {
	if n.params == nil {
		n.params = map[string]any{}
	}
	n.params["mtu"] = mtu
	for _, parent := range n.parents {
		if own, _ := parent.params["mtu"].(int); own < mtu {
			mc.spreadMTU(parent, mtu)
		}
	}
	for _, child := range mc.children(n) {
		if own, _ := child.params["mtu"].(int); own > mtu {
			mc.spreadMTU(child, mtu)
		}
	}
}
