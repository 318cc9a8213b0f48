package ownership

import (
	"context"
	"strings"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// RecentEvents is the end of a machine's log, oldest first: enough to reach back past a deployment and its release.
func (m *Manager) RecentEvents(ctx context.Context, id string) ([]maas.Event, error) {
	return m.maas.MachineEvents(ctx, id, 200)
}

// Explain keeps MAAS's last events in the task, and returns the one that best says what went wrong.
func (m *Manager) Explain(ctx context.Context, t *engine.Task, id string) (reason string, err error) {
	const read, kept = 40, 8
	events, err := m.maas.MachineEvents(ctx, id, read)
	if err != nil {
		return "", err
	}
	var lines []string
	worst := ""
	for _, event := range events {
		if event.To == model.StatusDeploying || event.To == model.StatusCommissioning || event.To == model.StatusDiskErasing ||
			event.To == model.StatusTesting && event.From != model.StatusCommissioning {
			lines, reason, worst = nil, "", "" // What came before belongs to an earlier attempt.
		}
		words := strings.TrimSuffix(event.Type+": "+event.Description, ": ")
		if event.Level == "DEBUG" && event.To == "" {
			continue
		}
		lines = append(lines, event.String())
		if event.Level == "ERROR" || event.Level == "CRITICAL" || strings.HasSuffix(event.Description, " failed") {
			worst = words
		} else if event.To == "" {
			reason = words
		}
	}
	t.Events = lines[max(len(lines)-kept, 0):]
	if worst != "" {
		reason = worst
	}
	if reason == "" {
		reason = "MAAS logged no reason"
	}
	return reason, nil
}
