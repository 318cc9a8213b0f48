package store

import (
	"maps"
	"sync"

	"github.com/maas-agent/maas-agent/internal/model"
)

// shares keeps what follows from the records, until they change. A standby works it out as the leader does.
type shares struct {
	mu   sync.Mutex
	held map[string]int
	// heldAt and positionsAt are the versions of the tables that each was worked out from.
	heldAt, positionsAt uint64
	positions           map[string]int
}

// HeldByCaller counts the machines that each caller holds or is taking. A stock's count for nobody. Readers must not change it.
func (s *Store) HeldByCaller() map[string]int {
	s.shares.mu.Lock()
	defer s.shares.mu.Unlock()
	version := s.Machines.version.Load() + s.Tasks.version.Load() + s.Allocations.version.Load()
	if version == s.shares.heldAt {
		return s.shares.held
	}
	members := map[string]int{}
	for _, record := range s.Machines.All() {
		if record.Held() && !record.Hold.Releasing() {
			members[record.Hold.Allocation]++
		}
	}
	for _, task := range s.Tasks.All() {
		if task.Token == "" || task.Done() || task.Undoing() {
			continue
		}
		if record := s.Machines.Get(task.SystemID); record != nil && (record.Hold.Allocation != task.Allocation || record.Hold.Releasing()) {
			members[task.Allocation]++
		}
	}
	held := map[string]int{}
	for name, count := range members {
		if allocation := s.Allocations.Get(name); allocation.Active() && !allocation.IsStock() {
			held[allocation.Caller] += count
		}
	}
	if !maps.Equal(held, s.shares.held) {
		s.shares.positions = nil
	}
	s.shares.held, s.shares.heldAt = held, version
	return held
}

// Positions has each waiting intent's place in the queue, by id. Readers must not change it.
func (s *Store) Positions() map[string]int {
	s.HeldByCaller()
	s.shares.mu.Lock()
	defer s.shares.mu.Unlock()
	if version := s.Intents.version.Load(); s.shares.positions == nil || version != s.shares.positionsAt {
		s.shares.positions, s.shares.positionsAt = model.Positions(s.Intents.All(), s.shares.held), version
	}
	return s.shares.positions
}
