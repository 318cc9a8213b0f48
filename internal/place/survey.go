package place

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

// reason is a place in survey.reasons.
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

// survey knows which machines fit which slots. Machines go by their place in fleet.
type survey struct {
	want   Want
	fleet  []Candidate
	groups []group
	// denied holds what Want.Deny said about each machine.
	denied  []string
	reasons []string
	known   map[string]reason
	spent   uint64
}

// newSurvey judges each machine once by each different match.
func newSurvey(want Want, fleet []Candidate) (*survey, *api.Error) {
	s := &survey{want: want, fleet: fleet, denied: make([]string, len(fleet)), reasons: []string{""}, known: map[string]reason{}}
	var judged [][]reason
	matchAt, groupAt := map[string]int{}, map[string]int{}
	for slot, matches := range want.Slots {
		var places []int
		for _, match := range matches {
			key, _ := json.Marshal(match) // A Match has only text and numbers.
			if _, found := matchAt[string(key)]; !found {
				verdicts, err := s.judge(match)
				if err != nil {
					err.Field = "match." + err.Field
					err.Message = err.Field + ": " + err.Message
					return nil, err
				}
				matchAt[string(key)], judged = len(judged), append(judged, verdicts)
			}
			places = append(places, matchAt[string(key)])
		}
		key := fmt.Sprint(places)
		if _, found := groupAt[key]; !found {
			var g group
			for _, place := range places {
				g.verdicts = append(g.verdicts, judged[place])
			}
			groupAt[key], s.groups = len(s.groups), append(s.groups, g)
		}
		g := &s.groups[groupAt[key]]
		g.slots = append(g.slots, slot)
	}
	return s, nil
}

func (s *survey) judge(match api.Match) ([]reason, *api.Error) {
	f, err := compile(match)
	if err != nil {
		return nil, err
	}
	reasons := make([]reason, len(f.constraints))
	for i, c := range f.constraints {
		reasons[i] = s.reason(c.name)
	}
	verdicts := make([]reason, len(s.fleet))
	for machine, candidate := range s.fleet {
		if i := slices.IndexFunc(f.constraints, func(c constraint) bool { return !c.fits(candidate.Facts) }); i >= 0 {
			verdicts[machine] = reasons[i]
		} else if f.where != nil {
			if verdicts[machine], err = s.judgeWhere(f, candidate); err != nil {
				return nil, err
			}
		}
	}
	return verdicts, nil
}

// judgeWhere rules out a machine that the rule fails on, such as one that lacks a second disk.
func (s *survey) judgeWhere(f *filter, c Candidate) (reason, *api.Error) {
	facts := s.want.Facts
	facts.Machine = c.Public
	holds, cost, err := f.where.Measure(facts)
	s.spent += cost
	switch {
	case errors.Is(err, rule.ErrTooCostly):
		return fits, refuse("where", err)
	case s.spent > MaxWhereCost:
		return fits, refuse("where", model.Hinted(api.CodeInvalid, "narrow the match with its other keys, which are tried first",
			"the rules cost more than the limit of %d over the fleet", MaxWhereCost))
	case err != nil:
		return s.reason(fmt.Sprintf("%s (failed: %v)", f.whereName, err)), nil
	case !holds:
		return s.reason(f.whereName), nil
	}
	return fits, nil
}

func (s *survey) reason(name string) reason {
	r, found := s.known[name]
	if !found {
		r = reason(len(s.reasons))
		s.known[name], s.reasons = r, append(s.reasons, name)
	}
	return r
}

// offer lets the matcher use the wanted machines, where they fit and are not denied.
func (s *survey) offer(m *matcher, wanted func(Candidate) bool) {
	var groups []int32
	for machine, candidate := range s.fleet {
		if !wanted(candidate) {
			continue
		}
		groups = groups[:0]
		for g := range s.groups {
			if s.groups[g].verdict(machine) == fits {
				groups = append(groups, int32(g))
			}
		}
		if len(groups) > 0 && s.want.Deny != nil {
			s.denied[machine] = s.want.Deny(candidate)
		}
		if s.denied[machine] == "" {
			m.groupsOf[machine] = slices.Clone(groups)
		}
	}
}
