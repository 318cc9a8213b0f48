package simulator

import (
	"net/http"
	"net/netip"
	"strconv"
	"strings"
)

// parseLink checks a link_subnet form against the NIC and the links that it is to keep.
func (c *call) parseLink(n *nic, kept []*link) (link, error) {
	problems := fieldErrors{}
	l := link{mode: strings.ToLower(c.get("mode"))}
	problems.oneOf("mode", l.mode, "auto", "dhcp", "static", "link_up")
	if master := find(c.mc.children(n), (*nic).aggregates); master != nil {
		problems.add(master.kind, "Cannot link interface(%s) when interface is in a %s(%s).", n.name, master.kind, master.name)
	}
	if ref := c.get("subnet"); ref != "" {
		if l.subnet = c.findSubnet(ref); l.subnet == nil || n.vlan != nil && l.subnet.vlan != n.vlan {
			l.subnet = nil
			problems.add("subnet", "None found with id=%s.", ref)
		}
	}
	addressed := l.mode == "auto" || l.mode == "static"
	if addressed && l.subnet == nil {
		problems.add("subnet", required)
	}
	if c.flag("default_gateway") && !addressed {
		problems.add("default_gateway", "Cannot use in mode '%s'.", l.mode)
	} else if c.flag("default_gateway") && l.subnet != nil && !l.hasGateway() {
		problems.add("default_gateway", "Cannot set as default gateway because subnet %s doesn't provide a gateway IP address.", l.subnet)
	}
	if n.lease != nil && !c.flag("force") { // an old DHCP lease counts as a link
		kept = append([]*link{n.lease}, kept...)
	}
	for _, other := range kept {
		if l.mode == "dhcp" && other.mode == "dhcp" {
			problems.add("mode", "Interface is already set to DHCP from '%v'.", other.subnet)
		} else if l.mode == "link_up" && other.mode != "link_up" {
			problems["mode"] = []string{"Cannot configure interface to link up (with no IP address) while other links are " +
				"already configured. Specify force=True to override this behavior and delete all links."}
		}
	}
	if text := c.get("ip_address"); text != "" && l.mode == "static" && l.subnet != nil {
		l.address = parseStaticAddress(text, l.subnet, problems)
	}
	return l, problems.orNil()
}

func parseStaticAddress(text string, s *subnet, problems fieldErrors) netip.Addr {
	address, err := netip.ParseAddr(text)
	switch r := s.rangeAt(address); {
	case err != nil:
		problems.add("ip_address", "Enter a valid IPv4 or IPv6 address.")
	case !s.cidr.Contains(address):
		problems.add("ip_address", "IP address is not in the given subnet '%s'.", s)
	case r != nil && r.kind == "dynamic":
		problems.add("ip_address", "IP address is inside a dynamic range %s to %s.", r.start, r.end)
	}
	return address
}

func (c *call) linkSubnet(n *nic) error {
	kept, replaced := n.links, []*link(nil)
	if c.flag("force") {
		kept, replaced = nil, n.links
	}
	l, err := c.parseLink(n, kept)
	if err != nil {
		return err
	}
	if l.address.IsValid() {
		if l.subnet.used[l.address] && find(replaced, func(old *link) bool { return old.address == l.address }) == nil {
			return refuse(http.StatusNotFound, "IP address is already in use.")
		}
	} else if l.mode == "static" {
		if l.address, err = l.subnet.claim(); err != nil {
			return err
		}
	}
	for _, old := range replaced {
		c.mc.dropLink(n, old)
	}
	if c.mc.dropLinks(n, "link_up"); l.mode == "static" {
		c.mc.dropLinks(n, "dhcp")
		l.subnet.used[l.address] = true
	}
	if n.vlan == nil && l.subnet != nil {
		c.setVLAN(n, l.subnet.vlan)
	}
	if added := c.addLink(n, l.mode, l.subnet, l.address); c.flag("default_gateway") {
		c.mc.gateway = added
	}
	return nil
}

func (c *call) chooseLink(field string, links []*link) (*link, error) {
	id := func(l *link) string { return strconv.Itoa(l.id) }
	if l := find(links, func(l *link) bool { return id(l) == c.get(field) }); l != nil {
		return l, nil
	}
	return nil, invalid(field, "%s", notOneOf(field, c.get(field), each(links, id)))
}

func (c *call) unlinkSubnet(n *nic) error {
	l, err := c.chooseLink("id", n.links)
	if err == nil {
		c.mc.dropLink(n, l)
		c.ensureLinkUp(n)
	}
	return err
}

func (c *call) setDefaultGateway(n *nic) error {
	usable := filter(n.links, (*link).hasGateway)
	switch {
	case len(usable) == 0:
		return invalid(wholeForm, "This interface has no usable gateways.")
	case c.get("link_id") != "":
		l, err := c.chooseLink("link_id", usable)
		if err == nil {
			c.mc.gateway = l
		}
		return err
	case len(usable) > 1:
		return invalid("link_id", "This field is required; Interface has more than one usable IPv4 gateway.")
	}
	c.mc.gateway = usable[0]
	return nil
}

func (c *call) clearDefaultGateways() (any, error) {
	c.mc.gateway = nil
	return c.show(c.mc), nil
}
