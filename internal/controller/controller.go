// Package controller watches over machines and allocations between intents. It
// reports what others do, and sends ordinary intents for policies, expiry, repair and stock.
package controller

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/queue"
	"github.com/maas-agent/maas-agent/internal/scheduler"
	"github.com/maas-agent/maas-agent/internal/stock"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/policies"
)

// retryAfter is the pause after a look that failed.
const retryAfter = 15 * time.Second

// Options configure a Controller.
type Options struct {
	Policies func() *policies.List
	// Submit stores and starts one of the agent's own intents, unless its id is known.
	Submit func(context.Context, *model.Intent) error
	Stock  *stock.Manager
	// Wanted reports whether a request that waits could use a machine.
	Wanted func(systemID string) bool
	// Idle reports whether a machine is free, and nobody waits for it.
	Idle   func(*model.MachineRecord) bool
	Logger *slog.Logger
}

// Controller has a queue of machines and one of allocations, each with one worker, which alone uses the maps.
// Leases have their own, since they wait for MAAS.
type Controller struct {
	store                                     *store.Store
	fleet                                     *fleet.Fleet
	maas                                      *maas.Client
	engine                                    *engine.Engine
	owner                                     *ownership.Manager
	allocations                               *allocations.Manager
	options                                   Options
	machineQueue, allocationQueue, leaseQueue *queue.Queue
	stockQueue, giveWayQueue, scheduleQueue   *queue.Queue
	// stocks holds the names of those that have been looked at.
	stocks sync.Map

	// checked is the record for which MAAS was last asked about a machine.
	checked map[string]*model.MachineRecord
	// arrived is when a New machine was first looked at.
	arrived map[string]time.Time
	// resting is until when a machine is left alone after a check that failed.
	resting map[string]time.Time
	// reviewed is when an allocation was last reviewed.
	reviewed map[string]time.Time
	doubts   doubts
	// rounds are those of the scheduled policies, by the start of their intents' ids.
	rounds map[string]*roundState
}

// New returns a controller that has every record due for a look.
func New(records *store.Store, known *fleet.Fleet, client *maas.Client, intents *engine.Engine, owner *ownership.Manager, held *allocations.Manager, options Options) *Controller {
	c := &Controller{
		store: records, fleet: known, maas: client, engine: intents, owner: owner, allocations: held, options: options,
		machineQueue: queue.New(), allocationQueue: queue.New(), leaseQueue: queue.New(), stockQueue: queue.New(), giveWayQueue: queue.New(),
		checked: map[string]*model.MachineRecord{}, arrived: map[string]time.Time{}, resting: map[string]time.Time{}, reviewed: map[string]time.Time{},
		scheduleQueue: queue.New(), doubts: doubts{last: map[string]time.Time{}},
	}
	c.store.Machines.OnChange(c.machineChanged)
	options.Stock.OnReady(func(name string) { c.allocationQueue.Add(name, 0) })
	c.store.Allocations.OnChange(func(_, after *model.Allocation) {
		c.allocationQueue.Add(after.Name, 0)
		c.leaseQueue.Add(after.Name, 0) // A renew waits for its stamp.
	})
	c.store.Intents.OnChange(func(_, after *model.Intent) {
		if after.Open() {
			return
		}
		if after.Trigger == model.TriggerSchedule {
			c.scheduleQueue.Add(everything, 0)
		}
		if after.Allocation != "" {
			c.allocationQueue.Add(after.Allocation, 0)
		}
		if from := after.Request.From; from != "" {
			c.allocationQueue.Add(from, 0)
		}
		if r := after.Request; r.OnFailure == api.OnFailureReplace || r.Kind == api.KindReplace || r.From != "" {
			c.lookAtMadeBy(after.ID())
		}
		if ref := after.Request.Machine; after.Trigger != "" && ref != nil {
			c.machineQueue.Add(ref.SystemID, 0)
		}
	})
	c.engine.OnUnlock(func(lock string) {
		if id, isMachine := strings.CutPrefix(lock, engine.MachineSignal("")); isMachine {
			c.machineChanged(nil, c.store.Machines.Get(id))
		}
	})
	c.MAASIsBack()
	return c
}

// MAASIsBack is LookAgain after a time in which the members' health could not be judged.
func (c *Controller) MAASIsBack() {
	c.doubts.note(everything)
	c.LookAgain()
}

// LookAgain makes every record due for a look, for when the policies have changed.
func (c *Controller) LookAgain() {
	c.scheduleQueue.Add(everything, 0)
	for _, allocation := range c.store.Allocations.All() {
		c.allocationQueue.Add(allocation.Name, 0)
	}
	for _, record := range c.store.Machines.All() {
		if needsLook(record) {
			c.machineQueue.Add(record.SystemID, 0)
		}
	}
}

// lookAtMadeBy is for the allocations in which an intent has set machines aside.
func (c *Controller) lookAtMadeBy(intent string) {
	for _, allocation := range c.store.Allocations.All() {
		if allocation.Active() && allocation.Intent == intent {
			c.allocationQueue.Add(allocation.Name, 0)
		}
	}
}

func (c *Controller) machineChanged(before, after *model.MachineRecord) {
	for _, record := range []*model.MachineRecord{before, after} {
		if record.Held() {
			c.allocationQueue.Add(record.Hold.Allocation, 0)
		}
		if needsLook(record) {
			c.machineQueue.Add(record.SystemID, 0)
		}
	}
	if after != nil && scheduler.Unavailable(after) == "" {
		for name := range c.stocks.Range {
			c.stockQueue.Add(name.(string), 0)
		}
	}
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { c.machineQueue.Run(ctx, 1, c.retrying("machine", c.lookAtMachine)) })
	running.Go(func() { c.allocationQueue.Run(ctx, 1, c.retrying("allocation", c.lookAtAllocation)) })
	running.Go(func() { c.leaseQueue.Run(ctx, leaseWorkers, c.retrying("allocation", c.lookAtLease)) })
	running.Go(func() { c.stockQueue.Run(ctx, 1, c.retrying("allocation", c.lookAtStock)) })
	running.Go(func() { c.giveWayQueue.Run(ctx, 1, c.retrying("machine", c.giveWay)) })
	running.Go(func() { c.scheduleQueue.Run(ctx, 1, c.retrying("schedule", c.lookAtSchedules)) })
	running.Wait()
}

func (c *Controller) retrying(kind string, look func(context.Context, string) (time.Time, error)) func(context.Context, string) time.Time {
	return func(ctx context.Context, id string) time.Time {
		again, err := look(ctx, id)
		if err == nil {
			return again
		}
		if ctx.Err() == nil && !maas.IsUnreachable(err) {
			c.options.Logger.Warn("a check will be tried again", kind, id, "error", err)
		}
		return time.Now().Add(retryAfter)
	}
}
