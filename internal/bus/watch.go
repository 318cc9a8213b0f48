package bus

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	loadBatch = 4096
	// abandonedAfter is when NATS removes the consumer of a watcher that has died.
	abandonedAfter = 30 * time.Second
)

// Load implements store.Backend.
func (k bucket) Load(ctx context.Context, prefix string, each func(store.Entry)) error {
	if err := checkKey(prefix); err != nil {
		return err
	}
	feed, err := k.follow(ctx, prefix)
	if err != nil {
		return err
	}
	defer feed.close()
	entries, err := feed.snapshot(ctx)
	for _, entry := range inOrder(entries) {
		if !entry.Deleted {
			each(entry)
		}
	}
	return err
}

// Watch implements store.Backend. It waits out an outage, reads everything again and
// passes on the difference, so it misses no delete whose marker has expired meanwhile.
// It returns the context's error.
func (k bucket) Watch(ctx context.Context, prefix string, each func(store.Entry), reached func(uint64)) error {
	if err := checkKey(prefix); err != nil {
		return err
	}
	w := watcher{each: each, reached: reached, known: map[string]uint64{}}
	for {
		if feed, err := k.follow(ctx, prefix); err == nil {
			w.run(ctx, feed)
			feed.close()
		}
		if k.bus.nc.IsClosed() {
			return cmp.Or(ctx.Err(), errDisconnected)
		}
		if !sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
}

// LastRevision implements store.Backend.
func (k bucket) LastRevision(ctx context.Context, prefix string) (uint64, error) {
	if err := checkKey(prefix); err != nil {
		return 0, err
	}
	entry, err := k.last(ctx, prefix+".>")
	return entry.Revision, err
}

type watcher struct {
	each    func(store.Entry)
	reached func(uint64)
	// known holds the revision last passed on for each key that is there.
	known  map[string]uint64
	newest uint64
}

// run returns when the feed breaks.
func (w *watcher) run(ctx context.Context, feed *feed) {
	entries, err := feed.snapshot(ctx)
	if err != nil {
		return
	}
	var revision uint64
	for _, entry := range inOrder(entries) {
		w.pass(entry)
		revision = entry.Revision
	}
	for key := range w.known {
		if _, there := entries[key]; !there {
			w.pass(store.Entry{Key: key, Revision: w.newest + 1, Deleted: true})
		}
	}
	w.reached(revision)
	for {
		batch, err := feed.pull(ctx, loadBatch)
		if err != nil {
			return
		}
		for _, d := range batch {
			revision = d.meta.Sequence.Stream
			w.pass(feed.bucket.entry(d.msg, revision))
		}
		if len(batch) > 0 {
			w.reached(revision)
		}
	}
}

// pass leaves out what the listener knows already.
func (w *watcher) pass(entry store.Entry) {
	revision, known := w.known[entry.Key]
	switch {
	case entry.Deleted && known:
		delete(w.known, entry.Key)
	case !entry.Deleted && revision != entry.Revision:
		w.known[entry.Key], w.newest = entry.Revision, max(w.newest, entry.Revision)
	default:
		return
	}
	w.each(entry)
}

// feed reads the keys under one prefix, from the oldest write on.
type feed struct {
	reader
	bucket  bucket
	pattern string
}

func (k bucket) follow(ctx context.Context, prefix string) (*feed, error) {
	ctx, cancel, err := k.bus.call(ctx)
	if err != nil {
		return nil, err
	}
	defer cancel()
	consumer, err := k.bus.js.CreateConsumer(ctx, k.stream(), jetstream.ConsumerConfig{
		FilterSubject: k.subject(prefix + ".>"), AckPolicy: jetstream.AckNonePolicy,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: abandonedAfter,
	})
	if err != nil {
		return nil, err
	}
	return &feed{reader: reader{bus: k.bus, consumer: consumer}, bucket: k, pattern: prefix + ".>"}, nil
}

// close does not wait for an answer: NATS removes an idle consumer anyway.
func (f *feed) close() {
	if nc := f.bus.nc; nc.IsConnected() {
		_ = nc.PublishRequest(f.bucket.bus.prefix+"CONSUMER.DELETE."+f.bucket.stream()+"."+f.consumer.CachedInfo().Name, nc.NewInbox(), nil)
	}
}

// snapshot reads until the consumer has no more, and has at least what the leader
// had at the start: the consumer may sit on a replica that is behind.
func (f *feed) snapshot(ctx context.Context) (map[string]store.Entry, error) {
	entries := map[string]store.Entry{}
	var reached uint64
	for {
		target, err := f.bucket.last(ctx, f.pattern)
		if err != nil {
			return nil, err
		}
		if reached >= target.Revision {
			return entries, nil
		}
		for {
			batch, err := f.pull(ctx, loadBatch)
			if err != nil {
				return nil, err
			}
			if len(batch) == 0 {
				break // The target may have been a marker that has expired.
			}
			for _, d := range batch {
				entry := f.bucket.entry(d.msg, d.meta.Sequence.Stream)
				entries[entry.Key], reached = entry, entry.Revision
			}
			if reached >= target.Revision && batch[len(batch)-1].meta.NumPending == 0 {
				return entries, nil
			}
		}
	}
}

func inOrder(entries map[string]store.Entry) []store.Entry {
	return slices.SortedFunc(maps.Values(entries), func(a, b store.Entry) int { return cmp.Compare(a.Revision, b.Revision) })
}
