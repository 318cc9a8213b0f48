package planner

import (
	"cmp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/render"
)

// Place is a member that an allocation has, or has lost.
type Place struct {
	// Record is nil for one that is lost, and Lost is then all that is known.
	Record *model.MachineRecord
	Lost   model.LostMember
}

// Member is what was last wanted of it.
func (p Place) Member() model.Member {
	if p.Record != nil {
		return p.Record.Hold.Member
	}
	return p.Lost.Member
}

// group is where a spread counts the place. The labels of a lost member are not kept, since those go first anyway.
func (p Place) group(spread string) string {
	if p.Record != nil {
		return model.GroupOf(p.Record.Public(), spread)
	}
	return model.GroupOf(&api.Machine{Zone: p.Lost.Zone}, spread)
}

// Health orders members from the one that would be missed least.
func (p Place) Health() int {
	switch {
	case p.Record == nil:
		return 0
	case !p.Record.Running():
		return 1
	case len(p.Record.Hold.Alerts) > 0 || p.Record.Quarantined():
		return 2
	case model.Deref(p.Record.Hold.Deployment).Pending:
		return 3
	}
	return 4
}

// is reports whether the place has the machine that a match names.
func (p Place) is(match api.Match) bool {
	id, name := p.Lost.SystemID, p.Lost.Hostname
	if p.Record != nil {
		id, name = p.Record.SystemID, p.Record.Hostname
	}
	short, _, _ := strings.Cut(match.Hostname, ".")
	return match.SystemID == id || match.SystemID == "" && strings.EqualFold(short, name)
}

// Pair gives each wanted member its index, and the place that it has, which is nil for a new one.
// It returns the places that are left over, in the order in which to give them up.
func Pair(r api.Request, wanted []model.Member, places []Place) (paired []*Place, surplus []Place) {
	places = slices.Clone(places)
	slices.SortStableFunc(places, func(a, b Place) int { return a.Member().Index - b.Member().Index })
	for r.Members == nil && len(places) > len(wanted) {
		at := leastMissed(places, r.Spread)
		surplus, places = append(surplus, places[at]), slices.Delete(places, at, at+1)
	}
	paired = make([]*Place, len(wanted))
	used := map[int]bool{}
	for _, place := range slices.Concat(places, surplus) {
		used[place.Member().Index] = true
	}
	for _, fits := range []func(want model.Member, place Place) bool{
		func(want model.Member, place Place) bool { return want.Name != "" && want.Name == place.Member().Name },
		func(want model.Member, place Place) bool {
			return NamesMachine(want.Matches) && place.is(want.Matches[0])
		},
		func(want model.Member, place Place) bool {
			return r.Members != nil && !NamesMachine(want.Matches) && place.Member().Name == "" && place.Member().Index == want.Position
		},
		func(want model.Member, place Place) bool {
			return r.Members == nil || !NamesMachine(want.Matches) && place.Member().Name == ""
		},
	} {
		for i, want := range wanted {
			if at := slices.IndexFunc(places, func(place Place) bool { return fits(want, place) }); paired[i] == nil && at >= 0 {
				paired[i], wanted[i].Index = new(places[at]), places[at].Member().Index
				places = slices.Delete(places, at, at+1)
			}
		}
	}
	for i := range wanted {
		if paired[i] != nil {
			continue
		}
		if wanted[i].Index = i; used[i] || r.Members == nil {
			for wanted[i].Index = 0; used[wanted[i].Index]; {
				wanted[i].Index++
			}
		}
		used[wanted[i].Index] = true
	}
	slices.Reverse(places)
	return paired, append(surplus, places...)
}

func leastMissed(places []Place, spread string) (least int) {
	inGroup := map[string]int{"": model.Unplaced}
	for _, place := range places {
		if spread != "" {
			inGroup[place.group(spread)]++
		}
	}
	for i, place := range places {
		if cmp.Or(place.Health()-places[least].Health(), inGroup[places[least].group(spread)]-inGroup[place.group(spread)]) <= 0 {
			least = i
		}
	}
	return least
}

// Wanted spells out what an apply wants of each member. One that names its machine, and has no name, gets the machine's.
func Wanted(intent *model.Intent) []model.Member {
	r := intent.Request
	listed := r.Members
	if listed == nil {
		listed = make([]api.Member, r.Count)
	}
	members := make([]model.Member, len(listed))
	for i, own := range listed {
		members[i] = memberOf(intent, r.Match, own, i)
		if members[i].Declared = (&model.Declared{}); r.Stock != nil {
			members[i].Set = render.Numbered(members[i].Set)
		}
		if match := members[i].Matches[0]; own.Name == "" && r.Members != nil {
			short, _, _ := strings.Cut(match.Hostname, ".")
			members[i].Name = cmp.Or(match.SystemID, strings.ToLower(short))
		}
	}
	return members
}
