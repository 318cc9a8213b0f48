package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// Stock says how a stock's member would give way. The lower ones are taken first.
type Stock int

// A member that is leaving needs no telling, and a busy one is told once it is idle.
const (
	NotStock Stock = iota
	StockLeaving
	StockAsked
	StockIdle
	StockBusy
)

// await says how a request that is short could be made whole: by stock giving way, or else by waiting for the machines that are free soonest.
func (table *fitTable) await(m *matcher, result *Result) {
	free := table.ids(m.picks)
	if slices.ContainsFunc(table.fleet, func(c Candidate) bool { return c.Stock != NotStock }) {
		if taken := table.complete(m, func(c Candidate) bool { return c.Stock != NotStock }, func(a, b Candidate) int { return cmp.Compare(a.Stock, b.Stock) }); taken != nil {
			result.Reason, result.Reserved, result.FromStock = api.QueueStock, slices.Concat(free, table.ids(taken)), table.ids(taken)
			return
		}
		m = table.match(isFree)
	}
	taken := table.complete(m, func(c Candidate) bool { return c.Unavailable != "" && c.Later }, func(a, b Candidate) int {
		return cmp.Or(a.freeBy().Compare(b.freeBy()), cmp.Compare(a.Stock, b.Stock))
	})
	if result.Reason = api.QueueNoFit; taken != nil {
		// The members of stocks are kept as free machines are, but give way only once the rest is there.
		var inStock, inUse []int
		for _, machine := range taken {
			if table.fleet[machine].Stock != NotStock {
				inStock = append(inStock, machine)
			} else {
				inUse = append(inUse, machine)
			}
		}
		result.Reason, result.Reserved, result.Awaited = api.QueueCapacity, slices.Concat(free, table.ids(inStock)), table.ids(inUse)
		result.Estimate = table.fleet[taken[len(taken)-1]].FreeAt
	}
}

var never = time.Unix(1<<40, 0)

// freeBy is zero for a stock's member, which can be had at any time.
func (c Candidate) freeBy() time.Time {
	if c.Stock != NotStock {
		return time.Time{}
	}
	return cmp.Or(c.FreeAt, never)
}

// complete fills the open slots from more machines, in an order. It returns those that it took, or nil if they are too few.
func (table *fitTable) complete(m *matcher, wanted func(Candidate) bool, order func(a, b Candidate) int) (taken []int) {
	table.offer(m, wanted)
	var more []int
	for machine, candidate := range table.fleet {
		if len(m.groupsOf[machine]) > 0 && wanted(candidate) {
			more = append(more, machine)
		}
	}
	slices.SortStableFunc(more, func(a, b int) int { return order(table.fleet[a], table.fleet[b]) })
	clear(m.visited)
	for _, machine := range more {
		if m.add(machine) {
			if taken = append(taken, machine); m.open == 0 {
				return taken
			}
		}
	}
	return nil
}

func (table *fitTable) ids(machines []int) (ids []string) {
	for _, machine := range machines {
		ids = append(ids, table.fleet[machine].Facts.SystemID)
	}
	slices.Sort(ids)
	return ids
}
