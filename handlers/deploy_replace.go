package handlers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
)

const (
	stepQuarantine      = "quarantine"
	defaultReplacements = 2
)

func replaces(intent *model.Intent) bool {
	return intent.Request.OnFailure == api.OnFailureReplace || intent.Request.Kind == api.KindReplace
}

// replaceSteps give the bad machine back first, which frees its name and addresses for the next.
func (h *deployHandler) replaceSteps() []engine.Step {
	return []engine.Step{
		{Name: stepQuarantine, Run: h.quarantine},
		{Name: "release", Run: h.releaseBad},
		{Name: "restore", Run: h.owner.Restore},
		{Name: "replace", Run: func(_ context.Context, t *engine.Task) engine.Result {
			t.Member = planner.Unnamed(t.Member)
			t.Note("replaced: %s", stateOf(t).Failure)
			return startOver(t)
		}},
	}
}

// deploymentFailed saves MAAS's last events, and fails or replaces the machine. Without a reason it takes the log's.
func (h *deployHandler) deploymentFailed(ctx context.Context, t *engine.Task, record *model.MachineRecord, reason string) engine.Result {
	logged, err := h.owner.Explain(ctx, t, t.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	if reason == "" {
		reason = logged
	}
	noteFailure(t, record, reason)
	t.FreeSlot()
	if t.Action != "" && t.Action != api.ActionAdd {
		return engine.Refuse(api.CodeMAASFailed, "the rollout has stopped: apply again to go on, apply the old spec to go back, or replace this member", "%s", stateOf(t).Failure)
	} else if replaces(t.Intent) {
		return engine.Goto(stepQuarantine)
	}
	return engine.Refuse(api.CodeMAASFailed, "MAAS's last events are in the result; on_failure: replace would try another machine", "%s", stateOf(t).Failure)
}

func noteFailure(t *engine.Task, record *model.MachineRecord, reason string) {
	stateOf(t).Failed = model.With(stateOf(t).Failed, record.SystemID)
	stateOf(t).Failure = fmt.Sprintf("%s (%s) failed to deploy: %s", record.Hostname, record.SystemID, reason)
}

func (h *deployHandler) quarantine(ctx context.Context, t *engine.Task) engine.Result {
	if result := h.trustImage(t); !result.Passed() {
		return result
	}
	record, err := h.owner.Confirm(ctx, t)
	if err == nil && record.Quarantine != stateOf(t).Failure {
		_, err = h.owner.Update(ctx, t.SystemID, func(record *model.MachineRecord) {
			record.LastFailure = model.Failure{Image: imageOf(deploymentFor(t)), At: time.Now().UTC()}
		})
	}
	if err == nil {
		err = h.owner.Quarantine(ctx, t, record, stateOf(t).Failure)
	}
	if err != nil {
		return ownership.Outcome(err)
	}
	limit := defaultReplacements
	if given := t.Intent.Request.MaxReplacements; given != nil {
		limit = *given
	}
	if len(stateOf(t).Failed) > limit {
		return engine.Refuse(api.CodeMAASFailed, "MAAS's last events are in the result", "%s; and max_replacements (%d) is used up", stateOf(t).Failure, limit)
	}
	// From here the task keeps the member's place, in the allocation and in its caller's quota.
	if state := stateOf(t); state.Source != sourceChosen {
		state.Source = sourceStandIn
	}
	if t.Token == "" {
		t.Token = newToken()
	}
	t.Phase = phaseReplacing
	return engine.Done()
}

// releaseBad gives a bad machine back. What broke its deployment may break its release too, and an erase can take
// hours, so in both cases it is set aside and the replacement goes ahead.
func (h *deployHandler) releaseBad(ctx context.Context, t *engine.Task) engine.Result {
	result := h.owner.Release(ctx, t, ownership.ReleaseOptions{Comment: "replaced: it failed to deploy"})
	record := h.store.Machines.Get(t.SystemID)
	if result.Passed() || result.Retries() || !record.Held() {
		return result
	}
	why := "it is erasing its disks"
	if failure := result.Failure(); failure != nil && failure.Code == api.CodeMAASFailed {
		why = failure.Message
	} else if failure != nil || !ownership.Erasing(record) || hasFixedAddress(record) {
		return result
	}
	return ownership.Outcome(h.owner.SetAside(ctx, t, why))
}

// hasFixedAddress reports whether a machine has an address that its replacement may need, and that only Ready frees.
func hasFixedAddress(record *model.MachineRecord) bool {
	return slices.ContainsFunc(record.Interfaces, func(nic model.Interface) bool {
		return slices.ContainsFunc(nic.Links, func(link model.Link) bool { return link.Mode == "static" })
	})
}

// diagnoseSteps begin the clean-up of each kind that deploys.
func (h *deployHandler) diagnoseSteps() []engine.Step {
	return []engine.Step{{Name: "explain", Run: h.explain}, {Name: "acquit", Run: h.liftQuarantines}}
}

// explain saves MAAS's last words about a deployment that did not end well, before a release buries them.
func (h *deployHandler) explain(ctx context.Context, t *engine.Task) engine.Result {
	if !started(&t.Task) || t.Phase == phaseFinished || slices.Contains(stateOf(t).Failed, t.SystemID) {
		return engine.Skip()
	}
	record, err := h.fleet.Fresh(ctx, t.SystemID)
	if err != nil || !record.Held() {
		return unlessPassing(err)
	}
	if record.Status == model.StatusDeploying && !givesBack(t) {
		t.Note("MAAS goes on deploying %s, which stays in allocation %s", record.Hostname, t.Allocation)
	}
	late := t.Error != nil && t.Error.Code == api.CodeTimeout
	cutShort := record.Status == model.StatusDeploying && model.Deref(t.Intent.Error).Code == api.CodeTimeout
	if !late && !cutShort && record.Status != model.StatusFailedDeployment {
		return engine.Skip()
	}
	reason, err := h.owner.Explain(ctx, t, t.SystemID)
	switch {
	case err != nil:
		return unlessPassing(err)
	case late:
		t.Error = model.Hinted(t.Error.Code, t.Error.Hint, "%s: %s; MAAS's last message: %s", record.Hostname, t.Error.Message, reason)
	case record.Status == model.StatusFailedDeployment:
		noteFailure(t, record, reason)
		t.Note("%s", stateOf(t).Failure)
	}
	return engine.Done()
}

// unlessPassing skips a step that the rest of a clean-up can do without.
func unlessPassing(err error) engine.Result {
	if result := ownership.Outcome(err); result.Retries() {
		return result
	}
	return engine.Skip()
}
