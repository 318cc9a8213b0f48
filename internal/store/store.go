package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// recordPrefix starts the key of everything that is kept in memory.
const recordPrefix = "r"

// Errors that keep an agent from using the records.
var (
	// ErrSuperseded means that another agent has written one of our records, so this one no longer leads.
	ErrSuperseded = errors.New("another agent has written to the store")
	// ErrNewerStore means that a later release has used the store.
	ErrNewerStore = errors.New("the store was written by a newer maas-agent; upgrade this one")
	// ErrNotMigrated means that a standby has found the records of an earlier release.
	ErrNotMigrated = errors.New("the records are in an older format until an agent of this release leads")
)

// Options configure a Store.
type Options struct {
	Site api.Site
	// SecretKey, if given, encrypts secrets.
	SecretKey string
	// KeepHistory is the age at which entries leave a machine's history and the usage, or 0 for never.
	KeepHistory time.Duration
	Logger      *slog.Logger
}

// Store holds a site's records. A write returns once it is durable, and waits
// out an outage; so it fails only when the writer no longer leads.
type Store struct {
	Intents     *Table[model.Intent]
	Tasks       *Table[model.Task]
	Machines    *Table[model.MachineRecord]
	Allocations *Table[model.Allocation]
	syncState   *Table[model.SyncState]

	backend Backend
	options Options
	// writer makes each value unique, so that a write can be recognised after a lost reply.
	writer       string
	tables       map[string]table
	locks        keyLocks
	outbox       outbox
	shares       shares
	largeAnswers *rate.Limiter
	// sequence is the place in the event stream up to which the records in memory are current.
	sequence atomic.Uint64
	// mirrored is the revision of the bucket up to which a standby has read.
	mirrored atomic.Uint64
	// usageSwept is the day on which SweepUsage last did its daily work.
	usageSwept model.Day
	// lastTotals and lastLabelled are what Usage read last.
	lastTotals, lastLabelled atomic.Pointer[loadedTotals]

	// leading ends when another writer shows itself.
	leading   context.Context
	supersede context.CancelFunc
}

// New returns an empty store. A leader calls Load and Run; a standby calls Mirror.
func New(backend Backend, options Options) *Store {
	s := &Store{backend: backend, options: options, writer: rand.Text()[:10], tables: map[string]table{}}
	s.leading, s.supersede = context.WithCancel(context.Background())
	s.largeAnswers = rate.NewLimiter(largeAnswersPerSecond, largeAnswersAtOnce)
	s.outbox.ready = make(chan struct{}, 1)
	s.Intents = newTable(s, "intent", (*model.Intent).ID)
	s.Tasks = newTable(s, "task", (*model.Task).ID)
	s.Machines = newTable(s, "machine", func(record *model.MachineRecord) string { record.Refresh(); return record.SystemID })
	s.Allocations = newTable(s, "allocation", func(allocation *model.Allocation) string { return allocation.Name })
	s.syncState = newTable(s, "survey", func(*model.SyncState) string { return syncStateID })
	s.Intents.history = func(before, after *model.Intent) []model.HistoryNote {
		notes := model.SpanHistory(before.Wait(), after.Wait())
		if after == nil || after.Open() {
			return notes
		}
		return append(notes, after.History()...) // An ended intent is saved once.
	}
	s.Machines.history = func(before, after *model.MachineRecord) []model.HistoryNote {
		return append(model.MachineHistory(before, after), model.SpanHistory(model.Deref(before).Use, model.Deref(after).Use)...)
	}
	s.Allocations.history = model.DriftHistory
	return s
}

// Load reads every record, migrates an older format, queues the events that the last
// leader left, and makes that leader's next write fail. With a *DamageError it has written nothing.
func (s *Store) Load(ctx context.Context) error {
	sequence, err := s.backend.LastSequence(ctx)
	if err != nil {
		return fmt.Errorf("reading the event stream: %w", err)
	}
	s.sequence.Store(sequence)
	migration, err := s.read(ctx)
	if err != nil {
		return err
	}
	if migration != nil {
		if err := s.migrate(ctx, migration); err != nil {
			return fmt.Errorf("migrating the records: %w", err)
		}
	}
	s.outbox.sort()

	// Every write to MAAS follows a write of its task, which now fails for the old leader.
	return inParallel(ctx, s.Tasks.All(), func(ctx context.Context, task *model.Task) error {
		if intent := s.Intents.Get(task.Intent); intent != nil && intent.Open() && task.Index < intent.Tasks {
			return s.Tasks.rewrite(ctx, task.ID())
		}
		s.Tasks.forget(task.ID())
		return nil
	})
}

// read fills the tables. For a bucket in an older format, or a new one, it also returns what migrate has to store.
func (s *Store) read(ctx context.Context) (migration [][]*Entry, err error) {
	var entries []Entry
	if err := s.backend.Load(ctx, recordPrefix, func(entry Entry) { entries = append(entries, entry) }); err != nil {
		return nil, fmt.Errorf("reading the bucket: %w", err)
	}
	if !slices.ContainsFunc(entries, func(entry Entry) bool { return entry.Key == formatKey }) {
		if migration, err = rewriteAll(entries); err != nil {
			return nil, err
		}
	}
	var damage DamageError
	for _, entry := range entries {
		if _, err := s.apply(entry, true); damage.collect(err) != nil {
			return nil, err
		}
	}
	if damage.Records = append(damage.Records, s.incomplete()...); len(damage.Records) > 0 {
		return nil, &damage
	}
	return migration, nil
}

// Run publishes events until ctx ends, or another writer shows itself.
func (s *Store) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.leading, stop)()
	var running sync.WaitGroup
	running.Go(func() { s.publishUntil(ctx) })
	running.Go(func() { s.compactUntil(ctx) })
	if running.Wait(); s.leading.Err() != nil {
		return ErrSuperseded
	}
	return nil
}

func recordKey(table, id string) string { return recordPrefix + "." + table + "." + id }

func splitKey(key string) (table, id string) {
	table, id, _ = strings.Cut(strings.TrimPrefix(key, recordPrefix+"."), ".")
	return table, id
}

// apply puts an entry into its table, and returns the event sequence that its writer had reached.
func (s *Store) apply(entry Entry, leading bool) (seen uint64, err error) {
	name, id := splitKey(entry.Key)
	if table, known := s.tables[name]; known {
		return table.apply(id, entry, leading)
	}
	if entry.Deleted {
		return 0, nil
	}
	if entry.Key == LossKey {
		return 0, damaged(entry, "%s", entry.Value)
	}
	if _, err = decode[struct{}](entry); err == nil && entry.Key != formatKey {
		err = fmt.Errorf("record %s: %w", entry.Key, ErrNewerStore)
	}
	return 0, err
}

// Sequence is a place in the event stream. Records read after this call reflect every event up to it.
func (s *Store) Sequence() uint64 { return s.sequence.Load() }
