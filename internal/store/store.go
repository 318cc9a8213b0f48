package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// recordPrefix starts the key of everything that is kept in memory.
const recordPrefix = "r"

// Errors that end a leader's term.
var (
	// ErrFenced means that another agent has written one of our records.
	ErrFenced = errors.New("another agent has written to the store")
	// ErrNewerStore means that a later release has used the store.
	ErrNewerStore = errors.New("the store was written by a newer maas-agent; upgrade this one")
)

// Options configure a Store.
type Options struct {
	Site api.Site
	// SecretKey, if given, encrypts secrets.
	SecretKey string
	Logger    *slog.Logger
}

// Store holds a site's records. A write returns once it is durable, and waits
// out an outage; so it fails only when the writer's term is over.
type Store struct {
	Intents     *Table[model.Intent]
	Tasks       *Table[model.Task]
	Machines    *Table[model.MachineRecord]
	Allocations *Table[model.Allocation]
	survey      *Table[model.Survey]

	backend Backend
	options Options
	// writer makes each value unique, so that a write can be recognised after a lost reply.
	writer string
	tables map[string]table
	locks  keyLocks
	outbox outbox
	// sequence is the place in the event stream up to which the records in memory are current.
	sequence atomic.Uint64
	// mirrored is the revision of the bucket up to which a standby has read.
	mirrored atomic.Uint64

	fenceOnce sync.Once
	fenced    chan struct{}
}

// New returns an empty store. A leader calls Load and Run; a standby calls Mirror.
func New(backend Backend, options Options) *Store {
	s := &Store{
		backend: backend, options: options, writer: rand.Text()[:10],
		tables: map[string]table{}, fenced: make(chan struct{}),
	}
	s.outbox.ready = make(chan struct{}, 1)
	s.Intents = newTable[model.Intent](s, "intent", nil)
	s.Tasks = newTable[model.Task](s, "task", nil)
	s.Machines = newTable(s, "machine", (*model.MachineRecord).Refresh)
	s.Allocations = newTable[model.Allocation](s, "allocation", nil)
	s.survey = newTable[model.Survey](s, "survey", nil)
	return s
}

// Load reads every record, queues the events that the last leader left, and fences that leader off.
func (s *Store) Load(ctx context.Context) error {
	sequence, err := s.backend.LastSequence(ctx)
	if err != nil {
		return fmt.Errorf("reading the event stream: %w", err)
	}
	s.sequence.Store(sequence)
	var bad error
	err = s.backend.Load(ctx, recordPrefix, func(entry Entry) {
		if _, err := s.absorb(entry, true); bad == nil {
			bad = err
		}
	})
	if err = errors.Join(bad, err); err != nil {
		return fmt.Errorf("loading records: %w", err)
	}
	s.outbox.sort()

	// Every write to MAAS follows a write of its task, which now fails for the old leader.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelWrites)
	for _, task := range s.Tasks.All() {
		if intent := s.Intents.Get(task.Intent); intent == nil || !intent.Open() || task.Index >= intent.Tasks {
			s.Tasks.forget(task.ID())
		} else {
			group.Go(func() error { return s.Tasks.rewrite(ctx, task.ID()) })
		}
	}
	return group.Wait()
}

// Run publishes events until ctx ends, or another writer shows itself.
func (s *Store) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { s.publishUntil(ctx); return nil })
	group.Go(func() error { s.sweepUntil(ctx); return nil })
	group.Go(func() error {
		select {
		case <-ctx.Done():
			return nil
		case <-s.fenced:
			return ErrFenced
		}
	})
	return group.Wait()
}

func (s *Store) absorb(entry Entry, leading bool) (seen uint64, err error) {
	name, id, _ := strings.Cut(strings.TrimPrefix(entry.Key, recordPrefix+"."), ".")
	table, known := s.tables[name]
	if !known {
		return 0, fmt.Errorf("record %s: %w", entry.Key, ErrNewerStore)
	}
	if seen, err = table.absorb(id, entry, leading); err != nil {
		return 0, fmt.Errorf("record %s: %w", entry.Key, err)
	}
	return seen, nil
}

// Sequence is a place in the event stream. Records read after this call reflect every event up to it.
func (s *Store) Sequence() uint64 { return s.sequence.Load() }

func (s *Store) fence() { s.fenceOnce.Do(func() { close(s.fenced) }) }

func (s *Store) isFenced() bool {
	select {
	case <-s.fenced:
		return true
	default:
		return false
	}
}
