package handlers

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/request"
)

const stepFinish = "finish"

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name: api.KindApply,
			Fields: slices.Concat(model.Without(allocateFields, "grow", "borrow", "mark"), deployFields,
				[]string{"approve", "revision", "rollout", "repair", "stock", "erase", "secure_erase", "quick_erase"}),
			Check: checkApply,
			// Left out, each of these would change the members.
			Selectors: func(r api.Request) []string {
				return append(allocateSelectors(r), "user_data", "ssh_keys", "revision", "set", "stock", "repair", "protect")
			},
		},
		Timeout:         func(t config.Timeouts) api.Duration { return t.Deploy },
		Senders:         AnyCaller,
		MakesAllocation: true,
		New:             func(p Parts) engine.Handler { return (&applyHandler{newDeployHandler(p)}).handler() },
	})
}

func checkApply(r *api.Request) *api.Error {
	if r.Count == 0 && r.Members == nil {
		return request.Invalid("count", "a default would release the other members", "apply needs count or members")
	}
	if r.Adopt && !slices.ContainsFunc(r.Members, func(member api.Member) bool { return namesMachine(member.Match) }) {
		return request.Invalid("members", "", "adopt needs members whose match has system_id or hostname")
	}
	if len(r.Members) > 1 && namesMachine(r.Match) {
		return request.Invalid("match", "name each machine in its member", "names one machine for %d members", len(r.Members))
	}
	shared := *r
	shared.Adopt = false
	return cmp.Or(request.Required("allocation", r.Allocation != ""), checkStock(r), checkAllocate(&shared))
}

// applyHandler takes each member through a deploy's steps, with its own before, between and after them.
type applyHandler struct{ *deployHandler }

func (h *applyHandler) handler() engine.Handler {
	does := func(actions ...api.Action) func(*engine.Task) bool {
		return func(t *engine.Task) bool { return slices.Contains(actions, t.Action) }
	}
	inPlace := func(t *engine.Task) bool {
		return t.Action == api.ActionKeep || t.Action == api.ActionUpdate || adopts(t)
	}
	resetting := func(t *engine.Task) bool { return t.Phase == phaseResetting }
	unconfirmed := func(t *engine.Task) bool { return deploymentFor(t).Pending }
	return engine.Handler{
		Alone: true,
		Claim: h.claimApply,
		Steps: slices.Concat(
			[]engine.Step{{Name: "turn", Run: h.awaitTurn}},
			engine.When(adopts, engine.Step{Name: "adopt", Run: func(ctx context.Context, t *engine.Task) engine.Result {
				return ownership.Outcome(h.owner.AdoptRunning(ctx, t))
			}}),
			engine.When(inPlace, engine.Step{Name: "update", Run: h.update}),
			engine.When(does(api.ActionReinstall, api.ActionRemove), engine.Step{Name: string(api.GateDrain), Run: h.drain}),
			engine.When(does(api.ActionRemove), h.removeSteps()...),
			engine.When(does(api.ActionReinstall), engine.Step{Name: "pin", Run: h.pin}),
			engine.When(resetting, engine.Step{Name: stepReset, Run: h.reinstall}),
			engine.When(unconfirmed, h.installSteps()...),
			engine.When(unconfirmed, engine.Step{Name: string(api.GateReady), Run: h.ready}),
			[]engine.Step{{Name: stepFinish, Run: h.finish}},
		),
		Undo: slices.Concat(
			h.diagnoseSteps(),
			// A member that has been released is not left for anyone to take.
			engine.When(resetting, slices.Insert(h.allocate.allocateSteps(), 0, engine.Step{Name: stepReset, Run: h.reinstall})...),
			engine.When(givesBack, h.allocate.giveBackSteps()...),
			engine.When(does(api.ActionReinstall), engine.Step{Name: "report", Run: h.reportDown}),
		),
		AllOrNothing: stopsTheOthers,
		Settle:       h.settleMembers,
	}
}

// installSteps take a machine from Ready to running as a member.
func (h *deployHandler) installSteps() []engine.Step {
	pending := func(t *engine.Task) bool { return !deployed(&t.Task) }
	deploys := func(t *engine.Task) bool { return pending(t) && stateOf(t).Deployment != nil }
	prepare := h.allocate.allocateSteps()
	before := func(name string, steps ...engine.Step) {
		prepare = slices.Insert(prepare, slices.IndexFunc(prepare, func(step engine.Step) bool { return step.Name == name }), steps...)
	}
	before("storage", engine.Step{Name: "put-back-storage", Run: h.allocate.orPass(func(ctx context.Context, t *engine.Task) (bool, error) {
		if !stateOf(t).Rollout.UndeclaredStorage {
			return false, nil
		}
		return h.owner.Undeclare(ctx, t, nil, true)
	})})
	before(stepConfigure, engine.Step{Name: "put-back-interfaces", Run: func(ctx context.Context, t *engine.Task) engine.Result {
		if names := stateOf(t).Rollout.Undeclared; len(names) > 0 {
			return outcome(h.owner.Undeclare(ctx, t, names, false))
		}
		return engine.Skip()
	}})
	before(stepConfigure, h.vacateSteps()...)
	return slices.Concat(
		engine.When(func(t *engine.Task) bool { return pending(t) && t.Phase != phaseWatching }, prepare...),
		engine.When(deploys, engine.Step{Name: "assemble", Run: assemble}, engine.Step{Name: stepDeploy, Run: h.deploy}),
		[]engine.Step{{Name: "cloud-init", Run: h.awaitBoot}, {Name: "service", Run: h.awaitService}},
		engine.When(deploys, h.replaceSteps()...),
	)
}

