// Package bus is the agent's side of NATS: the embedded server, connections, the
// site's streams and buckets, the intake of intents and the site's lease.
package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

const (
	// callTimeout bounds one exchange with NATS.
	callTimeout = 5 * time.Second
	// retryPause is the time between tries while NATS is away.
	retryPause = 250 * time.Millisecond
	// guardEvery is the time between checks that the streams are still there.
	guardEvery = 2 * time.Second

	// The intent stream's limits when it is made. NATS reserves the bytes up front.
	maxWaitingIntents = 100_000
	maxWaitingBytes   = 256 << 20
	// repeatWindow is how long an event's id is remembered. It covers a takeover.
	repeatWindow = 10 * time.Minute
	// shortestWindow is the least that NATS allows for remembering ids.
	shortestWindow = 100 * time.Millisecond
)

// Bus is one site's streams and buckets.
type Bus struct {
	nc        *nats.Conn
	js        jetstream.JetStream
	site      api.Site
	replicas  int
	retention time.Duration
	records   bucket
	leases    bucket
}

// Open does no I/O.
func Open(nc *nats.Conn, cfg config.Config) (*Bus, error) {
	if err := checkName("site", string(cfg.Site)); err != nil {
		return nil, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	b := &Bus{nc: nc, js: js, site: cfg.Site, replicas: max(cfg.NATS.Replicas, 1), retention: time.Duration(cfg.Retention.Events)}
	b.records = bucket{b, "MAAS_" + string(cfg.Site) + "_RECORDS"}
	b.leases = bucket{b, "MAAS_" + string(cfg.Site) + "_LEASE"}
	return b, nil
}

// Ensure makes or updates the site's streams, buckets and consumer. It writes
// nothing when all is as it should be, and several agents may call it at once.
func (b *Bus) Ensure(ctx context.Context) error {
	// The intent stream is last, so that whoever can submit can also follow.
	for _, stream := range []struct {
		name  string
		shape func(*jetstream.StreamConfig)
	}{
		{b.leases.stream(), b.leases.shape},
		{b.records.stream(), b.records.shape},
		{b.site.EventStream(), b.shapeEvents},
		{b.site.IntentStream(), b.shapeIntents},
	} {
		if err := b.repeat(ctx, func(ctx context.Context) error { return b.ensureStream(ctx, stream.name, stream.shape) }); err != nil {
			return fmt.Errorf("set up the NATS stream %s: %w", stream.name, explain(err))
		}
	}
	if err := b.repeat(ctx, b.ensureConsumer); err != nil {
		return fmt.Errorf("set up the consumer of %s: %w", b.site.IntentStream(), err)
	}
	return nil
}

// ensureStream changes only the settings that shape sets, so an operator's stay.
func (b *Bus) ensureStream(ctx context.Context, name string, shape func(*jetstream.StreamConfig)) error {
	stream, err := b.js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		fresh := jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage, Replicas: b.replicas}
		shape(&fresh)
		stream, err = b.js.CreateStream(ctx, fresh)
		if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			stream, err = b.js.Stream(ctx, name)
		}
	}
	if err != nil {
		return err
	}
	current := stream.CachedInfo().Config
	wanted := current
	shape(&wanted)
	// Never fewer: one agent started without nats.replicas must not strip a cluster of its copies.
	wanted.Replicas = max(wanted.Replicas, b.replicas)
	if !reflect.DeepEqual(wanted, current) {
		_, err = b.js.UpdateStream(ctx, wanted)
	}
	return err
}

func (b *Bus) shapeIntents(c *jetstream.StreamConfig) {
	c.Subjects = []string{b.site.IntentSubject(">", "")}
	c.Retention = jetstream.WorkQueuePolicy
	c.Discard, c.MaxAge = jetstream.DiscardNew, 0
	// Senders set no message id. With no window to speak of, one that does shadows nobody later.
	c.Duplicates = shortestWindow
	// NATS reports "no limit" as -1, so 0 is a stream that is yet to be made.
	if c.MaxMsgs == 0 {
		c.MaxMsgs, c.MaxBytes, c.MaxMsgSize = maxWaitingIntents, maxWaitingBytes, 2*api.MaxRequestSize
	}
}

