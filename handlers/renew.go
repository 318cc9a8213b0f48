package handlers

import (
	"context"
	"fmt"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// A renew needs nothing of MAAS, so it is prompt: an outage must not cost anyone a lease.
func (h *handlers) renewHandler() engine.Handler {
	return engine.Handler{Prompt: true, Claim: h.claimRenew, Settle: func(_ context.Context, c *engine.Claim) engine.Result {
		return h.awaitStamp(c)
	}}
}

func (h *handlers) claimRenew(_ context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	goesFirst := func(earlier *model.Intent) bool {
		return earlier.Phase == model.PhaseClaim && (earlier.Request.Kind == api.KindRenew || !h.Store.Allocations.Get(r.Allocation).Active())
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
	shortens := r.TTL != api.NoTTL && (!allocation.Leased() || time.Until(allocation.ExpiresAt) > time.Duration(r.TTL))
	if shortens && time.Now().After(c.Intent.Deadline) {
		return refuse(api.CodeTimeout, "send it again under a new id", "no agent heard it in time, and it would now shorten the lease")
	}
	if c.Plan != nil && r.TTL == api.NoTTL {
		c.Plan.Message = fmt.Sprintf("allocation %s would have no lease", r.Allocation)
	} else if c.Plan != nil {
		c.Plan.Message = fmt.Sprintf("allocation %s would expire in %s", r.Allocation, r.TTL)
	}
	c.Commit = func(ctx context.Context) error {
		var refusal error
		_, err := h.Store.UpdateAllocation(ctx, r.Allocation, func(allocation *model.Allocation) string {
			if !allocation.Active() || h.Expiring(allocation) {
				refusal = model.Hinted(api.CodeWrongState, "allocate again", "allocation %s has expired and is being released", r.Allocation)
				return ""
			}
			allocation.SetLease(r.TTL)
			// One that was sent to this leader is its holder's last word, whatever the clocks say.
			if !c.Intent.StoredAt.Before(h.Engine.Started()) {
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
