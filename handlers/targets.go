package handlers

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

// allocates reports whether an intent chooses new machines.
func allocates(r api.Request) bool {
	return r.Kind == api.KindAllocate || r.Kind == api.KindDeploy && (r.Match != nil || r.Count > 0 || r.Members != nil)
}

// begin is how every claim that needs MAAS starts. It refuses another caller's allocation, and
// waits for MAAS and for earlier intents, so that those sent together work as if sent one by one.
func (h *handlers) begin(c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if allocation := h.Store.Allocations.Get(r.Allocation); allocation.Active() && (r.Grow || !allocates(r)) {
		if refusal := mayUse(c.Intent, allocation); refusal != nil {
			return engine.Fail(refusal)
		}
	}
	if result := h.needMAAS(c); !result.Passed() {
		return result
	}
	return h.follow(c, engine.Topic(c.Intent), func(earlier *model.Intent) bool { return h.mustFollow(c.Intent, earlier) })
}

// follow waits for those of the earlier intents about a topic that must go first.
func (h *handlers) follow(c *engine.Claim, topic string, goesFirst func(*model.Intent) bool) engine.Result {
	// Waiting for the nearest is enough, and wakes one intent at a time.
	for _, earlier := range slices.Backward(h.Engine.About(topic)) {
		if earlier.Arrival < c.Intent.Arrival && goesFirst(earlier) {
			c.Watch(engine.IntentSignal(earlier.ID()))
			if latest := h.Store.Intents.Get(earlier.ID()); latest != nil && latest.Open() && goesFirst(latest) {
				return engine.Wait("waiting for intent %s", earlier.ID())
			}
		}
	}
	return engine.Done()
}

func (h *handlers) mustFollow(intent, earlier *model.Intent) bool {
	r := intent.Request
	switch {
	case earlier.Phase == model.PhaseClaim:
		// Giving machines back must not wait for a request that may be queued for those very machines.
		return !earlier.Request.Grow || r.Kind != api.KindRelease
	case allocates(r) && !r.Grow:
		return earlier.Request.Kind == api.KindRelease || earlier.Undoing()
	case r.Machine != nil:
		return false // The machine's lock orders them.
	}
	return slices.ContainsFunc(h.Store.TasksOf(earlier), func(task *model.Task) bool {
		return task.Token != "" && !task.Done() && !r.Grow
	})
}

func mayUse(intent *model.Intent, allocation *model.Allocation) *api.Error {
	if intent.Caller == "" || allocation != nil && allocation.Caller == intent.Caller {
		return nil
	}
	const hint = "a caller reaches only its own allocations and their machines"
	if allocation == nil {
		return model.Hinted(api.CodeForbidden, hint, "that machine is in no allocation of caller %s's", intent.Caller)
	}
	return model.Hinted(api.CodeForbidden, hint, "allocation %s is not caller %s's", allocation.Name, intent.Caller)
}

// find returns the machine that an intent names.
func (h *handlers) find(ctx context.Context, c *engine.Claim) (*model.MachineRecord, engine.Result) {
	keys := h.Fleet.KeysOf(ctx, c.Intent.Request.Machine, nil)
	record, err := h.Fleet.Find(ctx, keys, c.Intent.AcceptedAt)
	switch {
	case errors.Is(err, fleet.ErrLearning):
		c.Watch(keys.Signals()...)
		return nil, learning(c).Until(time.Now().Add(time.Minute))
	case err != nil:
		return nil, hold.Outcome(err)
	case record != nil:
		return record, h.afterSeekers(c, fleet.LocksFor(record))
	}
	// It may be the server that an earlier intent is bringing in.
	for _, earlier := range h.Engine.OpenIntents() {
		if r := earlier.Request; r.Kind == api.KindCommission && earlier.Arrival < c.Intent.Arrival && h.brings(ctx, r, keys) {
			c.Watch(engine.IntentSignal(earlier.ID()))
			return nil, engine.Wait("waiting for intent %s", earlier.ID()).Until(time.Now().Add(time.Minute))
		}
	}
	return nil, refuse(api.CodeNotFound, "see: maas-agent get machines", "MAAS has no machine with %s", keys)
}

func (h *handlers) brings(ctx context.Context, commission api.Request, keys fleet.Keys) bool {
	theirs := h.Fleet.KeysOf(ctx, commission.Machine, commission.BMC).Signals()
	if name := deref(commission.Set).Hostname; name != "" {
		theirs = append(theirs, fleet.HostnameToken(name))
	}
	return slices.ContainsFunc(keys.Signals(), func(token string) bool { return slices.Contains(theirs, token) })
}

