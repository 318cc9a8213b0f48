package ownership

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

var inUse = []model.Status{model.StatusAllocated, model.StatusDeploying, model.StatusDeployed, model.StatusFailedDeployment}

// changedHands reports whether a machine has been taken, released or deleted, other than by the end of a release under way.
func changedHands(before, now *model.MachineRecord) bool {
	switch {
	case now == nil:
		return true
	case leaving(before):
		return now.Owner != "" && now.Owner != before.Owner || slices.Contains(inUse, now.Status)
	}
	return now.Owner != before.Owner || before.Status == model.StatusReady && now.Status != model.StatusReady
}

// OwnedByUs is false for a machine that someone else has marked broken or begun to release, which keeps its owner.
func (m *Manager) OwnedByUs(record *model.MachineRecord) bool {
	if record.Status == model.StatusBroken || leaving(record) && !record.Hold.Releasing() {
		return false
	}
	accepted := record.Owner != "" && (record.Owner == record.Hold.Rescuer || record.Owner == model.Deref(record.Hold.Adoption).Owner)
	return (m.fleet.OwnUser(record.Owner) || accepted) && record.Status != model.StatusReady
}

// LooksOurs judges a held machine by its last known state, which lacks the agent_name.
func (m *Manager) LooksOurs(record *model.MachineRecord) bool {
	if !record.Hold.Owned() {
		return record.Held() && (record.Idle() || record.Status.InRescue())
	}
	if record.Hold.Adoption != nil {
		return m.OwnedByUs(record) && (record.Hold.Releasing() || record.Status != model.StatusAllocated && record.Status != model.StatusDeploying)
	}
	return m.OwnedByUs(record) && record.Annotations[model.MarkKey] == record.Hold.Mark(m.options.Site)
}

// Ours asks MAAS whether it has a held machine allocated to us, and returns the machine as just read.
// The owner alone is no proof, since people share the agent's user; nor are the name and the mark, which anyone can copy.
func (m *Manager) Ours(ctx context.Context, id string) (record *model.MachineRecord, ours bool, err error) {
	if record = m.store.Machines.Get(id); !record.Held() {
		return record, false, nil
	}
	named, err := m.fleet.Named(ctx, id, record.Hold.Token)
	if err == nil {
		err = m.noteRescuer(ctx, m.store.Machines.Get(id))
	}
	if record = m.store.Machines.Get(id); err != nil || !record.Held() || !m.OwnedByUs(record) {
		return record, false, err
	}
	stuck := record.Hold.Releasing() && record.Status == model.StatusFailedReleasing
	switch {
	case m.handedOver(record):
		return record, false, nil
	case named || stuck:
		return record, true, nil
	case record.Hold.Adoption != nil:
		ours, err = m.asAdopted(ctx, record)
		return m.store.Machines.Get(id), ours, err
	case !m.LooksOurs(record) || record.Hold.Nameless:
		return record, m.LooksOurs(record), nil
	}
	ours, err = m.releaseFailed(ctx, id)
	return record, ours, err
}

// noteRescuer accepts the owner that MAAS gives a machine, for good, when another admin puts it in rescue mode.
func (m *Manager) noteRescuer(ctx context.Context, record *model.MachineRecord) error {
	if !record.Held() || record.Owner == "" || record.Owner == record.Hold.Rescuer || m.fleet.OwnUser(record.Owner) ||
		record.Annotations[model.MarkKey] != record.Hold.Mark(m.options.Site) {
		return nil
	}
	events, err := m.RecentEvents(ctx, record.SystemID)
	rescued := record.Status.InRescue()
	for _, event := range slices.Backward(events) {
		if event.To == model.StatusReady || event.From == model.StatusReady {
			break
		}
		rescued = rescued || event.To.InRescue()
	}
	if rescued && err == nil {
		_, err = m.Update(ctx, record.SystemID, func(r *model.MachineRecord) { r.Hold.Rescuer = record.Owner })
	}
	return err
}

// releaseFailed reports whether someone has tried to release a machine since it was allocated, and MAAS
// has failed to. That costs it its agent_name, though it has never changed hands.
func (m *Manager) releaseFailed(ctx context.Context, id string) (bool, error) {
	events, err := m.RecentEvents(ctx, id)
	for _, event := range slices.Backward(events) {
		if event.From == model.StatusReleasing && (slices.Contains(inUse, event.To) || event.To == model.StatusFailedReleasing) {
			return true, nil
		}
		if event.To == model.StatusReady || event.To == model.StatusAllocated || event.To == model.StatusBroken {
			break
		}
	}
	return false, err
}

// Confirm fails unless the task's machine is still held as the record says, and lets go of one that is not.
func (m *Manager) Confirm(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	record, ours, err := m.Ours(ctx, t.SystemID)
	switch {
	case err != nil:
		return nil, err
	case record == nil:
		return nil, Deleted(t.SystemID)
	case ours || !record.Hold.Owned() && m.LooksOurs(record):
		return record, nil
	case record.Idle() && record.Hold.Token == t.Token && !t.Undoing():
		return nil, m.allocateAgain(ctx, record)
	}
	return nil, m.Lost(ctx, record)
}

