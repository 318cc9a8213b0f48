package handlers

import (
	"cmp"
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
)

func fillsStock(t *engine.Task) bool {
	return slices.Contains(deploymentFor(t).Options, planner.OptionStock)
}

func checkStock(r *api.Request) *api.Error {
	if r.Stock == nil {
		return nil
	}
	if field := request.FirstGiven(r, "members", "adopt", "ttl", "repair", "install_kvm", "install_rackd", "register_vmhost"); field != "" {
		return request.Invalid(field, "", "cannot be given with stock")
	}
	if model.Deref(r.Protect) {
		return request.Invalid("protect", "a deploy with from can protect the machines that it takes", "cannot be given with stock")
	}
	return nil
}

// claimRefill adds one member to a stock, as its spec would. The others are not looked at, so that it costs MAAS little.
func (h *applyHandler) claimRefill(ctx context.Context, c *engine.Claim) engine.Result {
	if result := h.targets.NeedMAAS(c); !result.Passed() {
		return result
	}
	stock := h.store.Allocations.Get(c.Allocation)
	if !stock.IsStock() {
		return engine.Done()
	}
	member := planner.Wanted(c.Intent)[0]
	member.Index, member.Source = h.chooser.FreeIndex(stock.Name), stock.SpecIntent
	comparer := h.drafter.Comparer(h.maas, h.owner, c.Intent)
	added, result := h.add(ctx, c, comparer, []model.Member{member}, nil)
	if !result.Passed() {
		return result
	}
	added[0].Deployment.Source = stock.SpecIntent
	if err := h.drafter.CheckInstall(ctx, h.maas, comparer.Texts, added); err != nil {
		return ownership.Outcome(err)
	}
	return planner.Propose(c, schedule(c.Intent.Request, added)...)
}

// awaitService ends a member's way into stock once it asks for its claim.
func (h *deployHandler) awaitService(ctx context.Context, t *engine.Task) engine.Result {
	if !fillsStock(t) || !deployed(&t.Task) {
		return engine.Skip()
	}
	record, err := h.owner.StillOurs(ctx, t)
	if err != nil || model.Deref(record.Hold.Service).State != model.ServiceStarting {
		return ownership.Outcome(err)
	}
	return engine.Wait("waiting for its service to call %s", h.home)
}

// claimSetAside is a replace of a stock's member, whose place a refill takes.
func (h *replaceHandler) claimSetAside(c *engine.Claim, record *model.MachineRecord) engine.Result {
	if record == nil || c.Intent.Trigger != "" && h.stock.Waiting(record) && len(record.Hold.Alerts) == 0 {
		return engine.Done()
	}
	d := &planner.Draft{Task: planner.TaskFor(record), Record: record, Steps: []string{"isolate"}}
	d.Task.Phase = phaseFound
	return planner.Propose(c, d)
}

func (h *replaceHandler) setAsideMember(ctx context.Context, t *engine.Task) engine.Result {
	if t.Token != "" {
		return engine.Skip()
	}
	if err := h.owner.SetAsideSilent(ctx, t, cmp.Or(t.Intent.Request.Reason, "replaced by intent "+t.Intent.ID())); err != nil {
		return ownership.Outcome(err)
	}
	return engine.Goto(stepFinish)
}
