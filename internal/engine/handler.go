package engine

import (
	"context"
	"runtime/debug"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Handler says how one kind of intent is carried out.
type Handler struct {
	// Claim decides which machines the intent works on. It writes nothing, so that a plan can run it too.
	Claim func(context.Context, *Claim) Result
	// Prompt lets the claim skip the queue, in which claims run in order of arrival.
	Prompt bool
	// Alone keeps the claim, with its clock stopped, until the other intents about its allocation have ended.
	// It does not hold for the agent's own.
	Alone bool
	// Steps take each machine to what the intent asks for. Undo follows a failure, a time-out or a cancel.
	Steps, Undo []Step
	// AllOrNothing says whether one machine's failure stops the others.
	AllOrNothing func(intent *model.Intent, failed *model.Task) bool
	// Settle runs once the tasks are over, whatever the outcome. It may improve on the intent's Error.
	Settle func(context.Context, *Claim) Result
}

// Step is one stage of a task. It may run any number of times, so it looks at
// MAAS first, and calls Task.Save before each write.
type Step struct {
	Name string
	Run  func(context.Context, *Task) Result
}

// Claim is an intent's turn to claim or to settle.
type Claim struct {
	Intent *model.Intent
	// Tasks are drafts while claiming, which the engine numbers, locks and stores. In Settle they are the finished tasks.
	Tasks []model.Task
	// Allocation is what the claim has found the intent to be about.
	Allocation string
	// Commit stores what else belongs to the claim, just before the claim counts. It may run again after a crash.
	Commit func(context.Context) error
	// Plan is filled in when it is not nil, and then nothing comes of the claim.
	Plan *api.Plan
	// Error replaces the intent's, when Settle sets it.
	Error *api.Error

	watch
}

// guard turns a handler's panic into a failure. Intents outlive a restart, so one would otherwise stop every agent in turn.
func guard[T any](ctx context.Context, e *Engine, intent *model.Intent, run func(context.Context, T) Result, turn T) (result Result) {
	defer func() {
		if cause := recover(); cause != nil {
			e.logger(intent).Error("panic", "cause", cause, "stack", string(debug.Stack()))
			result = Fail(model.Hinted(api.CodeInternal, "report it, with the panic in the agent's log", "the agent has met a bug of its own"))
		}
	}()
	if e.options.Context != nil {
		ctx = e.options.Context(ctx, intent)
	}
	return run(ctx, turn)
}

// fatal reports whether a task's failure stops the others. It does if the handler panics over it.
func (e *Engine) fatal(ctx context.Context, intent *model.Intent, failed *model.Task) bool {
	allOrNothing := e.handlers[intent.Request.Kind].AllOrNothing
	fatal := allOrNothing != nil
	if fatal {
		guard(ctx, e, intent, func(context.Context, *model.Task) Result { fatal = allOrNothing(intent, failed); return Done() }, failed)
	}
	return fatal
}

// Deadline is when the task times out. A clean-up has time of its own.
func (t *Task) Deadline() time.Time {
	if t.Undoing() {
		return t.Intent.DecidedAt.Add(t.engine.options.CleanUp)
	}
	return t.Intent.Deadline.Add(t.Intent.Allowance + t.Allowance)
}

// When skips the steps for a task that they do not apply to.
func When(applies func(*Task) bool, steps ...Step) []Step {
	steps = slices.Clone(steps)
	for i, step := range steps {
		steps[i].Run = func(ctx context.Context, t *Task) Result {
			if !applies(t) {
				return Skip()
			}
			return step.Run(ctx, t)
		}
	}
	return steps
}