// update makes the changes that need no installation, and records that the member is as declared.
func (h *applyHandler) update(ctx context.Context, t *engine.Task) engine.Result {
	worked := false
	if !reflect.ValueOf(t.Set).IsZero() {
		_, err := h.owner.Confirm(ctx, t)
		if err == nil {
			worked, err = h.owner.Configure(ctx, t)
		}
		if err != nil {
			return ownership.Outcome(err)
		}
	}
	held := false
	_, err := h.owner.Update(ctx, t.SystemID, func(record *model.MachineRecord) {
		if held = record.Hold.Allocation == t.Allocation; held {
			record.Hold.Member, record.Hold.Deployment = t.Member, stateOf(t).Deployment
		}
		if held && record.Machine.Running() {
			record.Hold.State = model.HoldAllocated // A release that never took has left it otherwise.
		}
	})
	if err == nil && !held {
		return engine.Refuse(api.CodeWrongState, "apply again", "%s is no longer held", t.Summary.Hostname)
	}
	return outcome(worked, err)
}

func (h *applyHandler) removeSteps() []engine.Step {
	return []engine.Step{
		{Name: "remove", Run: func(ctx context.Context, t *engine.Task) engine.Result {
			return h.owner.Release(ctx, t, ownership.ReleaseOptions{Erase: h.owner.ErasingFor(t), Comment: "no longer in the spec of " + t.Allocation})
		}},
		{Name: "put-back", Run: h.owner.Restore},
	}
}

func (h *applyHandler) pin(ctx context.Context, t *engine.Task) engine.Result {
	if err := h.owner.PinAddresses(ctx, t); err != nil {
		return ownership.Outcome(err)
	}
	t.Phase = stateOf(t).Rollout.Then
	return engine.Skip()
}

// reinstall leaves the member as it is if the intent has stopped before its release.
func (h *applyHandler) reinstall(ctx context.Context, t *engine.Task) engine.Result {
	if t.Undoing() {
		record, err := h.fleet.Known(ctx, t.SystemID)
		switch {
		case err != nil:
			return ownership.Outcome(err)
		case !record.Held() || record.Running() || record.Status.Installed() && !record.Hold.Releasing():
			t.Phase = phaseWaiting
			return engine.Skip()
		case !record.Hold.Releasing():
			return engine.Skip()
		}
	}
	return h.owner.Reinstall(ctx, t, ownership.ErasingOf(t.Intent.Request))
}

// reportDown asks for a person if the intent has stopped between a member's release and its deployment.
func (h *applyHandler) reportDown(ctx context.Context, t *engine.Task) engine.Result {
	record := h.store.Machines.Get(t.SystemID)
	if !record.Held() || record.Hold.Allocation != t.Allocation || record.Status != model.StatusAllocated {
		return engine.Skip()
	}
	message := fmt.Sprintf("%s is down, since intent %s stopped before it was deployed; apply again", record.Hostname, t.Intent.ID())
	t.Note("%s", message)
	return outcome(false, h.owner.Attend(ctx, record, api.Attention{Reason: model.ReasonUnconfirmed, Message: message}))
}

// finish records that the member is back at work, and lets other intents have it.
func (h *deployHandler) finish(ctx context.Context, t *engine.Task) engine.Result {
	if t.Phase != phaseWaiting && (t.Member.Replaces != "" || deploymentFor(t).Pending) {
		_, err := h.owner.Update(ctx, t.SystemID, func(record *model.MachineRecord) {
			hold := &record.Hold
			if hold.Member.Replaces = ""; hold.Deployment != nil {
				hold.Deployment = new(*hold.Deployment)
				hold.Deployment.Pending = false
			}
			// The time that it was down on purpose does not count towards its repair.
			hold.Alerts = slices.Clone(hold.Alerts)
			for i := range hold.Alerts {
				hold.Alerts[i].Since = time.Now().UTC()
			}
			if hold.Attention.Reason == model.ReasonUnconfirmed {
				hold.Attention = api.Attention{}
			}
		})
		if err != nil {
			return ownership.Outcome(err)
		}
	}
	if t.Phase == phaseDeployed {
		t.Phase = phaseFinished
	}
	if t.Token == "" {
		t.Unlock(t.Locks...)
	}
	return engine.Skip()
}

// allAdded reports whether every new member of an apply is running, so that a later failure gives none back.
func allAdded(t *engine.Task) bool {
	return !slices.ContainsFunc(append(t.Siblings(), &t.Task), func(task *model.Task) bool {
		return task.Token != "" && (task.Error != nil || task.Phase != phaseFinished && task.Phase != phaseFound)
	})
}

func (h *deployHandler) settleMembers(ctx context.Context, c *engine.Claim) engine.Result {
	if replaces(c.Intent) {
		blameImage(c)
	}
	if err := h.allocations.SettleMembers(ctx, c); err != nil {
		return ownership.Outcome(err)
	}
	// A reopened refill can stop only a machine that still waits, since a handover changes the mark.
	if c.Intent.Trigger != model.TriggerRefill && slices.ContainsFunc(c.Tasks, func(task model.Task) bool { return task.Action != api.ActionKeep }) {
		return h.allocations.SettleStamped(ctx, c)
	}
	return h.allocations.Settle(ctx, c)
}
