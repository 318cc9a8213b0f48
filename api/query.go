package api

// Query filters and pages a list. A filter that does not apply to the list is refused.
type Query struct {
	// ID picks one intent, however old.
	ID string `json:"id,omitempty"`
	// Kind filters intents by what they ask for.
	Kind Kind `json:"kind,omitempty"`
	// State filters intents and allocations. Without it, only active allocations are listed.
	State string `json:"state,omitempty"`
	// Caller filters intents and allocations by who sent or holds them.
	Caller string `json:"caller,omitempty"`
	// By filters intents by who sent them, and allocations by who made or holds them.
	By string `json:"by,omitempty"`
	// Labels filters intents, machines and allocations, which must have every one.
	Labels map[string]string `json:"labels,omitempty"`
	// Allocation keeps the records of the allocation with this name, in any list.
	Allocation string `json:"allocation,omitempty"`
	// SystemID keeps the records that involve this machine, in any list.
	SystemID string `json:"system_id,omitempty"`
	// Name is an intent's id, an allocation's name, or any key of a machine.
	Name string `json:"name,omitempty"`
	// Since keeps the intents that were sent or ended since then, the machines and allocations that changed, and the entries of a history.
	Since Since `json:"since,omitempty"`

	// Hostname filters machines, by short or fully qualified name.
	Hostname string `json:"hostname,omitempty"`
	// MAC filters machines by the address of any network card, in any usual spelling.
	MAC string `json:"mac,omitempty"`
	// Serial filters machines by the system's serial number.
	Serial string `json:"serial,omitempty"`
	// BMCMAC filters machines by the MAC address of the BMC.
	BMCMAC string `json:"bmc_mac,omitempty"`
	// PowerAddress filters machines by the address of the BMC.
	PowerAddress string `json:"power_address,omitempty"`
	// Status filters machines by MAAS's status, such as ready or failed_deployment.
	Status string `json:"status,omitempty"`
	// Pool filters machines by resource pool.
	Pool string `json:"pool,omitempty"`
	// Zone filters machines by availability zone.
	Zone string `json:"zone,omitempty"`
	// Tags filters machines, which must have every one.
	Tags []string `json:"tags,omitempty"`
	// Attention keeps only the machines that a person should look at.
	Attention bool `json:"attention,omitempty"`

	// Limit defaults to 100 and may be up to 1,000. A page may be shorter, to fit one message.
	Limit int `json:"limit,omitempty"`
	// Next is the previous page's Next.
	Next string `json:"next,omitempty"`
}

// Page is one answer to a list query, ordered by id or name.
type Page[T any] struct {
	// Items are the records that fit the query.
	Items []T `json:"items"`
	// Next is empty on the last page.
	Next string `json:"next"`
	// Sequence is a place in the event stream: the events after it miss nothing that this page lacks.
	Sequence uint64 `json:"sequence"`
	// Complete is false while the agent is still learning the fleet.
	Complete bool `json:"complete"`
}

// CallerHeader on a plan query has the plan worked out for that caller. It needs no proof, since a plan changes nothing.
const CallerHeader = "Maas-Agent-Caller"

// PlanQueued starts the Message of a plan that has no machines, because its intent would have to wait.
const PlanQueued = "it would be queued: "

// Plan says what an intent would do now. The plan query takes a Request with its kind.
type Plan struct {
	// ID is the request's, if it gave one.
	ID string `json:"id,omitempty"`
	// Kind is what the request asks for.
	Kind Kind `json:"kind"`
	// Allocation names the allocation that the intent would make or act on.
	Allocation string `json:"allocation,omitempty"`
	// Machines are those that the intent would act on.
	Machines []PlannedMachine `json:"machines"`
	// Changes are those that an apply would make to the allocation itself: its protection, lease and repair.
	Changes []Change `json:"changes,omitempty"`
	// RuledOut says why the other machines would not be taken.
	RuledOut []RuledOut `json:"ruled_out,omitempty"`
	// Message says what the intent would wait for, or do besides.
	Message string `json:"message,omitempty"`
	// Digest stands for the machines and their use. Send it as plan_digest to act only on what was shown.
	Digest string `json:"digest,omitempty"`
	// Error is how the intent would fail.
	Error *Error `json:"error,omitempty"`
}

// PlannedMachine is one machine of a Plan.
type PlannedMachine struct {
	MachineSummary
	// Action is what an apply would do about the member: keep, add, update, reinstall or remove.
	Action Action `json:"action,omitempty"`
	// Warm says that the machine would come from stock, already running.
	Warm bool `json:"warm,omitempty"`
	// Wipes says that the machine is running, and would be released or reinstalled.
	Wipes bool `json:"wipes,omitempty"`
	// Stops says that the machine is running, and would be powered off or cycled.
	Stops bool `json:"stops,omitempty"`
	// Steps are the steps that the machine would go through.
	Steps []string `json:"steps,omitempty"`
	// Policies names those that would apply, in order.
	Policies []string `json:"policies,omitempty"`
	// Changes are the settings that would be written, in order.
	Changes []Change `json:"changes,omitempty"`
	// Notes tell of anything else that needs knowing about the machine.
	Notes []string `json:"notes,omitempty"`
}

// Change is one write to a machine, in words.
type Change struct {
	// What names the setting, such as "hostname" or "interface bond0".
	What string `json:"what"`
	// Old is the present value, or empty if there is none.
	Old string `json:"old"`
	// New is the wanted value, or empty for a removal.
	New string `json:"new"`
}

// RuledOut counts the machines that one constraint excluded.
type RuledOut struct {
	// Constraint says in words what the machines did not meet.
	Constraint string `json:"constraint"`
	// Count is how many machines it excluded.
	Count int `json:"count"`
	// Examples are a few of their hostnames.
	Examples []string `json:"examples,omitempty"`
}

// WaitingForMAAS is the message of an intent that cannot begin for want of MAAS.
const WaitingForMAAS = "waiting for MAAS, which cannot be reached or refuses the API key"
