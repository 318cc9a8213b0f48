package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

type action int

const (
	actionDone action = iota
	actionSkip
	actionGoto
	actionWait
	actionRetry
	actionFail
)

// Result is a step's answer. A step never sleeps and never reports: the engine does both.
type Result struct {
	action  action
	message string
	step    string
	// again is when a waiting step wants to run even if nothing has signalled.
	again   time.Time
	err     error
	tries   int
	waiting *model.Waiting
}

// Done goes on to the next step.
func Done() Result { return Result{action: actionDone} }

// Skip is Done for a step that had nothing to do, and is left out of the timings.
func Skip() Result { return Result{action: actionSkip} }

// Goto goes on with another step of the same list.
func Goto(step string) Result { return Result{action: actionGoto, step: step} }

// Wait runs the step again when something that it watches signals. The message says what it waits for.
func Wait(format string, args ...any) Result {
	return Result{action: actionWait, message: fmt.Sprintf(format, args...)}
}

// Until makes a Wait end at a time at the latest. A Retry with a time is no fault, and gets no growing pause.
func (r Result) Until(again time.Time) Result {
	r.again = again
	return r
}

// InQueue makes a claim's Wait one for machines. The engine fills in Since.
func (r Result) InQueue(waiting model.Waiting) Result {
	r.waiting = &waiting
	return r
}

// Retry runs the step again after a growing pause. It fails with err at the
// given number of tries, where 0 leaves it to the intent's time-out.
func Retry(err error, tries int) Result { return Result{action: actionRetry, err: err, tries: tries} }

// Fail ends the task, and starts the intent's clean-up.
func Fail(err *api.Error) Result { return Result{action: actionFail, err: err} }

// Refuse is Fail with a new error.
func Refuse(code api.Code, hint, format string, args ...any) Result {
	return Fail(model.Hinted(code, hint, format, args...))
}

// Again asks for another turn at once, because what the step looked at has changed under it.
func Again() Result { return Wait("").Until(time.Now()) }

// Passed reports whether the step is over and went well.
func (r Result) Passed() bool { return r.action == actionDone || r.action == actionSkip }

// Failure returns the error of a Fail or a Retry, or nil. One that has no code is the agent's own, such as its store's.
func (r Result) Failure() *api.Error {
	if r.err == nil {
		return nil
	}
	if known, ok := errors.AsType[*api.Error](r.err); ok {
		return known
	}
	return &api.Error{Code: api.CodeInternal, Message: r.err.Error()}
}

// Message says what a Wait waits for.
func (r Result) Message() string { return r.message }

// pause is how long to leave a step alone after its nth fault in a row.
func pause(faults int) time.Duration { return min(time.Second<<min(faults-1, 6), time.Minute) }

// earliest ignores the zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Retries reports whether the step is to be tried again.
func (r Result) Retries() bool { return r.action == actionRetry }
