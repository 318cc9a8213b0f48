package allocations

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

// intake remembers when renewals last began to reach this leader again.
type intake struct {
	mu     sync.Mutex
	lost   bool
	backAt time.Time
	// beat is when the process was last seen to run, by the wall clock, which goes on while a VM is paused.
	beat time.Time
}

const heartbeat = 5 * time.Second

// Run notices when the process has been frozen, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	for ticks := time.Tick(heartbeat); ; {
		m.intake.since()
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// since is zero if renewals have been heard all along.
func (i *intake) since() time.Time {
	i.mu.Lock()
	defer i.mu.Unlock()
	now := time.Now().Round(0)
	if !i.beat.IsZero() && now.Sub(i.beat) > 2*heartbeat {
		i.backAt = now
	}
	i.beat = now
	return i.backAt
}

func (i *intake) note(err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.lost && err == nil {
		i.backAt = time.Now()
	}
	i.lost = err != nil
}

// Warn publishes expiring when that is due. A holder who could not be heard since then gets the grace, and is told again.
func (m *Manager) Warn(ctx context.Context, name string) (*model.Allocation, error) {
	return m.store.UpdateAllocation(ctx, name, func(a *model.Allocation) string {
		if !a.Leased() || time.Now().Before(a.WarnAt()) || m.Expiring(a) || m.erasesFirst(a) {
			return ""
		}
		since := cmp.Or(m.intake.since(), m.engine.Started())
		if until := since.Add(m.options.Grace).UTC(); since.After(a.WarnAt()) && until.After(a.ReleaseAt()) {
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
func (m *Manager) Expiring(allocation *model.Allocation) bool {
	expiry := m.store.Intents.Get(allocation.Expiry)
	return expiry != nil && expiry.Open()
}

// erasesFirst reports whether the lease has yet to start, because its first machines are being rid of others' data.
func (m *Manager) erasesFirst(allocation *model.Allocation) bool {
	maker := m.store.Intents.Get(allocation.Intent)
	return maker != nil && maker.Phase == model.PhaseWork &&
		slices.ContainsFunc(m.store.TasksOf(maker), func(task *model.Task) bool { return task.Step == ownership.StepErase })
}

// Expired reports whether the end of a lease is confirmed: any grace is over, MAAS shows no renewal that the
// records have missed, and none waits in the stream.
func (m *Manager) Expired(ctx context.Context, name string) (bool, error) {
	over := func(a *model.Allocation) bool { return a.RunOut() && !a.Stale() && !time.Now().Before(a.ReleaseAt()) }
	allocation, err := m.Warn(ctx, name)
	if err != nil || !allocation.RunOut() || m.erasesFirst(allocation) {
		return false, err
	}
	since := allocation.ExpiresAt
	if over(allocation) {
		since = allocation.ReleaseAt()
	}
	if allocation, err = m.owner.Compare(ctx, name, since); err != nil || !over(allocation) {
		return false, err
	}
	err = m.options.CaughtUp(ctx)
	if m.intake.note(err); err != nil {
		return false, err
	}
	renewing := slices.ContainsFunc(m.engine.About(name), func(intent *model.Intent) bool {
		return intent.Request.Kind == api.KindRenew && intent.Phase == model.PhaseClaim
	})
	allocation, err = m.Warn(ctx, name)
	return err == nil && !renewing && over(allocation), err
}
