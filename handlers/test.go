package handlers

import (
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

// The phases of a test task. It is phaseTestAsked from before the call until MAAS has shown what came of it.
const (
	phaseTestAsked model.TaskPhase = "asked"
	phaseTesting   model.TaskPhase = "testing"
)

type testState struct {
	asFound
	// Run is the id of the machine's results from before the call, and in phaseTesting that of our own.
	Run     int       `json:"run,omitempty"`
	AskedAt time.Time `json:"asked_at,omitzero"`
}

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:      api.KindTest,
			Fields:    []string{"machine", "match", "count", "scripts", "script_parameters", "approve", "force", "wait", "plan_digest"},
			Check:     checkTest,
			Selectors: func(api.Request) []string { return []string{"machine", "match", "count"} },
		},
		Timeout: func(t config.Timeouts) api.Duration { return t.Commission },
		New:     func(p Parts) engine.Handler { return newTestHandler(p).handler() },
	})
}

func checkTest(r *api.Request) *api.Error {
	if r.Machine == nil && r.Match == nil && r.Count == 0 {
		return request.Invalid("machine", "", "test needs machine, or match with count")
	}
	if field := request.FirstGiven(r, "match", "count", "wait"); r.Machine != nil && field != "" {
		return request.Invalid(field, "leave one out", "cannot be given with machine")
	}
	if field := request.FirstGiven(r, "force", "approve"); r.Machine == nil && field != "" {
		return request.Invalid(field, "match takes only free machines", "needs machine")
	}
	return model.CheckTests(r.Scripts, r.ScriptParameters)
}

type testHandler struct {
	store       *store.Store
	fleet       *fleet.Fleet
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
	scripts     scripts
	limit       int
	lateWrite   time.Duration
}

func newTestHandler(p Parts) *testHandler {
	return &testHandler{
		store: p.Store, fleet: p.Fleet, owner: p.Owner, allocations: p.Allocations, targets: p.Targets, scripts: newScripts(p),
		limit: p.Config.Limits.Commissioning, lateWrite: time.Duration(p.Config.MAAS.Timeout),
	}
}

func (h *testHandler) handler() engine.Handler {
	return engine.Handler{
		Claim:  h.claimTest,
		Steps:  []engine.Step{{Name: "start", Run: h.start}, {Name: "test", Run: h.await}},
		Undo:   []engine.Step{{Name: "abort", Run: h.abort}},
		Settle: h.allocations.SettleStamped,
	}
}

func (h *testHandler) claimTest(ctx context.Context, c *engine.Claim) engine.Result {
	if result := h.targets.Begin(c); !result.Passed() {
		return result
	}
	records, result := h.machines(ctx, c)
	if !result.Passed() {
		return result
	}
	var drafts []*planner.Draft
	for _, record := range records {
		if result := h.testable(c.Intent, record); !result.Passed() {
			return result
		}
		d := &planner.Draft{Task: planner.TaskFor(record), Record: record, Stops: true, Steps: []string{"test"}}
		d.Task.State, d.Task.Policies = engine.Encode(testState{asFound: found(record)}), c.Intent.Policies
		drafts = append(drafts, d)
	}
	return planner.ProposeApproved(c, h.owner.Guards(c.Intent), drafts...)
}

func (h *testHandler) machines(ctx context.Context, c *engine.Claim) ([]*model.MachineRecord, engine.Result) {
	switch r := c.Intent.Request; {
	case c.Intent.Trigger == model.TriggerSchedule:
		if record := h.store.Machines.Get(r.Machine.SystemID); record != nil && h.targets.NotIdle(record) == "" {
			return []*model.MachineRecord{record}, engine.Done()
		}
		return nil, engine.Done() // Someone has found a use for it meanwhile.
	case r.Machine == nil:
		return h.targets.Idle(ctx, c)
	}
	record, result := h.targets.Named(ctx, c)
	return []*model.MachineRecord{record}, result
}

// testable refuses a machine that is someone else's, or that a pass would not leave as it was.
func (h *testHandler) testable(intent *model.Intent, record *model.MachineRecord) engine.Result {
	refuse := func(hint, why string) engine.Result {
		return engine.Fail(wrongState(record, why, hint))
	}
	failed := record.Status == model.StatusFailedTesting
	free := record.Status == model.StatusReady || failed && !record.HasSystem() && h.fleet.OwnUser(record.Owner)
	switch {
	case record.Locked:
		return engine.Fail(ownership.Locked(record))
	case record.Retired():
		return refuse("remove the tag "+model.RetiredTag+" first", ", and retired")
	case record.Status == model.StatusNew, record.Status == model.StatusFailedCommissioning:
		return refuse("commission it, with options.testing_scripts", "")
	case !failed && !slices.Contains([]model.Status{model.StatusReady, model.StatusAllocated, model.StatusDeployed, model.StatusBroken}, record.Status):
		return refuse("only a machine that is Ready, Allocated, Deployed, Broken or has failed testing can be tested", "")
	case record.Ephemeral && record.HasSystem():
		return refuse("release it first", " in memory, and a reboot would wipe it")
	case !record.Held() && !free && !intent.Request.Force:
		return planner.NotHeld(record)
	case !record.Held():
	case h.store.Allocations.Get(record.Hold.Allocation).IsStock():
		return refuse("release it first", ", and waits in stock "+record.Hold.Allocation)
	case record.Hold.State != model.HoldAllocated || record.Status != model.StatusAllocated && !record.HasSystem():
		return refuse("release it first", ", and a test would take it out of allocation "+record.Hold.Allocation)
	}
	return engine.Done()
}

