package bus

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/internal/model"
)

// LeadOptions configure the leader election. Every agent of a site should use the same timings.
type LeadOptions struct {
	// Agent names this process to the others.
	Agent string
	// Alone says that no other agent can be running, as with the embedded server. The
	// lease is then taken at once, and held however slow the renewals are.
	Alone  bool
	Logger *slog.Logger
	// OnReadError, if not nil, is told why a standby cannot read the lease, and nil when it can.
	OnReadError func(error)

	// TTL is how long a standby must see the lease unchanged before it takes it. The default is 6 s.
	TTL time.Duration
	// Renew is the time between renewals, and defaults to a sixth of TTL. A standby looks four times as often.
	Renew time.Duration
	// Grace is how long leading goes on after the lease has lapsed, with held failing, in case NATS
	// comes back and nobody has taken over. The default is TTL: together they cover
	// a NATS leader election.
	Grace time.Duration
}

// Errors that held gives.
var (
	// ErrLeaseLapsed may pass: the next renewal shows whether another agent has taken over.
	ErrLeaseLapsed = errors.New("the site's lease could not be renewed in time")
	// ErrLeaseLost is for good, and is also the cause of the end of the leader's context.
	ErrLeaseLost = errors.New("this agent no longer has the site's lease")
)

// Lead competes for the site's lease, and runs lead each time that it wins.
// Its context ends when the lease is lost or ctx ends. Its held is cheap, and fails
// from the moment that another agent could have taken over: ask it before each write.
//
// When ctx ends, Lead waits for lead, gives up the lease and returns nil. It
// returns an error only if the connection is closed for good.
func (b *Bus) Lead(ctx context.Context, options LeadOptions, lead func(ctx context.Context, held func() error) error) error {
	options.TTL = cmp.Or(options.TTL, 6*time.Second)
	options.Renew = cmp.Or(options.Renew, options.TTL/6)
	options.Grace = cmp.Or(options.Grace, options.TTL)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))

	// Long enough for a standby to get in first, which may not have this agent's trouble.
	pauses := backoff.ExponentialBackOff{InitialInterval: options.Renew, Multiplier: 2, MaxInterval: options.TTL}
	lease := newLease(b.leases, options)
	for lease.acquire(ctx) {
		options.Logger.Info("took the site's lease", "agent", options.Agent)
		began := time.Now()
		err := lease.serve(ctx, lead)
		if ctx.Err() != nil {
			break
		}
		options.Logger.Warn("stopped leading the site", "agent", options.Agent, "error", err)
		if time.Since(began) > options.TTL {
			pauses.Reset()
		}
		model.Sleep(ctx, pauses.NextBackOff())
	}
	lease.release(ctx)
	if ctx.Err() == nil {
		return nats.ErrConnectionClosed
	}
	return nil
}

// serve runs lead, and renews until it has returned.
func (l *lease) serve(ctx context.Context, lead func(context.Context, func() error) error) error {
	leading, stopLeading := context.WithCancelCause(ctx)
	defer stopLeading(nil)
	renewCtx, stopRenewing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRenewing()
	var lost atomic.Bool
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		l.renew(renewCtx)
		lost.Store(true)
		stopLeading(ErrLeaseLost)
	}()

	err := lead(leading, func() error {
		if lost.Load() {
			return ErrLeaseLost
		}
		// A tenth is kept back for clocks that run at different speeds.
		if !l.Alone && l.age() > l.TTL-l.TTL/10 {
			return ErrLeaseLapsed
		}
		return nil
	})
	err = cmp.Or(context.Cause(leading), err)
	stopRenewing()
	<-stopped
	l.release(ctx)
	return err
}

// renew rewrites the lease until it is lost or ctx ends.
func (l *lease) renew(ctx context.Context) {
	for pause := l.Renew; model.Sleep(ctx, pause); {
		err := l.write(ctx, l.value)
		switch {
		case err == nil:
			pause = l.Renew
		case errors.Is(err, ErrLeaseLost), l.bucket.bus.nc.IsClosed(), !l.Alone && l.age() > l.TTL+l.Grace:
			return
		default:
			l.Logger.Debug("could not renew the site's lease", "error", err)
			pause = l.Renew / 4
		}
	}
}
