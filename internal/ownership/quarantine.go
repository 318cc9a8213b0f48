package ownership

import (
	"context"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Quarantine keeps a machine from being chosen, and records why.
func (m *Manager) Quarantine(ctx context.Context, t *engine.Task, record *model.MachineRecord, why string) error {
	id := record.SystemID
	if !record.Quarantined() {
		if err := m.Send(ctx, t, id, func() (*model.Machine, error) { return nil, m.maas.Tag(ctx, id, model.QuarantineTag) }); err != nil {
			return err
		}
	}
	_, err := m.store.UpdateMachine(ctx, id, func(record *model.MachineRecord) string {
		if record.Quarantine == why {
			return ""
		}
		record.SetQuarantine(t.Intent, why)
		return "quarantined"
	})
	return err
}

// LiftQuarantine lets a machine be chosen again.
func (m *Manager) LiftQuarantine(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	id := record.SystemID
	if !record.Quarantined() {
		return nil
	}
	if err := m.Send(ctx, t, id, func() (*model.Machine, error) { return nil, m.maas.Untag(ctx, id, model.QuarantineTag) }); err != nil {
		return err
	}
	return m.fleet.Read(ctx, id)
}
