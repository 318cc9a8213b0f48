package agent

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/notify"
	"github.com/maas-agent/maas-agent/internal/site"
	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	// flushTime is how long a stopping leader spends on its last events. The next leader publishes what is left.
	flushTime = time.Second
	// mirrorPause is the time between a standby's tries at loading the records.
	mirrorPause = 500 * time.Millisecond
)

// leadership is the site as this agent runs it, for as long as it has the lease.
type leadership struct {
	site *site.Site
	// held fails from the moment that another agent could have taken over.
	held func() error
}

// runElection is a standby until it wins the lease, and again whenever it loses it.
func (a *Agent) runElection(process context.Context) error {
	ctx, abort := context.WithCancelCause(process)
	defer abort(nil)
	stopMirror := a.standBy(ctx, abort)
	defer func() { stopMirror() }()

	options := bus.LeadOptions{Agent: a.name, Alone: a.server != nil, Logger: a.log, OnReadError: a.leaseReadError}
	err := a.bus.Lead(ctx, options, func(leased context.Context, held func() error) error {
		stopMirror()
		a.awaitsMigration.Store(false)
		err := a.lead(leased, process, held)
		if errors.Is(err, store.ErrNewerStore) {
			abort(err)
		}
		a.records.Store(nil)
		stopMirror = a.standBy(ctx, abort)
		return err
	})
	if cause := context.Cause(ctx); errors.Is(cause, store.ErrNewerStore) {
		return cause
	}
	return err
}

// leaseReadError leaves a lost connection to its own report, so that the next fault is logged.
func (a *Agent) leaseReadError(err error) {
	if a.nats.IsConnected() {
		a.faults.lease.set(err)
	}
}

// lead runs the site until the lease is lost. The mirror's records answer queries until the leader's own are loaded.
func (a *Agent) lead(leased, process context.Context, held func() error) error {
	defer func() {
		a.leading.Store(nil)
		a.faults.intake.forget()
		a.faults.records.forget()
		a.faults.events.forget()
	}()
	var notifier *notify.Notifier
	var receivers receiverFaults
	leader, err := a.open(leased, held)
	if err == nil {
		notifier, receivers, err = a.openNotifier(leased, held)
	}
	if leased.Err() == nil {
		a.faults.loading.set(err)
	}
	if err != nil {
		return err
	}
	defer a.metrics.Lead(a.config.Site, leader.Store, receivers.failing)()
	current := &leadership{leader, held}
	group, ctx := errgroup.WithContext(leased)
	stopAnswering, err := a.answerCalls(ctx, current)
	if err != nil {
		return err
	}
	a.leading.Store(current)
	a.records.Store(leader.Store)
	a.log.Info("leading the site", "open_intents", leader.Engine.OpenCount())

	group.Go(func() error { return leader.Run(ctx) })
	group.Go(func() error { return a.bus.WatchStreams(ctx, leader.Store.Sequence) })
	group.Go(func() error { return a.bus.Intake(ctx, current.accept, a.faults.intake.set) })
	group.Go(func() error { notifier.Run(ctx); return nil })
	err = group.Wait()
	stopAnswering()
	if process.Err() == nil {
		return err
	}
	flush, cancel := context.WithTimeout(context.WithoutCancel(leased), flushTime)
	defer cancel()
	leader.Store.Flush(flush)
	return nil
}

func (a *Agent) open(ctx context.Context, held func() error) (*site.Site, error) {
	if err := a.bus.Ensure(ctx); err != nil {
		return nil, err
	}
	if err := a.bus.ReportLostWrites(ctx); err != nil {
		return nil, err
	}
	return site.Open(ctx, site.Options{
		Config: a.config, Backend: leasedBackend{a.bus.Backend(), held, a.faults}, Policies: a.policies.Load, MayWrite: held,
		CaughtUp: a.bus.CaughtUp, Health: a.ownHealth, Resolver: net.DefaultResolver, Metrics: a.metrics, Logger: a.log,
	})
}

func (l *leadership) accept(ctx context.Context, batch []bus.Message) error {
	messages := make([]site.Message, len(batch))
	for i, message := range batch {
		messages[i] = site.Message(message)
	}
	return l.site.Accept(ctx, messages)
}

// standBy mirrors the leader's records, to answer queries from, until stop is called.
func (a *Agent) standBy(ctx context.Context, abort func(error)) (stop func()) {
	if a.server != nil {
		return func() {} // With the embedded server there is no other agent.
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			err := a.mirror(ctx)
			switch {
			case ctx.Err() != nil:
			case errors.Is(err, store.ErrNewerStore):
				abort(err)
			case errors.Is(err, store.ErrNotMigrated):
				if a.records.Store(nil); !a.awaitsMigration.Swap(true) {
					a.log.Info("standing by, and answering no queries", "reason", err)
				}
			// At a site's first start the streams are not there yet, which is no fault.
			case a.records.Swap(nil) != nil, errors.As(err, new(*store.DamageError)):
				a.faults.loading.set(err)
			}
			model.Sleep(ctx, mirrorPause)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (a *Agent) mirror(ctx context.Context) error {
	options := store.Options{Site: a.config.Site, KeepHistory: time.Duration(a.config.Retention.History), Logger: a.log}
	// A mirror does not find every kind of damage, and must not make the agent look ready while a leader would.
	if errors.As(a.faults.loading.get(), new(*store.DamageError)) {
		if err := store.New(a.bus.Backend(), options).Verify(ctx); err != nil {
			return err
		}
	}
	records := store.New(a.bus.Backend(), options)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.bus.WatchStreams(ctx, records.Sequence) })
	group.Go(func() error {
		return records.Mirror(ctx, func() {
			a.records.Store(records)
			a.awaitsMigration.Store(false)
			a.faults.loading.set(nil)
		})
	})
	return group.Wait()
}
