package hold

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// intake remembers when renewals last began to reach this leader again.
type intake struct {
	mu     sync.Mutex
	lost   bool
	backAt time.Time
}

func (i *intake) note(err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.lost && err == nil {
		i.backAt = time.Now()
	}
	i.lost = err != nil
}

func (k *Keeper) hearingSince() time.Time {
	k.intake.mu.Lock()
	defer k.intake.mu.Unlock()
	if k.intake.backAt.IsZero() {
		return k.Engine.Started()
	}
	return k.intake.backAt
}

// Warn publishes expiring when that is due. A holder who could not be heard since then gets the grace, and is told again.
func (k *Keeper) Warn(ctx context.Context, name string) (*model.Allocation, error) {
	return k.Store.UpdateAllocation(ctx, name, func(a *model.Allocation) string {
		if !a.Leased() || time.Now().Before(a.WarnAt()) || k.Expiring(a) || k.erasesFirst(a) {
			return ""
		}
		since := k.hearingSince()
		if until := since.Add(k.LeaseGrace).UTC(); since.After(a.WarnAt()) && until.After(a.ReleaseAt()) {
			a.GraceUntil, a.Warned = until, false
		}
		if a.Warned {
			return ""
		}
		a.Warned = true
		return "expiring"
	})
}

// Expiring reports whether an allocation is being released for its lease, and so past renewing.
func (k *Keeper) Expiring(allocation *model.Allocation) bool {
	expiry := k.Store.Intents.Get(allocation.Expiry)
	return expiry != nil && expiry.Open()
}

// erasesFirst reports whether the lease has yet to start, because its first machines are being rid of others' data.
func (k *Keeper) erasesFirst(allocation *model.Allocation) bool {
	maker := k.Store.Intents.Get(allocation.Intent)
	return maker != nil && maker.Phase == model.PhaseWork &&
		slices.ContainsFunc(k.Store.TasksOf(maker), func(task *model.Task) bool { return task.Step == StepErase })
}

// Expired reports whether the end of a lease is confirmed: any grace is over, MAAS shows no renewal that the
// records have missed, and none waits in the stream.
func (k *Keeper) Expired(ctx context.Context, name string) (bool, error) {
	over := func(a *model.Allocation) bool { return a.RunOut() && !a.Stale() && !time.Now().Before(a.ReleaseAt()) }
	allocation, err := k.Warn(ctx, name)
	if err != nil || !allocation.RunOut() || k.erasesFirst(allocation) {
		return false, err
	}
	since := allocation.ExpiresAt
	if over(allocation) {
		since = allocation.ReleaseAt()
	}
	if allocation, err = k.Compare(ctx, name, since); err != nil || !over(allocation) {
		return false, err
	}
	err = k.CaughtUp(ctx)
	if k.intake.note(err); err != nil {
		return false, err
	}
	renewing := slices.ContainsFunc(k.Engine.About(name), func(intent *model.Intent) bool {
		return intent.Request.Kind == api.KindRenew && intent.Phase == model.PhaseClaim
	})
	allocation, err = k.Warn(ctx, name)
	return err == nil && !renewing && over(allocation), err
}

// OnRelease is the erase that a held machine gets however it comes to be released.
func (k *Keeper) OnRelease(record *model.MachineRecord) api.Erasing {
	erasing := record.Hold.Member.OnRelease
	if allocation := k.Store.Allocations.Get(record.Hold.Allocation); allocation != nil && allocation.OnRelease != nil {
		erasing = Owe(erasing, *allocation.OnRelease)
	}
	return erasing
}
