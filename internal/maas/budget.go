package maas

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Priority says how large a part of the request budget a flow gets while others are waiting too.
type Priority int

// The priorities. A context that names none has Normal.
const (
	// Normal is for work on a few machines.
	Normal Priority = iota
	// Urgent is for the few requests that someone is waiting for now. The others pause between them.
	Urgent
	// Bulk is for work on many machines.
	Bulk
	// Watch is for following the event log. One request of the concurrency is kept for it.
	Watch
	// Background requests go one at a time, when no others are waiting.
	Background
	priorities
)

// stride is what one request counts for against its flow, so Urgent gets 32 turns for each of Bulk's.
var stride = [priorities]uint64{Urgent: 1, Watch: 4, Normal: 8, Bulk: 32, Background: 32}

// Flow is a sender of requests. Flows of one priority take turns, however many requests each has waiting.
type Flow struct {
	Caller   string
	Priority Priority
}

// load is what a request showed about MAAS's load.
type load int

const (
	loadUnknown load = iota
	loadLight
	loadHeavy
)

const (
	// quickToGrow is how many quick answers in a row win back one request of concurrency.
	quickToGrow = 10
	// urgentPause is how long other work waits for an urgent flow's next request. A request that MAAS has
	// begun cannot be overtaken, and a list of machines takes it seconds.
	urgentPause = 2 * time.Second
	// Pauses may add up to longestPause at once, and beyond that to one part in pauseShare of the time.
	longestPause = 15 * time.Second
	pauseShare   = 3
)

// budget decides when each request may go, by weighted fair queueing among the flows.
type budget struct {
	// total is the most requests at once, and shared the most that are not Watch.
	total, shared int
	// rate counts requests, and pauses counts milliseconds.
	rate, pauses *rate.Limiter

	mu sync.Mutex
	// waiting is in order of tag. A request's tag is a stride past its flow's last, or past served if that is later.
	waiting []*waiter
	lastTag map[Flow]uint64
	served  uint64
	active  [priorities]int
	// pausedUntil holds back all but Urgent requests, and timer looks again when that or the rate allows more.
	pausedUntil time.Time
	timer       *time.Timer
	// limit is what is left of shared while MAAS is slow.
	limit int
	quick int
}

type waiter struct {
	priority Priority
	tag      uint64
	// turn is closed when the request may go.
	turn chan struct{}
}

func newBudget(concurrency int, perSecond float64) *budget {
	b := &budget{
		total: concurrency, shared: concurrency, lastTag: map[Flow]uint64{},
		rate: rate.NewLimiter(rate.Inf, 1), pauses: rate.NewLimiter(rate.Every(pauseShare*time.Millisecond), int(longestPause.Milliseconds())),
	}
	if concurrency >= 3 {
		// Writes can wait minutes for a BMC, and must not hold up the event log meanwhile.
		b.shared--
	}
	b.limit = b.shared
	if perSecond > 0 {
		b.rate.SetLimit(rate.Limit(perSecond))
	}
	return b
}

// acquire waits for the request's turn, which must then be released. It gives up when ctx ends or abort is closed.
func (b *budget) acquire(ctx context.Context, flow Flow, abort <-chan struct{}) bool {
	b.mu.Lock()
	w := &waiter{flow.Priority, max(b.lastTag[flow], b.served) + stride[flow.Priority], make(chan struct{})}
	b.lastTag[flow] = w.tag
	at := len(b.waiting)
	for at > 0 && b.waiting[at-1].tag > w.tag {
		at--
	}
	b.waiting = slices.Insert(b.waiting, at, w)
	b.admit()
	b.mu.Unlock()

	select {
	case <-w.turn:
		if !isClosed(abort) {
			return true
		}
	case <-ctx.Done():
	case <-abort:
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if isClosed(w.turn) {
		b.active[w.priority]--
	}
	b.waiting = slices.DeleteFunc(b.waiting, func(other *waiter) bool { return other == w })
	b.admit()
	return false
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (b *budget) release(priority Priority, shown load) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.active[priority]--
	switch shown {
	case loadHeavy:
		b.limit, b.quick = max(b.limit/2, 1), 0
	case loadLight:
		if b.quick++; b.quick == quickToGrow {
			b.limit, b.quick = min(b.limit+1, b.shared), 0
		}
	}
	if priority == Urgent {
		b.pause()
	}
	b.admit()
}

func (b *budget) pause() {
	now := time.Now()
	added := urgentPause - max(b.pausedUntil.Sub(now), 0)
	if b.pauses.AllowN(now, int(added.Milliseconds())) {
		b.pausedUntil = now.Add(urgentPause)
	}
}

// admit lets go what there is room for. A request is chosen only once the rate allows one, so that a later one can still go first.
func (b *budget) admit() {
	for len(b.waiting) > 0 {
		if b.active[Urgent] > 0 {
			b.pause()
		}
		paused := time.Until(b.pausedUntil)
		at := slices.IndexFunc(b.waiting, func(w *waiter) bool { return b.hasRoom(w.priority) && (paused <= 0 || w.priority == Urgent) })
		if at < 0 {
			b.admitAfter(paused)
			return
		}
		if !b.rate.Allow() {
			b.admitAfter(time.Duration((1-b.rate.Tokens())/float64(b.rate.Limit())*float64(time.Second)) + time.Microsecond)
			return
		}
		w := b.waiting[at]
		b.waiting, b.served = slices.Delete(b.waiting, at, at+1), max(b.served, w.tag)
		maps.DeleteFunc(b.lastTag, func(_ Flow, tag uint64) bool { return tag <= b.served })
		b.active[w.priority]++
		close(w.turn)
	}
}

func (b *budget) admitAfter(delay time.Duration) {
	if b.timer != nil {
		b.timer.Stop()
	}
	if delay > 0 {
		b.timer = time.AfterFunc(delay, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.admit()
		})
	}
}

func (b *budget) hasRoom(priority Priority) bool {
	work, background := b.active[Urgent]+b.active[Normal]+b.active[Bulk], b.active[Background]
	switch {
	case b.active[Watch]+work+background >= b.total:
		return false
	case priority == Watch:
		return true
	case priority == Background:
		return background == 0 && work < b.limit && !slices.ContainsFunc(b.waiting, func(w *waiter) bool { return w.priority < Watch })
	}
	// A long background read does not use up a limit that has shrunk to one.
	return work < b.limit && work+background < b.shared
}
