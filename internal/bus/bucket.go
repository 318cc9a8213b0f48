package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	// markerLife is how long a deleted key's marker stays, for watchers to see.
	markerLife = time.Minute
	// operationHeader marks a delete, as in every NATS key-value bucket.
	operationHeader = "KV-Operation"

	// A cluster gives codeWriteUnderWay while another write to the key awaits its quorum.
	codeWriteUnderWay jetstream.ErrorCode = 10164
	codeTooLarge      jetstream.ErrorCode = 10054
)

var validKey = regexp.MustCompile(`^[-/=\w]+(\.[-/=\w]+)*$`)

// bucket is a NATS key-value bucket, used through its stream: the library's own
// calls may read from a replica that is behind.
type bucket struct {
	bus  *Bus
	name string
}

func (k bucket) stream() string { return "KV_" + k.name }

func (k bucket) subject(key string) string { return "$KV." + k.name + "." + key }

func (k bucket) shape(c *jetstream.StreamConfig) {
	c.Subjects = []string{k.subject(">")}
	c.MaxMsgsPerSubject, c.MaxAge, c.Discard = 1, 0, jetstream.DiscardNew
	c.AllowRollup, c.DenyDelete, c.AllowMsgTTL = true, true, true
}

func checkKey(key string) error {
	if !validKey.MatchString(key) {
		return fmt.Errorf("%.100q cannot be a key in a NATS bucket", key)
	}
	return nil
}

// Put implements store.Backend.
func (k bucket) Put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	return k.write(ctx, key, &nats.Msg{Data: value, Header: nats.Header{}}, revision)
}

// Delete implements store.Backend. The marker takes the value's place, and then expires.
func (k bucket) Delete(ctx context.Context, key string, revision uint64) error {
	header := nats.Header{operationHeader: {"DEL"}, jetstream.MsgTTLHeader: {markerLife.String()}}
	_, err := k.write(ctx, key, &nats.Msg{Header: header}, revision)
	return err
}

func (k bucket) write(ctx context.Context, key string, msg *nats.Msg, revision uint64) (uint64, error) {
	if err := checkKey(key); err != nil {
		return 0, err
	}
	ctx, cancel, err := k.bus.call(ctx)
	if err != nil {
		return 0, err
	}
	defer cancel()
	if msg.Subject = k.subject(key); k.bus.prefix != jetstream.DefaultAPIPrefix {
		msg.Subject = k.bus.prefix + msg.Subject
	}
	for expected, waits := revision, 0; ; {
		msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(expected, 10))
		sequence, err := k.bus.publish(ctx, msg)
		switch {
		case hasCode(err, codeWriteUnderWay):
			// Let the other write land, so that the loser's next read shows it.
			if waits++; waits > 20 || !sleep(ctx, time.Duration(waits)*time.Millisecond) {
				return 0, store.ErrConflict
			}
		case !hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence):
			return sequence, err
		case revision != 0:
			return 0, store.ErrConflict
		default:
			// A marker may be in the way, or may have expired just now.
			last, err := k.last(ctx, key)
			if err != nil {
				return 0, err
			}
			if !last.Deleted {
				return 0, store.ErrConflict
			}
			expected = last.Revision
		}
	}
}

// Get implements store.Backend.
func (k bucket) Get(ctx context.Context, key string) (store.Entry, error) {
	if err := checkKey(key); err != nil {
		return store.Entry{}, err
	}
	entry, err := k.last(ctx, key)
	if err == nil && entry.Deleted {
		return store.Entry{}, store.ErrNotFound
	}
	return entry, err
}

// last asks the stream's leader for the newest entry that fits a key or a wildcard.
// With none, the entry is deleted at revision 0.
func (k bucket) last(ctx context.Context, pattern string) (store.Entry, error) {
	ctx, cancel, err := k.bus.call(ctx)
	if err != nil {
		return store.Entry{}, err
	}
	defer cancel()
	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Subject  string `json:"subject"`
			Sequence uint64 `json:"seq"`
			Header   []byte `json:"hdrs"`
			Data     []byte `json:"data"`
		} `json:"message"`
	}
	request := fmt.Appendf(nil, `{"last_by_subj":%q}`, k.subject(pattern))
	reply, err := k.bus.nc.RequestWithContext(ctx, k.bus.prefix+"STREAM.MSG.GET."+k.stream(), request)
	if err == nil {
		err = json.Unmarshal(reply.Data, &answer)
	}
	if err == nil && answer.Error != nil {
		err = answer.Error
	}
	var header nats.Header
	if err == nil && len(answer.Message.Header) > 0 {
		header, err = nats.DecodeHeadersMsg(answer.Message.Header)
	}
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return store.Entry{Deleted: true}, nil
	}
	if err != nil {
		return store.Entry{}, fmt.Errorf("read %s from %s: %w", pattern, k.name, err)
	}
	return k.entry(&nats.Msg{Subject: answer.Message.Subject, Header: header, Data: answer.Message.Data}, answer.Message.Sequence), nil
}

func (k bucket) entry(msg *nats.Msg, revision uint64) store.Entry {
	entry := store.Entry{Key: strings.TrimPrefix(msg.Subject, k.subject("")), Revision: revision}
	if entry.Deleted = msg.Header.Get(operationHeader) != ""; !entry.Deleted {
		entry.Value = msg.Data
	}
	return entry
}

func (b *Bus) publish(ctx context.Context, msg *nats.Msg) (uint64, error) {
	ack, err := b.js.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
	switch {
	case errors.Is(err, nats.ErrMaxPayload), hasCode(err, codeTooLarge):
		return 0, store.ErrTooLarge
	case err != nil:
		return 0, fmt.Errorf("write %s: %w", msg.Subject, err)
	}
	return ack.Sequence, nil
}

// Backend returns the site's records bucket and event stream.
func (b *Bus) Backend() store.Backend { return backend{b.records} }

type backend struct{ bucket }

// Publish implements store.Backend.
func (b backend) Publish(ctx context.Context, subject, id string, data []byte) (uint64, error) {
	ctx, cancel, err := b.bus.call(ctx)
	if err != nil {
		return 0, err
	}
	defer cancel()
	msg := nats.NewMsg(subject)
	msg.Data = data
	msg.Header.Set("Content-Type", "application/cloudevents+json")
	if id != "" {
		msg.Header.Set(jetstream.MsgIDHeader, id)
	}
	return b.bus.publish(ctx, msg)
}

// LastSequence implements store.Backend.
func (b backend) LastSequence(ctx context.Context) (uint64, error) {
	state, err := b.bus.state(ctx, b.bus.site.EventStream())
	return state.LastSeq, err
}
