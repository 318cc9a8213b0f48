package planner

import (
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

// idlePoll is the time between looks, in memory, of an intent that waits for idle machines.
const idlePoll = 15 * time.Second

// NotIdle says what a machine is needed for, or "" if it is free and nobody waits for it.
func (p *Targets) NotIdle(record *model.MachineRecord) string {
	switch why := scheduler.Unavailable(record); {
	case why != "":
		return why
	case record.Locked:
		return "locked"
	case p.engine.LockedBy(engine.MachineSignal(record.SystemID)) != "":
		return "busy with another intent"
	case p.queue.Wanted(record.SystemID):
		return "wanted by a waiting request"
	}
	return ""
}

func (p *Targets) inScheduledTest(id string) bool {
	return scheduled(p.store.Intents.Get(p.engine.LockedBy(engine.MachineSignal(id))))
}

// StopScheduledTest has a machine's scheduled test, if it is in one, give way to an intent that someone has sent.
func (p *Targets) StopScheduledTest(intent *model.Intent, id string) {
	if intent.Trigger == "" && p.inScheduledTest(id) {
		p.giveWay(id)
	}
}

// Idle picks the count of idle machines that fit an intent's match, without taking a place in the queue.
func (p *Targets) Idle(ctx context.Context, c *engine.Claim) ([]*model.MachineRecord, engine.Result) {
	if !p.fleet.Status().Complete {
		return nil, WaitForFleet(c)
	}
	r, public := c.Intent.Request, c.Intent.Public(nil)
	want := scheduler.Want{Slots: slices.Repeat([][]api.Match{{model.Deref(r.Match)}}, max(r.Count, 1)), Facts: rule.Facts{Intent: &public}}
	var confirmed []string
	for {
		var candidates []scheduler.Candidate
		known := map[string]*model.MachineRecord{}
		for _, record := range p.store.Machines.All() {
			known[record.SystemID] = record
			candidate := scheduler.Candidate{Facts: &record.Machine, Public: record.Public(), Unavailable: p.NotIdle(record)}
			if p.inScheduledTest(record.SystemID) && !record.Quarantined() && !p.queue.Wanted(record.SystemID) {
				candidate.Stock = scheduler.StockAsked
			}
			candidates = append(candidates, candidate)
		}
		result, err := scheduler.Choose(want, candidates)
		if c.Plan != nil {
			c.Plan.RuledOut = result.RuledOut
		}
		switch waitEnds := c.Intent.StoredAt.Add(c.Intent.Allowance + time.Duration(r.Wait)); {
		case err != nil:
			return nil, ownership.Outcome(err)
		case result.Reason == api.QueueStock:
			if c.Plan == nil {
				p.giveWay(result.FromStock...)
			}
			return nil, engine.Wait("waiting for scheduled tests to give way").Until(time.Now().Add(idlePoll))
		case result.Shortfall != nil && time.Now().Before(waitEnds):
			return nil, engine.Wait("%s", WaitingFor(result)).Until(time.Now().Add(min(idlePoll, time.Until(waitEnds))))
		case result.Shortfall != nil:
			return nil, engine.Fail(result.Shortfall)
		}
		want.Prefer = result.Wanted()
		unread := model.Without(want.Prefer, confirmed...)
		if len(unread) == 0 {
			var records []*model.MachineRecord
			for _, id := range want.Prefer {
				records = append(records, known[id])
			}
			return records, engine.Done()
		}
		if err := read(ctx, p.fleet, unread...); err != nil {
			return nil, ownership.Outcome(err)
		}
		confirmed = append(confirmed, unread...)
	}
}
