package simulator

import "net/netip"

type namedJSON struct {
	ID          int    `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	ResourceURI string `json:"resource_uri,omitempty"`
}

func showZone(z *named) namedJSON {
	return namedJSON{z.id, z.name, z.description, uri("zones/%s/", z.name)}
}

func showPool(p *named) namedJSON {
	return namedJSON{p.id, p.name, p.description, uri("resourcepool/%d/", p.id)}
}

type domainJSON struct {
	ID            int    `json:"id"`
	Name          string `json:"name"`
	Authoritative bool   `json:"authoritative"`
	TTL           *int   `json:"ttl"`
	IsDefault     bool   `json:"is_default"`
	Records       int    `json:"resource_record_count"`
	ResourceURI   string `json:"resource_uri,omitempty"`
}

func showDomain(d *named) domainJSON {
	return domainJSON{ID: d.id, Name: d.name, Authoritative: true, IsDefault: d.id == 0, ResourceURI: uri("domains/%d/", d.id)}
}

type fabricJSON struct {
	ID          int        `json:"id"`
	Name        string     `json:"name"`
	ClassType   *string    `json:"class_type"`
	VLANs       []vlanJSON `json:"vlans"`
	ResourceURI string     `json:"resource_uri"`
}

// showFabric puts the untagged VLAN last, since MAAS gives them in no order.
func showFabric(f *fabric) fabricJSON {
	vlans := each(f.vlans, showVLAN)
	return fabricJSON{ID: f.id, Name: f.name, VLANs: append(vlans[1:], vlans[0]), ResourceURI: uri("fabrics/%d/", f.id)}
}

type vlanJSON struct {
	ID            int     `json:"id"`
	VID           int     `json:"vid"`
	Name          string  `json:"name"`
	MTU           int     `json:"mtu"`
	Fabric        string  `json:"fabric"`
	FabricID      int     `json:"fabric_id"`
	Space         string  `json:"space"`
	DHCPOn        bool    `json:"dhcp_on"`
	ExternalDHCP  *string `json:"external_dhcp"`
	RelayVLAN     *int    `json:"relay_vlan"`
	PrimaryRack   *string `json:"primary_rack"`
	SecondaryRack *string `json:"secondary_rack"`
	ResourceURI   string  `json:"resource_uri"`
}

func showVLAN(v *vlan) vlanJSON {
	out := vlanJSON{
		ID: v.id, VID: v.vid, Name: v.name, MTU: defaultMTU, Fabric: v.fabric.name, FabricID: v.fabric.id,
		Space: "undefined", DHCPOn: v.dhcp, ResourceURI: uri("vlans/%d/", v.id),
	}
	if v.dhcp {
		out.PrimaryRack = new(rackID)
	}
	return out
}

type subnetJSON struct {
	ID              int          `json:"id"`
	Name            string       `json:"name"`
	Description     string       `json:"description"`
	CIDR            netip.Prefix `json:"cidr"`
	VLAN            vlanJSON     `json:"vlan"`
	Space           string       `json:"space"`
	Gateway         *netip.Addr  `json:"gateway_ip"`
	DNSServers      []string     `json:"dns_servers"`
	RDNSMode        int          `json:"rdns_mode"`
	AllowDNS        bool         `json:"allow_dns"`
	AllowProxy      bool         `json:"allow_proxy"`
	ActiveDiscovery bool         `json:"active_discovery"`
	Managed         bool         `json:"managed"`
	DisabledBoot    []string     `json:"disabled_boot_architectures"`
	ResourceURI     string       `json:"resource_uri"`
}

func showSubnet(s *subnet) subnetJSON {
	return subnetJSON{
		ID: s.id, Name: s.name, CIDR: s.cidr, VLAN: showVLAN(s.vlan), Space: "undefined", Gateway: orNull(s.gateway),
		DNSServers: []string{}, RDNSMode: 2, AllowDNS: true, AllowProxy: true, Managed: true, DisabledBoot: []string{},
		ResourceURI: uri("subnets/%d/", s.id),
	}
}

type rangeJSON struct {
	ID          int        `json:"id"`
	Type        string     `json:"type"`
	Start       netip.Addr `json:"start_ip"`
	End         netip.Addr `json:"end_ip"`
	Subnet      subnetJSON `json:"subnet"`
	User        *userJSON  `json:"user"`
	Comment     string     `json:"comment"`
	ResourceURI string     `json:"resource_uri"`
}

func showRange(r *ipRange) rangeJSON {
	out := rangeJSON{ID: r.id, Type: r.kind, Start: r.start, End: r.end, Subnet: showSubnet(r.subnet), ResourceURI: uri("ipranges/%d/", r.id)}
	if r.user != "" {
		out.User = new(showUser(r.user))
	}
	return out
}

type userJSON struct {
	Username    string `json:"username"`
	Email       string `json:"email"`
	IsSuperuser bool   `json:"is_superuser"`
	IsLocal     bool   `json:"is_local"`
	ResourceURI string `json:"resource_uri"`
}

func showUser(name string) userJSON {
	return userJSON{name, name + "@example.com", isAdmin(name), true, uri("users/%s/", name)}
}

type spaceJSON struct {
	namedJSON
	VLANs   []vlanJSON   `json:"vlans"`
	Subnets []subnetJSON `json:"subnets"`
}

type bootResourceJSON struct {
	ID           int     `json:"id"`
	Type         string  `json:"type"`
	Name         string  `json:"name"`
	Architecture string  `json:"architecture"`
	Subarches    string  `json:"subarches"`
	Platform     string  `json:"platform"`
	Platforms    string  `json:"supported_platforms"`
	LastDeployed *string `json:"last_deployed"`
	ResourceURI  string  `json:"resource_uri"`
}

type versionJSON struct {
	Version      string   `json:"version"`
	Subversion   string   `json:"subversion"`
	Capabilities []string `json:"capabilities"`
}
