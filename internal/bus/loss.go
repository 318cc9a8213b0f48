package bus

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/internal/store"
)

// NATS says nothing when its files are damaged. It leaves out a message whose checksum
// is wrong and, after a crash, cuts the file off there. This file finds both.

const (
	// recordsHeader, on each event, says which bucket held the records and what revision it had reached.
	recordsHeader = "Maas-Agent-Records"
	// reportedKey holds the header for which a loss was last reported, so that a repair lasts.
	reportedKey = "reported"
)

// keys lists the keys that fit a pattern from the stream's index, which has those that cannot be read too.
func (k *bucket) keys(ctx context.Context, pattern string) (keys []string, err error) {
	err = k.use(ctx, func(ctx context.Context, kv *handles) error {
		info, err := kv.stream.Info(ctx, jetstream.WithSubjectFilter(k.subject(pattern)))
		if err != nil {
			return err
		}
		for subject := range info.State.Subjects {
			keys = append(keys, strings.TrimPrefix(subject, k.subject("")))
		}
		return nil
	})
	return keys, storeError("list "+k.name, err)
}

// missed reads a key that was listed and then not sent. If NATS has it and cannot read it, the entry has no value.
func (k *bucket) missed(ctx context.Context, key string) (store.Entry, error) {
	entry, err := k.Get(ctx, key)
	if !errors.Is(err, store.ErrNotFound) {
		return entry, err
	}
	still, err := k.keys(ctx, key)
	return store.Entry{Key: key, Deleted: len(still) == 0}, err
}

// ReportLostWrites writes store.LossKey if the newest event knows of later records than the bucket has.
// A leader calls it before it loads them.
func (b *Bus) ReportLostWrites(ctx context.Context) error {
	records, err := b.info(ctx, b.records.stream())
	if err != nil {
		return err
	}
	identity := fmt.Sprint(records.Created.UnixNano(), ".")
	b.records.identity.Store(&identity)
	b.records.written.Store(records.State.LastSeq)
	var header string
	err = b.call(ctx, func(ctx context.Context) error {
		events, err := b.js.Stream(ctx, b.site.EventStream())
		if err != nil {
			return err
		}
		last, err := events.GetLastMsgForSubject(ctx, b.site.EventsSubject())
		if err == nil {
			header = last.Header.Get(recordsHeader)
		}
		return err
	})
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return storeError("read the newest event", err)
	}
	revision, sameBucket := strings.CutPrefix(header, identity)
	if known, _ := strconv.ParseUint(revision, 10, 64); !sameBucket || known <= records.State.LastSeq {
		return nil
	}
	if reported, _ := b.records.Get(ctx, reportedKey); string(reported.Value) == header {
		return nil
	}
	return b.records.use(ctx, func(ctx context.Context, kv *handles) error {
		_, err := kv.PutString(ctx, store.LossKey, fmt.Sprintf("NATS has lost the latest writes, from revision %d to at least %s", records.State.LastSeq+1, revision))
		if err == nil {
			_, err = kv.PutString(ctx, reportedKey, header)
		}
		return err
	})
}
