package bus

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	consumerName = "agent"
	intakeBatch  = 256
	// caughtUpEvery is the time between looks at a backlog that is being waited for.
	caughtUpEvery = 20 * time.Millisecond
	// inProgressFor keeps a batch in progress however slow its handler is. Nothing waits
	// for it to run out: a new consumer is what brings messages again.
	inProgressFor = 30 * 24 * time.Hour
)

// Message is one intent as it was stored.
type Message struct {
	// Kind and Caller are the subject's last parts, unchecked. The operator's Caller is "".
	Kind, Caller string
	Data         []byte
	// Sequence is the message's place in the intent stream, and is the same if it comes again.
	Sequence uint64
	StoredAt time.Time
	// Malformed says that the subject has too many parts.
	Malformed bool
}

// Intake hands the waiting intents to handle, in stream order, and acknowledges each
// batch for which it returns nil. Otherwise the batch comes again, as it may after an
// outage. Only the site's leader may call it.
//
// It recovers from a NATS restart and from a deleted consumer or stream. It tells healthy of each
// failure, and gives it nil while all is well. It returns nil when ctx ends, or an error if the connection is closed for good.
func (b *Bus) Intake(ctx context.Context, handle func(ctx context.Context, batch []Message) error, healthy func(error)) error {
	pauses := backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, MaxInterval: 2 * time.Second}
	for {
		source, err := b.newReader(ctx)
		for err == nil {
			if err = source.deliver(ctx, handle); err == nil {
				healthy(nil)
				pauses.Reset()
			}
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Being told to stop is no failure.
		}
		if healthy(err); b.nc.IsClosed() {
			return nats.ErrConnectionClosed
		}
		model.Sleep(ctx, pauses.NextBackOff())
	}
}

// newReader replaces the consumer. A work queue holds just what is not acknowledged,
// so the new one starts with whatever the last reader left, at once and in order.
func (b *Bus) newReader(ctx context.Context) (*reader, error) {
	if err := b.Ensure(ctx); err != nil {
		return nil, err
	}
	source := &reader{bus: b}
	err := b.repeat(ctx, func(ctx context.Context) error {
		err := b.js.DeleteConsumer(ctx, b.site.IntentStream(), consumerName)
		if err == nil || errors.Is(err, jetstream.ErrConsumerNotFound) {
			source.consumer, err = b.js.CreateConsumer(ctx, b.site.IntentStream(), jetstream.ConsumerConfig{
				Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: inProgressFor,
			})
		}
		return err
	})
	return source, storeError("replace the consumer of "+b.site.IntentStream(), err)
}

// deliver has one batch handled and acknowledged.
func (r *reader) deliver(ctx context.Context, handle func(context.Context, []Message) error) error {
	pulled, err := r.pull(ctx)
	if err != nil {
		return fmt.Errorf("read %s: %w", r.bus.site.IntentStream(), err)
	}
	if len(pulled) == 0 {
		return r.bus.call(ctx, r.check)
	}
	batch := make([]Message, len(pulled))
	for i, msg := range pulled {
		meta, err := msg.Metadata()
		if r.received++; err != nil || meta.Sequence.Consumer != r.received || meta.NumDelivered > 1 {
			return errMissed
		}
		kind, rest, _ := strings.Cut(strings.TrimPrefix(msg.Subject, r.bus.site.IntentSubject("", "")), ".")
		caller, _, malformed := strings.Cut(rest, ".")
		batch[i] = Message{Kind: kind, Caller: caller, Data: msg.Data, Sequence: meta.Sequence.Stream, StoredAt: meta.Timestamp, Malformed: malformed}
	}
	if err := handle(ctx, batch); err != nil {
		return err
	}
	// This goes on when ctx has just ended, so that the next leader is not given the batch again.
	return r.bus.call(context.WithoutCancel(ctx), func(ctx context.Context) error {
		// NATS takes them in order, so only the last is waited for. check finds one that is lost.
		for _, msg := range pulled[:len(pulled)-1] {
			_ = msg.Ack()
		}
		return pulled[len(pulled)-1].AckSync(nats.Context(ctx))
	})
}

// Backlog is how many intents are stored and not yet acknowledged.
func (b *Bus) Backlog(ctx context.Context) (uint64, error) {
	info, err := b.info(ctx, b.site.IntentStream())
	return info.State.Msgs, err
}

// CaughtUp waits until every intent that is in the stream now has been acknowledged.
// It fails if NATS does not answer, or if they are still there after a few seconds.
func (b *Bus) CaughtUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	info, err := b.info(ctx, b.site.IntentStream())
	for last := info.State.LastSeq; err == nil && info.State.Msgs > 0 && info.State.FirstSeq <= last; {
		if !model.Sleep(ctx, caughtUpEvery) {
			return fmt.Errorf("intents are still waiting in %s: %w", b.site.IntentStream(), ctx.Err())
		}
		info, err = b.info(ctx, b.site.IntentStream())
	}
	return err
}
