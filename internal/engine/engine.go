// Package engine runs intents. Each claims its machines, takes every machine
// through its own steps, and settles; the engine does the waiting, retrying,
// limiting and saving, and turns each answer into record, event, log line and metric.
package engine

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/queue"
	"github.com/maas-agent/maas-agent/internal/store"
)

// The workers mostly wait for MAAS, whose request budget is the real limit.
const (
	taskWorkers   = 64
	intentWorkers = 8
)

// Meter counts what the engine does.
type Meter interface {
	IntentEnded(kind, outcome string, took time.Duration)
	StepEnded(kind, step string, took time.Duration)
}

// Options configure an Engine.
type Options struct {
	// Limits are the sizes of the slots that steps ask for.
	Limits map[string]int
	// CleanUp is how long undoing may wait, which is long, since it may have disks erased.
	CleanUp time.Duration
	// Gate is asked before each turn of a task. Its Wait puts the turn off without a word,
	// and its Retry stands for the step's own.
	Gate func(*Task) Result
	// Context returns the context for an intent's turns, and Pool names the pool of workers for its tasks.
	// A pool that is busy holds up no other.
	Context func(context.Context, *model.Intent) context.Context
	Pool    func(*model.Intent) string
	Meter   Meter
	Logger  *slog.Logger
}

// Engine runs the intents of one leader.
type Engine struct {
	store    *store.Store
	options  Options
	handlers map[api.Kind]Handler
	started  time.Time

	// claimQueue holds claims, tasks holds tasks, and intents everything else that an intent does.
	claimQueue, intents, tasks *queue.Queue

	claims  claims
	signals signals
	locks   locks
	limits  map[string]*limit
	open    openIntents
	pauses  pauses
	// onUnlock are told of each lock that is given up.
	onUnlock []func(name string)
}

// New returns an engine for the open intents of a loaded store.
func New(records *store.Store, options Options) *Engine {
	e := &Engine{
		store: records, options: options, started: time.Now(),
		claimQueue: queue.New(), intents: queue.New(),
		claims:  claims{turn: make(chan struct{}, 1)},
		signals: signals{watchers: map[string]map[string]struct{}{}, watching: map[string][]string{}},
		locks:   locks{holders: map[string]string{}},
		limits:  map[string]*limit{},
		open:    openIntents{ids: map[string][]string{}, byTopic: map[string][]string{}},
		pauses:  pauses{byID: map[string]paused{}},
	}
	e.tasks = queue.NewPooled(func(task string) string {
		id, _, _ := strings.Cut(task, ".")
		if intent := records.Intents.Get(id); intent != nil && options.Pool != nil {
			return options.Pool(intent)
		}
		return ""
	})
	for name, size := range options.Limits {
		e.limits[name] = &limit{size: size, holders: map[string]struct{}{}}
	}
	for _, intent := range records.Intents.All() {
		e.open.note(intent)
		for _, task := range records.TasksOf(intent) {
			e.TryLock(task.ID(), task.Locks...)
			if slots := e.limits[task.Slot]; slots != nil && !task.Queued() {
				slots.holders[task.ID()] = struct{}{}
			}
		}
	}
	records.Intents.OnChange(e.intentChanged)
	return e
}

// Started is when this leader took over. What is older may come from a backup.
func (e *Engine) Started() time.Time { return e.started }

// Handle sets the handlers. It must be called before Start and Run.
func (e *Engine) Handle(handlers map[api.Kind]Handler) { e.handlers = handlers }

// Run works on intents until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	var ids []string
	for _, intent := range e.OpenIntents() {
		ids = append(ids, intent.ID())
		for _, task := range e.store.TasksOf(intent) {
			ids = append(ids, task.ID())
		}
	}
	e.Wake(ids...)
	var running sync.WaitGroup
	running.Go(func() { e.claimQueue.RunInOrder(ctx, claimPatience, e.claim) })
	running.Go(func() { e.intents.Run(ctx, intentWorkers, e.advance) })
	running.Go(func() { e.tasks.Run(ctx, taskWorkers, e.work) })
	running.Wait()
}

