package ownership

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// SetAside moves a machine whose release is slow or has failed to an allocation of the operator's, with its
// old settings and any erase still owed. The controller restores it once it is Ready, and a release tries again.
func (m *Manager) SetAside(ctx context.Context, t *engine.Task, why string) error {
	if err := m.putBack(ctx, t, t.SystemID, m.OwnedByUs, model.Change.AnyState); err != nil {
		return err
	}
	record := m.store.Machines.Get(t.SystemID)
	if !record.Held() {
		return nil
	}
	endErasing(t)
	t.Note("%s is set aside in allocation %s until it is Ready: %s", t.SystemID, asideName(record), why)
	return m.moveAside(ctx, t, record)
}

func asideName(record *model.MachineRecord) string {
	return fmt.Sprintf("auto-aside-%s-%.3x", record.SystemID, sha256.Sum256([]byte(record.Hold.Token)))
}

func (m *Manager) moveAside(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	name := asideName(record)
	stamp := min(cmp.Or(m.store.Machines.Get(record.SystemID), record).Stamp(), model.Deref(m.store.Allocations.Get(record.Hold.Allocation)).Stamp)
	_, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		if !allocation.Active() {
			*allocation = model.Allocation{Allocation: api.Allocation{
				Name: name, By: api.ByCleanUp, State: model.AllocationActive, Intent: t.Intent.ID(), CreatedAt: time.Now().UTC(),
			}}
			// The stamp that the machine brings is news only if it was to the allocation that it leaves.
			allocation.Stamp = stamp
		}
		return ""
	})
	if err != nil {
		return err
	}
	if err := t.Save(ctx); err != nil {
		return err
	}
	_, err = m.Update(ctx, record.SystemID, func(r *model.MachineRecord) {
		r.Hold.MarkedFor, r.Hold.Allocation, r.Hold.Member = cmp.Or(r.Hold.MarkedFor, r.Hold.Allocation), name, model.Member{}
	})
	return err
}
