package hold

import (
	"context"
	"errors"
	"slices"

	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// maxRefusals is how many changes of one restore MAAS may refuse before the rest is given up.
const maxRefusals = 32

// Restore puts back what the allocation changed on a machine that has been given back, and drops the hold.
func (k *Keeper) Restore(ctx context.Context, t *engine.Task) engine.Result {
	if record := k.Store.Machines.Get(t.SystemID); !record.Held() || record.Hold.Allocation != t.Allocation {
		t.Unlock(engine.MachineSignal(t.SystemID))
		return engine.Skip()
	}
	if err := k.putBack(ctx, t, Idle, nil); err != nil {
		return Outcome(err)
	}
	return Outcome(k.drop(ctx, t))
}

// putBack restores a held machine for as long as it may be written to. What cannot be put back becomes a note.
// With only, it makes just those changes, and leaves the telling to a later call.
func (k *Keeper) putBack(ctx context.Context, t *engine.Task, writable func(*model.MachineRecord) bool, only func(model.Change) bool) error {
	note := t.Note
	if only != nil {
		note = func(string, ...any) {}
	}
	for rounds, refusals := 0, 0; ; {
		if record := k.Store.Machines.Get(t.SystemID); !record.Held() || record.Hold.Baseline == nil {
			return nil
		}
		record, err := k.Fleet.Fresh(ctx, t.SystemID)
		if err != nil || !record.Held() {
			return err
		}
		list, kept := changes.Restore(&record.Machine, record.Hold.Baseline)
		list = slices.DeleteFunc(list, func(change model.Change) bool { return only != nil && !only(change) })
		left := ""
		switch refusal := changes.Allowed(&record.Machine, list); {
		case len(list) == 0:
		case !writable(record):
			left = "it is now " + string(record.Status) + " and someone else's"
		case refusal != nil:
			left = refusal.Message
		case rounds == maxRounds || refusals == maxRefusals:
			left = "MAAS does not make the changes"
		}
		if left != "" {
			note("not put back on %s, because %s: %s", record.Hostname, left, whats(list))
		}
		if len(list) == 0 || left != "" {
			for _, words := range kept {
				note("%s", words)
			}
			return nil
		}

		err = k.apply(ctx, t, record, list, false)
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
			if err := k.giveUp(ctx, t, refused, writable); err != nil {
				return err
			}
		}
	}
}

// giveUp leaves one change out of the restore, unless it was refused because the machine has changed hands.
func (k *Keeper) giveUp(ctx context.Context, t *engine.Task, refused *model.ChangeError, writable func(*model.MachineRecord) bool) error {
	record, err := k.Fleet.Fresh(ctx, t.SystemID)
	if err != nil || record == nil || !writable(record) {
		return err
	}
	t.Note("could not put back %v", refused)
	_, err = k.Update(ctx, t.SystemID, func(record *model.MachineRecord) {
		record.Hold.Baseline = changes.Keep(record.Hold.Baseline, refused.Change)
	})
	return err
}
