package handlers

import (
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

func testingScripts(t *engine.Task) []string {
	return model.Deref(t.Intent.Request.Options).TestingScripts
}

func burnsIn(t *engine.Task) bool { return len(testingScripts(t)) > 0 && !skipsTests(t) }

func skipsTests(t *engine.Task) bool { return slices.Contains(testingScripts(t), "none") }

// burnInPassed reads the results of a machine that is Ready, if the intent has named tests or a quarantine awaits them.
func (h *commissionHandler) burnInPassed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	switch {
	case t.Phase != phaseCommissioning && burnsIn(t):
		t.Note("it was Ready already, so no tests were run; a test intent runs them")
		return engine.Done()
	case t.Phase != phaseCommissioning, skipsTests(t), !burnsIn(t) && record.FailedTests == nil:
		return engine.Done()
	}
	if err := h.scripts.read(ctx, t, record.TestingID); err != nil {
		return ownership.Outcome(err)
	}
	// It is also Ready after someone has aborted the tests, or overridden their failure.
	switch {
	case slices.ContainsFunc(t.Results, api.ScriptResult.Failed):
		return h.testsFailed(ctx, t, record)
	case slices.ContainsFunc(t.Results, func(r api.ScriptResult) bool { return !r.Passed() }):
		return engine.Refuse(api.CodeMAASFailed, "send it again under a new id, with recommission: true",
			"the tests of %s (%s) were stopped before their end", record.LastingName(), record.SystemID)
	}
	return ownership.Outcome(h.scripts.passed(ctx, t, record))
}

// testsFailed quarantines only after a burn-in. Without one, overriding the failure in MAAS is enough to use the machine.
func (h *commissionHandler) testsFailed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	if err := h.scripts.read(ctx, t, record.TestingID); err != nil {
		return ownership.Outcome(err)
	}
	if burnsIn(t) {
		return h.scripts.failed(ctx, t, record, "it is quarantined until it passes; mend it, and send this again under a new id")
	}
	why, err := h.scripts.failure(ctx, t, record)
	if err != nil {
		return ownership.Outcome(err)
	}
	return engine.Refuse(api.CodeMAASFailed, "mend the cause and send it again under a new id",
		"commissioning left %s (%s) %s: %s", record.LastingName(), record.SystemID, record.Status, why)
}
