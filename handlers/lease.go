package handlers

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

// stampPatience is how long an intent's result waits for its stamp to reach MAAS.
const stampPatience = 10 * time.Second

// checkQuota refuses a lease that is too long, or more machines than the allocation's caller may hold.
func (h *handlers) checkQuota(intent *model.Intent, allocation string, more int) *api.Error {
	if intent.Caller == "" {
		return nil
	}
	caller := h.config.Callers[intent.Caller]
	if ttl := intent.Request.TTL; caller.MaxTTL > 0 && (ttl > caller.MaxTTL || ttl == api.NoTTL) {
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

// checkTerms refuses a ttl or on_release that would reach machines which the intent has not allocated.
// Machines that it adopts must not come under terms that it has not given.
func (h *handlers) checkTerms(ctx context.Context, c *engine.Claim, held ...*model.MachineRecord) (err error) {
	r, allocation := c.Intent.Request, h.Store.Allocations.Get(c.Allocation)
	if !allocation.Active() || allocation.Intent == c.Intent.ID() {
		return nil
	}
	if allocation.Leased() {
		if allocation, err = h.Compare(ctx, c.Allocation, h.Engine.Started()); err != nil {
			return err
		}
	}
	refusal := func(hint, words string) error {
		return model.Hinted(api.CodeWrongState, hint, "allocation %s %s", c.Allocation, words)
	}
	const renewIt = "leave out ttl, or send a renew, which holds for all its machines"
	addsErase := func(record *model.MachineRecord) bool {
		return hold.Owe(h.OnRelease(record), deref(r.OnRelease)) != h.OnRelease(record)
	}
	switch {
	case allocation.Leased() && allocation.Stale():
		return hold.Stale(allocation)
	case allocation.RunOut():
		return refusal("renew it first, or allocate again", "has run out its lease")
	case r.TTL > 0 && !allocation.Leased():
		return refusal(renewIt, "has no lease, and ttl would put one on the machines that it has")
	case r.TTL > 0 && time.Until(allocation.ExpiresAt) > time.Duration(r.TTL):
		return refusal(renewIt, "has a longer lease, and ttl would shorten it for the machines that it has")
	case r.Adopt && (allocation.Leased() && r.TTL == 0 || hold.Owe(deref(r.OnRelease), deref(allocation.OnRelease)) != deref(r.OnRelease)):
		return refusal("give the same ttl and on_release, or adopt into another allocation", "has a lease or on_release, which would reach the adopted machines")
	case slices.ContainsFunc(held, addsErase):
		return refusal("give the erase flags in the release", "holds the machine already, and on_release is only for machines that an intent allocates")
	}
	return nil
}

// openAllocation makes the allocation that an intent takes machines for, or extends its lease.
func (h *handlers) openAllocation(ctx context.Context, intent *model.Intent, name string) error {
	r := intent.Request
	_, err := h.Store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		if !allocation.Active() {
			*allocation = model.Allocation{Secrets: allocation.Secrets, Allocation: api.Allocation{
				Name: name, Caller: intent.Caller, State: model.AllocationActive, Intent: intent.ID(), Labels: r.Labels, CreatedAt: time.Now().UTC(),
			}}
			if deref(r.OnRelease).Erase {
				allocation.OnRelease = r.OnRelease
			}
			if ttl := cmp.Or(r.TTL, h.config.Callers[intent.Caller].MaxTTL); ttl > 0 {
				allocation.SetLease(ttl)
			}
		} else if r.TTL > 0 && allocation.Leased() && !allocation.Stale() && time.Until(allocation.ExpiresAt) < time.Duration(r.TTL) {
			allocation.SetLease(r.TTL)
			allocation.Restamp(intent.StoredAt)
		}
		allocation.SpreadZones = allocation.SpreadZones || r.Spread != ""
		if intent.HasSecrets && r.Members != nil {
			allocation.Secrets = model.With(allocation.Secrets, intent.ID())
		}
		return ""
	})
	return err
}

// awaitStamp holds a result back until MAAS has the allocation's stamp, unless MAAS is away or slow.
func (h *handlers) awaitStamp(c *engine.Claim) engine.Result {
	until := c.Intent.DecidedAt.Add(stampPatience)
	if carrier := h.Unstamped(c.Intent.Allocation); carrier != nil && h.Fleet.Status().Trouble == nil && time.Now().Before(until) {
		if c.Watch(engine.MachineSignal(carrier.SystemID)); h.Store.Machines.Get(carrier.SystemID) != carrier {
			return again()
		}
		return engine.Wait("").Until(until)
	}
	return engine.Done()
}
