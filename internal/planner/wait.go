package planner

import (
	"context"
	"errors"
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

// giveWay is how long a request stands back for an earlier one, which has been woken already.
const giveWay = 200 * time.Millisecond

var errOutOfTurn = errors.New("an earlier request may want these machines")

// followRecords tells the queue of machines that become free, and of intents that wait no longer.
func (p *Chooser) followRecords() {
	free := func(record *model.MachineRecord) {
		if record != nil && scheduler.Unavailable(record) == "" {
			p.queue.Free(record.SystemID)
		}
	}
	p.store.Machines.OnChange(func(_, after *model.MachineRecord) { free(after) })
	p.engine.OnUnlock(func(lock string) {
		if id, isMachine := strings.CutPrefix(lock, engine.MachineSignal("")); isMachine {
			free(p.store.Machines.Get(id))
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

func (o Order) request() scheduler.Request {
	return scheduler.Request{ID: o.ID, Arrival: o.Intent.Arrival, Caller: o.Intent.Caller, Members: o.Members, FillsStock: o.Intent.FillsStock(), Plain: o.plain(), Since: o.Since}
}

func (p *Chooser) join(o Order) (signal string) {
	signal = p.queue.Join(o.request())
	if latest := p.store.Intents.Get(o.Intent.ID()); latest == nil || latest.Phase != o.Intent.Phase {
		p.queue.Leave(o.ID) // It was cancelled meanwhile.
	}
	return signal
}

// Enqueue puts an order in the queue, and has it woken when there may be machines for it.
func (p *Chooser) Enqueue(w engine.Watcher, o Order) { w.Watch(p.join(o), CapacitySignal) }

// Dequeue is for a task that has its machine, or has given up.
func (p *Chooser) Dequeue(o Order) { p.queue.Leave(o.ID) }

// StillShort reports that an order in the queue need not look again, and what it waits for.
func (p *Chooser) StillShort(o Order) (message string, short bool) {
	return p.queue.Unchanged(o.request(), p.policies(), func(record *model.MachineRecord) bool { return p.candidate(o, record).Unavailable == "" })
}

// Choose picks the machines of an order that must not overtake earlier ones, nor be overtaken.
func (p *Chooser) Choose(ctx context.Context, o Order) ([]*Draft, scheduler.Result, error) {
	if o.ID == "" {
		return p.choose(ctx, o, func(scheduler.Result) {})
	}
	found := scheduler.Look{Arrival: o.Intent.Arrival, At: time.Now(), Seen: p.queue.Position(), Policies: p.policies()}
	complete := p.fleet.Status().Complete
	// Later claims go ahead while MAAS is asked, so what this one would use is reserved first.
	drafts, result, err := p.choose(ctx, o, func(result scheduler.Result) {
		p.join(o)
		p.queue.Note(o.ID, scheduler.Look{Arrival: found.Arrival, Seen: found.Seen, Reserved: result.Wanted()}, false)
	})
	found.Reserved = result.Wanted()
	if err == nil && result.Shortfall == nil && p.queue.Overtakes(o.Intent.Arrival, found.Reserved) {
		err = errOutOfTurn
	}
	if err != nil || result.Shortfall == nil || !complete {
		found.Seen = scheduler.Unseen
	} else {
		found.Message = WaitingFor(result.Shortfall)
	}
	denied := slices.ContainsFunc(result.RuledOut, func(r api.RuledOut) bool { return strings.HasPrefix(r.Constraint, byPolicy) })
	p.queue.Note(o.ID, found, found.Seen != scheduler.Unseen && len(found.Reserved) == 0 && o.plain() && !denied)
	return drafts, result, err
}

// NotChosen is a step's answer to an error of Choose's.
func NotChosen(err error) engine.Result {
	if errors.Is(err, errOutOfTurn) {
		return engine.Wait("").Until(time.Now().Add(giveWay))
	}
	return ownership.Outcome(err)
}

// WaitingFor is the message of a request that waits.
func WaitingFor(shortfall *api.Error) string { return "waiting for capacity: " + shortfall.Message }