// targets returns the machines that an intent names, by machine, allocation or both, once no other intent is at work on them.
func (h *handlers) targets(ctx context.Context, c *engine.Claim) ([]*model.MachineRecord, engine.Result) {
	r := c.Intent.Request
	if r.Machine == nil {
		if !h.Store.Allocations.Get(r.Allocation).Active() {
			return nil, h.noAllocation(r.Allocation)
		}
		members := h.Fleet.Members(r.Allocation)
		return members, h.whenFree(c, members...)
	}
	record, result := h.find(ctx, c)
	if !result.Passed() {
		return nil, result
	}
	return h.target(c, record)
}

func (h *handlers) target(c *engine.Claim, record *model.MachineRecord) ([]*model.MachineRecord, engine.Result) {
	r := c.Intent.Request
	// An intent of the caller's own may be about to take the machine.
	busy := h.Store.Intents.Get(h.Engine.LockedBy(engine.MachineSignal(record.SystemID)))
	refusal := mayUse(c.Intent, h.Store.Allocations.Get(record.Hold.Allocation))
	if refusal == nil || busy != nil && busy.Caller == c.Intent.Caller {
		if result := h.whenFree(c, record); !result.Passed() {
			return nil, result
		}
	}
	if refusal != nil {
		return nil, engine.Fail(refusal)
	}
	if r.Allocation != "" && record.Hold.Allocation != r.Allocation {
		return nil, refuse(api.CodeWrongState, "see: maas-agent get allocations "+r.Allocation, "%s is not in allocation %s", record.Hostname, r.Allocation)
	}
	c.Allocation = record.Hold.Allocation
	return []*model.MachineRecord{record}, h.follow(c, c.Allocation, awaitsAllMembers)
}

// awaitsAllMembers reports whether an intent has yet to start on the machines that its allocation has.
func awaitsAllMembers(intent *model.Intent) bool {
	r := intent.Request
	return intent.Phase == model.PhaseClaim && r.Machine == nil && r.Kind != api.KindRenew && !allocates(r)
}

func (h *handlers) noAllocation(name string) engine.Result {
	if h.Store.Allocations.Get(name) != nil {
		return refuse(api.CodeWrongState, "allocate again", "allocation %s has been released", name)
	}
	return refuse(api.CodeNotFound, "see: maas-agent get allocations", "there is no allocation %s", name)
}

// whenFree waits while another intent is at work on one of the machines.
func (h *handlers) whenFree(c *engine.Claim, records ...*model.MachineRecord) engine.Result {
	for _, record := range records {
		lock := engine.MachineSignal(record.SystemID)
		if h.Engine.LockedBy(lock) == "" && h.Store.Machines.Get(record.SystemID) == record {
			continue
		}
		c.Watch(engine.UnlockSignal(lock))
		if other := h.Engine.LockedBy(lock); other != "" {
			return engine.Wait("waiting for intent %s, which is at work on %s", other, record.Hostname)
		}
		// The intent that had it may have ended since the record was read.
		if latest := h.Store.Machines.Get(record.SystemID); latest == nil || latest.Hold.Token != record.Hold.Token || latest.Status != record.Status {
			return again()
		}
	}
	return engine.Done()
}

// taskFor drafts a task for a machine that the intent does not take.
func taskFor(record *model.MachineRecord) model.Task {
	return model.Task{
		SystemID: record.SystemID, Allocation: record.Hold.Allocation, Member: record.Hold.Member,
		Locks: []string{engine.MachineSignal(record.SystemID)},
	}
}

// notHeld refuses to act on a machine that no allocation holds.
func notHeld(record *model.MachineRecord) engine.Result {
	const hint = "the operator may add force: true"
	if record.Owner == "" {
		return refuse(api.CodeWrongState, hint, "%s is %s, and the agent does not hold it", record.Hostname, record.Status)
	}
	return refuse(api.CodeForbidden, hint, "%s is %s for %s, and the agent does not hold it", record.Hostname, record.Status, record.Owner)
}

// reread brings the records up to date before settings are compared with them.
func (h *handlers) reread(ctx context.Context, records []*model.MachineRecord) ([]*model.MachineRecord, error) {
	ids := make([]string, len(records))
	for i, record := range records {
		ids[i] = record.SystemID
	}
	if err := h.Fleet.Read(ctx, ids...); err != nil {
		return nil, err
	}
	var fresh []*model.MachineRecord
	for _, id := range ids {
		if record := h.Store.Machines.Get(id); record != nil {
			fresh = append(fresh, record)
		}
	}
	return fresh, nil
}
