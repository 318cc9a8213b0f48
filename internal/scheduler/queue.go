package scheduler

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/policies"
)

const (
	// maxFreed is how many freed machines are remembered. A request that has missed more looks at the whole fleet.
	maxFreed = 512
	// headStart is the longest that a freed machine is kept for earlier requests that have yet to look at it.
	headStart = 10 * time.Second
	// Unseen is the position of a request that must look at the whole fleet at its next turn.
	Unseen = -1
)

// Queue keeps requests that wait for capacity in order of arrival. Each reserves the free machines
// that it would use, and later requests leave those alone. It is rebuilt as claims run after a restart.
type Queue struct {
	machine func(systemID string) *model.MachineRecord
	wake    func(signals ...string)

	mu sync.Mutex
	// waiters are intents, and tasks that need another machine, by id.
	waiters  map[string]*waiter
	reserved map[string]*waiter
	demands  map[string]*demand
	// freed lists the latest machines to have become free, after dropped earlier ones.
	freed   []freeing
	dropped int
}

// Request is an intent, or a task, that wants machines.
type Request struct {
	ID      string
	Arrival uint64
	Caller  string
	Members []model.Member
	// FillsStock says that it takes machines only to have them wait.
	FillsStock bool
	// Plain says that it would fare the same whoever had sent it, policies aside.
	Plain bool
	// Since is how recent another's look must be to stand for its own.
	Since time.Time
}

// NewQueue returns an empty queue, which looks machines up in memory, and tells wake whose turn it may be.
func NewQueue(machine func(systemID string) *model.MachineRecord, wake func(signals ...string)) *Queue {
	return &Queue{machine: machine, wake: wake, waiters: map[string]*waiter{}, reserved: map[string]*waiter{}, demands: map[string]*demand{}}
}

// Join gives a request a place, unless it has one, and returns the signal that tells it to look again.
func (q *Queue) Join(r Request) (signal string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w := q.waiters[r.ID]
	if w == nil {
		signal := signalFor(r.Members)
		if q.demands[signal] == nil {
			q.demands[signal] = &demand{signal: signal, members: r.Members, waiters: map[*waiter]struct{}{}}
		}
		w = &waiter{id: r.ID, caller: r.Caller, fillsStock: r.FillsStock, demand: q.demands[signal], Look: Look{Arrival: r.Arrival, Seen: Unseen}}
		q.waiters[r.ID], w.demand.waiters[w] = w, struct{}{}
	}
	return w.demand.signal
}

// ReservedBy returns the id of the request that has reserved a machine, or "".
func (q *Queue) ReservedBy(systemID string) string {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w := q.reserved[systemID]; w != nil {
		return w.id
	}
	return ""
}

// Wanted reports whether a waiting request that does not fill a stock has reserved a machine, or may use it.
func (q *Queue) Wanted(systemID string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w := q.reserved[systemID]; w != nil && !w.fillsStock {
		return true
	}
	for _, d := range q.wanting(systemID) {
		for w := range d.waiters {
			if !w.fillsStock {
				return true
			}
		}
	}
	return false
}

// ReservedFor counts the machines that a caller's requests before an arrival have reserved.
func (q *Queue) ReservedFor(caller string, before uint64) (count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, w := range q.reserved {
		if w.caller == caller && w.Arrival < before {
			count++
		}
	}
	return count
}

type freeing struct {
	systemID string
	at       time.Time
}

type waiter struct {
	id, caller string
	fillsStock bool
	demand     *demand
	Look
}

// Unavailable says why a machine cannot be allocated, whoever asks, or "".
func Unavailable(record *model.MachineRecord) string {
	switch {
	case record.Held():
		return "held by an allocation"
	case record.Quarantined():
		return "quarantined"
	case !record.Idle():
		return "not Ready"
	case record.EraseOwed.Erase:
		return "still to be erased"
	case record.Due.Trigger == model.TriggerReady:
		return "waiting for its ready policies"
	}
	return ""
}

