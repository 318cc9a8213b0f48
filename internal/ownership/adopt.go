package ownership

import (
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// adoptionEvents is how far back MAAS's log is read for a machine that has no mark.
const adoptionEvents = 1000

// AdoptRunning holds a Deployed machine as it is, whoever owns it. It is marked if MAAS allows that.
func (m *Manager) AdoptRunning(ctx context.Context, t *engine.Task) error {
	record, err := m.fleet.Fresh(ctx, t.SystemID)
	switch {
	case err != nil:
		return err
	case record == nil:
		return Deleted(t.SystemID)
	case record.Status != model.StatusDeployed:
		return model.Errorf(api.CodeWrongState, "%s has become %s, and is not adopted", record.Hostname, record.Status)
	case record.Hold.Token != t.Token:
		hold := model.Hold{Allocation: t.Allocation, Token: t.Token, Member: t.Member, State: model.HoldAllocated, Nameless: true}
		if !m.MayAnnotate(record) {
			events, err := m.maas.MachineEvents(ctx, t.SystemID, 1)
			if err != nil {
				return err
			}
			if hold.Adoption = (&model.Adoption{Owner: record.Owner}); len(events) > 0 {
				hold.Adoption.Event = events[0].ID
			}
		}
		if err := t.Save(ctx); err != nil {
			return err
		}
		if record, err = m.Update(ctx, t.SystemID, func(r *model.MachineRecord) { r.Hold, r.Drift = hold, "" }); err != nil {
			return err
		}
	}
	if record.Hold.Adoption != nil || m.LooksOurs(record) {
		return nil
	}
	return m.mark(ctx, t, record.Hold.Mark(m.options.Site))
}

// MayAnnotate reports whether MAAS takes annotations from the agent, which it does only from the owner.
func (m *Manager) MayAnnotate(record *model.MachineRecord) bool {
	return !record.Locked && record.Owner == m.fleet.Status().User
}

// asAdopted reports whether MAAS's log shows a machine to run the deployment with which it was adopted.
func (m *Manager) asAdopted(ctx context.Context, record *model.MachineRecord) (bool, error) {
	adoption := *record.Hold.Adoption
	newest, same, err := m.SameDeploymentSince(ctx, record.SystemID, adoption.Event)
	if !same || newest == adoption.Event {
		return same, err
	}
	adoption.Event = newest
	_, err = m.Update(ctx, record.SystemID, func(r *model.MachineRecord) {
		if r.Hold.Adoption != nil {
			r.Hold.Adoption = &adoption
		}
	})
	return err == nil, err
}

// SameDeploymentSince reports whether MAAS's log shows that a machine has not been released or deployed since an event.
// It also returns the machine's newest event, from which to look the next time.
func (m *Manager) SameDeploymentSince(ctx context.Context, id string, since int) (newest int, same bool, err error) {
	events, err := m.maas.MachineEvents(ctx, id, adoptionEvents)
	if err != nil || len(events) == 0 {
		return since, err == nil, err
	}
	outOfSight := len(events) == adoptionEvents && events[0].ID > since
	return events[len(events)-1].ID, !outOfSight && !slices.ContainsFunc(events, func(event maas.Event) bool {
		return event.ID > since && (event.To == model.StatusReady || event.To == model.StatusAllocated || event.To == model.StatusDeploying)
	}), nil
}

// Disown gives up an adopted machine, which stays as it was found.
func (m *Manager) Disown(ctx context.Context, t *engine.Task) error {
	record, err := m.fleet.Fresh(ctx, t.SystemID)
	if err != nil || !record.Held() {
		return err
	}
	if m.LooksOurs(record) {
		if err := m.putBack(ctx, t, t.SystemID, m.LooksOurs, nil); err != nil {
			return err
		}
	}
	return m.Forget(ctx, t)
}

// Forget takes the mark off a machine and drops its hold. It keeps its settings, and goes on running.
func (m *Manager) Forget(ctx context.Context, t *engine.Task) error {
	record, err := m.fleet.Fresh(ctx, t.SystemID)
	if err != nil || !record.Held() {
		return err
	}
	if record.Marked && m.OwnedByUs(record) {
		if err := m.mark(ctx, t, ""); Outcome(err).Retries() {
			return err
		} else if err != nil {
			t.Note("%s keeps the annotation %s: %v", record.Hostname, model.MarkKey, err)
		}
	}
	return m.drop(ctx, t)
}
