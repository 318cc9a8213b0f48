package fleet

import (
	"context"
	"maps"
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
)

type catalog struct {
	turn                        chan struct{}
	zones, pools, domains, tags cached[string]
	subnets                     cached[model.Subnet]
	// vlans are by fabric id.
	vlans map[int]*cached[model.VLAN]
	// everyVLAN is the last listing of all fabrics.
	everyVLAN []model.VLAN
	listed    listing
}

type cached[T any] struct {
	list []T
	at   time.Time
}

func (c *cached[T]) get(ctx context.Context, wanted bool, maxAge time.Duration, read func(context.Context) ([]T, error), into *[]T) error {
	if !wanted {
		return nil
	}
	if time.Since(c.at) >= maxAge {
		list, err := read(ctx)
		if err != nil {
			return err
		}
		c.list, c.at = list, time.Now()
	}
	*into = c.list
	return nil
}

// CatalogFor returns the lists that a set refers to. Of the VLANs it may have only those that the
// machine is likely to need. If something is missing, ask again with fresh, which has MAAS read now.
func (f *Fleet) CatalogFor(ctx context.Context, machine *model.Machine, set api.Set, fresh bool) (*model.Catalog, error) {
	c := &f.catalog
	done, err := lock(ctx, c.turn)
	if err != nil {
		return nil, err
	}
	defer done()
	defer f.activity.begin()()
	maxAge := catalogLifetime
	if fresh {
		maxAge = 0
	}
	var lists model.Catalog
	for _, fill := range []func() error{
		func() error { return c.zones.get(ctx, set.Zone != "", maxAge, f.maas.Zones, &lists.Zones) },
		func() error { return c.pools.get(ctx, set.Pool != "", maxAge, f.maas.Pools, &lists.Pools) },
		func() error { return c.domains.get(ctx, set.Domain != "", maxAge, f.maas.Domains, &lists.Domains) },
		func() error { return c.tags.get(ctx, len(set.Tags) > 0, maxAge, f.maas.Tags, &lists.Tags) },
		func() error {
			return c.subnets.get(ctx, len(set.Interfaces) > 0, maxAge, f.maas.Subnets, &lists.Subnets)
		},
	} {
		if err := fill(); err != nil {
			return nil, err
		}
	}
	if len(set.Interfaces) > 0 {
		if lists.VLANs, err = f.vlansFor(ctx, machine, set.Interfaces, maxAge); err != nil {
			return nil, err
		}
	}
	return &lists, nil
}

// vlansFor reads fabrics one by one. Each NIC with no address has a fabric of
// its own, so the list of them all grows with the fleet, and is the last resort.
func (f *Fleet) vlansFor(ctx context.Context, machine *model.Machine, entries []api.Interface, maxAge time.Duration) (vlans []model.VLAN, err error) {
	c := &f.catalog
	maps.DeleteFunc(c.vlans, func(_ int, old *cached[model.VLAN]) bool { return time.Since(old.at) >= catalogLifetime })
	if maxAge == 0 && !c.listed.serves(time.Now(), fabricsShare) {
		start := time.Now()
		metered, spent := maas.Meter(maas.Patient(ctx))
		all, err := f.maas.VLANs(metered)
		if err != nil {
			return nil, err
		}
		c.everyVLAN, c.listed = all, listing{start, spent()}
	}
	likely := c.likelyFabrics(machine, entries)
	for _, id := range likely {
		if c.vlans[id] == nil {
			c.vlans[id] = &cached[model.VLAN]{}
		}
		var list []model.VLAN
		read := func(ctx context.Context) ([]model.VLAN, error) { return f.maas.FabricVLANs(ctx, id) }
		if err := c.vlans[id].get(ctx, true, maxAge, read, &list); err != nil {
			return nil, err
		}
		vlans = append(vlans, list...)
	}
	if maxAge == 0 || time.Since(c.listed.start) < maxAge {
		for _, vlan := range c.everyVLAN {
			if !slices.Contains(likely, vlan.FabricID) {
				vlans = append(vlans, vlan)
			}
		}
	}
	return vlans, nil
}

// likelyFabrics are those that the entries name, themselves or by a subnet, and those of the machine's that have a subnet.
func (c *catalog) likelyFabrics(machine *model.Machine, entries []api.Interface) (ids []int) {
	named := func(vlan model.VLAN) bool {
		return slices.ContainsFunc(entries, func(entry api.Interface) bool { return entry.Fabric == vlan.Fabric })
	}
	for _, subnet := range c.subnets.list {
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
