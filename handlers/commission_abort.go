package handlers

import (
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

// abort stops commissioning that the intent began.
func (h *commissionHandler) abort(ctx context.Context, t *engine.Task) engine.Result {
	if state := engine.State[commissionState](t); t.Phase != phaseCommissioning && state.Asked == t.SystemID {
		// The call had no clear answer.
		if record, err := h.fleet.Fresh(ctx, t.SystemID); err != nil {
			return ownership.Outcome(err)
		} else if record != nil && record.CommissioningID != state.PreviousRun && commissioning(record) {
			t.Phase = phaseCommissioning
		}
	}
	if t.Phase != phaseCommissioning {
		if halfWay, _ := h.halfWay(ctx, h.store.Machines.Get(t.SystemID)); halfWay { // A note is not worth another try.
			t.Note("it is left Broken, on its way from Failed testing; the next commission intent goes on from there")
		}
		return engine.Skip()
	}
	record, err := h.fleet.Fresh(ctx, t.SystemID)
	// After a long stop, it may be another user's commissioning or tests.
	if err != nil || record == nil || !commissioning(record) || !h.fleet.OwnUser(record.Owner) {
		return outcome(t.Try.Accepted(), err)
	}
	// An abort leaves a machine that is Testing its owner until the power is off.
	if patience := t.Try.SentAt.Add(powerPatience); t.Try.Accepted() && time.Now().Before(patience) {
		return engine.Wait("waiting for MAAS to abort the tests").Until(patience)
	} else if t.Try.Accepted() {
		return engine.Done()
	}
	// The default time-out gets here only after an outage.
	if t.Intent.Request.Timeout == 0 && model.Deref(t.Error).Code == api.CodeTimeout {
		t.Note("commissioning goes on, since its scripts are still running")
		return engine.Done()
	}
	if _, err := h.owner.Explain(ctx, t, t.SystemID); err != nil {
		return ownership.Outcome(err)
	}
	if err = h.owner.Abort(ctx, t, record); err == nil && record.Status == model.StatusTesting {
		return engine.Again()
	}
	if err != nil && !stopLater(err) {
		t.Note("commissioning goes on, since MAAS did not abort it: %v", err)
		return engine.Done()
	}
	return ownership.Outcome(err)
}

// stopLater reports whether an abort or a power-off is worth another try. What MAAS or the BMC has refused is not.
func stopLater(err error) bool {
	return maas.IsUnreachable(err) || maas.IsUncertain(err) || maas.IsPowerBusy(err) || maas.IsUnsent(err) && ownership.Outcome(err).Retries()
}
