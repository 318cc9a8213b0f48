package bus

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/internal/store"
)

var errBehind = errors.New("NATS has stopped sending the changes to the records")

// Load implements store.Backend.
func (k *bucket) Load(ctx context.Context, prefix string, each func(store.Entry)) error {
	listed, err := k.keys(ctx, prefix+".>")
	if err != nil {
		return err
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	latest, complete := map[string]store.Entry{}, false
	err = k.Watch(watching, prefix, func(entry store.Entry) { latest[entry.Key] = entry }, func(uint64) { complete = true; stop() })
	if !complete {
		return err
	}
	for _, key := range listed {
		if _, sent := latest[key]; !sent {
			if latest[key], err = k.missed(ctx, key); err != nil {
				return err
			}
		}
	}
	for _, entry := range slices.SortedFunc(maps.Values(latest), func(a, b store.Entry) int { return cmp.Compare(a.Revision, b.Revision) }) {
		if !entry.Deleted {
			each(entry)
		}
	}
	return nil
}

// Watch implements store.Backend. The library's watcher may sit on a replica that is behind, so the
// stream's leader is asked how far it must come. After a long silence it fails, since a delete's marker may have expired.
func (k *bucket) Watch(ctx context.Context, prefix string, each func(store.Entry), reached func(uint64)) error {
	newest, err := k.LastRevision(ctx, prefix)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	silence := time.AfterFunc(callTimeout, func() { stop(errBehind) })
	defer silence.Stop()
	watcher, err := k.opened.Load().Watch(ctx, prefix+".>", jetstream.IncludeHistory())
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer func() { go drain(watcher) }()
	check := time.NewTicker(time.Second)
	defer check.Stop()

	var seen uint64
	for current := newest == 0; ctx.Err() == nil; {
		if current {
			reached(seen)
		}
		select {
		case <-ctx.Done():
		case entry, open := <-watcher.Updates():
			if !open {
				stop(errDisconnected)
			} else if entry != nil && ctx.Err() == nil {
				each(entryOf(entry))
				seen = entry.Revision()
				current = current || seen >= newest && entry.Delta() == 0
				silence.Reset(callTimeout)
			}
		case <-check.C:
			if last, err := k.LastRevision(ctx, prefix); err == nil && last <= seen {
				current = true
				silence.Reset(callTimeout)
			}
		}
	}
	return context.Cause(ctx)
}

// drain lets a watcher end whose context has: the library blocks on its full channel.
func drain(watcher jetstream.KeyWatcher) {
	for range watcher.Updates() {
	}
}
