// Package fleet keeps the last known state of every machine. MAAS is the truth:
// its event log and the webhooks only say where to look.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

// Resolver looks up the DNS names of BMCs. *net.Resolver is one.
type Resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
}

// Options configure a Fleet.
type Options struct {
	Site api.Site
	// Interval is the time between reads of the event log.
	Interval time.Duration
	// PreviousUser and Generation are the config's consent to a new user, and to a rebuilt MAAS.
	PreviousUser string
	Generation   int
	Resolver     Resolver
	// Fires says whether any policy would act on a trigger for a machine.
	Fires func(model.Trigger, *api.Machine) bool
	// Changed is told when MAAS comes or goes, and when the fleet becomes complete.
	Changed func(before, after Status)
	Logger  *slog.Logger
}

// Status says how well the fleet is known.
type Status struct {
	// Identity is empty until MAAS has been recognised, and again once it turns out to be another.
	maas.Identity
	// Trouble is why MAAS cannot be used now, or nil.
	Trouble  error
	LastPoll time.Time
	// Complete is false until every machine has been read once.
	Complete bool
}

// StatusSignal is the name under which the engine is told of Options.Changed.
const StatusSignal = "fleet"

// overdue is how late a poll may be before MAAS is called slow.
const overdue = 20 * time.Second

// ErrStarting is the Trouble until MAAS has first answered or failed to.
var ErrStarting = errors.New("MAAS has not answered yet")

// Fleet reads MAAS into the store's machine records.
type Fleet struct {
	store   *store.Store
	maas    *maas.Client
	options Options

	// loaded is the last event that the records knew of at the start.
	loaded int

	index   index
	names   names
	batches batches
	hints   hints
	catalog *catalog
	started time.Time
	// powers is the read of every machine's power control.
	census, powers *listing
	syncWake       chan struct{}
	refreshing     chan struct{}
	statusMu       sync.Mutex

	mu     sync.Mutex
	status Status
	// last is the newest event that has been read.
	last model.EventRef
	// recognised is when MAAS last showed that it has that event.
	recognised time.Time
	// clock orders reads and writes, which wall time cannot.
	clock uint64
	reads map[string]*readState
	// unread holds the machines that a census has found and that have no record yet.
	unread map[string]model.Power
	// chunkCost and chunkEnded are of the last chunk of machines that was read in the background.
	chunkCost  time.Duration
	chunkEnded time.Time
	// first are the machines to read ahead of the first census.
	first []string
}

// New returns the fleet of a loaded store.
func New(records *store.Store, client *maas.Client, options Options) *Fleet {
	f := &Fleet{
		store: records, maas: client, options: options, started: time.Now(),
		index:   index{ids: map[string][]string{}},
		names:   names{resolver: options.Resolver, known: map[string]resolved{}},
		batches: batches{next: map[batchKey]*batch{}, running: map[batchKey]*batch{}},
		hints:   hints{refs: map[api.MachineRef]struct{}{}, wake: make(chan struct{}, 1)},
		catalog: newCatalog(client),
		census:  newListing(), powers: newListing(), syncWake: make(chan struct{}, 1), refreshing: make(chan struct{}, 1),
		status: Status{Trouble: ErrStarting},
		reads:  map[string]*readState{}, unread: map[string]model.Power{},
	}
	if state := records.SyncState(); state != nil {
		f.status.Complete, f.last, f.loaded = state.Complete, state.LastEvent, max(state.Cursor, state.LastEvent.ID)
		// The last leader's census may have been a moment ago, and restarts must not add up to a load.
		f.census.tried.Store(&timing{time.Now(), censusCost})
	}
	for _, record := range records.Machines.All() {
		f.index.update(nil, record)
	}
	records.Machines.OnChange(f.index.update)
	return f
}

// Run follows MAAS until ctx ends. The caller schedules Census, CheckDeleted, CheckWaiting and Resync.
func (f *Fleet) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { f.follow(ctx) })
	running.Go(func() { f.sync(ctx) })
	running.Go(func() { f.runHints(ctx) })
	running.Wait()
}

// Status says how well the fleet is known.
func (f *Fleet) Status() Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.status
}

// Slow says how old the fleet's state is, if a poll is overdue. It is no outage: a MAAS with one
// worker answers nothing else while it serves a long list.
func (f *Fleet) Slow() error {
	if age := time.Since(cmp.Or(f.Status().LastPoll, f.started)); age > f.options.Interval+overdue {
		return fmt.Errorf("MAAS is slow or silent: the agent's picture of it is %s old", age.Round(time.Second))
	}
	return nil
}

// LastEvent is the id of the newest event that has been read.
func (f *Fleet) LastEvent() int { return max(f.lastEvent().ID, f.loaded) }

// LoadedEvent is LastEvent as the last leader left it.
func (f *Fleet) LoadedEvent() int { return f.loaded }

// Lost records that MAAS has stopped answering. The event-log follower notices when it is back.
func (f *Fleet) Lost(cause error) {
	f.setStatus(func(status *Status) {
		if status.Trouble = cause; errors.Is(cause, ErrUnfamiliar) {
			status.Identity = maas.Identity{}
		}
	})
}

func (f *Fleet) setStatus(change func(*Status)) {
	f.statusMu.Lock()
	defer f.statusMu.Unlock()
	f.mu.Lock()
	before := f.status
	change(&f.status)
	after := f.status
	f.mu.Unlock()
	turned := func(kind error) bool { return errors.Is(before.Trouble, kind) != errors.Is(after.Trouble, kind) }
	if turned(ErrStarting) || turned(ErrUnfamiliar) || (before.Trouble == nil) != (after.Trouble == nil) || before.Complete != after.Complete {
		f.options.Changed(before, after)
	}
}

func (f *Fleet) warn(ctx context.Context, what string, err error) {
	// An outage is reported once, through Changed.
	if err != nil && ctx.Err() == nil && !maas.IsUnreachable(err) && f.Status().Trouble == nil {
		f.options.Logger.Warn(what+" failed", "error", err)
	}
}
