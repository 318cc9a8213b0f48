package handlers

import (
	"cmp"
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

// checkQuota refuses a lease that is too long, or more machines than the allocation's caller may hold.
func (h *handlers) checkQuota(intent *model.Intent, allocation string, more int) *api.Error {
	if intent.Caller == "" {
		return nil
	}
	caller := h.config.Callers[intent.Caller]
	if ttl := intent.Request.TTL; caller.MaxTTL > 0 && ttl > caller.MaxTTL {
		return model.Hinted(api.CodeQuota, "ask for less, and renew it in time", "ttl %s is over caller %s's max_ttl of %s", ttl, intent.Caller, caller.MaxTTL)
	}
	if caller.MaxMachines == nil || more == 0 {
		return nil
	}
	held := 0
	for _, other := range h.Store.Allocations.All() {
		if other.Active() && other.Caller == intent.Caller {
			held += len(h.membersOf(other.Name))
		}
	}
	if held+more > *caller.MaxMachines {
		return model.Hinted(api.CodeQuota, "release some first, or ask for fewer", "caller %s has max_machines %d: it holds %d, and asks for %d more for %s",
			intent.Caller, *caller.MaxMachines, held, more, allocation)
	}
	return nil
}

// openAllocation makes the allocation that an intent takes machines for, or gives it the intent's terms.
func (h *handlers) openAllocation(ctx context.Context, intent *model.Intent, name string) error {
	r := intent.Request
	_, err := h.Store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		ttl := r.TTL
		if !allocation.Active() {
			*allocation = model.Allocation{Secrets: allocation.Secrets, Allocation: api.Allocation{
				Name: name, Caller: intent.Caller, State: model.AllocationActive, Intent: intent.ID(), Labels: r.Labels, CreatedAt: time.Now().UTC(),
			}}
			ttl = cmp.Or(ttl, h.config.Callers[intent.Caller].MaxTTL)
		}
		if ttl > 0 {
			setLease(allocation, ttl)
		}
		if erasing := hold.Owe(deref(allocation.OnRelease), deref(r.OnRelease)); erasing.Erase {
			allocation.OnRelease = &erasing
		}
		allocation.SpreadZones = allocation.SpreadZones || r.Spread != ""
		if intent.HasSecrets && r.Members != nil {
			allocation.Secrets = model.With(allocation.Secrets, intent.ID())
		}
		return ""
	})
	return err
}

func setLease(allocation *model.Allocation, ttl api.Duration) {
	allocation.TTL, allocation.Warned = time.Duration(ttl), false
	allocation.ExpiresAt = time.Now().Add(allocation.TTL).UTC()
}
