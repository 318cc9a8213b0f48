package hold

import (
	"context"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// ForceRelease releases a machine that the agent does not hold, once: never also from its next user.
// readyAt keeps, between turns, the event at which the machine was last Ready before that, or -1.
func (k *Keeper) ForceRelease(ctx context.Context, t *engine.Task, o ReleaseOptions, readyAt *int) engine.Result {
	record, err := k.Known(ctx, t.SystemID)
	if err != nil {
		return Outcome(err)
	}
	if t.Try.SentAt.IsZero() {
		if record, err = k.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.EraseOwed = Owe(r.EraseOwed, o.Erase) }); err != nil {
			return Outcome(err)
		}
	}
	if result, over := k.follow(ctx, t, record, o); over {
		return result
	}

	// The log tells the deployment that the operator meant from one that has begun since.
	events, err := k.MAAS.MachineEvents(ctx, t.SystemID, 200)
	if err != nil {
		return Outcome(err)
	}
	lastReady := -1
	for _, event := range events {
		if event.To == model.StatusReady {
			lastReady = event.ID
		}
	}
	if *readyAt == 0 {
		*readyAt = lastReady
	}
	if record.Status == model.StatusReady || lastReady > *readyAt {
		return k.handedOn(ctx, t, record)
	}
	return k.send(ctx, t, record, o)
}
