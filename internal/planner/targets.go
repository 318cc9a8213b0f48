// Package planner works out what an intent is to do, and to which machines. It writes nothing to MAAS.
package planner

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/scheduler"
	"github.com/maas-agent/maas-agent/internal/store"
)

// Targets finds the machines that an intent names, once it is that intent's turn.
type Targets struct {
	store  *store.Store
	fleet  *fleet.Fleet
	engine *engine.Engine
	queue  *scheduler.Queue
	// giveWay has scheduled tests cancelled, and must not block.
	giveWay func(systemIDs ...string)
}

// NewTargets returns the Targets of one leader.
func NewTargets(records *store.Store, machines *fleet.Fleet, intents *engine.Engine, queue *scheduler.Queue, giveWay func(systemIDs ...string)) *Targets {
	return &Targets{records, machines, intents, queue, giveWay}
}

// Allocates reports whether an intent chooses new machines.
func Allocates(r api.Request) bool {
	return r.Kind == api.KindAllocate || r.Kind == api.KindDeploy && (r.Match != nil || r.Count > 0 || r.Members != nil || r.From != "")
}

// Begin is how every claim that needs MAAS starts. It refuses another caller's allocation, and
// waits for MAAS and for earlier intents, so that those sent together work as if sent one by one.
func (p *Targets) Begin(c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if allocation := p.store.Allocations.Get(r.Allocation); allocation.Active() && (r.Grow || !Allocates(r)) {
		if refusal := MayUse(c.Intent, allocation); refusal != nil {
			return engine.Fail(refusal)
		}
	}
	if result := p.NeedMAAS(c); !result.Passed() {
		return result
	}
	return p.Follow(c, engine.Topic(c.Intent), func(earlier *model.Intent) bool { return p.mustFollow(c.Intent, earlier) })
}

// Follow waits for those of the earlier intents about a topic that must go first.
func (p *Targets) Follow(c *engine.Claim, topic string, goesFirst func(*model.Intent) bool) engine.Result {
	// Waiting for the nearest is enough, and wakes one intent at a time.
	for _, earlier := range slices.Backward(p.engine.About(topic)) {
		if earlier.Arrival < c.Intent.Arrival && goesFirst(earlier) {
			c.Watch(engine.IntentSignal(earlier.ID()))
			if latest := p.store.Intents.Get(earlier.ID()); latest != nil && latest.Open() && goesFirst(latest) {
				return engine.Wait("waiting for intent %s", earlier.ID())
			}
		}
	}
	return engine.Done()
}

func (p *Targets) mustFollow(intent, earlier *model.Intent) bool {
	r := intent.Request
	switch {
	case earlier.Phase == model.PhaseClaim:
		// Giving machines back must not wait for a request that may be queued for those very machines.
		return !earlier.Request.Grow || r.Kind != api.KindRelease
	case Allocates(r) && !r.Grow:
		return earlier.Request.Kind == api.KindRelease || earlier.Undoing()
	case r.Machine != nil:
		return false // The machine's lock orders them.
	}
	return slices.ContainsFunc(p.store.TasksOf(earlier), func(task *model.Task) bool {
		return task.Token != "" && !task.Done() && !r.Grow
	})
}

func MayUse(intent *model.Intent, allocation *model.Allocation) *api.Error {
	if intent.Caller == "" || allocation != nil && allocation.Caller == intent.Caller {
		return nil
	}
	const hint = "a caller reaches only its own allocations and their machines"
	if allocation == nil {
		return model.Hinted(api.CodeForbidden, hint, "that machine is in no allocation of caller %s's", intent.Caller)
	}
	return model.Hinted(api.CodeForbidden, hint, "allocation %s is not caller %s's", allocation.Name, intent.Caller)
}

// Find returns the machine that an intent names.
func (p *Targets) Find(ctx context.Context, c *engine.Claim) (*model.MachineRecord, engine.Result) {
	return p.FindRef(ctx, c, *c.Intent.Request.Machine)
}

// FindRef is Find for any machine.
func (p *Targets) FindRef(ctx context.Context, c *engine.Claim, ref api.MachineRef) (*model.MachineRecord, engine.Result) {
	keys := p.fleet.KeysOf(ctx, &ref, nil)
	record, err := p.fleet.Match(keys)
	if !engine.Rechecking(ctx) {
		record, err = p.fleet.Find(ctx, keys, c.Intent.AcceptedAt)
	}
	switch {
	case errors.Is(err, fleet.ErrLearning):
		c.Watch(keys.Signals()...)
		return nil, WaitForFleet(c).Until(time.Now().Add(time.Minute))
	case err != nil:
		return nil, ownership.Outcome(err)
	case record != nil:
		if differences := contradictions(keys, ref, record); len(differences) > 0 {
			return nil, engine.Refuse(api.CodeAmbiguous, "correct the key that is wrong, or give only one",
				"%s (%s) %s", record.Hostname, record.SystemID, strings.Join(differences, "; "))
		}
		return record, p.AfterCommission(ctx, c, fleet.LocksFor(record))
	}
	// It may be the server that an earlier intent is bringing in.
	for _, earlier := range p.engine.OpenIntents() {
		if r := earlier.Request; r.Kind == api.KindCommission && earlier.Arrival < c.Intent.Arrival && p.brings(ctx, r, keys) {
			c.Watch(engine.IntentSignal(earlier.ID()))
			return nil, engine.Wait("waiting for intent %s", earlier.ID()).Until(time.Now().Add(time.Minute))
		}
	}
	return nil, engine.Refuse(api.CodeNotFound, "see: maas-agent get machines", "MAAS has no machine with %s", keys)
}

