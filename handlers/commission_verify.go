package handlers

import (
	"context"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/policies"
)

// verify checks the hardware, and works out the settings now that it is known.
func (h *commissionHandler) verify(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.owner.Known(ctx, t.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	// The intent applies the ready policies itself, under its own settings.
	if t.Phase != phaseNotCommissioned || record.Due.Trigger == model.TriggerReady {
		record, err = h.owner.Update(ctx, t.SystemID, func(record *model.MachineRecord) { record.Due, record.Unsettled = model.Due{}, true })
		if err != nil {
			return ownership.Outcome(err)
		}
	}
	if record, err = h.keepLabels(ctx, t, record); err != nil {
		return ownership.Outcome(err)
	}
	if err := h.checkHardware(ctx, t, record); err != nil {
		return ownership.Outcome(err)
	}
	d := &planner.Draft{Record: record}
	if err := h.draftReady(ctx, t.Intent, d, t.Barred); err != nil {
		return ownership.Outcome(err)
	}
	if !planner.Assign(t, d) {
		return engine.Again()
	}
	return engine.Done()
}

func (h *commissionHandler) applySettings(ctx context.Context, t *engine.Task) engine.Result {
	worked, err := h.owner.Configure(ctx, t)
	if err == nil {
		_, err = h.owner.Update(ctx, t.SystemID, func(record *model.MachineRecord) { record.Unsettled = false })
	}
	return outcome(worked, err)
}

func (h *commissionHandler) draftReady(ctx context.Context, intent *model.Intent, d *planner.Draft, barred func(string) bool) error {
	r, record := intent.Request, d.Record
	ref := model.Deref(r.Machine)
	d.Task.SystemID, d.Set = record.SystemID, model.Deref(r.Set)
	if record.Unsettled || record.Due.Trigger == model.TriggerReady {
		h.drafter.ApplyPolicies(policies.Ready, intent, d, d.Set)
	}
	if d.Set.Hostname == "" && ref.Hostname != "" && fleet.HostnameToken(ref.Hostname) != fleet.HostnameToken(record.Hostname) {
		d.Task.Note("machine.hostname only looks for a machine; set.hostname would give it that name")
	}
	if name := record.LastingName(); d.Set.Hostname == "" && name != record.Hostname {
		d.Set.Hostname = name
	}
	return h.drafter.Render(ctx, intent, barred, d)
}
