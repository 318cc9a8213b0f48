package handlers

import (
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// removePlaceholder deletes the placeholder of a server that has a record of its own.
func (h *handlers) removePlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	p := placeholderOf(t)
	if err := h.locatePlaceholder(ctx, t); err != nil {
		return hold.Outcome(err)
	}
	// Until it is deleted, the placeholder's name makes MAAS refuse a create that comes late. None is as late as a server's boot.
	if settled := p.AskedAt.Add(h.Grace); (p.SystemID == "" || t.Undoing() && p.SystemID != t.SystemID) && time.Now().Before(settled) {
		return engine.Wait("a create call got no answer, and MAAS may yet act on it").Until(settled)
	}
	if p.SystemID == "" || p.SystemID == t.SystemID {
		return engine.Skip()
	}
	record, err := h.Fleet.Fresh(ctx, p.SystemID)
	if err != nil || record == nil {
		return outcome(t.Try.Rounds > 0, err)
	}
	// The machine that was found by another key may be a different server from the one that this record has booted.
	if own := h.Store.Machines.Get(t.SystemID); own != nil && (own.Power == nil || deref(record.Power).Fits(*own.Power) == model.FitNo) {
		if _, err := h.lookAgain(ctx, t); err != nil {
			return hold.Outcome(err)
		}
	}
	if takenOver(t, record) || record.Hostname != p.Hostname {
		t.Note("%s (%s) is kept: it was made as a placeholder, but is in use as a record of its own", record.Hostname, record.SystemID)
		return engine.Skip()
	}
	t.Try.Rounds++
	if err := t.Save(ctx); err != nil {
		return hold.Outcome(err)
	}
	return hold.Outcome(h.Fleet.Delete(ctx, p.SystemID))
}

// withdrawPlaceholder cleans up after an intent that stopped early. A server that
// the agent has powered on and that has not enlisted is powered off again.
func (h *handlers) withdrawPlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	p := placeholderOf(t)
	if err := h.locatePlaceholder(ctx, t); err != nil {
		return hold.Outcome(err)
	}
	if p.SystemID == "" || t.SystemID != "" {
		return h.removePlaceholder(ctx, t)
	}
	if twin, err := h.latestTwin(ctx, t, t.Intent.DecidedAt); hold.Outcome(err).Retries() {
		return hold.Outcome(err)
	} else if twin != nil || err != nil {
		return h.removePlaceholder(ctx, t)
	}
	record, err := h.lookAgain(ctx, t)
	switch {
	case err != nil || record == nil:
		return hold.Outcome(err)
	case p.Taken:
		t.SystemID = p.SystemID
		return hold.Outcome(h.expect(ctx, t.SystemID))
	case !h.recognisable(ctx, t, record):
		// It may have enlisted unrecognised, and be in someone's use.
	case commissioning(record):
		err = h.Abort(ctx, t, record)
	case t.Phase == phaseCommissioning && record.PowerState == "on" && !t.Try.Accepted():
		err = h.PowerOff(ctx, t, record)
	}
	if maas.IsUnreachable(err) || maas.IsPowerBusy(err) || ctx.Err() != nil {
		return hold.Outcome(err)
	} else if err != nil {
		t.Note("the server may still be running: %v", err)
	}
	return h.removePlaceholder(ctx, t)
}

// rename takes the placeholder's name off a record that has become a real one.
func (h *handlers) rename(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.Fleet.Known(ctx, t.SystemID)
	if err != nil || record == nil || lastingName(record) == record.Hostname {
		return outcome(false, err)
	}
	t.Set = api.Set{Hostname: lastingName(record)}
	return outcome(h.Configure(ctx, t))
}
