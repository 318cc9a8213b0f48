package store

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/maas-agent/maas-agent/internal/model"
)

// table is what the store needs of a Table of any type.
type table interface {
	apply(id string, entry Entry, leading bool) (seen uint64, err error)
	setRevision(id string, revision uint64)
	compact(ctx context.Context, id string) error
}

// Table holds the records of one kind, ordered by id. Readers must not change what they get.
type Table[T any] struct {
	store *Store
	name  string
	// loaded fills in what a record derives from its stored fields, and returns its id.
	loaded func(*T) (id string)
	// history, if set, says what a change adds to machines' histories.
	history  func(before, after *T) []model.HistoryNote
	watchers []func(before, after *T)
	// version counts changes.
	version atomic.Uint64

	mu   sync.RWMutex
	rows map[string]*row[T]
	// ids are sorted, and listed has their records, so that a list needs no lookups.
	ids    []string
	listed []*T
}

type row[T any] struct {
	// record is nil when it is gone, and its key is yet to be deleted.
	record   *T
	revision uint64
	// events are those in the stored value, published or not.
	events []*event
	// history is likewise.
	history []model.HistoryNote
}

func newTable[T any](s *Store, name string, loaded func(*T) string) *Table[T] {
	t := &Table[T]{store: s, name: name, loaded: loaded, rows: map[string]*row[T]{}}
	s.tables[name] = t
	return t
}

// OnChange calls watch after each write, before its events go out. It must be
// called before any writing starts, and watch must not block.
func (t *Table[T]) OnChange(watch func(before, after *T)) { t.watchers = append(t.watchers, watch) }

// Get returns a record, or nil.
func (t *Table[T]) Get(id string) *T { return t.row(id).record }

// All returns every record.
func (t *Table[T]) All() []*T { return t.After("") }

// After returns the records whose ids sort after id.
func (t *Table[T]) After(id string) []*T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	start, found := slices.BinarySearch(t.ids, id)
	if found {
		start++
	}
	return slices.Clone(t.listed[start:])
}

// Len is the number of records.
func (t *Table[T]) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.ids)
}

// Forget drops a record from memory now, and from the bucket once its events are out. After a
// crash it may be back, so it is for records that unwanted, asked under the lock, will pick again.
func (t *Table[T]) Forget(ctx context.Context, id string, unwanted func(*T) bool) error {
	unlock, err := t.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	if record := t.Get(id); record != nil && unwanted(record) {
		t.forget(id)
	}
	return nil
}

func (t *Table[T]) forget(id string) {
	if current := t.row(id); current.record != nil {
		t.set(id, &row[T]{revision: current.revision, events: current.events, history: current.history})
		t.store.outbox.compactLater(t, id)
	}
}

func (t *Table[T]) key(id string) string { return recordKey(t.name, id) }

func (t *Table[T]) entry(id string) Entry { return Entry{Key: t.key(id), Revision: t.row(id).revision} }

func (t *Table[T]) setRevision(id string, revision uint64) {
	current := t.row(id)
	current.revision = revision
	t.set(id, &current)
}

// lock covers an intent together with its tasks, whose ids extend the intent's, since they share a revision.
func (t *Table[T]) lock(ctx context.Context, id string) (unlock func(), err error) {
	if t.name == "task" {
		intent, _, _ := strings.Cut(id, ".")
		return t.store.Intents.lock(ctx, intent)
	}
	return t.store.locks.lock(ctx, t.key(id))
}

func (t *Table[T]) row(id string) row[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if current := t.rows[id]; current != nil {
		return *current
	}
	return row[T]{}
}

func (t *Table[T]) set(id string, next *row[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.version.Add(1)
	present := next != nil && next.record != nil
	switch at, found := slices.BinarySearch(t.ids, id); {
	case present && found:
		t.listed[at] = next.record
	case present:
		t.ids, t.listed = slices.Insert(t.ids, at, id), slices.Insert(t.listed, at, next.record)
	case found:
		t.ids, t.listed = slices.Delete(t.ids, at, at+1), slices.Delete(t.listed, at, at+1)
	}
	if next == nil {
		delete(t.rows, id)
	} else {
		t.rows[id] = next
	}
}

// save stores a record, or with nil its removal, together with its events. The caller holds the lock.
func (t *Table[T]) save(ctx context.Context, id string, record *T, events ...*event) error {
	before := t.row(id)
	// A record carries its unpublished events, so while the stream refuses them it must stop growing.
	carried, err := t.store.outbox.withRoom(ctx, before.events)
	if err != nil {
		return err
	}
	next := row[T]{record: record, events: append(carried, events...), history: before.history}
	// A record that never rests is never compacted, and must not grow for it.
	if len(next.history) > maxCarriedNotes {
		if err := t.store.file(ctx, next.history); err != nil {
			return err
		}
		next.history = nil
	}
	if t.history != nil {
		next.history = slices.Concat(next.history, t.history(before.record, record))
	}
	if err := t.write(ctx, id, before.revision, next); err != nil {
		return err
	}
	if len(next.history) > 0 {
		t.store.outbox.compactLater(t, id)
	}
	if before.record != record {
		for _, watch := range t.watchers {
			watch(before.record, record)
		}
	}
	t.store.outbox.add(t, id, events)
	return nil
}

func (t *Table[T]) write(ctx context.Context, id string, revision uint64, next row[T]) (err error) {
	value := encode(envelope[T]{Version: formatVersion, Writer: t.store.writer, Seen: t.store.Sequence(), Record: next.record, Events: next.events, History: next.history})
	if next.revision, err = t.store.put(ctx, t.key(id), value, revision); err == nil {
		t.set(id, &next)
	}
	return err
}

func (t *Table[T]) rewrite(ctx context.Context, id string) error {
	unlock, err := t.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	current := t.row(id)
	return t.write(ctx, id, current.revision, current)
}

func (t *Table[T]) unfiled() (notes []model.HistoryNote) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, row := range t.rows {
		notes = append(notes, row.history...)
	}
	return notes
}

// compact files history, takes that and published events out of the stored value, and deletes the key of a record that is gone.
func (t *Table[T]) compact(ctx context.Context, id string) error {
	// Filing holds no lock, so that no writer waits for it.
	filed := t.row(id).history
	if err := t.store.file(ctx, filed); err != nil {
		return err
	}
	unlock, err := t.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	current := t.row(id)
	switch {
	case current.revision == 0, len(unpublished(current.events)) > 0, lastNote(current.history) != lastNote(filed):
		return nil
	case current.record == nil:
		if err := t.store.delete(ctx, t.key(id), current.revision); err != nil {
			return err
		}
		t.set(id, nil)
	case len(current.events) > 0, len(filed) > 0:
		return t.write(ctx, id, current.revision, row[T]{record: current.record})
	}
	return nil
}

func (t *Table[T]) apply(id string, entry Entry, leading bool) (uint64, error) {
	if entry.Deleted {
		t.set(id, nil)
		return 0, nil
	}
	stored, err := decode[T](entry)
	if err != nil {
		return 0, err
	}
	if stored.Record != nil && t.loaded(stored.Record) != id {
		return 0, damaged(entry, "it has another id, or none")
	}
	if !leading {
		stored.Events = nil
	}
	t.set(id, &row[T]{record: stored.Record, revision: entry.Revision, events: stored.Events, history: stored.History})
	t.store.outbox.add(t, id, stored.Events)
	if leading && (stored.Record == nil || len(stored.History) > 0) {
		t.store.outbox.compactLater(t, id)
	}
	return stored.Seen, nil
}
