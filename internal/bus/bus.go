// Package bus is the agent's side of NATS: the embedded server, connections, the
// site's streams and buckets, the intake of intents and the site's lease.
package bus

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// callTimeout bounds one exchange with NATS.
	callTimeout = 5 * time.Second
	// retryPause is the time between tries while NATS is away.
	retryPause = 250 * time.Millisecond
	// checkEvery is the time between checks that the streams are still there.
	checkEvery = 2 * time.Second
)

// Bus is one site's streams and buckets.
type Bus struct {
	nc        *nats.Conn
	js        jetstream.JetStream
	prefix    string
	site      api.Site
	replicas  int
	retention time.Duration
	records   *bucket
	leases    *bucket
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
	b.records = &bucket{bus: b, name: "MAAS_" + string(cfg.Site) + "_RECORDS"}
	b.leases = &bucket{bus: b, name: "MAAS_" + string(cfg.Site) + "_LEASE"}
	return b, nil
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == code
}

var errDisconnected = errors.New("not connected to NATS")

// call bounds one exchange. It refuses while disconnected, when the library would
// keep a write and send it long after its caller had given up.
func (b *Bus) call(ctx context.Context, exchange func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !b.nc.IsConnected() {
		return errDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return exchange(ctx)
}

// repeat tries again when there is no answer: a cluster drops requests about a
// stream or consumer that is still electing its first leader.
func (b *Bus) repeat(ctx context.Context, try func(context.Context) error) (err error) {
	for _, timeout := range []time.Duration{time.Second, 2 * time.Second, callTimeout} {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err = b.call(attempt, try)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			break
		}
	}
	return err
}

func (b *Bus) info(ctx context.Context, name string) (info jetstream.StreamInfo, err error) {
	err = b.call(ctx, func(ctx context.Context) error {
		stream, err := b.js.Stream(ctx, name)
		if err == nil {
			info = *stream.CachedInfo()
		}
		return err
	})
	return info, storeError("look at "+name, err)
}

func (b *Bus) publish(ctx context.Context, msg *nats.Msg, options ...jetstream.PublishOpt) (sequence uint64, err error) {
	err = b.call(ctx, func(ctx context.Context) error {
		ack, err := b.js.PublishMsg(ctx, msg, options...)
		if err == nil {
			sequence = ack.Sequence
		}
		return err
	})
	return sequence, err
}

// ErrHistoryLost says that a stream has been deleted or made anew under a running agent.
var ErrHistoryLost = errors.New("the site's records or events have been deleted from NATS")

// WatchStreams returns ErrHistoryLost once the records or the events are gone, or the events end
// before reached: what was loaded from them must then be loaded again. Otherwise it returns nil when ctx ends.
func (b *Bus) WatchStreams(ctx context.Context, reached func() uint64) error {
	var created time.Time
	for pause := time.Duration(0); model.Sleep(ctx, pause); pause = checkEvery {
		known := reached()
		events, err := b.info(ctx, b.site.EventStream())
		var records jetstream.StreamInfo
		if err == nil {
			records, err = b.info(ctx, b.records.stream())
			created = cmp.Or(created, records.Created)
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) || err == nil && (events.State.LastSeq < known || !records.Created.Equal(created)) {
			return ErrHistoryLost
		}
	}
	return nil
}

// StoreIntent appends an intent, byte for byte, to the intent stream, and returns its sequence.
func (b *Bus) StoreIntent(ctx context.Context, kind api.Kind, caller string, data []byte) (uint64, error) {
	return b.publish(ctx, &nats.Msg{Subject: b.site.IntentSubject(kind, caller), Data: data})
}
