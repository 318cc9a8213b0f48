package handlers

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:   api.KindMaintain,
			Fields: []string{"machine", "state", "reason", "force", "approve", "plan_digest"},
			Check: func(r *api.Request) *api.Error {
				return cmp.Or(request.Required("machine", r.Machine != nil), request.NeedsState(r, api.MaintainOut, api.MaintainRescue, api.MaintainIn))
			},
			Selectors: func(api.Request) []string { return []string{"machine"} },
		},
		Timeout: func(t config.Timeouts) api.Duration { return t.Commission },
		New:     func(p Parts) engine.Handler { return newMaintainHandler(p).handler() },
	})
}

type maintainHandler struct {
	store       *store.Store
	maas        *maas.Client
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
	lateWrite   time.Duration
}

func newMaintainHandler(p Parts) *maintainHandler {
	return &maintainHandler{
		store: p.Store, maas: p.MAAS, owner: p.Owner, allocations: p.Allocations, targets: p.Targets,
		lateWrite: time.Duration(p.Config.MAAS.Timeout),
	}
}

// Nothing is undone: a machine that was on its way out stays quarantined.
func (h *maintainHandler) handler() engine.Handler {
	asks := func(states ...api.Power) func(*engine.Task) bool {
		return func(t *engine.Task) bool { return slices.Contains(states, t.Intent.Request.State) }
	}
	return engine.Handler{
		Claim: h.claimMaintain,
		Steps: slices.Concat(
			engine.When(asks(api.MaintainOut, api.MaintainRescue), engine.Step{Name: "quarantine", Run: h.quarantine}),
			engine.When(asks(api.MaintainRescue), engine.Step{Name: "rescue", Run: h.rescue}),
			engine.When(asks(api.MaintainIn),
				engine.Step{Name: "exit-rescue", Run: h.exitRescue}, engine.Step{Name: "mark-fixed", Run: h.markFixed}, engine.Step{Name: "lift-quarantine", Run: h.lift})),
		Settle: h.allocations.SettleStamped,
	}
}

func (h *maintainHandler) claimMaintain(ctx context.Context, c *engine.Claim) engine.Result {
	if result := h.targets.Begin(c); !result.Passed() {
		return result
	}
	record, result := h.targets.Named(ctx, c)
	if !result.Passed() {
		return result
	}
	r := c.Intent.Request
	onlyLifts := r.State == api.MaintainIn && record.Status != model.StatusBroken && !record.Status.InRescue()
	if !record.Held() && !h.owner.Unused(record) && !r.Force && !onlyLifts {
		return planner.NotHeld(record)
	}
	d := &planner.Draft{Task: planner.TaskFor(record), Record: record, Steps: []string{"quarantine"}}
	d.Task.State = engine.Encode(found(record))
	var err error
	switch r.State {
	case api.MaintainRescue:
		d.Stops, d.Steps, err = record.Status != model.StatusRescue, append(d.Steps, "rescue"), h.checkRescue(record)
		if !record.Held() && record.Status == model.StatusDeployed {
			d.Task.Note("rescue mode makes the agent's MAAS user its owner, for good")
		}
	case api.MaintainIn:
		d.Steps, err = []string{"exit-rescue", "mark-fixed", "lift-quarantine"}, h.checkFit(ctx, record)
	}
	if err != nil {
		return ownership.Outcome(err)
	}
	return planner.ProposeApproved(c, h.owner.Guards(c.Intent), d)
}

// checkRescue refuses a machine that would not come back from rescue mode as it was.
func (h *maintainHandler) checkRescue(record *model.MachineRecord) error {
	returns := []model.Status{
		model.StatusDeployed, model.StatusReady, model.StatusBroken, model.StatusRescue, model.StatusEnteringRescue, model.StatusFailedEnteringRescue,
	}
	switch {
	case record.Locked:
		return ownership.Locked(record)
	case !slices.Contains(returns, record.Status):
		return wrongState(record, "", "MAAS brings back from rescue mode only a machine that was Deployed, Ready or Broken")
	case record.Ephemeral && record.Status == model.StatusDeployed:
		return wrongState(record, " in memory, and a reboot would wipe it", "release it first")
	case record.Held() && (!record.Running() || h.store.Allocations.Get(record.Hold.Allocation).IsStock()):
		return wrongState(record, " in allocation "+record.Hold.Allocation, "release it first")
	}
	return nil
}

// checkFit refuses a machine that needs more than MAAS's word to be used again.
func (h *maintainHandler) checkFit(ctx context.Context, record *model.MachineRecord) error {
	switch {
	case record.Retired():
		return wrongState(record, ", and retired", "remove the tag "+model.RetiredTag+" first")
	case record.Locked && record.Status.InRescue():
		return ownership.Locked(record)
	case record.Status == model.StatusFailedTesting:
		return wrongState(record, "", "test it again first")
	case record.Status == model.StatusFailedCommissioning, record.Status == model.StatusBroken && record.CPUCount == 0:
		return wrongState(record, "", "commission it first")
	case record.Status.InRescue():
		return nil
	case strings.HasPrefix(string(record.Status), "failed_"):
		return wrongState(record, "", "release it first")
	case record.Status != model.StatusBroken:
		return nil
	}
	// MAAS would call it Deployed again, for nobody. Giving up what is on its disks is for a release to ask.
	events, err := h.owner.RecentEvents(ctx, record.SystemID)
	switch {
	case statusWhenMarkedBroken(events) == model.StatusDeployed:
		return wrongState(record, ", with the system that it ran still on its disks", releaseFirst)
	case record.PowerState == "on":
		return wrongState(record, ", and still on", "switch it off first: a power intent with force")
	}
	return err
}

