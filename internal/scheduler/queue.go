package scheduler

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/policies"
)

const (
	// maxFreed is how many freed machines are remembered. A request that has missed more looks at the whole fleet.
	maxFreed = 512
	// Unseen is the position of a request that must look at the whole fleet at its next turn.
	Unseen = -1
)

// Queue has requests that wait for capacity take turns. Each reserves the machines that it would
// use, and those behind it leave them alone. It is rebuilt as claims run after a restart.
type Queue struct {
	machine func(systemID string) *model.MachineRecord
	held    func() map[string]int
	weight  func(caller string) int
	waker   Waker

	mu sync.Mutex
	// waiters are intents, and tasks that need another machine, by id.
	waiters  map[string]*waiter
	reserved map[string]*waiter
	// whole are the waiters that have reserved all they need.
	whole   map[*waiter]struct{}
	demands map[string]*demand
	// freed lists the latest machines to have become free, after dropped earlier ones.
	freed   []freeing
	dropped int
}

// Waker gives requests another turn: all that watch a signal, or by id.
type Waker interface {
	Signal(names ...string)
	Wake(ids ...string)
}

// Request is an intent, or a task, that wants machines.
type Request struct {
	ID   string
	Turn model.Turn
	// Sender is the caller whose quota it counts against.
	Sender  string
	Sent    time.Time
	Members []model.Member
	// Lease is how long it would hold the machines. With none it cannot borrow.
	Lease time.Duration
	// Plain says that it would fare the same as any other in its line, policies and lease aside.
	Plain bool
	// Since is how recent another's look must be to stand for its own.
	Since time.Time
}

type freeing struct {
	systemID string
	at       time.Time
}

type waiter struct {
	id, sender string
	turn       model.Turn
	sent       time.Time
	lease      time.Duration
	demand     *demand
	// stale says that what it last found may no longer hold, though no machine has become free.
	stale bool
	Look
}

// keeps reports whether machines are kept for it while it sleeps. Others have theirs only until their next look, which is due.
func (w *waiter) keeps() bool { return w.Reason != "" && len(w.Reserved) > 0 }

// NewQueue returns an empty queue, which looks up machines and shares in memory, and tells waker whose turn it may be.
func NewQueue(machine func(systemID string) *model.MachineRecord, held func() map[string]int, weight func(caller string) int, waker Waker) *Queue {
	return &Queue{
		machine: machine, held: held, weight: weight, waker: waker,
		waiters: map[string]*waiter{}, reserved: map[string]*waiter{}, whole: map[*waiter]struct{}{}, demands: map[string]*demand{},
	}
}

// Join gives a request a place, unless it has one, and returns the signal that tells it to look again.
func (q *Queue) Join(r Request) (signal string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w := q.waiters[r.ID]
	if w == nil {
		w = &waiter{id: r.ID, sender: r.Sender, turn: r.Turn, sent: r.Sent, lease: r.Lease, Look: Look{Seen: Unseen}}
		q.waiters[r.ID] = w
	} else if len(w.demand.members) != len(r.Members) {
		q.dropDemand(w) // A stock has more or fewer ready for it.
		w.stale = true
	}
	if w.demand == nil {
		signal = signalFor(r.Members)
		if q.demands[signal] == nil {
			q.demands[signal] = &demand{signal: signal, members: r.Members, waiters: map[*waiter]struct{}{}, refused: map[model.Line]refusal{}}
		}
		w.demand = q.demands[signal]
		w.demand.waiters[w] = struct{}{}
	}
	return w.demand.signal
}

func (q *Queue) dropDemand(w *waiter) {
	if delete(w.demand.waiters, w); len(w.demand.waiters) == 0 {
		delete(q.demands, w.demand.signal)
	}
	w.demand = nil
}

// Leave takes a request out of the queue, and frees what it had reserved.
func (q *Queue) Leave(id string) {
	q.mu.Lock()
	w := q.waiters[id]
	if w == nil {
		q.mu.Unlock()
		return
	}
	given, awaited := q.unreserve(w), w.Awaited
	delete(q.waiters, id)
	q.dropDemand(w)
	q.mu.Unlock()
	q.Free(given...)
	q.Reconsider(awaited...)
}

