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
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
)

const (
	// maxPassed keeps a match that MAAS reads otherwise from being tried on the whole fleet.
	maxPassed = 5
	// maxRefusedNames is how many hostnames MAAS may turn down for one machine.
	maxRefusedNames = 50
)

// orPass makes a step that moves on to another machine when someone else has taken the chosen one.
func (h *allocateHandler) orPass(work func(context.Context, *engine.Task) (worked bool, err error)) func(context.Context, *engine.Task) engine.Result {
	return func(ctx context.Context, t *engine.Task) engine.Result {
		var worked bool
		err := ownership.ErrTaken
		if !slices.Contains(stateOf(t).Passed, t.SystemID) {
			worked, err = work(ctx, t)
		}
		switch gone := h.store.Machines.Get(t.SystemID); {
		case err != nil && gone == nil && took(t) && !adopts(t):
		case !errors.Is(err, ownership.ErrTaken):
			return outcome(worked, err)
		case gone == nil:
			return engine.Fail(ownership.Deleted(t.SystemID))
		case !took(t):
			return ownership.Outcome(h.owner.Lost(ctx, gone))
		}
		stateOf(t).Passed = model.With(stateOf(t).Passed, t.SystemID)
		t.Note("%s (%s) was chosen, but was taken or changed before MAAS allocated it", t.Summary.Hostname, t.SystemID)
		if result := h.owner.Abandon(ctx, t); !result.Passed() {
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
func (h *allocateHandler) chooseAnother(ctx context.Context, t *engine.Task) engine.Result {
	if t.SystemID != "" {
		return engine.Skip()
	}
	if t.Try.Until.IsZero() {
		t.Try.Until = time.Now().Add(time.Duration(t.Intent.Request.Wait))
	}
	// One that was in other hands may come back. One that MAAS refused while Ready would be refused again.
	stateOf(t).Passed = slices.DeleteFunc(slices.Clone(stateOf(t).Passed), func(id string) bool {
		record := h.store.Machines.Get(id)
		return record == nil || !record.Idle()
	})
	if len(stateOf(t).Passed) >= maxPassed {
		return engine.Refuse(api.CodeMAASRefused, "check the match, above all storage and interfaces",
			"MAAS would not allocate %d Ready machines that seem to fit: %s", len(stateOf(t).Passed), strings.Join(stateOf(t).Passed, ", "))
	}
	t.Watch(fleet.StatusSignal)
	o := orderFor(t)
	o.Exclude, o.Since = slices.Concat(stateOf(t).Passed, stateOf(t).Failed), t.Try.Until.Add(-time.Duration(t.Intent.Request.Wait))
	h.chooser.Enqueue(t, o)
	drafts, result, err := h.chooser.Choose(ctx, o)
	switch {
	case err != nil:
		return planner.NotChosen(err, t.Message)
	case result.Shortfall == nil:
		if !planner.Assign(t, drafts[0]) {
			return engine.Again()
		}
		h.chooser.Dequeue(o)
		return engine.Done()
	case !h.fleet.Status().Complete:
		return planner.WaitForFleet(t)
	case time.Now().Before(t.Try.Until):
		return engine.Wait("%s", planner.WaitingFor(result)).Until(t.Try.Until)
	case result.Reason == api.QueueStock:
		return engine.Wait("%s", planner.WaitingFor(result))
	}
	h.chooser.Dequeue(o)
	if stateOf(t).Failure != "" {
		result.Shortfall.Message = stateOf(t).Failure + "; and there is no replacement: " + result.Shortfall.Message
	}
	return engine.Fail(result.Shortfall)
}

func orderFor(t *engine.Task) planner.Order {
	return planner.Order{Intent: t.Intent, ID: t.ID(), Allocation: t.Allocation, Members: []model.Member{t.Member}, Barred: t.Barred}
}

// configureUnderFreeName moves on to the next name when MAAS says that the chosen one is in use.
// It may have been taken since, or belong to a controller or a device, which no list of machines shows.
func (h *allocateHandler) configureUnderFreeName(ctx context.Context, t *engine.Task) (worked bool, err error) {
	var refused []string
	o := orderFor(t)
	o.Adopt = adopts(t)
	o.Barred = func(lock string) bool { return t.Barred(lock) || slices.Contains(refused, lock) }
	for {
		if worked, err = h.owner.Configure(ctx, t); !ownership.NameInUse(err) || !took(t) || len(refused) == maxRefusedNames {
			return worked, err
		}
		refused = append(refused, fleet.HostnameToken(t.Set.Hostname))
		for adopted := false; !adopted; {
			drafts, err := h.chooser.DraftChosen(ctx, o, []string{t.SystemID})
			if err != nil {
				return false, err
			}
			adopted = planner.Assign(t, drafts[0])
		}
	}
}
