package engine

import (
	"slices"
	"strings"
	"sync"

	"github.com/maas-agent/maas-agent/internal/model"
)

// locks give tasks sole use of machines, names and identities. Each is stored in its task's record.
type locks struct {
	mu      sync.RWMutex
	holders map[string]string
}

// TryLock takes all the locks for a holder, or none.
func (e *Engine) TryLock(holder string, names ...string) bool {
	e.locks.mu.Lock()
	defer e.locks.mu.Unlock()
	for _, name := range names {
		if other, taken := e.locks.holders[name]; taken && other != holder {
			return false
		}
	}
	for _, name := range names {
		e.locks.holders[name] = holder
	}
	return true
}

// Unlock gives up those of the locks that the holder has.
func (e *Engine) Unlock(holder string, names ...string) {
	var freed []string
	e.locks.mu.Lock()
	for _, name := range names {
		if e.locks.holders[name] == holder {
			delete(e.locks.holders, name)
			freed = append(freed, name)
		}
	}
	e.locks.mu.Unlock()
	for _, name := range freed {
		e.Signal(UnlockSignal(name))
		for _, tell := range e.onUnlock {
			tell(name)
		}
	}
}

// OnUnlock has tell called for each lock that is given up. It must be called before Run.
func (e *Engine) OnUnlock(tell func(name string)) { e.onUnlock = append(e.onUnlock, tell) }

// LockedBy returns the id of the intent whose task has a lock, or "".
func (e *Engine) LockedBy(name string) string {
	intent, _, _ := strings.Cut(e.holder(name), ".")
	return intent
}

// TaskWith returns the stored record of the task that has a lock, or nil.
func (e *Engine) TaskWith(name string) *model.Task { return e.store.Tasks.Get(e.holder(name)) }

func (e *Engine) holder(name string) string {
	e.locks.mu.RLock()
	defer e.locks.mu.RUnlock()
	return e.locks.holders[name]
}

// Lock takes all the locks or none. If it cannot, the task is woken when one is given up.
func (t *Task) Lock(names ...string) bool {
	for _, name := range names {
		t.Watch(UnlockSignal(name))
	}
	if !t.engine.TryLock(t.ID(), names...) {
		return false
	}
	t.Locks = model.With(t.Locks, names...)
	return true
}

// Unlock gives up locks when the task is next saved. The others last until the intent ends.
func (t *Task) Unlock(names ...string) {
	t.Locks = model.Without(t.Locks, names...)
	t.unlocked = append(t.unlocked, names...)
}

// Barred reports whether another task has the lock.
func (t *Task) Barred(name string) bool {
	holder := t.engine.holder(name)
	return holder != "" && holder != t.ID()
}

// limit caps how many tasks do one thing at once. Those that wait get their turn in order of arrival.
type limit struct {
	size int

	mu      sync.Mutex
	holders map[string]struct{}
	waiting []turn
}

func (l *limit) take(asker turn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, holds := l.holders[asker.id]; holds {
		return true
	}
	if len(l.holders) < l.size {
		l.holders[asker.id] = struct{}{}
		return true
	}
	if at, waits := slices.BinarySearchFunc(l.waiting, asker, turn.compare); !waits {
		l.waiting = slices.Insert(l.waiting, at, asker)
	}
	return false
}

func (l *limit) leave(leaver turn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.holders, leaver.id)
	if at, waits := slices.BinarySearchFunc(l.waiting, leaver, turn.compare); waits {
		l.waiting = slices.Delete(l.waiting, at, at+1)
	}
	for len(l.holders) < l.size && len(l.waiting) > 0 {
		next := l.waiting[0]
		l.waiting = l.waiting[1:]
		l.holders[next.id] = struct{}{}
		next.queue.Add(next.id, next.rank)
	}
}
