package handlers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

// phaseReserved is for a release that has taken a Ready machine, only to have it erased.
const phaseReserved model.TaskPhase = "reserved"

type releaseState struct {
	// LastReady is MAAS's event at which the machine was last Ready before a forced release, or -1.
	LastReady int `json:"last_ready,omitempty"`
}

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:      api.KindRelease,
			Fields:    []string{"allocation", "machine", "erase", "secure_erase", "quick_erase", "scripts", "comment", "force", "approve", "plan_digest"},
			Check:     request.NeedsTarget,
			Selectors: func(r api.Request) []string { return append(targetSelectors(r), "allocation") },
		},
		Timeout:  func(t config.Timeouts) api.Duration { return t.Release },
		Senders:  AnyCaller,
		Relieves: true,
		New:      func(p Parts) engine.Handler { return newReleaseHandler(p).handler() },
	})
}

type releaseHandler struct {
	store       *store.Store
	maas        *maas.Client
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
}

func newReleaseHandler(p Parts) *releaseHandler {
	return &releaseHandler{store: p.Store, maas: p.MAAS, owner: p.Owner, allocations: p.Allocations, targets: p.Targets}
}

// A machine that a release has not finished with stays held, with any erase still owed, unless it was only reserved to be erased.
func (h *releaseHandler) handler() engine.Handler {
	return engine.Handler{
		Claim: h.claimRelease,
		Steps: []engine.Step{{Name: "release", Run: h.release}, {Name: "restore", Run: h.owner.Restore}},
		Undo:  engine.When(took, engine.Step{Name: "let-go", Run: h.owner.Unreserve}),
		Settle: func(ctx context.Context, c *engine.Claim) engine.Result {
			if c.Intent.Outcome == api.StateCancelled || c.Intent.Undoing() && len(c.Tasks) > 0 {
				return h.allocations.SettleStamped(ctx, c)
			}
			return h.allocations.Settle(ctx, c)
		},
	}
}

func (h *releaseHandler) claimRelease(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if result := h.targets.Begin(c); !result.Passed() {
		return result
	}
	allocation := h.store.Allocations.Get(r.Allocation)
	if allocation != nil && !allocation.Active() && r.Machine == nil {
		return h.releasedAlready(c, allocation)
	}
	if c.Intent.Trigger == model.TriggerCleanUp && !awaitsRestore(h.store.Machines.Get(r.Machine.SystemID)) {
		return engine.Done() // By now it may be in a new allocation of the same name.
	}
	if c.Intent.Trigger == model.TriggerGiveWay && !allocation.IsStock() {
		return engine.Done()
	}
	if c.Intent.Trigger == model.TriggerExpiry {
		if expired, err := h.allocations.Expired(ctx, r.Allocation); !expired {
			return ownership.Outcome(err)
		}
		c.Commit = h.expire(c.Intent)
	}
	if h.allocations.DoWithout(c, allocation) {
		return engine.Done()
	}
	records, result := h.targets.All(ctx, c)
	if !result.Passed() {
		return result
	}
	if c.Intent.Trigger == "" {
		if err := h.checkReleasable(ctx, records); err != nil {
			return ownership.Outcome(err)
		}
	}
	if err := h.checkScripts(ctx, r.Scripts, records); err != nil {
		return ownership.Outcome(err)
	}
	var drafts []*planner.Draft
	for _, record := range records {
		if c.Intent.Trigger == model.TriggerCleanUp && !awaitsRestore(record) {
			return engine.Again()
		}
		d := &planner.Draft{Task: planner.TaskFor(record), Record: record, Wipes: true, Steps: []string{"release", "restore"}}
		if !record.Held() {
			if result := h.releaseUnheld(c, d); !result.Passed() {
				return result
			}
		}
		if err := h.owner.CheckRelease(ctx, record, ownership.ErasingOf(r)); err != nil && c.Intent.Trigger == "" {
			return ownership.Outcome(err)
		}
		if c.Plan != nil {
			previewRelease(r, d)
		}
		drafts = append(drafts, d)
	}
	if r.Machine == nil && len(drafts) > 0 {
		for _, drift := range h.lostUnerased(r, h.store.Allocations.Get(r.Allocation)) {
			drafts[0].Task.Note("a former member was not erased: %s", drift.Message)
		}
	}
	if r.Machine == nil && c.Intent.Trigger != model.TriggerExpiry {
		c.Commit = func(ctx context.Context) error { return h.allocations.Undeclare(ctx, r.Allocation) }
	}
	return planner.ProposeApproved(c, h.owner.Guards(c.Intent), drafts...)
}

// checkReleasable refuses the whole release for a member that MAAS would refuse half-way.
func (h *releaseHandler) checkReleasable(ctx context.Context, records []*model.MachineRecord) (err error) {
	if len(records) > 1 || slices.ContainsFunc(records, func(r *model.MachineRecord) bool { return r.Locked || r.Status.InRescue() }) {
		records, err = h.targets.Reread(ctx, records)
	}
	for _, record := range records {
		switch {
		case record.Status.InRescue() && (record.Marked || !record.Held()):
			return ownership.InRescue(record)
		case record.Locked && h.owner.LooksOurs(record):
			return ownership.Locked(record)
		}
	}
	return err
}

