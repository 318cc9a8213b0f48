package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

func tooLarge() *api.Error {
	return model.Hinted(api.CodeInvalid, "split it into smaller intents", "the intent is too large to record")
}

func storeFault(err error) Result {
	if errors.Is(err, store.ErrTooLarge) {
		return Fail(tooLarge())
	}
	if known, ok := errors.AsType[*api.Error](err); ok {
		return Fail(known)
	}
	return Retry(err, 0)
}

// advance moves an intent on when its tasks have.
func (e *Engine) advance(ctx context.Context, id string) (again time.Time) {
	intent := e.store.Intents.Get(id)
	if intent == nil || !intent.Open() {
		e.forget(id)
		return time.Time{}
	}
	if intent.Phase == model.PhaseClaim {
		return e.claim(ctx, id)
	}

	handler := e.handlers[intent.Request.Kind]
	over, fatal := true, false
	var failed []*model.Task
	for _, task := range e.store.TasksOf(intent) {
		over = over && task.Done() && task.Undoing() == intent.Undoing()
		if task.Error != nil {
			failed = append(failed, task)
			fatal = fatal || e.fatal(ctx, intent, task)
		}
	}
	switch {
	case intent.Phase == model.PhaseSettle && over:
		return e.settle(ctx, intent, handler, failed)
	case intent.Phase == model.PhaseSettle:
	case len(failed) > 0 && (over || fatal):
		e.fail(ctx, id, failed[0].Error)
	case over:
		e.check(ctx, id, e.decide(ctx, id, api.StateSucceeded, nil))
	}
	return time.Time{}
}

func (e *Engine) settle(ctx context.Context, intent *model.Intent, handler Handler, failed []*model.Task) time.Time {
	id := intent.ID()
	e.signals.forget(id)
	claim := &Claim{Intent: intent, Error: intent.Error, watch: watch{e, id}}
	for _, task := range e.store.TasksOf(intent) {
		claim.Tasks = append(claim.Tasks, *task)
	}
	if intent.Outcome == api.StateFailed && len(failed) > 0 {
		// The clean-up may have learnt more from MAAS's log.
		claim.Error = failed[0].Error
	}
	if handler.Settle != nil {
		switch result := guard(ctx, e, intent, handler.Settle, claim); result.action {
		case actionWait:
			e.say(ctx, id, result.message)
			return result.again
		case actionRetry:
			e.say(ctx, id, "trying again: "+result.Failure().Message)
			return e.pauses.fault(id).until
		}
	}
	e.end(ctx, claim)
	return time.Time{}
}

// end stores the outcome, with as much about each machine as NATS will take.
func (e *Engine) end(ctx context.Context, claim *Claim) {
	id := claim.Intent.ID()
	result := claim.Intent.Public(e.store.TasksOf(claim.Intent)).Machines
	var err error
	for _, trim := range []func(*api.IntentMachine){func(*api.IntentMachine) {}, dropHistory, dropLists} {
		for i := range result {
			trim(&result[i])
		}
		_, err = e.store.UpdateIntent(ctx, id, func(intent *model.Intent) {
			intent.Phase, intent.EndedAt, intent.Message = model.PhaseEnded, time.Now(), ""
			intent.Error, intent.Result = claim.Error, result
		})
		if !errors.Is(err, store.ErrTooLarge) {
			break
		}
	}
	e.check(ctx, id, err)
}

func dropHistory(machine *api.IntentMachine) {
	machine.Steps, machine.Events, machine.Notes = nil, nil, machine.Notes[:min(len(machine.Notes), 1)]
	if failed := slices.IndexFunc(machine.Results, api.ScriptResult.Failed); failed >= 0 {
		machine.Results = machine.Results[failed : failed+1]
	} else {
		machine.Results = nil
	}
	if machine.Error != nil {
		machine.Error = model.Errorf(machine.Error.Code, "%.200s", machine.Error.Message)
	}
}

func dropLists(machine *api.IntentMachine) {
	machine.Tags, machine.IPAddresses, machine.Policies = []string{}, []string{}, nil
	machine.Results, machine.Notes = nil, []string{"its tags and addresses are left out for lack of room"}
}

func (e *Engine) fail(ctx context.Context, id string, cause *api.Error) {
	e.check(ctx, id, e.decide(ctx, id, api.StateFailed, cause))
}

func (e *Engine) say(ctx context.Context, id, message string) {
	_, err := e.store.UpdateIntent(ctx, id, func(intent *model.Intent) { intent.Message = message })
	e.check(ctx, id, err)
}

// check logs a write that failed. That stops this leader, and the next one goes on from the records.
func (e *Engine) check(ctx context.Context, id string, err error) {
	if err != nil && ctx.Err() == nil {
		e.options.Logger.Error("could not save a record", "intent", id, "error", err)
	}
}

func timedOut(intent *model.Intent, step, waiting string) *api.Error {
	message := "not done within " + api.Duration(intent.Deadline.Sub(intent.StoredAt)).String()
	if step != "" {
		message += ", at step " + step
	}
	if waiting != "" {
		message += ": " + waiting
	}
	return model.Hinted(api.CodeTimeout, "send it again under a new id, with a longer timeout if it needs one", "%s", message)
}