// contradictions lists the keys that are not the machine's. An intent with any may have been meant for another.
func contradictions(keys fleet.Keys, ref api.MachineRef, record *model.MachineRecord) []string {
	differences := keys.Contradictions(record)
	if ref.SystemID != "" && ref.SystemID != record.SystemID {
		differences = append(differences, "is not "+ref.SystemID)
	}
	if name := strings.TrimSuffix(ref.Hostname, "."); name != "" && !strings.EqualFold(name, record.Hostname) && !strings.EqualFold(name, record.FQDN()) {
		differences = append(differences, "is not named "+name)
	}
	return differences
}

func (p *Targets) brings(ctx context.Context, commission api.Request, keys fleet.Keys) bool {
	theirs := p.fleet.KeysOf(ctx, commission.Machine, commission.BMC).Signals()
	if name := model.Deref(commission.Set).Hostname; name != "" {
		theirs = append(theirs, fleet.HostnameToken(name))
	}
	return slices.ContainsFunc(keys.Signals(), func(token string) bool { return slices.Contains(theirs, token) })
}

// All returns the machines that an intent names, by machine, allocation or both, once no other intent is at work on them.
func (p *Targets) All(ctx context.Context, c *engine.Claim) ([]*model.MachineRecord, engine.Result) {
	r := c.Intent.Request
	if r.Machine == nil {
		if !p.store.Allocations.Get(r.Allocation).Active() {
			return nil, p.NoAllocation(r.Allocation)
		}
		members := p.fleet.Members(r.Allocation)
		return members, p.WhenFree(ctx, c, members...)
	}
	record, result := p.Find(ctx, c)
	if !result.Passed() {
		return nil, result
	}
	return p.One(ctx, c, record)
}

// One is All for a machine that has been found.
func (p *Targets) One(ctx context.Context, c *engine.Claim, record *model.MachineRecord) ([]*model.MachineRecord, engine.Result) {
	r := c.Intent.Request
	// An intent of the caller's own may be about to take the machine.
	busy := p.store.Intents.Get(p.engine.LockedBy(engine.MachineSignal(record.SystemID)))
	refusal := MayUse(c.Intent, p.store.Allocations.Get(record.Hold.Allocation))
	if refusal == nil || busy != nil && busy.Caller == c.Intent.Caller {
		if result := p.WhenFree(ctx, c, record); !result.Passed() {
			return nil, result
		}
	}
	if refusal != nil {
		return nil, engine.Fail(refusal)
	}
	if r.Allocation != "" && record.Hold.Allocation != r.Allocation {
		return nil, engine.Refuse(api.CodeWrongState, "see: maas-agent get allocations "+r.Allocation, "%s is not in allocation %s", record.Hostname, r.Allocation)
	}
	c.Allocation = record.Hold.Allocation
	return []*model.MachineRecord{record}, p.Follow(c, c.Allocation, awaitsAllMembers)
}

// awaitsAllMembers reports whether an intent has yet to start on the machines that its allocation has.
func awaitsAllMembers(intent *model.Intent) bool {
	r := intent.Request
	return intent.Phase == model.PhaseClaim && r.Machine == nil && r.Kind != api.KindRenew && !Allocates(r)
}

func (p *Targets) NoAllocation(name string) engine.Result {
	if p.store.Allocations.Get(name) != nil {
		return engine.Refuse(api.CodeWrongState, "allocate again", "allocation %s has been released", name)
	}
	return engine.Refuse(api.CodeNotFound, "see: maas-agent get allocations", "there is no allocation %s", name)
}

// WhenFree waits while another intent is at work on one of the machines.
func (p *Targets) WhenFree(ctx context.Context, c *engine.Claim, records ...*model.MachineRecord) engine.Result {
	if result := p.afterSlowClaims(ctx, c, func(earlier *model.Intent, keys fleet.Keys) bool {
		return slices.ContainsFunc(records, func(record *model.MachineRecord) bool {
			return p.fleet.Fit(keys, record) || p.queue.ReservedBy(record.SystemID) == earlier.ID()
		})
	}); !result.Passed() {
		return result
	}
	for _, record := range records {
		lock := engine.MachineSignal(record.SystemID)
		if p.engine.LockedBy(lock) == "" && p.store.Machines.Get(record.SystemID) == record {
			continue
		}
		c.Watch(engine.UnlockSignal(lock))
		if other := p.engine.LockedBy(lock); other != "" {
			if c.Plan == nil {
				p.StopScheduledTest(c.Intent, record.SystemID)
			}
			return engine.Wait("waiting for intent %s, which is at work on %s", other, record.Hostname)
		}
		// The intent that had it may have ended since the record was read.
		if latest := p.store.Machines.Get(record.SystemID); latest == nil || latest.Hold.Token != record.Hold.Token || latest.Status != record.Status {
			return engine.Again()
		}
	}
	return engine.Done()
}

