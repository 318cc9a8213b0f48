package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	maxExamples = 3
	// maxRuledOut and maxInMessage keep answers short when every member has constraints of its own.
	maxRuledOut  = 50
	maxInMessage = 10
)

// ruledOut says what keeps machines from the slots that are still open or, if
// there are none, what keeps them from any slot.
func (table *fitTable) ruledOut(m *matcher) []api.RuledOut {
	var groups []int
	for g := range table.groups {
		if m.open == 0 || m.hasRoom(g) {
			groups = append(groups, g)
		}
	}
	type tally struct {
		api.RuledOut
		lastMachine int
	}
	tallies := map[string]*tally{}
	count := func(constraint string, machine int) {
		t := tallies[constraint]
		if t == nil {
			t = &tally{api.RuledOut{Constraint: constraint}, none}
			tallies[constraint] = t
		}
		if t.lastMachine == machine {
			return
		}
		t.lastMachine = machine
		if t.Count++; t.Count <= maxExamples {
			t.Examples = append(t.Examples, table.fleet[machine].Facts.Hostname)
		}
	}
	for machine := range table.fleet {
		// A machine that fits one of the groups is not ruled out by another's constraints.
		if !slices.ContainsFunc(groups, func(g int) bool { return table.groups[g].verdict(machine) == fits }) {
			previous := fits
			for _, g := range groups {
				if verdict := table.groups[g].verdict(machine); verdict != previous {
					count(table.reasons[verdict], machine)
					previous = verdict
				}
			}
		} else if obstacle := cmp.Or(table.fleet[machine].Unavailable, table.denied[machine]); obstacle != "" {
			count(obstacle, machine)
		} else if m.open == 0 && m.groupOf[machine] == none {
			count("not needed", machine)
		} else if m.open > 0 && !slices.Contains(groups, m.groupOf[machine]) {
			count("needed for another member", machine)
		}
	}
	var list []api.RuledOut
	for _, t := range tallies {
		list = append(list, t.RuledOut)
	}
	slices.SortFunc(list, func(a, b api.RuledOut) int {
		return cmp.Or(b.Count-a.Count, strings.Compare(a.Constraint, b.Constraint))
	})
	return list[:min(len(list), maxRuledOut)]
}

func shortfall(wanted, found, fleet int, ruledOut []api.RuledOut) *api.Error {
	noun := "machines"
	if wanted == 1 {
		noun = "machine"
	}
	message := fmt.Sprintf("wanted %d %s, found %d in a fleet of %d", wanted, noun, found, fleet)
	var counts []string
	for _, r := range ruledOut[:min(len(ruledOut), maxInMessage)] {
		counts = append(counts, fmt.Sprintf("%s: %d", r.Constraint, r.Count))
	}
	if len(ruledOut) > maxInMessage {
		counts = append(counts, "and more")
	}
	if len(counts) > 0 {
		message += "; ruled out by " + strings.Join(counts, "; ")
	}
	return model.Hinted(api.CodeNoCapacity, "ask for fewer, loosen the match, or set wait to queue for capacity", "%s", message)
}
