package ownership

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// StepErase rids a chosen machine of another party's data.
const StepErase = "erase"

// HasOthersData reports whether a machine is known to need an erase before a party gets it: a caller, "" for the operator, or a stock.
func (m *Manager) HasOthersData(record *model.MachineRecord, taker string) bool {
	return m.options.BetweenCallers.Erase && slices.ContainsFunc(record.DataOf, func(party string) bool { return !m.mayRead(taker, party) })
}

func (m *Manager) mayRead(taker, party string) bool {
	stockOf := func(party string) *model.Allocation {
		if name, isStock := strings.CutPrefix(party, model.StockParty); isStock {
			return cmp.Or(m.store.Allocations.Get(name), &model.Allocation{})
		}
		return nil
	}
	switch from, to := stockOf(party), stockOf(taker); {
	case party == taker, !m.options.HasCallers && (party == model.UnknownParty || party == "" || from != nil) && (taker == "" || to != nil):
		return true
	case to != nil:
		// A stock is as good as its one caller, so that a CI system does not wait for an erase of its own data.
		callers := model.Deref(model.Deref(to.Spec).Stock).Callers
		return to.IsStock() && len(callers) <= 1 && m.mayRead(strings.Join(callers, ""), party)
	case from != nil:
		return taker == "" || from.Serves(taker)
	}
	return party == model.UnknownParty && !m.options.HasCallers
}

// HandOver erases the task's machine, if another party may have left data on it, and keeps it reserved.
func (m *Manager) HandOver(ctx context.Context, t *engine.Task) engine.Result {
	record, allocation := m.store.Machines.Get(t.SystemID), m.store.Allocations.Get(t.Allocation)
	if record == nil || allocation == nil {
		return engine.Skip()
	}
	if begun := record.Hold.Token == t.Token && (record.EraseOwed.Erase || record.Hold.Releasing()); !begun {
		needed, err := m.needsErase(ctx, record, allocation.Party())
		if err == nil && !needed {
			return engine.Skip()
		}
		if err == nil {
			err = m.CheckRelease(ctx, record, m.options.BetweenCallers)
		}
		if err == nil {
			err = m.Reserve(ctx, t)
		}
		if err != nil {
			return Outcome(err)
		}
		t.Note("%s is erased first, since someone else has used it", record.Hostname)
	}
	if result := m.Release(ctx, t, ReleaseOptions{Erase: m.options.BetweenCallers, Comment: "erased for its next user"}); !result.Passed() {
		return result
	}
	_, err := m.store.UpdateAllocation(ctx, t.Allocation, func(a *model.Allocation) string {
		if a.Leased() && a.Intent == t.Intent.ID() {
			a.SetLease(api.Duration(a.TTL))
			a.Restamp(t.Intent.StoredAt)
		}
		return ""
	})
	if err == nil {
		_, err = m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold = r.Hold.Reservation() })
	}
	return Outcome(err)
}

// needsErase asks MAAS's log, which also knows of erases by others and of deployments from before the agent's time.
func (m *Manager) needsErase(ctx context.Context, record *model.MachineRecord, caller string) (bool, error) {
	unknown := m.options.BetweenCallers.Erase && m.options.HasCallers && len(record.DataOf) == 0
	if record.Hold.Owned() || !unknown && !m.HasOthersData(record, caller) {
		return false, nil
	}
	if record.QuickErased {
		return true, nil
	}
	events, err := m.RecentEvents(ctx, record.SystemID)
	for _, event := range slices.Backward(events) {
		if event.To == model.StatusDeploying {
			return true, nil
		}
		result, err := m.maas.EraseShownBy(ctx, event)
		if result == maas.EraseDone {
			_, err = m.Update(ctx, record.SystemID, func(r *model.MachineRecord) { r.DataOf = nil })
		}
		if err != nil || result != maas.EraseMissing {
			return result != maas.EraseDone, err
		}
	}
	return !unknown, err
}
