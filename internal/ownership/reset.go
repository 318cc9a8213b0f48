package ownership

import (
	"context"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Reset takes a member whose deployment has failed back to Ready, from where alone MAAS deploys it again.
// It stays in its allocation and keeps its settings.
func (m *Manager) Reset(ctx context.Context, t *engine.Task) engine.Result {
	record := m.store.Machines.Get(t.SystemID)
	if !record.Held() || !record.Hold.Owned() || !record.Hold.Releasing() && record.Status == model.StatusAllocated {
		return engine.Skip()
	}
	if result := m.Release(ctx, t, ReleaseOptions{Comment: "released to be deployed again", KeepSettings: true}); !result.Passed() {
		return result
	}
	_, err := m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold = r.Hold.Reservation() })
	return Outcome(err)
}
