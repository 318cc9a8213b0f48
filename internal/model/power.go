package model

import (
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Power is what identifies a machine's power control. It holds no secret.
type Power struct {
	// Address is the power address as typed, less any password in it.
	Address string `json:"address,omitempty"`
	// Host is the address's host in its one spelling, with any port that is not a BMC's usual one.
	Host string `json:"host,omitempty"`
	// UsualPort is the power type's own usual port, such as LXD's 8443, when Host is on it.
	UsualPort string `json:"usual_port,omitempty"`
	// Resolved holds what Host resolves to, spelt as hosts, when it is a DNS name.
	Resolved []string `json:"resolved,omitempty"`
	// Node tells apart the machines behind one address, by MAAS's parameter names.
	Node   map[string]string `json:"node,omitempty"`
	BMCMAC string            `json:"bmc_mac,omitempty"`
	// HasLogin says that MAAS has credentials for the BMC.
	HasLogin bool `json:"has_login,omitempty"`
	// Login is a digest of user and password, which shows when enlistment has replaced them. It is never stored.
	Login string `json:"-"`
}

// Fit says how well a machine's power control answers to a wanted one.
type Fit int

// The fits, from worst to best.
const (
	FitNo Fit = iota
	// FitLoose is the same BMC, where the machine has none of the second keys that were asked for.
	FitLoose
	FitYes
)

// Fits says whether have is the power control that p asks for.
func (p Power) Fits(have Power) Fit {
	if !p.sameBMC(have) {
		return FitNo
	}
	if len(p.Node) == 0 {
		return FitYes
	}
	fit := FitLoose
	for name, want := range p.Node {
		switch have.Node[name] {
		case want:
			fit = FitYes
		case "":
		default:
			return FitNo
		}
	}
	return fit
}

// Excludes reports that have is for certain another server's. Not fitting proves
// less: one BMC may have a name that does not resolve here, or both IPv4 and IPv6.
func (p Power) Excludes(have Power) bool {
	if p.sameBMC(have) {
		return p.Fits(have) == FitNo
	}
	theirs := have.families()
	return slices.ContainsFunc(p.families(), func(bits int) bool { return slices.Contains(theirs, bits) })
}

// families lists the bit lengths of the BMC's IP addresses.
func (p Power) families() []int {
	var bits []int
	for _, host := range p.Hosts() {
		name, _ := splitHost(host)
		if ip, err := netip.ParseAddr(name); err == nil {
			bits = With(bits, ip.BitLen())
		}
	}
	return bits
}

// Unresolved reports whether the address is a DNS name with no known IP address.
func (p Power) Unresolved() bool { return p.Name() != "" && len(p.Resolved) == 0 }

func (p Power) sameBMC(other Power) bool {
	if p.BMCMAC != "" && p.BMCMAC == other.BMCMAC {
		return true
	}
	hosts := other.Hosts()
	return slices.ContainsFunc(p.Hosts(), func(host string) bool { return slices.Contains(hosts, host) })
}

// Hosts lists every spelling under which the BMC is found: Host, Resolved, and
// each of them with UsualPort, which an address given without a type keeps.
func (p Power) Hosts() []string {
	if p.Host == "" {
		return nil
	}
	hosts := append([]string{p.Host}, p.Resolved...)
	if p.UsualPort != "" {
		for _, host := range hosts {
			hosts = append(hosts, joinHost(host, p.UsualPort))
		}
	}
	return hosts
}

// Name is the DNS name to resolve, or "" for an IP address.
func (p Power) Name() string {
	name, _ := splitHost(p.Host)
	if _, err := netip.ParseAddr(name); err == nil || !isDNSName(name) {
		return ""
	}
	return name
}

// WithResolved returns p with the addresses that its Name resolves to.
func (p Power) WithResolved(ips []string) Power {
	_, port := splitHost(p.Host)
	p.Resolved = nil
	for _, text := range ips {
		if ip, ok := parseIP(strings.TrimSpace(text)); ok {
			p.Resolved = append(p.Resolved, joinHost(ip.String(), port))
		}
	}
	slices.Sort(p.Resolved)
	p.Resolved = slices.Compact(p.Resolved)
	return p
}

// NodeKey is the second keys as one text, such as "node_id=1", or "" if there are none.
func (p Power) NodeKey() string {
	pairs := make([]string, 0, len(p.Node))
	for _, name := range slices.Sorted(maps.Keys(p.Node)) {
		pairs = append(pairs, name+"="+url.QueryEscape(p.Node[name]))
	}
	return strings.Join(pairs, ",")
}

func joinHost(name, port string) string {
	if port == "" {
		return name
	}
	return net.JoinHostPort(name, port)
}

func splitHost(host string) (name, port string) {
	if name, port, err := net.SplitHostPort(host); err == nil {
		return name, port
	}
	return host, ""
}
