package handlers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

// phaseReserved is for a release that has taken a Ready machine, only to have it erased.
const phaseReserved model.TaskPhase = "reserved"

type releaseState struct {
	// LastReady is MAAS's event at which the machine was last Ready before a forced release, or -1.
	LastReady int `json:"last_ready,omitempty"`
}

// A machine that a release has not finished with stays held, with any erase still owed, unless it was only reserved to be erased.
func (h *handlers) releaseHandler() engine.Handler {
	return engine.Handler{
		Claim:  h.claimRelease,
		Steps:  []engine.Step{{Name: "release", Run: h.release}, {Name: "restore", Run: h.Restore}},
		Undo:   when(took, engine.Step{Name: "let-go", Run: h.Unreserve}),
		Settle: h.settle,
	}
}

func erasingOf(r api.Request) api.Erasing {
	return hold.Owe(api.Erasing{}, api.Erasing{Erase: r.Erase, SecureErase: r.SecureErase, QuickErase: r.QuickErase})
}

func (h *handlers) claimRelease(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if result := h.begin(c); !result.Passed() {
		return result
	}
	allocation := h.Store.Allocations.Get(r.Allocation)
	if allocation != nil && !allocation.Active() && r.Machine == nil {
		return h.releasedAlready(c, allocation)
	}
	if c.Intent.Trigger == model.TriggerCleanUp && !awaitsRestore(h.Store.Machines.Get(r.Machine.SystemID)) {
		return engine.Done() // By now it may be in a new allocation of the same name.
	}
	if c.Intent.Trigger == model.TriggerExpiry {
		if expired, err := h.Expired(ctx, r.Allocation); !expired {
			return hold.Outcome(err)
		}
		c.Commit = h.expire(c.Intent)
	}
	if h.doWithout(c, allocation) {
		return engine.Done()
	}
	records, result := h.targets(ctx, c)
	if !result.Passed() {
		return result
	}
	if c.Intent.Trigger == "" {
		if err := h.checkReleasable(ctx, records); err != nil {
			return hold.Outcome(err)
		}
	}
	var drafts []*draft
	for _, record := range records {
		if c.Intent.Trigger == model.TriggerCleanUp && !awaitsRestore(record) {
			return again()
		}
		d := &draft{task: taskFor(record), record: record, steps: []string{"release", "restore"}}
		if !record.Held() {
			if result := h.releaseUnheld(c, d); !result.Passed() {
				return result
			}
		}
		if err := h.CheckRelease(ctx, record, erasingOf(r)); err != nil && c.Intent.Trigger == "" {
			return hold.Outcome(err)
		}
		if c.Plan != nil {
			h.previewRelease(r, d)
		}
		drafts = append(drafts, d)
	}
	if r.Machine == nil && len(drafts) > 0 {
		for _, drift := range h.lostUnerased(r, h.Store.Allocations.Get(r.Allocation)) {
			drafts[0].task.Note("not erased: %s", drift.Message)
		}
	}
	return propose(c, drafts...)
}

// checkReleasable refuses the whole release for a member that MAAS would refuse half-way.
func (h *handlers) checkReleasable(ctx context.Context, records []*model.MachineRecord) (err error) {
	if len(records) > 1 || slices.ContainsFunc(records, func(r *model.MachineRecord) bool { return r.Locked || r.Status.InRescue() }) {
		records, err = h.reread(ctx, records)
	}
	for _, record := range records {
		switch {
		case record.Status.InRescue() && (record.Marked || !record.Held()):
			return hold.InRescue(record)
		case record.Locked && h.LooksOurs(record):
			return hold.Locked(record)
		}
	}
	return err
}

// releasedAlready succeeds, unless that would claim an erase of machines that left the allocation without one.
func (h *handlers) releasedAlready(c *engine.Claim, allocation *model.Allocation) engine.Result {
	if refusal := mayUse(c.Intent, allocation); refusal != nil {
		return engine.Fail(refusal)
	}
	if lost := h.lostUnerased(c.Intent.Request, allocation); len(lost) > 0 && c.Intent.Trigger == "" {
		return refuse(api.CodeWrongState, hold.EraseHint, "not erased: %s", lost[0].Message)
	}
	return engine.Done()
}

