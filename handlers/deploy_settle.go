package handlers

import (
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

func (h *deployHandler) settleDeploy(ctx context.Context, c *engine.Claim) engine.Result {
	blameImage(c)
	r, succeeded := c.Intent.Request, c.Intent.Outcome == api.StateSucceeded
	var givenBack []api.MachineSummary
	for _, task := range c.Tasks {
		switch record := h.store.Machines.Get(task.SystemID); {
		case succeeded && record.Held() && record.Hold.Attention.Reason == model.ReasonUnconfirmed:
			if err := h.owner.Attend(ctx, record, api.Attention{}); err != nil {
				return ownership.Outcome(err)
			}
		case !succeeded && !r.Grow && task.Token != "" && !task.Summary.Held && task.SystemID != "":
			givenBack = append(givenBack, task.Summary)
		}
	}
	if len(givenBack) < len(c.Tasks) {
		if err := h.allocations.NoteMissing(ctx, c.Intent.Allocation, givenBack); err != nil {
			return ownership.Outcome(err)
		}
	}
	if err := h.showStock(ctx, r.From); err != nil {
		return ownership.Outcome(err)
	}
	// Reopened, the plainest deploy finds its one machine Deployed, and is done.
	plain := succeeded && len(c.Tasks) == 1 && c.Tasks[0].Token != "" && r.OnFailure == "" && r.WaitFor != api.WaitForCloudInit
	if plain || !slices.ContainsFunc(c.Tasks, func(task model.Task) bool { return started(&task) }) {
		return h.allocations.Settle(ctx, c)
	}
	return h.allocations.SettleStamped(ctx, c)
}

// blameImage rewords the failure of a deploy that has worked on none of several machines.
func blameImage(c *engine.Claim) {
	tasks := make([]*model.Task, len(c.Tasks))
	for i := range c.Tasks {
		tasks[i] = &c.Tasks[i]
	}
	if failures := failureCount(tasks...); c.Error != nil && c.Error.Code != api.CodeTimeout && failures >= failuresToBlameImage {
		c.Error = model.Hinted(api.CodeMAASFailed, "check the series, the user data and the rack controller; this intent leaves no machine quarantined",
			"%d machines failed this deployment and none succeeded, so the image is suspect rather than the hardware: %s", failures, c.Error.Message)
	}
}
