package maas

import (
	"context"
	"sync/atomic"
	"time"
)

// cacheTime lets the machines of one intent share a read, and is too short for a person to notice.
const cacheTime = 10 * time.Second

// cache keeps a fact about the whole site for a moment.
type cache[T any] struct{ latest atomic.Pointer[reading[T]] }

type reading[T any] struct {
	value T
	at    time.Time
}

func (c *cache[T]) get(ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	if latest := c.latest.Load(); latest != nil && time.Since(latest.at) < cacheTime {
		return latest.value, nil
	}
	value, err := read(ctx)
	if err == nil {
		c.latest.Store(&reading[T]{value, time.Now()})
	}
	return value, err
}

func (c *cache[T]) forget() { c.latest.Store(nil) }
