package handlers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:   api.KindResume,
			Fields: []string{"intent", "machine", "gate"},
			Check: func(r *api.Request) *api.Error {
				return cmp.Or(request.Required("intent", r.Intent != ""), request.Required("machine", r.Machine != nil))
			},
			Selectors: func(api.Request) []string { return []string{"gate"} },
		},
		Timeout:  func(t config.Timeouts) api.Duration { return t.Renew },
		Senders:  AnyCaller,
		Relieves: true,
		New: func(p Parts) engine.Handler {
			h := &resumeHandler{store: p.Store, fleet: p.Fleet, engine: p.Engine}
			return engine.Handler{Prompt: true, Claim: h.claimResume}
		},
	})
}

type resumeHandler struct {
	store  *store.Store
	fleet  *fleet.Fleet
	engine *engine.Engine
}

func (h *resumeHandler) claimResume(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	target, err := h.store.FindIntent(ctx, r.Intent)
	switch {
	case err != nil:
		return ownership.Outcome(err)
	case target == nil:
		return engine.Refuse(api.CodeNotFound, "see: maas-agent get intents", "there is no intent %s", r.Intent)
	case c.Intent.Caller != "" && target.Caller != c.Intent.Caller:
		return engine.Refuse(api.CodeForbidden, "a caller may resume only its own intents", "intent %s is not caller %s's", r.Intent, c.Intent.Caller)
	case slices.Contains(slices.Collect(maps.Values(target.Resumed)), r.ID):
		return engine.Done() // After a crash it must not open the next gate too.
	case target.Outcome != "":
		return engine.Refuse(api.CodeWrongState, "apply again to go on", "intent %s is over: %s", r.Intent, target.Outcome)
	}
	keys := h.fleet.KeysOf(ctx, r.Machine, nil)
	record, err := h.fleet.Match(keys)
	if err != nil {
		return ownership.Outcome(err)
	}
	tasks := h.store.TasksOf(target)
	at := slices.IndexFunc(tasks, func(task *model.Task) bool { return record != nil && task.SystemID == record.SystemID })
	if at < 0 {
		return engine.Refuse(api.CodeNotFound, "see: maas-agent get intents "+r.Intent, "intent %s has no machine with %s", r.Intent, keys)
	}
	task := tasks[at]
	key := model.GateKey(task.Index, cmp.Or(r.Gate, task.Gate))
	switch {
	case target.Resumed[key] != "":
		return engine.Done()
	case task.Gate == "" || cmp.Or(r.Gate, task.Gate) != task.Gate:
		return engine.Refuse(api.CodeWrongState, "send it when the intent's waiting event names the machine",
			"%s is at step %s, and does not wait at %s", record.Hostname, task.Public().Step, cmp.Or(r.Gate, "a gate"))
	case c.Plan != nil:
		c.Plan.Message = fmt.Sprintf("%s would go on from its %s gate", record.Hostname, task.Gate)
	}
	c.Commit = func(ctx context.Context) error {
		_, err := h.store.UpdateIntent(ctx, r.Intent, func(target *model.Intent) {
			resumed := map[string]string{key: r.ID}
			maps.Copy(resumed, target.Resumed)
			target.Resumed = resumed
		})
		h.engine.Signal(engine.TaskSignal(task.ID()))
		return err
	}
	return engine.Done()
}
