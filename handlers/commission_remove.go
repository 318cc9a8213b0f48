package handlers

import (
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

// removePlaceholder deletes the placeholder of a server that has a record of its own.
func (h *commissionHandler) removePlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	p := placeholderOf(t)
	if err := h.locatePlaceholder(ctx, t); err != nil {
		return ownership.Outcome(err)
	}
	// Until it is deleted, the placeholder's name makes MAAS refuse a create that comes late. None is as late as a server's boot.
	if settled := p.AskedAt.Add(h.lateWrite); (p.SystemID == "" || t.Undoing() && p.SystemID != t.SystemID) && time.Now().Before(settled) {
		return engine.Wait("a create call got no answer, and MAAS may yet act on it").Until(settled)
	}
	if p.SystemID == "" || p.SystemID == t.SystemID {
		return engine.Skip()
	}
	record, err := h.fleet.Fresh(ctx, p.SystemID)
	if err != nil || record == nil {
		return outcome(t.Try.Rounds > 0, err)
	}
	// The machine that was found by another key may be a different server from the one that this record has booted.
	if own := h.store.Machines.Get(t.SystemID); own != nil && (own.Power == nil || model.Deref(record.Power).Fits(*own.Power) == model.FitNo) {
		if _, err := h.lookAgain(ctx, t); err != nil {
			return ownership.Outcome(err)
		}
	}
	if takenOver(t, record) || record.Hostname != p.Hostname {
		t.Note("%s (%s) is kept: it was made as a placeholder, but is in use as a record of its own", record.Hostname, record.SystemID)
		return engine.Skip()
	}
	t.Try.Rounds++
	if err := t.Save(ctx); err != nil {
		return ownership.Outcome(err)
	}
	return ownership.Outcome(h.fleet.Delete(ctx, p.SystemID))
}

// withdrawPlaceholder cleans up after an intent that stopped early. A server that
// the agent has powered on and that has not enlisted is powered off again.
func (h *commissionHandler) withdrawPlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	p := placeholderOf(t)
	if err := h.locatePlaceholder(ctx, t); err != nil {
		return ownership.Outcome(err)
	}
	if p.SystemID == "" || t.SystemID != "" {
		return h.removePlaceholder(ctx, t)
	}
	if twin, err := h.latestTwin(ctx, t, t.Intent.DecidedAt); ownership.Outcome(err).Retries() {
		return ownership.Outcome(err)
	} else if twin != nil || err != nil {
		return h.removePlaceholder(ctx, t)
	}
	record, err := h.lookAgain(ctx, t)
	switch {
	case err != nil || record == nil:
		return ownership.Outcome(err)
	case p.Taken:
		t.SystemID = p.SystemID
		return ownership.Outcome(h.expect(ctx, t.SystemID))
	case !h.recognisable(ctx, t, record):
		// It may have enlisted unrecognised, and be in someone's use.
	case commissioning(record):
		err = h.owner.Abort(ctx, t, record)
	case t.Phase == phaseCommissioning && record.PowerState == "on" && !t.Try.Accepted():
		err = h.owner.PowerOff(ctx, t, record)
	}
	if stopLater(err) || ctx.Err() != nil {
		return ownership.Outcome(err)
	} else if err != nil {
		t.Note("the server may still be running: %v", err)
	}
	return h.removePlaceholder(ctx, t)
}

// rename takes the placeholder's name off a record that has become a real one.
func (h *commissionHandler) rename(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.fleet.Known(ctx, t.SystemID)
	if err != nil || record == nil || record.LastingName() == record.Hostname {
		return outcome(false, err)
	}
	t.Set = api.Set{Hostname: record.LastingName()}
	return outcome(h.owner.Configure(ctx, t))
}
