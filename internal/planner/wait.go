package planner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

// CapacitySignal has every request that waits for machines look again.
const CapacitySignal = "capacity"

// standBack is how long a request waits for one ahead of it, which has been woken already.
const standBack = 200 * time.Millisecond

var errOutOfTurn = errors.New("a request ahead may want these machines")

// followRecords tells the queue of machines that become free or may give way, of leases, and of intents that wait no longer.
func (p *Chooser) followRecords() {
	changed := func(record *model.MachineRecord, changedHands bool) {
		if record == nil {
			return
		}
		if scheduler.Unavailable(record) == "" || changedHands && p.store.Allocations.Get(record.Hold.Allocation).IsStock() {
			p.queue.Free(record.SystemID)
		} else if changedHands {
			p.queue.Disturb(record.SystemID)
		}
	}
	p.store.Machines.OnChange(func(before, after *model.MachineRecord) {
		if after == nil {
			p.queue.Disturb(before.SystemID)
		}
		changed(after, before != nil && after != nil &&
			(before.Hold.Allocation != after.Hold.Allocation || before.Locked != after.Locked || before.Quarantined() != after.Quarantined()))
	})
	p.engine.OnUnlock(func(lock string) {
		if id, isMachine := strings.CutPrefix(lock, engine.MachineSignal("")); isMachine {
			changed(p.store.Machines.Get(id), true)
		}
	})
	p.store.Allocations.OnChange(func(before, after *model.Allocation) {
		if after.Active() && (before == nil || !before.ReleaseAt().Equal(after.ReleaseAt()) || len(before.Machines) < len(after.Machines) || before.IsStock() != after.IsStock()) {
			var ids []string
			for _, member := range after.Machines {
				ids = append(ids, member.SystemID)
			}
			p.queue.Reconsider(ids...)
		}
	})
	p.store.Intents.OnChange(func(before, after *model.Intent) {
		if before != nil && before.Phase != after.Phase {
			p.queue.Leave(after.ID())
			for index := range before.Tasks {
				p.queue.Leave(model.TaskID(after.ID(), index))
			}
		}
	})
}

func (p *Chooser) join(o Order) (signal string) {
	signal = p.queue.Join(*p.request(o))
	if latest := p.store.Intents.Get(o.Intent.ID()); latest == nil || latest.Phase != o.Intent.Phase {
		p.queue.Leave(o.ID) // It was cancelled meanwhile.
	}
	return signal
}

// Enqueue puts an order in the queue, and has it woken when there may be machines for it.
func (p *Chooser) Enqueue(w engine.Watcher, o Order) { w.Watch(p.join(o), CapacitySignal) }

// Dequeue is for a task that has its machine, or has given up.
func (p *Chooser) Dequeue(o Order) { p.queue.Leave(o.ID) }

// StillShort reports that an order in the queue need not look again.
func (p *Chooser) StillShort(o Order) bool {
	r := p.request(o)
	return p.queue.Unchanged(*r, p.policies(), func(record *model.MachineRecord) bool {
		c := p.candidate(o, r, record)
		return c.Unavailable == "" || c.Loan.For != "" || c.Stock != scheduler.NotStock
	})
}

// Waiting is the answer for an order in the queue that is short of machines.
func (p *Chooser) Waiting(o Order) engine.Result {
	message, waiting := p.queue.Standing(o.ID)
	return engine.Wait("%s", message).InQueue(waiting)
}

// Choose picks the machines of an order that must not overtake those ahead of it, nor be overtaken.
// If stock can make it whole, that is asked to give way, and the result's Reason says so.
func (p *Chooser) Choose(ctx context.Context, o Order) ([]*Draft, scheduler.Result, error) {
	if o.ID == "" {
		return p.choose(ctx, o, func(scheduler.Result) error { return nil })
	}
	p.join(o)
	start := scheduler.Look{At: time.Now(), Seen: p.queue.StartLook(o.ID)}
	complete, list := p.fleet.Status().Complete, p.policies()
	// Later claims go ahead while MAAS is asked, so what this one would use is reserved first.
	reserve := func(result scheduler.Result) error {
		if p.queue.Overtakes(o.ID, result) {
			return errOutOfTurn
		}
		p.queue.Note(o.ID, start.With(result), false)
		return nil
	}
	drafts, result, err := p.choose(ctx, o, reserve)
	found := start.With(result)
	if found.Policies = list; err != nil || result.Shortfall == nil || !complete {
		found.Seen = scheduler.Unseen
	}
	if errors.Is(err, errOutOfTurn) {
		found.Reason, found.Awaited, found.Estimate = "", nil, time.Time{}
	} else if result.Shortfall != nil {
		found.Message = WaitingFor(result)
	}
	denied := slices.ContainsFunc(result.RuledOut, func(r api.RuledOut) bool { return strings.HasPrefix(r.Constraint, byPolicy) })
	p.queue.Note(o.ID, found, found.Seen != scheduler.Unseen && len(found.Reserved) == 0 && o.plain() && !denied)
	if err == nil && complete {
		p.askToGiveWay(result.FromStock)
	}
	return drafts, result, err
}

// NotChosen is a step's answer to an error of Choose's. One that stands back goes on saying what it has said.
func NotChosen(err error, said string) engine.Result {
	if errors.Is(err, errOutOfTurn) {
		return engine.Wait("%s", said).Until(time.Now().Add(standBack))
	}
	return ownership.Outcome(err)
}

// WaitingFor is the message of a request that waits.
func WaitingFor(result scheduler.Result) string {
	if result.Reason == api.QueueStock {
		return fmt.Sprintf("waiting for stock to give way: %d of its machines must be released first", len(result.FromStock))
	}
	return "waiting for capacity: " + result.Shortfall.Message
}
