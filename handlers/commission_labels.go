package handlers

import (
	"context"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/request"
)

// keepLabels leaves the intent's labels, such as an inventory's rack, on the machine's record, unless it is another server.
func (h *commissionHandler) keepLabels(ctx context.Context, t *engine.Task, record *model.MachineRecord) (*model.MachineRecord, error) {
	labels := t.Intent.Request.Labels
	if len(labels) > 0 && otherServer(h.keysOf(ctx, t.Intent), record) == nil {
		return h.owner.Update(ctx, record.SystemID, func(record *model.MachineRecord) { record.AddLabels(labels, request.MaxLabels) })
	}
	return record, nil
}

// withLabels is the record as keepLabels would leave it, for a plan.
func withLabels(record model.MachineRecord, intent *model.Intent) *model.MachineRecord {
	record.AddLabels(intent.Request.Labels, request.MaxLabels)
	record.Refresh()
	return &record
}
