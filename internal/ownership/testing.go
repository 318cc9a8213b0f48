package ownership

import (
	"context"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Test starts the tests of r on a machine that has just been read, which reboots it.
// From Failed testing a pass would make a machine nobody's with its system still on it, so that is refused.
func (m *Manager) Test(ctx context.Context, t *engine.Task, record *model.MachineRecord, r api.Request) error {
	if record.Status == model.StatusFailedTesting && (record.HasSystem() || record.Held()) {
		return model.Errorf(api.CodeWrongState, "%s is %s, and a pass would take it from its owner", record.Hostname, record.Status)
	}
	if record.HasSystem() || record.Status == model.StatusAllocated {
		if err := m.mayStop(ctx, t, record, false); err != nil {
			return err
		}
	}
	return m.sendStop(ctx, t, record.SystemID, func() (*model.Machine, error) {
		return m.maas.Test(ctx, record.SystemID, r.Scripts, r.ScriptParameters)
	})
}

// LeaveFailedTesting makes a machine that has just been read Deployed again, or Ready if it has no system.
// MAAS releases nothing from Failed testing.
func (m *Manager) LeaveFailedTesting(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	// This way to Ready keeps the annotations, and the mark would make its next deployment look like the agent's.
	if !record.HasSystem() && len(record.Annotations) > 0 && m.MayAnnotate(record) {
		cleared := map[string]string{}
		for key := range record.Annotations {
			cleared[key] = ""
		}
		err := m.fleet.Write(ctx, record.SystemID, func() (*model.Machine, error) { return m.maas.Annotate(ctx, record.SystemID, cleared) })
		if err != nil {
			return err
		}
	}
	return m.Send(ctx, t, record.SystemID, func() (*model.Machine, error) {
		return m.maas.OverrideFailedTesting(ctx, record.SystemID, "for intent "+t.Intent.ID())
	})
}

// QuarantineUntilPassed quarantines a machine until the scripts have passed on it. A quarantine for another reason stays as it is.
func (m *Manager) QuarantineUntilPassed(ctx context.Context, t *engine.Task, record *model.MachineRecord, scripts []string, why string) error {
	id := record.SystemID
	if record.Quarantined() && record.FailedTests == nil {
		return nil
	}
	if record.Quarantined() {
		scripts = model.With(record.FailedTests, scripts...)
	}
	// The cause is stored before the tag, so that a restart knows the tag for its own.
	_, err := m.Update(ctx, id, func(r *model.MachineRecord) { r.FailedTests, r.Mismatch, r.LastFailure = scripts, "", model.Failure{} })
	if err == nil && !record.Quarantined() {
		err = m.sendNow(ctx, t, id, func() (*model.Machine, error) { return nil, m.maas.Tag(ctx, id, model.QuarantineTag) })
	}
	if err != nil {
		return err
	}
	_, err = m.store.UpdateMachine(ctx, id, func(r *model.MachineRecord) string {
		if r.Quarantine == why {
			return ""
		}
		r.SetQuarantine(t.Intent, why)
		r.FailedTests = scripts
		return "quarantined"
	})
	return err
}

// NotePassed lifts a quarantine once all the scripts that caused it have passed.
func (m *Manager) NotePassed(ctx context.Context, t *engine.Task, record *model.MachineRecord, scripts []string) (left []string, err error) {
	if !record.Quarantined() || record.FailedTests == nil {
		return nil, nil
	}
	if left = model.Without(record.FailedTests, scripts...); len(left) == 0 {
		return nil, m.LiftQuarantine(ctx, t, record)
	}
	_, err = m.Update(ctx, record.SystemID, func(r *model.MachineRecord) { r.FailedTests = left })
	return left, err
}
