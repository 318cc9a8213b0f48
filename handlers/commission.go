package handlers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

func (h *handlers) commissionHandler() engine.Handler {
	unknown := func(t *engine.Task) bool { return t.SystemID == "" }
	made := func(t *engine.Task) bool { return placeholderOf(t).Hostname != "" }
	return engine.Handler{
		Claim: h.claimCommission,
		Steps: slices.Concat(
			when(unknown, engine.Step{Name: stepFind, Run: h.findServer}, engine.Step{Name: "create", Run: h.createPlaceholder}),
			when(made, engine.Step{Name: "boot", Run: h.bootPlaceholder}, engine.Step{Name: "remove-placeholder", Run: h.removePlaceholder}),
			[]engine.Step{
				{Name: "commission", Run: h.commission},
				{Name: "verify", Run: h.verify},
				{Name: "configure", Run: h.applySettings},
			},
		),
		Undo: slices.Concat(
			when(made, engine.Step{Name: "remove-placeholder", Run: h.withdrawPlaceholder}),
			when(func(t *engine.Task) bool { return t.SystemID != "" },
				engine.Step{Name: "abort", Run: h.abort}, engine.Step{Name: "revert", Run: h.Revert}, engine.Step{Name: "rename", Run: h.rename}),
		),
		Settle: h.settle,
	}
}

// claimCommission claims only the keys by which the intent names its server.
func (h *handlers) claimCommission(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if result := h.needMAAS(c); !result.Passed() {
		return result
	}
	if err := h.checkPlaces(ctx, deref(r.Set)); err != nil {
		return hold.Outcome(err)
	}
	keys := h.keysOf(ctx, c.Intent)
	if result := h.afterSeekers(c, keys.Locks()); !result.Passed() {
		return result
	}
	d := &draft{task: model.Task{Locks: keys.Locks()}}
	d.task.Summary.PowerAddress = cmp.Or(deref(r.BMC).Address, deref(r.Machine).PowerAddress)
	if plain, _ := model.PlainHTTP(deref(r.BMC)); plain {
		d.task.Note("MAAS will use https for this BMC, since it cannot be given http://")
	}
	if c.Plan != nil {
		if err := h.previewCommission(ctx, c.Intent, keys, d); errors.Is(err, fleet.ErrLearning) {
			return learning(c)
		} else if err != nil {
			return hold.Outcome(err)
		}
	}
	return propose(c, d)
}

// checkPlaces refuses a zone or domain that MAAS lacks before a server is booted for nothing.
func (h *handlers) checkPlaces(ctx context.Context, set api.Set) error {
	var fixed api.Set
	if !strings.Contains(set.Zone, "{{") {
		fixed.Zone = set.Zone
	}
	if !strings.Contains(set.Domain, "{{") {
		fixed.Domain = set.Domain
	}
	_, err := h.Changes(ctx, &model.Machine{}, fixed)
	return err
}

func (h *handlers) previewCommission(ctx context.Context, intent *model.Intent, keys fleet.Keys, d *draft) (err error) {
	r := intent.Request
	if d.record, err = h.Fleet.Find(ctx, keys, intent.AcceptedAt); err != nil {
		return err
	}
	halfWay, err := h.halfWay(ctx, d.record)
	switch {
	case err != nil:
		return err
	case d.record == nil && creatable(r):
		d.steps = []string{"create", "boot", "commission", "configure"}
		d.task.Note("MAAS does not know this server, so it would be booted through a new record")
		return checkCreatable(*r.BMC)
	case d.record == nil && !keys.Awaitable():
		return unknownServer(keys)
	case d.record == nil:
		d.steps = []string{stepFind, "commission", "configure"}
		d.task.Note("MAAS does not know this server, so the intent would wait for it to enlist%s", waitingHint(r, keys))
	case !halfWay && commissionable(d.record) != nil:
		return commissionable(d.record)
	case !halfWay && h.setAside(r, d.record) != nil:
		return h.setAside(r, d.record)
	case !r.Recommission && otherServer(keys, d.record) != nil:
		return otherServer(keys, d.record)
	case d.record.Status != model.StatusReady || r.Recommission:
		d.steps = []string{"commission", "configure"}
		d.task.Note("its settings are worked out once it has been commissioned")
	default:
		if _, err := h.mismatch(ctx, intent, d.record); err != nil {
			return err
		}
		d.steps = []string{"configure"}
		return h.draftReady(ctx, intent, d, h.reserved)
	}
	return nil
}

