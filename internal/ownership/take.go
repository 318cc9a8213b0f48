package ownership

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// ErrTaken means that someone else got to a chosen machine before MAAS gave it to us.
var ErrTaken = errors.New("someone else took the machine first")

// Reserve records that the task's allocation holds its machine. It comes before any write to the machine.
func (m *Manager) Reserve(ctx context.Context, t *engine.Task) error {
	return m.hold(ctx, t, model.HoldReserved)
}

// Adopt is Reserve for a machine that the agent's MAAS user has allocated already.
func (m *Manager) Adopt(ctx context.Context, t *engine.Task) error {
	return m.hold(ctx, t, model.HoldAllocated)
}

func (m *Manager) hold(ctx context.Context, t *engine.Task, state model.HoldState) error {
	if record := m.store.Machines.Get(t.SystemID); record == nil {
		return ErrTaken
	} else if record.Hold.Token == t.Token {
		return nil
	}
	// A hold that no stored task names would never be given back.
	if err := t.Save(ctx); err != nil {
		return err
	}
	_, err := m.Update(ctx, t.SystemID, func(record *model.MachineRecord) {
		record.Drift = ""
		record.Hold = model.Hold{Allocation: t.Allocation, Token: t.Token, Member: t.Member, State: state, Nameless: state == model.HoldAllocated}
	})
	return err
}

// Allocate has MAAS allocate a reserved machine to us, and marks it. It reports whether there was anything to do.
func (m *Manager) Allocate(ctx context.Context, t *engine.Task) (worked bool, err error) {
	record, err := m.fleet.Known(ctx, t.SystemID)
	switch {
	case err != nil:
		return false, err
	case record == nil:
		return false, ErrTaken
	case !record.Held():
		return false, m.Lost(ctx, record)
	case record.Hold.Owned() && m.LooksOurs(record):
		return t.Try.Rounds > 0, nil
	case !record.Hold.Owned():
		err = m.acquire(ctx, t, m.constraints(t))
	case t.Intent.Request.Adopt && record.Hold.Token == t.Token && record.Hold.Nameless:
		if record, err = m.fleet.Fresh(ctx, t.SystemID); err == nil && (record == nil || !m.OwnedByUs(record)) {
			err = model.Errorf(api.CodeWrongState, "machine %s is no longer held by the agent's MAAS user", t.SystemID)
		}
	default:
		_, err = m.Confirm(ctx, t)
	}
	if err != nil {
		return false, err
	}
	if err = m.mark(ctx, t, record.Hold.Mark(m.options.Site)); maas.IsConflict(err) {
		_, lost := m.Confirm(ctx, t)
		return true, cmp.Or(lost, err)
	}
	return true, err
}

func (m *Manager) mark(ctx context.Context, t *engine.Task, value string) error {
	annotations := map[string]string{model.MarkKey: value}
	if record := m.store.Machines.Get(t.SystemID); value == "" && record != nil && record.Stamp() != 0 {
		annotations[model.StampKey] = ""
	} else if record != nil && value != "" && t.Action == api.ActionReinstall {
		// Each member shows for itself that records from before its reinstall must not have it wiped again.
		allocation, err := m.store.UpdateAllocation(ctx, t.Allocation, func(allocation *model.Allocation) string {
			if !allocation.Stale() {
				allocation.Restamp(time.Now())
			}
			return ""
		})
		if err != nil {
			return err
		}
		annotations[model.StampKey] = stampOn(record, max(allocation.Stamp, allocation.StampInMAAS))
	}
	return m.sendNow(ctx, t, t.SystemID, func() (*model.Machine, error) { return m.maas.Annotate(ctx, t.SystemID, annotations) })
}

// constraints have MAAS check the choice again, but not against what the agent has itself changed since.
func (m *Manager) constraints(t *engine.Task) []api.Match {
	if t.Token == "" {
		return nil
	}
	matches := slices.Clone(t.Member.Matches)
	for i := range matches {
		if t.Set.Storage != nil {
			matches[i].Storage = ""
		}
	}
	return matches
}

