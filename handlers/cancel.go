package handlers

import (
	"context"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
)

func (h *handlers) cancelHandler() engine.Handler {
	return engine.Handler{Prompt: true, Claim: h.claimCancel, Settle: h.awaitCancelled}
}

func (h *handlers) claimCancel(ctx context.Context, c *engine.Claim) engine.Result {
	id := c.Intent.Request.Intent
	target, err := h.Store.FindIntent(ctx, id)
	switch {
	case err != nil:
		return hold.Outcome(err)
	case target == nil || target.Open() && target.Arrival > c.Intent.Arrival:
		return refuse(api.CodeNotFound, "see: maas-agent get intents", "there is no intent %s", id)
	case c.Intent.Caller != "" && target.Caller != c.Intent.Caller:
		return refuse(api.CodeForbidden, "a caller may cancel only its own intents", "intent %s is not caller %s's", id, c.Intent.Caller)
	}
	if c.Plan != nil && target.Open() {
		c.Plan.Message = "intent " + id + " would stop, and give back the machines that it has allocated"
	}
	c.Commit = func(ctx context.Context) error { return h.Engine.Stop(ctx, id, api.StateCancelled, nil) }
	return engine.Done()
}

func (h *handlers) awaitCancelled(_ context.Context, c *engine.Claim) engine.Result {
	id := c.Intent.Request.Intent
	c.Watch(engine.IntentSignal(id))
	if target := h.Store.Intents.Get(id); target != nil && target.Open() && !c.Intent.Undoing() {
		return engine.Wait("waiting for intent %s to clean up", id)
	}
	return engine.Done()
}
