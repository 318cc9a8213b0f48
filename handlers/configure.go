package handlers

import (
	"cmp"
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/policies"
)

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:   api.KindConfigure,
			Fields: []string{"machine", "allocation", "set"},
			Check: func(r *api.Request) *api.Error {
				return cmp.Or(request.NeedsOneTarget(r), request.Required("set", r.Set != nil))
			},
			Selectors: targetSelectors,
		},
		Timeout: func(t config.Timeouts) api.Duration { return t.Configure },
		New:     func(p Parts) engine.Handler { return newConfigureHandler(p).handler() },
	})
}

type configureHandler struct {
	store       *store.Store
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
	drafter     *planner.Drafter
	policies    func() *policies.List
}

func newConfigureHandler(p Parts) *configureHandler {
	return &configureHandler{
		store: p.Store, owner: p.Owner, allocations: p.Allocations, targets: p.Targets,
		drafter: p.Drafter, policies: p.Policies,
	}
}

func (h *configureHandler) handler() engine.Handler {
	return engine.Handler{
		Claim:  h.claimConfigure,
		Steps:  []engine.Step{{Name: "configure", Run: h.configure}},
		Undo:   []engine.Step{{Name: "revert", Run: h.owner.Revert}},
		Settle: h.allocations.Settle,
	}
}

func (h *configureHandler) claimConfigure(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	begin := h.targets.Begin
	if c.Intent.Trigger != "" {
		begin = h.targets.NeedMAAS // Earlier intents for the machine may be waiting for this one.
	}
	if result := begin(c); !result.Passed() {
		return result
	}
	records, result := h.targets.All(ctx, c)
	if !result.Passed() {
		return result
	}
	if r.Machine == nil {
		var err error
		if records, err = h.targets.Reread(ctx, records); err != nil {
			return ownership.Outcome(err)
		}
	}
	var drafts []*planner.Draft
	for _, record := range records {
		if result := h.configurable(c, record); !result.Passed() {
			return result
		}
		d := planner.Amend(record, r.Set)
		if trigger := c.Intent.Trigger; trigger != "" {
			h.drafter.ApplyPolicies(policies.Trigger(trigger), c.Intent, d, api.Set{})
		}
		d.Steps = []string{"configure"}
		drafts = append(drafts, d)
	}
	if err := h.drafter.Render(ctx, c.Intent, h.drafter.Locked, drafts...); err != nil {
		return ownership.Outcome(err)
	}
	if lost := h.allocations.CheckWhole(r.Allocation); lost != nil && len(drafts) > 0 {
		drafts[0].Task.Note("%s", lost.Message)
	}
	return planner.Propose(c, drafts...)
}

// configurable waits for a machine that is being commissioned, which would undo the changes, and then for its ready policies.
func (h *configureHandler) configurable(c *engine.Claim, record *model.MachineRecord) engine.Result {
	if record.Held() && c.Intent.Trigger != "" {
		return engine.Refuse(api.CodeWrongState, "", "%s has joined allocation %s since the policy fired", record.Hostname, record.Hold.Allocation)
	} else if record.Held() {
		return engine.Done()
	}
	if h.aboutToCommission(c.Intent, record) {
		c.Watch(engine.MachineSignal(record.SystemID))
		return engine.Wait("waiting for a policy to commission %s", record.Hostname).Until(time.Now().Add(time.Minute))
	}
	if commissioning(record) || record.Due.Trigger == model.TriggerReady && c.Intent.Trigger == "" {
		if c.Watch(engine.MachineSignal(record.SystemID)); h.store.Machines.Get(record.SystemID) != record {
			return engine.Again()
		}
		return engine.Wait("waiting for %s to finish commissioning", record.Hostname)
	}
	if refusal := ownership.MayChange(c.Intent, record); refusal != nil {
		return engine.Fail(refusal)
	}
	return engine.Done()
}

// aboutToCommission reports whether a discovered policy is about to take up the machine.
func (h *configureHandler) aboutToCommission(intent *model.Intent, record *model.MachineRecord) bool {
	return record.Status == model.StatusNew && intent.Trigger == "" && !record.Expected &&
		h.policies().Decide(policies.Discovered, rule.Facts{Machine: record.Public()}).Commission != nil
}

func commissioning(record *model.MachineRecord) bool {
	return record.Status == model.StatusCommissioning || record.Status == model.StatusTesting
}

func (h *configureHandler) configure(ctx context.Context, t *engine.Task) engine.Result {
	if t.Allocation != "" {
		if _, err := h.owner.Confirm(ctx, t); err != nil {
			return ownership.Outcome(err)
		}
	}
	_, err := h.owner.Configure(ctx, t)
	return ownership.Outcome(err)
}
