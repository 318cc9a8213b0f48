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

const stepFind = "find"

func (h *handlers) commissionHandler() engine.Handler {
	unknown := func(t *engine.Task) bool { return t.SystemID == "" }
	made := func(t *engine.Task) bool { return t.Placeholder.Hostname != "" }
	return engine.Handler{
		Claim: h.claimCommission,
		Steps: slices.Concat(
			[]engine.Step{{Name: stepFind, Run: h.findServer}},
			when(unknown, engine.Step{Name: "create", Run: h.createPlaceholder}),
			when(made, engine.Step{Name: "boot", Run: h.bootPlaceholder}, engine.Step{Name: "remove-placeholder", Run: h.removePlaceholder}),
			[]engine.Step{
				{Name: "commission", Run: h.commission},
				{Name: "verify", Run: h.verify},
				{Name: "configure", Run: func(ctx context.Context, t *engine.Task) engine.Result { return outcome(h.Configure(ctx, t)) }},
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

// claimCommission claims nothing yet: which machine is meant may be known only when its server has enlisted.
func (h *handlers) claimCommission(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if result := h.needMAAS(c); !result.Passed() {
		return result
	}
	if err := h.checkPlaces(ctx, deref(r.Set)); err != nil {
		return hold.Outcome(err)
	}
	d := &draft{}
	d.task.Summary.PowerAddress = cmp.Or(deref(r.BMC).Address, deref(r.Machine).PowerAddress)
	if c.Plan != nil {
		if err := h.previewCommission(ctx, c.Intent, d); err != nil {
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

func (h *handlers) previewCommission(ctx context.Context, intent *model.Intent, d *draft) (err error) {
	r := intent.Request
	if d.record, err = h.Fleet.Find(ctx, h.Fleet.KeysOf(ctx, r.Machine, r.BMC), intent.AcceptedAt); err != nil {
		return err
	}
	switch {
	case d.record == nil && creatable(r):
		d.steps = []string{"create", "boot", "commission", "configure"}
		d.task.Note("MAAS does not know this server, so it would be booted through a new record")
	case d.record == nil:
		d.steps = []string{stepFind, "commission", "configure"}
		d.task.Note("MAAS does not know this server, so the intent would wait for it to enlist")
	case commissionable(d.record) != nil:
		return commissionable(d.record)
	case d.record.Status != model.StatusReady || r.Recommission:
		d.steps = []string{"commission", "configure"}
		d.task.Note("its settings are worked out once it has been commissioned")
	default:
		d.steps = []string{"configure"}
		return h.draftReady(ctx, intent, d, h.reserved, false)
	}
	return nil
}

func (h *handlers) findServer(ctx context.Context, t *engine.Task) engine.Result {
	if t.SystemID != "" {
		return engine.Done()
	}
	r := t.Intent.Request
	keys := h.Fleet.KeysOf(ctx, r.Machine, r.BMC)
	if !t.Lock(keys.Locks()...) {
		return engine.Wait("another intent is commissioning this server")
	}
	t.Watch(keys.Signals()...)
	record, err := h.Fleet.Match(keys, "")
	if t.Try.Rounds == 0 {
		record, err = h.Fleet.Find(ctx, keys, t.Intent.AcceptedAt)
	}
	if errors.Is(err, fleet.ErrLearning) {
		return learning(t).Until(time.Now().Add(time.Minute))
	} else if err != nil {
		return hold.Outcome(err)
	}
	t.Try.Rounds = 1
	switch ref := deref(r.Machine); {
	case record != nil:
		return h.bind(ctx, t, record)
	case creatable(r):
		return engine.Done()
	case deref(r.BMC).Address == "" && ref == (api.MachineRef{SystemID: ref.SystemID, Hostname: ref.Hostname}):
		return refuse(api.CodeNotFound, "for a server that MAAS does not know yet, give its bmc, mac or serial", "MAAS has no machine with %s", keys)
	}
	return engine.Wait("waiting for a server with %s to enlist", keys)
}

// bind makes a machine the task's own.
func (h *handlers) bind(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	if refusal := commissionable(record); refusal != nil {
		t.Summary = record.Summary()
		return engine.Fail(refusal)
	}
	if !t.Lock(engine.MachineSignal(record.SystemID)) {
		return engine.Wait("another intent is at work on %s", record.Hostname)
	}
	t.SystemID = record.SystemID
	t.Watch(engine.MachineSignal(t.SystemID))
	_, err := h.Update(ctx, t.SystemID, func(record *model.MachineRecord) { record.Expected = true })
	return hold.Outcome(err)
}

// commissionable refuses a machine that is in use, since commissioning reboots it and wipes its settings.
func commissionable(record *model.MachineRecord) *api.Error {
	unused := []model.Status{
		model.StatusNew, model.StatusCommissioning, model.StatusTesting, model.StatusReady, model.StatusFailedCommissioning, model.StatusFailedTesting,
	}
	if record.Held() {
		return model.Hinted(api.CodeWrongState, "release it first", "%s (%s) is %s in allocation %s", record.Hostname, record.SystemID, record.Status, record.Hold.Allocation)
	}
	if slices.Contains(unused, record.Status) || record.Status == model.StatusBroken && record.Owner == "" {
		return nil
	}
	return model.Hinted(api.CodeWrongState, "release it first", "%s (%s) is %s", record.Hostname, record.SystemID, record.Status)
}

func (h *handlers) commission(ctx context.Context, t *engine.Task) engine.Result {
	r := t.Intent.Request
	record, err := h.Known(ctx, t.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	noteStart(t, record)
	switch {
	case commissionable(record) != nil:
		return engine.Fail(commissionable(record))
	case commissioning(record):
		t.Commissioned = true
		return engine.Wait("MAAS reports %s", record.Status)
	case t.Started && record.Status != model.StatusReady:
		return h.commissioningFailed(ctx, t, record)
	case record.Status == model.StatusReady:
		// A server that enlists by itself runs MAAS's default scripts, without the intent's options.
		wanted := r.Recommission && !t.Commissioned || t.Commissioned && r.Options != nil || !t.Try.SentAt.IsZero()
		if t.Started || !wanted {
			t.FreeSlot()
			return engine.Done()
		}
	case record.Status == model.StatusBroken && !r.Recommission:
		return refuse(api.CodeWrongState, "add recommission: true", "%s has been marked broken", record.Hostname)
	case record.Status != model.StatusNew && t.Intent.Trigger != "":
		return h.commissioningFailed(ctx, t, record)
	}
	if !t.TakeSlot(hold.SlotCommissioning) {
		return h.queuedToCommission()
	}
	if err := h.completeBMC(ctx, t, record); err != nil {
		return hold.Outcome(err)
	}
	return h.startCommissioning(ctx, t, record)
}

func (h *handlers) queuedToCommission() engine.Result {
	return engine.Wait("%d machines are commissioning", h.config.Limits.Commissioning)
}

// noteStart finds out whether a commission call with no clear answer has worked. One that
// could not start also gets a new id, but leaves the machine New, or Ready with an owner.
func noteStart(t *engine.Task, record *model.MachineRecord) {
	stuck := record.Status == model.StatusNew || record.Status == model.StatusReady && record.Owner != ""
	if !t.Try.SentAt.IsZero() && record.CommissioningID != t.Try.Before && !stuck {
		t.Started, t.Commissioned = true, true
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
	t.Try.Before = record.CommissioningID
	err = h.Send(ctx, t, record.SystemID, func() (*model.Machine, error) { return h.MAAS.Commission(ctx, record.SystemID, deref(r.Options)) })
	if err != nil {
		return hold.Outcome(err)
	}
	t.Started, t.Commissioned = true, true
	return again()
}

func (h *handlers) commissioningFailed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	reason, err := h.Explain(ctx, t, record.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	return refuse(api.CodeMAASFailed, "MAAS's last events are in the result; mend the cause and send it again under a new id",
		"commissioning left %s (%s) %s: %s", record.Hostname, record.SystemID, record.Status, reason)
}

// abort stops commissioning that the intent began.
func (h *handlers) abort(ctx context.Context, t *engine.Task) engine.Result {
	if !t.Started {
		return engine.Skip()
	}
	record, err := h.Fleet.Fresh(ctx, t.SystemID)
	if err != nil || record == nil || !commissioning(record) {
		return outcome(false, err)
	}
	if _, err := h.Explain(ctx, t, t.SystemID); err != nil {
		return hold.Outcome(err)
	}
	err = h.Send(ctx, t, t.SystemID, func() (*model.Machine, error) { return h.MAAS.Abort(ctx, t.SystemID) })
	if err != nil && !maas.IsUnreachable(err) && !maas.IsUncertain(err) {
		t.Note("commissioning goes on, since MAAS did not abort it: %v", err)
		return engine.Done()
	}
	return hold.Outcome(err)
}
