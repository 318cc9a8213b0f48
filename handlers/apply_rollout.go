package handlers

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
)

// rolloutState is a task's part in a rollout.
type rolloutState struct {
	// After is how many of the intent's first tasks must have finished, which is the same for a whole batch. Pause then follows.
	After int           `json:"after,omitempty"`
	Pause time.Duration `json:"pause,omitempty"`
	// Then is the phase in which a reinstall begins.
	Then              model.TaskPhase `json:"then,omitempty"`
	Undeclared        []string        `json:"undeclared,omitempty"`
	UndeclaredStorage bool            `json:"undeclared_storage,omitempty"`
}

// awaitTurn keeps a member waiting, with its clock stopped, until the batches before its own are back.
func (h *applyHandler) awaitTurn(_ context.Context, t *engine.Task) engine.Result {
	rollout, ended := stateOf(t).Rollout, time.Time{}
	for index := rollout.After - 1; index >= 0; index-- {
		id := model.TaskID(t.Intent.ID(), index)
		earlier := h.store.Tasks.Get(id)
		if !earlier.Done() {
			t.Watch(engine.TaskSignal(id))
			earlier = h.store.Tasks.Get(id)
		}
		if !earlier.Done() {
			t.Queue()
			return engine.Wait("waiting for its turn")
		}
		if last := len(earlier.Steps) - 1; last >= 0 && earlier.Steps[last].EndedAt.After(ended) {
			ended = earlier.Steps[last].EndedAt
		}
	}
	if rollout.After > 0 && stopped(h.store.TasksOf(t.Intent)) {
		t.FreeSlot()
		return leaveAlone(t)
	}
	if next := ended.Add(rollout.Pause); time.Now().Before(next) {
		t.Queue()
		return engine.Wait("pausing between batches").Until(next)
	}
	t.FreeSlot()
	return engine.Skip()
}

func stopped(tasks []*model.Task) bool {
	return slices.ContainsFunc(tasks, func(task *model.Task) bool { return task.Error != nil })
}

func leaveAlone(t *engine.Task) engine.Result {
	t.Note("left as it is, since the rollout has stopped")
	t.Phase = phaseWaiting
	return engine.Goto(stepFinish)
}

// drain is the last look before a member is wiped.
func (h *applyHandler) drain(ctx context.Context, t *engine.Task) engine.Result {
	siblings := t.Siblings()
	if stopped(siblings) {
		return leaveAlone(t)
	}
	record, err := h.owner.Known(ctx, t.SystemID)
	if err == nil && t.Gate != "" && !h.owner.LooksOurs(record) {
		record, err = h.owner.Confirm(ctx, t)
	}
	if err != nil || !record.Running() {
		return outcome(false, err)
	}
	if refusal := h.checkOthers(t, siblings); refusal != nil {
		return engine.Fail(refusal)
	}
	return h.gate(t, api.GateDrain)
}

// checkOthers stops a rollout that has lost a member of another batch, which would otherwise have more than a batch down.
func (h *applyHandler) checkOthers(t *engine.Task, siblings []*model.Task) *api.Error {
	for _, other := range siblings {
		if other.Action == api.ActionRemove || other.Done() && other.Summary.Status != string(model.StatusDeployed) ||
			!other.Done() && engine.StateOf[allocateState](other).Rollout.After == stateOf(t).Rollout.After {
			continue
		}
		if record := h.store.Machines.Get(other.SystemID); !record.Held() || !record.Running() || !h.owner.OwnedByUs(record) {
			return model.Hinted(api.CodeWrongState, "apply again: that brings it back first",
				"the rollout has stopped before %s, since %s (%s) is no longer running as a member", t.Summary.Hostname, other.Summary.Hostname, other.SystemID)
		}
	}
	return nil
}

func (h *applyHandler) ready(ctx context.Context, t *engine.Task) engine.Result {
	if t.Action == api.ActionAdd {
		return engine.Skip()
	}
	if _, err := h.owner.StillOurs(ctx, t); err != nil {
		return ownership.Outcome(err)
	}
	return h.gate(t, api.GateReady)
}

