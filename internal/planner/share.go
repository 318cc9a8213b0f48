package planner

import (
	"cmp"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

// request is an order as the queue sees it.
func (p *Chooser) request(o Order) *scheduler.Request {
	r := &scheduler.Request{ID: o.ID, Sender: o.Intent.Caller, Sent: o.Intent.StoredAt, Members: o.Members, Plain: o.plain(), Since: o.Since}
	line := model.Line{FillsStock: o.Intent.FillsStock(), Priority: o.Intent.Request.Priority, Caller: o.Intent.Caller}
	if allocation := p.store.Allocations.Get(o.Allocation); allocation.Active() {
		line.FillsStock, line.Caller = line.FillsStock || allocation.IsStock(), allocation.Caller
	} else if borrow := o.Intent.Request.Borrow; !line.FillsStock && !o.Adopt && (borrow == nil || *borrow) {
		r.Lease = p.leaseOf(o.Intent)
	}
	line.Weight = p.callers[line.Caller].Weight
	r.Turn = model.Turn{Line: line, Arrival: o.Intent.Arrival, Began: model.Deref(o.Intent.Waiting).Began}
	return r
}

// leaseOf is how soon the machines of a new allocation are sure to be on their way back, or 0. An erase may take hours.
func (p *Chooser) leaseOf(intent *model.Intent) time.Duration {
	if r := intent.Request; Allocates(r) && r.Kind != api.KindApply && !model.Deref(r.Protect) && !model.Deref(r.OnRelease).Erase {
		return max(time.Duration(cmp.Or(r.TTL, p.callers[intent.Caller].MaxTTL)), 0)
	}
	return 0
}

// holderOf returns the allocation that has a machine or is taking it, and the intent that is at work on it. Either may be nil.
func (p *Chooser) holderOf(record *model.MachineRecord) (allocation *model.Allocation, busy *model.Intent) {
	name := record.Hold.Allocation
	if task := p.engine.TaskWith(engine.MachineSignal(record.SystemID)); task != nil {
		if busy = p.store.Intents.Get(task.Intent); name == "" || task.Token != "" && task.SystemID == record.SystemID {
			name = task.Allocation
		}
	}
	return p.store.Allocations.Get(name), busy
}

// foresee says when a machine that is in use will be free, and whether it would give way.
func (p *Chooser) foresee(r *scheduler.Request, record *model.MachineRecord, c *scheduler.Candidate) {
	if record.Locked || strings.HasPrefix(string(record.Status), "failed_") && record.Status != model.StatusFailedDeployment {
		return
	}
	allocation, busy := p.holderOf(record)
	leaving := record.Hold.Releasing() && (busy == nil || busy.Undoing()) || busy != nil && busy.Request.Kind == api.KindRelease
	switch {
	case record.Status == model.StatusDiskErasing:
	case leaving:
		c.FreeAt = time.Now()
	case allocation.Leased():
		c.FreeAt = allocation.ReleaseAt().UTC()
	}
	// One that has given way stays the request's while its ready policies run.
	returning := !record.Held() && record.Due.Trigger == model.TriggerReady
	yields := allocation.IsStock() || scheduled(busy)
	if r.Turn.FillsStock || !yields && !returning || record.DPU && c.NeedsErase {
		return
	}
	asked := r.ID != "" && p.queue.ReservedBy(record.SystemID) == r.ID
	switch kept, _ := p.queue.KeptFrom(r, record.SystemID); {
	case kept, !yields && !asked:
	case leaving, returning, scheduled(busy) && busy.Outcome != "":
		c.Stock = scheduler.StockLeaving
	case scheduled(busy):
		c.Stock = scheduler.StockAsked // Aborting a test costs less than installing a member again.
	case busy != nil:
		c.Stock = scheduler.StockBusy
	case asked:
		c.Stock = scheduler.StockAsked
	default:
		c.Stock = scheduler.StockIdle
	}
}

func scheduled(intent *model.Intent) bool {
	return intent != nil && intent.Trigger == model.TriggerSchedule
}

// askToGiveWay frees those of the machines that are idle in a stock, or in a scheduled test. A busy one brings another look once it is not.
func (p *Chooser) askToGiveWay(ids []string) {
	for _, id := range ids {
		record, busy := p.store.Machines.Get(id), p.engine.LockedBy(engine.MachineSignal(id))
		if record.Held() && !record.Hold.Releasing() && busy == "" || scheduled(p.store.Intents.Get(busy)) {
			p.giveWay(id)
		}
	}
}

// noteLoans marks the drafts whose machines are borrowed.
func noteLoans(drafts []*Draft, chosen []scheduler.Candidate) {
	for i, d := range drafts {
		d.Task.Member.Loan = chosen[i].Loan
		if until := d.Task.Member.Loan.Until; !until.IsZero() {
			d.Task.Note("it is borrowed from a waiting intent, so the lease cannot be renewed past %s while that waits", until.Format(time.RFC3339))
		}
	}
}

// checkLoans refuses what would keep a borrowed machine from an intent that is still waiting for it.
func (p *Chooser) checkLoans(intent *model.Intent, allocation string) *api.Error {
	r := intent.Request
	// An apply would rewrite the members, and their loans with them.
	endless := r.TTL == api.NoTTL || r.Kind == api.KindApply
	if !endless && r.TTL == 0 {
		return nil
	}
	for _, member := range p.membersOf(allocation) {
		loan := member.Loan
		if lender := p.store.Intents.Get(loan.For); lender != nil && lender.Phase == model.PhaseClaim && (endless || time.Until(loan.Until) < time.Duration(r.TTL)) {
			return model.Hinted(api.CodeNoCapacity, "renew it for less, or ask for other machines with wait",
				"allocation %s has borrowed machines that are kept for a waiting intent, and must give them back by %s", allocation, loan.Until.Format(time.RFC3339))
		}
	}
	return nil
}
