package handlers

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

// orPass makes a step that moves on to another machine when someone else has taken the chosen one.
func (h *handlers) orPass(work func(context.Context, *engine.Task) (worked bool, err error)) func(context.Context, *engine.Task) engine.Result {
	return func(ctx context.Context, t *engine.Task) engine.Result {
		var worked bool
		err := hold.ErrTaken
		if !slices.Contains(t.Passed, t.SystemID) {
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
		t.Passed = model.With(t.Passed, t.SystemID)
		t.Note("%s (%s) was chosen, but MAAS had it in other hands first", t.Summary.Hostname, t.SystemID)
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
	t.Watch(capacitySignal, fleet.StatusSignal)
	since := t.Try.Until.Add(-time.Duration(t.Intent.Request.Wait))
	drafts, result, err := h.choose(ctx, order{
		intent: t.Intent, allocation: t.Allocation, members: []model.Member{t.Member},
		exclude: slices.Concat(t.Passed, t.Failed), since: since, barred: t.Barred,
	})
	switch {
	case err != nil:
		return hold.Outcome(err)
	case result.Shortfall == nil:
		if !adopt(t, drafts[0]) {
			return again()
		}
		return engine.Done()
	case !h.Fleet.Status().Complete:
		return learning(t)
	case time.Now().Before(t.Try.Until):
		return engine.Wait("waiting for capacity: %s", result.Shortfall.Message).Until(t.Try.Until)
	}
	if t.Failure != "" {
		result.Shortfall.Message = t.Failure + "; and there is no replacement: " + result.Shortfall.Message
	}
	return engine.Fail(result.Shortfall)
}
