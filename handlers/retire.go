package handlers

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
)

type retireState struct {
	asFound
	// Since is the machine's last event before the erase. Nothing older is evidence.
	Since int `json:"since,omitempty"`
	// Erased is the event that shows the erase.
	Erased int `json:"erased,omitempty"`
	// LastReady is as in releaseState.
	LastReady int `json:"last_ready,omitempty"`
}

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:      api.KindRetire,
			Fields:    []string{"machine", "erase", "secure_erase", "quick_erase", "delete", "reason", "force", "approve", "plan_digest"},
			Check:     func(r *api.Request) *api.Error { return request.Required("machine", r.Machine != nil) },
			Selectors: func(api.Request) []string { return []string{"machine"} },
		},
		Timeout: func(t config.Timeouts) api.Duration { return t.Release },
		New:     func(p Parts) engine.Handler { return newRetireHandler(p).handler() },
	})
}

type retireHandler struct {
	fleet       *fleet.Fleet
	maas        *maas.Client
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
}

func newRetireHandler(p Parts) *retireHandler {
	return &retireHandler{fleet: p.Fleet, maas: p.MAAS, owner: p.Owner, allocations: p.Allocations, targets: p.Targets}
}

// The quarantine comes first and is never undone, so no intent gets a machine whose retirement has failed.
func (h *retireHandler) handler() engine.Handler {
	deletes := func(t *engine.Task) bool { return t.Intent.Request.Delete }
	return engine.Handler{
		Claim: h.claimRetire,
		Steps: append([]engine.Step{
			{Name: "quarantine", Run: h.quarantine}, {Name: "erase", Run: h.erase}, {Name: "verify", Run: h.verify},
			{Name: "power-off", Run: h.powerOff}, {Name: "tag", Run: h.tag}, {Name: "restore", Run: h.owner.Restore},
		}, engine.When(deletes, engine.Step{Name: "delete", Run: h.remove})...),
		Undo:   engine.When(took, engine.Step{Name: "let-go", Run: h.owner.Unreserve}),
		Settle: h.allocations.SettleStamped,
	}
}

func retireErasing(r api.Request) api.Erasing {
	return cmp.Or(ownership.ErasingOf(r), api.Erasing{Erase: true, SecureErase: true})
}

func (h *retireHandler) claimRetire(ctx context.Context, c *engine.Claim) engine.Result {
	if result := h.targets.Begin(c); !result.Passed() {
		return result
	}
	record, result := h.targets.Named(ctx, c)
	if !result.Passed() {
		return result
	}
	r := c.Intent.Request
	switch {
	case !record.Held() && !h.owner.Unused(record) && !r.Force:
		return planner.NotHeld(record)
	case record.Locked:
		return engine.Fail(ownership.Locked(record))
	case record.Status.InRescue():
		return engine.Fail(ownership.InRescue(record))
	case record.Status == model.StatusNew, record.Status == model.StatusFailedCommissioning:
		return engine.Fail(wrongState(record, ", and MAAS cannot erase it", "commission it first"))
	case slices.Contains([]model.Status{model.StatusCommissioning, model.StatusTesting, model.StatusReleasing, model.StatusDiskErasing}, record.Status):
		return engine.Fail(wrongState(record, "", "wait for that to end"))
	}
	if err := h.owner.CheckRelease(ctx, record, retireErasing(r)); err != nil {
		return ownership.Outcome(err)
	}
	d := &planner.Draft{Task: planner.TaskFor(record), Record: record, Wipes: true, Steps: []string{"quarantine", "erase", "verify", "power-off", "tag"}}
	d.Task.State = engine.Encode(retireState{asFound: found(record)})
	if r.Delete {
		d.Steps = append(d.Steps, "delete")
	}
	if !record.Held() && (record.Idle() || failedEmpty(record)) {
		takeToErase(c, d, h.allocations)
	}
	if c.Plan != nil {
		d.Task.Note("its disks would be erased (%s)", eraseMethod(retireErasing(r)))
	}
	return planner.ProposeApproved(c, h.owner.Guards(c.Intent), d)
}

// failedEmpty reports whether a machine has failed its tests with no system on it.
func failedEmpty(record *model.MachineRecord) bool {
	return record.Status == model.StatusFailedTesting && !record.HasSystem()
}

func (h *retireHandler) quarantine(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.fleet.Fresh(ctx, t.SystemID)
	if err == nil && t.Allocation != "" && !took(t) {
		record, err = h.owner.Confirm(ctx, t)
	}
	if err != nil {
		return ownership.Outcome(err)
	}
	if record == nil {
		return engine.Fail(ownership.Deleted(t.SystemID))
	}
	state := engine.State[retireState](t)
	if !record.Held() && found(record) != state.asFound {
		return engine.Fail(ownership.Changed(record, state.From))
	}
	if err := h.owner.Quarantine(ctx, t, record, cmp.Or(t.Intent.Request.Reason, "to be retired")); err != nil {
		return ownership.Outcome(err)
	}
	asked := retireErasing(t.Intent.Request)
	site, err := h.maas.EraseSettings(ctx)
	if err != nil {
		return ownership.Outcome(err)
	}
	events, err := h.maas.MachineEvents(ctx, t.SystemID, 1)
	for _, event := range events {
		state.Since = event.ID
	}
	if t.Erasure = newErasure(record, asked, site.Applied(asked)); err == nil && record.EraseOwed.QuickErase && !asked.QuickErase {
		// A quick erase that it was owed must not weaken this one.
		_, err = h.owner.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.EraseOwed.QuickErase = false })
	}
	return ownership.Outcome(err)
}

