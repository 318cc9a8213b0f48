package scheduler

import (
	"slices"
)

const none = -1

// matcher assigns machines to groups of slots, as a flow from zones through
// machines to groups. To make room it moves machines between groups, so it
// fills every slot whenever that can be done.
type matcher struct {
	table *fitTable
	// groupsOf lists, for each machine that may be used, the groups that it fits.
	groupsOf [][]int32
	groupOf  []int
	members  [][]int
	// picks lists the assigned machines in the order in which they were taken.
	picks []int
	// open counts the slots that have no machine.
	open int

	// visited marks the groups that a search has found no room through.
	visited []bool
	// exchange, if set, tries to use another machine in place of an assigned one.
	exchange func(machine int) bool
}

func newMatcher(table *fitTable) *matcher {
	return &matcher{
		table:    table,
		groupsOf: make([][]int32, len(table.fleet)),
		groupOf:  slices.Repeat([]int{none}, len(table.fleet)),
		members:  make([][]int, len(table.groups)),
		open:     len(table.want.Slots),
		visited:  make([]bool, len(table.groups)),
	}
}

func (m *matcher) hasRoom(g int) bool { return len(m.members[g]) < len(m.table.groups[g].slots) }

// take adds a machine to the choice, in group g.
func (m *matcher) take(machine, g int) {
	m.picks = append(m.picks, machine)
	m.join(machine, g)
}

func (m *matcher) join(machine, g int) {
	m.groupOf[machine], m.members[g] = g, append(m.members[g], machine)
	m.open--
}

// add takes a machine if room can be made for it. After a failure nothing has
// changed, so what the search learnt in visited still holds.
func (m *matcher) add(machine int) bool {
	if m.groupOf[machine] != none || !m.assign(machine) {
		return false
	}
	m.picks = append(m.picks, machine)
	clear(m.visited)
	return true
}

// assign finds a machine a group that it is not in. The caller takes it out of any that it was in.
func (m *matcher) assign(machine int) bool {
	for _, g := range m.groupsOf[machine] {
		if m.hasRoom(int(g)) {
			m.join(machine, int(g))
			return true
		}
	}
	for _, g := range m.groupsOf[machine] {
		if m.visited[g] {
			continue
		}
		m.visited[g] = true
		for i, member := range m.members[g] {
			if m.assign(member) || m.exchange != nil && m.exchange(member) {
				m.groupOf[machine], m.members[g][i] = int(g), machine
				return true
			}
		}
	}
	return false
}

// keep takes the preferred machines first, each in its own slot's group if it fits there.
func (m *matcher) keep(prefer []string) {
	machines := m.find(prefer)
	for g, group := range m.table.groups {
		for _, slot := range group.slots {
			if slot < len(machines) && machines[slot] != none && slices.Contains(m.groupsOf[machines[slot]], int32(g)) {
				m.take(machines[slot], g)
			}
		}
	}
	for _, machine := range machines {
		if machine != none {
			m.add(machine)
		}
	}
}

// find gives each id's machine, or none for one that is unknown or repeated.
func (m *matcher) find(ids []string) []int {
	if len(ids) == 0 {
		return nil
	}
	places := make(map[string]int, len(ids))
	for i, id := range slices.Backward(ids) {
		places[id] = i
	}
	machines := slices.Repeat([]int{none}, len(ids))
	for machine, candidate := range m.table.fleet {
		if i, found := places[candidate.Facts.SystemID]; found {
			machines[i] = machine
		}
	}
	return machines
}

// fill takes each machine that helps, smallest first, which gives the smallest choice in all.
func (m *matcher) fill() {
	clear(m.visited)
	for machine := 0; machine < len(m.groupOf) && m.open > 0; machine++ {
		m.add(machine)
	}
}

// chosen gives each slot its preferred machine, or else its group's next pick.
func (m *matcher) chosen(prefer []string) []Candidate {
	table := m.table
	chosen := make([]Candidate, len(table.want.Slots))
	placed := map[int]bool{}
	for slot, machine := range m.find(prefer) {
		if machine != none && m.groupOf[machine] != none && slices.Contains(table.groups[m.groupOf[machine]].slots, slot) {
			chosen[slot], placed[machine] = table.fleet[machine], true
		}
	}
	for _, machine := range m.picks {
		if !placed[machine] {
			slots := table.groups[m.groupOf[machine]].slots
			chosen[slots[slices.IndexFunc(slots, func(slot int) bool { return chosen[slot].Facts == nil })]] = table.fleet[machine]
		}
	}
	return chosen
}
