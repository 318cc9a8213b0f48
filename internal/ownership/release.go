package ownership

import (
	"context"
	"errors"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// maxReleases is how often one step has MAAS accept a release. More than one is needed when an erase was skipped.
const maxReleases = 3

// ReleaseOptions say how a machine is given back.
type ReleaseOptions struct {
	Erase   api.Erasing
	Comment string
	// Scripts are the names or tags of release scripts to run.
	Scripts []string
	// KeepSettings is for a machine that is to be allocated again at once.
	KeepSettings bool
	// OwnDeployment says that the task itself started what the machine runs, and so may undo it.
	OwnDeployment bool
}

// CheckRelease refuses, before anything is written, a release that MAAS would refuse or would not erase as asked.
func (m *Manager) CheckRelease(ctx context.Context, record *model.MachineRecord, erasing api.Erasing) error {
	applied, err := m.appliedErase(ctx, record, Owe(record.EraseOwed, erasing))
	switch {
	case err != nil:
		return err
	case erasing.Erase && !applied.Erase:
		return cannotEraseDPU(record, "release it without erase flags")
	case record.Status == model.StatusDeployed && (record.Hold.Nameless || !record.Held()):
		_, err = m.emptyVMHosts(ctx, record) // It may have been deployed as one.
		if now := m.store.Machines.Get(record.SystemID); now == nil || now.Status != model.StatusDeployed {
			return nil // That read has shown it to be gone already.
		}
	}
	return err
}

// Release gives a held machine back, and waits until it is Ready with any erase that is owed done.
func (m *Manager) Release(ctx context.Context, t *engine.Task, o ReleaseOptions) engine.Result {
	record, err := m.fleet.Known(ctx, t.SystemID)
	if err != nil {
		return Outcome(err)
	}
	if !record.Held() || record.Hold.Allocation != t.Allocation {
		return unheld(t, record, o.Erase)
	}
	if record, _, err = m.settleAsk(ctx, t.SystemID); err != nil || record == nil {
		return Outcome(err)
	}
	// Arriving after the release, it would take the machine again.
	if settled := record.Hold.AskedAt.Add(m.options.LateWrite); (record.Idle() || record.Hold.Owned()) && time.Now().Before(settled) {
		return engine.Wait("an allocate or deploy call got no answer, and MAAS may yet act on it").Until(settled)
	}
	if t.Try.Releases == 0 {
		if record, err = m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.EraseOwed = Owe(r.EraseOwed, o.Erase) }); err != nil {
			return Outcome(err)
		}
	}
	if result, over := m.follow(ctx, t, record, o); over {
		return result
	}

	record, ours, err := m.Ours(ctx, t.SystemID)
	switch {
	case err != nil || record == nil:
		return Outcome(err)
	case record.Idle():
		return m.finish(ctx, t, record, o)
	case leaving(record):
		return engine.Wait("MAAS reports %s", record.Status)
	case ours:
		return m.send(ctx, t, record, o)
	case record.Hold.Releasing() || !record.Hold.Owned() && t.Token != "":
		return m.handedOn(ctx, t, record)
	}
	message, err := m.LetGo(ctx, record)
	if err != nil {
		return Outcome(err)
	}
	t.Note("%s", message)
	return unheld(t, record, o.Erase)
}

func leaving(record *model.MachineRecord) bool {
	return record.Status == model.StatusReleasing || record.Status == model.StatusDiskErasing
}

// follow answers for a release that is under way, has failed or is plainly over.
func (m *Manager) follow(ctx context.Context, t *engine.Task, record *model.MachineRecord, o ReleaseOptions) (result engine.Result, over bool) {
	if !leaving(record) {
		endErasing(t)
	}
	switch {
	case leaving(record):
		t.FreeSlot()
		if Erasing(record) || len(o.Scripts) > 0 {
			m.allowErasing(t)
		}
		// Once it is Ready anyone may take it, so what can go back now does.
		if record.Hold.Releasing() && !o.KeepSettings {
			stillLeaving := func(r *model.MachineRecord) bool { return leaving(r) && m.OwnedByUs(r) }
			if err := m.putBack(ctx, t, t.SystemID, stillLeaving, model.Change.AnyState); err != nil {
				return Outcome(err), true
			}
		}
		return engine.Wait("MAAS reports %s", record.Status), true
	case t.Try.Accepted() && (record.Status == model.StatusFailedReleasing || record.Status == model.StatusFailedDiskErasing):
		reason, err := m.Explain(ctx, t, t.SystemID)
		if err != nil {
			return Outcome(err), true
		}
		return engine.Fail(model.Hinted(api.CodeMAASFailed, "mend the cause and send a release or retire again; any erase is still owed",
			"%s is %s: %s", record.Hostname, record.Status, reason)), true
	case record.Idle() && !record.EraseOwed.Erase && (t.Try.Accepted() || record.Hold.State == model.HoldReserved):
		return engine.Done(), true
	}
	return result, false
}

