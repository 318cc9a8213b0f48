package hold

import (
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// StepErase rids a chosen machine of another party's data.
const StepErase = "erase"

// HasOthersData reports whether a machine is known to need an erase before a caller, or "" for the operator, gets it.
func (k *Keeper) HasOthersData(record *model.MachineRecord, caller string) bool {
	return k.BetweenCallers.Erase && slices.ContainsFunc(record.DataOf, func(party string) bool { return party != caller })
}

// HandOver erases the task's machine, if another party may have left data on it, and keeps it reserved.
func (k *Keeper) HandOver(ctx context.Context, t *engine.Task) engine.Result {
	record, allocation := k.Store.Machines.Get(t.SystemID), k.Store.Allocations.Get(t.Allocation)
	if record == nil || allocation == nil {
		return engine.Skip()
	}
	if begun := record.Hold.Token == t.Token && (record.EraseOwed.Erase || record.Hold.Releasing()); !begun {
		needed, err := k.needsErase(ctx, record, allocation.Caller)
		if err == nil && !needed {
			return engine.Skip()
		}
		if err == nil {
			err = k.CheckRelease(ctx, record, k.BetweenCallers)
		}
		if err == nil {
			err = k.Reserve(ctx, t)
		}
		if err != nil {
			return Outcome(err)
		}
		t.Note("%s is erased first, since someone else has used it", record.Hostname)
	}
	if result := k.Release(ctx, t, ReleaseOptions{Erase: k.BetweenCallers, Comment: "erased for its next user"}); !result.Passed() {
		return result
	}
	_, err := k.Store.UpdateAllocation(ctx, t.Allocation, func(a *model.Allocation) string {
		if a.Leased() && a.Intent == t.Intent.ID() {
			a.SetLease(api.Duration(a.TTL))
			a.Restamp(t.Intent.StoredAt)
		}
		return ""
	})
	if err == nil {
		_, err = k.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold = r.Hold.Reservation() })
	}
	return Outcome(err)
}

// needsErase asks MAAS's log, which also knows of erases by others and of deployments from before the agent's time.
func (k *Keeper) needsErase(ctx context.Context, record *model.MachineRecord, caller string) (bool, error) {
	unknown := k.BetweenCallers.Erase && caller != "" && len(record.DataOf) == 0
	if record.Hold.Owned() || !unknown && !k.HasOthersData(record, caller) {
		return false, nil
	}
	events, err := k.MAAS.MachineEvents(ctx, record.SystemID, 200)
	for _, event := range slices.Backward(events) {
		if event.To == model.StatusDeploying {
			return true, nil
		}
		result, err := k.MAAS.EraseShownBy(ctx, event)
		if result == maas.EraseDone {
			_, err = k.Update(ctx, record.SystemID, func(r *model.MachineRecord) { r.DataOf = nil })
		}
		if err != nil || result != maas.EraseMissing {
			return result != maas.EraseDone, err
		}
	}
	return !unknown, err
}
