package handlers

import (
	"time"

	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// The phases of a commission task, which say who has had the machine commissioned during it.
const (
	phaseNotCommissioned model.TaskPhase = ""
	// phaseObserved is for a server that enlisted by itself, or that someone else had commissioned.
	phaseObserved      model.TaskPhase = "observed"
	phaseCommissioning model.TaskPhase = "commissioning"
)

type commissionState struct {
	Placeholder placeholder `json:"placeholder,omitzero"`
	// Asked is the machine for which a commission call may have been sent. Unlike the step's Try, it lasts into the clean-up.
	Asked string `json:"asked,omitempty"`
	// PreviousRun is the machine's commissioning id from before the call, by which the call's effect can be told.
	PreviousRun int `json:"previous_run,omitempty"`
}

// placeholder is a record that the agent makes in MAAS for a server that MAAS does not know.
type placeholder struct {
	// Hostname is random and is stored first, so that the record can be found after a lost reply.
	Hostname string `json:"hostname"`
	SystemID string `json:"system_id,omitempty"`
	// MAC is made up, for the power types that need one.
	MAC string `json:"mac,omitempty"`
	// Taken says that the server has enlisted into this record, which is then the real one.
	Taken bool `json:"taken,omitempty"`
	// AskedAt is when a create was sent that MAAS has not answered.
	AskedAt time.Time `json:"asked_at,omitzero"`
}

func placeholderOf(t *engine.Task) *placeholder { return &engine.State[commissionState](t).Placeholder }

func noteObserved(t *engine.Task) {
	if t.Phase == phaseNotCommissioned {
		t.Phase = phaseObserved
	}
}
