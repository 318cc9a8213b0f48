package simulator

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

type subnet struct {
	id      int
	name    string
	cidr    netip.Prefix
	gateway netip.Addr
	vlan    *vlan
	ranges  []*ipRange
	used    map[netip.Addr]bool
	cursor  netip.Addr   // where the search for a free address goes on
	freed   []netip.Addr // tried first, which keeps that search short
}

type ipRange struct {
	id         int
	kind       string
	subnet     *subnet
	start, end netip.Addr
	user       string
}

func (m *MAAS) addSubnet(name, cidr string, v *vlan, hasGateway bool) *subnet {
	s := &subnet{id: m.nextID("subnet"), name: name, cidr: netip.MustParsePrefix(cidr), vlan: v, used: map[netip.Addr]bool{}}
	if s.cursor = s.cidr.Addr().Next(); hasGateway {
		s.gateway = s.cursor
	}
	m.subnets = append(m.subnets, s)
	return s
}

// pxeCapacity is how many servers the standard PXE subnet can give an address.
const pxeCapacity = 200

// bootSubnet gives the servers that do not fit in the standard PXE subnet a larger one on the same VLAN.
func (m *MAAS) bootSubnet(s *server) *subnet {
	if s.subnet == nil {
		s.subnet = m.subnets[0]
		if m.booted++; m.booted == pxeCapacity+1 {
			m.addSubnet("pxe-large", "198.18.0.0/15", s.subnet.vlan, true)
		}
		if m.booted > pxeCapacity {
			s.subnet = m.findSubnet("pxe-large")
		}
	}
	return s.subnet
}

func (m *MAAS) findSubnet(ref string) *subnet {
	return find(m.subnets, func(s *subnet) bool { return s.matches(ref) })
}

// matches reads MAAS's subnet specifiers.
func (s *subnet) matches(ref string) bool {
	switch kind, value, _ := strings.Cut(ref, ":"); kind {
	case "id", "name", "cidr":
		ref = value
	case "ip":
		address, _ := netip.ParseAddr(value)
		return s.cidr.Contains(address)
	case "vid":
		return value == strconv.Itoa(s.vlan.vid)
	}
	return refersTo(ref, s.id, s.name) || ref == s.cidr.String()
}

func (s *subnet) String() string { return fmt.Sprintf("%s:%s(vid=%d)", s.name, s.cidr, s.vlan.vid) }

func (s *subnet) rangeAt(a netip.Addr) *ipRange {
	return find(s.ranges, func(r *ipRange) bool { return !a.Less(r.start) && !r.end.Less(a) })
}

func (s *subnet) isHost(a netip.Addr) bool {
	return a != s.cidr.Addr() && s.cidr.Contains(a) && s.cidr.Contains(a.Next())
}

// purpose says why MAAS will not pick an address; "" if it may.
func (s *subnet) purpose(a netip.Addr) string {
	switch r := s.rangeAt(a); {
	case a == s.gateway:
		return "gateway-ip"
	case r != nil:
		return r.kind
	case s.used[a]:
		return "assigned-ip"
	}
	return ""
}

func (s *subnet) claim() (netip.Addr, error) {
	for range len(s.freed) + 1<<(32-s.cidr.Bits()) {
		a := s.cursor
		if n := len(s.freed); n > 0 {
			a, s.freed = s.freed[n-1], s.freed[:n-1]
		} else if s.cursor = a.Next(); !s.cidr.Contains(s.cursor) {
			s.cursor = s.cidr.Addr()
		}
		if s.isHost(a) && s.purpose(a) == "" {
			s.used[a] = true
			return a, nil
		}
	}
	return netip.Addr{}, refuse(http.StatusServiceUnavailable, "No more IPs available in subnet: %s.", s.cidr)
}

type spanJSON struct {
	Start   netip.Addr `json:"start"`
	End     netip.Addr `json:"end"`
	Count   int        `json:"num_addresses"`
	Purpose []string   `json:"purpose,omitempty"`
}

// spans lists the runs of addresses that are spoken for, or those that are not.
func (s *subnet) spans(reserved bool) []spanJSON {
	spans, previous := []spanJSON{}, "none yet"
	for a := s.cidr.Addr().Next(); s.isHost(a); a = a.Next() {
		purpose := s.purpose(a)
		if (purpose != "") == reserved {
			if purpose != previous {
				spans = append(spans, spanJSON{Start: a, Purpose: words(purpose)})
			}
			spans[len(spans)-1].End = a
			spans[len(spans)-1].Count++
		}
		previous = purpose
	}
	return spans
}

type addressJSON struct {
	IP        netip.Addr       `json:"ip"`
	AllocType int              `json:"alloc_type"`
	Node      *addressNodeJSON `json:"node_summary,omitempty"`
}

type addressNodeJSON struct {
	SystemID string `json:"system_id"`
	Hostname string `json:"hostname"`
	Via      string `json:"via"`
}

// addressesOn follows MAAS's source, and no recording. It leaves out the times and the owners.
func (c *call) addressesOn(s *subnet) any {
	const auto, sticky, discovered = 0, 1, 6
	list, unclaimed := []addressJSON{}, maps.Clone(s.used)
	for _, mc := range c.machines {
		for _, n := range mc.nics {
			node := &addressNodeJSON{mc.systemID, mc.hostname, n.name}
			for _, l := range n.links {
				if l.subnet == s && s.used[l.address] {
					delete(unclaimed, l.address)
					list = append(list, addressJSON{l.address, map[string]int{"auto": auto, "static": sticky}[l.mode], node})
				}
			}
			if n.lease != nil && n.lease.subnet == s && n.lease.address.IsValid() {
				delete(unclaimed, n.lease.address)
				list = append(list, addressJSON{n.lease.address, discovered, node})
			}
		}
	}
	for address, used := range unclaimed {
		if used {
			list = append(list, addressJSON{IP: address, AllocType: sticky})
		}
	}
	slices.SortFunc(list, func(a, b addressJSON) int { return a.IP.Compare(b.IP) })
	return list
}

func (c *call) createRange() (any, error) {
	problems := fieldErrors{}
	problems.oneOf("type", c.get("type"), "reserved", "dynamic")
	start, _ := netip.ParseAddr(c.get("start_ip"))
	end, _ := netip.ParseAddr(c.get("end_ip"))
	s := find(c.subnets, func(s *subnet) bool { return s.isHost(start) && s.isHost(end) })
	if s == nil || end.Less(start) {
		problems.add("start_ip", "The range must lie within one subnet.")
	}
	if len(problems) > 0 {
		return nil, problems
	}
	r := &ipRange{c.nextID("range"), c.get("type"), s, start, end, c.user}
	c.ranges, s.ranges = append(c.ranges, r), append(s.ranges, r)
	return showRange(r), nil
}