func (b *Bus) shapeEvents(c *jetstream.StreamConfig) {
	c.Subjects = []string{b.site.EventsSubject()}
	c.MaxAge, c.Duplicates = b.retention, repeatWindow
	if b.retention > 0 {
		c.Duplicates = min(repeatWindow, b.retention)
	}
	// Clients read with direct gets, and can see a hole only at the start.
	c.AllowDirect, c.DenyDelete = true, true
}

// explain adds what to do to the refusals that an operator meets first.
func explain(err error) error {
	const codeNotClustered jetstream.ErrorCode = 10074
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled),
		errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return fmt.Errorf("%w; enable JetStream on the server and for the agent's account", err)
	case hasCode(err, codeNotClustered):
		return fmt.Errorf("%w; set nats.replicas to 1, or use a NATS cluster", err)
	case errors.Is(err, jetstream.ErrBadRequest):
		return fmt.Errorf("%w; the NATS server must be 2.11 or later", err)
	}
	return err
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	var refusal *jetstream.APIError
	return errors.As(err, &refusal) && refusal.ErrorCode == code
}

var errDisconnected = errors.New("not connected to NATS")

// call bounds one exchange. It refuses while disconnected, when the library would
// keep a write and send it long after its caller had given up.
func (b *Bus) call(ctx context.Context) (context.Context, context.CancelFunc, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	if !b.nc.IsConnected() {
		return nil, nil, errDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	return ctx, cancel, nil
}

// repeat tries again when there is no answer: a cluster drops requests about a
// stream or consumer that is still electing its first leader.
func (b *Bus) repeat(ctx context.Context, try func(context.Context) error) (err error) {
	for _, patience := range []time.Duration{time.Second, 2 * time.Second, callTimeout} {
		if !b.nc.IsConnected() {
			return errDisconnected
		}
		attempt, cancel := context.WithTimeout(ctx, patience)
		err = try(attempt)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			break
		}
	}
	return err
}

func (b *Bus) state(ctx context.Context, name string) (jetstream.StreamState, error) {
	ctx, cancel, err := b.call(ctx)
	if err != nil {
		return jetstream.StreamState{}, err
	}
	defer cancel()
	stream, err := b.js.Stream(ctx, name)
	if err != nil {
		return jetstream.StreamState{}, fmt.Errorf("look at %s: %w", name, err)
	}
	return stream.CachedInfo().State, nil
}

// ErrHistoryLost says that a stream has been deleted or made anew under a running agent.
var ErrHistoryLost = errors.New("the site's records or events have been deleted from NATS")

// Guard returns ErrHistoryLost once the records or the events are gone, or the events end
// before reached: what was loaded from them must then be loaded again. Otherwise it returns nil when ctx ends.
func (b *Bus) Guard(ctx context.Context, reached func() uint64) error {
	for sleep(ctx, guardEvery) {
		known := reached()
		events, err := b.state(ctx, b.site.EventStream())
		if err == nil && events.LastSeq < known {
			return ErrHistoryLost
		}
		if err == nil {
			_, err = b.state(ctx, b.records.stream())
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return ErrHistoryLost
		}
	}
	return nil
}

// sleep reports whether ctx outlasted the pause.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// StoreIntent appends an intent, byte for byte, to the intent stream, and returns its sequence.
func (b *Bus) StoreIntent(ctx context.Context, kind api.Kind, caller string, data []byte) (uint64, error) {
	ctx, cancel, err := b.call(ctx)
	if err != nil {
		return 0, err
	}
	defer cancel()
	ack, err := b.js.Publish(ctx, b.site.IntentSubject(kind, caller), data)
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}
