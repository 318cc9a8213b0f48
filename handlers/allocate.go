package handlers

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	stepChoose    = "choose"
	stepConfigure = "configure"
)

var allocateFields = []string{"match", "count", "members", "allocation", "grow", "spread", "wait", "priority", "borrow", "mark", "adopt", "ttl", "on_release", "set", "protect"}

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:      api.KindAllocate,
			Fields:    allocateFields,
			Check:     checkAllocate,
			Selectors: allocateSelectors,
		},
		Timeout:         func(t config.Timeouts) api.Duration { return t.Allocate },
		Senders:         AnyCaller,
		MakesAllocation: true,
		New:             func(p Parts) engine.Handler { return newAllocateHandler(p).handler() },
	})
}

type allocateHandler struct {
	store       *store.Store
	fleet       *fleet.Fleet
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
	drafter     *planner.Drafter
	chooser     *planner.Chooser
}

func newAllocateHandler(p Parts) *allocateHandler {
	return &allocateHandler{
		store: p.Store, fleet: p.Fleet, owner: p.Owner, allocations: p.Allocations,
		targets: p.Targets, drafter: p.Drafter, chooser: p.Chooser,
	}
}

func (h *allocateHandler) handler() engine.Handler {
	return engine.Handler{
		Claim: func(ctx context.Context, c *engine.Claim) engine.Result {
			if result := h.targets.Begin(c); !result.Passed() {
				return result
			}
			return h.claimNew(ctx, c, c.Intent.Request.Match, func(*planner.Draft) error { return nil })
		},
		Steps:        h.allocateSteps(),
		Undo:         engine.When(took, h.giveBackSteps()...),
		AllOrNothing: func(*model.Intent, *model.Task) bool { return true },
		Settle:       h.allocations.Settle,
	}
}

