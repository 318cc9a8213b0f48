package ownership

import (
	"context"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// TakeFromStock moves a waiting member to the task's allocation, in the records and then in its mark.
// Only after that may it be given a claim, so that records from before cannot take it for an idle one.
func (m *Manager) TakeFromStock(ctx context.Context, t *engine.Task, deployment model.Deployment) error {
	record := m.store.Machines.Get(t.SystemID)
	if record.Held() && record.Hold.Allocation == t.Allocation && record.Hold.MarkedFor == "" {
		return nil
	}
	record, err := m.Confirm(ctx, t)
	if err != nil {
		return err
	}
	if record.Hold.Allocation != t.Allocation {
		if record.Status != model.StatusDeployed || record.Locked || model.Deref(record.Hold.Service).State != model.ServiceWaiting {
			return model.Errorf(api.CodeWrongState, "%s no longer waits in stock", record.Hostname)
		}
		if record, err = m.moveFromStock(ctx, t, record, deployment); err != nil {
			return err
		}
	}
	hold := record.Hold
	hold.MarkedFor = ""
	if err := m.mark(ctx, t, hold.Mark(m.options.Site)); err != nil {
		return err
	}
	_, err = m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold.MarkedFor = "" })
	return err
}

func (m *Manager) moveFromStock(ctx context.Context, t *engine.Task, record *model.MachineRecord, deployment model.Deployment) (*model.MachineRecord, error) {
	// The stock's stamp may come with it, and must not look like news.
	allocation, err := m.store.UpdateAllocation(ctx, t.Allocation, func(allocation *model.Allocation) string {
		if !allocation.Stale() {
			allocation.Stamp = max(allocation.Stamp, record.Stamp())
		}
		return ""
	})
	if err == nil {
		err = t.Save(ctx)
	}
	if err != nil {
		return nil, err
	}
	return m.Update(ctx, t.SystemID, func(r *model.MachineRecord) {
		service := model.Deref(r.Hold.Service)
		service.State = model.ServiceClaimed
		r.Hold.MarkedFor, r.Hold.Allocation, r.Hold.Member, r.Hold.Service, r.Hold.Deployment = r.Hold.Allocation, t.Allocation, t.Member, &service, &deployment
		r.DataOf, r.EraseOwed = model.With(r.DataOf, allocation.Party()), Owe(r.EraseOwed, m.OnRelease(r))
	})
}

// handedOver reports whether the mark shows a handover that the records, from a backup or a copy, have missed.
func (m *Manager) handedOver(record *model.MachineRecord) bool {
	rest, ours := strings.CutPrefix(record.Annotations[model.MarkKey], string(m.options.Site)+":")
	allocation, token, _ := strings.Cut(rest, ":")
	return ours && token == record.Hold.Token && allocation != record.Hold.Allocation && allocation != record.Hold.MarkedFor
}

// SetAsideSilent quarantines a machine from stock that no longer answers, and leaves it running for a person to look at.
func (m *Manager) SetAsideSilent(ctx context.Context, t *engine.Task, why string) error {
	if record := m.store.Machines.Get(t.SystemID); !record.Held() || record.Hold.Allocation != t.Allocation {
		return m.markAside(ctx, t)
	}
	record, err := m.Confirm(ctx, t)
	if err == nil {
		record, err = m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold.Service = nil })
	}
	if err == nil {
		err = m.Quarantine(ctx, t, record, why)
	}
	if err == nil && t.Warm {
		err = m.putBack(ctx, t, t.SystemID, m.OwnedByUs, model.Change.AnyState) // The next machine needs the name.
	}
	if err != nil {
		return err
	}
	t.Note("%s (%s) is quarantined in allocation %s: %s", record.Hostname, record.SystemID, asideName(record), why)
	if err := m.moveAside(ctx, t, record); err != nil {
		return err
	}
	return m.markAside(ctx, t)
}

// markAside takes the claimant's name off a machine that it never got.
func (m *Manager) markAside(ctx context.Context, t *engine.Task) error {
	record := m.store.Machines.Get(t.SystemID)
	if !t.Warm || !record.Held() || record.Hold.Allocation != asideName(record) || record.Hold.MarkedFor != t.Allocation {
		return nil
	}
	record, ours, err := m.Ours(ctx, t.SystemID)
	if err != nil || !ours {
		return err
	}
	hold := record.Hold
	hold.MarkedFor = hold.Allocation
	if err := m.mark(ctx, t, hold.Mark(m.options.Site)); err != nil {
		return err
	}
	_, err = m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold.MarkedFor = hold.MarkedFor })
	return err
}
