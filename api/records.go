package api

import "time"

// State is where an intent stands.
type State string

// The states of an intent. The last four are outcomes, and never change.
const (
	StateQueued    State = "queued"
	StateRunning   State = "running"
	StateSucceeded State = "succeeded"
	StateFailed    State = "failed"
	StateCancelled State = "cancelled"
	StateRejected  State = "rejected"
)

// Ended reports whether s is an outcome.
func (s State) Ended() bool {
	return s == StateSucceeded || s == StateFailed || s == StateCancelled || s == StateRejected
}

// Intent is the agent's record of one request.
type Intent struct {
	ID   string `json:"id"`
	Kind Kind   `json:"kind"`
	// Caller is empty for the operator.
	Caller     string            `json:"caller,omitempty"`
	State      State             `json:"state"`
	Allocation string            `json:"allocation,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Revision   uint64            `json:"revision"`
	// Message says what an intent that has no machines yet is waiting for.
	Message string `json:"message,omitempty"`
	// Machines lists, in a progress event, only those that changed.
	Machines  []IntentMachine `json:"machines"`
	Policies  []string        `json:"policies,omitempty"`
	Error     *Error          `json:"error,omitempty"`
	CreatedAt time.Time       `json:"created_at"`
	EndedAt   time.Time       `json:"ended_at,omitzero"`
}

// MachineSummary is what intents and allocations show of a machine.
type MachineSummary struct {
	// SystemID is empty while a commission intent is looking for its server.
	SystemID     string   `json:"system_id"`
	Hostname     string   `json:"hostname"`
	FQDN         string   `json:"fqdn,omitempty"`
	Status       string   `json:"status"`
	PowerState   string   `json:"power_state,omitempty"`
	PowerAddress string   `json:"power_address,omitempty"`
	PXEMAC       string   `json:"pxe_mac"`
	IPAddresses  []string `json:"ip_addresses"`
	Pool         string   `json:"pool"`
	Zone         string   `json:"zone"`
	Tags         []string `json:"tags"`
	// Member is the machine's name within its allocation.
	Member string `json:"member,omitempty"`
	// Held says that an allocation holds the machine.
	Held bool `json:"held"`
}

// IntentMachine is one machine's way through an intent.
type IntentMachine struct {
	// Index is the machine's place in the intent. A replacement keeps it.
	Index int `json:"index"`
	MachineSummary
	// Step is the current or last step, or "queued" behind one of the agent's limits.
	Step string `json:"step"`
	// Message says what the step is waiting for.
	Message  string   `json:"message,omitempty"`
	Steps    []Step   `json:"steps,omitempty"`
	Policies []string `json:"policies,omitempty"`
	// Notes tell of what needs knowing: a replacement, or a setting that could not be put back.
	Notes []string `json:"notes,omitempty"`
	// Events are MAAS's last log lines for a machine that failed, oldest first.
	Events []string `json:"events,omitempty"`
	Error  *Error   `json:"error,omitempty"`
}

// Step is the timing of one step.
type Step struct {
	Name      string    `json:"name"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// Machine is the last known state of a machine in MAAS.
type Machine struct {
	SystemID string `json:"system_id"`
	Hostname string `json:"hostname"`
	FQDN     string `json:"fqdn"`
	Domain   string `json:"domain"`
	// Status is spelt as in MAAS's list filter, such as failed_deployment.
	Status        string `json:"status"`
	StatusMessage string `json:"status_message,omitempty"`
	Owner         string `json:"owner,omitempty"`
	Locked        bool   `json:"locked,omitempty"`
	Description   string `json:"description,omitempty"`
	DistroSeries  string `json:"distro_series,omitempty"`

	PowerState   string `json:"power_state"`
	PowerType    string `json:"power_type"`
	PowerAddress string `json:"power_address"`
	BMCMAC       string `json:"bmc_mac,omitempty"`

	PXEMAC      string            `json:"pxe_mac"`
	MACs        []string          `json:"macs"`
	IPAddresses []string          `json:"ip_addresses"`
	Pool        string            `json:"pool"`
	Zone        string            `json:"zone"`
	Tags        []string          `json:"tags"`
	Annotations map[string]string `json:"annotations,omitempty"`

	// Serial, Vendor and Product are empty where MAAS says Unknown.
	Serial       string `json:"serial"`
	Vendor       string `json:"vendor,omitempty"`
	Product      string `json:"product,omitempty"`
	Architecture string `json:"architecture"`
	CPUCount     int    `json:"cpu_count"`
	// Memory is in MiB.
	Memory     int64              `json:"memory"`
	Disks      []MachineDisk      `json:"disks,omitempty"`
	Interfaces []MachineInterface `json:"interfaces,omitempty"`

	Held       bool   `json:"held"`
	Allocation string `json:"allocation,omitempty"`
	// Placeholder marks a record that the agent made to boot a server, and will remove.
	Placeholder bool `json:"placeholder,omitempty"`
	// Attention lists why a person should look at the machine.
	Attention []Attention `json:"attention,omitempty"`
	Revision  uint64      `json:"revision"`
}

// MachineDisk is a physical disk.
type MachineDisk struct {
	Name string `json:"name"`
	// Size is in bytes.
	Size  int64    `json:"size"`
	Model string   `json:"model,omitempty"`
	Tags  []string `json:"tags,omitempty"`
}

// MachineInterface is a network interface.
type MachineInterface struct {
	Name string `json:"name"`
	Type string `json:"type"`
	MAC  string `json:"mac,omitempty"`
	// Speed is in Mbit/s.
	Speed   int      `json:"speed,omitempty"`
	Fabric  string   `json:"fabric,omitempty"`
	VID     int      `json:"vid,omitempty"`
	Subnets []string `json:"subnets,omitempty"`
}

// Attention is one reason for a person to look.
type Attention struct {
	// Reason is failed, unmatched, quarantined, drifted, erase_owed or orphaned.
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Allocation is a named set of machines held for a caller.
type Allocation struct {
	Name   string `json:"name"`
	Caller string `json:"caller,omitempty"`
	// State is active or released.
	State string `json:"state"`
	// Intent is the id of the intent that made the allocation.
	Intent    string            `json:"intent"`
	Labels    map[string]string `json:"labels,omitempty"`
	Machines  []MachineSummary  `json:"machines"`
	OnRelease *Erasing          `json:"on_release,omitempty"`
	// Drift lists what others have done to the machines, oldest first.
	Drift     []Drift   `json:"drift,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Revision  uint64    `json:"revision"`
}

// Drift is a change that someone else made to a held machine.
type Drift struct {
	SystemID string `json:"system_id"`
	// What is released, taken, renamed, locked, broken or deleted.
	What    string    `json:"what"`
	Message string    `json:"message"`
	At      time.Time `json:"at"`
}

// Health is an agent's own state. It is also the data of agent events.
type Health struct {
	Site    string `json:"site"`
	Agent   string `json:"agent"`
	Version string `json:"version,omitempty"`
	Leader  bool   `json:"leader"`
	// Ready says that the agent can take intents and answer queries.
	Ready         bool `json:"ready"`
	NATSConnected bool `json:"nats_connected"`
	// MAASReachable, MAASVersion and LastPoll are known to the leader only.
	MAASReachable bool      `json:"maas_reachable"`
	MAASVersion   string    `json:"maas_version,omitempty"`
	LastPoll      time.Time `json:"last_poll,omitzero"`
	// Complete is false while the agent is still learning the fleet.
	Complete    bool `json:"complete"`
	Machines    int  `json:"machines"`
	OpenIntents int  `json:"open_intents"`
	// Message says what is wrong, or what an agent event is about.
	Message string `json:"message,omitempty"`
}
