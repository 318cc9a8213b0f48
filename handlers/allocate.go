package handlers

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	stepChoose    = "choose"
	stepConfigure = "configure"
)

func (h *handlers) allocateHandler() engine.Handler {
	return engine.Handler{
		Claim: func(ctx context.Context, c *engine.Claim) engine.Result {
			if result := h.begin(c); !result.Passed() {
				return result
			}
			return h.claimNew(ctx, c, c.Intent.Request.Match)
		},
		Steps:        h.allocateSteps(),
		Undo:         when(took, h.giveBackSteps()...),
		AllOrNothing: func(*model.Intent, *model.Task) bool { return true },
		Settle:       h.settle,
	}
}

// allocateSteps lay out storage before the allocate call, since MAAS allows that only while a machine is Ready.
func (h *handlers) allocateSteps() []engine.Step {
	return []engine.Step{
		{Name: stepChoose, Run: h.chooseAnother},
		{Name: hold.StepErase, Run: h.eraseFirst},
		{Name: "storage", Run: h.orPass(func(ctx context.Context, t *engine.Task) (bool, error) {
			if took(t) {
				record := h.Reserve
				if allocationOf(t).Source == sourceAdopted {
					record = h.Adopt
				}
				if err := record(ctx, t); err != nil {
					return false, err
				}
			}
			return h.LayOut(ctx, t)
		})},
		{Name: hold.StepAllocate, Run: h.orPass(func(ctx context.Context, t *engine.Task) (bool, error) {
			if mark := t.Intent.Request.Mark; mark != nil && !*mark {
				return false, nil
			}
			return h.Allocate(ctx, t)
		})},
		{Name: stepConfigure, Run: h.orPass(func(ctx context.Context, t *engine.Task) (bool, error) {
			worked, err := h.configureUnderFreeName(ctx, t)
			if err == nil && !configured(&t.Task) {
				t.Phase = phaseConfigured
			}
			return worked, err
		})},
	}
}

// eraseFirst moves on to another machine if the chosen one is taken, or cannot be rid of another party's data.
func (h *handlers) eraseFirst(ctx context.Context, t *engine.Task) engine.Result {
	if !took(t) || t.Undoing() || allocationOf(t).Source == sourceAdopted {
		return engine.Skip()
	}
	result := h.HandOver(ctx, t)
	failure, record := result.Failure(), h.Store.Machines.Get(t.SystemID)
	var err error
	switch {
	case failure == nil || result.Retries():
		return result
	case failure.Code == api.CodeMAASFailed && record.Held():
		err = h.SetAside(ctx, t, failure.Message)
	case failure.Code == api.CodeWrongState && record != nil && !record.Held():
		_, err = h.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.EraseOwed = api.Erasing{} }) // Its next taker erases it.
	case record != nil:
		return result
	}
	if err != nil {
		return hold.Outcome(err)
	}
	t.Unlock(engine.MachineSignal(t.SystemID))
	allocationOf(t).Passed = model.With(allocationOf(t).Passed, t.SystemID)
	return startOver(t)
}

// giveBackSteps undo an allocation. An adopted machine is left as it was found.
func (h *handlers) giveBackSteps() []engine.Step {
	return []engine.Step{
		{Name: "release", Run: func(ctx context.Context, t *engine.Task) engine.Result {
			if allocationOf(t).Source == sourceAdopted {
				return hold.Outcome(h.Disown(ctx, t))
			}
			return h.Release(ctx, t, hold.ReleaseOptions{Comment: "given back: intent " + t.Intent.ID() + " did not succeed", OwnDeployment: started(&t.Task)})
		}},
		{Name: "restore", Run: h.Restore},
	}
}

func newToken() string { return "maas-agent-" + strings.ToLower(rand.Text()) }

// claimNew chooses the machines of an allocate, or of a deploy that allocates first.
func (h *handlers) claimNew(ctx context.Context, c *engine.Claim, match *api.Match) engine.Result {
	r := c.Intent.Request
	o := order{intent: c.Intent, allocation: c.Allocation, adopt: r.Adopt, since: c.Intent.AcceptedAt, barred: h.reserved}
	var refusal *api.Error
	if o.members, refusal = h.membersFor(c, match); refusal == nil {
		refusal = h.checkQuota(c.Intent, c.Allocation, len(o.members))
	}
	if refusal != nil {
		return engine.Fail(refusal)
	}
	if err := h.checkTerms(ctx, c); err != nil {
		return hold.Outcome(err)
	}
	complete := h.Fleet.Status().Complete
	if !complete && r.Spread != "" {
		return learning(c)
	}
	waitEnds := c.Intent.StoredAt.Add(time.Duration(r.Wait))
	mayWait := time.Now().Before(waitEnds)
	if !mayWait && r.Wait > 0 {
		o.since = waitEnds.Add(-time.Second)
	}
	if c.Plan == nil {
		o.place = c.Intent.ID()
	}
	if c.Plan == nil && (mayWait || !complete) {
		h.queue(c, o)
		if message, short := h.stillShort(o); short && mayWait {
			return engine.Wait("%s", message).Until(waitEnds)
		}
	}

	drafts, result, err := h.chooseInTurn(ctx, o)
	if c.Plan != nil {
		c.Plan.RuledOut = result.RuledOut
	}
	switch {
	case err != nil:
		return notChosen(err)
	case result.Shortfall == nil:
	case !complete && slices.ContainsFunc(o.members, func(m model.Member) bool { return !named(m.Matches) }):
		return learning(c)
	case !mayWait:
		return engine.Fail(result.Shortfall)
	default:
		return engine.Wait("%s", waitingFor(result.Shortfall)).Until(waitEnds)
	}

	token, state := newToken(), allocateState{Source: sourceChosen}
	if r.Adopt {
		state.Source = sourceAdopted
	}
	for _, d := range drafts {
		if r.Adopt && r.Kind == api.KindDeploy {
			if err := h.checkSame(ctx, c.Intent, d); err != nil {
				return hold.Outcome(err)
			}
		}
		d.task.Token, d.task.State, d.steps = token, engine.Encode(state), plannedSteps(r, d)
		if !r.Adopt && h.HasOthersData(d.record, h.partyOf(o)) {
			d.steps = slices.Insert(d.steps, 0, hold.StepErase)
		}
	}
	c.Commit = func(ctx context.Context) error { return h.openAllocation(ctx, c.Intent, c.Allocation) }
	return propose(c, drafts...)
}

func plannedSteps(r api.Request, d *draft) (steps []string) {
	if slices.ContainsFunc(d.changes, model.Change.NeedsReady) {
		steps = append(steps, "storage")
	}
	if d.willAllocate {
		steps = append(steps, "allocate")
	}
	if slices.ContainsFunc(d.changes, func(change model.Change) bool { return !change.NeedsReady() }) {
		steps = append(steps, "configure")
	}
	if r.Kind == api.KindDeploy && d.record.Status != model.StatusDeployed {
		steps = append(steps, stepDeploy)
	}
	return steps
}