// Start takes up a new intent. Intents must be started in order of arrival.
func (e *Engine) Start(intent *model.Intent) { e.wake(intent) }

// Stop decides an intent's outcome, unless it has one, and starts its clean-up.
func (e *Engine) Stop(ctx context.Context, id string, outcome api.State, cause *api.Error) error {
	// It goes before or after the intent's commit, since a clean-up would miss what the rest of that stores.
	unlock, err := e.store.LockCommit(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	return e.decide(ctx, id, outcome, cause)
}

func (e *Engine) decide(ctx context.Context, id string, outcome api.State, cause *api.Error) error {
	_, err := e.store.UpdateIntent(ctx, id, func(intent *model.Intent) { setOutcome(intent, outcome, cause) })
	return err
}

func setOutcome(intent *model.Intent, outcome api.State, cause *api.Error) {
	if intent.Outcome == "" {
		intent.Phase, intent.Outcome, intent.Error = model.PhaseSettle, outcome, cause
		intent.DecidedAt, intent.Message = time.Now(), ""
		intent.StopWaiting()
	}
}

func (e *Engine) intentChanged(before, after *model.Intent) {
	e.open.note(after)
	if before == nil && after.Open() || before != nil && before.Phase == after.Phase {
		return
	}
	if after.Open() {
		e.wake(after)
	} else {
		e.ended(after)
	}
	e.Signal(IntentSignal(after.ID()))
}

func (e *Engine) ended(intent *model.Intent) {
	// TasksOf has none for an intent that has ended.
	for index := range intent.Tasks {
		if task := e.store.Tasks.Get(model.TaskID(intent.ID(), index)); task != nil {
			e.Unlock(task.ID(), task.Locks...)
		}
	}
	// One more turn each lets the queues drop their timers.
	e.claimQueue.Add(intent.ID(), intent.Arrival)
	e.intents.Add(intent.ID(), intent.Arrival)
	e.options.Meter.IntentEnded(string(intent.Request.Kind), string(intent.Outcome), intent.EndedAt.Sub(intent.StoredAt))
	log := e.logger(intent)
	if intent.Error != nil {
		log = log.With("code", intent.Error.Code, "error", intent.Error.Message)
	}
	log.Info("intent ended", "outcome", intent.Outcome)
}

// forget drops what is kept between the turns of an intent or a task.
func (e *Engine) forget(id string) {
	e.signals.forget(id)
	e.pauses.clear(id)
}

func (e *Engine) logger(intent *model.Intent) *slog.Logger {
	return e.options.Logger.With("intent", intent.ID(), "kind", intent.Request.Kind)
}

// wake gives an intent and its unfinished tasks a turn.
func (e *Engine) wake(intent *model.Intent) {
	if next, open := e.turnOf(intent.ID()); open {
		next.queue.Add(next.id, next.rank)
	}
	for _, task := range e.store.TasksOf(intent) {
		e.tasks.Add(task.ID(), intent.Arrival)
	}
}

// turn is an intent's or a task's place in a queue.
type turn struct {
	queue *queue.Queue
	id    string
	rank  uint64
}

func (a turn) compare(b turn) int {
	return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(len(a.id), len(b.id)), cmp.Compare(a.id, b.id))
}

func (e *Engine) turnOf(id string) (next turn, open bool) {
	intentID, _, isTask := strings.Cut(id, ".")
	intent := e.store.Intents.Get(intentID)
	switch {
	case intent == nil || !intent.Open():
		return turn{}, false
	case isTask:
		return turn{e.tasks, id, intent.Arrival}, true
	case intent.Phase == model.PhaseClaim && !e.handlers[intent.Request.Kind].Prompt:
		return turn{e.claimQueue, id, intent.Arrival}, true
	}
	return turn{e.intents, id, intent.Arrival}, true
}
