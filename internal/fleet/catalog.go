package fleet

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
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
	zones, pools, domains, tags *cachedList[string]
	subnets                     *cachedList[model.Subnet]
	fabrics                     *listing
	// everyVLAN is from the last listing of all fabrics.
	everyVLAN atomic.Pointer[[]model.VLAN]

	mu sync.Mutex
	// vlans are by fabric id.
	vlans map[int]*cachedList[model.VLAN]
}

func newCatalog(client *maas.Client) *catalog {
	return &catalog{
		zones: newCachedList(client.Zones), pools: newCachedList(client.Pools), domains: newCachedList(client.Domains), tags: newCachedList(client.Tags),
		subnets: newCachedList(client.Subnets), fabrics: newListing(), vlans: map[int]*cachedList[model.VLAN]{},
	}
}

// cachedList has one read under way at most. A slow one holds up only those who cannot do without it.
type cachedList[T any] struct {
	read    func(context.Context) ([]T, error)
	reading chan struct{}
	cache   maas.Cache[[]T]
}

func newCachedList[T any](read func(context.Context) ([]T, error)) *cachedList[T] {
	return &cachedList[T]{read: read, reading: make(chan struct{}, 1)}
}

func (l *cachedList[T]) get(ctx context.Context, lifetime time.Duration) ([]T, error) {
	if list, ok := l.cache.Since(time.Now().Add(-lifetime)); ok {
		return list, nil
	}
	unlock, err := lock(ctx, l.reading)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return l.cache.Get(ctx, time.Now().Add(-lifetime), l.read)
}

// CatalogFor returns the lists that a set refers to. Of the VLANs it may have only those that the
// machine is likely to need. If something is missing, ask again with fresh, which has MAAS read now.
func (f *Fleet) CatalogFor(ctx context.Context, machine *model.Machine, set api.Set, fresh bool) (_ *model.Catalog, err error) {
	c, lifetime := f.catalog, catalogLifetime
	if fresh {
		lifetime = 0
	}
	names := func(wanted bool, cached *cachedList[string]) (list []string) {
		if wanted && err == nil {
			list, err = cached.get(ctx, lifetime)
		}
		return list
	}
	lists := &model.Catalog{
		Zones: names(set.Zone != "", c.zones), Pools: names(set.Pool != "", c.pools),
		Domains: names(set.Domain != "", c.domains), Tags: names(len(set.Tags) > 0, c.tags),
	}
	if err != nil || len(set.Interfaces) == 0 {
		return lists, err
	}
	if lists.Subnets, err = c.subnets.get(ctx, lifetime); err != nil {
		return nil, err
	}
	// Each NIC with no address has a fabric of its own, so the list of them all grows with the fleet, and is the last resort.
	if fresh {
		err := c.fabrics.ensure(ctx, time.Now(), fabricsShare, func(ctx context.Context) error {
			all, err := f.maas.VLANs(ctx)
			if err == nil {
				c.everyVLAN.Store(&all)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	recent := fresh || time.Since(c.fabrics.done.Load().start) < catalogLifetime
	every := model.Deref(c.everyVLAN.Load())
	likely := likelyFabrics(machine, set.Interfaces, lists.Subnets, every)
	for _, id := range likely {
		vlans, err := c.vlansOf(f.maas, id).get(ctx, lifetime)
		if err != nil {
			return nil, err
		}
		lists.VLANs = append(lists.VLANs, vlans...)
	}
	if recent {
		others := slices.DeleteFunc(slices.Clone(every), func(vlan model.VLAN) bool { return slices.Contains(likely, vlan.FabricID) })
		lists.VLANs = append(lists.VLANs, others...)
	}
	return lists, nil
}

func (c *catalog) vlansOf(client *maas.Client, fabric int) *cachedList[model.VLAN] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.vlans) > mostFabrics {
		clear(c.vlans)
	}
	if c.vlans[fabric] == nil {
		c.vlans[fabric] = newCachedList(func(ctx context.Context) ([]model.VLAN, error) { return client.FabricVLANs(ctx, fabric) })
	}
	return c.vlans[fabric]
}

// likelyFabrics are those that the entries name, themselves or by a subnet, and those of the machine's that have a subnet.
func likelyFabrics(machine *model.Machine, entries []api.Interface, subnets []model.Subnet, every []model.VLAN) (ids []int) {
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
	for _, vlan := range every {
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
