package maas

import (
	"context"
	"sync/atomic"
	"time"
)

// cacheTime lets the machines of one intent share a read, and is too short for a person to notice.
const cacheTime = 10 * time.Second

// Cache keeps the last read of a fact about the whole site.
type Cache[T any] struct{ latest atomic.Pointer[reading[T]] }

type reading[T any] struct {
	value T
	at    time.Time
}

// Since returns what has been read after since, if anything has.
func (c *Cache[T]) Since(since time.Time) (value T, ok bool) {
	if latest := c.latest.Load(); latest != nil && latest.at.After(since) {
		return latest.value, true
	}
	return value, false
}

// Get is Since that reads if it must.
func (c *Cache[T]) Get(ctx context.Context, since time.Time, read func(context.Context) (T, error)) (T, error) {
	if value, ok := c.Since(since); ok {
		return value, nil
	}
	value, err := read(ctx)
	if err == nil {
		c.latest.Store(&reading[T]{value, time.Now()})
	}
	return value, err
}
