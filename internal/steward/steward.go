// Package steward watches over machines and allocations between intents. It
// reports what others do, and sends ordinary intents for policies and expiry.
package steward

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/queue"
	"github.com/maas-agent/maas-agent/policies"
)

// retryAfter is the pause after a look that failed.
const retryAfter = 15 * time.Second

// Options configure a Steward.
type Options struct {
	Policies func() *policies.List
	// Submit stores and starts one of the agent's own intents, unless its id is known.
	Submit func(context.Context, *model.Intent) error
	Logger *slog.Logger
}

// Steward has a queue of machines and one of allocations, each with one worker, which alone uses the maps.
// Leases have their own, since they wait for MAAS.
type Steward struct {
	*hold.Keeper
	options                       Options
	machines, allocations, leases *queue.Queue

	// checked is the record for which MAAS was last asked about a machine.
	checked map[string]*model.MachineRecord
	// arrived is when a New machine was first looked at.
	arrived map[string]time.Time
	// resting is until when a machine is left alone after a check that failed.
	resting map[string]time.Time
	// reviewed is when an allocation was last reviewed.
	reviewed map[string]time.Time
}

// New returns a steward that has every record due for a look.
func New(keeper *hold.Keeper, options Options) *Steward {
	s := &Steward{
		Keeper: keeper, options: options, machines: queue.New(), allocations: queue.New(), leases: queue.New(),
		checked: map[string]*model.MachineRecord{}, arrived: map[string]time.Time{}, resting: map[string]time.Time{}, reviewed: map[string]time.Time{},
	}
	s.Store.Machines.OnChange(s.machineChanged)
	s.Store.Allocations.OnChange(func(_, after *model.Allocation) {
		s.allocations.Add(after.Name, 0)
		s.leases.Add(after.Name, 0) // A renew waits for its stamp.
	})
	s.Store.Intents.OnChange(func(_, after *model.Intent) {
		if after.Open() {
			return
		}
		if after.Allocation != "" {
			s.allocations.Add(after.Allocation, 0)
		}
		if after.Request.OnFailure == api.OnFailureReplace {
			s.lookAtMadeBy(after.ID())
		}
		if ref := after.Request.Machine; after.Trigger != "" && ref != nil {
			s.machines.Add(ref.SystemID, 0)
		}
	})
	s.Engine.OnUnlock(func(lock string) {
		if id, isMachine := strings.CutPrefix(lock, engine.MachineSignal("")); isMachine {
			s.machineChanged(nil, s.Store.Machines.Get(id))
		}
	})
	s.LookAgain()
	return s
}

// LookAgain makes every record due for a look, for when the policies have changed or MAAS is back.
func (s *Steward) LookAgain() {
	for _, allocation := range s.Store.Allocations.All() {
		s.allocations.Add(allocation.Name, 0)
	}
	for _, record := range s.Store.Machines.All() {
		if needsLook(record) {
			s.machines.Add(record.SystemID, 0)
		}
	}
}

// lookAtMadeBy is for the allocations in which an intent has set machines aside.
func (s *Steward) lookAtMadeBy(intent string) {
	for _, allocation := range s.Store.Allocations.All() {
		if allocation.Active() && allocation.Intent == intent {
			s.allocations.Add(allocation.Name, 0)
		}
	}
}

func (s *Steward) machineChanged(before, after *model.MachineRecord) {
	for _, record := range []*model.MachineRecord{before, after} {
		if record.Held() {
			s.allocations.Add(record.Hold.Allocation, 0)
		}
		if needsLook(record) {
			s.machines.Add(record.SystemID, 0)
		}
	}
}

// Run works until ctx ends.
func (s *Steward) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { s.machines.Run(ctx, 1, s.retrying("machine", s.lookAtMachine)) })
	running.Go(func() { s.allocations.Run(ctx, 1, s.retrying("allocation", s.lookAtAllocation)) })
	running.Go(func() { s.leases.Run(ctx, leaseWorkers, s.retrying("allocation", s.lookAtLease)) })
	running.Wait()
}

func (s *Steward) retrying(kind string, look func(context.Context, string) (time.Time, error)) func(context.Context, string) time.Time {
	return func(ctx context.Context, id string) time.Time {
		again, err := look(ctx, id)
		if err == nil {
			return again
		}
		if ctx.Err() == nil && !maas.IsUnreachable(err) {
			s.options.Logger.Warn("a check will be tried again", kind, id, "error", err)
		}
		return time.Now().Add(retryAfter)
	}
}
