package api

// Query filters and pages a list. A filter that does not apply to the list is refused.
type Query struct {
	// ID, Kind and State filter intents.
	ID   string `json:"id,omitempty"`
	Kind Kind   `json:"kind,omitempty"`
	// State also filters allocations, where only active ones are listed without it.
	State string `json:"state,omitempty"`
	// Caller and Labels filter intents and allocations.
	Caller string            `json:"caller,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Allocation and SystemID filter every list.
	Allocation string `json:"allocation,omitempty"`
	SystemID   string `json:"system_id,omitempty"`
	// Name is an intent's id, an allocation's name, or any key of a machine.
	Name string `json:"name,omitempty"`

	// Hostname, Status, Pool, Zone, Tags and Attention filter machines.
	Hostname  string   `json:"hostname,omitempty"`
	Status    string   `json:"status,omitempty"`
	Pool      string   `json:"pool,omitempty"`
	Zone      string   `json:"zone,omitempty"`
	Tags      []string `json:"tags,omitempty"`
	Attention bool     `json:"attention,omitempty"`

	// Limit defaults to 100 and may be up to 1,000. A page may be shorter, to fit one message.
	Limit int `json:"limit,omitempty"`
	// Next is the previous page's Next.
	Next string `json:"next,omitempty"`
}

// Page is one answer to a list query, ordered by id or name.
type Page[T any] struct {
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

// Plan says what an intent would do now. The plan query takes a Request with its kind.
type Plan struct {
	ID         string           `json:"id,omitempty"`
	Kind       Kind             `json:"kind"`
	Allocation string           `json:"allocation,omitempty"`
	Machines   []PlannedMachine `json:"machines"`
	// RuledOut says why the other machines would not be taken.
	RuledOut []RuledOut `json:"ruled_out,omitempty"`
	// Message says what the intent would wait for, or do besides.
	Message string `json:"message,omitempty"`
	// Error is how the intent would fail.
	Error *Error `json:"error,omitempty"`
}

// PlannedMachine is one machine of a Plan.
type PlannedMachine struct {
	MachineSummary
	// Steps are the steps that the machine would go through.
	Steps    []string `json:"steps,omitempty"`
	Policies []string `json:"policies,omitempty"`
	Changes  []Change `json:"changes,omitempty"`
	Notes    []string `json:"notes,omitempty"`
}

// Change is one write to a machine, in words.
type Change struct {
	// What names the setting, such as "hostname" or "interface bond0".
	What string `json:"what"`
	Old  string `json:"old"`
	New  string `json:"new"`
}

// RuledOut counts the machines that one constraint excluded.
type RuledOut struct {
	Constraint string `json:"constraint"`
	Count      int    `json:"count"`
	// Examples are a few of their hostnames.
	Examples []string `json:"examples,omitempty"`
}
