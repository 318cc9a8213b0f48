package scheduler

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const maxVID = 4094

// parseNICTest reads one key of an interfaces constraint, without any not_.
func parseNICTest(key, value string) (nicTest, error) {
	switch key {
	case "name":
		return onNIC(func(nic *model.Interface) bool { return nic.Name == value }), nil
	case "type":
		return onNIC(func(nic *model.Interface) bool { return nic.Type == value }), nil
	case "hostname":
		return func(m *model.Machine, _ *model.Interface) bool { return m.Hostname == value }, nil
	case "tag":
		tags := strings.Split(value, "&&")
		return onNIC(func(nic *model.Interface) bool { return hasAll(nic.Tags, tags) }), nil
	case "id":
		id, err := parseNumber(key, value)
		return onNIC(func(nic *model.Interface) bool { return nic.ID == id }), err
	case "link_speed":
		speed, err := parseNumber(key, value)
		return onNIC(func(nic *model.Interface) bool { return nic.LinkSpeed >= speed }), err
	case "mode":
		if !strings.EqualFold(value, "unconfigured") {
			return nil, badInterfaces("mode can only be unconfigured")
		}
		return onNIC(func(nic *model.Interface) bool {
			return len(nic.Links) == 0 || slices.ContainsFunc(nic.Links, func(link model.Link) bool { return link.Address == "" })
		}), nil
	case "ip":
		want, err := parseAddress(key, value)
		return onLink(func(link model.Link) bool {
			has, _ := netip.ParseAddr(link.Address)
			return has == want
		}), err
	case "vid":
		return vidTest(value)
	case "vlan":
		return vlanTest(value)
	case "fabric":
		return fabricTest(value)
	case "space":
		return spaceTest(value)
	case "subnet":
		return subnetTest(value)
	case "subnet_cidr":
		return subnetTest("cidr:" + value)
	case "fabric_class":
		return nil, unsupported(key, value, "name the fabric")
	}
	return nil, badInterfaces("there is no key %.40q; there are fabric, hostname, id, ip, link_speed, mode, "+
		"name, space, subnet, subnet_cidr, tag, type, vid and vlan", key)
}

func unsupported(key, value, hint string) error {
	return model.Hinted(api.CodeUnsupported, hint, "the agent cannot judge %s=%.40s from a machine's record", key, value)
}

func onNIC(test func(*model.Interface) bool) nicTest {
	return func(_ *model.Machine, nic *model.Interface) bool { return test(nic) }
}

func onVLAN(test func(model.VLAN) bool) nicTest {
	return onNIC(func(nic *model.Interface) bool { return isConnected(nic) && test(nic.VLAN) })
}

func onLink(test func(model.Link) bool) nicTest {
	return onNIC(func(nic *model.Interface) bool { return slices.ContainsFunc(nic.Links, test) })
}

// parseNumber reads what MAAS does: decimal, even after a 0, or with 0x, 0o or 0b.
func parseNumber(key, value string) (int, error) {
	number, err := strconv.ParseUint(value, 10, 31)
	if err != nil {
		number, err = strconv.ParseUint(value, 0, 31)
	}
	if err != nil {
		return 0, badInterfaces("%s wants a whole number, not %.40q", key, value)
	}
	return int(number), nil
}

func parseAddress(key, value string) (netip.Addr, error) {
	address, err := netip.ParseAddr(value)
	if err != nil {
		return address, badInterfaces("%s wants an IP address, not %.40q", key, value)
	}
	return address, nil
}

// cutKind splits a value such as name:data, if it starts with one of the kinds.
func cutKind(value string, kinds ...string) (kind, rest string) {
	if kind, rest, found := strings.Cut(value, ":"); found && slices.Contains(kinds, kind) {
		return kind, strings.TrimSpace(rest)
	}
	return "", value
}

func vidTest(value string) (nicTest, error) {
	if strings.EqualFold(value, "untagged") {
		value = "0"
	}
	vid, err := parseNumber("vid", value)
	if err != nil || vid > maxVID {
		return nil, badInterfaces("vid wants untagged or a number up to %d, not %.40q", maxVID, value)
	}
	return onVLAN(func(vlan model.VLAN) bool { return vlan.VID == vid }), nil
}

func vlanTest(value string) (nicTest, error) {
	kind, rest := cutKind(value, "id", "vid")
	number, err := parseNumber("vlan", rest)
	switch {
	case kind == "id":
		return onVLAN(func(vlan model.VLAN) bool { return vlan.ID == number }), err
	case kind == "vid", err == nil, rest == "untagged":
		return vidTest(rest)
	}
	return nil, unsupported("vlan", value, "give fabric and vid")
}

func fabricTest(value string) (nicTest, error) {
	kind, name := cutKind(value, "name", "class")
	if kind == "class" {
		return nil, unsupported("fabric", value, "name the fabric")
	}
	// MAAS reads fabric-N as an id, which outlasts a change of name.
	if id, err := parseNumber("fabric", strings.TrimPrefix(name, "fabric-")); err == nil && kind == "" {
		return onVLAN(func(vlan model.VLAN) bool {
			return vlan.Fabric == name || vlan.FabricID == id
		}), nil
	}
	return onVLAN(func(vlan model.VLAN) bool { return vlan.Fabric == name }), nil
}

func spaceTest(value string) (nicTest, error) {
	kind, name := cutKind(value, "name", "id")
	if _, err := parseNumber("space", name); err == nil && kind != "name" {
		return nil, unsupported("space", value, "name the space")
	}
	return onNIC(func(nic *model.Interface) bool { return cmp.Or(nic.VLAN.Space, "undefined") == name }), nil
}

func subnetTest(value string) (nicTest, error) {
	kind, rest := cutKind(value, "cidr", "name", "id", "ip", "fabric", "interface", "space", "vid", "vlan")
	id, notNumber := parseNumber("subnet", strings.TrimPrefix(rest, "subnet-"))
	cidr, notCIDR := netip.ParsePrefix(rest)
	subnetOf := func(link model.Link) netip.Prefix {
		subnet, _ := netip.ParsePrefix(link.CIDR)
		return subnet
	}
	switch {
	case kind == "id", kind == "" && notNumber == nil:
		return onLink(func(link model.Link) bool { return link.CIDR != "" && link.SubnetID == id }), notNumber
	case kind == "cidr" && notCIDR != nil:
		return nil, badInterfaces("%.40q is not a CIDR", rest)
	case kind == "cidr", kind == "" && notCIDR == nil:
		return onLink(func(link model.Link) bool { return subnetOf(link) == cidr.Masked() }), nil
	case kind == "name", kind == "":
		return onLink(func(link model.Link) bool { return link.SubnetName == rest }), nil
	case kind == "ip":
		address, err := parseAddress("subnet", rest)
		return onLink(func(link model.Link) bool { return subnetOf(link).Contains(address) }), err
	}
	return nil, unsupported("subnet", value, "give the subnet's name or CIDR")
}
