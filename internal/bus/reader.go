package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// pullWait is how long one pull waits for a message, and so how soon a fault is seen.
	pullWait = time.Second
	// pullBytes keeps a batch well under what NATS buffers for one connection.
	pullBytes = 16 << 20
)

var errMissed = errors.New("messages went astray between NATS and the agent")

// reader pulls a new consumer's messages, each once and in order, or fails. After
// a failure the consumer is of no more use.
type reader struct {
	bus      *Bus
	consumer jetstream.Consumer
	// received counts what has arrived, to compare with what the consumer has sent.
	received uint64
}

type delivery struct {
	msg  *nats.Msg
	meta *nats.MsgMetadata
}

// pull waits for a first message, and returns it with those that are right behind.
// The library's fetches wait for a full batch or not at all.
func (r *reader) pull(ctx context.Context, most int) ([]delivery, error) {
	nc, info := r.bus.nc, r.consumer.CachedInfo()
	if !nc.IsConnected() {
		return nil, errDisconnected
	}
	reconnects := nc.Stats().Reconnects
	replies, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = replies.Unsubscribe() }()
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d,"no_wait":true}`, most, pullBytes, pullWait)
	if err := nc.PublishRequest(r.bus.prefix+"CONSUMER.MSG.NEXT."+info.Stream+"."+info.Name, replies.Subject, request); err != nil {
		return nil, err
	}

	var batch []delivery
	for silence := time.Duration(0); len(batch) < most; {
		wait, cancel := context.WithTimeout(ctx, retryPause)
		msg, err := replies.NextMsgWithContext(wait)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && silence < pullWait+callTimeout {
			if silence += retryPause; !nc.IsConnected() || nc.Stats().Reconnects != reconnects {
				return nil, errDisconnected
			}
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", info.Stream, err)
		}
		// A stored message has a reply subject, whatever headers its sender gave it.
		if msg.Reply == "" {
			status, text := msg.Header.Get("Status"), msg.Header.Get("Description")
			if status == "404" || status == "408" || text == "Message Size Exceeds MaxBytes" || text == "Batch Completed" {
				break
			}
			return nil, fmt.Errorf("read %s: %s %s", info.Stream, status, text)
		}
		meta, err := msg.Metadata()
		if err != nil {
			return nil, err
		}
		if r.received++; meta.Sequence.Consumer != r.received || meta.NumDelivered > 1 {
			return nil, errMissed
		}
		batch, silence = append(batch, delivery{msg, meta}), 0
	}
	if len(batch) == 0 {
		return nil, r.check(ctx)
	}
	return batch, nil
}

// check finds a lost message that no later one has shown up, and a lost acknowledgement.
func (r *reader) check(ctx context.Context) error {
	ctx, cancel, err := r.bus.call(ctx)
	if err != nil {
		return err
	}
	defer cancel()
	info, err := r.consumer.Info(ctx)
	if err == nil && (info.Delivered.Consumer != r.received || info.NumAckPending > 0) {
		return errMissed
	}
	return err
}
