package handlers

import (
	"context"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	stepQuarantine      = "quarantine"
	defaultReplacements = 2
	// With none deployed, two failures clear the hardware, and three are not worth a fourth machine.
	failuresToAcquit = 2
	failuresToStop   = 3
)

// replaceSteps give the bad machine back first, which frees its name and addresses for the next.
func (h *handlers) replaceSteps() []engine.Step {
	return []engine.Step{
		{Name: stepQuarantine, Run: h.quarantine},
		{Name: "release", Run: func(ctx context.Context, t *engine.Task) engine.Result {
			return h.Release(ctx, t, api.Erasing{}, "replaced: it failed to deploy")
		}},
		{Name: "restore", Run: h.Restore},
		{Name: "replace", Run: func(_ context.Context, t *engine.Task) engine.Result {
			if t.Token == "" {
				t.Token, t.StandsIn = newToken(), true
			}
			t.StandsIn = t.StandsIn || t.Intent.Request.Adopt
			// A member that named its machine takes any other that fits the rest.
			t.Member.Matches = slices.Clone(t.Member.Matches)
			for i := range t.Member.Matches {
				t.Member.Matches[i].SystemID, t.Member.Matches[i].Hostname = "", ""
			}
			t.Note("replaced: %s", t.Failure)
			return startOver(t)
		}},
	}
}

func (h *handlers) deploymentFailed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	reason, err := h.Explain(ctx, t, t.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	return h.failed(t, record, reason)
}

func (h *handlers) failed(t *engine.Task, record *model.MachineRecord, reason string) engine.Result {
	t.FreeSlot()
	t.Failed = model.With(t.Failed, t.SystemID)
	t.Failure = fmt.Sprintf("%s (%s) failed to deploy: %s", record.Hostname, record.SystemID, reason)
	if t.Intent.Request.OnFailure == api.OnFailureReplace {
		return engine.Goto(stepQuarantine)
	}
	return refuse(api.CodeMAASFailed, "MAAS's last events are in the result; on_failure: replace would try another machine", "%s", t.Failure)
}

// tally counts the machines that have failed an intent's deployment, and says whether it has worked on any.
func tally(tasks ...*model.Task) (failures int, worked bool) {
	for _, task := range tasks {
		failures += len(task.Failed)
		worked = worked || task.Deployed && task.Started
	}
	return failures, worked
}

func (h *handlers) quarantine(ctx context.Context, t *engine.Task) engine.Result {
	siblings := t.Siblings()
	if failures, worked := tally(append(siblings, &t.Task)...); failures >= failuresToStop && !worked {
		undecided := slices.ContainsFunc(siblings, func(other *model.Task) bool { return other.Step == stepDeploy && !other.Done })
		if undecided && failures*2 < t.Intent.Tasks {
			return engine.Wait("waiting to see whether the deployment works on any machine")
		}
		return refuse(api.CodeMAASFailed, "", "%s", t.Failure)
	}
	record, err := h.Confirm(ctx, t)
	if err == nil && !record.Quarantined() {
		err = h.Send(ctx, t, t.SystemID, func() (*model.Machine, error) { return nil, h.MAAS.Tag(ctx, t.SystemID, model.QuarantineTag) })
	}
	if err == nil {
		_, err = h.Store.UpdateMachine(ctx, t.SystemID, func(record *model.MachineRecord) string {
			if record.Quarantine == t.Failure {
				return ""
			}
			record.Quarantine, record.Tags = t.Failure, slices.Sorted(slices.Values(model.With(record.Tags, model.QuarantineTag)))
			return "quarantined"
		})
	}
	if err != nil {
		return hold.Outcome(err)
	}
	limit := defaultReplacements
	if given := t.Intent.Request.MaxReplacements; given != nil {
		limit = *given
	}
	if len(t.Failed) > limit {
		return refuse(api.CodeMAASFailed, "", "%s; and max_replacements (%d) is used up", t.Failure, limit)
	}
	return engine.Done()
}

// explain saves MAAS's last words about a deployment that timed out, before a release buries them.
func (h *handlers) explain(ctx context.Context, t *engine.Task) engine.Result {
	if !t.Started || t.SystemID == "" || t.Error == nil || t.Error.Code != api.CodeTimeout {
		return engine.Skip()
	}
	reason, err := h.Explain(ctx, t, t.SystemID)
	if result := hold.Outcome(err); result.Retries() {
		return result
	} else if err == nil {
		t.Error = model.Hinted(t.Error.Code, t.Error.Hint, "%s: %s; MAAS's last message: %s", t.Summary.Hostname, t.Error.Message, reason)
	}
	return engine.Done()
}

// acquit lifts this intent's quarantines when the image is the likelier cause.
func (h *handlers) acquit(ctx context.Context, t *engine.Task) engine.Result {
	if t.Intent.Request.OnFailure != api.OnFailureReplace || len(t.Failed) == 0 {
		return engine.Skip()
	}
	siblings := t.Siblings()
	if slices.ContainsFunc(siblings, func(other *model.Task) bool { return !other.Undoing }) {
		return engine.Wait("waiting for the other machines to stop")
	}
	if failures, worked := tally(append(siblings, &t.Task)...); worked || failures < failuresToAcquit {
		return engine.Skip()
	}
	for _, id := range t.Failed {
		record, err := h.Fleet.Known(ctx, id)
		if err == nil && record != nil && record.Quarantined() {
			if err = h.Send(ctx, t, id, func() (*model.Machine, error) { return nil, h.MAAS.Untag(ctx, id, model.QuarantineTag) }); err == nil {
				err = h.Fleet.Read(ctx, id)
			}
		}
		if err != nil {
			return hold.Outcome(err)
		}
	}
	return engine.Done()
}

func (h *handlers) settleDeploy(ctx context.Context, c *engine.Claim) engine.Result {
	tasks := make([]*model.Task, len(c.Tasks))
	for i := range c.Tasks {
		tasks[i] = &c.Tasks[i]
	}
	if failures, worked := tally(tasks...); c.Error != nil && c.Error.Code != api.CodeTimeout && !worked && failures >= failuresToAcquit {
		c.Error = model.Hinted(api.CodeMAASFailed, "check the image, the series and the user data; this intent leaves no machine quarantined",
			"%d machines failed this deployment and none succeeded, so the image is suspect rather than the hardware: %s", failures, c.Error.Message)
	}
	return h.settle(ctx, c)
}