// StillOurs is Confirm for a step that only watches: MAAS is asked only if the last known state looks wrong.
func (m *Manager) StillOurs(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	record, err := m.Known(ctx, t.SystemID)
	if err != nil || m.LooksOurs(record) {
		return record, err
	}
	return m.Confirm(ctx, t)
}

// allocateAgain answers for a machine that the task has allocated and that is Ready again.
func (m *Manager) allocateAgain(ctx context.Context, record *model.MachineRecord) error {
	if undone, err := m.Undone(ctx, record); err != nil {
		return err
	} else if !undone {
		return m.Lost(ctx, record)
	}
	_, err := m.Update(ctx, record.SystemID, func(r *model.MachineRecord) { r.Hold = r.Hold.Reservation() })
	return cmp.Or(err, errUndone)
}

// Lost lets go of a machine that is no longer ours, and returns the error that says so.
func (m *Manager) Lost(ctx context.Context, record *model.MachineRecord) error {
	message, err := m.LetGo(ctx, record)
	if err != nil {
		return err
	}
	return model.Hinted(api.CodeWrongState, "the agent has let go of it; allocate another", "%s", message)
}

// LetGo reports that someone else has released or taken a held machine, and drops the hold. It writes nothing to MAAS.
func (m *Manager) LetGo(ctx context.Context, record *model.MachineRecord) (message string, err error) {
	what, words := "taken", fmt.Sprintf("is %s for %s", record.Status, record.Owner)
	switch {
	case record.Status == model.StatusBroken:
		what, words = "broken", "was marked broken"
	case record.Owner == "", record.Status == model.StatusReady, leaving(record):
		what, words = "released", "was released or changed outside the agent, and is "+string(record.Status)
	}
	message = fmt.Sprintf("%s (%s) %s; it is no longer held", record.Hostname, record.SystemID, words)
	if !record.Held() {
		return message, nil
	}
	if record.Hold.Baseline != nil {
		message += ", and keeps the settings that it was given"
	}
	// The debt is stored first, since the member's last status goes with the allocation's write.
	if record, err = m.Update(ctx, record.SystemID, m.oweOnLeaving); err != nil {
		return "", err
	}
	_, err = m.store.UpdateAllocation(ctx, record.Hold.Allocation, func(allocation *model.Allocation) string {
		allocation.Remember(record)
		allocation.Lose(record.SystemID)
		return allocation.AddDrift(record.SystemID, what, message)
	})
	if err != nil {
		return "", err
	}
	_, err = m.Update(ctx, record.SystemID, func(record *model.MachineRecord) { record.Hold, record.Drift = model.Hold{}, message })
	return message, err
}

// oweOnLeaving owes the allocation's erase for a member that ran a deployment, whoever started that.
func (m *Manager) oweOnLeaving(record *model.MachineRecord) {
	allocation := m.store.Allocations.Get(record.Hold.Allocation)
	if allocation == nil || !record.Hold.Owned() {
		return
	}
	if len(record.DataOf) > 0 {
		record.DataOf = model.With(record.DataOf, model.UnknownParty) // Anyone may have used it since.
	}
	for _, member := range allocation.Machines {
		if member.SystemID == record.SystemID && model.Status(member.Status).Installed() {
			record.EraseOwed = Owe(record.EraseOwed, m.OnRelease(record))
		}
	}
}

// Settled returns a member that has just been read, or nil after letting go of one that is no longer ours.
func (m *Manager) Settled(ctx context.Context, record *model.MachineRecord) (*model.MachineRecord, error) {
	if record.Hold.Releasing() && (record.Idle() || m.OwnedByUs(record)) || m.LooksOurs(record) {
		return record, nil
	}
	record, ours, err := m.Ours(ctx, record.SystemID)
	if err != nil || ours {
		return record, err
	}
	if record != nil {
		_, err = m.LetGo(ctx, record)
	}
	return nil, err
}

// Current reads the task's machine, and fails if its allocation no longer holds it.
func (m *Manager) Current(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	if t.Allocation != "" {
		return m.Confirm(ctx, t)
	}
	if err := m.fleet.Read(ctx, t.SystemID); err != nil {
		return nil, err
	}
	return m.Known(ctx, t.SystemID)
}

// Unused reports whether a machine that no allocation holds is nobody else's either.
// MAAS leaves our user as the owner of one that the agent has set aside.
func (m *Manager) Unused(record *model.MachineRecord) bool {
	switch {
	case record.Status == model.StatusBroken, record.Status.InRescue():
		return record.Owner == "" || record.Quarantined() && m.fleet.OwnUser(record.Owner)
	case record.HasSystem():
		return false
	}
	return record.Owner == "" || slices.Contains(unusedStatuses, record.Status)
}

// Changed is the error for a machine that has found another use since an intent claimed it.
func Changed(record *model.MachineRecord, from model.Status) *api.Error {
	return model.Hinted(api.CodeWrongState, "if it is still meant, send it again under a new id",
		"%s was %s, and has become %s for %s", record.Hostname, from, record.Status, cmp.Or(record.Owner, "nobody"))
}
