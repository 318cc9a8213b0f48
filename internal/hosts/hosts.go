// Package hosts shows the fleet as an inventory for Ansible or Prometheus.
package hosts

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Source answers list queries, within the agent or over NATS.
type Source interface {
	Machines(ctx context.Context, query api.Query) (api.Page[api.Machine], error)
	Allocations(ctx context.Context, query api.Query) (api.Page[api.Allocation], error)
}

// host is a machine, with what its allocation says of it.
type host struct {
	api.Machine
	member, caller   string
	allocationLabels map[string]string
}

// list returns every machine that fits the filters, or fails: the reader of an inventory takes a missing host to be gone.
func list(ctx context.Context, source Source, filters api.Query) ([]host, error) {
	if filters.Limit != 0 || filters.Next != "" {
		return nil, model.Hinted(api.CodeInvalid, "leave out limit and next", "an inventory has no pages")
	}
	if slices.Contains(slices.Collect(maps.Values(filters.Labels)), "") {
		return nil, model.Hinted(api.CodeInvalid, "give it one, or leave it out", "a label has no value, which would fit every machine that lacks it")
	}
	machines, complete, err := api.ListAll(ctx, source.Machines, filters)
	if err != nil {
		return nil, err
	}
	if !complete {
		return nil, model.Hinted(api.CodeUnavailable, "try again", "the agent is still learning the fleet, so machines would be missing")
	}
	allocations, _, err := api.ListAll(ctx, source.Allocations, api.Query{Allocation: filters.Allocation})
	if err != nil {
		return nil, err
	}
	type membership struct{ allocation, systemID string }
	members := map[membership]host{}
	for _, allocation := range allocations {
		for _, m := range allocation.Machines {
			members[membership{allocation.Name, m.SystemID}] = host{member: m.Member, caller: allocation.Caller, allocationLabels: allocation.Labels}
		}
	}
	var hosts []host
	for _, machine := range machines {
		if !machine.Placeholder {
			h := members[membership{machine.Allocation, machine.SystemID}]
			h.Machine = machine
			hosts = append(hosts, h)
		}
	}
	return hosts, nil
}

// address prefers the network that the machine boots from, and then IPv4. A machine that runs no
// system gets its name in MAAS's DNS, since the address that it was last seen with may be another's by now.
func (h host) address() string {
	var onBootNetwork, others []netip.Addr
	for _, text := range h.IPAddresses {
		switch ip, err := netip.ParseAddr(text); {
		case err != nil, ip.IsLinkLocalUnicast():
		case h.bootsFrom(ip):
			onBootNetwork = append(onBootNetwork, ip)
		default:
			others = append(others, ip)
		}
	}
	running := h.Status == string(model.StatusDeployed) || h.Status == string(model.StatusRescue)
	for _, ips := range [][]netip.Addr{onBootNetwork, others} {
		if running && len(ips) > 0 {
			return slices.MinFunc(ips, netip.Addr.Compare).String()
		}
	}
	return cmp.Or(h.FQDN, h.Hostname)
}

// bootsFrom goes by the MAC, which a bond or bridge takes over from the boot interface. So does a VLAN, which is another network.
func (h host) bootsFrom(ip netip.Addr) bool {
	return slices.ContainsFunc(h.Interfaces, func(nic api.MachineInterface) bool {
		return nic.MAC == h.PXEMAC && nic.Type != "vlan" && slices.ContainsFunc(nic.Subnets, func(cidr string) bool {
			subnet, err := netip.ParsePrefix(cidr)
			return err == nil && subnet.Contains(ip)
		})
	})
}

var separators = regexp.MustCompile(`[^A-Za-z0-9]+`)

// identifier spells a name with letters, digits and underscores. No two names share a spelling,
// whatever other names there are, so nobody can join a group by naming something alike.
func identifier(name string) string {
	return separators.ReplaceAllStringFunc(name, func(run string) string {
		switch run {
		case "-":
			return "_"
		case "_":
			return "__"
		}
		return fmt.Sprintf("___%x_", run)
	})
}