// unreserve returns the machines that were still the waiter's.
func (q *Queue) unreserve(w *waiter) (given []string) {
	delete(q.whole, w)
	for _, machine := range w.Reserved {
		if q.reserved[machine] == w {
			delete(q.reserved, machine)
			given = append(given, machine)
		}
	}
	return given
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

// GivingWay reports whether a stock has been asked to give a machine up, for another request than the one with this id.
func (q *Queue) GivingWay(systemID, id string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	w := q.reserved[systemID]
	return w != nil && w.id != id && w.Reason == api.QueueStock
}

// Wanted reports whether a waiting request that does not fill a stock has reserved a machine, or may use it.
func (q *Queue) Wanted(systemID string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w := q.reserved[systemID]; w != nil && !w.turn.FillsStock {
		return true
	}
	for w := range q.rivalsFor(systemID) {
		if !w.turn.FillsStock {
			return true
		}
	}
	return false
}

// ReservedFor counts the machines that a caller's requests before an arrival have reserved.
func (q *Queue) ReservedFor(caller string, before uint64) (count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, w := range q.reserved {
		if w.sender == caller && w.turn.Arrival < before {
			count++
		}
	}
	return count
}

// Unavailable says why a machine cannot be allocated, whoever asks, or "".
func Unavailable(record *model.MachineRecord) string {
	switch {
	case record.Held():
		return "held by an allocation"
	case record.Retired():
		return "retired"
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
	if len(ids) == 0 {
		return
	}
	var signals []string
	q.mu.Lock()
	for _, id := range ids {
		q.freed = append(q.freed, freeing{id, time.Now()})
	}
	for d := range q.wanting(ids...) {
		signals = append(signals, d.signal)
	}
	if len(q.freed) > 2*maxFreed {
		q.dropped += len(q.freed) - maxFreed
		q.freed = slices.Clone(q.freed[len(q.freed)-maxFreed:])
	}
	q.mu.Unlock()
	q.waker.Signal(signals...)
}

// Disturb has whoever has reserved a machine look again, since it may not be coming after all.
func (q *Queue) Disturb(id string) {
	var disturbed []string
	q.mu.Lock()
	if w := q.reserved[id]; w != nil && w.keeps() {
		disturbed = append(disturbed, w.disturb())
	}
	q.mu.Unlock()
	q.waker.Wake(disturbed...)
}

func (w *waiter) disturb() (id string) {
	w.stale = true
	return w.id
}

// StartLook returns how many machines have been freed so far. What changes from now on brings the request another look.
func (q *Queue) StartLook(id string) (seen int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w := q.waiters[id]; w != nil {
		w.stale = false
	}
	return q.dropped + len(q.freed)
}

// Note keeps what a request in the queue has found. With share, those behind it that ask for the same need not look.
func (q *Queue) Note(id string, found Look, share bool) {
	q.mu.Lock()
	w := q.waiters[id]
	if w == nil {
		q.mu.Unlock()
		return
	}
	if found.Reason != "" && len(found.Reserved) > 0 {
		q.beginTurn(w, found.Reason)
	}
	before, promised := q.order(), w.Estimate
	disturbed := q.yieldToRivals(w, &found, before)
	given := model.Without(q.unreserve(w), found.Reserved...)
	w.Look = found
	for _, machine := range found.Reserved {
		switch other := q.reserved[machine]; {
		case other == nil || other == w || !other.keeps():
		case before(other, w):
			disturbed = append(disturbed, w.disturb())
			continue
		default:
			disturbed = append(disturbed, other.disturb())
		}
		q.reserved[machine] = w
	}
	if len(found.Reserved) == len(w.demand.members) {
		q.whole[w] = struct{}{}
	}
	if share {
		w.demand.refused[w.turn.Line] = refusal{found, w.turn.Arrival, w.lease}
	}
	if found.Estimate.After(promised) {
		given = append(given, found.Reserved...) // More can borrow them now.
	}
	q.mu.Unlock()
	q.Free(given...)
	q.waker.Wake(disturbed...)
}

// Standing returns what a request last found, and what to store with its intent.
func (q *Queue) Standing(id string) (message string, waiting model.Waiting) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w := q.waiters[id]
	if w == nil {
		return "", model.Waiting{}
	}
	return w.Message, model.Waiting{Turn: w.turn, Machines: len(w.demand.members), Reason: cmp.Or(w.Reason, api.QueueTurn), Estimate: w.Estimate}
}

// Unchanged reports that nothing useful has become free since a waiting request, or one like it, last looked.
// It spares thousands of them a look at the whole fleet each time one machine comes back.
func (q *Queue) Unchanged(r Request, current *policies.List, useful func(*model.MachineRecord) bool) bool {
	q.mu.Lock()
	w := q.waiters[r.ID]
	if w == nil || w.stale {
		q.mu.Unlock()
		return false
	}
	last, d := w.Look, w.demand
	if ahead := d.refused[w.turn.Line]; r.Plain && ahead.standsFor(w) && ahead.At.After(r.Since) {
		last.Seen, last.Policies, last.Message = ahead.Seen, ahead.Policies, cmp.Or(w.Message, ahead.Message)
		if last.Reason == "" && ahead.Reason == api.QueueNoFit {
			last.Reason = ahead.Reason
		}
	}
	if last.Seen < q.dropped || last.Policies != current {
		q.mu.Unlock()
		return false
	}
	freed := q.freed[last.Seen-q.dropped:]
	last.Seen = q.dropped + len(q.freed)
	q.mu.Unlock()

	if slices.ContainsFunc(freed, func(f freeing) bool {
		record := q.machine(f.systemID)
		return record != nil && useful(record) && d.mayUse(record)
	}) {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	w.Look = last
	return true
}
