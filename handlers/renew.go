package handlers

import (
	"context"
	"fmt"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// A renew needs nothing of MAAS, so it is prompt: an outage must not cost anyone a lease.
func (h *handlers) renewHandler() engine.Handler {
	return engine.Handler{Prompt: true, Claim: h.claimRenew}
}

func (h *handlers) claimRenew(_ context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	goesFirst := func(earlier *model.Intent) bool {
		makesIt := earlier.Phase == model.PhaseClaim && !h.Store.Allocations.Get(r.Allocation).Active()
		return makesIt || earlier.Request.Kind == api.KindRenew
	}
	if result := h.follow(c, r.Allocation, goesFirst); !result.Passed() {
		return result
	}
	allocation := h.Store.Allocations.Get(r.Allocation)
	if !allocation.Active() {
		return h.noAllocation(r.Allocation)
	}
	if refusal := mayUse(c.Intent, allocation); refusal != nil {
		return engine.Fail(refusal)
	}
	if refusal := h.checkQuota(c.Intent, r.Allocation, 0); refusal != nil {
		return engine.Fail(refusal)
	}
	if c.Plan != nil {
		c.Plan.Message = fmt.Sprintf("allocation %s would expire in %s", r.Allocation, r.TTL)
	}
	c.Commit = func(ctx context.Context) error {
		var refusal error
		_, err := h.Store.UpdateAllocation(ctx, r.Allocation, func(allocation *model.Allocation) string {
			if expiry := h.Store.Intents.Get(allocation.Expiry); !allocation.Active() || expiry != nil && expiry.Open() {
				refusal = model.Hinted(api.CodeWrongState, "allocate again", "allocation %s has expired and is being released", r.Allocation)
			} else {
				setLease(allocation, r.TTL)
			}
			return ""
		})
		if err != nil {
			return err
		}
		return refusal
	}
	return engine.Done()
}
