package handlers

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/policies"
)

const (
	// maxFreed is how many freed machines are remembered. A request that has missed more looks at the whole fleet.
	maxFreed = 512
	// headStart is the longest that a freed machine is kept for earlier requests that have yet to look at it.
	headStart = 10 * time.Second
	// unseen is the position of a request that must look at the whole fleet at its next turn.
	unseen = -1
)

// line keeps requests that wait for capacity in order of arrival. Each earmarks the free machines
// that it would use, and later requests leave those alone. It is rebuilt as claims run after a restart.
type line struct {
	keeper *hold.Keeper

	mu sync.Mutex
	// waiters are intents, and tasks that need another machine, by id.
	waiters   map[string]*waiter
	earmarked map[string]*waiter
	demands   map[string]*demand
	// freed lists the latest machines to have become free, after dropped earlier ones.
	freed   []freeing
	dropped int
	// searched is when MAAS was last asked for the Ready machines that fit a filter.
	searched map[string]time.Time
}

type freeing struct {
	systemID string
	at       time.Time
}

type waiter struct {
	demand *demand
	look
}

func newLine(keeper *hold.Keeper) *line {
	l := &line{
		keeper: keeper, waiters: map[string]*waiter{}, earmarked: map[string]*waiter{}, demands: map[string]*demand{}, searched: map[string]time.Time{},
	}
	keeper.Store.Machines.OnChange(func(_, after *model.MachineRecord) {
		if after != nil && unavailable(after) == "" {
			l.free(after.SystemID)
		}
	})
	keeper.Engine.OnUnlock(func(lock string) {
		if id, isMachine := strings.CutPrefix(lock, engine.MachineSignal("")); isMachine {
			if record := keeper.Store.Machines.Get(id); record != nil && unavailable(record) == "" {
				l.free(id)
			}
		}
	})
	keeper.Store.Intents.OnChange(func(before, after *model.Intent) {
		if before != nil && before.Phase != after.Phase {
			l.leave(after.ID())
			for index := range before.Tasks {
				l.leave(model.TaskID(after.ID(), index))
			}
		}
	})
	return l
}

// unavailable says why a machine cannot be allocated, whoever asks, or "".
func unavailable(record *model.MachineRecord) string {
	switch {
	case record.Held():
		return "held by an allocation"
	case record.Quarantined():
		return "quarantined"
	case !hold.Idle(record):
		return "not Ready"
	case record.EraseOwed.Erase:
		return "still to be erased"
	case record.Due.Trigger == model.TriggerReady:
		return "waiting for its ready policies"
	}
	return ""
}

// free wakes the requests that may be able to use the machines.
func (l *line) free(ids ...string) {
	var signals []string
	l.mu.Lock()
	for _, id := range ids {
		l.freed = append(l.freed, freeing{id, time.Now()})
		for _, d := range l.wanting(id) {
			signals = append(signals, d.signal)
		}
	}
	if len(l.freed) > 2*maxFreed {
		l.dropped += len(l.freed) - maxFreed
		l.freed = slices.Clone(l.freed[len(l.freed)-maxFreed:])
	}
	l.mu.Unlock()
	l.keeper.Engine.Signal(signals...)
}

func (l *line) wanting(id string) (demands []*demand) {
	record := l.keeper.Store.Machines.Get(id)
	for _, d := range l.demands {
		if d.mayUse(record) {
			demands = append(demands, d)
		}
	}
	return demands
}

func (l *line) position() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dropped + len(l.freed)
}

