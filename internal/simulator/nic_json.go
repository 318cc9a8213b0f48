package simulator

import (
	"maps"
	"net/netip"
)

type nicJSON struct {
	ID              int            `json:"id"`
	SystemID        string         `json:"system_id"`
	Name            string         `json:"name"`
	Type            string         `json:"type"`
	MAC             string         `json:"mac_address"`
	Enabled         bool           `json:"enabled"`
	VLAN            *vlanJSON      `json:"vlan"`
	Links           []linkJSON     `json:"links"`
	Discovered      []linkJSON     `json:"discovered"`
	Parents         []string       `json:"parents"`
	Children        []string       `json:"children"`
	Tags            []string       `json:"tags"`
	Params          map[string]any `json:"params"`
	EffectiveMTU    int            `json:"effective_mtu"`
	LinkConnected   bool           `json:"link_connected"`
	LinkSpeed       int            `json:"link_speed"`
	InterfaceSpeed  int            `json:"interface_speed"`
	NUMANode        *int           `json:"numa_node"`
	MaxVFs          int            `json:"sriov_max_vf"`
	Vendor          *string        `json:"vendor"`
	Product         *string        `json:"product"`
	FirmwareVersion *string        `json:"firmware_version"`
	ResourceURI     string         `json:"resource_uri"`
}

type linkJSON struct {
	ID      int         `json:"id,omitempty"`
	Mode    string      `json:"mode,omitempty"`
	Address *netip.Addr `json:"ip_address,omitempty"`
	Subnet  *subnetJSON `json:"subnet,omitempty"`
}

func showLink(l *link) linkJSON {
	out := linkJSON{ID: l.id, Mode: l.mode, Address: orNull(l.address)}
	if l.subnet != nil {
		out.Subnet = new(showSubnet(l.subnet))
	}
	return out
}

func (mc *machine) showNIC(n *nic) nicJSON {
	out := nicJSON{
		ID: n.id, SystemID: mc.systemID, Name: n.name, Type: n.kind, MAC: n.mac, Enabled: !n.disabled,
		Links: each(n.links, showLink), Parents: nicNames(n.parents), Children: nicNames(mc.children(n)),
		Tags: copyOf(n.tags), Params: map[string]any{}, EffectiveMTU: mc.effectiveMTU(n),
		LinkConnected: n.kind == "physical" || n.forVMHost, LinkSpeed: n.speed, InterfaceSpeed: n.speed,
		ResourceURI: uri("nodes/%s/interfaces/%d/", mc.systemID, n.id),
	}
	maps.Copy(out.Params, n.params)
	if n.vlan != nil {
		out.VLAN = new(showVLAN(n.vlan))
	}
	if n.lease != nil {
		lease := showLink(n.lease)
		out.Discovered = []linkJSON{lease}
		for i, l := range out.Links {
			if l.Mode == "dhcp" { // whichever subnet it was given
				out.Links[i].Address, out.Links[i].Subnet = lease.Address, lease.Subnet
			}
		}
	}
	if n.kind == "physical" {
		out.NUMANode = new(0)
	}
	if n.speed > 0 {
		out.Vendor, out.Product, out.FirmwareVersion = new("Simulated"), new("Simulated Ethernet Adapter"), new("1.0, 0x80000001")
	}
	return out
}

// effectiveMTU is at least that of everything built on the NIC.
func (mc *machine) effectiveMTU(n *nic) int {
	mtu, ok := n.params["mtu"].(int)
	if !ok {
		mtu = defaultMTU
	}
	for _, child := range mc.children(n) {
		mtu = max(mtu, mc.effectiveMTU(child))
	}
	return mtu
}

type gatewayJSON struct {
	Address *netip.Addr `json:"gateway_ip"`
	LinkID  *int        `json:"link_id"`
}

type gatewaysJSON struct {
	IPv4 gatewayJSON `json:"ipv4"`
	IPv6 gatewayJSON `json:"ipv6"`
}

func (l *link) hasGateway() bool {
	return (l.mode == "auto" || l.mode == "static") && l.subnet.gateway.IsValid()
}

// showGateways gives a link id only if somebody chose the gateway.
func (mc *machine) showGateways() (out gatewaysJSON) {
	if l := mc.gateway; l != nil {
		out.IPv4 = gatewayJSON{new(l.subnet.gateway), new(l.id)}
	} else if l := find(mc.links(), func(l *link) bool { return l.subnet != nil && l.subnet.gateway.IsValid() }); l != nil {
		out.IPv4.Address = new(l.subnet.gateway)
	}
	return out
}