// checkScripts refuses scripts that MAAS would not run.
func (h *releaseHandler) checkScripts(ctx context.Context, scripts []string, records []*model.MachineRecord) error {
	if len(scripts) == 0 {
		return nil
	}
	if err := h.maas.CheckReleaseScripts(ctx, scripts); err != nil {
		return err
	}
	for _, record := range records {
		if record.Idle() || record.Status == model.StatusReleasing || record.Status == model.StatusDiskErasing {
			return model.Hinted(api.CodeWrongState, "release it without scripts", "%s is %s, and MAAS runs scripts only as a release begins", record.Hostname, record.Status)
		}
	}
	return nil
}

// releasedAlready succeeds, unless that would claim an erase of machines that left the allocation without one.
func (h *releaseHandler) releasedAlready(c *engine.Claim, allocation *model.Allocation) engine.Result {
	if refusal := planner.MayUse(c.Intent, allocation); refusal != nil {
		return engine.Fail(refusal)
	}
	if len(c.Intent.Request.Scripts) > 0 {
		return engine.Refuse(api.CodeWrongState, "nothing needs doing, but for the scripts", "allocation %s is released already, so no script was run", allocation.Name)
	}
	if lost := h.lostUnerased(c.Intent.Request, allocation); len(lost) > 0 && c.Intent.Trigger == "" {
		return engine.Refuse(api.CodeWrongState, ownership.EraseHint, "not erased: %s", lost[0].Message)
	}
	return engine.Done()
}

// lostUnerased lists the machines that a release would have erased, had others not taken them from the allocation.
func (h *releaseHandler) lostUnerased(r api.Request, allocation *model.Allocation) (lost []api.Drift) {
	for _, drift := range allocation.Drift {
		record := h.store.Machines.Get(drift.SystemID)
		if record == nil || drift.What == "renamed" || drift.What == "locked" || record.Hold.Allocation == allocation.Name {
			continue
		}
		if ownership.ErasingOf(r).Erase || record.EraseOwed.Erase && !record.Held() {
			lost = append(lost, drift)
		}
	}
	return lost
}

func awaitsRestore(record *model.MachineRecord) bool {
	return record.Held() && record.Hold.Releasing() && record.Idle()
}

// expire settles the race with a renew under the allocation's own write.
func (h *releaseHandler) expire(intent *model.Intent) func(context.Context) error {
	return func(ctx context.Context) error {
		allocation, err := h.store.UpdateAllocation(ctx, intent.Allocation, func(allocation *model.Allocation) string {
			if allocation.RunOut() {
				allocation.Expiry = intent.ID()
				allocation.Undeclare()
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
func (h *releaseHandler) releaseUnheld(c *engine.Claim, d *planner.Draft) engine.Result {
	r, record := c.Intent.Request, d.Record
	idle := record.Idle()
	switch {
	case c.Intent.Trigger != "", !r.Force && (!idle || !record.EraseOwed.Erase):
		return planner.NotHeld(record)
	case record.Locked:
		return engine.Fail(ownership.Locked(record))
	case idle && (record.EraseOwed.Erase || ownership.ErasingOf(r).Erase):
		takeToErase(c, d, h.allocations)
	case record.Status == model.StatusNew, commissioning(record):
		return engine.Refuse(api.CodeWrongState, "a commission intent makes it Ready", "%s is %s, and there is nothing to release", record.Hostname, record.Status)
	}
	return engine.Done()
}

// takeToErase has a task take a free machine: MAAS erases only what is allocated, and whatever the agent allocates is in an allocation.
func takeToErase(c *engine.Claim, d *planner.Draft, manager *allocations.Manager) {
	name := fmt.Sprintf("auto-erase-%.6x", sha256.Sum256([]byte(c.Intent.ID())))
	d.Task.Token, d.Task.Allocation, c.Allocation = newToken(), name, name
	c.Commit = func(ctx context.Context) error { return manager.Open(ctx, c.Intent, name) }
}

func previewRelease(r api.Request, d *planner.Draft) {
	if ownership.ErasingOf(r).Erase || d.Record.EraseOwed.Erase {
		d.Task.Note("its disks would be erased")
	}
	if len(r.Scripts) > 0 {
		d.Task.Note("it would run the release scripts %s", strings.Join(r.Scripts, ", "))
	}
	if baseline := d.Record.Hold.Baseline; baseline != nil {
		var kept []string
		d.Changes, kept = changes.Restore(&d.Record.Machine, baseline)
		d.Task.Notes = append(d.Task.Notes, kept...)
	}
}

func (h *releaseHandler) release(ctx context.Context, t *engine.Task) engine.Result {
	result := h.giveBack(ctx, t)
	if result.Passed() && len(t.Intent.Request.Scripts) > 0 && t.Try.SentAt.IsZero() {
		return engine.Refuse(api.CodeWrongState, "send a release without scripts to finish", "someone else has released %s first, so no script was run", t.Summary.Hostname)
	}
	return result
}

func (h *releaseHandler) giveBack(ctx context.Context, t *engine.Task) engine.Result {
	r := t.Intent.Request
	if t.Allocation == "" {
		return h.owner.ForceRelease(ctx, t, ownership.ReleaseOptions{Erase: ownership.ErasingOf(r), Comment: r.Comment, Scripts: r.Scripts}, &engine.State[releaseState](t).LastReady)
	}
	if took(t) && t.Phase != phaseReserved {
		if err := h.owner.Reserve(ctx, t); err != nil {
			return ownership.Outcome(err)
		}
		t.Phase = phaseReserved
	}
	return h.owner.Release(ctx, t, ownership.ReleaseOptions{Erase: h.owner.ErasingFor(t), Comment: r.Comment, Scripts: r.Scripts})
}