// finish sees to it that a Ready machine is not handed on with an erase still owed.
func (m *Manager) finish(ctx context.Context, t *engine.Task, record *model.MachineRecord, o ReleaseOptions) engine.Result {
	if !record.EraseOwed.Erase {
		return engine.Done()
	}
	// An old erase does not answer a new request for a machine that was taken just for that.
	if record.Hold.Releasing() || record.Hold.Owned() || !o.Erase.Erase {
		if erased, err := m.clearEraseFor(ctx, t, record); err != nil || erased {
			return Outcome(err)
		}
	}
	if applied, err := m.appliedErase(ctx, record, record.EraseOwed); err != nil {
		return Outcome(err)
	} else if !applied.Erase {
		return m.leaveDPU(ctx, t, record)
	}
	// Only an allocated machine can be erased.
	record, err := m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold = r.Hold.Reservation() })
	if err == nil {
		err = m.acquire(ctx, t, nil)
	}
	if errors.Is(err, ErrTaken) {
		return engine.Retry(notErased(record), conflictTries)
	}
	if err == nil {
		err = m.mark(ctx, t, record.Hold.Mark(m.options.Site))
	}
	if t.Try.Answer = ""; err != nil {
		return Outcome(err)
	}
	return m.send(ctx, t, record, o)
}

func (m *Manager) send(ctx context.Context, t *engine.Task, record *model.MachineRecord, o ReleaseOptions) engine.Result {
	if record.Locked {
		return engine.Fail(Locked(record))
	}
	if err := m.mayStop(ctx, t, record, o.OwnDeployment); err != nil {
		return Outcome(err)
	} else if record.Status.InRescue() {
		return engine.Fail(InRescue(record))
	}
	if t.Try.Releases >= maxReleases {
		return engine.Fail(model.Hinted(api.CodeMAASFailed, "see its events in MAAS; any erase is still owed",
			"MAAS accepts the release of %s, but does not release and erase it as asked", record.Hostname))
	}
	applied, err := m.appliedErase(ctx, record, record.EraseOwed)
	if err != nil {
		return Outcome(err)
	}
	if err := m.afterPowerCheck(ctx, t.SystemID); err != nil {
		return Outcome(err)
	}
	var before model.Hold
	if record.Held() {
		// MAAS drops the agent_name as soon as it tries, even if it then fails.
		if _, err := m.Update(ctx, t.SystemID, func(r *model.MachineRecord) {
			before = r.Hold
			r.Hold.State, r.Hold.Nameless = model.HoldReleasing, true
		}); err != nil {
			return Outcome(err)
		}
	}
	if record.Status == model.StatusFailedTesting {
		if err := m.LeaveFailedTesting(ctx, t, record); err != nil {
			return Outcome(err)
		}
		return engine.Again()
	}
	err = m.sendStop(ctx, t, t.SystemID, func() (*model.Machine, error) {
		return m.maas.Release(ctx, t.SystemID, askable(record, record.EraseOwed), o.Comment, o.Scripts...)
	})
	if maas.IsVMHost(err) || maas.IsUnsent(err) {
		// MAAS has changed nothing.
		if _, err := m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold.State, r.Hold.Nameless = before.State, before.Nameless }); err != nil {
			return Outcome(err)
		}
	}
	switch {
	case maas.IsVMHost(err):
		return m.releaseRefused(ctx, t, record, err)
	case maas.IsConflict(err):
		return engine.Retry(Outcome(err).Failure(), conflictTries) // It may have begun to release a moment ago.
	case t.Undoing() && maas.IsPassing(err) && !maas.IsBMCFailure(err) && time.Now().Before(t.Deadline()):
		return engine.Retry(err, 0) // Nobody would send this release again.
	case err != nil:
		return LastTry(t, err)
	}
	t.Try.Releases++
	noteMethod(t, applied)
	return engine.Wait("MAAS is releasing it").Until(time.Now())
}

// handedOn ends the release of a machine that someone else has taken since it was Ready.
func (m *Manager) handedOn(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	if record.EraseOwed.Erase {
		erased, err := m.clearEraseFor(ctx, t, record)
		if err != nil {
			return Outcome(err)
		}
		if !erased && record.DPU && record.Idle() {
			return m.leaveDPU(ctx, t, record)
		}
		if !erased {
			if err := m.drop(ctx, t); err != nil {
				return Outcome(err)
			}
			return engine.Fail(notErased(record))
		}
	}
	return engine.Done()
}

// unheld answers for a machine that turns out not to be ours to release.
func unheld(t *engine.Task, record *model.MachineRecord, erasing api.Erasing) engine.Result {
	if record != nil && erasing.Erase {
		return engine.Fail(notErased(record))
	}
	if record == nil && t.SystemID != "" {
		t.Note("%s", Deleted(t.SystemID).Message)
	}
	return engine.Skip()
}

// Locked is the error for a locked machine.
func Locked(record *model.MachineRecord) *api.Error {
	return model.Hinted(api.CodeWrongState, "unlock it in MAAS; the agent never lifts a lock", "%s is locked", record.Hostname)
}

// InRescue is the error for a machine in rescue mode.
func InRescue(record *model.MachineRecord) *api.Error {
	return model.Hinted(api.CodeWrongState, "end rescue mode first: a maintain intent with state: in", "%s is %s", record.Hostname, record.Status)
}