// join gives an order a place in the line, unless it has one, and returns the signal that tells it to look again.
func (l *line) join(o order) (signal string) {
	l.mu.Lock()
	w := l.waiters[o.place]
	if w == nil {
		signal := signalFor(o.members)
		if l.demands[signal] == nil {
			l.demands[signal] = &demand{signal: signal, members: o.members, waiters: map[*waiter]struct{}{}}
		}
		w = &waiter{demand: l.demands[signal], look: look{arrival: o.intent.Arrival, seen: unseen}}
		l.waiters[o.place], w.demand.waiters[w] = w, struct{}{}
	}
	l.mu.Unlock()
	if latest := l.keeper.Store.Intents.Get(o.intent.ID()); latest == nil || latest.Phase != o.intent.Phase {
		l.leave(o.place) // It was cancelled meanwhile.
	}
	return w.demand.signal
}

// note keeps what a request in the line has found. With share, those behind it that ask for the same need not look.
func (l *line) note(id string, found look, share bool) {
	l.mu.Lock()
	var given []string
	if w := l.waiters[id]; w != nil {
		given, w.look = l.unmark(w), found
		for _, machine := range found.earmarks {
			l.earmarked[machine] = w
		}
		if share {
			w.demand.refused = found
		}
	}
	l.mu.Unlock()
	l.free(model.Without(given, found.earmarks...)...)
}

func (l *line) leave(id string) {
	l.mu.Lock()
	var given []string
	if w := l.waiters[id]; w != nil {
		given = l.unmark(w)
		delete(l.waiters, id)
		if delete(w.demand.waiters, w); len(w.demand.waiters) == 0 {
			delete(l.demands, w.demand.signal)
		}
	}
	l.mu.Unlock()
	l.free(given...)
}

func (l *line) unmark(w *waiter) (earmarks []string) {
	for _, machine := range w.earmarks {
		if l.earmarked[machine] == w {
			delete(l.earmarked, machine)
		}
	}
	return w.earmarks
}

// keptFrom reports whether an earlier request has earmarked the machine.
func (l *line) keptFrom(arrival uint64, id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	ahead := l.earmarked[id]
	return ahead != nil && ahead.arrival < arrival
}

// overtakes reports whether one of the machines has only just become free, and an earlier request has yet to look at it.
func (l *line) overtakes(arrival uint64, ids []string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, freed := range slices.Backward(l.freed) {
		if time.Since(freed.at) >= headStart {
			break
		}
		if !slices.Contains(ids, freed.systemID) {
			continue
		}
		for _, d := range l.wanting(freed.systemID) {
			for ahead := range d.waiters {
				if ahead.arrival < arrival && ahead.seen <= l.dropped+i {
					return true
				}
			}
		}
	}
	return false
}

// unchanged reports that nothing useful has become free since a waiting request, or one like it, last looked.
// It spares thousands of them a look at the whole fleet each time one machine comes back.
func (l *line) unchanged(o order, current *policies.List, free func(*model.MachineRecord) bool) (message string, ok bool) {
	l.mu.Lock()
	w := l.waiters[o.place]
	if w == nil {
		l.mu.Unlock()
		return "", false
	}
	last := w.look
	if ahead := w.demand.refused; o.plain() && len(w.earmarks) == 0 && ahead.arrival < w.arrival && ahead.at.After(o.since) && ahead.seen >= w.seen {
		last.seen, last.policies, last.message = ahead.seen, ahead.policies, cmp.Or(w.message, ahead.message)
	}
	if last.seen < l.dropped || last.policies != current {
		l.mu.Unlock()
		return "", false
	}
	freed := l.freed[last.seen-l.dropped:]
	last.seen = l.dropped + len(l.freed)
	l.mu.Unlock()

	if slices.ContainsFunc(freed, func(f freeing) bool {
		record := l.keeper.Store.Machines.Get(f.systemID)
		return record != nil && free(record) && w.demand.mayUse(record)
	}) {
		return "", false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	w.look = last
	return last.message, true
}

// searchedSince reports whether a search of MAAS has begun after a time.
func (l *line) searchedSince(filter string, since time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.searched[filter].After(since)
}

func (l *line) noteSearch(filter string, start time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.searched) > maxFreed {
		clear(l.searched)
	}
	l.searched[filter] = start
}
