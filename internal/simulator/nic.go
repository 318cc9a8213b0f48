package simulator

import (
	"fmt"
	"net/netip"
	"slices"
)

const defaultMTU = 1500

// nic is a network interface of any kind: physical, bond, bridge or vlan.
type nic struct {
	id              int
	name, kind, mac string
	vlan            *vlan
	parents         []*nic
	links           []*link
	tags            []string
	params          map[string]any // MAAS keeps these as free-form JSON
	speed           int            // 0 until commissioning has seen it
	disabled        bool
	lease           *link // the address that it had when it booted from the network
	acquired        bool  // a bridge that took over its parent's links, and goes on release
	forVMHost       bool  // a bridge that MAAS added itself
}

type link struct {
	id      int
	mode    string // auto, dhcp, static or link_up
	subnet  *subnet
	address netip.Addr
}

func nicNames(nics []*nic) []string {
	names := each(nics, func(n *nic) string { return n.name })
	slices.Sort(names)
	return names
}

func (n *nic) configured() bool {
	return slices.ContainsFunc(n.links, func(l *link) bool { return l.mode != "link_up" })
}

func (n *nic) aggregates() bool { return n.kind == "bond" || n.kind == "bridge" }

func (mc *machine) hasNetwork() bool { return slices.ContainsFunc(mc.nics, (*nic).configured) }

func (mc *machine) findNIC(ref string) *nic {
	return find(mc.nics, func(n *nic) bool { return refersTo(ref, n.id, n.name) })
}

func (mc *machine) children(parent *nic) []*nic {
	return filter(mc.nics, func(n *nic) bool { return slices.Contains(n.parents, parent) })
}

func (mc *machine) nextNICName() string {
	for i := 0; ; i++ {
		if name := fmt.Sprintf("eth%d", i); mc.findNIC(name) == nil {
			return name
		}
	}
}

func (m *MAAS) addNIC(mc *machine, n *nic) *nic {
	n.id = m.nextID("interface")
	mc.nics = append(mc.nics, n)
	if n.kind == "physical" {
		m.byMAC[n.mac] = mc
	}
	return n
}

func (m *MAAS) addPhysical(mc *machine, name, mac string) *nic {
	return m.addNIC(mc, &nic{name: name, kind: "physical", mac: mac})
}

// removeNIC also removes what is left without a parent.
func (m *MAAS) removeNIC(mc *machine, n *nic) {
	for _, child := range mc.children(n) {
		if child.parents = without(child.parents, n); len(child.parents) == 0 {
			m.removeNIC(mc, child)
		}
	}
	mc.dropLinks(n)
	m.setVLAN(n, nil)
	mc.nics = without(mc.nics, n)
	if n.kind == "physical" && m.byMAC[n.mac] == mc {
		delete(m.byMAC, n.mac)
	}
}

func (m *MAAS) addLink(n *nic, mode string, s *subnet, address netip.Addr) *link {
	l := &link{m.nextID("link"), mode, s, address}
	n.links = append(n.links, l)
	return l
}

func (l *link) releaseAddress() {
	if l.address.IsValid() {
		delete(l.subnet.used, l.address)
		if l.mode == "auto" {
			l.subnet.freed = append(l.subnet.freed, l.address)
		}
		l.address = netip.Addr{}
	}
}

// dropLinks removes the links of these modes, or all of them.
func (mc *machine) dropLinks(n *nic, modes ...string) {
	for _, l := range n.links {
		if len(modes) == 0 || slices.Contains(modes, l.mode) {
			mc.dropLink(n, l)
		}
	}
}

func (mc *machine) dropLink(n *nic, l *link) {
	l.releaseAddress()
	if n.links = without(n.links, l); mc.gateway == l {
		mc.gateway = nil
	}
}

// ensureLinkUp is why a connected NIC can seldom be left with no link at all.
func (m *MAAS) ensureLinkUp(n *nic) {
	if len(n.links) > 0 || n.vlan == nil || n.disabled {
		return
	}
	var s *subnet
	if n.lease != nil && n.lease.subnet.vlan == n.vlan {
		s = n.lease.subnet
	}
	m.addLink(n, "link_up", s, netip.Addr{})
}

