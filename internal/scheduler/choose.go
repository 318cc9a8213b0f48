// Package scheduler decides which request goes next, on which machines, and why not on the others. It does no I/O.
package scheduler

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/rule"
)

// Candidate is one machine of the fleet.
type Candidate struct {
	Facts *model.Machine
	// Public is what a where rule reads.
	Public *api.Machine
	// Unavailable is empty for a free machine, or else the reason in a few words.
	Unavailable string
	// Later says that an unavailable machine may become free.
	Later bool
	// FreeAt is when it will, if that is known.
	FreeAt time.Time
	// Stock is set if it would give way to the request, and Loan if the request may borrow it.
	Stock Stock
	Loan  model.Loan
	// NeedsErase makes the machine a last resort, since an erase takes hours.
	NeedsErase bool
}

// Want is a request for machines.
type Want struct {
	// Slots holds, for each machine wanted, the matches that must all fit.
	Slots [][]api.Match
	// Spread is zone, a label's name, or "".
	Spread string
	// InZone counts the members that each zone, or each value of that label, has already.
	InZone map[string]int
	// Deny names what rules a machine out, or returns "". It may be nil, and is
	// asked at most once, only about a machine that fits and could be used.
	Deny func(Candidate) (constraint string)
	// Prefer lists system ids to keep if they still fit. Where it can, the
	// first goes to the first slot, and so on; "" holds a place.
	Prefer []string
	// Facts give where rules their intent and allocation.
	Facts rule.Facts
}

// Result is the answer to a Want.
type Result struct {
	// Chosen has one machine for each slot, or is nil.
	Chosen []Candidate
	// RuledOut counts machines under the first constraint that they fail, most first.
	RuledOut []api.RuledOut
	// Reserved lists the free machines, and the members of stocks, that a request with a shortfall would
	// use. It is empty unless waiting could satisfy the request.
	Reserved []string
	// Shortfall is the no_capacity error, if there are not enough machines.
	Shortfall *api.Error
	// Reason says what a request with a shortfall would wait for.
	Reason api.QueueReason
	// FromStock are the fewest members of stocks that make it whole.
	FromStock []string
	// Awaited are the machines in use that would make it whole soonest, and Estimate is when, if that is known.
	Awaited  []string
	Estimate time.Time
}

// Wanted lists the machines that are reserved, or chosen and not borrowed.
func (r Result) Wanted() []string {
	ids := slices.Clone(r.Reserved)
	for _, candidate := range r.Chosen {
		if !candidate.onLoan() {
			ids = append(ids, candidate.Facts.SystemID)
		}
	}
	return ids
}

// Choose picks a machine for every slot, or none. It finds a way whenever
// there is one, and takes the smallest machines that will do. The order of
// fleet makes no difference, and it changes that. An error is an *api.Error about a match.
func Choose(want Want, fleet []Candidate) (Result, error) {
	sortSmallestFirst(fleet)
	table, err := newFitTable(want, fleet)
	if err != nil {
		return Result{}, err
	}
	m := table.match(isFree)
	if m.open == 0 {
		return Result{Chosen: m.chosen(want.Prefer), RuledOut: table.ruledOut(m)}, nil
	}
	result := Result{RuledOut: table.ruledOut(m)}
	result.Shortfall = shortfall(len(want.Slots), len(m.picks), len(fleet), result.RuledOut)
	if slices.ContainsFunc(fleet, Candidate.onLoan) {
		if with := table.match(func(c Candidate) bool { return isFree(c) || c.onLoan() }); with.open == 0 {
			return Result{Chosen: with.chosen(want.Prefer), RuledOut: table.ruledOut(with)}, nil
		}
	}
	table.await(m, &result)
	return result, nil
}

func isFree(c Candidate) bool { return c.Unavailable == "" }

func (c Candidate) onLoan() bool { return c.Loan.For != "" }

// match fills as many slots as it can from the usable machines.
func (table *fitTable) match(usable func(Candidate) bool) *matcher {
	m := newMatcher(table)
	table.offer(m, usable)
	m.keep(table.want.Prefer)
	if table.want.Spread != "" {
		m.spread(table.want.InZone)
	} else {
		m.fill()
	}
	return m
}

// sortSmallestFirst orders machines by MAAS's measure, in which a core weighs as much as a GiB.
// Those that need an erase come last, but for those that would be borrowed.
func sortSmallestFirst(fleet []Candidate) {
	size := func(c Candidate) int64 {
		size := int64(c.Facts.CPUCount)*1024 + c.Facts.MemoryMiB
		if c.NeedsErase {
			size += 1 << 60
		}
		if c.onLoan() {
			size += 1 << 61
		}
		return size
	}
	slices.SortFunc(fleet, func(a, b Candidate) int {
		if order := cmp.Compare(size(a), size(b)); order != 0 {
			return order
		}
		return strings.Compare(a.Facts.SystemID, b.Facts.SystemID)
	})
}
