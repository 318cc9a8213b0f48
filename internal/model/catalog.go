package model

// Catalog lists the things in MAAS that settings refer to by name.
type Catalog struct {
	Zones   []string
	Pools   []string
	Domains []string
	Tags    []string
	VLANs   []VLAN
	Subnets []Subnet
}

// Subnet is a subnet and the VLAN that it is on.
type Subnet struct {
	ID      int
	Name    string
	CIDR    string
	Gateway string
	VLAN    VLAN
}