func newErasure(record *model.MachineRecord, asked, applied api.Erasing) *api.Erasure {
	erasure := &api.Erasure{
		SystemID: record.SystemID, Hostname: record.Hostname, Serial: record.Serial, Method: eraseMethod(asked), StartedAt: time.Now().UTC(),
		Disks: []api.ErasedDisk{}, Evidence: []string{},
		NotChecked: []string{"the disks were not read back", "which method each disk got", "disks that were added since MAAS commissioned it"},
	}
	if applied != asked {
		erasure.Evidence = append(erasure.Evidence, "MAAS's own settings choose the method: "+eraseMethod(applied))
	}
	if applied.QuickErase {
		erasure.NotChecked = append(erasure.NotChecked, "what a quick erase has left readable", "that it worked on every disk: MAAS may log one that failed as done")
	}
	for _, disk := range record.Storage.Devices {
		if !disk.Virtual {
			erasure.Disks = append(erasure.Disks, api.ErasedDisk{Name: disk.Name, Serial: disk.Serial, Model: disk.Model, Size: disk.Size})
		}
	}
	return erasure
}

func eraseMethod(erasing api.Erasing) string {
	switch {
	case erasing.SecureErase && erasing.QuickErase:
		return "secure, or else quick"
	case erasing.SecureErase:
		return "secure"
	case erasing.QuickErase:
		return "quick"
	}
	return "full"
}

func (h *retireHandler) erase(ctx context.Context, t *engine.Task) engine.Result {
	r := t.Intent.Request
	options := ownership.ReleaseOptions{Erase: retireErasing(r), Comment: r.Reason}
	if t.Allocation == "" {
		return h.owner.ForceRelease(ctx, t, options, &engine.State[retireState](t).LastReady)
	}
	if took(t) && t.Phase != phaseReserved {
		record, err := h.fleet.Fresh(ctx, t.SystemID)
		if err == nil && record != nil && failedEmpty(record) {
			return again(h.owner.LeaveFailedTesting(ctx, t, record))
		}
		if err == nil {
			err = h.owner.Reserve(ctx, t)
		}
		if err != nil {
			return ownership.Outcome(err)
		}
		t.Phase, t.Try = phaseReserved, model.Try{}
	}
	return h.owner.Release(ctx, t, options)
}

// verify looks for this erase in MAAS's log. That the machine is Ready shows nothing.
func (h *retireHandler) verify(ctx context.Context, t *engine.Task) engine.Result {
	events, err := h.owner.RecentEvents(ctx, t.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	state, erasure := engine.State[retireState](t), *t.Erasure
	for _, event := range slices.Backward(events) {
		if event.ID <= state.Since {
			break
		}
		result, err := h.maas.EraseShownBy(ctx, event)
		if err != nil {
			return ownership.Outcome(err)
		}
		if result == maas.EraseMissing {
			continue
		}
		erasure.Verified, state.Erased = result == maas.EraseDone, event.ID
		erasure.Evidence = model.With(erasure.Evidence, result.Evidence(event)...)
		break
	}
	erasure.EndedAt = time.Now().UTC()
	if t.Erasure = &erasure; !erasure.Verified {
		return engine.Refuse(api.CodeMAASFailed, "it stays quarantined; retire it again under a new id", "MAAS's log does not show that all disks of %s were erased", erasure.Hostname)
	}
	return engine.Done()
}

// stillErased reads the machine, and refuses one that anyone has taken since its erase.
func (h *retireHandler) stillErased(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	events, err := h.owner.RecentEvents(ctx, t.SystemID)
	if err != nil {
		return nil, err
	}
	record, err := h.fleet.Fresh(ctx, t.SystemID)
	used := slices.ContainsFunc(events, func(event maas.Event) bool {
		return event.ID > engine.State[retireState](t).Erased && (event.To == model.StatusAllocated || event.To == model.StatusDeploying)
	})
	switch {
	case err != nil:
		return nil, err
	case record == nil:
		return nil, ownership.Deleted(t.SystemID)
	case used || !record.Idle():
		return nil, wrongState(record, ", and someone has taken it since its erase", "if it is still meant, retire it again under a new id")
	}
	return record, nil
}

// powerOff is seldom needed, since MAAS switches off what it has erased.
func (h *retireHandler) powerOff(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.owner.Known(ctx, t.SystemID)
	switch patience := t.Try.SentAt.Add(powerPatience); {
	case err != nil:
		return ownership.Outcome(err)
	case record.PowerState != "on":
		if record.PowerState != "off" {
			t.Note("MAAS cannot tell whether it is off")
		}
		return outcome(t.Try.Rounds > 0, nil)
	case t.Try.Accepted() && time.Now().Before(patience):
		return engine.Wait("waiting for the power to be off").Until(patience)
	}
	switch record, err = h.stillErased(ctx, t); {
	case err != nil || record.PowerState != "on":
		return ownership.Outcome(err)
	case t.Try.Accepted():
		return engine.Refuse(api.CodeMAASFailed, "check its BMC", "%s is erased, but still on", record.Hostname)
	}
	return again(h.owner.PowerOff(ctx, t, record))
}

func (h *retireHandler) tag(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.stillErased(ctx, t)
	if err != nil || record.Retired() {
		return ownership.Outcome(err)
	}
	return ownership.Outcome(h.owner.Send(ctx, t, t.SystemID, func() (*model.Machine, error) { return nil, h.maas.Tag(ctx, t.SystemID, model.RetiredTag) }))
}

func (h *retireHandler) remove(ctx context.Context, t *engine.Task) engine.Result {
	if record, err := h.fleet.Fresh(ctx, t.SystemID); err != nil || record == nil {
		return ownership.Outcome(err)
	}
	if _, err := h.stillErased(ctx, t); err != nil {
		return ownership.Outcome(err)
	}
	return ownership.Outcome(h.fleet.Delete(ctx, t.SystemID))
}
