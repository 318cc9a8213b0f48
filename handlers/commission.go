package handlers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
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

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:   api.KindCommission,
			Fields: []string{"machine", "bmc", "architecture", "boot", "options", "expect", "recommission", "set"},
			Check: func(r *api.Request) *api.Error {
				if r.Machine == nil && !request.Identifies(r.BMC) {
					return request.Invalid("machine", "name the server by mac, serial or bmc_mac, or give bmc.address", "is required unless bmc has an address")
				}
				return nil
			},
		},
		Timeout: func(t config.Timeouts) api.Duration { return t.Commission },
		New:     func(p Parts) engine.Handler { return newCommissionHandler(p).handler() },
	})
}

type commissionHandler struct {
	store       *store.Store
	fleet       *fleet.Fleet
	maas        *maas.Client
	engine      *engine.Engine
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
	drafter     *planner.Drafter
	scripts     scripts
	credentials map[string]config.Credential
	limit       int
	lateWrite   time.Duration
}

func newCommissionHandler(p Parts) *commissionHandler {
	return &commissionHandler{
		store: p.Store, fleet: p.Fleet, maas: p.MAAS, engine: p.Engine, owner: p.Owner, allocations: p.Allocations,
		targets: p.Targets, drafter: p.Drafter, scripts: newScripts(p),
		credentials: p.Config.Credentials, limit: p.Config.Limits.Commissioning, lateWrite: time.Duration(p.Config.MAAS.Timeout),
	}
}

func (h *commissionHandler) handler() engine.Handler {
	unknown := func(t *engine.Task) bool { return t.SystemID == "" }
	made := func(t *engine.Task) bool { return placeholderOf(t).Hostname != "" }
	return engine.Handler{
		Claim: h.claimCommission,
		Steps: slices.Concat(
			engine.When(unknown, engine.Step{Name: stepFind, Run: h.findServer}, engine.Step{Name: "create", Run: h.createPlaceholder}),
			engine.When(made, engine.Step{Name: "boot", Run: h.bootPlaceholder}, engine.Step{Name: "remove-placeholder", Run: h.removePlaceholder}),
			[]engine.Step{
				{Name: "commission", Run: h.commission},
				{Name: "verify", Run: h.verify},
				{Name: "configure", Run: h.applySettings},
			},
		),
		Undo: slices.Concat(
			engine.When(made, engine.Step{Name: "remove-placeholder", Run: h.withdrawPlaceholder}),
			engine.When(func(t *engine.Task) bool { return t.SystemID != "" },
				engine.Step{Name: "abort", Run: h.abort}, engine.Step{Name: "revert", Run: h.owner.Revert}, engine.Step{Name: "rename", Run: h.rename}),
		),
		Settle: h.allocations.Settle,
	}
}

// claimCommission claims only the keys by which the intent names its server.
func (h *commissionHandler) claimCommission(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if result := h.targets.NeedMAAS(c); !result.Passed() {
		return result
	}
	if err := h.checkPlaces(ctx, model.Deref(r.Set)); err != nil {
		return ownership.Outcome(err)
	}
	keys := h.keysOf(ctx, c.Intent)
	if result := h.targets.AfterCommission(ctx, c, keys.Locks()); !result.Passed() {
		return result
	}
	d := &planner.Draft{Task: model.Task{Locks: keys.Locks()}}
	d.Task.Summary.PowerAddress = cmp.Or(model.Deref(r.BMC).Address, model.Deref(r.Machine).PowerAddress)
	if plain, _ := model.PlainHTTP(model.Deref(r.BMC)); plain {
		d.Task.Note("MAAS will use https for this BMC, since it cannot be given http://")
	}
	if c.Plan != nil {
		if err := h.previewCommission(ctx, c.Intent, keys, d); errors.Is(err, fleet.ErrLearning) {
			return planner.WaitForFleet(c)
		} else if err != nil {
			return ownership.Outcome(err)
		}
	}
	return planner.Propose(c, d)
}

// checkPlaces refuses a zone or domain that MAAS lacks before a server is booted for nothing.
func (h *commissionHandler) checkPlaces(ctx context.Context, set api.Set) error {
	var fixed api.Set
	if !strings.Contains(set.Zone, "{{") {
		fixed.Zone = set.Zone
	}
	if !strings.Contains(set.Domain, "{{") {
		fixed.Domain = set.Domain
	}
	_, err := ownership.Changes(ctx, h.fleet, &model.Machine{}, fixed)
	return err
}

