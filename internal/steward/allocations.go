package steward

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// reviewSpacing folds the changes of a large allocation's members into few events.
	reviewSpacing = time.Second
	// The expiring event comes when a quarter of the lease is left, but no more than maxWarning ahead.
	maxWarning = time.Hour
	// An expiry that has left machines held is sent again, at first soon and then less often.
	expiryRetry, laterExpiryRetry = 10 * time.Minute, time.Hour
	// renewGrace lets the renewals that were stored while no agent ran be read before any lease ends.
	renewGrace = 3 * time.Second
	// overrun is how long work on an allocation may go on after its lease has run out.
	overrun = 30 * time.Second
)

func (s *Steward) lookAtAllocation(ctx context.Context, name string) (again time.Time, err error) {
	if next := s.reviewed[name].Add(reviewSpacing); time.Now().Before(next) {
		return next, nil
	}
	s.reviewed[name] = time.Now()
	// Nothing drifts or expires until MAAS has been recognised.
	if s.Fleet.Status().User == "" {
		return time.Now().Add(reviewSpacing), nil
	}
	if err := s.Review(ctx, name, ""); err != nil {
		return again, err
	}
	allocation := s.Store.Allocations.Get(name)
	if !allocation.Active() {
		delete(s.reviewed, name)
		return time.Time{}, nil
	}
	if allocation.ExpiresAt.IsZero() {
		return again, nil
	}
	return s.keepLease(ctx, allocation)
}

func (s *Steward) keepLease(ctx context.Context, allocation *model.Allocation) (again time.Time, err error) {
	expires := allocation.ExpiresAt
	if warning := expires.Add(-min(allocation.TTL/4, maxWarning)); time.Now().Before(warning) {
		return warning, nil
	}
	_, err = s.Store.UpdateAllocation(ctx, allocation.Name, func(latest *model.Allocation) string {
		if latest.Warned || !latest.Active() || !latest.ExpiresAt.Equal(expires) {
			return ""
		}
		latest.Warned = true
		return "expiring"
	})
	if err != nil || time.Now().Before(expires) {
		return expires, err
	}
	if settled := s.started.Add(renewGrace); time.Now().Before(settled) {
		return settled, nil
	}
	return s.expire(ctx, allocation)
}

// expire sends the release of an allocation whose lease has run out, until it has no machines.
func (s *Steward) expire(ctx context.Context, allocation *model.Allocation) (again time.Time, err error) {
	open := s.Engine.About(allocation.Name)
	if at := slices.IndexFunc(open, func(intent *model.Intent) bool { return intent.Trigger == model.TriggerExpiry }); at >= 0 {
		// Its end brings another look.
		if last := open[at].StoredAt.Add(overrun); time.Now().Before(last) {
			return last, nil
		}
		return again, s.stopWork(ctx, allocation, open[:at])
	}
	over := time.Since(allocation.ExpiresAt)
	pause := expiryRetry
	if over >= laterExpiryRetry {
		pause = laterExpiryRetry
	}
	due := over.Truncate(pause)
	if unlocked := len(allocation.Machines) - len(allocation.Locked); due > 0 && unlocked == 0 && len(allocation.Locked) > 0 {
		return again, nil // An unlock brings another look.
	}
	// The id follows from the lease and the time, so a restart sends no second intent.
	lease := sha256.Sum256(fmt.Append(nil, allocation.Name, allocation.ExpiresAt.UnixNano()))
	err = s.options.Submit(ctx, &model.Intent{
		Trigger: model.TriggerExpiry, Request: api.Request{
			ID: fmt.Sprintf("auto-expire-%.30s-%.4x-%d", allocation.Name, lease, due/expiryRetry), Kind: api.KindRelease,
			Allocation: allocation.Name, Comment: "its lease ran out",
		},
	})
	if soon := time.Now().Add(overrun); len(open) > 0 {
		return soon, err
	}
	return allocation.ExpiresAt.Add(due + pause), err
}

// stopWork ends the intents that an expiry waits for, so that a long timeout is no way round a lease.
func (s *Steward) stopWork(ctx context.Context, allocation *model.Allocation, intents []*model.Intent) error {
	for _, intent := range intents {
		if kind := intent.Request.Kind; kind == api.KindRelease || kind == api.KindRenew {
			continue
		}
		cause := model.Hinted(api.CodeTimeout, "give a longer ttl, or renew it in time", "the lease of allocation %s ran out", allocation.Name)
		if err := s.Engine.Stop(ctx, intent.ID(), api.StateFailed, cause); err != nil {
			return err
		}
	}
	return nil
}
