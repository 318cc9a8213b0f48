package handlers

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	capacitySignal = hold.CapacitySignal
	// maxFreed is how many such machines are remembered. A request that has missed more looks at the whole fleet.
	maxFreed = 512
)

// line keeps requests that wait for capacity in order of arrival. Each earmarks the free machines
// that it would use, and later requests leave those alone. It is rebuilt as claims run after a restart.
type line struct {
	keeper *hold.Keeper

	mu        sync.Mutex
	waiters   map[string]*waiter
	earmarked map[string]*waiter
	// freed lists the latest machines to have become free, after dropped earlier ones.
	freed   []string
	dropped int
	// searched is when MAAS was last asked for the Ready machines that fit a filter.
	searched map[string]time.Time
}

type waiter struct {
	arrival  uint64
	earmarks []string
	// seen is how many machines had been freed when the request last looked.
	seen    int
	message string
}

func newLine(keeper *hold.Keeper) *line {
	l := &line{keeper: keeper, waiters: map[string]*waiter{}, earmarked: map[string]*waiter{}, searched: map[string]time.Time{}}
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

func (l *line) free(ids ...string) {
	if len(ids) == 0 {
		return
	}
	l.mu.Lock()
	if l.freed = append(l.freed, ids...); len(l.freed) > 2*maxFreed {
		l.dropped += len(l.freed) - maxFreed
		l.freed = slices.Clone(l.freed[len(l.freed)-maxFreed:])
	}
	l.mu.Unlock()
	l.keeper.Engine.Signal(capacitySignal)
}

func (l *line) position() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dropped + len(l.freed)
}

// wait puts a request in the line, or updates its place.
func (l *line) wait(intent string, next *waiter) {
	l.mu.Lock()
	given := l.removeLocked(intent)
	l.waiters[intent] = next
	for _, id := range next.earmarks {
		l.earmarked[id] = next
	}
	l.mu.Unlock()
	l.free(model.Without(given, next.earmarks...)...)
	if latest := l.keeper.Store.Intents.Get(intent); latest == nil || latest.Phase != model.PhaseClaim {
		l.leave(intent) // It was cancelled meanwhile.
	}
}

func (l *line) leave(intent string) {
	l.mu.Lock()
	given := l.removeLocked(intent)
	l.mu.Unlock()
	l.free(given...)
}

func (l *line) removeLocked(intent string) (earmarks []string) {
	leaver := l.waiters[intent]
	if leaver == nil {
		return nil
	}
	delete(l.waiters, intent)
	for _, id := range leaver.earmarks {
		if l.earmarked[id] == leaver {
			delete(l.earmarked, id)
		}
	}
	return leaver.earmarks
}

// keptFrom reports whether an earlier request has earmarked the machine.
func (l *line) keptFrom(arrival uint64, id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	ahead := l.earmarked[id]
	return ahead != nil && ahead.arrival < arrival
}

// unchanged reports that nothing useful has become free since a waiting request last looked.
// It spares thousands of them a look at the whole fleet each time one machine comes back.
func (l *line) unchanged(intent string, useful func(id string) bool) (message string, ok bool) {
	l.mu.Lock()
	w := l.waiters[intent]
	if w == nil || w.seen < l.dropped {
		l.mu.Unlock()
		return "", false
	}
	freed := l.freed[w.seen-l.dropped:]
	w.seen = l.dropped + len(l.freed)
	l.mu.Unlock()
	return w.message, !slices.ContainsFunc(freed, useful)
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

// stale has a request look at the whole fleet again at its next turn.
func (l *line) stale(intent string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.waiters[intent]; w != nil {
		w.seen = -1
	}
}
