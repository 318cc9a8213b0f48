package model

// Interface is a machine's network interface.
type Interface struct {
	ID   int    `json:"id"`
	Name string `json:"name"`
	// Type is physical, bond, vlan or bridge.
	Type    string   `json:"type"`
	MAC     string   `json:"mac,omitempty"`
	Boot    bool     `json:"boot,omitempty"`
	Parents []string `json:"parents,omitempty"`
	Tags    []string `json:"tags,omitempty"`
	// Speed and LinkSpeed are in Mbit/s: what the NIC can do, and what it negotiated.
	Speed     int `json:"speed,omitempty"`
	LinkSpeed int `json:"link_speed,omitempty"`
	// VLAN is zero for a disconnected interface.
	VLAN VLAN `json:"vlan,omitzero"`
	// MTU is the interface's own setting, or 0 when it follows its VLAN.
	MTU int `json:"mtu,omitempty"`
	// AcceptRA is true, false, or empty where it is not set.
	AcceptRA string `json:"accept_ra,omitempty"`
	// Options are the bond_* and bridge_* parameters, as MAAS's forms take them.
	Options map[string]string `json:"options,omitempty"`
	Links   []Link            `json:"links,omitempty"`
}

// VLAN is a VLAN of a fabric. VID 0 is the untagged one.
type VLAN struct {
	ID       int    `json:"id"`
	Fabric   string `json:"fabric"`
	FabricID int    `json:"fabric_id,omitempty"`
	VID      int    `json:"vid,omitempty"`
	MTU      int    `json:"mtu,omitempty"`
	Space    string `json:"space,omitempty"`
}

// Link joins an interface to a subnet.
type Link struct {
	ID int `json:"id"`
	// Mode is auto, dhcp, static or link_up.
	Mode       string `json:"mode"`
	SubnetID   int    `json:"subnet_id,omitempty"`
	SubnetName string `json:"subnet_name,omitempty"`
	CIDR       string `json:"cidr,omitempty"`
	Address    string `json:"address,omitempty"`
	// DefaultGateway is set where the link was chosen as such, not where MAAS falls back on it.
	DefaultGateway bool `json:"default_gateway,omitempty"`
}
