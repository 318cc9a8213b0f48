package scheduler

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/rule"
)

// MaxWhereCost is the most that the where rules of one request may cost over
// the whole fleet. A usual rule costs about 10 for each machine.
const MaxWhereCost = 10_000_000

// reason is a place in fitTable.reasons.
type reason int32

// fits is the reason that stands for none.
const fits reason = 0

// group is the slots that ask for the same.
type group struct {
	slots []int
	// verdicts holds, for each of the slots' matches, its reason for each machine.
	verdicts [][]reason
}

func (g *group) verdict(machine int) reason {
	for _, verdicts := range g.verdicts {
		if verdicts[machine] != fits {
			return verdicts[machine]
		}
	}
	return fits
}

// fitTable knows which machines fit which slots. Machines go by their place in fleet.
type fitTable struct {
	want   Want
	fleet  []Candidate
	groups []group
	// denied holds what Want.Deny said about each machine that it was asked about.
	denied  []string
	asked   []bool
	reasons []string
	known   map[string]reason
	spent   uint64
}

// newFitTable checks each machine once by each different match.
func newFitTable(want Want, fleet []Candidate) (*fitTable, *api.Error) {
	table := &fitTable{
		want: want, fleet: fleet, denied: make([]string, len(fleet)), asked: make([]bool, len(fleet)),
		reasons: []string{""}, known: map[string]reason{},
	}
	var checked [][]reason
	matchAt, groupAt := map[string]int{}, map[string]int{}
	for slot, matches := range want.Slots {
		var places []int
		for _, match := range matches {
			key, _ := json.Marshal(match) // A Match has only text and numbers.
			if _, found := matchAt[string(key)]; !found {
				verdicts, err := table.check(match)
				if err != nil {
					err.Field = "match." + err.Field
					err.Message = err.Field + ": " + err.Message
					return nil, err
				}
				matchAt[string(key)], checked = len(checked), append(checked, verdicts)
			}
			places = append(places, matchAt[string(key)])
		}
		key := fmt.Sprint(places)
		if _, found := groupAt[key]; !found {
			var g group
			for _, place := range places {
				g.verdicts = append(g.verdicts, checked[place])
			}
			groupAt[key], table.groups = len(table.groups), append(table.groups, g)
		}
		g := &table.groups[groupAt[key]]
		g.slots = append(g.slots, slot)
	}
	return table, nil
}

func (table *fitTable) check(match api.Match) ([]reason, *api.Error) {
	f, err := compile(match)
	if err != nil {
		return nil, err
	}
	reasons := make([]reason, len(f.constraints))
	for i, c := range f.constraints {
		reasons[i] = table.reason(c.name)
	}
	verdicts := make([]reason, len(table.fleet))
	for machine, candidate := range table.fleet {
		if i := slices.IndexFunc(f.constraints, func(c constraint) bool { return !c.fits(candidate.Facts) }); i >= 0 {
			verdicts[machine] = reasons[i]
		} else if f.where != nil {
			if verdicts[machine], err = table.checkWhere(f, candidate); err != nil {
				return nil, err
			}
		}
	}
	return verdicts, nil
}

// checkWhere rules out a machine that the rule fails on, such as one that lacks a second disk.
func (table *fitTable) checkWhere(f *filter, c Candidate) (reason, *api.Error) {
	facts := table.want.Facts
	facts.Machine = c.Public
	holds, cost, err := f.where.Measure(facts)
	table.spent += cost
	switch {
	case errors.Is(err, rule.ErrTooCostly):
		return fits, refuse("where", err)
	case table.spent > MaxWhereCost:
		return fits, refuse("where", model.Hinted(api.CodeInvalid, "narrow the match with its other keys, which are tried first",
			"the rules cost more than the limit of %d over the fleet", MaxWhereCost))
	case err != nil:
		return table.reason(fmt.Sprintf("%s (failed: %v)", f.whereName, err)), nil
	case !holds:
		return table.reason(f.whereName), nil
	}
	return fits, nil
}

func (table *fitTable) reason(name string) reason {
	r, found := table.known[name]
	if !found {
		r = reason(len(table.reasons))
		table.known[name], table.reasons = r, append(table.reasons, name)
	}
	return r
}

// offer lets the matcher use the wanted machines, where they fit and are not denied.
func (table *fitTable) offer(m *matcher, wanted func(Candidate) bool) {
	var groups []int32
	for machine, candidate := range table.fleet {
		if !wanted(candidate) {
			continue
		}
		groups = groups[:0]
		for g := range table.groups {
			if table.groups[g].verdict(machine) == fits {
				groups = append(groups, int32(g))
			}
		}
		if len(groups) > 0 && table.want.Deny != nil && !table.asked[machine] {
			table.denied[machine], table.asked[machine] = table.want.Deny(candidate), true
		}
		if table.denied[machine] == "" {
			m.groupsOf[machine] = slices.Clone(groups)
		}
	}
}
