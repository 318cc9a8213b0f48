package handlers

import (
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/planner"
)

// The phases of an allocate task, and of a deploy task, which goes on where that ends.
const (
	// phasePreparing takes the machine and configures it.
	phasePreparing model.TaskPhase = ""
	// phaseResetting first releases a member whose last deployment failed.
	phaseResetting model.TaskPhase = "resetting"
	// phaseReplacing first gives back a machine that has failed to deploy.
	phaseReplacing  model.TaskPhase = "replacing"
	phaseConfigured model.TaskPhase = "configured"
	// phaseDeploying and phaseDeployed follow the task's own deploy call.
	phaseDeploying model.TaskPhase = "deploying"
	phaseDeployed  model.TaskPhase = "deployed"
	// phaseFound is for a machine that someone else had deployed.
	phaseFound model.TaskPhase = "found"
	// phaseWaiting is for a member that a rollout has yet to touch, and phaseFinished for one that it has deployed and seen back.
	phaseWaiting  model.TaskPhase = "waiting"
	phaseFinished model.TaskPhase = "finished"
	// phaseWatching is for a member that an earlier apply has left deploying.
	phaseWatching model.TaskPhase = "watching"
)

func configured(t *model.Task) bool {
	return t.Phase != phasePreparing && t.Phase != phaseResetting && t.Phase != phaseReplacing
}

func started(t *model.Task) bool   { return t.Phase == phaseDeploying || succeeded(t) }
func succeeded(t *model.Task) bool { return t.Phase == phaseDeployed || t.Phase == phaseFinished }
func deployed(t *model.Task) bool  { return succeeded(t) || t.Phase == phaseFound }

// source is how a task has come by its machine.
type source string

const (
	// sourceMember was in the allocation already.
	sourceMember  source = ""
	sourceChosen  source = "chosen"
	sourceAdopted source = "adopted"
	// sourceStandIn was chosen to replace a machine that the intent had not chosen.
	sourceStandIn source = "stand_in"
)

type allocateState struct {
	Source source `json:"source,omitempty"`
	// Passed are machines that someone else took first.
	Passed []string `json:"passed,omitempty"`
	// Failed are those that did not deploy, and Failure says why the last did not.
	Failed  []string `json:"failed,omitempty"`
	Failure string   `json:"failure,omitempty"`
	// Cleared are the machines whose quarantine the clean-up lifts.
	Cleared []string `json:"cleared,omitempty"`
	// Deployment is nil in a deploy, whose machines all get the intent's.
	Deployment *model.Deployment `json:"deployment,omitempty"`
	Rollout    rolloutState      `json:"rollout,omitzero"`
}

// stateOf is for the tasks of allocate, deploy, apply and replace.
func stateOf(t *engine.Task) *allocateState { return engine.State[allocateState](t) }

func adopts(t *engine.Task) bool { return stateOf(t).Source == sourceAdopted }

// took reports whether the task has taken its machine, and so may give it back.
func took(t *engine.Task) bool { return t.Token != "" && t.SystemID != "" }

// deploymentFor is what the task is to deploy.
func deploymentFor(t *engine.Task) model.Deployment {
	if own := stateOf(t).Deployment; own != nil {
		return *own
	}
	return planner.DeploymentOf(t.Intent)
}
