// Package handlers has a file for each kind of intent: how it is written, who may send it, and its steps.
// A kind with many steps has further files, which start with its name.
package handlers

import (
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/stock"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/policies"
)

// The limits that steps queue for.
const (
	SlotCommissioning = "commissioning"
	SlotDeploying     = "deploying"
)

// Senders says who may send a kind of intent.
type Senders int

const (
	// OperatorOnly is also for a caller whose config lists the kind.
	OperatorOnly Senders = iota
	AnyCaller
	// NoCaller is the operator's, whatever a caller's config lists.
	NoCaller
)

// Kind declares a kind of intent.
type Kind struct {
	request.Kind
	Senders Senders
	// Timeout is for an intent that gives none, besides its wait.
	Timeout func(config.Timeouts) api.Duration
	// MakesAllocation says that the allocation's name defaults to the intent's id.
	MakesAllocation bool
	// Relieves says that it frees machines or ends other intents, and so is never turned away for lack of room.
	Relieves bool
	// Urgent lets a small one go first in the request budget.
	Urgent bool
	// New builds its handler, which keeps only the parts that it uses.
	New func(Parts) engine.Handler
}

// Parts are what a leader has to build handlers from.
type Parts struct {
	Config      config.Config
	Policies    func() *policies.List
	Store       *store.Store
	Fleet       *fleet.Fleet
	MAAS        *maas.Client
	Engine      *engine.Engine
	Owner       *ownership.Manager
	Allocations *allocations.Manager
	Stock       *stock.Manager
	Targets     *planner.Targets
	Drafter     *planner.Drafter
	Chooser     *planner.Chooser
}

// Kinds and Requests, which reads and checks them, are filled in before main starts. They are for the agent's own use.
var (
	Kinds    = map[api.Kind]Kind{}
	Requests = request.Kinds{}
)

func declare(kind Kind) { Kinds[kind.Name], Requests[kind.Name] = kind, kind.Kind }

// Register gives the engine a handler for every kind.
func Register(parts Parts) {
	built := map[api.Kind]engine.Handler{}
	for name, kind := range Kinds {
		handler := kind.New(parts)
		if slices.Contains(kind.Fields, "plan_digest") {
			handler.Claim = asPlanned(parts.Store, handler.Claim)
		}
		built[name] = handler
	}
	parts.Engine.Handle(built)
}

// outcome is ownership.Outcome for a step that may have had nothing to do.
func outcome(worked bool, err error) engine.Result {
	if err == nil && !worked {
		return engine.Skip()
	}
	return ownership.Outcome(err)
}

// targetSelectors are for a kind that acts on all of an allocation unless it names a machine.
func targetSelectors(api.Request) []string { return []string{"machine", "match", "members"} }

// again has a step look at what its call has done.
func again(err error) engine.Result {
	if err != nil {
		return ownership.Outcome(err)
	}
	return engine.Again()
}

func wrongState(record *model.MachineRecord, more, hint string) *api.Error {
	return model.Hinted(api.CodeWrongState, hint, "%s is %s%s", record.Hostname, record.Status, more)
}

// asFound is a machine as the claim found it. The intent means no other.
type asFound struct {
	From  model.Status `json:"from"`
	Owner string       `json:"owner,omitempty"`
}

func found(record *model.MachineRecord) asFound {
	return asFound{From: record.Status, Owner: record.Owner}
}
