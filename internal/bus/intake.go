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
// It recovers from a NATS restart and from a deleted consumer or stream. It calls healthy,
// which may be nil, at the start and whenever that changes; handle's errors are not such
// a change. It returns nil when ctx ends, or an error if the connection is closed for good.
func (b *Bus) Intake(ctx context.Context, handle func(ctx context.Context, batch []Message) error, healthy func(error)) error {
	var reported, well bool
	report := func(err error) {
		if healthy != nil && (!reported || well != (err == nil)) {
			healthy(err)
		}
		reported, well = true, err == nil
	}
	pauses := backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, MaxInterval: 2 * time.Second}
	for {
		source, err := b.restart(ctx)
		if err == nil {
			report(nil)
			err = b.deliver(ctx, source, handle, pauses.Reset)
		}
		if err != nil && ctx.Err() == nil {
			if report(err); b.nc.IsClosed() {
				return nats.ErrConnectionClosed
			}
		}
		if !sleep(ctx, pauses.NextBackOff()) {
			return nil
		}
	}
}

// restart replaces the consumer. A work queue holds just what is not acknowledged,
// so the new one starts with whatever the last reader left, at once and in order.
func (b *Bus) restart(ctx context.Context) (*reader, error) {
	if err := b.Ensure(ctx); err != nil {
		return nil, err
	}
	source := &reader{bus: b}
	err := b.repeat(ctx, func(ctx context.Context) error {
		err := b.js.DeleteConsumer(ctx, b.site.IntentStream(), consumerName)
		if err == nil || errors.Is(err, jetstream.ErrConsumerNotFound) {
			source.consumer, err = b.createConsumer(ctx)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("replace the consumer of %s: %w", b.site.IntentStream(), err)
	}
	return source, nil
}

func (b *Bus) ensureConsumer(ctx context.Context) error {
	_, err := b.js.Consumer(ctx, b.site.IntentStream(), consumerName)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		_, err = b.createConsumer(ctx)
	}
	return err
}

func (b *Bus) createConsumer(ctx context.Context) (jetstream.Consumer, error) {
	return b.js.CreateConsumer(ctx, b.site.IntentStream(), jetstream.ConsumerConfig{
		Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: inProgressFor,
	})
}

// deliver returns NATS's error, or nil when handle has refused a batch.
func (b *Bus) deliver(ctx context.Context, source *reader, handle func(context.Context, []Message) error, worked func()) error {
	for {
		deliveries, err := source.pull(ctx, intakeBatch)
		if err != nil {
			return err
		}
		if len(deliveries) > 0 {
			batch := make([]Message, len(deliveries))
			for i, d := range deliveries {
				batch[i] = b.message(d)
			}
			if recorded := handle(ctx, batch) == nil; !recorded {
				return nil
			}
			if err := b.acknowledge(ctx, deliveries); err != nil {
				return fmt.Errorf("acknowledge intents: %w", err)
			}
		}
		worked()
	}
}

func (b *Bus) message(d delivery) Message {
	parts := strings.Split(strings.TrimPrefix(d.msg.Subject, b.site.IntentSubject("", "")), ".")
	message := Message{Kind: parts[0], Data: d.msg.Data, Sequence: d.meta.Sequence.Stream, StoredAt: d.meta.Timestamp, Malformed: len(parts) > 2}
	if len(parts) > 1 {
		message.Caller = parts[1]
	}
	return message
}

// acknowledge waits for the last only, since NATS takes them in order. It goes on
// when ctx has just ended, so that the next leader is not given the batch again.
func (b *Bus) acknowledge(ctx context.Context, deliveries []delivery) error {
	ctx, cancel, err := b.call(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	defer cancel()
	last := len(deliveries) - 1
	for _, d := range deliveries[:last] {
		if err := d.msg.Ack(); err != nil {
			return err
		}
	}
	return deliveries[last].msg.AckSync(nats.Context(ctx))
}

// Backlog is how many intents are stored and not yet acknowledged.
func (b *Bus) Backlog(ctx context.Context) (uint64, error) {
	state, err := b.state(ctx, b.site.IntentStream())
	return state.Msgs, err
}

// CaughtUp waits until every intent that is in the stream now has been acknowledged.
// It fails if NATS does not answer, or if they are still there after a few seconds.
func (b *Bus) CaughtUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	state, err := b.state(ctx, b.site.IntentStream())
	for last := state.LastSeq; err == nil && state.Msgs > 0 && state.FirstSeq <= last; {
		if !sleep(ctx, caughtUpEvery) {
			return fmt.Errorf("intents are still waiting in %s: %w", b.site.IntentStream(), ctx.Err())
		}
		state, err = b.state(ctx, b.site.IntentStream())
	}
	return err
}
