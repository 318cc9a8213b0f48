package handlers

import (
	"cmp"
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

// With none deployed, two failures clear the hardware, and three are not worth a fourth machine.
const (
	failuresToAcquit = 2
	failuresToStop   = 3
)

// strikes counts the machines that have failed an intent's deployment, unless it has worked on one.
func strikes(tasks ...*model.Task) (failures int) {
	for _, task := range tasks {
		if task.Deployed && task.Started {
			return 0
		}
		failures += len(task.Failed)
	}
	return failures
}

// trustImage lets a replacing intent spend another machine, unless too many have failed. The deployments
// that are under way then decide, since bad machines tend to fail before good ones finish.
func (h *handlers) trustImage(t *engine.Task) engine.Result {
	// Asking for the siblings has the task woken by each of them, which only a doubt is worth.
	others := slices.DeleteFunc(h.Store.TasksOf(t.Intent), func(other *model.Task) bool { return other.Index == t.Index })
	if !replaces(t.Intent) || strikes(append(others, &t.Task)...) < failuresToStop {
		return engine.Done()
	}
	others = t.Siblings()
	if strikes(append(others, &t.Task)...) < failuresToStop {
		return engine.Done()
	}
	t.FreeSlot()
	failure := t.Failure
	for _, other := range others {
		if other.Step == stepDeploy && other.Started && !other.Done && other.Slot != "" {
			return engine.Wait("waiting to see whether the deployment works on any machine")
		}
		failure = cmp.Or(failure, other.Failure)
	}
	return refuse(api.CodeMAASFailed, "", "%s", failure)
}

// acquit lifts this intent's quarantines when the image is the likelier cause.
func (h *handlers) acquit(ctx context.Context, t *engine.Task) engine.Result {
	if !replaces(t.Intent) || len(t.Failed) == 0 {
		return engine.Skip()
	}
	siblings := t.Siblings()
	if slices.ContainsFunc(siblings, func(other *model.Task) bool { return !other.Undoing }) {
		return engine.Wait("waiting for the other machines to stop")
	}
	if strikes(append(siblings, &t.Task)...) < failuresToAcquit {
		return engine.Skip()
	}
	for _, id := range t.Failed {
		record, err := h.Fleet.Known(ctx, id)
		if err == nil && record != nil && record.Quarantined() {
			if err = h.Send(ctx, t, id, func() (*model.Machine, error) { return nil, h.MAAS.Untag(ctx, id, model.QuarantineTag) }); err == nil {
				err = h.Fleet.Read(ctx, id)
			}
		}
		if hold.Outcome(err).Retries() {
			return hold.Outcome(err)
		} else if err != nil {
			t.Note("the quarantine of %s could not be lifted: %v", id, err)
		}
	}
	return engine.Done()
}

func (h *handlers) settleDeploy(ctx context.Context, c *engine.Claim) engine.Result {
	tasks := make([]*model.Task, len(c.Tasks))
	for i := range c.Tasks {
		tasks[i] = &c.Tasks[i]
	}
	if failures := strikes(tasks...); c.Error != nil && c.Error.Code != api.CodeTimeout && failures >= failuresToAcquit {
		c.Error = model.Hinted(api.CodeMAASFailed, "check the series, the user data and the rack controller; this intent leaves no machine quarantined",
			"%d machines failed this deployment and none succeeded, so the image is suspect rather than the hardware: %s", failures, c.Error.Message)
	}
	return h.settle(ctx, c)
}
