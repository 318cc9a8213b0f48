package scheduler

import (
	"cmp"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// headStart is the longest that a freed machine is kept for requests ahead that have yet to look at it.
	headStart = 10 * time.Second
	// patience is how long a request of the caller who holds the most can lose what is kept for it to other callers.
	patience = time.Hour
)

// order returns a function that reports whether one waiter goes before another.
func (q *Queue) order() (before func(a, b *waiter) bool) {
	held := sync.OnceValue(q.held)
	// What a caller's earlier requests are about to take counts already, or it would get all of a batch of freed machines.
	share := func(turn *model.Turn) int {
		count := held()[turn.Caller]
		for other := range q.whole {
			if other.turn.Caller == turn.Caller && other.turn.Arrival < turn.Arrival && !other.turn.FillsStock {
				count += len(other.Reserved)
			}
		}
		return count
	}
	return func(a, b *waiter) bool {
		order := cmp.Compare(a.turn.Arrival, b.turn.Arrival)
		if a.turn.Line != b.turn.Line {
			order = a.turn.Compare(&b.turn, share)
		}
		return order < 0 || order == 0 && a.id < b.id
	}
}

// beginTurn is for a waiter for which machines are kept. From then on no other share takes them from it.
// That is put off while its caller holds the most, or one idle moment would win it the whole fleet.
func (q *Queue) beginTurn(w *waiter, reason api.QueueReason) {
	if !w.turn.Began.IsZero() {
		return
	}
	began := time.Now().UTC()
	due := reason == api.QueueStock || time.Since(w.sent) >= patience || !q.holdsMost(w.turn.Line)
	// Those in a line that have machines kept for them begin together or in order, so that none takes from another in a circle.
	var earlier []*waiter
	for _, other := range q.waiters {
		switch begun := !other.turn.Began.IsZero(); {
		case other.turn.Line != w.turn.Line:
		case begun && other.turn.Arrival > w.turn.Arrival:
			if due = true; other.turn.Began.Before(began) {
				began = other.turn.Began
			}
		case !begun && other.turn.Arrival < w.turn.Arrival && other.keeps():
			earlier = append(earlier, other)
		}
	}
	if due {
		for _, each := range append(earlier, w) {
			each.turn.Began = began
		}
	}
}

// holdsMost reports whether a line's caller holds some machines, and more of its share than any other.
func (q *Queue) holdsMost(line model.Line) bool {
	held := q.held()
	for caller, count := range held {
		if caller != line.Caller && count*max(line.Weight, 1) >= held[line.Caller]*max(q.weight(caller), 1) {
			return false
		}
	}
	return held[line.Caller] > 0
}

// wanting yields the demands that may use one of the machines.
func (q *Queue) wanting(ids ...string) iter.Seq[*demand] {
	return func(yield func(*demand) bool) {
		for _, d := range q.demands {
			if slices.ContainsFunc(ids, func(id string) bool { return d.mayUse(q.machine(id)) }) && !yield(d) {
				return
			}
		}
	}
}

// rivalsFor yields the waiters that may use one of the machines, and that waiting could satisfy.
func (q *Queue) rivalsFor(ids ...string) iter.Seq[*waiter] {
	return func(yield func(*waiter) bool) {
		for d := range q.wanting(ids...) {
			for w := range d.waiters {
				if w.Reason != api.QueueNoFit && !yield(w) {
					return
				}
			}
		}
	}
}

// yieldToRivals drops a look's estimate if another goes first for the machines that it awaits.
// If none does, it is those behind whose estimates no longer hold, and it returns their ids.
func (q *Queue) yieldToRivals(w *waiter, found *Look, before func(a, b *waiter) bool) (disturbed []string) {
	var behind []*waiter
	for rival := range q.rivalsFor(found.Awaited...) {
		if before(rival, w) {
			found.Reason, found.Awaited, found.Estimate = api.QueueTurn, nil, time.Time{}
			return nil
		}
		if rival != w && slices.ContainsFunc(rival.Awaited, func(id string) bool { return slices.Contains(found.Awaited, id) }) {
			behind = append(behind, rival)
		}
	}
	for _, rival := range behind {
		disturbed = append(disturbed, rival.disturb())
	}
	return disturbed
}

// Reconsider is for machines that will be free at another time, or for another request. Only
// the first in turn for them looks again, and those who have counted on them.
func (q *Queue) Reconsider(ids ...string) {
	if len(ids) == 0 {
		return
	}
	var disturbed []string
	var first *waiter
	q.mu.Lock()
	before := q.order()
	for w := range q.rivalsFor(ids...) {
		if first == nil || before(w, first) {
			first = w
		}
		if slices.ContainsFunc(w.Awaited, func(id string) bool { return slices.Contains(ids, id) }) {
			disturbed = append(disturbed, w.disturb())
		}
	}
	if first != nil {
		disturbed = append(disturbed, first.disturb())
	}
	q.mu.Unlock()
	q.waker.Wake(disturbed...)
}

// KeptFrom reports whether a request ahead of r has reserved the machine. The loan is not zero if r would be done with it in time.
func (q *Queue) KeptFrom(r *Request, id string) (kept bool, loan model.Loan) {
	q.mu.Lock()
	defer q.mu.Unlock()
	ahead := q.reserved[id]
	if ahead == nil || !q.order()(ahead, cmp.Or(q.waiters[r.ID], &waiter{id: r.ID, turn: r.Turn})) {
		return false, loan
	}
	if r.Lease > 0 && time.Now().Add(r.Lease).Before(ahead.Estimate) {
		loan = model.Loan{For: ahead.id, Until: ahead.Estimate}
	}
	return true, loan
}

// Overtakes reports whether a machine that a request would use has only just become free, and a request ahead has yet to look at it.
func (q *Queue) Overtakes(id string, result Result) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	w, before, machines := q.waiters[id], q.order(), result.Wanted()
	if w == nil {
		return false
	}
	if result.Reason == api.QueueCapacity { // It only keeps them, and has been through this for those that it has.
		machines = slices.DeleteFunc(machines, func(id string) bool { return q.reserved[id] == w })
	}
	// latest has, for each demand, the place of the last of the machines that it may use.
	latest := map[*demand]int{}
	for i, freed := range slices.Backward(q.freed) {
		if time.Since(freed.at) >= headStart {
			break
		}
		if slices.Contains(machines, freed.systemID) {
			for d := range q.wanting(freed.systemID) {
				latest[d] = max(latest[d], q.dropped+i)
			}
		}
	}
	for d, place := range latest {
		for ahead := range d.waiters {
			if ahead.Seen <= place && before(ahead, w) {
				return true
			}
		}
	}
	return false
}
