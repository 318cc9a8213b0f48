package handlers

import (
	"cmp"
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
)

const (
	// powerPoll is the time between looks at a BMC that has been told to switch.
	powerPoll = 3 * time.Second
	// powerPatience is how long it may take. Only then is a call with no answer made again, since a second "on" restarts a server.
	powerPatience = 2 * time.Minute
)

// phaseSwitched is for a power task that has made a call.
const phaseSwitched model.TaskPhase = "switched"

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:   api.KindPower,
			Fields: []string{"machine", "allocation", "state", "force", "approve", "plan_digest"},
			Check: func(r *api.Request) *api.Error {
				return cmp.Or(request.NeedsOneTarget(r), request.NeedsState(r, api.PowerOn, api.PowerOff, api.PowerCycle))
			},
			Selectors: targetSelectors,
		},
		Timeout: func(t config.Timeouts) api.Duration { return t.Power },
		Senders: AnyCaller,
		Urgent:  true,
		New:     func(p Parts) engine.Handler { return newPowerHandler(p).handler() },
	})
}

type powerHandler struct {
	fleet       *fleet.Fleet
	maas        *maas.Client
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
}

func newPowerHandler(p Parts) *powerHandler {
	return &powerHandler{fleet: p.Fleet, maas: p.MAAS, owner: p.Owner, allocations: p.Allocations, targets: p.Targets}
}

func (h *powerHandler) handler() engine.Handler {
	unless := func(not api.Power) func(*engine.Task) bool {
		return func(t *engine.Task) bool { return t.Intent.Request.State != not }
	}
	return engine.Handler{
		Claim: h.claimPower,
		Steps: append(
			engine.When(unless(api.PowerOn), engine.Step{Name: "power-off", Run: h.switchTo(api.PowerOff, h.owner.PowerOff)}),
			engine.When(unless(api.PowerOff), engine.Step{Name: "power-on", Run: h.switchTo(api.PowerOn, h.powerOn)})...),
		Settle: func(ctx context.Context, c *engine.Claim) engine.Result {
			if c.Intent.Outcome == api.StateCancelled || slices.ContainsFunc(c.Tasks, func(task model.Task) bool { return task.Phase == phaseSwitched }) {
				return h.allocations.SettleStamped(ctx, c)
			}
			return h.allocations.Settle(ctx, c)
		},
	}
}

func (h *powerHandler) claimPower(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if result := h.targets.Begin(c); !result.Passed() {
		return result
	}
	records, result := h.targets.All(ctx, c)
	if !result.Passed() {
		return result
	}
	// A refusal must not rest on an old look: the machine may have been unlocked a moment ago. Nor may one come half-way.
	if len(records) > 1 || slices.ContainsFunc(records, func(record *model.MachineRecord) bool { return switchable(record, r.State) != nil }) {
		var err error
		if records, err = h.targets.Reread(ctx, records); err != nil {
			return ownership.Outcome(err)
		}
	}
	var drafts []*planner.Draft
	for _, record := range records {
		if !record.Held() && !r.Force {
			return planner.NotHeld(record)
		}
		if refusal := switchable(record, r.State); refusal != nil {
			return engine.Fail(refusal)
		}
		d := &planner.Draft{Task: planner.TaskFor(record), Record: record, Stops: r.State != api.PowerOn, Steps: []string{"power"}}
		if record.PowerState != string(r.State) {
			d.Changes = []model.Change{{What: "power", Old: record.PowerState, New: string(r.State)}}
		}
		drafts = append(drafts, d)
	}
	if lost := h.allocations.CheckWhole(r.Allocation); lost != nil && len(drafts) > 0 {
		drafts[0].Task.Note("%s", lost.Message)
	}
	return planner.ProposeApproved(c, h.owner.Guards(c.Intent), drafts...)
}

func switchable(record *model.MachineRecord, state api.Power) *api.Error {
	switch {
	case record.Locked:
		return ownership.Locked(record)
	case state != api.PowerOff && (record.Status == model.StatusAllocated || record.Status == model.StatusReady || record.Owner == ""):
		return model.Hinted(api.CodeWrongState, "send a deploy intent", "%s is %s, and MAAS starts such a machine only by deploying it", record.Hostname, record.Status)
	case ownership.Erasing(record):
		return model.Hinted(api.CodeWrongState, "wait for it to end", "%s is erasing its disks", record.Hostname)
	case record.Ephemeral && mayHaveUserData(record) && (state == api.PowerCycle || state == api.PowerOn && record.PowerState != "on"):
		return model.Hinted(api.CodeWrongState, "release it and deploy it again",
			"%s runs an ephemeral deployment, and MAAS would start it without its user data", record.Hostname)
	}
	return nil
}

func mayHaveUserData(record *model.MachineRecord) bool {
	return record.Hold.Deployment == nil || record.Hold.Deployment.UserData != ""
}

func (h *powerHandler) powerOn(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	return h.owner.Send(ctx, t, record.SystemID, func() (*model.Machine, error) { return h.maas.PowerOn(ctx, record.SystemID) })
}

// switchTo asks the BMC first, and makes a power call only if the state differs.
func (h *powerHandler) switchTo(want api.Power, call func(context.Context, *engine.Task, *model.MachineRecord) error) func(context.Context, *engine.Task) engine.Result {
	return func(ctx context.Context, t *engine.Task) engine.Result {
		if time.Now().Before(t.Try.Until) {
			return engine.Wait("waiting for the power to be %s", want).Until(t.Try.Until)
		}
		sent := time.Since(t.Try.SentAt)
		record, err := h.beforeSwitch(ctx, t, sent < powerPatience)
		if err != nil {
			return ownership.Outcome(err)
		}
		state, err := h.maas.QueryPower(ctx, t.SystemID)
		switch {
		case err != nil:
			return ownership.Outcome(err)
		case state == string(want) && record.PowerState == string(want):
			return engine.Done()
		case state == string(want):
			return ownership.Outcome(h.fleet.Read(ctx, t.SystemID))
		case state == "unknown":
			return engine.Refuse(api.CodeUnsupported, "give it a power type that can be queried", "MAAS cannot tell whether %s is on", record.Hostname)
		case sent < powerPatience:
			t.Try.Until = time.Now().Add(max(powerPoll, sent/2))
			return engine.Wait("waiting for the power to be %s", want).Until(t.Try.Until)
		case t.Try.Accepted():
			return engine.Refuse(api.CodeMAASFailed, "check its BMC", "%s is still %s, %s after MAAS was asked", record.Hostname, state, api.Duration(powerPatience))
		}
		seen := *record
		seen.PowerState = state
		if refusal := switchable(&seen, want); refusal != nil {
			return engine.Fail(refusal)
		}
		t.Phase = phaseSwitched
		if err := call(ctx, t, record); err != nil {
			if t.Try.Answer != model.AnswerPending {
				t.Try.SentAt = time.Time{}
			}
			return ownership.Outcome(err)
		}
		t.Try.Until = time.Now().Add(time.Second)
		return engine.Wait("waiting for the power to be %s", want).Until(t.Try.Until)
	}
}

// beforeSwitch returns the task's machine. Unless the step is only watching, MAAS says how it stands now, and whose it is.
func (h *powerHandler) beforeSwitch(ctx context.Context, t *engine.Task, watching bool) (*model.MachineRecord, error) {
	if watching {
		return h.owner.Known(ctx, t.SystemID)
	}
	return h.owner.Current(ctx, t)
}
