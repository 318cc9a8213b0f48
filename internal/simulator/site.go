package simulator

import (
	"cmp"
	"net/netip"
	"regexp"
	"strconv"
)

// site is everything that is not a machine.
type site struct {
	zones, pools, domains catalog
	tags                  []*tagJSON
	scripts               []string
	fabrics               map[int]*fabric
	vlans                 map[int]*vlan
	subnets               []*subnet
	ranges                []*ipRange
	booted                int // servers that have been given a subnet to boot from
}

// named is a zone, a pool or a domain.
type named struct {
	id                int
	name, description string
}

type catalog struct {
	model, title string // what MAAS calls it when one is missing, and when one exists already
	firstID      int
	items        []*named
}

func (c *catalog) byName(name string) *named {
	return find(c.items, func(n *named) bool { return n.name == name })
}

func (c *catalog) byRef(ref string) *named {
	return cmp.Or(c.byName(ref), find(c.items, func(n *named) bool { return strconv.Itoa(n.id) == ref }))
}

// ensure finds or adds an item. No name means the default.
func (c *catalog) ensure(name string) *named {
	if name == "" {
		return c.items[0]
	}
	if c.byName(name) == nil {
		c.items = append(c.items, &named{id: c.firstID + len(c.items), name: name})
	}
	return c.byName(name)
}

type fabric struct {
	id        int
	name      string
	vlans     []*vlan
	automatic bool // made by commissioning for one NIC
	users     int  // NICs on its VLANs
}

type vlan struct {
	id, vid int
	name    string
	fabric  *fabric
	dhcp    bool
}

const firstVLANID = 5001 // far from any VID, so that mixing them up fails

func (m *MAAS) buildSite() {
	m.zones = catalog{model: "Zone", title: "Physical zone", firstID: 1}
	m.pools = catalog{model: "ResourcePool", title: "Resource pool"}
	m.domains = catalog{model: "Domain", title: "Domain"}
	for c, names := range map[*catalog][]string{
		&m.zones: {"default", "zone-a", "zone-b"}, &m.pools: {"default", "pool-a", "pool-b"}, &m.domains: {"maas", "example.test"},
	} {
		for _, name := range names {
			c.ensure(name)
		}
	}
	m.pools.items[0].description = "Default pool"
	m.addTag(tagJSON{Name: "virtual"})

	m.fabrics, m.vlans = map[int]*fabric{}, map[int]*vlan{}
	untagged := m.addFabric("fabric-0")
	untagged.dhcp = true
	pxe := m.addSubnet("pxe", "198.51.100.0/24", untagged, true)
	pxe.cursor = netip.MustParseAddr("198.51.100.251")
	m.ranges = []*ipRange{{m.nextID("range"), "dynamic", pxe, netip.MustParseAddr("198.51.100.200"), netip.MustParseAddr("198.51.100.250"), ""}}
	pxe.ranges = m.ranges[:1:1]
	pxe.used[pxe.gateway.Next()] = true // the rack controller
	m.addSubnet("data", "203.0.113.0/25", m.addVLAN(untagged.fabric, 100, "data"), true)
	m.addVLAN(untagged.fabric, 200, "storage")
	m.addSubnet("other", "203.0.113.128/26", m.addFabric("second"), false)
}

// addFabric returns the new fabric's untagged VLAN. With no name, the fabric is an automatic one.
func (m *MAAS) addFabric(name string) *vlan {
	id := m.nextID("fabric") - 1
	m.fabrics[id] = &fabric{id: id, name: cmp.Or(name, "fabric-"+strconv.Itoa(id)), automatic: name == ""}
	return m.addVLAN(m.fabrics[id], 0, "untagged")
}

func (m *MAAS) addVLAN(f *fabric, vid int, name string) *vlan {
	v := &vlan{id: firstVLANID - 1 + m.nextID("vlan"), vid: vid, name: name, fabric: f}
	f.vlans = append(f.vlans, v)
	m.vlans[v.id] = v
	return v
}

// setVLAN moves a NIC. MAAS deletes the fabric that this leaves empty, so a NIC cannot be moved back to its own.
func (m *MAAS) setVLAN(n *nic, to *vlan) {
	from := n.vlan
	if n.vlan = to; to != nil {
		to.fabric.users++
	}
	if from == nil {
		return
	}
	if from.fabric.users--; from.fabric.automatic && from.fabric.users == 0 {
		delete(m.fabrics, from.fabric.id)
		delete(m.vlans, from.id)
	}
}

func (m *MAAS) findVLAN(id string) *vlan {
	n, _ := strconv.Atoi(id)
	return m.vlans[n]
}

func (m *MAAS) findFabric(ref string) *fabric {
	if id, err := strconv.Atoi(ref); err == nil {
		return m.fabrics[id]
	}
	if found := automaticName.FindStringSubmatch(ref); found != nil {
		if f := m.findFabric(found[1]); f != nil && f.name == ref {
			return f
		}
	}
	if second := m.fabrics[1]; ref == second.name {
		return second
	}
	return nil
}

var automaticName = regexp.MustCompile(`^fabric-(\d+)$`)
