package planner

import (
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// CheckQuota refuses a lease that is too long, or more machines than the allocation's caller may hold.
// Those that are reserved for its earlier requests count as held.
func (p *Chooser) CheckQuota(intent *model.Intent, allocation string, more int) *api.Error {
	if refusal := p.checkLoans(intent, allocation); refusal != nil || intent.Caller == "" {
		return refusal
	}
	caller := p.callers[intent.Caller]
	if ttl := intent.Request.TTL; caller.MaxTTL > 0 && (ttl > caller.MaxTTL || ttl == api.NoTTL) {
		return model.Hinted(api.CodeQuota, "ask for less, and renew it in time", "ttl %s is over caller %s's max_ttl of %s", ttl, intent.Caller, caller.MaxTTL)
	}
	if caller.MaxTTL > 0 && model.Deref(intent.Request.Protect) {
		return model.Hinted(api.CodeQuota, "leave out protect", "caller %s has a max_ttl, and a protected allocation has no lease", intent.Caller)
	}
	if caller.MaxMachines == nil || more == 0 {
		return nil
	}
	held := p.queue.ReservedFor(intent.Caller, intent.Arrival)
	for _, other := range p.store.Allocations.All() {
		if other.Active() && other.Caller == intent.Caller {
			held += len(p.membersOf(other.Name))
		}
	}
	if held+more > *caller.MaxMachines {
		return model.Hinted(api.CodeQuota, "release some first, or ask for fewer", "caller %s has max_machines %d: it holds %d, and asks for %d more for %s",
			intent.Caller, *caller.MaxMachines, held, more, allocation)
	}
	return nil
}

// CheckReplacements keeps a caller from taking the fleet out of use, one replace at a time.
func (p *Chooser) CheckReplacements(intent *model.Intent) *api.Error {
	limit := p.callers[intent.Caller].MaxMachines
	if intent.Caller == "" || limit == nil {
		return nil
	}
	aside := 0
	for _, record := range p.store.Machines.All() {
		if record.Quarantined() && (slices.Contains(record.DataOf, intent.Caller) || p.madeBy(record.Hold.Allocation) == intent.Caller) {
			aside++
		}
	}
	if aside < *limit {
		return nil
	}
	return model.Hinted(api.CodeQuota, "the operator can release them and lift their quarantine",
		"caller %s has max_machines %d, and as many of its machines are quarantined already", intent.Caller, *limit)
}

func (p *Chooser) madeBy(allocation string) (caller string) {
	return model.Deref(p.store.Intents.Get(model.Deref(p.store.Allocations.Get(allocation)).Intent)).Caller
}
