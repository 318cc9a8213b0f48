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
	// ID is the one that the sender chose. Those that start with auto- are the agent's own.
	ID string `json:"id"`
	// Kind is what was asked for.
	Kind Kind `json:"kind"`
	// Caller is empty for the operator.
	Caller string `json:"caller,omitempty"`
	// By is who sent it: a caller, a named operator, or operator. The agent's own say why: expiry, repair, stock, clean_up or a policy's name.
	By string `json:"by"`
	// State is queued, running, or an outcome that never changes: succeeded, failed, cancelled or rejected.
	State State `json:"state"`
	// Allocation names the allocation that the intent makes or acts on.
	Allocation string `json:"allocation,omitempty"`
	// Labels are the request's.
	Labels map[string]string `json:"labels,omitempty"`
	// Revision rises with each change. Of two copies of a record, keep the higher.
	Revision uint64 `json:"revision"`
	// Message says what an intent that has no machines yet is waiting for.
	Message string `json:"message,omitempty"`
	// Queue is there while the intent waits for machines.
	Queue *Queue `json:"queue,omitempty"`
	// Waited is how long it did, to the second, once that is over.
	Waited Duration `json:"waited,omitempty"`
	// Machines lists, in a progress or waiting event, only those that changed.
	Machines []IntentMachine `json:"machines"`
	// Policies names those that applied to any of the machines.
	Policies []string `json:"policies,omitempty"`
	// Error says why the intent did not succeed.
	Error *Error `json:"error,omitempty"`
	// CreatedAt is when NATS stored the request.
	CreatedAt time.Time `json:"created_at"`
	// EndedAt is absent until there is an outcome.
	EndedAt time.Time `json:"ended_at,omitzero"`
	// Abridged marks a duplicate or conflict event that has no machines, labels or policies, and revision 0,
	// because large intents are being resent too often. A query gives the whole record.
	Abridged bool `json:"abridged,omitempty"`
}

// Queue is where an intent stands among those that wait for machines.
type Queue struct {
	// Position counts from 1, among all that wait. Only queries have it, and it changes without a new revision.
	Position int `json:"position,omitempty"`
	// Reason is capacity (the machines are in use), turn (another intent goes first for them),
	// stock (a stock is giving them up) or no_fit (the fleet has too few that fit).
	Reason QueueReason `json:"reason"`
	// Estimate is when the leases of the machines that it waits for end. It is absent when that is not known.
	Estimate time.Time `json:"estimate,omitzero"`
}

// QueueReason says why an intent waits for machines.
type QueueReason string

// The reasons for waiting.
const (
	QueueCapacity QueueReason = "capacity"
	QueueTurn     QueueReason = "turn"
	QueueStock    QueueReason = "stock"
	QueueNoFit    QueueReason = "no_fit"
)

// MachineSummary is what intents and allocations show of a machine.
type MachineSummary struct {
	// SystemID is empty while a commission intent is looking for its server.
	SystemID string `json:"system_id"`
	// Hostname is the machine's name in MAAS, without its domain.
	Hostname string `json:"hostname"`
	// FQDN is the hostname with its domain.
	FQDN string `json:"fqdn,omitempty"`
	// Status is spelt as in MAAS's list filter, such as failed_deployment.
	Status string `json:"status"`
	// PowerState is on, off, unknown or error, as MAAS last saw it.
	PowerState string `json:"power_state,omitempty"`
	// PowerAddress is the BMC's address, with no login.
	PowerAddress string `json:"power_address,omitempty"`
	// PXEMAC is the address of the interface that boots from the network.
	PXEMAC string `json:"pxe_mac"`
	// IPAddresses are those that MAAS has assigned or seen.
	IPAddresses []string `json:"ip_addresses"`
	// Pool is the machine's resource pool.
	Pool string `json:"pool"`
	// Zone is the machine's availability zone.
	Zone string `json:"zone"`
	// Tags are the machine's tags in MAAS.
	Tags []string `json:"tags"`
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
	// Action is what an apply does about the member: keep, add, update, reinstall or remove.
	Action Action `json:"action,omitempty"`
	// Warm says that the machine came from stock, already running.
	Warm bool `json:"warm,omitempty"`
	// Gate is where the machine waits for a resume: drain or ready.
	Gate Gate `json:"gate,omitempty"`
	// Message says what the step is waiting for.
	Message string `json:"message,omitempty"`
	// Steps are those that had work to do, oldest first.
	Steps []Step `json:"steps,omitempty"`
	// Policies names those that applied to this machine, in order.
	Policies []string `json:"policies,omitempty"`
	// Notes tell of what needs knowing: a replacement, or a setting that could not be put back.
	Notes []string `json:"notes,omitempty"`
	// Events are MAAS's last log lines for a machine that failed, oldest first.
	Events []string `json:"events,omitempty"`
	// Results are those of the tests that MAAS has run on it for this intent.
	Results []ScriptResult `json:"results,omitempty"`
	// Erasure is what a retire has to show for its disks.
	Erasure *Erasure `json:"erasure,omitempty"`
	// Error says why this machine failed.
	Error *Error `json:"error,omitempty"`
}

