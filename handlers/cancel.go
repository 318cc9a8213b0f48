package handlers

import (
	"context"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:   api.KindCancel,
			Fields: []string{"intent"},
			Check: func(r *api.Request) *api.Error {
				if r.Intent != "" && r.Intent == r.ID {
					return request.Invalid("intent", "give the cancel an id of its own", "is the id of this cancel itself")
				}
				return request.Required("intent", r.Intent != "")
			},
		},
		Timeout:  func(t config.Timeouts) api.Duration { return t.Erase },
		Senders:  AnyCaller,
		Relieves: true,
		New:      func(p Parts) engine.Handler { return newCancelHandler(p).handler() },
	})
}

type cancelHandler struct {
	store  *store.Store
	engine *engine.Engine
}

func newCancelHandler(p Parts) *cancelHandler {
	return &cancelHandler{store: p.Store, engine: p.Engine}
}

func (h *cancelHandler) handler() engine.Handler {
	return engine.Handler{Prompt: true, Claim: h.claimCancel, Settle: h.awaitCancelled}
}

func (h *cancelHandler) claimCancel(ctx context.Context, c *engine.Claim) engine.Result {
	id := c.Intent.Request.Intent
	target, err := h.store.FindIntent(ctx, id)
	switch {
	case err != nil:
		return ownership.Outcome(err)
	case target == nil || target.Open() && target.Arrival > c.Intent.Arrival:
		return engine.Refuse(api.CodeNotFound, "see: maas-agent get intents", "there is no intent %s", id)
	case c.Intent.Caller != "" && target.Caller != c.Intent.Caller:
		return engine.Refuse(api.CodeForbidden, "a caller may cancel only its own intents", "intent %s is not caller %s's", id, c.Intent.Caller)
	}
	if c.Plan != nil && target.Open() {
		c.Plan.Message = "intent " + id + " would stop, and give back the machines that it has allocated"
	}
	c.Commit = func(ctx context.Context) error { return h.engine.Stop(ctx, id, api.StateCancelled, nil) }
	return engine.Done()
}

func (h *cancelHandler) awaitCancelled(_ context.Context, c *engine.Claim) engine.Result {
	id := c.Intent.Request.Intent
	c.Watch(engine.IntentSignal(id))
	if target := h.store.Intents.Get(id); target != nil && target.Open() && !c.Intent.Undoing() {
		return engine.Wait("waiting for intent %s to clean up", id)
	}
	return engine.Done()
}
