package model

import (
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

	Step    string `json:"step,omitempty"`
	Undoing bool   `json:"undoing,omitempty"`
	Done    bool   `json:"done,omitempty"`
	// Try belongs to the current step, and is cleared with it.
	Try Try `json:"try,omitzero"`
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
	// Configured says that the machine is held and set up, so the other members may deploy.
	Configured bool `json:"configured,omitempty"`
	// Started says that this task asked MAAS to commission or deploy; Deployed, that deploying worked.
	Started  bool `json:"started,omitempty"`
	Deployed bool `json:"deployed,omitempty"`
	// Commissioned says that the machine went through commissioning during the task, whoever started it.
	Commissioned bool        `json:"commissioned,omitempty"`
	Placeholder  Placeholder `json:"placeholder,omitzero"`
	// LastReady is the MAAS event at which the machine was last Ready before a forced release, or -1.
	LastReady int `json:"last_ready,omitempty"`

	// Passed are machines that someone else took first, and Failed those that did not deploy.
	Passed []string `json:"passed,omitempty"`
	Failed []string `json:"failed,omitempty"`
	// Failure is why the last of Failed did not deploy.
	Failure string `json:"failure,omitempty"`
	// Acquitted are the machines whose quarantine the clean-up lifts.
	Acquitted []string `json:"acquitted,omitempty"`
	// Redeploy says that the member's last deployment failed, so that it must be released and allocated first.
	Redeploy bool `json:"redeploy,omitempty"`
	// StandsIn says that the task replaced a member which an earlier intent had allocated.
	StandsIn bool `json:"stands_in,omitempty"`

	Summary  api.MachineSummary `json:"summary"`
	Message  string             `json:"message,omitempty"`
	Steps    []api.Step         `json:"steps,omitempty"`
	Policies []string           `json:"policies,omitempty"`
	Notes    []string           `json:"notes,omitempty"`
	Events   []string           `json:"events,omitempty"`
	Error    *api.Error         `json:"error,omitempty"`
	// FailedStep is the step that Error came from.
	FailedStep string `json:"failed_step,omitempty"`
	// Revision is the intent's revision when this task last changed in public.
	Revision uint64 `json:"revision,omitempty"`
}

// Try is what a step knows of its own write to MAAS.
type Try struct {
	// SentAt is stored before the write. Even one that MAAS answers with an error may have happened.
	SentAt time.Time `json:"sent_at,omitzero"`
	// Accepted says that MAAS answered yes.
	Accepted bool `json:"accepted,omitempty"`
	// Unanswered says that MAAS has said neither yes nor no.
	Unanswered bool `json:"unanswered,omitempty"`
	// Before is a counter of MAAS's from before the write, by which its effect can be told later.
	Before int `json:"before,omitempty"`
	// Rounds counts the step's writes, and Faults its errors.
	Rounds int `json:"rounds,omitempty"`
	Faults int `json:"faults,omitempty"`
	// Until ends the step's own wait.
	Until time.Time `json:"until,omitzero"`
}

// Placeholder is a record that the agent makes in MAAS for a server that MAAS does not know.
type Placeholder struct {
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
		Index: t.Index, MachineSummary: t.Summary, Step: t.Step, Message: t.Message, Steps: t.Steps,
		Policies: t.Policies, Notes: t.Notes, Events: t.Events, Error: t.Error,
	}
	public.IPAddresses, public.Tags = orEmpty(public.IPAddresses), orEmpty(public.Tags)
	switch {
	case t.Done && t.FailedStep != "":
		public.Step = t.FailedStep
	case t.Done && len(t.Steps) > 0:
		public.Step = t.Steps[len(t.Steps)-1].Name
	case t.Queued(), t.Step == "":
		public.Step = "queued"
	}
	return public
}
