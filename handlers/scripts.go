package handlers

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/store"
)

// scripts follows MAAS's tests and judges their results, for test and commission alike.
type scripts struct {
	store *store.Store
	maas  *maas.Client
	owner *ownership.Manager
}

func newScripts(p Parts) scripts { return scripts{p.Store, p.MAAS, p.Owner} }

// awaitScripts names the test that is running. The server has booted by then, so it leaves its slot to the next.
func awaitScripts(t *engine.Task, record *model.MachineRecord) engine.Result {
	script, running := strings.CutPrefix(record.StatusMessage, "Running test - ")
	if !running || record.Status != model.StatusTesting {
		return whileScriptsRun(t, engine.Wait("waiting for MAAS to finish %s", record.Status))
	}
	t.FreeSlot()
	return whileScriptsRun(t, engine.Wait("testing: running %s", script))
}

// whileScriptsRun keeps the default time-out away from a wait for scripts, which may rightly take days. MAAS
// itself fails a server that stops reporting, or whose script overruns.
func whileScriptsRun(t *engine.Task, wait engine.Result) engine.Result {
	const margin = 15 * time.Minute // for the steps that follow
	if t.Intent.Request.Timeout != 0 {
		return wait
	}
	if left := time.Until(t.Deadline()); left <= margin {
		t.Allowance += 2*margin - left
	}
	return wait.Until(t.Deadline().Add(-margin))
}

// read keeps the results of a run that has ended in the task.
func (s scripts) read(ctx context.Context, t *engine.Task, run int) error {
	if t.Results != nil {
		return nil
	}
	r, err := planner.WholeRequest(ctx, s.store, t.Intent)
	if err != nil {
		return err
	}
	if r.Options != nil {
		r.ScriptParameters = r.Options.ScriptParameters
	}
	t.Results, err = s.maas.TestResults(ctx, t.SystemID, run, r.ScriptParameters)
	return err
}

// passed lifts a quarantine that the same scripts have caused.
func (s scripts) passed(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	left, err := s.owner.NotePassed(ctx, t, record, scriptsThat(t.Results, func(r api.ScriptResult) bool { return r.Status != "skipped" }))
	if len(left) > 0 {
		t.Note("it stays quarantined until it passes %s", strings.Join(left, ", "))
	}
	return err
}

// failure says what is wrong, in words that need no knowledge of MAAS.
func (s scripts) failure(ctx context.Context, t *engine.Task, record *model.MachineRecord) (string, error) {
	const most = 3
	failed := slices.DeleteFunc(slices.Clone(t.Results), func(r api.ScriptResult) bool { return !r.Failed() })
	var words []string
	for _, r := range failed[:min(len(failed), most)] {
		text := r.Name + " " + strings.ReplaceAll(r.Status, "_", " ") + onDevice(record, r.Device)
		if lines := strings.Split(r.Output, "\n"); r.Output != "" {
			text += ": " + strings.Join(lines[max(len(lines)-most, 0):], " / ")
		}
		words = append(words, text)
	}
	if len(failed) > most {
		words = append(words, fmt.Sprintf("and %d more", len(failed)-most))
	}
	// MAAS also fails the scripts of a server that never started them, and only its log says why.
	reason, err := s.owner.Explain(ctx, t, record.SystemID)
	if !slices.ContainsFunc(failed, func(r api.ScriptResult) bool { return r.Output != "" }) {
		words = append(words, "MAAS says: "+reason)
	}
	return strings.Join(words, "; "), err
}

// failed quarantines a machine that has failed its tests, and ends the task.
func (s scripts) failed(ctx context.Context, t *engine.Task, record *model.MachineRecord, hint string) engine.Result {
	why, err := s.failure(ctx, t, record)
	if err != nil {
		return ownership.Outcome(err)
	}
	toPass := scriptsThat(t.Results, api.ScriptResult.Failed)
	if toPass == nil {
		toPass = scriptsThat(t.Results, func(api.ScriptResult) bool { return true })
	}
	if err := s.owner.QuarantineUntilPassed(ctx, t, record, toPass, "failed testing: "+why); err != nil {
		return ownership.Outcome(err)
	}
	return engine.Refuse(api.CodeMAASFailed, hint, "%s (%s) failed testing: %s", record.LastingName(), record.SystemID, why)
}

func scriptsThat(results []api.ScriptResult, fit func(api.ScriptResult) bool) (names []string) {
	for _, r := range results {
		if fit(r) {
			names = model.With(names, r.Name)
		}
	}
	return names
}

// onDevice names a disk or NIC as whoever must replace it would find it.
func onDevice(record *model.MachineRecord, name string) string {
	if name == "" {
		return ""
	}
	for _, disk := range record.Storage.Devices {
		if disk.Name == name && disk.Serial != "" {
			return fmt.Sprintf(" on disk %s (%s)", name, strings.TrimPrefix(disk.Model+", serial "+disk.Serial, ", "))
		}
	}
	for _, nic := range record.Interfaces {
		if nic.Name == name {
			return fmt.Sprintf(" on NIC %s (%s)", name, nic.MAC)
		}
	}
	return " on " + name
}
