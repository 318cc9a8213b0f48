package steward

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/bits"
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
	// expiryRetry is the first pause after an expiry that left machines held. Each later one is twice as long.
	expiryRetry = 10 * time.Minute
)

func (s *Steward) lookAtAllocation(ctx context.Context, name string) (again time.Time, err error) {
	if next := s.reviewed[name].Add(reviewSpacing); time.Now().Before(next) {
		return next, nil
	}
	s.reviewed[name] = time.Now()
	// Drift cannot be judged until MAAS has said who the agent is.
	if s.Fleet.Status().User == "" {
		again = time.Now().Add(reviewSpacing)
	} else if err := s.Review(ctx, name, ""); err != nil {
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
	next, err := s.keepLease(ctx, allocation)
	if again.IsZero() {
		again = next
	}
	return again, err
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
	if slices.ContainsFunc(s.Engine.About(allocation.Name), func(intent *model.Intent) bool { return intent.Trigger == model.TriggerExpiry }) {
		return again, nil // Its end brings another look.
	}
	// The id follows from the lease and the time, so a restart sends no second intent.
	round := bits.Len64(uint64(time.Since(expires) / expiryRetry))
	lease := sha256.Sum256(fmt.Append(nil, allocation.Name, expires.UnixNano()))
	return expires.Add(expiryRetry << round), s.options.Submit(ctx, &model.Intent{
		Trigger: model.TriggerExpiry, Request: api.Request{
			ID: fmt.Sprintf("auto-expire-%.30s-%.4x-%d", allocation.Name, lease, round), Kind: api.KindRelease,
			Allocation: allocation.Name, Comment: "its lease ran out",
		},
	})
}
