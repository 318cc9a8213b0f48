package handlers

import (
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
	intent   *model.Intent
	earmarks []string
	// seen is how many machines had been freed when the request last looked.
	seen     int
	policies *policies.List
	message  string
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

func (l *line) free(ids ...string) {
	if len(ids) == 0 {
		return
	}
	l.mu.Lock()
	for _, id := range ids {
		l.freed = append(l.freed, freeing{id, time.Now()})
	}
	if len(l.freed) > 2*maxFreed {
		l.dropped += len(l.freed) - maxFreed
		l.freed = slices.Clone(l.freed[len(l.freed)-maxFreed:])
	}
	l.mu.Unlock()
	l.keeper.Engine.Signal(hold.CapacitySignal)
}

func (l *line) position() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dropped + len(l.freed)
}

// wait puts a request in the line, or updates its place.
func (l *line) wait(id string, next *waiter) {
	l.mu.Lock()
	given := l.removeLocked(id)
	l.waiters[id] = next
	for _, machine := range next.earmarks {
		l.earmarked[machine] = next
	}
	l.mu.Unlock()
	l.free(model.Without(given, next.earmarks...)...)
	if latest := l.keeper.Store.Intents.Get(next.intent.ID()); latest == nil || latest.Phase != next.intent.Phase {
		l.leave(id) // It was cancelled meanwhile.
	}
}

func (l *line) leave(id string) {
	l.mu.Lock()
	given := l.removeLocked(id)
	l.mu.Unlock()
	l.free(given...)
}

func (l *line) removeLocked(id string) (earmarks []string) {
	leaver := l.waiters[id]
	if leaver == nil {
		return nil
	}
	delete(l.waiters, id)
	for _, machine := range leaver.earmarks {
		if l.earmarked[machine] == leaver {
			delete(l.earmarked, machine)
		}
	}
	return leaver.earmarks
}

// keptFrom reports whether an earlier request has earmarked the machine.
func (l *line) keptFrom(arrival uint64, id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	ahead := l.earmarked[id]
	return ahead != nil && ahead.intent.Arrival < arrival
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
		for _, ahead := range l.waiters {
			if ahead.intent.Arrival < arrival && ahead.seen <= l.dropped+i {
				return true
			}
		}
		break
	}
	return false
}

// unchanged reports that nothing useful has become free since a waiting request last looked.
// It spares thousands of them a look at the whole fleet each time one machine comes back.
func (l *line) unchanged(intent string, current *policies.List, useful func(id string) bool) (message string, ok bool) {
	l.mu.Lock()
	w := l.waiters[intent]
	if w == nil || w.seen < l.dropped || w.policies != current {
		l.mu.Unlock()
		return "", false
	}
	freed := l.freed[w.seen-l.dropped:]
	w.seen = l.dropped + len(l.freed)
	l.mu.Unlock()
	return w.message, !slices.ContainsFunc(freed, func(f freeing) bool { return useful(f.systemID) })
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
		w.seen = unseen
	}
}
