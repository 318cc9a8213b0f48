// Package site is the leader of a site: it wires the store, the fleet, the
// engine and the controller together. It knows nothing of NATS, so tests can run it on a fake clock.
package site

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/controller"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/metrics"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/internal/scheduler"
	"github.com/maas-agent/maas-agent/internal/stock"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/policies"
)

// Options are what a leader needs of the process.
type Options struct {
	Config   config.Config
	Backend  store.Backend
	Policies func() *policies.List
	// MayWrite is asked just before each write to MAAS.
	MayWrite func() error
	// CaughtUp returns nil once every intent that is in the stream now has been recorded or rejected.
	CaughtUp func(context.Context) error
	// Health is the process's own state, for agent events.
	Health   func() api.Health
	Resolver fleet.Resolver
	// Transport replaces the network on the way to MAAS, if it is not nil.
	Transport http.RoundTripper
	Metrics   *metrics.Metrics
	Logger    *slog.Logger
}

// Site is a leader at work.
type Site struct {
	Store       *store.Store
	Fleet       *fleet.Fleet
	Engine      *engine.Engine
	MAAS        *maas.Client
	Owner       *ownership.Manager
	Allocations *allocations.Manager
	Stock       *stock.Manager

	options    Options
	controller *controller.Controller
	room       room
	// lastArrival is that of the latest intent from the stream.
	lastArrival atomic.Uint64
	// planTurn lets one plan at a time ask things of MAAS.
	planTurn chan struct{}
}

// MAASOptions are the config's settings for reaching MAAS.
func MAASOptions(cfg config.MAAS) maas.Options {
	return maas.Options{
		URL: cfg.URL, APIKey: string(cfg.APIKey), CACert: cfg.CACert,
		Timeout: time.Duration(cfg.Timeout), Concurrency: cfg.Concurrency, Rate: cfg.Rate,
	}
}

var eraseMethods = map[string]api.Erasing{
	"secure": {Erase: true, SecureErase: true}, "quick": {Erase: true, QuickErase: true}, "full": {Erase: true},
}

// Open loads the records, and takes over from the last leader.
func Open(ctx context.Context, options Options) (*Site, error) {
	cfg := options.Config
	s := &Site{
		options: options, planTurn: make(chan struct{}, 1),
		Store: store.New(options.Backend, store.Options{
			Site: cfg.Site, SecretKey: string(cfg.Secrets.Key), KeepHistory: time.Duration(cfg.Retention.History), Logger: options.Logger,
		}),
	}
	if err := s.Store.Load(ctx); err != nil {
		return nil, err
	}
	client := MAASOptions(cfg.MAAS)
	client.Transport, client.OnRequest = options.Transport, options.Metrics.MAASRequest
	client.MayWrite, client.OnOutage = s.mayWrite, func(cause error) { s.Fleet.Lost(cause) }
	var err error
	if s.MAAS, err = maas.New(client); err != nil {
		return nil, err
	}
	s.Fleet = fleet.New(s.Store, s.MAAS, fleet.Options{
		Site: cfg.Site, Interval: time.Duration(cfg.Poll.Events), Resolver: options.Resolver,
		PreviousUser: cfg.MAAS.PreviousUser, Generation: cfg.MAAS.Generation,
		Fires: s.fires, Changed: s.fleetChanged, Logger: options.Logger,
	})
	s.Engine = engine.New(s.Store, engine.Options{
		Limits:  map[string]int{handlers.SlotCommissioning: cfg.Limits.Commissioning, handlers.SlotDeploying: cfg.Limits.Deploying},
		CleanUp: time.Duration(cfg.Timeouts.Erase), Gate: s.identified, Context: withFlow, Pool: poolOf, Meter: options.Metrics, Logger: options.Logger,
	})
	for _, intent := range s.Engine.OpenIntents() {
		s.room.add(intent, 1)
	}
	s.Store.Intents.OnChange(s.room.intentChanged)
	s.Store.Intents.OnChange(s.timeWait)
	s.Store.Machines.OnChange(s.signalMachine)
	s.wireHandlers()
	return s, nil
}

func (s *Site) wireHandlers() {
	cfg, current := s.options.Config, s.options.Policies
	s.Owner = ownership.New(s.Store, s.Fleet, s.MAAS, ownership.Options{
		Site: cfg.Site, Started: s.Engine.Started(), LateWrite: time.Duration(cfg.MAAS.Timeout), EraseTime: time.Duration(cfg.Timeouts.Erase),
		BetweenCallers: eraseMethods[cfg.EraseBetweenCallers], HasCallers: len(cfg.Callers) > 0,
	})
	s.Allocations = allocations.New(s.Store, s.Fleet, s.Engine, s.Owner, allocations.Options{
		Callers: cfg.Callers, Grace: time.Duration(cfg.Leases.Grace), CaughtUp: s.options.CaughtUp,
	})
	queue := scheduler.NewQueue(s.Store.Machines.Get, s.Store.HeldByCaller, func(caller string) int { return cfg.Callers[caller].Weight }, s.Engine)
	drafter := planner.NewDrafter(s.Store, s.Fleet, s.Engine, current)
	s.Stock = stock.New(s.Store, s.Fleet, s.Engine, drafter, s.options.Metrics)
	giveWay := func(systemIDs ...string) { s.controller.GiveWay(systemIDs...) }
	chooser, targets := planner.NewChooser(drafter, s.Owner, queue, cfg.Callers, giveWay), planner.NewTargets(s.Store, s.Fleet, s.Engine, queue, giveWay)
	handlers.Register(handlers.Parts{
		Stock:  s.Stock,
		Config: cfg, Policies: current, Store: s.Store, Fleet: s.Fleet, MAAS: s.MAAS, Engine: s.Engine, Owner: s.Owner, Allocations: s.Allocations,
		Targets: targets, Drafter: drafter, Chooser: chooser,
	})
	s.controller = controller.New(s.Store, s.Fleet, s.MAAS, s.Engine, s.Owner, s.Allocations, controller.Options{
		Policies: current, Submit: s.submitOwn, Stock: s.Stock, Wanted: queue.Wanted, Logger: s.options.Logger,
		Idle: func(record *model.MachineRecord) bool { return targets.NotIdle(record) == "" },
	})
}

