package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/store"
)

// Conform checks what the store relies on in a backend. Open returns two connections
// to one new, empty backend for the site.
func Conform(t *testing.T, open func(t *testing.T, site api.Site) (one, other store.Backend)) {
	for name, check := range map[string]func(trial){
		"compare-and-swap": compareAndSwap, "delete": deletion, "two-writers": twoWriters, "sizes": sizes,
		"load": load, "watch": watch, "catch-up": catchUp, "publish": publish, "cancelled": cancelled,
	} {
		t.Run(name, func(t *testing.T) {
			one, other := open(t, api.Site(name))
			check(trial{t, t.Context(), api.Site(name), one, other})
		})
	}
}

type trial struct {
	*testing.T
	ctx        context.Context
	site       api.Site
	one, other store.Backend
}

func (t trial) put(key, value string, revision uint64) store.Entry {
	t.Helper()
	next, err := t.one.Put(t.ctx, key, []byte(value), revision)
	if err != nil || next <= revision {
		t.Fatalf("put %s at %d: revision %d, %v", key, revision, next, err)
	}
	return store.Entry{Key: key, Value: []byte(value), Revision: next}
}

func (t trial) is(what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (t trial) same(what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (t trial) holds(want store.Entry) {
	t.Helper()
	got, err := t.other.Get(t.ctx, want.Key)
	t.is("get", err, nil)
	if got.Key != want.Key || got.Revision != want.Revision || got.Deleted || !bytes.Equal(got.Value, want.Value) {
		t.Fatalf("%s is %.40q at %d, want %.40q at %d", got.Key, got.Value, got.Revision, want.Value, want.Revision)
	}
}

func second[T any](_ T, err error) error { return err }

func compareAndSwap(t trial) {
	const key = "r.machine.abc123"
	t.is("get an absent key", second(t.one.Get(t.ctx, key)), store.ErrNotFound)
	t.is("update an absent key", second(t.one.Put(t.ctx, key, nil, 7)), store.ErrConflict)
	first := t.put(key, "one", 0)
	t.put("r.machine.other", "between", 0)
	t.holds(first)
	t.is("create again", second(t.other.Put(t.ctx, key, nil, 0)), store.ErrConflict)
	latest := t.put(key, "two", first.Revision)
	t.is("update from an old revision", second(t.other.Put(t.ctx, key, nil, first.Revision)), store.ErrConflict)
	for i := range 50 {
		latest = t.put(key, fmt.Sprint(i), latest.Revision)
		t.holds(latest)
	}
}

func deletion(t trial) {
	const key = "secret.web-1"
	old := t.put(key, "one", 0)
	latest := t.put(key, "two", old.Revision)
	t.is("delete from an old revision", t.other.Delete(t.ctx, key, old.Revision), store.ErrConflict)
	t.holds(latest)
	t.is("delete", t.one.Delete(t.ctx, key, latest.Revision), nil)
	t.is("get", second(t.other.Get(t.ctx, key)), store.ErrNotFound)
	t.is("delete again", t.one.Delete(t.ctx, key, latest.Revision), store.ErrConflict)
	t.is("update what is deleted", second(t.one.Put(t.ctx, key, nil, latest.Revision)), store.ErrConflict)
	again := t.put(key, "three", 0)
	t.holds(again)
	t.same("the revision rose", again.Revision > latest.Revision, true)
}

func twoWriters(t trial) {
	const key = "r.intent.race"
	var revision uint64
	for round := range 60 {
		var entries [2]store.Entry
		var errs [2]error
		var writers sync.WaitGroup
		for i, backend := range []store.Backend{t.one, t.other} {
			writers.Go(func() {
				entries[i] = store.Entry{Key: key, Value: fmt.Append(nil, round, i)}
				entries[i].Revision, errs[i] = backend.Put(t.ctx, key, entries[i].Value, revision)
			})
		}
		writers.Wait()
		winner := 0
		if errs[0] != nil {
			winner = 1
		}
		t.is("the winner", errs[winner], nil)
		t.is("the loser", errs[1-winner], store.ErrConflict)
		t.holds(entries[winner])
		if revision = entries[winner].Revision; round%3 == 2 {
			t.is("delete", t.one.Delete(t.ctx, key, revision), nil)
			revision = 0
		}
	}
}

func sizes(t trial) {
	t.holds(t.put("tomb.empty", "", 0))
	large := t.put("r.intent.large", string(bytes.Repeat([]byte{0, 0xff}, MaxValueSize/2)), 0)
	t.holds(large)
	t.same("loaded", len(t.loaded("r")[0].Value), MaxValueSize)
	tooLarge := make([]byte, 1<<20)
	t.is("put", second(t.one.Put(t.ctx, large.Key, tooLarge, large.Revision)), store.ErrTooLarge)
	t.is("publish", second(t.one.Publish(t.ctx, t.site.EventSubject("agent", "", "leader"), "id", tooLarge)), store.ErrTooLarge)
	t.holds(large)
}

func (t trial) loaded(prefix string) (entries []store.Entry) {
	t.Helper()
	t.is("load", t.other.Load(t.ctx, prefix, func(entry store.Entry) { entries = append(entries, entry) }), nil)
	return entries
}

func load(t trial) {
	t.same("an empty bucket", t.loaded("r"), []store.Entry(nil))
	a := t.put("r.machine.a", "old", 0)
	b := t.put("r.intent.b", "b", 0)
	a = t.put(a.Key, "new", a.Revision)
	t.put("rest.c", "only starts like the prefix", 0)
	gone := t.put("r.machine.gone", "gone", 0)
	t.is("delete", t.one.Delete(t.ctx, gone.Key, gone.Revision), nil)
	t.same("r", t.loaded("r"), []store.Entry{b, a})
	t.same("r.machine", t.loaded("r.machine"), []store.Entry{a})
	t.same("secret", t.loaded("secret"), []store.Entry(nil))
}

func watch(t trial) {
	before := t.put("r.machine.a", "before", 0)

	ctx, stop := context.WithCancel(t.ctx)
	seen, ended := make(chan store.Entry, 10), make(chan error, 1)
	loaded := sync.OnceFunc(func() { seen <- store.Entry{Key: "loaded"} })
	go func() {
		ended <- t.other.Watch(ctx, "r", func(entry store.Entry) { seen <- entry }, func(uint64) { loaded() })
	}()
	t.same("what was there", <-seen, before)
	t.same("then", <-seen, store.Entry{Key: "loaded"})
	t.put("secret.a", "not watched", 0)
	changed, added := t.put(before.Key, "after", before.Revision), t.put("r.machine.b", "b", 0)
	t.same("the writes", []store.Entry{<-seen, <-seen}, []store.Entry{changed, added})
	t.is("delete", t.one.Delete(t.ctx, added.Key, added.Revision), nil)
	t.same("the delete", <-seen, store.Entry{Key: added.Key, Revision: added.Revision + 1, Deleted: true})
	stop()
	t.is("the end", <-ended, context.Canceled)
}

// catchUp ends on each kind of write in turn: a watcher must reach it, even if it has nothing to pass on.
func catchUp(t trial) {
	ctx, stop := context.WithCancel(t.ctx)
	reached, ended := make(chan uint64, 10), make(chan error, 1)
	reaches := func(atLeast uint64) {
		last, err := t.one.LastRevision(t.ctx, "r")
		t.is("last revision", err, nil)
		t.same("the last revision counts every record", last >= atLeast, true)
		for revision := <-reached; revision < last; {
			revision = <-reached
		}
	}
	kept, gone := t.put("r.machine.kept", "a", 0), t.put("r.machine.gone", "b", 0)
	t.is("delete", t.one.Delete(t.ctx, gone.Key, gone.Revision), nil)
	go func() {
		ended <- t.other.Watch(ctx, "r", func(store.Entry) {}, func(revision uint64) {
			select {
			case reached <- revision:
			case <-ctx.Done():
			}
		})
	}()
	reaches(kept.Revision)
	kept = t.put(kept.Key, "c", kept.Revision)
	t.put("secret.a", "not watched", 0)
	reaches(kept.Revision)
	stop()
	t.is("the end", <-ended, context.Canceled)
}

func publish(t trial) {
	var sequences []uint64
	note := func(sequence uint64, err error) {
		t.is("publish or read the last sequence", err, nil)
		sequences = append(sequences, sequence)
	}
	subject := t.site.EventSubject("intent", "web-1", "progress")
	note(t.one.LastSequence(t.ctx))
	note(t.one.Publish(t.ctx, subject, "a", []byte("{}")))
	note(t.one.Publish(t.ctx, subject, "b", []byte("{}")))
	note(t.other.Publish(t.ctx, subject, "a", []byte("{}")))
	note(t.other.LastSequence(t.ctx))
	t.same("sequences", sequences, []uint64{0, 1, 2, 1, 2})
}

func cancelled(t trial) {
	entry := t.put("r.machine.a", "kept", 0)
	ctx, cancel := context.WithCancel(t.ctx)
	cancel()
	t.is("put", second(t.one.Put(ctx, entry.Key, nil, entry.Revision)), context.Canceled)
	t.is("delete", t.one.Delete(ctx, entry.Key, entry.Revision), context.Canceled)
	t.is("publish", second(t.one.Publish(ctx, t.site.EventSubject("agent", "", "leader"), "id", nil)), context.Canceled)
	t.is("get", second(t.one.Get(ctx, entry.Key)), context.Canceled)
	t.is("load", t.one.Load(ctx, "r", func(store.Entry) { t.Error("loaded") }), context.Canceled)
	t.holds(entry)
	last, err := t.one.LastSequence(t.ctx)
	t.is("last sequence", err, nil)
	t.same("last sequence", last, uint64(0))
}