// acquire makes the allocate call, unless an earlier one has worked.
func (m *Manager) acquire(ctx context.Context, t *engine.Task, constraints []api.Match) error {
	id := t.SystemID
	if err := m.afterPowerCheck(ctx, id); err != nil {
		return err
	}
	record, ours, err := m.settleAsk(ctx, id)
	switch {
	case err != nil || ours:
		return err
	case record == nil || !record.Idle():
		return ErrTaken
	}
	earlier := record.Hold
	if _, err := m.Update(ctx, id, func(r *model.MachineRecord) { r.Hold.State, r.Hold.AskedAt = model.HoldAsked, time.Now() }); err != nil {
		return err
	}
	refusal := m.Send(ctx, t, id, func() (*model.Machine, error) { return m.maas.Allocate(ctx, id, earlier.Token, constraints...) })
	if maas.IsUncertain(refusal) {
		return refusal
	}
	_, err = m.Update(ctx, id, func(r *model.MachineRecord) {
		// An earlier call that got no answer may still be on its way, whatever became of this one.
		if r.Hold.AskedAt = earlier.AskedAt; refusal == nil {
			r.Hold.State = model.HoldAllocated
		}
	})
	if err != nil || !maas.IsConflict(refusal) {
		return errors.Join(err, refusal)
	}
	// An earlier call of ours that landed late gives the same conflict as someone else's.
	if _, ours, err = m.settleAsk(ctx, id); err != nil || ours {
		return err
	}
	return ErrTaken
}

// settleAsk finds out whether an allocate call with no clear answer has worked.
func (m *Manager) settleAsk(ctx context.Context, id string) (record *model.MachineRecord, ours bool, err error) {
	if record = m.store.Machines.Get(id); !record.Held() || record.Hold.State != model.HoldAsked {
		return record, record.Held() && record.Hold.Owned(), nil
	}
	if record, ours, err = m.Ours(ctx, id); err != nil || !ours {
		return record, false, err
	}
	record, err = m.Update(ctx, id, func(r *model.MachineRecord) { r.Hold.State, r.Hold.AskedAt = model.HoldAllocated, time.Time{} })
	return record, err == nil, err
}

// Abandon gives up a machine that MAAS would not allocate to us, and undoes what can still be undone.
func (m *Manager) Abandon(ctx context.Context, t *engine.Task) engine.Result {
	// Without this, a restart would take the dropped hold for one that is yet to be made.
	if err := t.Save(ctx); err != nil {
		return Outcome(err)
	}
	if result := m.Release(ctx, t, ReleaseOptions{}); !result.Passed() {
		return result
	}
	return m.Restore(ctx, t)
}

// Unreserve gives up a machine that MAAS has not allocated to us, and that has no settings to put back.
func (m *Manager) Unreserve(ctx context.Context, t *engine.Task) engine.Result {
	record, ours, err := m.settleAsk(ctx, t.SystemID)
	if err != nil {
		return Outcome(err)
	}
	if ours || !record.Held() || record.Hold.Token != t.Token {
		return engine.Skip()
	}
	if settled := record.Hold.AskedAt.Add(m.options.LateWrite); time.Now().Before(settled) {
		return engine.Wait("an allocate call got no answer, and MAAS may yet act on it").Until(settled)
	}
	return Outcome(m.drop(ctx, t))
}

// drop ends the hold, and frees the machine for other intents at once.
func (m *Manager) drop(ctx context.Context, t *engine.Task) error {
	// After a restart, an earlier step would take the missing hold for a lost machine.
	if err := t.Checkpoint(ctx); err != nil {
		return err
	}
	_, err := m.store.UpdateMachine(ctx, t.SystemID, func(record *model.MachineRecord) string {
		record.Hold = model.Hold{}
		return ""
	})
	if err == nil {
		t.Unlock(engine.MachineSignal(t.SystemID))
	}
	return err
}
