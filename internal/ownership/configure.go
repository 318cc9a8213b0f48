package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// maxRounds stops a loop in which MAAS says yes to a change and does not make it.
const maxRounds = 4

var errOvertaken = errors.New("the machine has changed hands, so it is looked at again first")

// Changes lists what it takes to give a machine a rendered set.
func Changes(ctx context.Context, known *fleet.Fleet, machine *model.Machine, set api.Set, pins ...model.Pin) ([]model.Change, error) {
	plan := func(fresh bool) ([]model.Change, error) {
		catalog, err := known.CatalogFor(ctx, machine, set, fresh)
		if err != nil {
			return nil, err
		}
		return changes.Plan(machine, set, catalog, pins...)
	}
	list, err := plan(false)
	if failure := Outcome(err).Failure(); failure != nil && failure.Code == api.CodeNotFound {
		return plan(true) // It may have been made a moment ago.
	}
	return list, err
}

// LayOut makes the task's storage changes that MAAS allows only while the machine is Ready.
func (m *Manager) LayOut(ctx context.Context, t *engine.Task) (worked bool, err error) {
	if record := m.store.Machines.Get(t.SystemID); t.Set.Storage == nil || record.Held() && record.Hold.Owned() {
		return false, nil
	}
	return m.converge(ctx, t, api.Set{Storage: t.Set.Storage}, model.Change.NeedsReady)
}

// Configure makes all of the task's changes.
func (m *Manager) Configure(ctx context.Context, t *engine.Task) (worked bool, err error) {
	if worked, err = m.converge(ctx, t, t.Set, nil); err != nil || t.Allocation == "" {
		return worked, err
	}
	if record := m.store.Machines.Get(t.SystemID); t.Token == "" && record.Held() && !reflect.DeepEqual(record.Hold.Member, t.Member) {
		baseline := *cmp.Or(t.Baseline, &model.Baseline{})
		baseline.Member, t.Baseline = cmp.Or(baseline.Member, &record.Hold.Member), &baseline
		if err := t.Save(ctx); err != nil {
			return worked, err
		}
	}
	return worked, m.setMember(ctx, t.SystemID, t.Member)
}

// setMember records what a replacement for the machine would inherit.
func (m *Manager) setMember(ctx context.Context, id string, member model.Member) error {
	_, err := m.Update(ctx, id, func(record *model.MachineRecord) {
		if record.Held() {
			record.Hold.Member = member
		}
	})
	return err
}

// NameInUse reports that MAAS refused a hostname because another node has it.
func NameInUse(err error) bool {
	refusal, fromMAAS := errors.AsType[*maas.Error](err)
	return fromMAAS && strings.Contains(refusal.Message, "Hostname already exists")
}

// converge reads, compares, records and writes until nothing is left to do, so it goes on from wherever a fault left it.
func (m *Manager) converge(ctx context.Context, t *engine.Task, set api.Set, only func(model.Change) bool) (worked bool, err error) {
	for round, limit := 0, maxRounds; ; round++ {
		record, list, err := m.pending(ctx, t, set, only)
		if err != nil || len(list) == 0 {
			return err == nil && t.Try.Rounds > 0, err
		}
		if round == limit {
			return false, model.Errorf(api.CodeMAASFailed, "MAAS accepts these changes to %s but does not make them: %s", record.Hostname, whats(list))
		}
		if t.Intent.Trigger == model.TriggerExternalAllocate {
			// Its owner may deploy it at any moment, so every write gets a look of its own.
			limit = max(limit, maxRounds+2*len(list))
			list = list[:1+slices.IndexFunc(list, func(change model.Change) bool { return !change.Creates() })]
		}
		if !record.Held() || t.Token == "" {
			t.Baseline = changes.Remember(t.Baseline, &record.Machine, list)
		}
		if err := m.apply(ctx, t, record, list, true); err == nil {
			t.LaidOut = t.LaidOut || slices.ContainsFunc(list, func(change model.Change) bool { return change.Once })
		} else if err = m.judge(ctx, t, set, fmt.Errorf("%s: %w", record.Hostname, err), round == 0); err != nil {
			return false, err
		}
	}
}

