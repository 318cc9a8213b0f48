package engine

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

// work gives a task a turn: it runs steps until one has to wait.
func (e *Engine) work(ctx context.Context, id string) (again time.Time) {
	e.signals.forget(id)
	stored := e.store.Tasks.Get(id)
	if stored == nil {
		return time.Time{}
	}
	intent := e.store.Intents.Get(stored.Intent)
	if intent == nil || !intent.Open() || stored.Done() && stored.Undoing() == intent.Undoing() {
		return time.Time{}
	}
	t := &Task{Task: *stored, Intent: intent, watch: watch{e, id}}
	ctx, t.slowest = store.Timed(context.WithValue(ctx, taskKey{}, t))
	steps := e.handlers[intent.Request.Kind].Steps
	if intent.Undoing() {
		steps = e.handlers[intent.Request.Kind].Undo
	}
	if t.Undoing() != intent.Undoing() {
		t.endStep(true)
		t.Status, t.Step = model.TaskUndoing, ""
		e.pauses.clear(id)
	}
	if until := e.pauses.get(id).until; time.Now().Before(until) {
		return until
	}
	gate := e.options.Gate(t)
	if gate.action == actionWait {
		return gate.again
	}

	again = t.run(ctx, steps, gate)
	if ctx.Err() != nil {
		return time.Time{}
	}
	// A failure that ends the intent keeps its slot for the clean-up, since its machine may still be at work.
	cleansUp := t.Error != nil && !t.Undoing() && e.fatal(ctx, intent, t.Snapshot())
	if t.Done() && !cleansUp || t.Queued() && !t.asked {
		t.FreeSlot()
	}
	err := t.Checkpoint(ctx)
	if errors.Is(err, store.ErrTooLarge) {
		err = t.giveUp(ctx)
	}
	if err != nil {
		e.check(ctx, intent.ID(), err)
		return e.pauses.fault(id).until
	}
	for name, slots := range e.limits {
		if name != t.Slot {
			slots.leave(t.turn())
		}
	}
	if t.Status != stored.Status || !bytes.Equal(t.State, stored.State) {
		e.Signal(tasksSignal(intent.ID()))
	}
	if t.Done() {
		e.forget(id)
		e.intents.Add(intent.ID(), intent.Arrival)
		e.Signal(TaskSignal(id))
	}
	return again
}

// giveUp ends a task that has outgrown its record, as it was last stored.
func (t *Task) giveUp(ctx context.Context) error {
	turn := t.Task
	t.Task = *t.engine.store.Tasks.Get(t.id)
	t.Locks, t.Status, t.Step, t.Set, t.state = turn.Locks, turn.Status, turn.Step, api.Set{}, nil
	t.fail(tooLarge())
	t.endStep(true)
	t.FreeSlot()
	t.Finish()
	return t.Checkpoint(ctx)
}

func (t *Task) run(ctx context.Context, steps []Step, gate Result) (again time.Time) {
	find := func(name string) int {
		return slices.IndexFunc(steps, func(step Step) bool { return step.Name == name })
	}
	for at := max(find(t.Step), 0); at < len(steps); {
		t.beginStep(steps[at].Name)
		if t.SystemID != "" {
			t.Watch(MachineSignal(t.SystemID))
		}
		result := gate
		if gate.Passed() {
			result = guard(ctx, t.engine, t.Intent, steps[at].Run, t)
		}
		if ctx.Err() != nil || errors.Is(result.err, errStopped) {
			return time.Time{}
		}
		switch result = t.bound(result); result.action {
		case actionWait:
			t.Message = result.message
			if t.Queued() {
				return result.again
			}
			return earliest(result.again, t.Deadline())
		case actionRetry:
			t.Message = "trying again: " + result.Failure().Message
			pause := t.engine.pauses.fault(t.id)
			if result.tries > 0 || pause.faults == 1 {
				t.engine.logger(t.Intent).Warn("step will be tried again", "machine", t.SystemID, "step", t.Step, "error", result.err)
			}
			return pause.until
		case actionFail:
			t.fail(result.Failure())
			at = len(steps)
		case actionGoto:
			at = find(result.step)
		default:
			at++
		}
		t.endStep(result.action != actionSkip)
		t.engine.pauses.clear(t.id)
	}
	t.Finish()
	return time.Time{}
}

// bound turns a wait or a retry that has gone on too long into a failure.
func (t *Task) bound(result Result) Result {
	// As a wait, it would time out a clean-up that an outage has made late.
	if result.action == actionRetry && !result.again.IsZero() && (!t.Undoing() || !t.overdue()) {
		result = Wait("%s", result.Failure().Message).Until(result.again)
	}
	if result.action == actionRetry && result.tries > 0 {
		if t.Try.Faults++; t.Try.Faults >= result.tries {
			return Fail(result.Failure())
		}
	}
	switch {
	case !t.overdue():
	case result.action == actionWait:
		return Fail(timedOut(t.Intent, t.Step, result.message))
	case result.action == actionRetry && !t.Undoing(): // A clean-up outlasts any outage.
		return Fail(timedOut(t.Intent, t.Step, result.Failure().Message))
	}
	return result
}

func (t *Task) fail(cause *api.Error) {
	t.engine.logger(t.Intent).Warn("step failed", "machine", t.SystemID, "step", t.Step, "code", cause.Code, "error", cause.Message)
	if t.Undoing() {
		t.Note("the clean-up stopped at step %s: %s", t.Step, cause.Message)
		return
	}
	t.Error, t.FailedStep = cause, t.Step
}

func (t *Task) beginStep(name string) {
	if last := len(t.Steps) - 1; t.Step == name && last >= 0 && t.Steps[last].EndedAt.IsZero() {
		return
	}
	t.Step = name
	t.Steps = append(slices.Clip(t.Steps), api.Step{Name: name, StartedAt: time.Now().UTC().Truncate(time.Millisecond)})
}

func (t *Task) endStep(worked bool) {
	t.Try, t.Gate, t.Message = model.Try{}, "", ""
	last := len(t.Steps) - 1
	if last < 0 || !t.Steps[last].EndedAt.IsZero() {
		return
	}
	step := t.Steps[last]
	if t.Steps = t.Steps[:last:last]; !worked {
		return
	}
	step.EndedAt = time.Now().UTC().Truncate(time.Millisecond)
	t.Steps = append(t.Steps, step)
	took := step.EndedAt.Sub(step.StartedAt)
	t.engine.options.Meter.StepEnded(string(t.Intent.Request.Kind), step.Name, took)
	t.engine.logger(t.Intent).Info("step ended", "machine", t.SystemID, "step", step.Name, "took", took.String())
}
