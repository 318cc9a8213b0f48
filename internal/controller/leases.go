package controller

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	leaseWorkers = 4
	// An expiry that has left machines held is sent again, at first soon and then less often.
	expiryRetry, laterExpiryRetry = 10 * time.Minute, time.Hour
	// overrun is how long work on an allocation may go on after its lease has run out.
	overrun = 30 * time.Second
)

// lookAtLease keeps an allocation's stamp in MAAS, has it repaired, and has it released once its lease has ended.
func (c *Controller) lookAtLease(ctx context.Context, name string) (again time.Time, err error) {
	if usable := c.fleet.Status().Trouble == nil; !usable {
		return again, nil // MAAS's return brings another look.
	}
	// An intent's result waits for the stamp. Urgent requests hold back all others, so only power's stamp is one.
	priority := maas.Normal
	if slices.ContainsFunc(c.engine.About(name), func(intent *model.Intent) bool { return intent.Request.Kind == api.KindPower }) {
		priority = maas.Urgent
	}
	stampErr := c.allocations.Stamp(maas.WithPriority(ctx, priority), name)
	expired, err := c.allocations.Expired(ctx, name)
	switch allocation := c.store.Allocations.Get(name); {
	case err != nil || !allocation.Leased():
	case expired:
		again, err = c.expire(ctx, allocation)
	case !allocation.RunOut():
		again = allocation.ExpiresAt
	case time.Now().Before(allocation.ReleaseAt()):
		again = allocation.ReleaseAt()
	case !allocation.Stale():
		again = time.Now().Add(time.Minute)
	}
	repairAt, repairErr := c.repair(ctx, name)
	if again.IsZero() || !repairAt.IsZero() && repairAt.Before(again) {
		again = repairAt
	}
	return again, cmp.Or(err, stampErr, repairErr)
}

// expire sends the release of an allocation whose lease has run out, until it has no machines.
func (c *Controller) expire(ctx context.Context, allocation *model.Allocation) (again time.Time, err error) {
	open := c.engine.About(allocation.Name)
	if at := slices.IndexFunc(open, func(intent *model.Intent) bool { return intent.Trigger == model.TriggerExpiry }); at >= 0 {
		// Its end brings another look.
		if last := open[at].StoredAt.Add(overrun); time.Now().Before(last) {
			return last, nil
		}
		return again, c.stopWork(ctx, allocation, open[:at])
	}
	over := time.Since(allocation.ReleaseAt())
	pause := expiryRetry
	if over >= laterExpiryRetry {
		pause = laterExpiryRetry
	}
	due := over.Truncate(pause)
	if unlocked := len(allocation.Machines) - len(allocation.Locked); due > 0 && unlocked == 0 && len(allocation.Locked) > 0 {
		return again, nil // An unlock brings another look.
	}
	// The id follows from the lease and the time, so a restart sends no second intent.
	lease := sha256.Sum256(fmt.Append(nil, allocation.Name, allocation.ReleaseAt().UnixNano()))
	err = c.options.Submit(ctx, &model.Intent{
		Trigger: model.TriggerExpiry, Request: api.Request{
			ID: fmt.Sprintf("auto-expire-%.30s-%.4x-%d", allocation.Name, lease, due/expiryRetry), Kind: api.KindRelease,
			Allocation: allocation.Name, Comment: "its lease ran out",
		},
	})
	if soon := time.Now().Add(overrun); len(open) > 0 {
		return soon, err
	}
	return allocation.ReleaseAt().Add(due + pause), err
}

// stopWork ends the intents that an expiry waits for, so that a long timeout is no way round a lease.
func (c *Controller) stopWork(ctx context.Context, allocation *model.Allocation, intents []*model.Intent) error {
	for _, intent := range intents {
		if kind := intent.Request.Kind; kind == api.KindRelease || kind == api.KindRenew {
			continue
		}
		cause := model.Hinted(api.CodeTimeout, "give a longer ttl, or renew it in time", "the lease of allocation %s ran out", allocation.Name)
		if err := c.engine.Stop(ctx, intent.ID(), api.StateFailed, cause); err != nil {
			return err
		}
	}
	return nil
}