// pending reads the task's machine, and lists the changes that are still to be made, if they may be.
func (m *Manager) pending(ctx context.Context, t *engine.Task, set api.Set, only func(model.Change) bool) (*model.MachineRecord, []model.Change, error) {
	record, err := m.writable(ctx, t)
	if err != nil {
		return nil, nil, err
	}
	var pins []model.Pin
	if !record.Status.Installed() || len(set.Interfaces) > 0 {
		pins = t.Member.Pins
	}
	list, err := Changes(ctx, m.fleet, &record.Machine, set, pins...)
	if err != nil {
		return nil, nil, err
	}
	list = slices.DeleteFunc(list, func(change model.Change) bool { return change.Once && t.LaidOut || only != nil && !only(change) })
	if refusal := changes.Allowed(&record.Machine, list); refusal != nil {
		return nil, nil, refusal
	}
	return record, list, nil
}

// judge returns what a failed write comes to, or nil if another round may succeed.
func (m *Manager) judge(ctx context.Context, t *engine.Task, set api.Set, failure error, first bool) error {
	if _, fromMAAS := errors.AsType[*maas.Error](failure); !fromMAAS || Outcome(failure).Retries() {
		return failure
	}
	// MAAS refusing a change may only mean that the machine has changed hands.
	if _, lost := m.writable(ctx, t); lost != nil {
		return lost
	}
	switch {
	case unpin(t, failure):
		return nil
	case first && maas.IsConflict(failure):
		return nil // Someone may have had it for a moment.
	case first && maas.IsNotFound(failure):
		_, err := m.fleet.CatalogFor(ctx, &model.Machine{}, set, true) // A tag or subnet may have been deleted since it was listed.
		return err
	}
	return failure
}

func (m *Manager) apply(ctx context.Context, t *engine.Task, record *model.MachineRecord, list []model.Change, remember bool) error {
	if slices.ContainsFunc(list, func(change model.Change) bool { return change.Op == model.OpUpdate }) {
		if err := m.afterPowerCheck(ctx, record.SystemID); err != nil {
			return err
		}
	}
	if remember && record.Held() {
		_, err := m.Update(ctx, record.SystemID, func(latest *model.MachineRecord) {
			latest.Hold.Baseline = changes.Remember(latest.Hold.Baseline, &record.Machine, list)
		})
		if err != nil {
			return err
		}
	}
	t.Try.Rounds++
	if err := t.Save(ctx); err != nil {
		return err
	}
	// On a slow MAAS a list takes minutes, and the event log may show meanwhile that someone has taken the machine.
	asPlanned := func() error {
		if changedHands(record, m.store.Machines.Get(record.SystemID)) {
			return errOvertaken
		}
		return nil
	}
	return m.fleet.Write(ctx, record.SystemID, func() (*model.Machine, error) { return m.maas.Apply(ctx, &record.Machine, list, asPlanned) })
}

// writable returns the task's machine as it is now, if the task may change it.
func (m *Manager) writable(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	record, err := m.fleet.Fresh(ctx, t.SystemID)
	switch {
	case err != nil:
		return nil, err
	case record == nil:
		return nil, Deleted(t.SystemID)
	case t.Allocation == "":
		if refusal := MayChange(t.Intent, record); refusal != nil {
			return nil, refusal
		}
		return record, nil
	case m.LooksOurs(record):
		return record, nil
	case record.Held() && !record.Hold.Owned() && t.Token != "":
		return nil, ErrTaken
	}
	return m.Confirm(ctx, t)
}

// In unusedStatuses an owner means nothing: MAAS leaves one on a machine whose commissioning could not start.
var unusedStatuses = []model.Status{model.StatusNew, model.StatusReady, model.StatusFailedCommissioning, model.StatusFailedTesting}

// MayChange says why an intent may not change a machine that no allocation holds, or nil.
func MayChange(intent *model.Intent, record *model.MachineRecord) *api.Error {
	if intent.Trigger == model.TriggerExternalAllocate {
		if record.Status == model.StatusAllocated {
			return nil
		}
		return model.Errorf(api.CodeWrongState, "%s is %s, and external_allocate policies write only while it is Allocated", record.Hostname, record.Status)
	}
	if record.Owner == "" && record.Status != model.StatusDeployed || slices.Contains(unusedStatuses, record.Status) {
		return nil
	}
	return model.Hinted(api.CodeForbidden, "allocate it with adopt: true first, if the agent's MAAS user holds it",
		"%s is %s for %s, and the agent does not hold it", record.Hostname, record.Status, record.Owner)
}

func whats(list []model.Change) string {
	var words []string
	for _, change := range list {
		words = model.With(words, change.What)
	}
	if len(words) > 8 {
		words = append(words[:8], "and more")
	}
	return strings.Join(words, ", ")
}
