package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// claimPatience is the longest that one claim, waiting for MAAS, holds up the next.
const claimPatience = 250 * time.Millisecond

// claims lets a slow claim be overtaken, and has it look again before it counts.
type claims struct {
	// turn lets one count at a time, and commits is how many have.
	turn    chan struct{}
	commits atomic.Uint64

	mu       sync.Mutex
	underWay []*model.Intent
}

func (c *claims) begin(intent *model.Intent) (end func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.underWay = model.With(c.underWay, intent)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.underWay = model.Without(c.underWay, intent)
	}
}

// Claiming returns the intents whose claims are running now.
func (e *Engine) Claiming() []*model.Intent {
	e.claims.mu.Lock()
	defer e.claims.mu.Unlock()
	return e.claims.underWay
}

type recheckKey struct{}

// Rechecking reports whether a claim has just asked MAAS all that it needed, and now runs again because another
// has overtaken it. Others wait meanwhile, so it must go by the fleet in memory.
func Rechecking(ctx context.Context) bool { return ctx.Value(recheckKey{}) != nil }

// runClaim runs a handler's claim, and commits it if it passes.
func (e *Engine) runClaim(ctx context.Context, intent *model.Intent) Result {
	handler := e.handlers[intent.Request.Kind]
	var claim *Claim
	run := func(ctx context.Context) Result {
		claim = &Claim{Intent: intent, Allocation: intent.Allocation, watch: watch{e, intent.ID()}}
		return guard(ctx, e, intent, handler.Claim, claim)
	}
	defer e.Signal(ClaimSignal(intent.ID()))
	defer e.claims.begin(intent)()
	commits := e.claims.commits.Load()
	result := run(ctx)
	for round := 0; result.Passed() && !handler.Prompt; round++ {
		e.claims.turn <- struct{}{}
		leave := func() { <-e.claims.turn }
		if latest := e.claims.commits.Load(); latest != commits {
			// A look that has to ask MAAS after all gives up its turn, and looks once more.
			slow := time.AfterFunc(claimPatience<<round, leave)
			if commits, result = latest, run(context.WithValue(ctx, recheckKey{}, true)); !slow.Stop() {
				continue
			}
		}
		if result.Passed() {
			result = e.commit(ctx, claim)
			e.claims.commits.Add(1)
		}
		leave()
		return result
	}
	if !result.Passed() {
		return result
	}
	return e.commit(ctx, claim)
}

// Plan runs an intent's claim, and reports what would come of it.
func (e *Engine) Plan(ctx context.Context, intent *model.Intent) api.Plan {
	plan := api.Plan{ID: intent.ID(), Kind: intent.Request.Kind, Allocation: intent.Allocation, Machines: []api.PlannedMachine{}}
	claim := &Claim{Intent: intent, Allocation: intent.Allocation, Plan: &plan, watch: watch{engine: e}}
	result := guard(ctx, e, intent, e.handlers[plan.Kind].Claim, claim)
	plan.Allocation, plan.Error = claim.Allocation, result.Failure()
	if result.action == actionWait {
		plan.Message = api.PlanQueued + result.message
	}
	return plan
}

// claim gives an intent that has no machines yet a turn.
func (e *Engine) claim(ctx context.Context, id string) (again time.Time) {
	intent := e.store.Intents.Get(id)
	if intent == nil || !intent.Open() {
		e.forget(id) // A claim may outlast its intent.
		return time.Time{}
	}
	if intent.Phase != model.PhaseClaim {
		return time.Time{}
	}
	if intent = e.awaitOthers(ctx, intent); intent == nil {
		return time.Time{}
	}
	deadline := e.claimDeadline(intent)
	if !time.Now().Before(deadline) {
		e.fail(ctx, id, timedOut(intent, "", intent.Message))
		return time.Time{}
	}
	if until := e.pauses.get(id).until; time.Now().Before(until) {
		return earliest(until, deadline)
	}

	e.signals.forget(id)
	result := e.runClaim(ctx, intent)
	if ctx.Err() != nil {
		return time.Time{}
	}
	if result.action == actionRetry {
		if pause := e.pauses.fault(id); result.tries == 0 || pause.faults < result.tries {
			e.say(ctx, id, "trying again: "+result.Failure().Message)
			return earliest(pause.until, deadline)
		}
	}
	e.pauses.clear(id)
	switch result.action {
	case actionWait:
		e.noteWait(ctx, id, result)
		return earliest(result.again, deadline)
	case actionRetry, actionFail:
		e.fail(ctx, id, result.Failure())
	}
	return time.Time{}
}

