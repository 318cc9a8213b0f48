package ownership

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Twenty seconds after commissioning, testing or deployment, MAAS 3.4 loads the machine's row and asks its BMC.
// If the power state has changed it saves that old row, and so undoes whatever was written in between.
const (
	powerCheckAfter = 20 * time.Second
	// powerCheckSlack allows for a slow BMC, and for the agent seeing the status late.
	powerCheckSlack = 5 * time.Second
	powerCheckPoll  = 2 * time.Second
	// powerCheckOver is when even a busy MAAS has made its check.
	powerCheckOver = 2 * time.Minute
)

// StepAllocate is where a task goes back to when MAAS has undone its allocation.
const StepAllocate = "allocate"

var errUndone = errors.New("MAAS has undone the allocation")

func waitForCheck(until time.Time) error {
	return tooEarly{"waiting for MAAS's power check, which would undo a write", until}
}

// afterPowerCheck returns tooEarly for as long as a write to the machine could be lost.
func (m *Manager) afterPowerCheck(ctx context.Context, id string) error {
	record := m.store.Machines.Get(id)
	if record == nil || time.Since(record.PowerCheckFrom) > powerCheckOver || record.PowerType == "manual" || !m.fleet.Status().Before35() {
		return nil
	}
	due := record.PowerCheckFrom.Add(powerCheckAfter)
	switch late := time.Since(due); {
	case record.Status != model.StatusReady && late.Abs() < powerCheckSlack:
		return waitForCheck(due.Add(powerCheckSlack))
	case record.Status != model.StatusReady || record.PowerState == "off":
		return nil
	case late < powerCheckPoll:
		// It has just shut itself down, so the check will save. Work of ours that began before it would run into it.
		return waitForCheck(due.Add(powerCheckPoll))
	case late < 2*powerCheckSlack:
		if record, err := m.fleet.Fresh(ctx, id); err != nil || record == nil || record.PowerCheckFrom.IsZero() {
			return err
		}
		return waitForCheck(time.Now().Add(powerCheckPoll))
	}
	// Once MAAS knows the power state, a check that comes late has nothing to save.
	_, _ = m.maas.QueryPower(ctx, id) // A BMC that does not answer gives the check nothing to save either.
	_, err := m.Update(ctx, id, func(r *model.MachineRecord) { r.PowerCheckFrom = time.Time{} })
	return err
}

// Undone reports whether MAAS has put back a machine's earlier status without a word in its log.
func (m *Manager) Undone(ctx context.Context, record *model.MachineRecord) (bool, error) {
	events, err := m.RecentEvents(ctx, record.SystemID)
	for _, event := range slices.Backward(events) {
		if event.To != "" {
			return event.To != record.Status && (event.To == model.StatusAllocated || event.To == model.StatusDeploying), nil
		}
	}
	return false, err
}
