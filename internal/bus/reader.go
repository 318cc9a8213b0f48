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

// pull waits for a first message, and returns it with those that are right behind. It does not use the library's
// consumers: they take an empty message with a Status header for NATS's own, so any caller could stop the intake for good.
func (r *reader) pull(ctx context.Context) (batch []*nats.Msg, err error) {
	nc := r.bus.nc
	reconnects := nc.Stats().Reconnects
	replies, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = replies.Unsubscribe() }()
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d,"no_wait":true}`, intakeBatch, pullBytes, pullWait)
	if err := nc.PublishRequest(r.bus.prefix+"CONSUMER.MSG.NEXT."+r.bus.site.IntentStream()+"."+consumerName, replies.Subject, request); err != nil {
		return nil, err
	}
	for heard := time.Now(); len(batch) < intakeBatch; {
		wait, cancel := context.WithTimeout(ctx, retryPause)
		msg, err := replies.NextMsgWithContext(wait)
		cancel()
		switch {
		case !nc.IsConnected() || nc.Stats().Reconnects != reconnects:
			return nil, errDisconnected
		case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && time.Since(heard) < pullWait+callTimeout:
		case err != nil:
			return nil, err
		case msg.Reply != "": // A stored message has one, whatever headers its sender gave it.
			batch, heard = append(batch, msg), time.Now()
		default:
			status, text := msg.Header.Get("Status"), msg.Header.Get("Description")
			if status == "404" || status == "408" || text == "Message Size Exceeds MaxBytes" || text == "Batch Completed" {
				return batch, nil
			}
			return nil, errors.New(status + " " + text)
		}
	}
	return batch, nil
}

// check finds a lost message that no later one has shown up, and a lost acknowledgement.
func (r *reader) check(ctx context.Context) error {
	info, err := r.consumer.Info(ctx)
	if err == nil && (info.Delivered.Consumer != r.received || info.NumAckPending > 0) {
		return errMissed
	}
	return err
}
