package maas

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/internal/model"
)

type interfaceJSON struct {
	ID        number            `json:"id"`
	Name      string            `json:"name"`
	Type      string            `json:"type"`
	MAC       string            `json:"mac_address"`
	Parents   []string          `json:"parents"`
	Tags      []string          `json:"tags"`
	Speed     number            `json:"interface_speed"`
	LinkSpeed number            `json:"link_speed"`
	VLAN      vlanJSON          `json:"vlan"`
	Params    map[string]scalar `json:"params"`
	Links     []linkJSON        `json:"links"`
}

type vlanJSON struct {
	ID       number `json:"id"`
	Fabric   string `json:"fabric"`
	FabricID number `json:"fabric_id"`
	VID      number `json:"vid"`
	MTU      number `json:"mtu"`
	Space    string `json:"space"`
}

type linkJSON struct {
	ID      number `json:"id"`
	Mode    string `json:"mode"`
	Address string `json:"ip_address"`
	Subnet  struct {
		ID   number `json:"id"`
		Name string `json:"name"`
		CIDR string `json:"cidr"`
	} `json:"subnet"`
}

// interfaces are in the order of their ids, which is the order in which they were made.
func (j *machineJSON) interfaces() []model.Interface {
	interfaces := convert(j.Interfaces, interfaceJSON.iface)
	slices.SortStableFunc(interfaces, func(a, b model.Interface) int { return cmp.Compare(a.ID, b.ID) })
	for i := range interfaces {
		iface := &interfaces[i]
		iface.Boot = iface.ID != 0 && iface.ID == int(j.BootInterface.ID)
		for k, link := range iface.Links {
			id := number(link.ID)
			iface.Links[k].DefaultGateway = id != 0 && (id == j.Gateways["ipv4"].LinkID || id == j.Gateways["ipv6"].LinkID)
		}
	}
	return interfaces
}

func (j interfaceJSON) iface() model.Interface {
	iface := model.Interface{
		ID:        int(j.ID),
		Name:      intern(j.Name),
		Type:      intern(j.Type),
		MAC:       strings.ToLower(j.MAC),
		Parents:   names(j.Parents),
		Tags:      names(j.Tags),
		Speed:     int(j.Speed),
		LinkSpeed: int(j.LinkSpeed),
		VLAN:      j.VLAN.vlan(),
		Links:     convert(j.Links, linkJSON.link),
	}
	iface.MTU, _ = strconv.Atoi(string(j.Params["mtu"])) // without one it follows its VLAN
	for name, value := range j.Params {
		if value != "" && (strings.HasPrefix(name, "bond_") || strings.HasPrefix(name, "bridge_")) {
			put(&iface.Options, name, intern(string(value)))
		}
	}
	slices.SortStableFunc(iface.Links, func(a, b model.Link) int { return cmp.Compare(a.ID, b.ID) })
	return iface
}

func (j vlanJSON) vlan() model.VLAN {
	if j.Space == "undefined" {
		j.Space = ""
	}
	return model.VLAN{
		ID: int(j.ID), Fabric: intern(j.Fabric), FabricID: int(j.FabricID), VID: int(j.VID), MTU: int(j.MTU), Space: intern(j.Space),
	}
}

func (j linkJSON) link() model.Link {
	return model.Link{
		ID:         int(j.ID),
		Mode:       intern(strings.ToLower(j.Mode)),
		SubnetID:   int(j.Subnet.ID),
		SubnetName: intern(j.Subnet.Name),
		CIDR:       intern(j.Subnet.CIDR),
		Address:    j.Address,
	}
}
