// Package ownership takes a machine, configures it, gives it back and restores it. It alone decides whether a
// machine is ours, and it alone may release, erase or power down.
package ownership

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	// passingTries outlast half an hour without a rack controller.
	passingTries = 40
	// bmcTries are few: MAAS words a wrong password like a dead BMC, and a third try may lock the account.
	bmcTries = 2
	// conflictTries give another look at a machine whose status has just changed.
	conflictTries = 3
)

// Options configure a Manager.
type Options struct {
	Site api.Site
	// Started is when this leader took over. What is older may come from a backup.
	Started time.Time
	// LateWrite is how long a write that got no answer may still take effect.
	LateWrite time.Duration
	// EraseTime is the further time that an erasing machine gets.
	EraseTime time.Duration
	// BetweenCallers is the erase of a machine that passes from one party to another.
	BetweenCallers api.Erasing
	// HasCallers is false for a site with only the operator, whose are also the deployments made outside the agent.
	HasCallers bool
}

// Manager makes the writes to machines that steps ask for, as far as the agent may.
type Manager struct {
	store   *store.Store
	fleet   *fleet.Fleet
	maas    *maas.Client
	options Options
}

// New returns a manager for one leader.
func New(records *store.Store, machines *fleet.Fleet, client *maas.Client, options Options) *Manager {
	return &Manager{records, machines, client, options}
}

// tooEarly puts a write off.
type tooEarly struct {
	why   string
	until time.Time
}

func (e tooEarly) Error() string { return e.why }

// Outcome is a step's answer after err, which may be nil.
func Outcome(err error) engine.Result {
	refusal, fromMAAS := errors.AsType[*maas.Error](err)
	if known, ok := errors.AsType[*api.Error](err); ok {
		return engine.Fail(known)
	}
	if early, ok := errors.AsType[tooEarly](err); ok {
		return engine.Retry(early, 0).Until(early.until)
	}
	switch {
	case err == nil:
		return engine.Done()
	case errors.Is(err, fleet.ErrMoved):
		return engine.Retry(err, 0).Until(time.Now())
	case errors.Is(err, errUndone):
		return engine.Goto(StepAllocate)
	case maas.IsUnreachable(err), fromMAAS && refusal.Status == 0:
		return engine.Retry(model.Errorf(api.CodeMAASFailed, "%v", err), 0)
	case !fromMAAS:
		return engine.Retry(err, 0)
	case maas.IsPassing(err) && maas.IsBMCFailure(err):
		return engine.Retry(maas.AsAPIError(err), bmcTries)
	case maas.IsPassing(err):
		return engine.Retry(maas.AsAPIError(err), passingTries)
	}
	failure := maas.AsAPIError(err)
	if maas.IsConflict(err) {
		failure.Code, failure.Hint = api.CodeWrongState, cmp.Or(failure.Hint, "see what has become of the machine: maas-agent get machines")
	}
	return engine.Fail(failure)
}

// LastTry is Outcome for a step that must know when a BMC has had all its tries.
func LastTry(t *engine.Task, err error) engine.Result {
	if maas.IsBMCFailure(err) && t.Try.Faults+1 >= bmcTries {
		return engine.Fail(maas.AsAPIError(err))
	}
	return Outcome(err)
}

// Send records that a write to a machine is about to be made, and makes it.
func (m *Manager) Send(ctx context.Context, t *engine.Task, id string, write func() (*model.Machine, error)) error {
	if err := m.afterPowerCheck(ctx, id); err != nil {
		return err
	}
	return m.sendNow(ctx, t, id, write)
}

// sendNow is Send for a write that MAAS's power check cannot undo.
func (m *Manager) sendNow(ctx context.Context, t *engine.Task, id string, write func() (*model.Machine, error)) error {
	before := t.Try
	t.Try.SentAt, t.Try.Answer = time.Now(), model.AnswerPending
	t.Try.Rounds++
	if err := t.Save(ctx); err != nil {
		t.Try = before
		return err
	}
	err := m.fleet.Write(ctx, id, write)
	if err == nil {
		t.Try.Answer = model.AnswerAccepted
	} else if !maas.IsUncertain(err) {
		t.Try.Answer = ""
	}
	return err
}

// Update changes a machine's record.
func (m *Manager) Update(ctx context.Context, id string, change func(*model.MachineRecord)) (*model.MachineRecord, error) {
	record, err := m.store.UpdateMachine(ctx, id, func(record *model.MachineRecord) string {
		change(record)
		return ""
	})
	if err == nil && record == nil {
		return nil, Deleted(id)
	}
	return record, err
}

// Known is Fleet.Known for a step that cannot go on without its machine.
func (m *Manager) Known(ctx context.Context, id string) (*model.MachineRecord, error) {
	record, err := m.fleet.Known(ctx, id)
	if err == nil && record == nil {
		return nil, Deleted(id)
	}
	return record, err
}

// Deleted is the error for a machine that has gone from MAAS.
func Deleted(id string) *api.Error {
	return model.Errorf(api.CodeNotFound, "machine %s has been deleted from MAAS", id)
}
