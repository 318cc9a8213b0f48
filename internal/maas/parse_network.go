package maas

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

// interfaces are in the order of their ids, which is the order in which they were made.
func (j *machineJSON) interfaces() []model.Interface {
	interfaces := convert(j.InterfaceSet, interfaceOf)
	slices.SortStableFunc(interfaces, func(a, b model.Interface) int { return cmp.Compare(a.ID, b.ID) })
	for i := range interfaces {
		iface := &interfaces[i]
		iface.Boot = iface.ID != 0 && iface.ID == j.BootInterface.ID
		for k, link := range iface.Links {
			iface.Links[k].DefaultGateway = link.ID != 0 && (link.ID == j.DefaultGateways.IPv4.LinkID || link.ID == j.DefaultGateways.IPv6.LinkID)
		}
	}
	return interfaces
}

func interfaceOf(j entity.NetworkInterface) model.Interface {
	iface := model.Interface{
		ID:        j.ID,
		Name:      intern(j.Name),
		Type:      intern(j.Type),
		MAC:       strings.ToLower(j.MACAddress),
		Parents:   names(j.Parents),
		Tags:      names(j.Tags),
		Speed:     j.InterfaceSpeed,
		LinkSpeed: j.LinkSpeed,
		VLAN:      vlanOf(j.VLAN),
		Links:     convert(j.Links, linkOf),
	}
	params, _ := j.Params.(map[string]any)                // MAAS gives "" for none
	iface.MTU, _ = strconv.Atoi(paramText(params["mtu"])) // without one it follows its VLAN
	iface.AcceptRA = intern(paramText(params["accept-ra"]))
	for name, param := range params {
		if value := paramText(param); value != "" && (strings.HasPrefix(name, "bond_") || strings.HasPrefix(name, "bridge_")) {
			put(&iface.Options, name, intern(value))
		}
	}
	slices.SortStableFunc(iface.Links, func(a, b model.Link) int { return cmp.Compare(a.ID, b.ID) })
	return iface
}

func vlanOf(j entity.VLAN) model.VLAN {
	if j.Space == "undefined" {
		j.Space = ""
	}
	return model.VLAN{
		ID: j.ID, Fabric: intern(j.Fabric), FabricID: j.FabricID, VID: j.VID, MTU: j.MTU, Space: intern(j.Space),
	}
}

func linkOf(j entity.NetworkInterfaceLink) model.Link {
	return model.Link{
		ID:         j.ID,
		Mode:       intern(strings.ToLower(j.Mode)),
		SubnetID:   j.Subnet.ID,
		SubnetName: intern(j.Subnet.Name),
		CIDR:       intern(j.Subnet.CIDR),
		Address:    j.IPAddress,
	}
}

func paramText(param any) string {
	switch param := param.(type) {
	case float64:
		return strconv.FormatFloat(param, 'f', -1, 64)
	case string, bool:
		return fmt.Sprint(param)
	}
	return ""
}

func ipText(ip net.IP) string {
	text, _ := ip.MarshalText() // unlike String, it gives "" for none
	return string(text)
}