// Step is the timing of one step.
type Step struct {
	// Name says what the step does, such as allocate or deploy.
	Name string `json:"name"`
	// StartedAt is when the machine reached the step.
	StartedAt time.Time `json:"started_at"`
	// EndedAt is absent while the step goes on.
	EndedAt time.Time `json:"ended_at,omitzero"`
}

// Machine is the last known state of a machine in MAAS.
type Machine struct {
	// SystemID is MAAS's id of the machine, which never changes.
	SystemID string `json:"system_id"`
	// Hostname is the machine's name in MAAS, without its domain.
	Hostname string `json:"hostname"`
	// FQDN is the hostname with its domain.
	FQDN string `json:"fqdn"`
	// Domain is the machine's DNS domain.
	Domain string `json:"domain"`
	// Status is spelt as in MAAS's list filter, such as failed_deployment.
	Status string `json:"status"`
	// StatusMessage is MAAS's own line on what the machine is doing.
	StatusMessage string `json:"status_message,omitempty"`
	// Owner is the MAAS user who has the machine allocated.
	Owner string `json:"owner,omitempty"`
	// Locked says that MAAS refuses changes to the machine. The agent never lifts a lock.
	Locked bool `json:"locked,omitempty"`
	// Description is the free text that MAAS keeps for the machine.
	Description string `json:"description,omitempty"`
	// DistroSeries is the release that is deployed or being deployed, such as noble.
	DistroSeries string `json:"distro_series,omitempty"`

	// PowerState is on, off, unknown or error, as MAAS last saw it.
	PowerState string `json:"power_state"`
	// PowerType is MAAS's power driver for the machine, such as ipmi or redfish.
	PowerType string `json:"power_type"`
	// PowerAddress is the BMC's address, with no login.
	PowerAddress string `json:"power_address"`
	// BMCMAC is the BMC's own MAC address, if MAAS knows it.
	BMCMAC string `json:"bmc_mac,omitempty"`

	// PXEMAC is the address of the interface that boots from the network.
	PXEMAC string `json:"pxe_mac"`
	// MACs are the addresses of all the physical interfaces.
	MACs []string `json:"macs"`
	// IPAddresses are those that MAAS has assigned or seen.
	IPAddresses []string `json:"ip_addresses"`
	// Pool is the machine's resource pool.
	Pool string `json:"pool"`
	// Zone is the machine's availability zone.
	Zone string `json:"zone"`
	// Tags are the machine's tags in MAAS.
	Tags []string `json:"tags"`
	// Annotations are MAAS's workload annotations, which last until the machine is released.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Labels are those of the intents that commissioned it, such as an inventory's rack. Only the agent keeps them.
	Labels map[string]string `json:"labels,omitempty"`

	// Serial is the system's serial number, or empty where MAAS says Unknown.
	Serial string `json:"serial"`
	// Vendor is the system's maker, or empty where MAAS says Unknown.
	Vendor string `json:"vendor,omitempty"`
	// Product is the system's model, or empty where MAAS says Unknown.
	Product string `json:"product,omitempty"`
	// Architecture is spelt as in MAAS, such as amd64/generic.
	Architecture string `json:"architecture"`
	// CPUCount is the number of cores, or 0 before commissioning.
	CPUCount int `json:"cpu_count"`
	// Memory is in MiB.
	Memory int64 `json:"memory"`
	// Disks are the physical disks that commissioning found.
	Disks []MachineDisk `json:"disks,omitempty"`
	// Interfaces are the network interfaces, physical or not.
	Interfaces []MachineInterface `json:"interfaces,omitempty"`

	// Held says that one of the agent's allocations holds the machine.
	Held bool `json:"held"`
	// Allocation names the allocation that holds the machine.
	Allocation string `json:"allocation,omitempty"`
	// Placeholder marks a record that the agent made to boot a server, and will remove.
	Placeholder bool `json:"placeholder,omitempty"`
	// Quarantine is absent unless the agent has quarantined the machine.
	Quarantine *Quarantine `json:"quarantine,omitempty"`
	// Attention lists why a person should look at the machine.
	Attention []Attention `json:"attention,omitempty"`
	// Revision rises with each change. Of two copies of a record, keep the higher.
	Revision uint64 `json:"revision"`
}

// MachineDisk is a physical disk.
type MachineDisk struct {
	// Name is the disk's in MAAS, such as sda.
	Name string `json:"name"`
	// Size is in bytes.
	Size int64 `json:"size"`
	// Model is what the disk reports itself to be.
	Model string `json:"model,omitempty"`
	// Tags are the disk's tags in MAAS, such as ssd or rotary.
	Tags []string `json:"tags,omitempty"`
}

