package model

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// Stored records are shared between goroutines. A writer gets a shallow copy,
// and replaces a slice, map or pointer instead of changing what it refers to.

// Phase is how far an intent has come.
type Phase string

// An intent claims all its machines or none, works on each, and settles once its outcome is known.
const (
	PhaseClaim  Phase = "claim"
	PhaseWork   Phase = "work"
	PhaseSettle Phase = "settle"
	PhaseEnded  Phase = "ended"
)

// Trigger says why the agent sent itself an intent.
type Trigger string

// The triggers of the agent's own intents.
const (
	TriggerDiscovered       Trigger = "discovered"
	TriggerReady            Trigger = "ready"
	TriggerExternalAllocate Trigger = "external_allocate"
	TriggerExpiry           Trigger = "expiry"
	TriggerCleanUp          Trigger = "clean_up"
	TriggerRefill           Trigger = "refill"
	TriggerGiveWay          Trigger = "give_way"
	TriggerRepair           Trigger = "repair"
	TriggerSchedule         Trigger = "schedule"
)

// Intent is the stored record of one request.
type Intent struct {
	// Request has had its secrets taken out. They are stored apart, if HasSecrets.
	Request    api.Request `json:"request"`
	HasSecrets bool        `json:"has_secrets,omitempty"`
	Caller     string      `json:"caller,omitempty"`
	Digest     string      `json:"digest"`
	Trigger    Trigger     `json:"trigger,omitempty"`
	// Author is a named operator, or the policy that the agent acts on.
	Author string `json:"author,omitempty"`
	// Policies are those that made the agent send this intent.
	Policies   []string `json:"policies,omitempty"`
	Allocation string   `json:"allocation,omitempty"`

	// Sequence and StoredAt are the message's in the intent stream, and tell a redelivery from a duplicate.
	Sequence   uint64    `json:"sequence,omitempty"`
	StoredAt   time.Time `json:"stored_at"`
	AcceptedAt time.Time `json:"accepted_at"`
	// LastEvent is the newest of MAAS's events that was known when a forced intent was sent.
	LastEvent int `json:"last_event,omitempty"`
	// Arrival orders intents.
	Arrival  uint64    `json:"arrival"`
	Deadline time.Time `json:"deadline"`
	// Allowance moves the deadline by the time spent behind earlier intents, where it has been since QueuedAt.
	Allowance time.Duration `json:"allowance,omitempty"`
	QueuedAt  time.Time     `json:"queued_at,omitzero"`
	// Resumed has, by GateKey, the resume intent that has opened a gate.
	Resumed map[string]string `json:"resumed,omitempty"`

	Phase   Phase  `json:"phase"`
	Message string `json:"message,omitempty"`
	// Waiting is nil unless the claim waits for machines. Waited is how long it did.
	Waiting *Waiting      `json:"waiting,omitempty"`
	Waited  time.Duration `json:"waited,omitempty"`
	// Tasks is how many task records the claim made.
	Tasks int `json:"tasks,omitempty"`

	Outcome   api.State           `json:"outcome,omitempty"`
	Error     *api.Error          `json:"error,omitempty"`
	DecidedAt time.Time           `json:"decided_at,omitzero"`
	Result    []api.IntentMachine `json:"result,omitempty"`
	EndedAt   time.Time           `json:"ended_at,omitzero"`
	Revision  uint64              `json:"revision"`
}

// ID is the intent's id.
func (i *Intent) ID() string { return i.Request.ID }

// By is who has sent the intent, or what made the agent do so.
func (i *Intent) By() string {
	switch {
	case i.Author != "":
		return i.Author
	case i.Trigger == TriggerRefill, i.Trigger == TriggerGiveWay:
		return api.ByStock
	case i.Trigger != "" && len(i.Policies) > 0:
		return i.Policies[0]
	case i.Trigger != "":
		return string(i.Trigger)
	case i.Sequence != 0 || !strings.HasPrefix(i.ID(), "auto-"):
		return cmp.Or(i.Caller, api.ByOperator)
	case strings.HasPrefix(i.ID(), "auto-expire-"): // A tombstone of format 1 has only its id to tell.
		return api.ByExpiry
	}
	return api.ByAgent
}

// Open reports whether the intent has yet to end.
func (i *Intent) Open() bool { return i.Phase != PhaseEnded }

// Undoing reports whether the intent's tasks should be cleaning up.
func (i *Intent) Undoing() bool { return i.Outcome != "" && i.Outcome != api.StateSucceeded }

// stoppedUnclaimed reports whether the intent is about to end without ever having run.
func (i *Intent) stoppedUnclaimed() bool {
	return i.Phase == PhaseSettle && i.Undoing() && i.Tasks == 0
}

// Tombstone is what is kept for good: enough to know the intent again, and its outcome.
func (i *Intent) Tombstone() *Intent {
	stone := &Intent{
		Request: api.Request{ID: i.ID(), Kind: i.Request.Kind}, Caller: i.Caller, Digest: i.Digest, Allocation: i.Allocation,
		Sequence: i.Sequence, StoredAt: i.StoredAt, Phase: PhaseEnded, Outcome: i.Outcome, EndedAt: i.EndedAt, Revision: i.Revision,
	}
	if stone.By() != i.By() {
		stone.Author = i.By()
	}
	if i.Error != nil {
		stone.Error = Errorf(i.Error.Code, "%.200s", i.Error.Message)
	}
	return stone
}

// Public is the intent as others see it. An open intent shows its tasks.
func (i *Intent) Public(tasks []*Task) api.Intent {
	public := api.Intent{
		ID: i.ID(), Kind: i.Request.Kind, Caller: i.Caller, By: i.By(), State: i.state(tasks), Allocation: i.Allocation,
		Labels: i.Request.Labels, Revision: i.Revision, Message: i.Message, Machines: orEmpty(i.Result),
		Policies: i.Policies, Error: i.Error, CreatedAt: i.StoredAt, EndedAt: i.EndedAt, Waited: api.Duration(i.Waited.Round(time.Second)),
	}
	if i.Waiting != nil {
		public.Queue = &api.Queue{Reason: i.Waiting.Reason, Estimate: i.Waiting.Estimate}
	}
	if i.stoppedUnclaimed() {
		public.Error = nil // It comes with the outcome, a moment later.
	}
	for _, task := range tasks {
		public.Machines = append(public.Machines, task.Public())
		public.Revision = max(public.Revision, task.Revision)
	}
	for _, machine := range public.Machines {
		public.Policies = With(public.Policies, machine.Policies...)
	}
	return public
}

func (i *Intent) state(tasks []*Task) api.State {
	switch {
	case i.Phase == PhaseEnded:
		return i.Outcome
	case i.Phase == PhaseClaim, i.stoppedUnclaimed():
		return api.StateQueued
	}
	state := api.StateRunning
	for _, task := range tasks {
		if task.Queued() {
			state = api.StateQueued
		} else if !task.Done() {
			return api.StateRunning
		}
	}
	return state
}

// TaskID is the key of an intent's task.
func TaskID(intent string, index int) string { return intent + "." + strconv.Itoa(index) }

// GateKey names one task's gate.
func GateKey(index int, gate api.Gate) string { return strconv.Itoa(index) + ":" + string(gate) }