// Run works until ctx ends, or until it finds that another agent leads.
func (s *Site) Run(ctx context.Context) error {
	defer s.MAAS.Close()
	s.announce("leader", "", 0)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.Store.Run(ctx) })
	group.Go(func() error { return s.schedule(ctx) })
	for _, run := range []func(context.Context){s.Fleet.Run, s.Engine.Run, s.Allocations.Run, s.controller.Run} {
		group.Go(func() error { run(ctx); return nil })
	}
	return group.Wait()
}

// PoliciesChanged has the machines that no policy matched, and the requests that a deny kept waiting, looked at again.
func (s *Site) PoliciesChanged() {
	s.controller.LookAgain()
	s.Engine.Signal(planner.CapacitySignal)
}

// Describe adds what only the leader knows to an agent's health.
func (s *Site) Describe(health api.Health) api.Health {
	status := s.Fleet.Status()
	health.Leader, health.Complete, health.Machines, health.OpenIntents = true, status.Complete, s.Store.Machines.Len(), s.Engine.OpenCount()
	health.MAASReachable, health.MAASVersion, health.LastPoll = status.Trouble == nil, status.Version, status.LastPoll
	health.Ready = health.Ready && health.MAASReachable
	slow := s.Fleet.Slow()
	health.MAASSlow = slow != nil
	if trouble := cmp.Or(status.Trouble, slow); trouble != nil && health.Message == "" {
		health.Message = trouble.Error()
	}
	return health
}

func (s *Site) announce(what, message string, cause uint64) {
	health := s.Describe(s.options.Health())
	health.Message = message
	s.Store.Announce(what, health, cause)
}

// mayWrite is the last look before a write, since what its step has checked may have changed while it waited.
func (s *Site) mayWrite(ctx context.Context, write maas.Write) error {
	// After an outage, too, MAAS must be recognised before it is written to.
	return cmp.Or(s.options.MayWrite(), s.Fleet.Status().Trouble, engine.MayWrite(ctx), s.Fleet.Unmoved(write.SystemID, write.Queued))
}

// identified holds tasks back until MAAS has said who the agent is. Before that, no machine would look ours.
func (s *Site) identified(t *engine.Task) engine.Result {
	if s.Fleet.Status().User != "" {
		return engine.Done()
	}
	t.Watch(fleet.StatusSignal)
	switch status := s.Fleet.Status(); {
	case status.User != "":
		return engine.Done()
	case errors.Is(status.Trouble, fleet.ErrStarting), errors.Is(status.Trouble, fleet.ErrUnfamiliar):
		return engine.Wait("")
	default:
		return engine.Retry(status.Trouble, 0)
	}
}

func (s *Site) fires(trigger model.Trigger, machine *api.Machine) bool {
	return len(s.options.Policies().Decide(policies.Trigger(trigger), rule.Facts{Machine: machine}).Policies) > 0
}

// timeWait counts every wait for machines however it ends, and the requests that got theirs at once. A stock's own are left out.
func (s *Site) timeWait(before, after *model.Intent) {
	if before == nil || before.Phase != model.PhaseClaim || after.Phase == model.PhaseClaim || after.FillsStock() {
		return
	}
	if before.Waiting != nil || slices.ContainsFunc(s.Store.TasksOf(after), func(task *model.Task) bool { return task.Token != "" }) {
		s.options.Metrics.WaitEnded(after.Caller, after.Waited)
	}
}

func (s *Site) signalMachine(before, after *model.MachineRecord) {
	record := cmp.Or(after, before)
	s.Engine.Signal(append(model.With(fleet.Tokens(before), fleet.Tokens(after)...), engine.MachineSignal(record.SystemID))...)
}

func (s *Site) fleetChanged(before, after fleet.Status) {
	log := s.options.Logger
	switch {
	case after.Trouble != nil && (before.Trouble == nil || errors.Is(before.Trouble, fleet.ErrStarting) || errors.Is(after.Trouble, fleet.ErrUnfamiliar)):
		log.Error("MAAS cannot be used; intents wait until it can", "error", after.Trouble)
		s.announce("maas_unreachable", after.Trouble.Error(), 0)
	case after.Trouble == nil && before.Trouble != nil:
		log.Info("connected to MAAS", "version", after.Version, "user", after.User)
		if !errors.Is(before.Trouble, fleet.ErrStarting) {
			s.announce("maas_reachable", "", 0)
		}
		s.Engine.Resume()
		s.controller.MAASIsBack()
	}
	if after.Complete && (!before.Complete || before.User == "" && after.User != "") {
		s.reportOrphans()
	}
	s.Engine.Signal(fleet.StatusSignal)
}

func (s *Site) reportOrphans() {
	s.options.Logger.Info("the fleet is known", "machines", s.Store.Machines.Len())
	for _, record := range s.Store.Machines.All() {
		if record.Orphaned() {
			s.options.Logger.Warn("a machine has this site's mark but no record; adopt it, or release it with force",
				"machine", record.SystemID, "hostname", record.Hostname, "status", record.Status)
		}
	}
}
