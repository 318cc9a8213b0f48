package agent

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/site"
	"github.com/maas-agent/maas-agent/internal/store"
)

// flushTime is how long a stopping leader spends on its last events. The next leader publishes what is left.
const flushTime = 2 * time.Second

// campaign is a standby until it wins the lease, and again whenever it loses it.
func (a *Agent) campaign(process context.Context) error {
	ctx, abort := context.WithCancelCause(process)
	defer abort(nil)
	stopMirror := a.standBy(ctx, abort)
	defer func() { stopMirror() }()

	options := bus.LeadOptions{Agent: a.name, Alone: a.server != nil, Logger: a.log}
	err := a.bus.Lead(ctx, options, func(term context.Context, held func() error) error {
		stopMirror()
		err := a.lead(term, process, held)
		if errors.Is(err, store.ErrNewerStore) {
			abort(err)
		}
		stopMirror = a.standBy(ctx, abort)
		return err
	})
	if cause := context.Cause(ctx); errors.Is(cause, store.ErrNewerStore) {
		return cause
	}
	return err
}

func (a *Agent) lead(term, process context.Context, held func() error) error {
	if err := a.bus.Ensure(term); err != nil {
		return err
	}
	leader, err := site.Open(term, site.Options{
		Config: a.config, Backend: a.bus.Backend(), Policies: a.policies.Load, MayWrite: held,
		Health: a.ownHealth, Resolver: net.DefaultResolver, Metrics: a.metrics, Logger: a.log,
	})
	if err != nil {
		return err
	}
	a.intakeFault.Store(nil)
	a.leading.Store(leader)
	a.records.Store(leader.Store)
	defer a.leading.Store(nil)
	defer a.records.Store(nil)
	a.log.Info("leading the site", "open_intents", leader.Engine.OpenCount())

	group, ctx := errgroup.WithContext(term)
	group.Go(func() error { return leader.Run(ctx) })
	group.Go(func() error { return a.serveLeader(ctx, leader) })
	group.Go(func() error {
		return a.bus.Intake(ctx, func(ctx context.Context, batch []bus.Message) error {
			messages := make([]site.Message, len(batch))
			for i, message := range batch {
				messages[i] = site.Message(message)
			}
			return leader.Accept(ctx, messages)
		}, a.intakeChanged)
	})
	err = group.Wait()
	if process.Err() == nil {
		a.log.Warn("no longer leading the site", "cause", errors.Join(err, context.Cause(term)))
		return err
	}
	flush, cancel := context.WithTimeout(context.WithoutCancel(term), flushTime)
	defer cancel()
	leader.Store.Flush(flush)
	return nil
}

func (a *Agent) intakeChanged(fault error) {
	if fault == nil {
		if a.intakeFault.Swap(nil) != nil {
			a.log.Info("reading intents again")
		}
		return
	}
	a.intakeFault.Store(&fault)
	a.log.Error("cannot read intents; trying again", "error", fault)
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
			mirror := store.New(a.bus.Backend(), store.Options{Site: a.config.Site, Logger: a.log})
			if err := mirror.Mirror(ctx, func() { a.records.Store(mirror) }); errors.Is(err, store.ErrNewerStore) {
				abort(err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
				a.records.Store(nil)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
