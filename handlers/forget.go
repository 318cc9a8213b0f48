package handlers

import (
	"context"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

const phaseUnmarking model.TaskPhase = "unmarking"

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:      api.KindForget,
			Fields:    []string{"allocation", "machine"},
			Check:     request.NeedsTarget,
			Selectors: func(r api.Request) []string { return append(targetSelectors(r), "allocation") },
		},
		Timeout: func(t config.Timeouts) api.Duration { return t.Configure },
		Senders: NoCaller,
		New: func(p Parts) engine.Handler {
			h := &forgetHandler{store: p.Store, owner: p.Owner, allocations: p.Allocations, targets: p.Targets}
			step := engine.Step{Name: "forget", Run: h.forget}
			// One that may have lost its mark is past keeping.
			begun := func(t *engine.Task) bool { return t.Phase == phaseUnmarking }
			return engine.Handler{Claim: h.claimForget, Steps: []engine.Step{step}, Undo: engine.When(begun, step), Settle: p.Allocations.SettleStamped}
		},
	})
}

type forgetHandler struct {
	store       *store.Store
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
}

func (h *forgetHandler) claimForget(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if result := h.targets.Begin(c); !result.Passed() {
		return result
	}
	if h.allocations.DoWithout(c, h.store.Allocations.Get(r.Allocation)) {
		return engine.Done()
	}
	records, result := h.targets.All(ctx, c)
	if !result.Passed() {
		return result
	}
	records, err := h.targets.Reread(ctx, records)
	if err != nil {
		return ownership.Outcome(err)
	}
	var drafts []*planner.Draft
	for _, record := range records {
		switch {
		case !record.Held():
			return engine.Refuse(api.CodeWrongState, "nothing needs doing", "the agent does not hold %s", record.Hostname)
		case record.Locked && record.Marked:
			return engine.Fail(ownership.Locked(record)) // It would keep the mark.
		}
		drafts = append(drafts, &planner.Draft{Task: planner.TaskFor(record), Record: record, Steps: []string{"forget"}})
	}
	if r.Machine == nil {
		c.Commit = func(ctx context.Context) error { return h.allocations.Undeclare(ctx, r.Allocation) }
	}
	return planner.Propose(c, drafts...)
}

func (h *forgetHandler) forget(ctx context.Context, t *engine.Task) engine.Result {
	t.Phase = phaseUnmarking
	return ownership.Outcome(h.owner.Forget(ctx, t))
}