func (h *commissionHandler) previewCommission(ctx context.Context, intent *model.Intent, keys fleet.Keys, d *planner.Draft) (err error) {
	r := intent.Request
	if d.Record, err = h.fleet.Find(ctx, keys, intent.AcceptedAt); err != nil {
		return err
	}
	halfWay, err := h.halfWay(ctx, d.Record)
	switch {
	case err != nil:
		return err
	case d.Record == nil && creatable(r):
		d.Steps = []string{"create", "boot", "commission", "configure"}
		d.Task.Note("MAAS does not know this server, so it would be booted through a new record")
		return checkCreatable(*r.BMC)
	case d.Record == nil && !keys.Awaitable():
		return unknownServer(keys)
	case d.Record == nil:
		d.Steps = []string{stepFind, "commission", "configure"}
		d.Task.Note("MAAS does not know this server, so the intent would wait for it to enlist%s", waitingHint(r, keys))
	case !halfWay && commissionable(d.Record) != nil:
		return commissionable(d.Record)
	case !halfWay && h.setAside(r, d.Record) != nil:
		return h.setAside(r, d.Record)
	case !r.Recommission && otherServer(keys, d.Record) != nil:
		return otherServer(keys, d.Record)
	case d.Record.Status != model.StatusReady || r.Recommission:
		d.Steps = []string{"commission", "configure"}
		d.Task.Note("its settings are worked out once it has been commissioned")
	default:
		d.Record = withLabels(*d.Record, intent)
		if _, err := h.mismatch(ctx, intent, d.Record); err != nil {
			return err
		}
		d.Steps = []string{"configure"}
		return h.draftReady(ctx, intent, d, h.drafter.Locked)
	}
	return nil
}

// commissionable refuses a machine that is in use, since commissioning reboots it and wipes its settings.
func commissionable(record *model.MachineRecord) *api.Error {
	unused := []model.Status{
		model.StatusNew, model.StatusCommissioning, model.StatusTesting, model.StatusReady, model.StatusFailedCommissioning, model.StatusFailedTesting,
	}
	if record.Retired() {
		return model.Hinted(api.CodeWrongState, "remove the tag "+model.RetiredTag+" first", "%s (%s) is retired", record.Hostname, record.SystemID)
	}
	if record.Held() {
		return model.Hinted(api.CodeWrongState, "release it first", "%s (%s) is %s in allocation %s", record.Hostname, record.SystemID, record.Status, record.Hold.Allocation)
	}
	// Tests also run on deployed machines, which keep their system when they fail.
	if record.Status == model.StatusFailedTesting && record.Owner != "" && record.DistroSeries != "" {
		return model.Hinted(api.CodeWrongState, "override the failed test in MAAS, and release it first",
			"%s (%s) is %s, and has %s deployed for %s", record.Hostname, record.SystemID, record.Status, record.DistroSeries, record.Owner)
	}
	if slices.Contains(unused, record.Status) || record.Status == model.StatusBroken && record.Owner == "" {
		return nil
	}
	return model.Hinted(api.CodeWrongState, "release it first", "%s (%s) is %s", record.Hostname, record.SystemID, record.Status)
}

// setAside refuses a machine that a person may be dealing with, unless the intent insists.
func (h *commissionHandler) setAside(r api.Request, record *model.MachineRecord) *api.Error {
	switch {
	case record.Status == model.StatusFailedTesting && record.Owner != h.fleet.Status().User:
		return model.Hinted(api.CodeWrongState, "override the failed test in MAAS, then send it with recommission: true",
			"%s (%s) is %s for %s, and MAAS does not commission it from there", record.Hostname, record.SystemID, record.Status, cmp.Or(record.Owner, "nobody"))
	case r.Recommission:
	case record.Status == model.StatusBroken:
		return model.Hinted(api.CodeWrongState, "add recommission: true", "%s (%s) has been marked broken", record.Hostname, record.SystemID)
	}
	return nil
}

// whyBroken is the comment with which the agent takes a machine out of Failed testing, from where MAAS does not
// commission. Overriding the tests instead would offer bad hardware to others meanwhile.
const whyBroken = "failed its tests, and is to be commissioned again by maas-agent"

// halfWay reports whether a machine, which may be nil, is Broken only because an intent has taken it out of Failed testing.
func (h *commissionHandler) halfWay(ctx context.Context, record *model.MachineRecord) (bool, error) {
	if record == nil || record.Status != model.StatusBroken || record.Held() {
		return false, nil
	}
	events, err := h.owner.RecentEvents(ctx, record.SystemID)
	for _, event := range slices.Backward(events) {
		if strings.Contains(strings.ToLower(event.Type), "marking node broken") {
			return strings.HasSuffix(event.Description, whyBroken), nil
		}
	}
	return false, err
}

