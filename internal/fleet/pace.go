package fleet

import (
	"context"
	"sync"
	"time"
)

const (
	// idleFactor is how many times its own length a background request wants MAAS to have been left alone.
	idleFactor = 4
	// longestIdle and longestYield bound that time, and the wait for it.
	longestIdle  = 30 * time.Second
	longestYield = 10 * time.Minute
)

// activity knows when MAAS was last asked something for an intent, or about a change. A request cannot
// be called back, and work comes in bursts, so a long background request waits until MAAS is idle.
type activity struct {
	mu     sync.Mutex
	active int
	last   time.Time
}

func (a *activity) begin() (end func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.active++
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.active, a.last = a.active-1, time.Now()
	}
}

// awaitIdle returns when there has been no activity for that long, or when its patience or ctx has ended.
func (a *activity) awaitIdle(ctx context.Context, length, patience time.Duration) {
	for limit := time.Now().Add(patience); ; {
		a.mu.Lock()
		left := length - time.Since(a.last)
		if a.active > 0 {
			left = length
		}
		a.mu.Unlock()
		if left = min(left, time.Until(limit)); left <= 0 || !sleep(ctx, left) {
			return
		}
	}
}

// yield comes before a background request that is expected to take cost, and is made once in share times that.
func (a *activity) yield(ctx context.Context, cost time.Duration, share float64) {
	a.awaitIdle(ctx, min(idleFactor*cost, longestIdle), min(times(cost, idleFactor*share), longestYield))
}

// listing is a request whose cost grows with the fleet.
type listing struct {
	start time.Time
	took  time.Duration
}

// serves reports whether the listing will do as of since, if such listings may have one part in share of MAAS's time.
func (l listing) serves(since time.Time, share float64) bool {
	// One that costs next to nothing is simply made again.
	if allowed := times(l.took, share); allowed > time.Second {
		since = since.Add(-allowed)
	}
	return l.start.After(since)
}

func times(length time.Duration, factor float64) time.Duration {
	return time.Duration(float64(length) * factor)
}

// backoff is the pause after that many failures in a row: a second, then twice as long each time.
func backoff(failures int, longest time.Duration) time.Duration {
	return min(time.Second<<min(failures-1, 16), longest)
}

// sleep reports whether the time has passed before ctx ended.
func sleep(ctx context.Context, length time.Duration) bool {
	timer := time.NewTimer(length)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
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
