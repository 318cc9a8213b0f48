package handlers

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

// otherServer refuses a machine that one key fits and another contradicts. It judges only what MAAS knows already.
func otherServer(keys fleet.Keys, record *model.MachineRecord) *api.Error {
	differences := keys.Contradictions(record)
	if len(differences) == 0 {
		return nil
	}
	return model.Hinted(api.CodeHardwareMismatch, "correct the key that is wrong; if its hardware has been changed, recommission makes MAAS look again",
		"%s (%s) %s; it was named by %s", record.LastingName(), record.SystemID, strings.Join(differences, "; "), keys)
}

// mismatch says how a Ready machine differs from what the intent says of it, if it does.
func (h *commissionHandler) mismatch(ctx context.Context, intent *model.Intent, record *model.MachineRecord) (model.Mismatch, error) {
	if refusal := otherServer(h.keysOf(ctx, intent), record); refusal != nil {
		return model.MismatchKeys, refusal
	}
	differences, err := scheduler.Mismatch(model.Deref(intent.Request.Expect), scheduler.Candidate{Facts: &record.Machine, Public: record.Public()})
	if err != nil || len(differences) == 0 {
		return "", err
	}
	return model.MismatchExpect, model.Hinted(api.CodeHardwareMismatch,
		"it is quarantined, without its settings, until it passes an expect; once its hardware has been changed, recommission makes MAAS look again",
		"%s (%s) %s", record.LastingName(), record.SystemID, strings.Join(differences, "; "))
}

// checkHardware quarantines a machine that is not as the intent says, and lifts that once it is.
func (h *commissionHandler) checkHardware(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	r := t.Intent.Request
	mismatch, failure := h.mismatch(ctx, t.Intent, record)
	switch {
	// A mistyped key is no reason to take a machine that was Ready out of use.
	case mismatch == model.MismatchExpect, mismatch == model.MismatchKeys && t.Phase != phaseNotCommissioned:
		return cmp.Or(h.quarantineMismatch(ctx, t, record, mismatch, failure), failure)
	case failure != nil || !record.Quarantined():
		return failure
	case record.Mismatch == model.MismatchKeys, record.Mismatch == model.MismatchExpect && r.Expect != nil:
		return h.owner.LiftQuarantine(ctx, t, record)
	case !slices.Contains(model.Deref(r.Set).RemoveTags, model.QuarantineTag):
		t.Note("it stays quarantined until the tag %s is removed", model.QuarantineTag)
	}
	return nil
}

func (h *commissionHandler) quarantineMismatch(ctx context.Context, t *engine.Task, record *model.MachineRecord, mismatch model.Mismatch, failure error) error {
	if record.Quarantined() && record.Mismatch == "" {
		return nil // For another reason, which a later expect must not lift.
	}
	// The cause is stored before the tag, so that a restart knows the tag for its own.
	_, err := h.owner.Update(ctx, t.SystemID, func(record *model.MachineRecord) {
		if record.LastFailure = (model.Failure{}); record.Mismatch != model.MismatchExpect {
			record.Mismatch = mismatch
		}
	})
	if err == nil && !record.Quarantined() {
		err = h.owner.Send(ctx, t, t.SystemID, func() (*model.Machine, error) { return nil, h.maas.Tag(ctx, t.SystemID, model.QuarantineTag) })
	}
	if err != nil {
		return err
	}
	reason := maas.AsAPIError(failure).Message
	_, err = h.store.UpdateMachine(ctx, t.SystemID, func(record *model.MachineRecord) string {
		if record.Quarantine == reason {
			return ""
		}
		record.SetQuarantine(t.Intent, reason)
		return "quarantined"
	})
	return err
}
