package handlers

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// maxPassed keeps a match that MAAS reads otherwise from being tried on the whole fleet.
	maxPassed = 5
	// maxRefusedNames is how many hostnames MAAS may turn down for one machine.
	maxRefusedNames = 50
)

// orPass makes a step that moves on to another machine when someone else has taken the chosen one.
func (h *handlers) orPass(work func(context.Context, *engine.Task) (worked bool, err error)) func(context.Context, *engine.Task) engine.Result {
	return func(ctx context.Context, t *engine.Task) engine.Result {
		var worked bool
		err := hold.ErrTaken
		if !slices.Contains(allocationOf(t).Passed, t.SystemID) {
			worked, err = work(ctx, t)
		}
		switch gone := h.Store.Machines.Get(t.SystemID); {
		case err != nil && gone == nil && took(t) && !t.Intent.Request.Adopt:
		case !errors.Is(err, hold.ErrTaken):
			return outcome(worked, err)
		case gone == nil:
			return engine.Fail(hold.Deleted(t.SystemID))
		case !took(t):
			return hold.Outcome(h.Lost(ctx, gone))
		}
		allocationOf(t).Passed = model.With(allocationOf(t).Passed, t.SystemID)
		t.Note("%s (%s) was chosen, but was taken or changed before MAAS allocated it", t.Summary.Hostname, t.SystemID)
		if result := h.Abandon(ctx, t); !result.Passed() {
			return result
		}
		return startOver(t)
	}
}

// startOver sends a task back to choose a machine.
func startOver(t *engine.Task) engine.Result {
	t.SystemID, t.Summary, t.Baseline, t.LaidOut = "", api.MachineSummary{}, nil, false
	return engine.Goto(stepChoose)
}

// chooseAnother finds a machine for a task that has lost the one that the claim gave it.
func (h *handlers) chooseAnother(ctx context.Context, t *engine.Task) engine.Result {
	if t.SystemID != "" {
		return engine.Skip()
	}
	if t.Try.Until.IsZero() {
		t.Try.Until = time.Now().Add(time.Duration(t.Intent.Request.Wait))
	}
	// One that was in other hands may come back. One that MAAS refused while Ready would be refused again.
	allocationOf(t).Passed = slices.DeleteFunc(slices.Clone(allocationOf(t).Passed), func(id string) bool {
		record := h.Store.Machines.Get(id)
		return record == nil || !hold.Idle(record)
	})
	if len(allocationOf(t).Passed) >= maxPassed {
		return refuse(api.CodeMAASRefused, "check the match, above all storage and interfaces",
			"MAAS would not allocate %d Ready machines that seem to fit: %s", len(allocationOf(t).Passed), strings.Join(allocationOf(t).Passed, ", "))
	}
	t.Watch(fleet.StatusSignal)
	o := orderFor(t)
	o.exclude, o.since = slices.Concat(allocationOf(t).Passed, allocationOf(t).Failed), t.Try.Until.Add(-time.Duration(t.Intent.Request.Wait))
	h.queue(t, o)
	drafts, result, err := h.chooseInTurn(ctx, o)
	switch {
	case err != nil:
		return notChosen(err)
	case result.Shortfall == nil:
		if !adopt(t, drafts[0]) {
			return again()
		}
		h.line.leave(o.place)
		return engine.Done()
	case !h.Fleet.Status().Complete:
		return learning(t)
	case time.Now().Before(t.Try.Until):
		return engine.Wait("%s", waitingFor(result.Shortfall)).Until(t.Try.Until)
	}
	h.line.leave(o.place)
	if allocationOf(t).Failure != "" {
		result.Shortfall.Message = allocationOf(t).Failure + "; and there is no replacement: " + result.Shortfall.Message
	}
	return engine.Fail(result.Shortfall)
}

func orderFor(t *engine.Task) order {
	return order{intent: t.Intent, place: t.ID(), allocation: t.Allocation, members: []model.Member{t.Member}, barred: t.Barred}
}

// configureUnderFreeName moves on to the next name when MAAS says that the chosen one is in use.
// It may have been taken since, or belong to a controller or a device, which no list of machines shows.
func (h *handlers) configureUnderFreeName(ctx context.Context, t *engine.Task) (worked bool, err error) {
	var refused []string
	o := orderFor(t)
	o.adopt = allocationOf(t).Source == sourceAdopted
	o.barred = func(lock string) bool { return t.Barred(lock) || slices.Contains(refused, lock) }
	for {
		if worked, err = h.Configure(ctx, t); !hold.NameInUse(err) || !took(t) || len(refused) == maxRefusedNames {
			return worked, err
		}
		refused = append(refused, fleet.HostnameToken(t.Set.Hostname))
		for adopted := false; !adopted; {
			drafts, err := h.draftChosen(ctx, o, []string{t.SystemID})
			if err != nil {
				return false, err
			}
			adopted = adopt(t, drafts[0])
		}
	}
}