// statusWhenMarkedBroken looks before the request, since MAAS takes a machine through Releasing on its way to Broken.
func statusWhenMarkedBroken(events []maas.Event) (marked model.Status) {
	var status model.Status
	for _, event := range events {
		if status = cmp.Or(event.To, status); event.Type == "User marking node broken" {
			marked = status
		}
	}
	return marked
}

const releaseFirst = "release it first, with force"

func (h *maintainHandler) quarantine(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.owner.Current(ctx, t)
	if err != nil {
		return ownership.Outcome(err)
	}
	if claimed := engine.State[asFound](t); !record.Held() && record.Owner != claimed.Owner {
		return engine.Fail(ownership.Changed(record, claimed.From))
	}
	return ownership.Outcome(h.owner.Quarantine(ctx, t, record, cmp.Or(t.Intent.Request.Reason, record.Quarantine, "under maintenance")))
}

// look returns the task's machine. Until MAAS has accepted the step's call it is read afresh, and a call with no answer is waited out.
func (h *maintainHandler) look(ctx context.Context, t *engine.Task) (*model.MachineRecord, engine.Result) {
	read := h.owner.Current
	switch settled := t.Try.SentAt.Add(h.lateWrite); {
	case t.Try.Accepted():
		read = func(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
			return h.owner.Known(ctx, t.SystemID)
		}
	case t.Try.Answer == model.AnswerPending && time.Now().Before(settled):
		return nil, engine.Wait("the call got no answer, and MAAS may yet act on it").Until(settled)
	}
	record, err := read(ctx, t)
	return record, ownership.Outcome(err)
}

func (h *maintainHandler) rescue(ctx context.Context, t *engine.Task) engine.Result {
	record, result := h.look(ctx, t)
	switch claimed := engine.State[asFound](t); {
	case !result.Passed():
		return result
	case record.Status == model.StatusRescue:
		return engine.Done()
	case record.Status == model.StatusEnteringRescue:
		return engine.Wait("MAAS reports %s", record.Status)
	case t.Try.Accepted(), record.Status == model.StatusFailedEnteringRescue && t.Try.Answer != "":
		return h.failed(ctx, t, record)
	case found(record) != *claimed:
		return engine.Fail(ownership.Changed(record, claimed.From))
	case record.Locked:
		return engine.Fail(ownership.Locked(record))
	}
	return again(h.owner.Rescue(ctx, t, record))
}

func (h *maintainHandler) exitRescue(ctx context.Context, t *engine.Task) engine.Result {
	if !engine.State[asFound](t).From.InRescue() {
		return engine.Skip()
	}
	record, result := h.look(ctx, t)
	switch {
	case !result.Passed():
		return result
	case !record.Status.InRescue():
		return engine.Done()
	case record.Status == model.StatusExitingRescue:
		return engine.Wait("MAAS reports %s", record.Status)
	case t.Try.Accepted(), record.Status == model.StatusFailedExitingRescue && t.Try.Answer != "":
		return h.failed(ctx, t, record)
	}
	return again(h.owner.ExitRescue(ctx, t))
}

func (h *maintainHandler) failed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	reason, err := h.owner.Explain(ctx, t, t.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	return engine.Refuse(api.CodeMAASFailed, "mend the cause, and send it again under a new id", "%s is %s: %s", record.Hostname, record.Status, reason)
}

func (h *maintainHandler) markFixed(ctx context.Context, t *engine.Task) engine.Result {
	if from := engine.State[asFound](t).From; from != model.StatusBroken && !from.InRescue() {
		return engine.Skip()
	}
	record, result := h.look(ctx, t)
	switch {
	case !result.Passed():
		return result
	case record.Status == model.StatusDeployed && (t.Try.Rounds > 0 || record.Owner == ""):
		return engine.Fail(wrongState(record, " only in name", releaseFirst))
	case record.Status != model.StatusBroken:
		return outcome(t.Try.Rounds > 0, nil)
	case t.Try.Accepted():
		return h.failed(ctx, t, record)
	}
	if err := h.checkFit(ctx, record); err != nil {
		return ownership.Outcome(err)
	}
	return again(h.owner.Send(ctx, t, t.SystemID, func() (*model.Machine, error) {
		return h.maas.MarkFixed(ctx, t.SystemID, cmp.Or(t.Intent.Request.Reason, "for intent "+t.Intent.ID()))
	}))
}

func (h *maintainHandler) lift(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.owner.Known(ctx, t.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	return outcome(record.Quarantined(), h.owner.LiftQuarantine(ctx, t, record))
}
