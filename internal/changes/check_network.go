package changes

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

func (c *checker) interfaces(entries []api.Interface) {
	names, taken := map[string]bool{}, map[string]bool{}
	for i, entry := range entries {
		field := item("interfaces", i)
		c.name(field+".name", entry.Name, interfaceForm)
		c.once(names, field+".name", label(entry), "two interfaces are called %s")
		c.oneOf(field+".type", entry.Type, physical, bond, vlan, bridge)
		c.failIf(label(entry) == "" && entry.Match == nil && entry.Type != vlan && !c.template(entry.Type), field+".name", "a name is needed")
		c.between(field+".vid", entry.VID, 0, 4094)
		if entry.MTU != 0 {
			c.between(field+".mtu", &entry.MTU, 552, 65535)
		}
		c.nicMatch(field+".match", entry.Match)
		c.options(field, entry)
		c.deviceTags(field+".tags", entry.Tags)
		c.links(field+".links", entry.Links)
		if c.final {
			entry.Type = cmp.Or(entry.Type, physical)
		}
		if c.given(entry.Type) {
			c.typed(field, entry)
		}
		for j, parent := range entry.Parents {
			c.failIf(parent == "" || parent == entry.Name, item(field+".parents", j), "a parent must name another interface")
			if enslaves(entry.Type) {
				c.once(taken, item(field+".parents", j), parent, "%s is already part of a bond or bridge")
			}
		}
	}
}

// typed checks what depends on the type.
func (c *checker) typed(field string, entry api.Interface) {
	c.failIf(entry.Match != nil && entry.Type != physical, field+".match", "match picks a physical NIC, and this is a %s", entry.Type)
	for _, option := range slices.Sorted(maps.Keys(options(entry))) {
		c.failIf(!strings.HasPrefix(option, entry.Type+"_"), field+"."+option, "%s does not apply to type %s", option, entry.Type)
	}
	switch entry.Type {
	case physical:
		c.failIf(len(entry.Parents) > 0, field+".parents", "a physical NIC has no parents; give type: bond, vlan or bridge")
	case bond:
		c.failIf(len(entry.Parents) == 0, field+".parents", "a bond needs parents")
		c.short(field+".parents", len(entry.Parents))
	case bridge:
		c.failIf(len(entry.Parents) != 1, field+".parents", "a bridge needs one parent")
	case vlan:
		c.failIf(len(entry.Parents) != 1, field+".parents", "a VLAN needs one parent")
		c.failIf(entry.VID == nil || *entry.VID == 0, field+".vid", "a VLAN needs a vid from 1 to 4094")
	}
}

func (c *checker) nicMatch(field string, match *api.NICMatch) {
	if match == nil {
		return
	}
	if c.given(match.MAC) {
		_, err := model.ParseMAC(match.MAC)
		c.failIf(err != nil, field+".mac", "%.40q is not a MAC address", match.MAC)
	}
	c.between(field+".min_speed", &match.MinSpeed, 0, math.MaxInt32)
}

func (c *checker) options(field string, entry api.Interface) {
	c.oneOf(field+".bond_mode", entry.BondMode, "balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb")
	c.oneOf(field+".bond_lacp_rate", entry.BondLACPRate, "fast", "slow")
	c.oneOf(field+".bond_xmit_hash_policy", entry.BondXmitHashPolicy, "layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4")
	c.oneOf(field+".bridge_type", entry.BridgeType, "standard", "ovs")
	c.between(field+".bond_miimon", entry.BondMiimon, 0, math.MaxInt32)
	c.between(field+".bond_downdelay", entry.BondDowndelay, 0, math.MaxInt32)
	c.between(field+".bond_updelay", entry.BondUpdelay, 0, math.MaxInt32)
	c.between(field+".bond_num_grat_arp", entry.BondNumGratARP, 0, 255)
	c.between(field+".bridge_fd", entry.BridgeFD, 0, math.MaxInt32)
}

func (c *checker) links(list string, links []api.Link) {
	c.short(list, len(links))
	hasDHCP := false
	for i, link := range links {
		field, mode := item(list, i), linkMode(link)
		c.oneOf(field+".mode", link.Mode, auto, dhcp, static, linkUp)
		if c.given(link.Address) {
			address, err := netip.ParseAddr(link.Address)
			c.failIf(err != nil || address.Zone() != "", field+".address", "%.60q is not an IP address; give it without a prefix length", link.Address)
			if prefix, err := netip.ParsePrefix(link.Subnet); err == nil {
				c.failIf(!prefix.Contains(address), field+".address", "%s is not in %s", address, prefix)
			}
		}
		if c.template(mode) {
			continue
		}
		addressed := mode == auto || mode == static
		c.failIf(link.Address != "" && mode != static, field+".address", "an address needs mode static, not %s", mode)
		c.failIf(addressed && link.Subnet == "" && link.Address == "", field+".subnet", "mode %s needs a subnet", mode)
		c.failIf(link.DefaultGateway && !addressed, field+".default_gateway", "the default gateway needs mode auto or static, not %s", mode)
		c.failIf(mode == linkUp && len(links) > 1, field+".mode", "link_up must be an interface's only link")
		c.failIf(mode == dhcp && hasDHCP, field+".mode", "an interface can have only one dhcp link")
		hasDHCP = hasDHCP || mode == dhcp
	}
}

// label is what other entries call this one.
func label(entry api.Interface) string {
	switch {
	case entry.Name != "":
		return entry.Name
	case entry.Match != nil:
		return entry.Match.Name
	case len(entry.Parents) == 1 && entry.VID != nil && !enslaves(entry.Type):
		return entry.Parents[0] + "." + strconv.Itoa(*entry.VID)
	}
	return ""
}

func linkMode(link api.Link) string {
	if link.Address != "" {
		return cmp.Or(link.Mode, static)
	}
	return cmp.Or(link.Mode, auto)
}

// options gives an entry's bond and bridge options as MAAS's forms take them.
func options(entry api.Interface) map[string]string {
	values := map[string]string{
		"bond_mode":             entry.BondMode,
		"bond_lacp_rate":        entry.BondLACPRate,
		"bond_xmit_hash_policy": entry.BondXmitHashPolicy,
		"bridge_type":           entry.BridgeType,
	}
	for name, number := range map[string]*int{
		"bond_miimon":       entry.BondMiimon,
		"bond_downdelay":    entry.BondDowndelay,
		"bond_updelay":      entry.BondUpdelay,
		"bond_num_grat_arp": entry.BondNumGratARP,
		"bridge_fd":         entry.BridgeFD,
	} {
		if number != nil {
			values[name] = strconv.Itoa(*number)
		}
	}
	if entry.BridgeSTP != nil {
		values["bridge_stp"] = strconv.FormatBool(*entry.BridgeSTP)
	}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	return values
}
