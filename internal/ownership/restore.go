package ownership

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// maxRefusals is how many changes of one restore MAAS may refuse before the rest is given up.
const maxRefusals = 32

// Restore puts back what the allocation changed on a machine that has been given back, and drops the hold.
func (m *Manager) Restore(ctx context.Context, t *engine.Task) engine.Result {
	if record := m.store.Machines.Get(t.SystemID); !record.Held() || record.Hold.Allocation != t.Allocation {
		t.Unlock(engine.MachineSignal(t.SystemID))
		return engine.Skip()
	}
	if err := m.putBack(ctx, t, t.SystemID, (*model.MachineRecord).Idle, nil); err != nil {
		return Outcome(err)
	}
	return Outcome(m.drop(ctx, t))
}

// Revert puts back what a task that failed had changed on a machine that it did not take.
func (m *Manager) Revert(ctx context.Context, t *engine.Task) engine.Result {
	if t.Baseline == nil {
		return engine.Skip()
	}
	if member := t.Baseline.Member; member != nil {
		if err := m.setMember(ctx, t.SystemID, *member); err != nil {
			return Outcome(err)
		}
	}
	for tries := 0; ; tries++ {
		record, err := m.writable(ctx, t)
		if err != nil {
			return Outcome(err)
		}
		list, kept := changes.Restore(&record.Machine, t.Baseline)
		if left := obstacle(record, list, tries == maxRefusals); left != "" || len(list) == 0 {
			report(t, record, left, list, kept)
			return engine.Done()
		}
		err = m.apply(ctx, t, record, list, true)
		if refused, oneChange := errors.AsType[*model.ChangeError](err); oneChange && !Outcome(err).Retries() {
			noteRefusal(t, refused)
			t.Baseline = changes.Keep(t.Baseline, refused.Change)
		} else if err != nil {
			return Outcome(err)
		}
	}
}

// obstacle says why a restore's changes cannot be made, or "".
func obstacle(record *model.MachineRecord, list []model.Change, triedEnough bool) string {
	if refusal := changes.Allowed(&record.Machine, list); refusal != nil {
		return refusal.Message
	}
	if triedEnough && len(list) > 0 {
		return "MAAS does not make the changes"
	}
	return ""
}

// report tells what a restore has left, and returns the words for the part that was not left on purpose.
func report(t *engine.Task, record *model.MachineRecord, obstacle string, list []model.Change, kept []string) (words string) {
	if obstacle != "" {
		words = fmt.Sprintf("not put back on %s, because %s: %s", record.Hostname, obstacle, whats(list))
		t.Note("%s", words)
	}
	t.Notes = model.With(t.Notes, kept...)
	return words
}

func noteRefusal(t *engine.Task, refused *model.ChangeError) {
	// Fields that were refused together are tried again one by one.
	if refused.Change.Op != model.OpUpdate || len(refused.Change.Values) == 1 {
		t.Note("could not put back %v", refused)
	}
}

// putBack restores a held machine for as long as it may be written to. What cannot be put back becomes a note.
// With only, it makes just those changes, and leaves the telling to a later call.
func (m *Manager) putBack(ctx context.Context, t *engine.Task, id string, writable func(*model.MachineRecord) bool, only func(model.Change) bool) error {
	for rounds, refusals := 0, 0; ; {
		if record := m.store.Machines.Get(id); !record.Held() || record.Hold.Baseline == nil {
			return nil
		}
		record, err := m.fleet.Fresh(ctx, id)
		if err != nil || !record.Held() {
			return err
		}
		list, kept := changes.Restore(&record.Machine, record.Hold.Baseline)
		list = slices.DeleteFunc(list, func(change model.Change) bool { return only != nil && !only(change) })
		left := obstacle(record, list, rounds == maxRounds || refusals == maxRefusals)
		if len(list) > 0 && !writable(record) {
			left = "it is now " + string(record.Status) + " and someone else's"
		}
		if len(list) == 0 || left != "" {
			if only != nil {
				return nil
			}
			// Whoever has the machine next never sees the intent's result, so the machine's record says it too.
			if words := report(t, record, left, list, kept); words != "" {
				_, err = m.Update(ctx, id, func(record *model.MachineRecord) { record.Drift = words })
			}
			return err
		}

		err = m.apply(ctx, t, record, list, false)
		refused, oneChange := errors.AsType[*model.ChangeError](err)
		switch {
		case err == nil:
			rounds++
		case !oneChange || Outcome(err).Retries():
			return err
		case only != nil:
			return nil
		default:
			refusals++
			if err := m.giveUp(ctx, t, id, refused, writable); err != nil {
				return err
			}
		}
	}
}

// giveUp leaves one change out of the restore, unless it was refused because the machine has changed hands.
func (m *Manager) giveUp(ctx context.Context, t *engine.Task, id string, refused *model.ChangeError, writable func(*model.MachineRecord) bool) error {
	record, err := m.fleet.Fresh(ctx, id)
	if err != nil || record == nil || !writable(record) {
		return err
	}
	noteRefusal(t, refused)
	_, err = m.Update(ctx, id, func(record *model.MachineRecord) {
		record.Hold.Baseline = changes.Keep(record.Hold.Baseline, refused.Change)
	})
	return err
}
