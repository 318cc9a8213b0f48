package fleet

import (
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// catalogLifetime lets the machines of a job share one read of each list.
const catalogLifetime = 30 * time.Second

type catalog struct {
	turn                        chan struct{}
	zones, pools, domains, tags cached[string]
	vlans                       cached[model.VLAN]
	subnets                     cached[model.Subnet]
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

// Catalog returns the lists that a set refers to. With fresh they are read now.
func (f *Fleet) Catalog(ctx context.Context, set api.Set, fresh bool) (*model.Catalog, error) {
	c := &f.catalog
	done, err := takeTurn(ctx, c.turn)
	if err != nil {
		return nil, err
	}
	defer done()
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
		func() error { return c.vlans.get(ctx, len(set.Interfaces) > 0, maxAge, f.maas.VLANs, &lists.VLANs) },
		func() error {
			return c.subnets.get(ctx, len(set.Interfaces) > 0, maxAge, f.maas.Subnets, &lists.Subnets)
		},
	} {
		if err := fill(); err != nil {
			return nil, err
		}
	}
	return &lists, nil
}
