package planner

import (
	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// CheckQuota refuses a lease that is too long, or more machines than the allocation's caller may hold.
// Those that are reserved for its earlier requests count as held.
func (p *Chooser) CheckQuota(intent *model.Intent, allocation string, more int) *api.Error {
	if intent.Caller == "" {
		return nil
	}
	caller := p.callers[intent.Caller]
	if ttl := intent.Request.TTL; caller.MaxTTL > 0 && (ttl > caller.MaxTTL || ttl == api.NoTTL) {
		return model.Hinted(api.CodeQuota, "ask for less, and renew it in time", "ttl %s is over caller %s's max_ttl of %s", ttl, intent.Caller, caller.MaxTTL)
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