// TaskFor drafts a task for a machine that the intent does not take.
func TaskFor(record *model.MachineRecord) model.Task {
	return model.Task{
		SystemID: record.SystemID, Allocation: record.Hold.Allocation, Member: record.Hold.Member,
		Locks: []string{engine.MachineSignal(record.SystemID)},
	}
}

// NotHeld refuses to act on a machine that no allocation holds.
func NotHeld(record *model.MachineRecord) engine.Result {
	const hint = "the operator may add force: true"
	if record.Owner == "" {
		return engine.Refuse(api.CodeWrongState, hint, "%s is %s, and the agent does not hold it", record.Hostname, record.Status)
	}
	return engine.Refuse(api.CodeForbidden, hint, "%s is %s for %s, and the agent does not hold it", record.Hostname, record.Status, record.Owner)
}

// Reread brings the records up to date before settings are compared with them.
func (p *Targets) Reread(ctx context.Context, records []*model.MachineRecord) ([]*model.MachineRecord, error) {
	ids := make([]string, len(records))
	for i, record := range records {
		ids[i] = record.SystemID
	}
	if err := read(ctx, p.fleet, ids...); err != nil {
		return nil, err
	}
	var fresh []*model.MachineRecord
	for _, id := range ids {
		if record := p.store.Machines.Get(id); record != nil {
			fresh = append(fresh, record)
		}
	}
	return fresh, nil
}

// NeedMAAS holds a claim back while MAAS cannot be used, so that claims go on in order once it can.
func (p *Targets) NeedMAAS(c *engine.Claim) engine.Result {
	c.Watch(fleet.StatusSignal)
	switch trouble := p.fleet.Status().Trouble; {
	case trouble == nil:
		return engine.Done()
	case errors.Is(trouble, fleet.ErrStarting):
		return engine.Wait("")
	case errors.Is(trouble, fleet.ErrUnfamiliar):
		return engine.Wait("waiting for the operator: MAAS, or the agent's user in it, is not the same as before")
	}
	return engine.Wait(api.WaitingForMAAS)
}

// WaitForFleet waits until the whole fleet has been read.
func WaitForFleet(w engine.Watcher) engine.Result {
	w.Watch(fleet.StatusSignal)
	return engine.Wait("%v", fleet.ErrLearning)
}

// AfterCommission waits for an earlier commission intent that has one of the locks.
func (p *Targets) AfterCommission(ctx context.Context, c *engine.Claim, locks []string) engine.Result {
	if result := p.afterSlowClaims(ctx, c, func(_ *model.Intent, keys fleet.Keys) bool {
		return len(model.Without(locks, keys.Locks()...)) < len(locks)
	}); !result.Passed() {
		return result
	}
	for _, lock := range locks {
		if p.engine.LockedBy(lock) == "" {
			continue
		}
		c.Watch(engine.UnlockSignal(lock))
		// Two commission intents cannot share a lock, whichever came first.
		other := p.store.Intents.Get(p.engine.LockedBy(lock))
		if other != nil && other.ID() != c.Intent.ID() && (other.Arrival < c.Intent.Arrival || c.Intent.Request.Kind == api.KindCommission) {
			return engine.Wait("waiting for intent %s, which is commissioning this server", other.ID())
		}
	}
	return engine.Done()
}

func read(ctx context.Context, known *fleet.Fleet, ids ...string) error {
	if engine.Rechecking(ctx) {
		return nil
	}
	return known.Read(ctx, ids...)
}

// afterSlowClaims waits for the earlier claims that are asking MAAS about the same machines.
func (p *Targets) afterSlowClaims(ctx context.Context, c *engine.Claim, same func(earlier *model.Intent, keys fleet.Keys) bool) engine.Result {
	for _, earlier := range p.engine.Claiming() {
		if r := earlier.Request; earlier.Arrival < c.Intent.Arrival && c.Plan == nil && same(earlier, p.fleet.KeysOf(ctx, r.Machine, r.BMC)) {
			if c.Watch(engine.ClaimSignal(earlier.ID())); !slices.Contains(p.engine.Claiming(), earlier) {
				return engine.Again()
			}
			return engine.Wait("waiting for intent %s", earlier.ID())
		}
	}
	return engine.Done()
}

// Named returns the one machine that an intent names, as just read.
func (p *Targets) Named(ctx context.Context, c *engine.Claim) (*model.MachineRecord, engine.Result) {
	records, result := p.All(ctx, c)
	if !result.Passed() {
		return nil, result
	}
	id := records[0].SystemID
	records, err := p.Reread(ctx, records)
	if err != nil {
		return nil, ownership.Outcome(err)
	}
	if len(records) == 0 {
		return nil, engine.Fail(ownership.Deleted(id))
	}
	return records[0], engine.Done()
}
