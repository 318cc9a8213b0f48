package fleet

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// catalogLifetime lets the machines of a job share one read of each list.
	catalogLifetime = 30 * time.Second
	// fabricsShare keeps the listing of all fabrics to one part in this many of MAAS's time.
	fabricsShare = 20
	// mostFabrics are cached, since fabrics come and go with machines.
	mostFabrics = 1000
)

type catalog struct {
	lock                        chan struct{}
	zones, pools, domains, tags maas.Cache[[]string]
	subnets                     maas.Cache[[]model.Subnet]
	// vlans are by fabric id.
	vlans map[int]*maas.Cache[[]model.VLAN]
	// everyVLAN is from the last listing of all fabrics.
	everyVLAN []model.VLAN
	fabrics   *listing
}

// CatalogFor returns the lists that a set refers to. Of the VLANs it may have only those that the
// machine is likely to need. If something is missing, ask again with fresh, which has MAAS read now.
func (f *Fleet) CatalogFor(ctx context.Context, machine *model.Machine, set api.Set, fresh bool) (*model.Catalog, error) {
	c := &f.catalog
	unlock, err := lock(ctx, c.lock)
	if err != nil {
		return nil, err
	}
	defer unlock()
	since := time.Now()
	if !fresh {
		since = since.Add(-catalogLifetime)
	}
	names := func(wanted bool, cache *maas.Cache[[]string], read func(context.Context) ([]string, error)) (list []string) {
		if wanted && err == nil {
			list, err = cache.Get(ctx, since, read)
		}
		return list
	}
	lists := &model.Catalog{
		Zones: names(set.Zone != "", &c.zones, f.maas.Zones), Pools: names(set.Pool != "", &c.pools, f.maas.Pools),
		Domains: names(set.Domain != "", &c.domains, f.maas.Domains), Tags: names(len(set.Tags) > 0, &c.tags, f.maas.Tags),
	}
	if err != nil || len(set.Interfaces) == 0 {
		return lists, err
	}
	if lists.Subnets, err = c.subnets.Get(ctx, since, f.maas.Subnets); err != nil {
		return nil, err
	}
	// Each NIC with no address has a fabric of its own, so the list of them all grows with the fleet, and is the last resort.
	if fresh {
		err := c.fabrics.ensure(ctx, time.Now(), fabricsShare, func(ctx context.Context) error {
			all, err := f.maas.VLANs(ctx)
			if err == nil {
				c.everyVLAN = all
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	if len(c.vlans) > mostFabrics {
		clear(c.vlans)
	}
	likely := c.likelyFabrics(machine, set.Interfaces, lists.Subnets)
	for _, id := range likely {
		c.vlans[id] = cmp.Or(c.vlans[id], &maas.Cache[[]model.VLAN]{})
		vlans, err := c.vlans[id].Get(ctx, since, func(ctx context.Context) ([]model.VLAN, error) { return f.maas.FabricVLANs(ctx, id) })
		if err != nil {
			return nil, err
		}
		lists.VLANs = append(lists.VLANs, vlans...)
	}
	if fresh || c.fabrics.done.Load().start.After(since) {
		others := slices.DeleteFunc(slices.Clone(c.everyVLAN), func(vlan model.VLAN) bool { return slices.Contains(likely, vlan.FabricID) })
		lists.VLANs = append(lists.VLANs, others...)
	}
	return lists, nil
}

// likelyFabrics are those that the entries name, themselves or by a subnet, and those of the machine's that have a subnet.
func (c *catalog) likelyFabrics(machine *model.Machine, entries []api.Interface, subnets []model.Subnet) (ids []int) {
	named := func(vlan model.VLAN) bool {
		return slices.ContainsFunc(entries, func(entry api.Interface) bool { return entry.Fabric == vlan.Fabric })
	}
	for _, subnet := range subnets {
		present := slices.ContainsFunc(machine.Interfaces, func(nic model.Interface) bool { return nic.VLAN.Fabric == subnet.VLAN.Fabric })
		linked := slices.ContainsFunc(entries, func(entry api.Interface) bool {
			return slices.ContainsFunc(entry.Links, func(link api.Link) bool { return mayMean(link, subnet) })
		})
		if present || linked || named(subnet.VLAN) {
			ids = model.With(ids, subnet.VLAN.FabricID)
		}
	}
	for _, vlan := range c.everyVLAN {
		if named(vlan) {
			ids = model.With(ids, vlan.FabricID)
		}
	}
	slices.Sort(ids)
	return ids
}

func mayMean(link api.Link, subnet model.Subnet) bool {
	prefix, _ := netip.ParsePrefix(subnet.CIDR)
	address, _ := netip.ParseAddr(link.Address)
	asked, _ := netip.ParsePrefix(link.Subnet)
	return link.Subnet == subnet.Name || prefix.Contains(address) || prefix.Overlaps(asked)
}
