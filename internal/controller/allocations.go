package controller

import (
	"context"
	"time"
)

// reviewSpacing folds the changes of a large allocation's members into few events.
const reviewSpacing = time.Second

func (c *Controller) lookAtAllocation(ctx context.Context, name string) (again time.Time, err error) {
	if next := c.reviewed[name].Add(reviewSpacing); time.Now().Before(next) {
		return next, nil
	}
	c.reviewed[name] = time.Now()
	// Nothing drifts until MAAS has been recognised, which brings another look.
	if c.fleet.Status().User != "" {
		if err := c.allocations.Review(ctx, name, ""); err != nil {
			return again, err
		}
	}
	allocation, err := c.allocations.Warn(ctx, name)
	if err != nil || !allocation.Active() {
		delete(c.reviewed, name)
		return again, err
	}
	if allocation.IsStock() {
		c.stocks.Store(name, nil)
		c.stockQueue.Add(name, 0)
	}
	if c.leaseQueue.Add(name, 0); allocation.Leased() && time.Now().Before(allocation.WarnAt()) {
		return allocation.WarnAt(), nil
	}
	return again, nil
}
