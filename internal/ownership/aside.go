package ownership

import (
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
	if err := m.putBack(ctx, t, m.OwnedByUs, model.Change.AnyState); err != nil {
		return err
	}
	record := m.store.Machines.Get(t.SystemID)
	if !record.Held() {
		return nil
	}
	name := fmt.Sprintf("auto-aside-%s-%.3x", t.SystemID, sha256.Sum256([]byte(record.Hold.Token)))
	_, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		if !allocation.Active() {
			*allocation = model.Allocation{Allocation: api.Allocation{
				Name: name, State: model.AllocationActive, Intent: t.Intent.ID(), CreatedAt: time.Now().UTC(),
			}}
		}
		return ""
	})
	if err != nil {
		return err
	}
	endErasing(t)
	t.Note("%s is set aside in allocation %s until it is Ready: %s", t.SystemID, name, why)
	if err := t.Save(ctx); err != nil {
		return err
	}
	_, err = m.Update(ctx, t.SystemID, func(r *model.MachineRecord) {
		r.Hold.MarkedFor, r.Hold.Allocation, r.Hold.Member = r.Hold.Allocation, name, model.Member{}
	})
	return err
}
