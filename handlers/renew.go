package handlers

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:   api.KindRenew,
			Fields: []string{"allocation", "ttl", "plan_digest"},
			Check: func(r *api.Request) *api.Error {
				return cmp.Or(request.Required("allocation", r.Allocation != ""), request.Required("ttl", r.TTL != 0))
			},
			Selectors: targetSelectors,
		},
		Timeout:  func(t config.Timeouts) api.Duration { return t.Renew },
		Senders:  AnyCaller,
		Relieves: true,
		New:      func(p Parts) engine.Handler { return newRenewHandler(p).handler() },
	})
}

type renewHandler struct {
	store       *store.Store
	engine      *engine.Engine
	allocations *allocations.Manager
	targets     *planner.Targets
	chooser     *planner.Chooser
}

func newRenewHandler(p Parts) *renewHandler {
	return &renewHandler{store: p.Store, engine: p.Engine, allocations: p.Allocations, targets: p.Targets, chooser: p.Chooser}
}

// A renew needs nothing of MAAS, so it is prompt: an outage must not cost anyone a lease.
func (h *renewHandler) handler() engine.Handler {
	return engine.Handler{Prompt: true, Claim: h.claimRenew, Settle: func(_ context.Context, c *engine.Claim) engine.Result {
		return h.allocations.AwaitStamp(c, c.Intent.Allocation)
	}}
}

func (h *renewHandler) claimRenew(_ context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	goesFirst := func(earlier *model.Intent) bool {
		return earlier.Phase == model.PhaseClaim && (earlier.Request.Kind == api.KindRenew || !h.store.Allocations.Get(r.Allocation).Active())
	}
	if result := h.targets.Follow(c, r.Allocation, goesFirst); !result.Passed() {
		return result
	}
	allocation := h.store.Allocations.Get(r.Allocation)
	if !allocation.Active() {
		return h.targets.NoAllocation(r.Allocation)
	}
	if refusal := planner.MayUse(c.Intent, allocation); refusal != nil {
		return engine.Fail(refusal)
	}
	if refusal := h.chooser.CheckQuota(c.Intent, r.Allocation, 0); refusal != nil {
		return engine.Fail(refusal)
	}
	if allocation.Protected && r.TTL != api.NoTTL {
		return engine.Fail(protectedFromLease(allocation))
	}
	shortens := r.TTL != api.NoTTL && (!allocation.Leased() || time.Until(allocation.ExpiresAt) > time.Duration(r.TTL))
	if shortens && time.Now().After(c.Intent.Deadline) {
		return engine.Refuse(api.CodeTimeout, "send it again under a new id", "no agent heard it in time, and it would now shorten the lease")
	}
	if c.Plan != nil && r.TTL == api.NoTTL {
		c.Plan.Message = fmt.Sprintf("allocation %s would have no lease", r.Allocation)
	} else if c.Plan != nil {
		c.Plan.Message = fmt.Sprintf("allocation %s would expire in %s", r.Allocation, r.TTL)
	}
	c.Commit = func(ctx context.Context) error {
		var refusal error
		_, err := h.store.UpdateAllocation(ctx, r.Allocation, func(allocation *model.Allocation) string {
			if !allocation.Active() || h.allocations.Expiring(allocation) {
				refusal = model.Hinted(api.CodeWrongState, "allocate again", "allocation %s has expired and is being released", r.Allocation)
				return ""
			}
			if allocation.Protected && r.TTL != api.NoTTL {
				refusal = protectedFromLease(allocation)
				return ""
			}
			allocation.SetLease(r.TTL)
			// One that was sent to this leader is its holder's last word, whatever the clocks say.
			if !c.Intent.StoredAt.Before(h.engine.Started()) {
				allocation.Stamp = max(allocation.Stamp, allocation.StampInMAAS)
			}
			allocation.Restamp(c.Intent.StoredAt)
			return ""
		})
		if err != nil {
			return err
		}
		return refusal
	}
	return engine.Done()
}

func protectedFromLease(allocation *model.Allocation) *api.Error {
	return model.Hinted(api.CodeWrongState, "an apply with protect: false lifts that", "allocation %s is protected, and so cannot have a lease", allocation.Name)
}
