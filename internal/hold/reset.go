package hold

import (
	"context"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Reset takes a member whose deployment has failed back to Ready, from where alone MAAS deploys it again.
// It stays in its allocation and keeps its settings.
func (k *Keeper) Reset(ctx context.Context, t *engine.Task) engine.Result {
	record := k.Store.Machines.Get(t.SystemID)
	if t.Undoing && (!record.Held() || record.Status == model.StatusFailedDeployment && !record.Hold.Releasing) {
		t.Redeploy = false // There is nothing to finish.
		return engine.Skip()
	}
	if !record.Held() || !record.Hold.Owned || !record.Hold.Releasing && record.Status == model.StatusAllocated {
		return engine.Skip()
	}
	if result := k.Release(ctx, t, api.Erasing{}, "released to be deployed again"); !result.Passed() {
		return result
	}
	_, err := k.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold = r.Hold.Reservation() })
	return Outcome(err)
}