// settleAsk finds out whether a call with no clear answer has started the tests. It waits while MAAS may yet act on it.
func (h *testHandler) settleAsk(ctx context.Context, t *engine.Task) engine.Result {
	if t.Phase != phaseTestAsked {
		return engine.Done()
	}
	state := engine.State[testState](t)
	record, err := h.fleet.Fresh(ctx, t.SystemID)
	switch settled := state.AskedAt.Add(h.lateWrite); {
	case err != nil:
		return ownership.Outcome(err)
	case record != nil && record.TestingID != state.Run:
		t.Phase, state.Run = phaseTesting, record.TestingID
	case time.Now().Before(settled):
		return engine.Wait("the call got no answer, and MAAS may yet act on it").Until(settled)
	default:
		t.Phase = ""
	}
	return engine.Done()
}

func (h *testHandler) start(ctx context.Context, t *engine.Task) engine.Result {
	if result := h.settleAsk(ctx, t); !result.Passed() || t.Phase == phaseTesting {
		return result
	}
	if !t.TakeSlot(SlotCommissioning) {
		return engine.Wait("%d machines are commissioning or starting tests", h.limit)
	}
	r, err := planner.WholeRequest(ctx, h.store, t.Intent)
	if err != nil {
		return ownership.Outcome(err)
	}
	record, err := h.asClaimed(ctx, t)
	if err != nil {
		return ownership.Outcome(err)
	}
	if record.Status == model.StatusFailedTesting && record.HasSystem() {
		// A pass returns a machine to where it was, so it goes back to Deployed first.
		return again(h.owner.LeaveFailedTesting(ctx, t, record))
	}
	state := engine.State[testState](t)
	t.Phase, state.Run, state.AskedAt = phaseTestAsked, record.TestingID, time.Now()
	rounds := t.Try.Rounds
	if err := h.owner.Test(ctx, t, record, r); err != nil {
		if t.Try.Rounds == rounds || t.Try.Answer == "" {
			t.Phase = "" // It was not sent, or was refused.
		}
		return ownership.Outcome(err)
	}
	return engine.Again()
}

// asClaimed reads the machine, and refuses one that has found another use since the claim.
func (h *testHandler) asClaimed(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	record, err := h.owner.Current(ctx, t)
	if err != nil {
		return nil, err
	}
	state := engine.State[testState](t)
	overridden := state.From == model.StatusFailedTesting && record.Status == model.StatusDeployed && !t.Try.SentAt.IsZero()
	switch {
	case record.Locked:
		return nil, ownership.Locked(record)
	case record.Owner != state.Owner || record.Status != state.From && !overridden:
		return nil, ownership.Changed(record, state.From)
	}
	return record, nil
}

func underTest(t *engine.Task, record *model.MachineRecord) bool {
	return record != nil && record.Status == model.StatusTesting && record.TestingID == engine.State[testState](t).Run
}

func (h *testHandler) await(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.owner.Known(ctx, t.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	if underTest(t, record) {
		return awaitScripts(t, record)
	}
	t.FreeSlot()
	run := engine.State[testState](t).Run
	if err := h.scripts.read(ctx, t, run); err != nil {
		return ownership.Outcome(err)
	}
	stopped := slices.ContainsFunc(t.Results, func(r api.ScriptResult) bool { return !r.Passed() })
	switch {
	case slices.ContainsFunc(t.Results, api.ScriptResult.Failed), !stopped && record.Status == model.StatusFailedTesting && record.TestingID == run:
		if record.HasSystem() {
			t.Note("its system is still on its disks, but MAAS frees its automatic addresses")
		}
		return h.scripts.failed(ctx, t, record, "it is quarantined; mend it, and test it again under a new id")
	case stopped || len(t.Results) == 0:
		reason, err := h.owner.Explain(ctx, t, t.SystemID)
		if err != nil {
			return ownership.Outcome(err)
		}
		return engine.Refuse(api.CodeMAASFailed, "send it again under a new id", "the tests of %s were stopped before their end: %s", record.Hostname, reason)
	}
	return ownership.Outcome(h.scripts.passed(ctx, t, record))
}

// abort stops tests that the intent began, and waits until the machine is back.
func (h *testHandler) abort(ctx context.Context, t *engine.Task) engine.Result {
	if result := h.settleAsk(ctx, t); !result.Passed() {
		return result
	}
	if t.Phase != phaseTesting {
		return engine.Skip()
	}
	record, err := h.fleet.Fresh(ctx, t.SystemID)
	sent := !t.Try.SentAt.IsZero()
	switch patience := t.Try.SentAt.Add(powerPatience); {
	case err != nil:
		return ownership.Outcome(err)
	case !underTest(t, record):
		if sent && record != nil && record.Status == model.StatusDeployed {
			t.Note("aborting has switched it off; a power intent starts it again")
		}
		return outcome(sent, nil)
	case t.Intent.Request.Timeout == 0 && model.Deref(t.Error).Code == api.CodeTimeout:
		t.Note("its tests go on") // The default time-out gets here only after an outage.
		return engine.Done()
	case t.Try.Answer != "" && time.Now().Before(patience):
		return engine.Wait("waiting for MAAS to abort the tests").Until(patience)
	case t.Try.Accepted():
		t.Note("its tests go on, since MAAS has not managed to switch it off")
		return engine.Done()
	}
	if err = h.owner.Abort(ctx, t, record); err == nil || maas.IsConflict(err) && t.Try.Rounds < 3 {
		return engine.Again()
	}
	return ownership.Outcome(err)
}
