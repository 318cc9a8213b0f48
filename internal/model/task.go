package model

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// Task is the stored record of one machine's way through an intent.
type Task struct {
	Intent string `json:"intent"`
	Index  int    `json:"index"`
	// SystemID is empty while the task is looking for its machine.
	SystemID string `json:"system_id,omitempty"`
	// Allocation holds the machine, or is to.
	Allocation string `json:"allocation,omitempty"`

	Status TaskStatus `json:"status,omitempty"`
	Step   string     `json:"step,omitempty"`
	// Phase and State belong to the intent's kind, which names its phases and has a type for the rest.
	Phase TaskPhase       `json:"phase,omitempty"`
	State json.RawMessage `json:"state,omitempty"`
	// Action is what an apply does about the member.
	Action api.Action `json:"action,omitempty"`
	// Warm says that the machine comes from stock.
	Warm bool `json:"warm,omitempty"`
	// Try and Gate belong to the current step, and are cleared with it.
	Try  Try      `json:"try,omitzero"`
	Gate api.Gate `json:"gate,omitempty"`
	// Locks are the machines, names and identities that no other task may use meanwhile.
	Locks []string `json:"locks,omitempty"`
	// Slot is the limit that the task counts against, or is queued for since QueuedAt.
	Slot     string    `json:"slot,omitempty"`
	QueuedAt time.Time `json:"queued_at,omitzero"`
	// Allowance moves the intent's deadline for this task.
	Allowance time.Duration `json:"allowance,omitempty"`

	// Member and Set say what the machine should become. Set is merged and rendered.
	Member Member  `json:"member,omitzero"`
	Set    api.Set `json:"set,omitzero"`
	// Token is the agent_name under which this task allocates. It is empty if the task takes no machine.
	Token string `json:"token,omitempty"`
	// Baseline holds the old values of what this task changed on a machine that it did not take.
	Baseline *Baseline `json:"baseline,omitempty"`
	// LaidOut says that a layout which cannot be recognised afterwards has been applied.
	LaidOut bool `json:"laid_out,omitempty"`

	Summary  api.MachineSummary `json:"summary"`
	Message  string             `json:"message,omitempty"`
	Steps    []api.Step         `json:"steps,omitempty"`
	Policies []string           `json:"policies,omitempty"`
	Notes    []string           `json:"notes,omitempty"`
	Events   []string           `json:"events,omitempty"`
	Error    *api.Error         `json:"error,omitempty"`
	Results  []api.ScriptResult `json:"results,omitempty"`
	Erasure  *api.Erasure       `json:"erasure,omitempty"`
	// FailedStep is the step that Error came from.
	FailedStep string `json:"failed_step,omitempty"`
	// Revision is the intent's revision when this task last changed in public.
	Revision uint64 `json:"revision,omitempty"`
}

// Try is what a step knows of its own write to MAAS.
type Try struct {
	// SentAt is stored before the write. Even one that MAAS answers with an error may have happened.
	SentAt time.Time `json:"sent_at,omitzero"`
	Answer Answer    `json:"answer,omitempty"`
	// Releases counts those that MAAS has accepted.
	Releases int `json:"releases,omitempty"`
	// Rounds counts the step's writes, and Faults its errors.
	Rounds int `json:"rounds,omitempty"`
	Faults int `json:"faults,omitempty"`
	// Until ends the step's own wait.
	Until time.Time `json:"until,omitzero"`
}

// Answer is what MAAS has said to a write.
type Answer string

// A write that was refused, or never sent, has no Answer.
const (
	AnswerPending  Answer = "pending"
	AnswerAccepted Answer = "accepted"
)

// Accepted reports whether MAAS has said yes to the step's last write.
func (t Try) Accepted() bool { return t.Answer == AnswerAccepted }

// TaskPhase is how far a task has come, in its kind's own words.
type TaskPhase string

// TaskStatus says which list of steps a task is in, and whether it has finished that.
type TaskStatus string

// A task goes on to the undo steps only if its intent does not succeed.
const (
	TaskWorking TaskStatus = ""
	TaskDone    TaskStatus = "done"
	TaskUndoing TaskStatus = "undoing"
	TaskUndone  TaskStatus = "undone"
)

// Undoing reports whether the task has begun to clean up.
func (t *Task) Undoing() bool { return t.Status == TaskUndoing || t.Status == TaskUndone }

// Done reports whether the task has no step left.
func (t *Task) Done() bool { return t.Status == TaskDone || t.Status == TaskUndone }

// Finish ends the task's list of steps.
func (t *Task) Finish() {
	if t.Undoing() {
		t.Status = TaskUndone
	} else {
		t.Status = TaskDone
	}
}

// Member is what an allocation wants of one machine. A replacement inherits it.
type Member struct {
	Name  string `json:"name,omitempty"`
	Index int    `json:"index,omitempty"`
	Seq   int    `json:"seq,omitempty"`
	// Matches must all fit.
	Matches []api.Match `json:"matches,omitempty"`
	// Set holds the intents' own settings, not rendered.
	Set api.Set `json:"set,omitzero"`
	// Enforced is what the policies in Enforcers have fixed for as long as the machine is held.
	Enforced  api.Set  `json:"enforced,omitzero"`
	Enforcers []string `json:"enforcers,omitempty"`
	// OnRelease is the erase that a grow asked for, which holds only for the members that it added.
	OnRelease api.Erasing `json:"on_release,omitzero"`
	// Source is the intent that listed the member, at Position. Its secrets hold any user data.
	Source   string `json:"source,omitempty"`
	Position int    `json:"position,omitempty"`
	// Replaces is the machine that was this member before, which gives up its name and addresses.
	Replaces string    `json:"replaces,omitempty"`
	Pins     []Pin     `json:"pins,omitempty"`
	Declared *Declared `json:"declared,omitempty"`
	// Loan is set if the member's machine was borrowed.
	Loan Loan `json:"loan,omitzero"`
}

// ID is the task's key.
func (t *Task) ID() string { return TaskID(t.Intent, t.Index) }

// Queued reports whether the task waits behind one of the agent's limits.
func (t *Task) Queued() bool { return !t.QueuedAt.IsZero() }

// Note tells the intent's sender something, once.
func (t *Task) Note(format string, args ...any) {
	t.Notes = With(t.Notes, fmt.Sprintf(format, args...))
}

// Public is the task as others see it.
func (t *Task) Public() api.IntentMachine {
	public := api.IntentMachine{
		Index: t.Index, MachineSummary: t.Summary, Step: t.Step, Action: t.Action, Warm: t.Warm, Gate: t.Gate, Message: t.Message, Steps: t.Steps,
		Policies: t.Policies, Notes: t.Notes, Events: t.Events, Results: t.Results, Erasure: t.Erasure, Error: t.Error,
	}
	public.IPAddresses, public.Tags = orEmpty(public.IPAddresses), orEmpty(public.Tags)
	switch {
	case t.Done() && t.FailedStep != "":
		public.Step = t.FailedStep
	case t.Done() && len(t.Steps) > 0:
		public.Step = t.Steps[len(t.Steps)-1].Name
	case t.Queued(), t.Step == "":
		public.Step = "queued"
	}
	return public
}
