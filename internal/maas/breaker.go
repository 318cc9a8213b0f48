package maas

import (
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// outageAfter is how many requests in a row must go unanswered, so that a lost reply is no outage.
	outageAfter = 3
	// longestProbeGap bounds both the pause between probes and the wait for one.
	longestProbeGap = 15 * time.Second
)

// breaker knows whether MAAS is reachable, and when to look again while it is not.
type breaker struct {
	mu       sync.Mutex
	failures int
	// cause is the latest request that went unanswered.
	cause *Error
	// down is closed during an outage, and replaced after it.
	down      chan struct{}
	gaps      backoff.ExponentialBackOff
	nextProbe time.Time
	probing   bool
}

func newBreaker() *breaker {
	return &breaker{
		down: make(chan struct{}),
		gaps: backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, MaxInterval: longestProbeGap},
	}
}

// outage returns a channel that is closed once MAAS is unreachable.
func (b *breaker) outage() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.down
}

// refusal is the error of a request that is not sent because of an outage.
func (b *breaker) refusal(r request) *Error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := &Error{Op: r.label(), fault: faultUnreachable}
	if b.cause != nil {
		err.Message, err.cause = b.cause.Message, b.cause.cause
	}
	return err
}

// takeProbe reports whether the caller is to probe. It must then call endProbe.
func (b *breaker) takeProbe() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !isClosed(b.down) || b.probing || time.Now().Before(b.nextProbe) {
		return false
	}
	b.probing = true
	return true
}

func (b *breaker) endProbe(result outcome) {
	b.record(result)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.probing = false
	if result.unanswered != nil {
		b.nextProbe = time.Now().Add(b.gaps.NextBackOff())
	}
}

// record takes note of a request's outcome, and reports whether an outage begins with it.
func (b *breaker) record(result outcome) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case result.unanswered != nil:
		b.cause = result.unanswered
		if b.failures++; b.failures == outageAfter {
			close(b.down)
			b.gaps.Reset()
			b.nextProbe = time.Now().Add(b.gaps.NextBackOff())
			return true
		}
	case !result.abandoned:
		b.failures = 0
		if isClosed(b.down) {
			b.down = make(chan struct{})
		}
	}
	return false
}
