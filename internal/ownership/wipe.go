package ownership

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// PowerOff switches off a machine that has just been read.
func (m *Manager) PowerOff(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	if err := m.mayStop(ctx, t, record, false); err != nil {
		return err
	}
	return m.sendStop(ctx, t, record.SystemID, func() (*model.Machine, error) { return m.maas.PowerOff(ctx, record.SystemID) })
}

// Abort stops the commissioning of a machine that has just been read, which switches it off.
func (m *Manager) Abort(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	return m.sendStop(ctx, t, record.SystemID, func() (*model.Machine, error) { return m.maas.Abort(ctx, record.SystemID) })
}

// Rescue reboots a machine that has just been read into rescue mode.
func (m *Manager) Rescue(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	if err := m.mayStop(ctx, t, record, false); err != nil {
		return err
	}
	return m.sendStop(ctx, t, record.SystemID, func() (*model.Machine, error) { return m.maas.Rescue(ctx, record.SystemID) })
}

// ExitRescue ends rescue mode, which reboots the machine or switches it off.
func (m *Manager) ExitRescue(ctx context.Context, t *engine.Task) error {
	return m.sendStop(ctx, t, t.SystemID, func() (*model.Machine, error) { return m.maas.ExitRescue(ctx, t.SystemID) })
}

// sendStop is Send for a call that stops or reboots a machine. It first waits out one that got no answer,
// which could otherwise arrive after this one, and reach the machine's next user.
func (m *Manager) sendStop(ctx context.Context, t *engine.Task, id string, write func() (*model.Machine, error)) error {
	if settled := t.Try.SentAt.Add(m.options.LateWrite); t.Try.Answer == model.AnswerPending && time.Now().Before(settled) {
		return tooEarly{"a call got no answer, and MAAS may yet act on it", settled}
	}
	return m.Send(ctx, t, id, write)
}

// mayStop is asked before every release and power-off, with the machine as just read. It refuses one that would
// rest on an inference: a time-out, or an intent from records that MAAS has since left behind.
func (m *Manager) mayStop(ctx context.Context, t *engine.Task, record *model.MachineRecord, ownDeployment bool) error {
	intent := t.Intent
	asked, running := askedFor(t, record), record.HasSystem() && record.Status != model.StatusFailedReleasing
	current := intent.Trigger == "" && !intent.StoredAt.Before(m.options.Started) // This leader has seen all that came after it.
	unapproved := asked && !Approves(intent, record.SystemID, record.Hostname, record.FQDN())
	switch {
	case !asked && !running && record.Status != model.StatusDeploying, record.Held() && record.Idle():
		return nil
	case !asked && !ownDeployment:
		return m.leave(ctx, t, record, "another intent or person has deployed it", keepHint)
	case !asked && running && guessed(intent):
		return m.leave(ctx, t, record, "it may well be healthy", keepHint)
	case unapproved && m.Protects(record):
		return NeedsApproval(record.Hold.Allocation, record)
	case m.lacksMark(record) && (!current || t.Action != ""):
		return m.leave(ctx, t, record, lostMark, lostMarkHint)
	case unapproved && m.lacksMark(record):
		refusal := model.Hinted(api.CodeNeedsApproval, lostMarkHint, "%s is left running, since %s", record.Hostname, lostMark)
		refusal.Machines = []string{record.SystemID}
		return cmp.Or[error](m.NoteLostMark(ctx, record), refusal)
	case current:
		return nil
	case !record.Held():
		return m.sameDeployment(ctx, intent, record)
	}
	since := intent.AcceptedAt
	if t.Undoing() {
		since = intent.DecidedAt
	}
	allocation, err := m.Compare(ctx, record.Hold.Allocation, since)
	if err == nil && allocation.Stale() && (intent.Trigger != "" || intent.StoredAt.UnixMilli() <= allocation.StampInMAAS) {
		return Stale(allocation)
	}
	return err
}

// askedFor reports whether stopping the machine is the purpose of the task, and not its clean-up.
func askedFor(t *engine.Task, record *model.MachineRecord) bool {
	switch kind := t.Intent.Request.Kind; {
	case kind == api.KindRelease, kind == api.KindPower, kind == api.KindTest, kind == api.KindMaintain, kind == api.KindRetire:
		return true
	case t.Undoing():
		return false
	}
	return t.Action == api.ActionReinstall || t.Action == api.ActionRemove || record.SystemID == t.Member.Replaces
}

// guessed reports whether an intent has failed only for want of an answer, and has not said what to do then.
func guessed(intent *model.Intent) bool {
	return intent.Request.OnFailure == "" && intent.Error != nil && (intent.Error.Code == api.CodeTimeout || intent.Error.Code == api.CodeInternal)
}

const keepHint = "deploy it again to keep it as it is, or release it"

// leave keeps a running machine in its allocation, and asks for a person.
func (m *Manager) leave(ctx context.Context, t *engine.Task, record *model.MachineRecord, why, hint string) error {
	refusal := model.Hinted(api.CodeWrongState, hint, "%s is %s and stays in allocation %s, since %s", record.Hostname, record.Status, record.Hold.Allocation, why)
	message := fmt.Sprintf("intent %s did not succeed: %v", t.Intent.ID(), refusal)
	if err := m.Attend(ctx, record, api.Attention{Reason: model.ReasonUnconfirmed, Message: message}); err != nil {
		return err
	}
	return refusal
}

// sameDeployment refuses a forced intent whose machine someone has taken or deployed since it was sent.
func (m *Manager) sameDeployment(ctx context.Context, intent *model.Intent, record *model.MachineRecord) error {
	sentAt := intent.LastEvent
	if sentAt == 0 {
		sentAt = m.fleet.LoadedEvent()
	}
	events, err := m.RecentEvents(ctx, record.SystemID)
	for _, event := range slices.Backward(events) {
		if sentAt > 0 && event.ID > sentAt && (event.To == model.StatusAllocated || event.To == model.StatusDeploying) {
			return model.Hinted(api.CodeWrongState, "if it is still meant, send it again under a new id",
				"%s has been allocated or deployed anew, perhaps since this intent was sent", record.Hostname)
		}
	}
	return err
}
