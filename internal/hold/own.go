package hold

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

// maxDrift is how many entries an allocation keeps.
const maxDrift = 50

var inUse = []model.Status{model.StatusAllocated, model.StatusDeploying, model.StatusDeployed, model.StatusFailedDeployment}

// Idle reports whether a machine is Ready and nobody's in MAAS. One of ours that was marked broken and
// then fixed still shows our user and mark, and MAAS lets us allocate it.
// Our release ends in New instead if the machine has never passed commissioning.
func Idle(record *model.MachineRecord) bool {
	if record.Status == model.StatusNew {
		return record.Hold.Releasing() && record.Owner == ""
	}
	return record.Status == model.StatusReady && (record.Owner == "" || record.Marked)
}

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

// ownedByUs is false for a machine that someone else has marked broken or begun to release, which keeps its owner.
func (k *Keeper) ownedByUs(record *model.MachineRecord) bool {
	if record.Status == model.StatusBroken || leaving(record) && !record.Hold.Releasing() {
		return false
	}
	rescued := record.Owner != "" && record.Owner == record.Hold.Rescuer
	return (k.Fleet.OwnUser(record.Owner) || rescued) && record.Status != model.StatusReady
}

// LooksOurs judges a held machine by its last known state, which lacks the agent_name.
func (k *Keeper) LooksOurs(record *model.MachineRecord) bool {
	if !record.Hold.Owned() {
		return record.Held() && (Idle(record) || record.Status.InRescue())
	}
	return k.ownedByUs(record) && record.Annotations[model.MarkKey] == record.Hold.Mark(k.Site)
}

// Ours asks MAAS whether it has a held machine allocated to us, and returns the machine as just read.
// The owner alone is no proof, since people share the agent's user; nor are the name and the mark, which anyone can copy.
func (k *Keeper) Ours(ctx context.Context, id string) (record *model.MachineRecord, ours bool, err error) {
	if record = k.Store.Machines.Get(id); !record.Held() {
		return record, false, nil
	}
	named, err := k.Fleet.Named(ctx, id, record.Hold.Token)
	if err == nil {
		err = k.noteRescuer(ctx, k.Store.Machines.Get(id))
	}
	if record = k.Store.Machines.Get(id); err != nil || !record.Held() || !k.ownedByUs(record) {
		return record, false, err
	}
	stuck := record.Hold.Releasing() && record.Status == model.StatusFailedReleasing
	switch {
	case named || stuck:
		return record, true, nil
	case !k.LooksOurs(record) || record.Hold.Nameless:
		return record, k.LooksOurs(record), nil
	}
	ours, err = k.releaseFailed(ctx, id)
	return record, ours, err
}

// noteRescuer accepts the owner that MAAS gives a machine, for good, when another admin puts it in rescue mode.
func (k *Keeper) noteRescuer(ctx context.Context, record *model.MachineRecord) error {
	if !record.Held() || record.Owner == "" || record.Owner == record.Hold.Rescuer || k.Fleet.OwnUser(record.Owner) ||
		record.Annotations[model.MarkKey] != record.Hold.Mark(k.Site) {
		return nil
	}
	events, err := k.MAAS.MachineEvents(ctx, record.SystemID, 200)
	rescued := record.Status.InRescue()
	for _, event := range slices.Backward(events) {
		if event.To == model.StatusReady || event.From == model.StatusReady {
			break
		}
		rescued = rescued || event.To.InRescue()
	}
	if rescued && err == nil {
		_, err = k.Update(ctx, record.SystemID, func(r *model.MachineRecord) { r.Hold.Rescuer = record.Owner })
	}
	return err
}

