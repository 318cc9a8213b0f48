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
	poolOf func(key string) string
	// wake tells Run that a pool may need another worker.
	wake chan struct{}

	mu      sync.Mutex
	items   map[string]*item
	pools   map[string]*pool
	added   uint64
	stopped bool
}

// pool exists while it has keys that are due, or workers.
type pool struct {
	ready   byRank
	workers int
}

type item struct {
	key, pool string
	// added breaks ties between equal ranks.
	rank, added      uint64
	waiting, running bool
	timer            *time.Timer
}

// New returns an empty queue.
func New() *Queue { return NewPooled(func(string) string { return "" }) }

// NewPooled returns a queue that has workers for each pool, so that a key waits only for those of its own pool.
func NewPooled(poolOf func(key string) string) *Queue {
	return &Queue{poolOf: poolOf, items: map[string]*item{}, pools: map[string]*pool{}, wake: make(chan struct{}, 1)}
}

// Add makes a key due now.
func (q *Queue) Add(key string, rank uint64) {
	pool := q.poolOf(key)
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
	it.waiting, it.pool, it.rank, it.added = true, pool, rank, q.added
	if !it.running {
		q.push(it)
	}
}

// Run calls work for each key that is due, on that many workers for each pool, until ctx ends.
// Work returns when the key is next due by itself, or the zero time for never.
func (q *Queue) Run(ctx context.Context, workers int, work func(ctx context.Context, key string) time.Time) {
	var running sync.WaitGroup
	for ctx.Err() == nil {
		q.mu.Lock()
		for name, p := range q.pools {
			for ; p.workers < workers && len(p.ready) > 0; p.workers++ {
				it := p.pop()
				running.Go(func() {
					for ; it != nil; it = q.next(ctx, name) {
						q.finish(it, work(ctx, it.key))
					}
				})
			}
		}
		q.mu.Unlock()
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
	running.Wait()
	q.stop()
}

// RunInOrder is Run with one worker, except that the next key waits no longer than patience for a slow one.
func (q *Queue) RunInOrder(ctx context.Context, patience time.Duration, work func(ctx context.Context, key string) time.Time) {
	var running sync.WaitGroup
	for it := q.await(ctx); it != nil; it = q.await(ctx) {
		done := make(chan struct{})
		running.Go(func() {
			defer close(done)
			q.finish(it, work(ctx, it.key))
		})
		select {
		case <-done:
		case <-time.After(patience):
		}
	}
	running.Wait()
	q.stop()
}

// await returns the next key of a queue that has no pools, or nil once ctx has ended.
func (q *Queue) await(ctx context.Context) (it *item) {
	for ctx.Err() == nil {
		q.mu.Lock()
		if p := q.pools[""]; p != nil && len(p.ready) > 0 {
			it = p.pop()
		}
		if q.mu.Unlock(); it != nil {
			return it
		}
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
	return nil
}

func (q *Queue) stop() {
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
	if q.pools[it.pool] == nil {
		q.pools[it.pool] = &pool{}
	}
	heap.Push(&q.pools[it.pool].ready, it)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (p *pool) pop() *item {
	it := heap.Pop(&p.ready).(*item)
	it.waiting, it.running = false, true
	return it
}

// next returns a worker's next key, or nil when the worker is to end.
func (q *Queue) next(ctx context.Context, name string) *item {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := q.pools[name]
	if len(p.ready) > 0 && ctx.Err() == nil {
		return p.pop()
	}
	if p.workers--; p.workers == 0 {
		delete(q.pools, name)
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