// noteWait stores what a claim waits for. One that has waited for machines keeps its place through other waits.
func (e *Engine) noteWait(ctx context.Context, id string, result Result) {
	_, err := e.store.UpdateIntent(ctx, id, func(intent *model.Intent) {
		if intent.Message = result.message; result.waiting != nil && intent.Phase == model.PhaseClaim {
			result.waiting.Since = cmp.Or(model.Deref(intent.Waiting).Since, time.Now().UTC())
			intent.Waiting = result.waiting
		}
	})
	e.check(ctx, id, err)
}

// awaitOthers returns the intent once it may claim, and nil until then.
func (e *Engine) awaitOthers(ctx context.Context, intent *model.Intent) *model.Intent {
	if !e.handlers[intent.Request.Kind].Alone || intent.Trigger != "" {
		return intent
	}
	ahead := ""
	for _, other := range slices.Backward(e.About(intent.Allocation)) {
		if e.handlers[other.Request.Kind].Prompt || other.Arrival >= intent.Arrival && other.Phase == model.PhaseClaim {
			continue
		}
		watch{e, intent.ID()}.Watch(IntentSignal(other.ID()))
		if latest := e.store.Intents.Get(other.ID()); latest != nil && latest.Open() {
			ahead = other.ID()
			break
		}
	}
	latest, err := e.store.UpdateIntent(ctx, intent.ID(), func(intent *model.Intent) {
		switch {
		case ahead != "":
			intent.QueuedAt, intent.Message = cmp.Or(intent.QueuedAt, time.Now()), "waiting for intent "+ahead
		case !intent.QueuedAt.IsZero():
			intent.Allowance, intent.QueuedAt = intent.Allowance+time.Since(intent.QueuedAt), time.Time{}
		}
	})
	if e.check(ctx, intent.ID(), err); err != nil || ahead != "" || latest.Phase != model.PhaseClaim {
		return nil
	}
	return latest
}

// claimDeadline gives a prompt intent its time from when this leader could act on it, so that a stored renewal counts.
func (e *Engine) claimDeadline(intent *model.Intent) time.Time {
	if !e.handlers[intent.Request.Kind].Prompt {
		return intent.Deadline.Add(intent.Allowance)
	}
	return intent.Deadline.Add(max(intent.AcceptedAt.Sub(intent.StoredAt), e.started.Sub(intent.StoredAt), 0))
}

// commit makes a claim count. The intent's own write comes last, so a crash before it leaves only drafts.
func (e *Engine) commit(ctx context.Context, claim *Claim) Result {
	id := claim.Intent.ID()
	unlock, err := e.store.LockCommit(ctx, id)
	if err != nil {
		return storeFault(err)
	}
	defer unlock()
	if latest := e.store.Intents.Get(id); latest == nil || latest.Phase != model.PhaseClaim {
		return Done() // It was stopped while its claim ran.
	}
	counted := false
	defer func() {
		if !counted {
			e.discard(ctx, claim)
		}
	}()
	for index := range claim.Tasks {
		task := &claim.Tasks[index]
		task.Intent, task.Index = id, index
	}
	for _, task := range claim.Tasks {
		if !e.TryLock(task.ID(), task.Locks...) {
			return Wait("choosing again").Until(time.Now().Add(time.Second))
		}
	}
	for _, task := range claim.Tasks {
		e.summarize(&task)
		if err := e.store.SaveTask(ctx, task); err != nil {
			return storeFault(err)
		}
	}
	if result := guard(ctx, e, claim.Intent, runCommit, claim); !result.Passed() {
		return result
	}
	_, err = e.store.UpdateIntent(ctx, id, func(intent *model.Intent) {
		intent.Phase, intent.Tasks, intent.Message = model.PhaseWork, len(claim.Tasks), ""
		intent.Allocation = claim.Allocation
		// With no tasks its work is done, and a cancel must not say otherwise.
		if intent.StopWaiting(); intent.Tasks == 0 {
			setOutcome(intent, api.StateSucceeded, nil)
		}
	})
	if counted = err == nil; !counted {
		return storeFault(err)
	}
	return Done()
}

func runCommit(ctx context.Context, claim *Claim) Result {
	if claim.Commit != nil {
		if err := claim.Commit(ctx); err != nil {
			return storeFault(err)
		}
	}
	return Done()
}

func (e *Engine) discard(ctx context.Context, claim *Claim) {
	for _, task := range claim.Tasks {
		e.Unlock(task.ID(), task.Locks...)
		// If this fails this leader is done, and the next one drops the draft.
		_ = e.store.Tasks.Forget(ctx, task.ID(), func(*model.Task) bool { return true })
	}
}