// releaseFailed reports whether someone has tried to release a machine since it was allocated, and MAAS
// has failed to. That costs it its agent_name, though it has never changed hands.
func (k *Keeper) releaseFailed(ctx context.Context, id string) (bool, error) {
	events, err := k.MAAS.MachineEvents(ctx, id, 200)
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
func (k *Keeper) Confirm(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	record, ours, err := k.Ours(ctx, t.SystemID)
	switch {
	case err != nil:
		return nil, err
	case record == nil:
		return nil, Deleted(t.SystemID)
	case ours || !record.Hold.Owned() && k.LooksOurs(record):
		return record, nil
	case Idle(record) && record.Hold.Token == t.Token && !t.Undoing():
		return nil, k.allocateAgain(ctx, record)
	}
	return nil, k.Lost(ctx, record)
}

// allocateAgain answers for a machine that the task has allocated and that is Ready again.
func (k *Keeper) allocateAgain(ctx context.Context, record *model.MachineRecord) error {
	if undone, err := k.Undone(ctx, record); err != nil {
		return err
	} else if !undone {
		return k.Lost(ctx, record)
	}
	_, err := k.Update(ctx, record.SystemID, func(r *model.MachineRecord) { r.Hold = r.Hold.Reservation() })
	return cmp.Or(err, errUndone)
}

// Lost lets go of a machine that is no longer ours, and returns the error that says so.
func (k *Keeper) Lost(ctx context.Context, record *model.MachineRecord) error {
	message, err := k.LetGo(ctx, record)
	if err != nil {
		return err
	}
	return model.Hinted(api.CodeWrongState, "the agent has let go of it; allocate another", "%s", message)
}

// LetGo reports that someone else has released or taken a held machine, and drops the hold. It writes nothing to MAAS.
func (k *Keeper) LetGo(ctx context.Context, record *model.MachineRecord) (message string, err error) {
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
	if record, err = k.Update(ctx, record.SystemID, k.oweOnLeaving); err != nil {
		return "", err
	}
	_, err = k.Store.UpdateAllocation(ctx, record.Hold.Allocation, func(allocation *model.Allocation) string {
		lose(allocation, record.SystemID)
		return addDrift(allocation, record.SystemID, what, message)
	})
	if err != nil {
		return "", err
	}
	_, err = k.Update(ctx, record.SystemID, func(record *model.MachineRecord) { record.Hold, record.Drift = model.Hold{}, message })
	return message, err
}

// oweOnLeaving owes the allocation's erase for a member that ran a deployment, whoever started that.
func (k *Keeper) oweOnLeaving(record *model.MachineRecord) {
	allocation := k.Store.Allocations.Get(record.Hold.Allocation)
	if allocation == nil || !record.Hold.Owned() {
		return
	}
	if len(record.DataOf) > 0 {
		record.DataOf = model.With(record.DataOf, "") // Anyone may have used it since.
	}
	for _, member := range allocation.Machines {
		if member.SystemID == record.SystemID && model.Status(member.Status).Installed() {
			record.EraseOwed = Owe(record.EraseOwed, k.OnRelease(record))
		}
	}
}

// lose moves a member to those that an allocation is missing.
func lose(allocation *model.Allocation, systemID string) {
	if at := slices.IndexFunc(allocation.Machines, isMachine(systemID)); at >= 0 {
		member := allocation.Machines[at]
		member.Held = false
		allocation.Missing = append(slices.Clip(allocation.Missing), member)
		allocation.Machines = slices.Delete(slices.Clone(allocation.Machines), at, at+1)
	}
}

// addDrift returns the event to publish. The same entry twice in a row is a repeat after a crash.
func addDrift(allocation *model.Allocation, systemID, what, message string) (event string) {
	if last := len(allocation.Drift) - 1; last >= 0 && allocation.Drift[last].Message == message && what != "locked" && what != "renamed" {
		return ""
	}
	kept := allocation.Drift[max(len(allocation.Drift)-maxDrift+1, 0):]
	allocation.Drift = append(slices.Clip(kept), api.Drift{SystemID: systemID, What: what, Message: message, At: time.Now().UTC()})
	return "drifted"
}