// Free wakes the requests that may be able to use the machines.
func (q *Queue) Free(ids ...string) {
	var signals []string
	q.mu.Lock()
	for _, id := range ids {
		q.freed = append(q.freed, freeing{id, time.Now()})
		for _, d := range q.wanting(id) {
			signals = append(signals, d.signal)
		}
	}
	if len(q.freed) > 2*maxFreed {
		q.dropped += len(q.freed) - maxFreed
		q.freed = slices.Clone(q.freed[len(q.freed)-maxFreed:])
	}
	q.mu.Unlock()
	q.wake(signals...)
}

func (q *Queue) wanting(id string) (demands []*demand) {
	record := q.machine(id)
	for _, d := range q.demands {
		if d.mayUse(record) {
			demands = append(demands, d)
		}
	}
	return demands
}

// Position is how many machines have been freed so far.
func (q *Queue) Position() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped + len(q.freed)
}

// Note keeps what a request in the queue has found. With share, those behind it that ask for the same need not look.
func (q *Queue) Note(id string, found Look, share bool) {
	q.mu.Lock()
	var given []string
	if w := q.waiters[id]; w != nil {
		given, w.Look = q.unreserve(w), found
		for _, machine := range found.Reserved {
			q.reserved[machine] = w
		}
		if share {
			w.demand.refused = found
		}
	}
	q.mu.Unlock()
	q.Free(model.Without(given, found.Reserved...)...)
}

// Leave takes a request out of the queue, and frees what it had reserved.
func (q *Queue) Leave(id string) {
	q.mu.Lock()
	var given []string
	if w := q.waiters[id]; w != nil {
		given = q.unreserve(w)
		delete(q.waiters, id)
		if delete(w.demand.waiters, w); len(w.demand.waiters) == 0 {
			delete(q.demands, w.demand.signal)
		}
	}
	q.mu.Unlock()
	q.Free(given...)
}

func (q *Queue) unreserve(w *waiter) []string {
	for _, machine := range w.Reserved {
		if q.reserved[machine] == w {
			delete(q.reserved, machine)
		}
	}
	return w.Reserved
}

// KeptFrom reports whether an earlier request has reserved the machine.
func (q *Queue) KeptFrom(arrival uint64, id string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	ahead := q.reserved[id]
	return ahead != nil && ahead.Arrival < arrival
}

// Overtakes reports whether one of the machines has only just become free, and an earlier request has yet to look at it.
func (q *Queue) Overtakes(arrival uint64, ids []string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, freed := range slices.Backward(q.freed) {
		if time.Since(freed.at) >= headStart {
			break
		}
		if !slices.Contains(ids, freed.systemID) {
			continue
		}
		for _, d := range q.wanting(freed.systemID) {
			for ahead := range d.waiters {
				if ahead.Arrival < arrival && ahead.Seen <= q.dropped+i {
					return true
				}
			}
		}
	}
	return false
}

// Unchanged reports that nothing useful has become free since a waiting request, or one like it, last looked.
// It spares thousands of them a look at the whole fleet each time one machine comes back.
func (q *Queue) Unchanged(r Request, current *policies.List, free func(*model.MachineRecord) bool) (message string, ok bool) {
	q.mu.Lock()
	w := q.waiters[r.ID]
	if w == nil {
		q.mu.Unlock()
		return "", false
	}
	last := w.Look
	if ahead := w.demand.refused; r.Plain && len(w.Reserved) == 0 && ahead.Arrival < w.Arrival && ahead.At.After(r.Since) && ahead.Seen >= w.Seen {
		last.Seen, last.Policies, last.Message = ahead.Seen, ahead.Policies, cmp.Or(w.Message, ahead.Message)
	}
	if last.Seen < q.dropped || last.Policies != current {
		q.mu.Unlock()
		return "", false
	}
	freed := q.freed[last.Seen-q.dropped:]
	last.Seen = q.dropped + len(q.freed)
	q.mu.Unlock()

	if slices.ContainsFunc(freed, func(f freeing) bool {
		record := q.machine(f.systemID)
		return record != nil && free(record) && w.demand.mayUse(record)
	}) {
		return "", false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	w.Look = last
	return last.Message, true
}
