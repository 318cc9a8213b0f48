package store

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

type stopwatchKey struct{}

// Timed returns a context, and a function that tells how long the slowest change under it has taken.
// One can take hours, since it waits out an outage or a full event stream.
func Timed(ctx context.Context) (timed context.Context, slowest func() time.Duration) {
	var longest atomic.Int64
	return context.WithValue(ctx, stopwatchKey{}, &longest), func() time.Duration { return time.Duration(longest.Load()) }
}

func noteTime(ctx context.Context, start time.Time) {
	if longest, timed := ctx.Value(stopwatchKey{}).(*atomic.Int64); timed {
		longest.Store(max(longest.Load(), int64(time.Since(start))))
	}
}

// keyLocks gives each key a lock that is held across a write, so waiting for it must heed a context.
type keyLocks struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

func (l *keyLocks) lock(ctx context.Context, key string) (unlock func(), err error) {
	for start := time.Now(); ctx.Err() == nil; {
		l.mu.Lock()
		released, taken := l.held[key]
		if !taken {
			if l.held == nil {
				l.held = map[string]chan struct{}{}
			}
			released = make(chan struct{})
			l.held[key] = released
			l.mu.Unlock()
			return func() {
				l.mu.Lock()
				delete(l.held, key)
				l.mu.Unlock()
				close(released)
				noteTime(ctx, start)
			}, nil
		}
		l.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}