// lostUnerased lists the machines that a release would have erased, had others not taken them from the allocation.
func (h *handlers) lostUnerased(r api.Request, allocation *model.Allocation) (lost []api.Drift) {
	for _, drift := range allocation.Drift {
		record := h.Store.Machines.Get(drift.SystemID)
		if record == nil || drift.What == "renamed" || drift.What == "locked" || record.Hold.Allocation == allocation.Name {
			continue
		}
		if erasingOf(r).Erase || record.EraseOwed.Erase && !record.Held() {
			lost = append(lost, drift)
		}
	}
	return lost
}

func awaitsRestore(record *model.MachineRecord) bool {
	return record.Held() && record.Hold.Releasing() && hold.Idle(record)
}

// expire settles the race with a renew under the allocation's own write.
func (h *handlers) expire(intent *model.Intent) func(context.Context) error {
	return func(ctx context.Context) error {
		allocation, err := h.Store.UpdateAllocation(ctx, intent.Allocation, func(allocation *model.Allocation) string {
			if allocation.RunOut() {
				allocation.Expiry = intent.ID()
			}
			return ""
		})
		if err == nil && allocation.Expiry != intent.ID() {
			return model.Hinted(api.CodeWrongState, "nothing needs doing", "allocation %s was renewed at the last moment", intent.Allocation)
		}
		return err
	}
}

// releaseUnheld lets through a forced release, and one that makes up for an erase that was skipped.
func (h *handlers) releaseUnheld(c *engine.Claim, d *draft) engine.Result {
	r, record := c.Intent.Request, d.record
	idle := hold.Idle(record)
	switch {
	case c.Intent.Trigger != "", !r.Force && (!idle || !record.EraseOwed.Erase):
		return notHeld(record)
	case record.Locked:
		return engine.Fail(hold.Locked(record))
	case idle && (record.EraseOwed.Erase || erasingOf(r).Erase):
		// MAAS erases only what is allocated, and whatever the agent allocates is in an allocation.
		name := fmt.Sprintf("auto-erase-%.6x", sha256.Sum256([]byte(c.Intent.ID())))
		d.task.Token, d.task.Allocation, c.Allocation = newToken(), name, name
		c.Commit = func(ctx context.Context) error { return h.openAllocation(ctx, c.Intent, name) }
	case record.Status == model.StatusNew, commissioning(record):
		return refuse(api.CodeWrongState, "a commission intent makes it Ready", "%s is %s, and there is nothing to release", record.Hostname, record.Status)
	}
	return engine.Done()
}

func (h *handlers) previewRelease(r api.Request, d *draft) {
	if erasingOf(r).Erase || d.record.EraseOwed.Erase {
		d.task.Note("its disks would be erased")
	}
	if baseline := d.record.Hold.Baseline; baseline != nil {
		var kept []string
		d.changes, kept = changes.Restore(&d.record.Machine, baseline)
		d.task.Notes = append(d.task.Notes, kept...)
	}
}

func (h *handlers) release(ctx context.Context, t *engine.Task) engine.Result {
	r := t.Intent.Request
	if t.Allocation == "" {
		return h.ForceRelease(ctx, t, hold.ReleaseOptions{Erase: erasingOf(r), Comment: r.Comment}, &engine.State[releaseState](t).LastReady)
	}
	if took(t) && t.Phase != phaseReserved {
		if err := h.Reserve(ctx, t); err != nil {
			return hold.Outcome(err)
		}
		t.Phase = phaseReserved
	}
	erasing := erasingOf(r)
	// The allocation's own flags hold however it comes to be released.
	if record := h.Store.Machines.Get(t.SystemID); record != nil && record.Hold.Owned() {
		erasing = hold.Owe(erasing, h.OnRelease(record))
	}
	return h.Release(ctx, t, hold.ReleaseOptions{Erase: erasing, Comment: r.Comment})
}