// MachineInterface is a network interface.
type MachineInterface struct {
	// Name is the interface's in MAAS and on the deployed system.
	Name string `json:"name"`
	// Type is physical, bond, vlan or bridge.
	Type string `json:"type"`
	// MAC is in lower case, with colons.
	MAC string `json:"mac,omitempty"`
	// Speed is in Mbit/s.
	Speed int `json:"speed,omitempty"`
	// Fabric names the fabric that the interface is connected to, if any.
	Fabric string `json:"fabric,omitempty"`
	// VID is the id of the interface's VLAN, and absent for the untagged one.
	VID int `json:"vid,omitempty"`
	// Subnets are the CIDRs that the interface has links to.
	Subnets []string `json:"subnets,omitempty"`
	// Links say which address it has on each of them.
	Links []MachineLink `json:"links,omitempty"`
}

// MachineLink is an interface's place on a subnet.
type MachineLink struct {
	// Subnet is a CIDR.
	Subnet string `json:"subnet"`
	// Mode is auto, dhcp, static or link_up.
	Mode string `json:"mode"`
	// Address is empty while MAAS has assigned none.
	Address string `json:"address,omitempty"`
}

// Attention is one reason for a person to look.
type Attention struct {
	// Reason is failed, unmatched, quarantined, drifted, erase_owed, orphaned, stale, unconfirmed, unhealthy or outage.
	Reason string `json:"reason"`
	// Message says what has happened.
	Message string `json:"message"`
}

// Allocation is a named set of machines held for a caller.
type Allocation struct {
	// Name is unique in the site while the allocation is active.
	Name string `json:"name"`
	// Caller is who holds the machines, and is empty for the operator.
	Caller string `json:"caller,omitempty"`
	// By is who sent the intent that made the allocation.
	By string `json:"by"`
	// State is active or released.
	State string `json:"state"`
	// Intent is the id of the intent that made the allocation.
	Intent string `json:"intent"`
	// Labels are those of the intent that made the allocation.
	Labels map[string]string `json:"labels,omitempty"`
	// Machines are those that it holds now.
	Machines []MachineSummary `json:"machines"`
	// OnRelease says how the disks are erased when the machines are released, or the allocation expires.
	OnRelease *Erasing `json:"on_release,omitempty"`
	// Protected says that its Deployed members are wiped or powered off only by an intent whose approve names them.
	Protected bool `json:"protected,omitempty"`
	// Spec is the last apply, with digests in place of its user data.
	Spec *Request `json:"spec,omitempty"`
	// Stock is absent unless its spec makes it one.
	Stock *StockLevel `json:"stock,omitempty"`
	// Attention says why repair or refilling has stopped.
	Attention []Attention `json:"attention,omitempty"`
	// Drift lists what others have done to the machines, oldest first.
	Drift []Drift `json:"drift,omitempty"`
	// CreatedAt is when the allocation was made.
	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is when the agent will release the allocation, and absent if it has no ttl.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// GraceUntil takes the place of ExpiresAt when the agent was away near the end of the lease.
	GraceUntil time.Time `json:"grace_until,omitzero"`
	// Missing lists the members that it has lost, until it grows again or a release names them.
	Missing []MachineSummary `json:"missing,omitempty"`
	// Revision rises with each change. Of two copies of a record, keep the higher.
	Revision uint64 `json:"revision"`
}

// Drift is a change that someone else made to a held machine.
type Drift struct {
	// SystemID names the machine that was changed.
	SystemID string `json:"system_id"`
	// What is released, taken, renamed, locked, broken or deleted.
	What string `json:"what"`
	// Message says the same in words.
	Message string `json:"message"`
	// At is when the agent noticed.
	At time.Time `json:"at"`
}

// Health is an agent's own state. It is also the data of agent events.
type Health struct {
	// Site is the one that the agent serves.
	Site string `json:"site"`
	// Agent names the process, and is new at each start.
	Agent string `json:"agent"`
	// Version is the agent's release.
	Version string `json:"version,omitempty"`
	// Leader is true for the site's one active agent, and false for a standby.
	Leader bool `json:"leader"`
	// Ready says that the agent has its records and a working NATS and, if it leads, a working MAAS.
	Ready bool `json:"ready"`
	// NATSConnected says that the agent has a connection to NATS.
	NATSConnected bool `json:"nats_connected"`
	// MAASReachable says that MAAS answers and takes the key. It is always false on a standby.
	MAASReachable bool `json:"maas_reachable"`
	// MAASSlow says that the leader is over 20 s late in reading MAAS's event log, so that machines may not be as shown.
	MAASSlow bool `json:"maas_slow,omitempty"`
	// MAASVersion is MAAS's release. Only the leader knows it.
	MAASVersion string `json:"maas_version,omitempty"`
	// LastPoll is when MAAS's event log was last read.
	LastPoll time.Time `json:"last_poll,omitzero"`
	// Complete is false while the agent is still learning the fleet.
	Complete bool `json:"complete"`
	// Machines is how many machines the agent knows.
	Machines int `json:"machines"`
	// OpenIntents is how many intents are queued or running.
	OpenIntents int `json:"open_intents"`
	// Time is the agent's clock, by which leases run out.
	Time time.Time `json:"time,omitzero"`
	// Message says what is wrong, or what an agent event is about.
	Message string `json:"message,omitempty"`
}
