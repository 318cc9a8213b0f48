package fleet

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// idleFactor is how many times its own length a background request wants MAAS to have been left alone.
	idleFactor = 4
	// longestIdle and longestYield bound that time, and the wait for it.
	longestIdle  = 30 * time.Second
	longestYield = 10 * time.Minute
)

func background(ctx context.Context) context.Context { return maas.WithPriority(ctx, maas.Background) }

// awaitIdle returns when MAAS has been idle for that long, or when the longest wait or ctx has ended.
// A request cannot be called back, and work comes in bursts, so a long background request waits for this.
func (f *Fleet) awaitIdle(ctx context.Context, length, longest time.Duration) {
	for limit := time.Now().Add(longest); ; {
		if left := min(length-f.maas.Idle(), time.Until(limit)); left <= 0 || !model.Sleep(ctx, left) {
			return
		}
	}
}

// yield comes before a background request that is expected to take cost, and is made once in share times that.
func (f *Fleet) yield(ctx context.Context, cost time.Duration, share float64) {
	f.awaitIdle(ctx, min(idleFactor*cost, longestIdle), min(times(cost, idleFactor*share), longestYield))
}

// listing is a request whose cost grows with the fleet. It is made by one caller at a time, and serves the others.
type listing struct {
	making chan struct{}
	// tried is the last that MAAS spent time on, and done the last that worked.
	tried, done atomic.Pointer[timing]
}

type timing struct {
	start time.Time
	took  time.Duration
}

func newListing() *listing {
	l := &listing{making: make(chan struct{}, 1)}
	l.tried.Store(&timing{})
	l.done.Store(&timing{})
	return l
}

// ensure calls list, unless the last listing serves.
func (l *listing) ensure(ctx context.Context, since time.Time, share float64, list func(context.Context) error) error {
	// Asked first without the lock, so that no one waits for a listing that they can do without.
	if l.done.Load().serves(since, share) {
		return nil
	}
	unlock, err := lock(ctx, l.making)
	if err != nil {
		return err
	}
	defer unlock()
	if l.done.Load().serves(since, share) {
		return nil
	}
	start := time.Now()
	metered, spent := maas.Meter(maas.Patient(ctx))
	err = list(metered)
	if l.tried.Store(&timing{start, spent()}); err == nil {
		l.done.Store(l.tried.Load())
	}
	return err
}

// serves reports whether a listing will do as of since, if such listings may have one part in share of MAAS's time.
func (t *timing) serves(since time.Time, share float64) bool {
	// One that costs next to nothing is simply made again.
	if allowed := times(t.took, share); allowed > time.Second {
		since = since.Add(-allowed)
	}
	return t.start.After(since)
}

func times(length time.Duration, factor float64) time.Duration {
	return time.Duration(float64(length) * factor)
}

// backoff is the pause after that many failures in a row: a second, then twice as long each time.
func backoff(failures int, longest time.Duration) time.Duration {
	return min(time.Second<<min(failures-1, 16), longest)
}

// lock takes a lock that is held across requests.
func lock(ctx context.Context, turn chan struct{}) (done func(), err error) {
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func notify(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