// commissionable refuses a machine that is in use, since commissioning reboots it and wipes its settings.
func commissionable(record *model.MachineRecord) *api.Error {
	unused := []model.Status{
		model.StatusNew, model.StatusCommissioning, model.StatusTesting, model.StatusReady, model.StatusFailedCommissioning, model.StatusFailedTesting,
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
func (h *handlers) setAside(r api.Request, record *model.MachineRecord) *api.Error {
	switch {
	case record.Status == model.StatusFailedTesting && record.Owner != h.Fleet.Status().User:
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
func (h *handlers) halfWay(ctx context.Context, record *model.MachineRecord) (bool, error) {
	if record == nil || record.Status != model.StatusBroken || record.Held() {
		return false, nil
	}
	events, err := h.MAAS.MachineEvents(ctx, record.SystemID, 200)
	for _, event := range slices.Backward(events) {
		if strings.Contains(strings.ToLower(event.Type), "marking node broken") {
			return strings.HasSuffix(event.Description, whyBroken), nil
		}
	}
	return false, err
}

func (h *handlers) commission(ctx context.Context, t *engine.Task) engine.Result {
	r := t.Intent.Request
	record, err := h.Known(ctx, t.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	noteStart(t, record)
	// An intent need not wait for the log to show what it has done itself.
	halfWay := record.Status == model.StatusBroken && t.Phase != phaseCommissioning && !t.Try.SentAt.IsZero()
	if !halfWay && t.Phase != phaseCommissioning {
		if halfWay, err = h.halfWay(ctx, record); err != nil {
			return hold.Outcome(err)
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
		return whileScriptsRun(t, engine.Wait("waiting for MAAS to finish %s", record.Status))
	case t.Phase == phaseCommissioning && record.Status != model.StatusReady:
		return h.commissioningFailed(ctx, t, record)
	case record.Status == model.StatusReady:
		// A server that enlists by itself runs MAAS's default scripts, without the intent's options.
		wanted := r.Recommission && t.Phase == phaseNotCommissioned || t.Phase != phaseNotCommissioned && r.Options != nil || !t.Try.SentAt.IsZero()
		if t.Phase == phaseCommissioning || !wanted {
			t.FreeSlot()
			return engine.Done()
		}
	case h.setAside(r, record) != nil:
		return engine.Fail(h.setAside(r, record))
	case record.Status != model.StatusNew && t.Intent.Trigger != "":
		return h.commissioningFailed(ctx, t, record)
	}
	if refusal := otherServer(h.keysOf(ctx, t.Intent), record); refusal != nil && !r.Recommission {
		return engine.Fail(refusal)
	}
	if !t.TakeSlot(hold.SlotCommissioning) {
		return h.queuedToCommission()
	}
	if err := h.completeBMC(ctx, t, record); err != nil {
		return hold.Outcome(err)
	}
	return h.startCommissioning(ctx, t, record)
}

// whileScriptsRun keeps the default time-out away from a wait for scripts, which may rightly take days. MAAS
// itself fails a server that stops reporting, or whose script overruns.
func whileScriptsRun(t *engine.Task, wait engine.Result) engine.Result {
	const margin = 15 * time.Minute // for the steps that follow
	if t.Intent.Request.Timeout != 0 {
		return wait
	}
	if left := time.Until(t.Deadline()); left <= margin {
		t.Allowance += 2*margin - left
	}
	return wait.Until(t.Deadline().Add(-margin))
}

func (h *handlers) queuedToCommission() engine.Result {
	return engine.Wait("%d machines are commissioning", h.config.Limits.Commissioning)
}

// noteStart finds out whether a commission call with no clear answer has worked. One that
// could not start also gets a new id, but leaves the machine New, Broken, or Ready with an owner.
func noteStart(t *engine.Task, record *model.MachineRecord) {
	stuck := record.Status == model.StatusNew || record.Status == model.StatusBroken || record.Status == model.StatusReady && record.Owner != ""
	if !t.Try.SentAt.IsZero() && record.CommissioningID != engine.State[commissionState](t).PreviousRun && !stuck {
		t.Phase = phaseCommissioning
	}
}

func (h *handlers) startCommissioning(ctx context.Context, t *engine.Task, seen *model.MachineRecord) engine.Result {
	r, err := h.wholeRequest(ctx, t.Intent)
	if err != nil {
		return hold.Outcome(err)
	}
	record, err := h.Fleet.Fresh(ctx, seen.SystemID)
	if err != nil {
		return hold.Outcome(err)
	} else if record == nil || record.Status != seen.Status || record.CommissioningID != seen.CommissioningID {
		return again()
	}
	engine.State[commissionState](t).PreviousRun = record.CommissioningID
	if record.Status == model.StatusFailedTesting {
		if err := h.Send(ctx, t, record.SystemID, func() (*model.Machine, error) { return h.MAAS.MarkBroken(ctx, record.SystemID, whyBroken) }); err != nil {
			return hold.Outcome(err)
		}
		return again()
	}
	err = h.Send(ctx, t, record.SystemID, func() (*model.Machine, error) { return h.MAAS.Commission(ctx, record.SystemID, deref(r.Options)) })
	if err != nil {
		return hold.Outcome(err)
	}
	t.Phase = phaseCommissioning
	return again()
}

func (h *handlers) commissioningFailed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	reason, err := h.Explain(ctx, t, record.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	return refuse(api.CodeMAASFailed, "MAAS's last events are in the result; mend the cause and send it again under a new id",
		"commissioning left %s (%s) %s: %s", lastingName(record), record.SystemID, record.Status, reason)
}

// abort stops commissioning that the intent began.
func (h *handlers) abort(ctx context.Context, t *engine.Task) engine.Result {
	if t.Phase != phaseCommissioning {
		if halfWay, _ := h.halfWay(ctx, h.Store.Machines.Get(t.SystemID)); halfWay { // A note is not worth another try.
			t.Note("it is left Broken, on its way from Failed testing; the next commission intent goes on from there")
		}
		return engine.Skip()
	}
	record, err := h.Fleet.Fresh(ctx, t.SystemID)
	// After a long stop, it may be another user's commissioning or tests.
	if err != nil || record == nil || !commissioning(record) || !h.Fleet.OwnUser(record.Owner) {
		return outcome(false, err)
	}
	// The default time-out gets here only after an outage.
	if t.Intent.Request.Timeout == 0 && deref(t.Error).Code == api.CodeTimeout {
		t.Note("commissioning goes on, since its scripts are still running")
		return engine.Done()
	}
	if _, err := h.Explain(ctx, t, t.SystemID); err != nil {
		return hold.Outcome(err)
	}
	err = h.Abort(ctx, t, record)
	if err != nil && !maas.IsUnreachable(err) && !maas.IsUncertain(err) && !maas.IsPowerBusy(err) {
		t.Note("commissioning goes on, since MAAS did not abort it: %v", err)
		return engine.Done()
	}
	return hold.Outcome(err)
}