// allocateSteps lay out storage before the allocate call, since MAAS allows that only while a machine is Ready.
func (h *allocateHandler) allocateSteps() []engine.Step {
	return []engine.Step{
		{Name: stepChoose, Run: h.chooseAnother},
		{Name: ownership.StepErase, Run: h.eraseFirst},
		{Name: "storage", Run: h.orPass(func(ctx context.Context, t *engine.Task) (bool, error) {
			if took(t) {
				record := h.owner.Reserve
				if adopts(t) {
					record = h.owner.Adopt
				}
				if err := record(ctx, t); err != nil {
					return false, err
				}
			}
			return h.owner.LayOut(ctx, t)
		})},
		{Name: ownership.StepAllocate, Run: h.orPass(func(ctx context.Context, t *engine.Task) (bool, error) {
			if mark := t.Intent.Request.Mark; mark != nil && !*mark {
				return false, nil
			}
			return h.owner.Allocate(ctx, t)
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
func (h *allocateHandler) eraseFirst(ctx context.Context, t *engine.Task) engine.Result {
	if !took(t) || t.Undoing() || adopts(t) {
		return engine.Skip()
	}
	result := h.owner.HandOver(ctx, t)
	failure, record := result.Failure(), h.store.Machines.Get(t.SystemID)
	var err error
	switch {
	case failure == nil || result.Retries():
		return result
	case failure.Code == api.CodeMAASFailed && record.Held():
		err = h.owner.SetAside(ctx, t, failure.Message)
	case failure.Code == api.CodeWrongState && record != nil && !record.Held():
		_, err = h.owner.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.EraseOwed = api.Erasing{} }) // Its next taker erases it.
	case record != nil:
		return result
	}
	if err != nil {
		return ownership.Outcome(err)
	}
	t.Unlock(engine.MachineSignal(t.SystemID))
	stateOf(t).Passed = model.With(stateOf(t).Passed, t.SystemID)
	return startOver(t)
}

// giveBackSteps undo an allocation. An adopted machine is left as it was found.
func (h *allocateHandler) giveBackSteps() []engine.Step {
	return []engine.Step{
		{Name: "release", Run: func(ctx context.Context, t *engine.Task) engine.Result {
			if adopts(t) {
				return ownership.Outcome(h.owner.Disown(ctx, t))
			}
			return h.owner.Release(ctx, t, ownership.ReleaseOptions{Comment: "given back: intent " + t.Intent.ID() + " did not succeed", OwnDeployment: started(&t.Task) || t.Warm})
		}},
		{Name: "restore", Run: h.owner.Restore},
	}
}

func newToken() string { return "maas-agent-" + strings.ToLower(rand.Text()) }

// claimNew chooses the machines of an allocate, or of a deploy that allocates first.
func (h *allocateHandler) claimNew(ctx context.Context, c *engine.Claim, match *api.Match, accept func(*planner.Draft) error) engine.Result {
	members, refusal := h.chooser.MembersFor(c, match)
	if refusal == nil {
		refusal = h.chooser.CheckQuota(c.Intent, c.Allocation, len(members))
	}
	if refusal != nil {
		return engine.Fail(refusal)
	}
	if err := h.allocations.CheckTerms(ctx, c); err != nil {
		return ownership.Outcome(err)
	}
	drafts, result := h.choose(ctx, c, planner.Order{Members: members, Adopt: c.Intent.Request.Adopt, Barred: h.drafter.Locked})
	if !result.Passed() {
		return result
	}
	for _, d := range drafts {
		if err := accept(d); err != nil {
			return ownership.Outcome(err)
		}
	}
	c.Commit = func(ctx context.Context) error { return h.allocations.Open(ctx, c.Intent, c.Allocation) }
	return planner.Propose(c, drafts...)
}

// choose drafts a machine for each member of an order, or waits for as long as the intent says.
func (h *allocateHandler) choose(ctx context.Context, c *engine.Claim, o planner.Order) ([]*planner.Draft, engine.Result) {
	r := c.Intent.Request
	o.Intent, o.Allocation, o.Since = c.Intent, c.Allocation, c.Intent.AcceptedAt.Add(c.Intent.Allowance)
	complete := h.fleet.Status().Complete
	if !complete && r.Spread != "" {
		return nil, planner.WaitForFleet(c)
	}
	if refusal := h.chooser.CheckSpread(c.Intent); refusal != nil {
		return nil, engine.Fail(refusal)
	}
	waitEnds := c.Intent.StoredAt.Add(c.Intent.Allowance + time.Duration(r.Wait))
	mayWait := time.Now().Before(waitEnds)
	if !mayWait && r.Wait > 0 {
		o.Since = waitEnds.Add(-time.Second)
	}
	if c.Plan == nil {
		o.ID = c.Intent.ID()
		if h.chooser.Enqueue(c, o); mayWait && h.chooser.StillShort(o) {
			return nil, h.chooser.Waiting(o).Until(waitEnds)
		}
	}

	drafts, result, err := h.chooser.Choose(ctx, o)
	if c.Plan != nil {
		c.Plan.RuledOut = result.RuledOut
	}
	switch {
	case err != nil:
		return nil, planner.NotChosen(err, c.Intent.Message)
	case result.Shortfall == nil:
	case !complete && slices.ContainsFunc(o.Members, func(m model.Member) bool { return !planner.NamesMachine(m.Matches) }):
		return nil, planner.WaitForFleet(c)
	case !mayWait && result.Reason != api.QueueStock:
		result.Shortfall.Message = o.Preface + result.Shortfall.Message
		return nil, engine.Fail(result.Shortfall)
	case c.Plan != nil:
		return nil, engine.Wait("%s%s", o.Preface, planner.WaitingFor(result))
	case !mayWait:
		return nil, h.chooser.Waiting(o) // Stock is giving way, which the intent's timeout bounds.
	default:
		return nil, h.chooser.Waiting(o).Until(waitEnds)
	}

	token, state := newToken(), allocateState{Source: sourceChosen}
	if o.Adopt {
		state.Source = sourceAdopted
	}
	for _, d := range drafts {
		d.Task.Token, d.Task.State, d.Steps = token, engine.Encode(state), plannedSteps(r, d)
		if !o.Adopt && h.owner.HasOthersData(d.Record, h.chooser.PartyOf(o)) {
			d.Steps = slices.Insert(d.Steps, 0, ownership.StepErase)
		}
	}
	return drafts, engine.Done()
}

func plannedSteps(r api.Request, d *planner.Draft) (steps []string) {
	if slices.ContainsFunc(d.Changes, model.Change.NeedsReady) {
		steps = append(steps, "storage")
	}
	if d.WillAllocate {
		steps = append(steps, "allocate")
	}
	if slices.ContainsFunc(d.Changes, func(change model.Change) bool { return !change.NeedsReady() }) {
		steps = append(steps, "configure")
	}
	if r.Kind != api.KindAllocate && d.Record.Status != model.StatusDeployed {
		steps = append(steps, stepDeploy)
	}
	return steps
}

func checkAllocate(r *api.Request) *api.Error {
	switch {
	case r.Count > 0 && r.Members != nil:
		return request.Invalid("count", "each member is one machine", "cannot be given with members")
	case r.Grow && r.Allocation == "":
		return request.Invalid("allocation", "", "is required with grow")
	case r.Count > 1 && namesMachine(r.Match):
		return request.Invalid("count", "name each machine in members", "is %d, but match names one machine", r.Count)
	case !r.Adopt:
		return nil
	case r.Mark != nil && !*r.Mark:
		return request.Invalid("mark", "", "cannot be false with adopt, which takes a machine that is already allocated")
	}
	const unnamed = "adopt needs each machine named by system_id or hostname"
	if len(r.Members) <= 1 && namesMachine(r.Match) {
		return nil
	}
	if r.Members == nil {
		return request.Invalid("match", "", unnamed)
	}
	if i := slices.IndexFunc(r.Members, func(m api.Member) bool { return !namesMachine(m.Match) }); i >= 0 {
		return request.Invalid(fmt.Sprintf("members[%d].match", i), "", unnamed)
	}
	return nil
}

func namesMachine(match *api.Match) bool {
	return match != nil && (match.SystemID != "" || match.Hostname != "")
}

func allocateSelectors(r api.Request) []string {
	if r.Count > 0 {
		return []string{"match"}
	}
	return []string{"match", "members"}
}
