package ownership

import (
	"context"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// ForceRelease releases a machine that the agent does not hold, once: never also from its next user.
// readyAt keeps, between turns, the event at which the machine was last Ready before that, or -1.
func (m *Manager) ForceRelease(ctx context.Context, t *engine.Task, o ReleaseOptions, readyAt *int) engine.Result {
	record, err := m.Known(ctx, t.SystemID)
	if err != nil {
		return Outcome(err)
	}
	if t.Try.SentAt.IsZero() {
		if record, err = m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.EraseOwed = Owe(r.EraseOwed, o.Erase) }); err != nil {
			return Outcome(err)
		}
	}
	if result, over := m.follow(ctx, t, record, o); over {
		return result
	}

	// The log tells the deployment that the operator meant from one that has begun since.
	events, err := m.RecentEvents(ctx, t.SystemID)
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
		return m.handedOn(ctx, t, record)
	}
	return m.send(ctx, t, record, o)
}
