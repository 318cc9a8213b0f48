package scheduler

import (
	"cmp"
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

// zone holds the usable machines of one zone, or with one value of the spread's label, smallest first.
type zone struct {
	machines []int
	// count includes the members that were there already.
	count int
	// spent says that the zone can give no more.
	spent   bool
	visited bool
}

// spreader fills a matcher's slots one at a time, always from a zone that has
// fewest. That gives the most even spread that the fleet allows.
type spreader struct {
	*matcher
	zones  []*zone
	zoneOf []*zone
	// kept are the preferred machines, which are never exchanged.
	kept []int
	// options counts the machines that fit each group.
	options []int
}

func (m *matcher) spread(inZone map[string]int) {
	s := newSpreader(m, inZone)
	m.exchange = s.exchangeInZone
	defer func() { m.exchange = nil }()

	// The groups with least choice go first, so that they too get a spread.
	order := make([]int, len(s.options))
	for g := range order {
		order[g] = g
	}
	slices.SortStableFunc(order, func(a, b int) int { return s.options[a] - s.options[b] })

	for m.open > 0 {
		emptiest := s.emptiest()
		if emptiest == nil {
			return
		}
		if slices.ContainsFunc(order, func(g int) bool { return s.takeFor(g, emptiest.count) }) {
			continue
		}
		clear(m.visited)
		for _, z := range s.zones {
			z.visited = false
		}
		if s.addFrom(emptiest) {
			emptiest.count++
		} else {
			emptiest.spent = true
		}
	}
}

func newSpreader(m *matcher, inZone map[string]int) *spreader {
	s := &spreader{matcher: m, zoneOf: make([]*zone, len(m.groupOf)), kept: slices.Clone(m.picks), options: make([]int, len(m.members))}
	byName := map[string]*zone{}
	for machine, groups := range m.groupsOf {
		if len(groups) == 0 {
			continue
		}
		name := m.table.fleet[machine].Facts.Zone
		if by := m.table.want.Spread; by != model.SpreadZone {
			name = model.GroupOf(m.table.fleet[machine].Public, by)
		}
		z := byName[name]
		if z == nil {
			if z = (&zone{count: inZone[name]}); name == "" {
				z.count += model.Unplaced
			}
			byName[name], s.zones = z, append(s.zones, z)
		}
		s.zoneOf[machine], z.machines = z, append(z.machines, machine)
		if m.groupOf[machine] != none {
			z.count++
		}
		for _, g := range groups {
			s.options[g]++
		}
	}
	return s
}

func (s *spreader) emptiest() (emptiest *zone) {
	for _, z := range s.zones {
		if !z.spent && (emptiest == nil || z.count < emptiest.count) {
			emptiest = z
		}
	}
	return emptiest
}

// takeFor gives group g a free machine from a zone that has just count, and
// among those from where the group itself has fewest.
func (s *spreader) takeFor(g, count int) bool {
	if !s.hasRoom(g) {
		return false
	}
	own := map[*zone]int{}
	for _, member := range s.members[g] {
		own[s.zoneOf[member]]++
	}
	suits := func(machine int) bool {
		return s.groupOf[machine] == none && s.table.groups[g].verdict(machine) == fits
	}
	best := none
	for _, z := range s.zones {
		if z.count != count || z.spent {
			continue
		}
		if i := slices.IndexFunc(z.machines, suits); i >= 0 {
			if machine := z.machines[i]; best == none || cmp.Or(own[z]-own[s.zoneOf[best]], machine-best) < 0 {
				best = machine
			}
		}
	}
	if best != none {
		s.take(best, g)
		s.zoneOf[best].count++
	}
	return best != none
}

func (s *spreader) addFrom(z *zone) bool {
	if z.visited {
		return false
	}
	z.visited = true
	return slices.ContainsFunc(z.machines, s.add)
}

// exchangeInZone drops a machine for another of its zone that can serve elsewhere.
func (s *spreader) exchangeInZone(machine int) bool {
	if z := s.zoneOf[machine]; z.visited || slices.Contains(s.kept, machine) || !s.addFrom(z) {
		return false
	}
	s.groupOf[machine] = none
	s.picks = slices.DeleteFunc(s.picks, func(pick int) bool { return pick == machine })
	return true
}
