// Package storetest has an in-memory store.Backend, and the suite that holds it
// to the behaviour of real NATS.
package storetest

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/maas-agent/maas-agent/internal/store"
)

// MaxValueSize is what fits a NATS server's default payload beside the headers.
const MaxValueSize = 1<<20 - 512

// Published is one event in the stream.
type Published struct {
	Sequence    uint64
	Subject, ID string
	Data        []byte
}

// Memory is a store.Backend that starts no goroutine and uses no timer, so it
// works under testing/synctest.
type Memory struct {
	mu       sync.Mutex
	revision uint64
	entries  map[string]store.Entry
	watchers map[*watcher]struct{}

	events     []Published
	sequences  map[string]uint64
	hooks      []func(Published)
	announced  int
	announcing bool
}

type watcher struct {
	prefix string
	queue  []store.Entry
	wake   chan struct{}
}

// NewMemory returns an empty bucket and event stream.
func NewMemory() *Memory {
	return &Memory{
		entries:   map[string]store.Entry{},
		watchers:  map[*watcher]struct{}{},
		sequences: map[string]uint64{},
	}
}

// Put implements store.Backend.
func (m *Memory) Put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	if len(value) > MaxValueSize {
		return 0, store.ErrTooLarge
	}
	return m.write(ctx, store.Entry{Key: key, Value: bytes.Clone(value)}, revision)
}

// Delete implements store.Backend. A key that is gone is no longer at its revision.
func (m *Memory) Delete(ctx context.Context, key string, revision uint64) error {
	_, err := m.write(ctx, store.Entry{Key: key, Deleted: true}, revision)
	return err
}

func (m *Memory) write(ctx context.Context, entry store.Entry, revision uint64) (uint64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries[entry.Key].Revision != revision {
		return 0, store.ErrConflict
	}
	m.revision++
	entry.Revision = m.revision
	if entry.Deleted {
		delete(m.entries, entry.Key)
	} else {
		m.entries[entry.Key] = entry
	}
	for w := range m.watchers {
		if strings.HasPrefix(entry.Key, w.prefix) {
			w.queue = append(w.queue, clone(entry))
			select {
			case w.wake <- struct{}{}:
			default:
			}
		}
	}
	return entry.Revision, nil
}

// Get implements store.Backend.
func (m *Memory) Get(ctx context.Context, key string) (store.Entry, error) {
	if err := ctx.Err(); err != nil {
		return store.Entry{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, ok := m.entries[key]
	if !ok {
		return store.Entry{}, store.ErrNotFound
	}
	return clone(entry), nil
}

// Load implements store.Backend.
func (m *Memory) Load(ctx context.Context, prefix string, each func(store.Entry)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	entries := m.under(prefix + ".")
	m.mu.Unlock()
	for _, entry := range entries {
		each(entry)
	}
	return nil
}

// Watch implements store.Backend. It returns the context's error.
func (m *Memory) Watch(ctx context.Context, prefix string, each func(store.Entry), reached func(uint64)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w := &watcher{prefix: prefix + ".", wake: make(chan struct{}, 1)}
	m.mu.Lock()
	entries, revision := m.under(w.prefix), m.revision
	m.watchers[w] = struct{}{}
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.watchers, w)
	}()

	for {
		for _, entry := range entries {
			each(entry)
		}
		reached(revision)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.wake:
		}
		m.mu.Lock()
		entries, w.queue, revision = w.queue, nil, m.revision
		m.mu.Unlock()
	}
}

// LastRevision implements store.Backend.
func (m *Memory) LastRevision(ctx context.Context, prefix string) (uint64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var last uint64
	for key, entry := range m.entries {
		if strings.HasPrefix(key, prefix+".") {
			last = max(last, entry.Revision)
		}
	}
	return last, ctx.Err()
}

// Entries returns every key's latest value, oldest write first.
func (m *Memory) Entries() []store.Entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.under("")
}

func (m *Memory) under(prefix string) []store.Entry {
	var entries []store.Entry
	for key, entry := range m.entries {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, clone(entry))
		}
	}
	slices.SortFunc(entries, func(a, b store.Entry) int { return cmp.Compare(a.Revision, b.Revision) })
	return entries
}

func clone(entry store.Entry) store.Entry {
	entry.Value = bytes.Clone(entry.Value)
	return entry
}

// Publish implements store.Backend. It remembers every id for good.
func (m *Memory) Publish(ctx context.Context, subject, id string, data []byte) (uint64, error) {
	if len(data) > MaxValueSize {
		return 0, store.ErrTooLarge
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	m.mu.Lock()
	sequence, repeat := m.sequences[id]
	if !repeat || id == "" {
		sequence = uint64(len(m.events) + 1)
		m.sequences[id] = sequence
		m.events = append(m.events, Published{Sequence: sequence, Subject: subject, ID: id, Data: bytes.Clone(data)})
	}
	m.mu.Unlock()
	m.announce()
	return sequence, nil
}

// announce lets one publisher at a time run the hooks, with the lock free.
func (m *Memory) announce() {
	m.mu.Lock()
	if m.announcing {
		m.mu.Unlock()
		return
	}
	m.announcing = true
	for ; m.announced < len(m.events); m.announced++ {
		event, hooks := m.events[m.announced], m.hooks
		m.mu.Unlock()
		for _, hook := range hooks {
			hook(event)
		}
		m.mu.Lock()
	}
	m.announcing = false
	m.mu.Unlock()
}

// LastSequence implements store.Backend.
func (m *Memory) LastSequence(ctx context.Context) (uint64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return uint64(len(m.events)), ctx.Err()
}

// Events returns the stream so far.
func (m *Memory) Events() []Published {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.events)
}

// OnPublish adds a hook that gets each later event, one at a time and in order.
// It may call the Memory.
func (m *Memory) OnPublish(hook func(Published)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hooks = append(m.hooks, hook)
}
