package ownership

import (
	"context"
	"errors"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Reset takes a member whose deployment has failed back to Ready, from where alone MAAS deploys it again.
// It stays in its allocation and keeps its settings.
func (m *Manager) Reset(ctx context.Context, t *engine.Task) engine.Result {
	record := m.store.Machines.Get(t.SystemID)
	if !record.Held() || !record.Hold.Owned() || !record.Hold.Releasing() && record.Status == model.StatusAllocated {
		return engine.Skip()
	}
	if result := m.Release(ctx, t, ReleaseOptions{Comment: "released to be deployed again", KeepSettings: true}); !result.Passed() {
		return result
	}
	_, err := m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold = r.Hold.Reservation() })
	return Outcome(err)
}

// PinAddresses records a member's automatic addresses, which its release will free.
func (m *Manager) PinAddresses(ctx context.Context, t *engine.Task) error {
	if record := m.store.Machines.Get(t.SystemID); record.Held() && record.Hold.Releasing() && !record.Running() {
		return nil // An earlier rollout has got that far.
	}
	record, err := m.Confirm(ctx, t)
	if err != nil {
		return err
	}
	t.Member.Pins = changes.Pins(&record.Machine, record.Hold.Member.Pins)
	_, err = m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold.Member.Pins = t.Member.Pins })
	return err
}

// unpin gives up a pinned address that MAAS has refused, since a machine that is down is worse than one that has moved.
func unpin(t *engine.Task, failure error) bool {
	refused, oneChange := errors.AsType[*model.ChangeError](failure)
	if !oneChange || refused.Change.Op != model.OpLink || refused.Change.Link.Address == "" {
		return false
	}
	at := slices.IndexFunc(t.Member.Pins, func(pin model.Pin) bool { return pin.Link.Address == refused.Change.Link.Address })
	if at < 0 {
		return false
	}
	t.Note("it gets a new address, since MAAS would not give it %s again: %v", refused.Change.Link.Address, refused.Err)
	t.Member.Pins = slices.Clone(t.Member.Pins)
	t.Member.Pins[at].Link.Mode, t.Member.Pins[at].Link.Address = "auto", ""
	return true
}

// Reinstall is Reset for a member in any state. The allocation's own erase stays owed, since the machine does not leave it.
func (m *Manager) Reinstall(ctx context.Context, t *engine.Task, erasing api.Erasing) engine.Result {
	record := m.store.Machines.Get(t.SystemID)
	if !record.Held() || !record.Hold.Owned() {
		return engine.Skip()
	}
	later := m.OnRelease(record)
	if !record.Status.Installed() && len(record.DataOf) == 0 {
		later = api.Erasing{}
	}
	if record.EraseOwed == later && !erasing.Erase {
		if _, err := m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.EraseOwed = api.Erasing{} }); err != nil {
			return Outcome(err)
		}
	}
	result := m.Release(ctx, t, ReleaseOptions{Erase: erasing, Comment: "released to be installed anew", KeepSettings: true})
	if !result.Passed() && (result.Failure() == nil || result.Retries()) {
		return result
	}
	_, err := m.Update(ctx, t.SystemID, func(r *model.MachineRecord) {
		if len(r.DataOf) > 0 {
			r.EraseOwed = Owe(r.EraseOwed, later)
		}
		if result.Passed() {
			r.Hold = r.Hold.Reservation()
		}
	})
	if failure := result.Failure(); err == nil && failure != nil && failure.Code == api.CodeMAASFailed {
		return engine.Refuse(failure.Code, "the rollout has stopped: mend the cause and apply again, or replace this member", "%s", failure.Message)
	} else if err != nil {
		return Outcome(err)
	}
	return result
}

// Undeclare puts back the interfaces and storage that a member's spec no longer has.
func (m *Manager) Undeclare(ctx context.Context, t *engine.Task, interfaces []string, storage bool) (worked bool, err error) {
	for range maxRounds {
		record, err := m.writable(ctx, t)
		if err != nil {
			return false, err
		}
		list, _ := changes.Restore(&record.Machine, changes.Part(&record.Machine, record.Hold.Baseline, interfaces, storage))
		if len(list) == 0 || obstacle(record, list, false) != "" {
			break
		}
		if err := m.apply(ctx, t, record, list, true); err != nil {
			return false, err
		}
	}
	return t.Try.Rounds > 0, nil
}
