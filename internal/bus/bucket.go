package bus

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	// markerLife is how long a deleted key's marker stays, for watchers to see.
	markerLife = time.Minute

	codeTooLarge jetstream.ErrorCode = 10054
)

// bucket is a NATS key-value bucket.
type bucket struct {
	bus    *Bus
	name   string
	opened atomic.Pointer[handles]
	// identity and written, a recent revision, make up the recordsHeader.
	identity atomic.Pointer[string]
	written  atomic.Uint64
}

type handles struct {
	jetstream.KeyValue
	stream jetstream.Stream
}

func (k *bucket) stream() string { return "KV_" + k.name }

func (k *bucket) subject(key string) string { return "$KV." + k.name + "." + key }

// shape stands in for CreateKeyValue, which always allows direct gets: a replica that is behind may answer those.
func (k *bucket) shape(c *jetstream.StreamConfig) {
	c.Subjects = []string{k.subject(">")}
	c.MaxMsgsPerSubject, c.MaxAge, c.Discard = 1, 0, jetstream.DiscardNew
	c.AllowRollup, c.DenyDelete, c.AllowMsgTTL, c.AllowDirect = true, true, true, false
}

// use makes one bounded call. It opens the bucket first if need be, since NATS may be down when the agent starts.
func (k *bucket) use(ctx context.Context, call func(context.Context, *handles) error) error {
	return k.bus.call(ctx, func(ctx context.Context) (err error) {
		if k.opened.Load() == nil {
			var h handles
			if h.stream, err = k.bus.js.Stream(ctx, k.stream()); err != nil {
				return err
			}
			if h.KeyValue, err = k.bus.js.KeyValue(ctx, k.name); err != nil {
				return err
			}
			k.opened.Store(&h)
		}
		return call(ctx, k.opened.Load())
	})
}

// storeError turns NATS's answers into the store's, and says what any other error is about.
func storeError(what string, err error) error {
	switch {
	case err == nil:
		return nil
	case hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence), hasCode(err, jetstream.JSErrCodeStreamWrongLastSequenceConstant):
		return store.ErrConflict
	case errors.Is(err, jetstream.ErrKeyNotFound):
		return store.ErrNotFound
	case errors.Is(err, nats.ErrMaxPayload), hasCode(err, codeTooLarge):
		return store.ErrTooLarge
	}
	return fmt.Errorf("%.200s: %w", what, err)
}

// Put implements store.Backend.
func (k *bucket) Put(ctx context.Context, key string, value []byte, revision uint64) (next uint64, err error) {
	err = k.use(ctx, func(ctx context.Context, kv *handles) (err error) {
		if revision == 0 {
			next, err = kv.Create(ctx, key, value)
		} else {
			next, err = kv.Update(ctx, key, value, revision)
		}
		return err
	})
	if err == nil {
		k.written.Store(next)
	}
	return next, storeError("write "+key, err)
}

// Delete implements store.Backend.
func (k *bucket) Delete(ctx context.Context, key string, revision uint64) error {
	return storeError("delete "+key, k.use(ctx, func(ctx context.Context, kv *handles) error {
		return kv.Purge(ctx, key, jetstream.LastRevision(revision), jetstream.PurgeTTL(markerLife))
	}))
}

// Get implements store.Backend.
func (k *bucket) Get(ctx context.Context, key string) (entry store.Entry, err error) {
	err = k.use(ctx, func(ctx context.Context, kv *handles) error {
		found, err := kv.Get(ctx, key)
		if err == nil {
			entry = entryOf(found)
		}
		return err
	})
	return entry, storeError("read "+key, err)
}

// LastRevision implements store.Backend. It asks the stream, since a bucket's Get takes no wildcard.
func (k *bucket) LastRevision(ctx context.Context, prefix string) (revision uint64, err error) {
	err = k.use(ctx, func(ctx context.Context, kv *handles) error {
		last, err := kv.stream.GetLastMsgForSubject(ctx, k.subject(prefix+".>"))
		if err == nil {
			revision = last.Sequence
		}
		return err
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	return revision, storeError("read "+k.name, err)
}

func entryOf(e jetstream.KeyValueEntry) store.Entry {
	if e.Operation() != jetstream.KeyValuePut {
		return store.Entry{Key: e.Key(), Revision: e.Revision(), Deleted: true}
	}
	return store.Entry{Key: e.Key(), Revision: e.Revision(), Value: e.Value()}
}

// Backend returns the site's records bucket and event stream.
func (b *Bus) Backend() store.Backend { return backend{b.records} }

type backend struct{ *bucket }

// Publish implements store.Backend.
func (b backend) Publish(ctx context.Context, subject, id string, data []byte) (uint64, error) {
	msg := &nats.Msg{Subject: subject, Data: data, Header: nats.Header{"Content-Type": {"application/cloudevents+json"}}}
	if identity := b.identity.Load(); identity != nil {
		msg.Header.Set(recordsHeader, fmt.Sprint(*identity, b.written.Load()))
	}
	sequence, err := b.bus.publish(ctx, msg, jetstream.WithMsgID(id), jetstream.WithRetryAttempts(0))
	return sequence, storeError("write "+subject, err)
}

// LastSequence implements store.Backend.
func (b backend) LastSequence(ctx context.Context) (uint64, error) {
	info, err := b.bus.info(ctx, b.bus.site.EventStream())
	return info.State.LastSeq, err
}