func (mc *machine) links() []*link {
	var links []*link
	for _, n := range mc.nics {
		links = append(links, n.links...)
	}
	return links
}

func (mc *machine) claimAutoAddresses() (err error) {
	for _, l := range mc.links() {
		if l.mode == "auto" && !l.address.IsValid() {
			if l.address, err = l.subnet.claim(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (mc *machine) releaseAutoAddresses() {
	for _, l := range mc.links() {
		if l.mode == "auto" {
			l.releaseAddress()
		}
	}
}

// addresses falls back on the lease from commissioning, which is long out of date.
func (mc *machine) addresses() []string {
	links := filter(mc.links(), func(l *link) bool { return l.address.IsValid() })
	if len(links) == 0 {
		links = without(each(mc.nics, func(n *nic) *link { return n.lease }), nil)
	}
	return each(links, func(l *link) string { return l.address.String() })
}

// scanNetwork makes the NICs what commissioning found. Those that exist keep their MTU, tags and VLAN.
func (m *MAAS) scanNetwork(mc *machine) {
	s := mc.server
	for _, n := range slices.Backward(mc.nics) {
		if n.kind != "physical" || !slices.Contains(s.MACs, n.mac) {
			m.removeNIC(mc, n)
		}
	}
	found := make([]*nic, len(s.MACs))
	for i, mac := range s.MACs {
		if other := m.byMAC[mac]; other != nil && other != mc {
			m.removeNIC(other, find(other.nics, func(n *nic) bool { return n.mac == mac }))
		}
		n := find(mc.nics, func(n *nic) bool { return n.mac == mac })
		if n == nil {
			n = m.addPhysical(mc, "", mac)
		}
		found[i], n.name, n.speed, n.disabled = n, fmt.Sprintf("eth%d", i), s.NICSpeeds[i], false
		mc.dropLinks(n)
		if i == 0 {
			pxe := m.bootSubnet(s)
			m.setVLAN(n, pxe.vlan)
			n.lease = &link{subnet: pxe, address: leaseIn(pxe, s.number)}
			m.addLink(n, "auto", pxe, netip.Addr{})
		} else if n.vlan == nil {
			m.setVLAN(n, m.addFabric(""))
		}
		m.ensureLinkUp(n)
	}
	mc.nics = found
}

func leaseIn(s *subnet, serverNumber int) netip.Addr {
	address := s.cidr.Addr().As4()
	address[3] = byte(200 + serverNumber%51)
	return netip.AddrFrom4(address)
}

// bridgeBootNIC moves the boot NIC's links to a bridge, for the VMs.
func (m *MAAS) bridgeBootNIC(mc *machine) {
	boot := mc.nics[0]
	if len(mc.children(boot)) > 0 {
		return
	}
	bridge := m.addNIC(mc, &nic{
		name: "br-" + boot.name, kind: "bridge", mac: boot.mac, parents: []*nic{boot}, links: boot.links, acquired: true, forVMHost: true,
		params: map[string]any{"bridge_type": "standard", "bridge_stp": false, "bridge_fd": 0},
	})
	m.setVLAN(bridge, boot.vlan)
	boot.links = nil
}

// takeLinks removes the NIC's links and keeps their addresses taken. The choice of a gateway among them is lost.
func (mc *machine) takeLinks(n *nic) (links []*link) {
	if links, n.links = n.links, nil; slices.Contains(links, mc.gateway) {
		mc.gateway = nil
	}
	return links
}

// removeAcquiredBridges gives each parent the links that its bridge has by now.
func (m *MAAS) removeAcquiredBridges(mc *machine) {
	for _, bridge := range filter(mc.nics, func(n *nic) bool { return n.acquired }) {
		bridge.parents[0].links = mc.takeLinks(bridge)
		m.removeNIC(mc, bridge)
	}
}
