// Package queue is a work queue of keys: each key is worked on by one worker at
// a time, and adding it again meanwhile makes for one more turn.
package queue

import (
	"container/heap"
	"context"
	"sync"
	"time"
)

// Queue hands out keys lowest rank first.
type Queue struct {
	mu      sync.Mutex
	items   map[string]*item
	ready   byRank
	added   uint64
	stopped bool
	wake    chan struct{}
}

type item struct {
	key string
	// added breaks ties between equal ranks.
	rank, added      uint64
	waiting, running bool
	timer            *time.Timer
}

// New returns an empty queue.
func New() *Queue { return &Queue{items: map[string]*item{}, wake: make(chan struct{}, 1)} }

// Add makes a key due now.
func (q *Queue) Add(key string, rank uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return
	}
	it := q.items[key]
	if it == nil {
		it = &item{key: key}
		q.items[key] = it
	}
	if it.waiting {
		return
	}
	if it.timer != nil {
		it.timer.Stop()
		it.timer = nil
	}
	q.added++
	it.waiting, it.rank, it.added = true, rank, q.added
	if !it.running {
		q.push(it)
	}
}

// Run calls work for each key that is due, until ctx ends. Work returns when the
// key is next due by itself, or the zero time for never.
func (q *Queue) Run(ctx context.Context, workers int, work func(ctx context.Context, key string) time.Time) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for it := q.next(ctx); it != nil; it = q.next(ctx) {
				q.finish(it, work(ctx, it.key))
			}
		})
	}
	running.Wait()

	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	for _, it := range q.items {
		if it.timer != nil {
			it.timer.Stop()
		}
	}
}

func (q *Queue) push(it *item) {
	heap.Push(&q.ready, it)
	q.signal()
}

func (q *Queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *Queue) next(ctx context.Context) *item {
	for ctx.Err() == nil {
		q.mu.Lock()
		if len(q.ready) > 0 {
			it := heap.Pop(&q.ready).(*item)
			it.waiting, it.running = false, true
			if len(q.ready) > 0 {
				q.signal()
			}
			q.mu.Unlock()
			return it
		}
		q.mu.Unlock()
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
	return nil
}

func (q *Queue) finish(it *item, due time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it.running = false
	switch rank := it.rank; {
	case it.waiting:
		q.push(it)
	case due.IsZero():
		delete(q.items, it.key)
	default:
		it.timer = time.AfterFunc(time.Until(due), func() { q.Add(it.key, rank) })
	}
}

type byRank []*item

func (h byRank) Len() int      { return len(h) }
func (h byRank) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byRank) Push(x any)   { *h = append(*h, x.(*item)) }

func (h byRank) Less(i, j int) bool {
	if h[i].rank != h[j].rank {
		return h[i].rank < h[j].rank
	}
	return h[i].added < h[j].added
}

func (h *byRank) Pop() any {
	last := len(*h) - 1
	it := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return it
}