func (h *commissionHandler) commission(ctx context.Context, t *engine.Task) engine.Result {
	r := t.Intent.Request
	record, err := h.owner.Known(ctx, t.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	noteStart(t, record)
	// An intent need not wait for the log to show what it has done itself.
	halfWay := record.Status == model.StatusBroken && t.Phase != phaseCommissioning && !t.Try.SentAt.IsZero()
	if !halfWay && t.Phase != phaseCommissioning {
		if halfWay, err = h.halfWay(ctx, record); err != nil {
			return ownership.Outcome(err)
		}
	}
	switch {
	case halfWay:
	case commissionable(record) != nil:
		return engine.Fail(commissionable(record))
	case commissioning(record):
		// Tests alone, run on a machine that was Ready, are no commissioning.
		if record.Status == model.StatusCommissioning || record.Unsettled {
			noteObserved(t)
		}
		if record.Owner == "" && record.CPUCount == 0 && t.Phase != phaseCommissioning {
			return engine.Wait("waiting for the server to finish enlisting")
		}
		return awaitScripts(t, record)
	case t.Phase == phaseCommissioning && record.Status != model.StatusReady:
		return h.commissioningFailed(ctx, t, record)
	case record.Status == model.StatusReady:
		// A server that enlists by itself runs MAAS's default scripts, without the intent's options.
		wanted := r.Recommission && t.Phase == phaseNotCommissioned || t.Phase != phaseNotCommissioned && r.Options != nil || !t.Try.SentAt.IsZero()
		if t.Phase == phaseCommissioning || !wanted {
			t.FreeSlot()
			return h.burnInPassed(ctx, t, record)
		}
	case h.setAside(r, record) != nil:
		return engine.Fail(h.setAside(r, record))
	case record.Status != model.StatusNew && t.Intent.Trigger != "":
		return h.commissioningFailed(ctx, t, record)
	}
	if refusal := otherServer(h.keysOf(ctx, t.Intent), record); refusal != nil && !r.Recommission {
		return engine.Fail(refusal)
	}
	if !t.TakeSlot(SlotCommissioning) {
		return h.queuedToCommission()
	}
	if err := h.completeBMC(ctx, t, record); err != nil {
		return ownership.Outcome(err)
	}
	return h.startCommissioning(ctx, t, record)
}

func (h *commissionHandler) queuedToCommission() engine.Result {
	return engine.Wait("%d machines are commissioning", h.limit)
}

// noteStart finds out whether a commission call with no clear answer has worked. One that
// could not start also gets a new id, but leaves the machine New, Broken, or Ready with an owner.
func noteStart(t *engine.Task, record *model.MachineRecord) {
	stuck := record.Status == model.StatusNew || record.Status == model.StatusBroken || record.Status == model.StatusReady && record.Owner != ""
	if !t.Try.SentAt.IsZero() && record.CommissioningID != engine.State[commissionState](t).PreviousRun && !stuck {
		t.Phase = phaseCommissioning
	}
}

func (h *commissionHandler) startCommissioning(ctx context.Context, t *engine.Task, seen *model.MachineRecord) engine.Result {
	r, err := planner.WholeRequest(ctx, h.store, t.Intent)
	if err != nil {
		return ownership.Outcome(err)
	}
	record, err := h.fleet.Fresh(ctx, seen.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	} else if record == nil || record.Status != seen.Status || record.CommissioningID != seen.CommissioningID {
		return engine.Again()
	}
	state := engine.State[commissionState](t)
	state.PreviousRun = record.CommissioningID
	if record.Status == model.StatusFailedTesting {
		if err := h.owner.Send(ctx, t, record.SystemID, func() (*model.Machine, error) { return h.maas.MarkBroken(ctx, record.SystemID, whyBroken) }); err != nil {
			return ownership.Outcome(err)
		}
		return engine.Again()
	}
	earlier := state.Asked
	state.Asked = record.SystemID
	err = h.owner.Send(ctx, t, record.SystemID, func() (*model.Machine, error) { return h.maas.Commission(ctx, record.SystemID, model.Deref(r.Options)) })
	if maas.IsUnsent(err) {
		state.Asked = earlier
	}
	if err != nil {
		return ownership.Outcome(err)
	}
	t.Phase = phaseCommissioning
	return engine.Again()
}

func (h *commissionHandler) commissioningFailed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	// Whoever mends it needs its rack.
	if _, err := h.keepLabels(ctx, t, record); err != nil {
		return ownership.Outcome(err)
	}
	if record.Status == model.StatusFailedTesting && t.Phase == phaseCommissioning {
		return h.testsFailed(ctx, t, record)
	}
	reason, err := h.owner.Explain(ctx, t, record.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	return engine.Refuse(api.CodeMAASFailed, "MAAS's last events are in the result; mend the cause and send it again under a new id",
		"commissioning left %s (%s) %s: %s", record.LastingName(), record.SystemID, record.Status, reason)
}