// gate waits for a resume, if the rollout has that gate.
func (h *applyHandler) gate(t *engine.Task, gate api.Gate) engine.Result {
	if !slices.Contains(model.Deref(t.Intent.Request.Rollout).Gates, gate) {
		return engine.Skip()
	}
	t.Watch(engine.TaskSignal(t.ID()))
	if h.store.Intents.Get(t.Intent.ID()).Resumed[model.GateKey(t.Index, gate)] == "" {
		t.Gate = gate
		return engine.Wait("waiting at the %s gate for a resume", gate)
	}
	// A slow drain must not leave too little time for the installation.
	t.Allowance += time.Since(t.Steps[len(t.Steps)-1].StartedAt)
	return engine.Done()
}

// schedule orders an apply's tasks, and says what each waits for. What wipes nothing comes first, then
// the members that are down, and only then those that are running: the doubtful ones first.
func schedule(r api.Request, differences []*planner.Difference) []*planner.Draft {
	const (
		harmless = iota
		down
		running
		surplus
	)
	stage := func(d *planner.Difference) int {
		switch {
		case d.Task.Action == api.ActionRemove:
			return surplus
		case d.Task.Action != api.ActionReinstall:
			return harmless
		case d.Record.Running():
			return running
		}
		return down
	}
	slices.SortStableFunc(differences, func(a, b *planner.Difference) int {
		if stage(a) != stage(b) || stage(a) == surplus {
			return stage(a) - stage(b)
		}
		if stage(a) == running {
			return cmp.Or(planner.Place{Record: a.Record}.Health()-planner.Place{Record: b.Record}.Health(), a.Task.Member.Index-b.Task.Member.Index)
		}
		return a.Task.Member.Index - b.Task.Member.Index
	})
	rollout := model.Deref(r.Rollout)
	var drafts []*planner.Draft
	var batch rolloutState
	first := 0
	for i, d := range differences {
		if i > 0 && stage(d) != stage(differences[i-1]) {
			first = i
		}
		size := max(rollout.Batch, 1)
		if rollout.Batch == 0 && r.Stock != nil {
			size = len(differences) // They do no work yet.
		}
		switch {
		case stage(d) == harmless:
		case stage(d) == surplus && r.Rollout == nil:
			batch.After = first
		case i == first, i == first+1 && stage(d) != surplus, i-batch.After == size:
			if batch.After = i; i > 0 && stage(differences[i-1]) != harmless {
				batch.Pause = time.Duration(rollout.Pause)
			}
		}
		drafts = append(drafts, withState(r, d, batch))
	}
	return drafts
}

// withState gives a draft its phase, its state and the steps that a plan shows.
func withState(r api.Request, d *planner.Difference, batch rolloutState) *planner.Draft {
	state, task := engine.StateOf[allocateState](&d.Task), &d.Task
	state.Deployment, state.Rollout = &d.Deployment, batch
	gate := func(gate api.Gate, applies bool) []string {
		if applies && slices.Contains(model.Deref(r.Rollout).Gates, gate) {
			return []string{string(gate)}
		}
		return nil
	}
	switch {
	case task.Action == api.ActionRemove:
		task.Phase, d.Steps = phaseWaiting, append(gate(api.GateDrain, d.Record.Running()), "remove", "put-back")
	case task.Action == api.ActionReinstall:
		task.Phase, state.Rollout.Undeclared, state.Rollout.UndeclaredStorage = phaseWaiting, d.Undeclared, d.UndeclaredStorage
		d.Steps = []string{stepConfigure, stepDeploy}
		if d.Record.Status != model.StatusAllocated || d.Record.Hold.Releasing() || d.UndeclaredStorage || slices.ContainsFunc(d.Changes, model.Change.NeedsReady) {
			state.Rollout.Then, d.Steps = phaseResetting, slices.Insert(d.Steps, 0, stepReset, ownership.StepAllocate)
		}
		d.Steps = slices.Concat(gate(api.GateDrain, d.Record.Running()), d.Steps, gate(api.GateReady, true))
	case state.Source == sourceChosen:
	case task.Token != "":
		task.Phase, state.Source, d.Steps = phaseFound, sourceAdopted, []string{"adopt"}
	default:
		if task.Phase = phaseFound; d.Record.Status == model.StatusDeploying {
			task.Phase, d.Deployment.Pending = phaseWatching, true
			task.Note("it is being deployed already")
		}
		if d.Steps = gate(api.GateReady, d.Deployment.Pending); task.Action == api.ActionUpdate {
			d.Steps = slices.Insert(d.Steps, 0, "update")
		}
	}
	task.State = engine.Encode(state)
	return d.Draft
}
