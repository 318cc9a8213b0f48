package handlers

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
)

// With none deployed, two failures clear the hardware, and three are not worth a fourth machine.
const (
	failuresToBlameImage = 2
	failuresToStop       = 3
	// imageMemory is how long the failures of separate intents count together.
	imageMemory = 6 * time.Hour
)

func imageOf(deployment model.Deployment) string {
	return strings.ToLower(deployment.Series) + " " + deployment.Kernel
}

// failureCount counts the machines that have failed an intent's deployment, unless it has worked on one.
func failureCount(tasks ...*model.Task) (failures int) {
	for _, task := range tasks {
		if succeeded(task) {
			return 0
		}
		failures += len(engine.StateOf[allocateState](task).Failed)
	}
	return failures
}

// trustImage lets a replacing intent spend another machine, unless too many have failed. The deployments
// that are under way then decide, since bad machines tend to fail before good ones finish.
func (h *deployHandler) trustImage(t *engine.Task) engine.Result {
	// Asking for the siblings has the task woken by each of them, which only a doubt is worth.
	others := slices.DeleteFunc(h.store.TasksOf(t.Intent), func(other *model.Task) bool { return other.Index == t.Index })
	if !replaces(t.Intent) || failureCount(append(others, t.Snapshot())...) < failuresToStop {
		return engine.Done()
	}
	others = t.Siblings()
	if failureCount(append(others, t.Snapshot())...) < failuresToStop {
		return engine.Done()
	}
	t.FreeSlot()
	failure := stateOf(t).Failure
	for _, other := range others {
		if other.Step == stepDeploy && started(other) && !other.Done() && other.Slot != "" {
			return engine.Wait("waiting to see whether the deployment works on any machine")
		}
		failure = cmp.Or(failure, engine.StateOf[allocateState](other).Failure)
	}
	return engine.Refuse(api.CodeMAASFailed, "", "%s", failure)
}

// liftQuarantines lifts quarantines when the image is the likelier cause.
func (h *deployHandler) liftQuarantines(ctx context.Context, t *engine.Task) engine.Result {
	if !replaces(t.Intent) || len(stateOf(t).Failed) == 0 {
		return engine.Skip()
	}
	siblings := t.Siblings()
	if slices.ContainsFunc(siblings, func(other *model.Task) bool { return !other.Undoing() }) {
		return engine.Wait("waiting for the other machines to stop")
	}
	failures := failureCount(append(siblings, t.Snapshot())...)
	if failures == 0 {
		return engine.Skip()
	}
	if suspects := h.quarantinedFor(imageOf(deploymentFor(t))); len(model.With(suspects, stateOf(t).Failed...)) >= failuresToStop {
		if others := model.Without(suspects, stateOf(t).Failed...); failures < failuresToBlameImage && len(others) > 0 {
			t.Note("this image has also failed on %d other machines and worked on none since, so it is suspect and their quarantines are lifted", len(others))
		}
		stateOf(t).Cleared = model.With(stateOf(t).Cleared, suspects...)
	}
	if failures >= failuresToBlameImage {
		stateOf(t).Cleared = model.With(stateOf(t).Cleared, stateOf(t).Failed...)
	}
	for _, id := range stateOf(t).Cleared {
		record, err := h.fleet.Known(ctx, id)
		if err == nil && record != nil {
			err = h.owner.LiftQuarantine(ctx, t, record)
		}
		if ownership.Outcome(err).Retries() {
			return ownership.Outcome(err)
		} else if err != nil {
			t.Note("the quarantine of %s could not be lifted: %v", id, err)
		}
	}
	return engine.Done()
}

// quarantinedFor lists the machines that were quarantined over an image since it last worked. Without it, intents
// that each find no second machine to try would quarantine a busy fleet one by one.
func (h *deployHandler) quarantinedFor(image string) (ids []string) {
	since := time.Now().Add(-imageMemory)
	for _, intent := range h.store.Intents.All() {
		installs := intent.Request.Kind == api.KindDeploy && intent.Request.From == "" || intent.Trigger == model.TriggerRefill && intent.FillsStock()
		if installs && intent.Outcome == api.StateSucceeded && intent.DecidedAt.After(since) && imageOf(planner.DeploymentOf(intent)) == image {
			since = intent.DecidedAt
		}
	}
	for _, record := range h.store.Machines.All() {
		if record.Quarantine != "" && record.LastFailure.Image == image && record.LastFailure.At.After(since) {
			ids = append(ids, record.SystemID)
		}
	}
	return ids
}
