package handlers

import (
	"context"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/policies"
)

// verify checks the hardware, and works out the settings now that it is known.
func (h *handlers) verify(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.Known(ctx, t.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	// The intent applies the ready policies itself, under its own settings.
	if t.Phase != phaseNotCommissioned || record.Due.Trigger == model.TriggerReady {
		record, err = h.Update(ctx, t.SystemID, func(record *model.MachineRecord) { record.Due, record.Unsettled = model.Due{}, true })
		if err != nil {
			return hold.Outcome(err)
		}
	}
	if err := h.checkHardware(ctx, t, record); err != nil {
		return hold.Outcome(err)
	}
	d := &draft{record: record}
	if err := h.draftReady(ctx, t.Intent, d, t.Barred); err != nil {
		return hold.Outcome(err)
	}
	if !adopt(t, d) {
		return again()
	}
	return engine.Done()
}

func (h *handlers) applySettings(ctx context.Context, t *engine.Task) engine.Result {
	worked, err := h.Configure(ctx, t)
	if err == nil {
		_, err = h.Update(ctx, t.SystemID, func(record *model.MachineRecord) { record.Unsettled = false })
	}
	return outcome(worked, err)
}

func (h *handlers) draftReady(ctx context.Context, intent *model.Intent, d *draft, barred func(string) bool) error {
	r, record := intent.Request, d.record
	ref := deref(r.Machine)
	d.task.SystemID, d.set = record.SystemID, deref(r.Set)
	if record.Unsettled || record.Due.Trigger == model.TriggerReady {
		h.decide(policies.Ready, intent, d, d.set)
	}
	if d.set.Hostname == "" && ref.Hostname != "" && fleet.HostnameToken(ref.Hostname) != fleet.HostnameToken(record.Hostname) {
		d.task.Note("machine.hostname only looks for a machine; set.hostname would give it that name")
	}
	if name := lastingName(record); d.set.Hostname == "" && name != record.Hostname {
		d.set.Hostname = name
	}
	return h.shape(ctx, intent, barred, d)
}
