// Package bus is the agent's side of NATS: the embedded server, connections, the
// site's streams and buckets, the intake of intents and the site's lease.
package bus

import (
	"context"
	"errors"
	"fmt"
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
)

// Bus is one site's streams and buckets.
type Bus struct {
	nc        *nats.Conn
	js        jetstream.JetStream
	prefix    string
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
	prefix := jetstream.DefaultAPIPrefix
	if cfg.NATS.Domain != "" {
		prefix = "$JS." + cfg.NATS.Domain + ".API."
	}
	js, err := jetstream.NewWithAPIPrefix(nc, prefix)
	if err != nil {
		return nil, err
	}
	b := &Bus{nc: nc, js: js, prefix: prefix, site: cfg.Site, replicas: max(cfg.NATS.Replicas, 1), retention: time.Duration(cfg.Retention.Events)}
	b.records = bucket{b, "MAAS_" + string(cfg.Site) + "_RECORDS"}
	b.leases = bucket{b, "MAAS_" + string(cfg.Site) + "_LEASE"}
	return b, nil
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
