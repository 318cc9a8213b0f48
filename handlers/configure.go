package handlers

import (
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/policies"
)

func (h *handlers) configureHandler() engine.Handler {
	return engine.Handler{
		Claim:  h.claimConfigure,
		Steps:  []engine.Step{{Name: "configure", Run: h.configure}},
		Undo:   []engine.Step{{Name: "revert", Run: h.Revert}},
		Settle: h.settle,
	}
}

func (h *handlers) claimConfigure(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	begin := h.begin
	if c.Intent.Trigger != "" {
		begin = h.needMAAS // Earlier intents for the machine may be waiting for this one.
	}
	if result := begin(c); !result.Passed() {
		return result
	}
	records, result := h.targets(ctx, c)
	if !result.Passed() {
		return result
	}
	if r.Machine == nil {
		var err error
		if records, err = h.reread(ctx, records); err != nil {
			return hold.Outcome(err)
		}
	}
	var drafts []*draft
	for _, record := range records {
		if result := h.configurable(c, record); !result.Passed() {
			return result
		}
		d := amend(record, r.Set)
		if trigger := c.Intent.Trigger; trigger != "" {
			h.decide(policies.Trigger(trigger), c.Intent, d, api.Set{})
		}
		d.steps = []string{"configure"}
		drafts = append(drafts, d)
	}
	if err := h.shape(ctx, c.Intent, h.reserved, drafts...); err != nil {
		return hold.Outcome(err)
	}
	return propose(c, drafts...)
}

// configurable waits for a machine that is being commissioned, which would undo the changes, and then for its ready policies.
func (h *handlers) configurable(c *engine.Claim, record *model.MachineRecord) engine.Result {
	if record.Held() && c.Intent.Trigger != "" {
		return refuse(api.CodeWrongState, "", "%s has joined allocation %s since the policy fired", record.Hostname, record.Hold.Allocation)
	} else if record.Held() {
		return engine.Done()
	}
	if h.aboutToCommission(c.Intent, record) {
		c.Watch(engine.MachineSignal(record.SystemID))
		return engine.Wait("waiting for a policy to commission %s", record.Hostname).Until(time.Now().Add(time.Minute))
	}
	if commissioning(record) || record.Due.Trigger == model.TriggerReady && c.Intent.Trigger == "" {
		if c.Watch(engine.MachineSignal(record.SystemID)); h.Store.Machines.Get(record.SystemID) != record {
			return again()
		}
		return engine.Wait("waiting for %s to finish commissioning", record.Hostname)
	}
	if refusal := hold.MayChange(c.Intent, record); refusal != nil {
		return engine.Fail(refusal)
	}
	return engine.Done()
}

// aboutToCommission reports whether a discovered policy is about to take up the machine.
func (h *handlers) aboutToCommission(intent *model.Intent, record *model.MachineRecord) bool {
	return record.Status == model.StatusNew && intent.Trigger == "" && !record.Expected &&
		h.policies().Decide(policies.Discovered, rule.Facts{Machine: record.Public()}).Commission != nil
}

func commissioning(record *model.MachineRecord) bool {
	return record.Status == model.StatusCommissioning || record.Status == model.StatusTesting
}

func (h *handlers) configure(ctx context.Context, t *engine.Task) engine.Result {
	if t.Allocation != "" {
		if _, err := h.Confirm(ctx, t); err != nil {
			return hold.Outcome(err)
		}
	}
	_, err := h.Configure(ctx, t)
	return hold.Outcome(err)
}
