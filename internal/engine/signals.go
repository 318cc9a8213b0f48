package engine

import (
	"slices"
	"sync"

	"github.com/maas-agent/maas-agent/internal/model"
)

// signals wake the intents and tasks that wait for something by name.
type signals struct {
	mu       sync.Mutex
	watchers map[string]map[string]struct{}
	watching map[string][]string
}

// Watcher is a claim or a task.
type Watcher interface{ Watch(signals ...string) }

// watch is one turn's interest in signals.
type watch struct {
	engine *Engine
	// id is an intent's or a task's. It is empty in a plan, which waits for nothing.
	id string
}

// Watch asks for another turn when one of the signals fires. Call it before
// looking at what they stand for, so that no change falls in between.
func (w watch) Watch(names ...string) {
	if w.id == "" {
		return
	}
	s := &w.engine.signals
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if s.watchers[name] == nil {
			s.watchers[name] = map[string]struct{}{}
		}
		s.watchers[name][w.id] = struct{}{}
		s.watching[w.id] = model.With(s.watching[w.id], name)
	}
}

func (s *signals) forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range s.watching[id] {
		if delete(s.watchers[name], id); len(s.watchers[name]) == 0 {
			delete(s.watchers, name)
		}
	}
	delete(s.watching, id)
}

// Signal wakes whoever watches one of the names.
func (e *Engine) Signal(names ...string) {
	var woken []string
	e.signals.mu.Lock()
	for _, name := range names {
		for id := range e.signals.watchers[name] {
			woken = append(woken, id)
		}
		delete(e.signals.watchers, name)
	}
	e.signals.mu.Unlock()
	e.Wake(woken...)
}

// Wake gives intents and tasks another turn, by id.
func (e *Engine) Wake(woken ...string) {
	// The first to have arrived must also be the first in the queue, where a worker may be idle.
	turns := make([]turn, 0, len(woken))
	for _, id := range woken {
		if next, open := e.turnOf(id); open {
			turns = append(turns, next)
		}
	}
	slices.SortFunc(turns, turn.compare)
	e.takeTurns(turns)
	for _, next := range turns {
		next.queue.Add(next.id, next.rank)
	}
}

// takeTurns has the claims that wait for machines change places among themselves, to run in the order of their positions.
func (e *Engine) takeTurns(turns []turn) {
	var places []int
	for i, next := range turns {
		if intent := e.store.Intents.Get(next.id); intent != nil && intent.Waiting != nil && next.queue == e.claimQueue {
			places = append(places, i)
		}
	}
	if len(places) < 2 {
		return
	}
	type waiter struct {
		id       string
		position int
	}
	waiters, positions := make([]waiter, len(places)), e.store.Positions()
	for i, place := range places {
		waiters[i] = waiter{turns[place].id, positions[turns[place].id]}
	}
	slices.SortFunc(waiters, func(a, b waiter) int { return a.position - b.position })
	for i, place := range places {
		turns[place].id = waiters[i].id
	}
}

// MachineSignal fires when a machine's record changes. It is also the name of the machine's lock.
func MachineSignal(systemID string) string { return "machine:" + systemID }

// IntentSignal fires when an intent changes phase.
func IntentSignal(id string) string { return "intent:" + id }

// ClaimSignal fires when a run of an intent's claim ends.
func ClaimSignal(id string) string { return "claim:" + id }

// UnlockSignal fires when a lock is given up.
func UnlockSignal(lock string) string { return "unlock:" + lock }

// TaskSignal fires when a task finishes its steps, or is resumed.
func TaskSignal(id string) string { return "task:" + id }
