package maas

import (
	"container/list"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// lane is a request's priority, the highest first.
type lane int

const (
	laneUrgent lane = iota
	laneNormal
	laneBackground
	lanes
)

// pace is what a request showed about MAAS's load.
type pace int

const (
	paceUnknown pace = iota
	paceQuick
	paceSlow
)

// quickToGrow is how many quick answers in a row win back one request of concurrency.
const quickToGrow = 10

// budget decides when each request may go: by lane, and within a lane in order of arrival.
type budget struct {
	// total is the most requests at once, and shared the most that are not urgent.
	total, shared int
	rate          *rate.Limiter

	mu      sync.Mutex
	waiting [lanes]list.List // of chan struct{}, closed when it is that request's turn
	active  [lanes]int
	// limit is what is left of shared while MAAS is slow.
	limit int
	quick int
}

func newBudget(concurrency int, perSecond float64) *budget {
	b := &budget{total: concurrency, shared: concurrency, rate: rate.NewLimiter(rate.Inf, 1)}
	if concurrency >= 3 {
		// Writes can wait minutes for a BMC, and must not hold up the event log meanwhile.
		b.shared--
	}
	b.limit = b.shared
	if perSecond > 0 {
		b.rate = rate.NewLimiter(rate.Limit(perSecond), 1)
	}
	return b
}

// acquire waits for the request's turn, which must then be released. It gives up when ctx ends or abort is closed.
func (b *budget) acquire(ctx context.Context, l lane, abort <-chan struct{}) bool {
	turn := make(chan struct{})
	b.mu.Lock()
	place := b.waiting[l].PushBack(turn)
	b.admit()
	b.mu.Unlock()

	if await(ctx, turn, abort) && b.awaitRate(ctx, abort) {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if isClosed(turn) {
		b.active[l]--
	} else {
		b.waiting[l].Remove(place)
	}
	b.admit()
	return false
}

func (b *budget) awaitRate(ctx context.Context, abort <-chan struct{}) bool {
	token := b.rate.Reserve()
	if delay := token.Delay(); delay > 0 && !await(ctx, time.After(delay), abort) {
		token.Cancel()
		return false
	}
	return true
}

func await[T any](ctx context.Context, ready <-chan T, abort <-chan struct{}) bool {
	select {
	case <-ready:
		return !isClosed(abort)
	case <-ctx.Done():
	case <-abort:
	}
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

func (b *budget) release(l lane, p pace) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.active[l]--
	switch p {
	case paceSlow:
		b.limit, b.quick = max(b.limit/2, 1), 0
	case paceQuick:
		if b.quick++; b.quick == quickToGrow {
			b.limit, b.quick = min(b.limit+1, b.shared), 0
		}
	}
	b.admit()
}

func (b *budget) admit() {
	for l := range lanes {
		for queue := &b.waiting[l]; queue.Len() > 0 && b.hasRoom(l); b.active[l]++ {
			close(queue.Remove(queue.Front()).(chan struct{}))
		}
	}
}

func (b *budget) hasRoom(l lane) bool {
	normal, background := b.active[laneNormal], b.active[laneBackground]
	switch {
	case b.active[laneUrgent]+normal+background >= b.total:
		return false
	case l == laneUrgent:
		return true
	case l == laneNormal:
		// A long background read does not use up a limit that has shrunk to one.
		return normal < b.limit && normal+background < b.shared
	}
	return background == 0 && normal < b.limit && b.waiting[laneNormal].Len() == 0
}
