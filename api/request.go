// Package api holds what other systems see of maas-agent: the wire types, the
// NATS subjects and a Go client.
package api

// Kind says what an intent asks for.
type Kind string

// The kinds of intent.
const (
	KindCommission Kind = "commission"
	KindAllocate   Kind = "allocate"
	KindConfigure  Kind = "configure"
	KindDeploy     Kind = "deploy"
	KindRelease    Kind = "release"
	KindPower      Kind = "power"
	KindRenew      Kind = "renew"
	KindCancel     Kind = "cancel"
)

// MaxRequestSize is the most bytes that one intent may have on the wire.
const MaxRequestSize = 512 << 10

// Request is an intent as its sender writes it. Each kind takes only some of
// the fields; the agent rejects the others by name.
type Request struct {
	// ID is chosen by the sender. Sending it again does no new work.
	ID   string `json:"id,omitempty"`
	Kind Kind   `json:"kind,omitempty"`
	// Labels are free text for policies, templates and queries.
	Labels map[string]string `json:"labels,omitempty"`
	// Timeout is counted from when the intent was stored.
	Timeout Duration `json:"timeout,omitempty"`

	Machine *MachineRef `json:"machine,omitempty"`
	// Allocation names a set of held machines. A new one defaults to the id.
	Allocation string `json:"allocation,omitempty"`
	Set        *Set   `json:"set,omitempty"`

	BMC          *BMC   `json:"bmc,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	// Boot says whether a server that MAAS does not know yet may be started.
	Boot    Boot               `json:"boot,omitempty"`
	Options *CommissionOptions `json:"options,omitempty"`
	// Expect checks the hardware after commissioning.
	Expect       *Match `json:"expect,omitempty"`
	Recommission bool   `json:"recommission,omitempty"`

	Match *Match `json:"match,omitempty"`
	// Count is all or nothing, and defaults to 1.
	Count   int      `json:"count,omitempty"`
	Members []Member `json:"members,omitempty"`
	// Grow adds to an allocation that exists.
	Grow bool `json:"grow,omitempty"`
	// Spread is "zone" to balance the machines over zones.
	Spread string `json:"spread,omitempty"`
	// Wait is how long to queue for capacity.
	Wait Duration `json:"wait,omitempty"`
	// Mark set to false leaves the machines Ready in MAAS.
	Mark *bool `json:"mark,omitempty"`
	// Adopt takes over a named machine that the agent's MAAS user already holds.
	Adopt bool `json:"adopt,omitempty"`
	// TTL releases the allocation when it runs out.
	TTL       Duration `json:"ttl,omitempty"`
	OnRelease *Erasing `json:"on_release,omitempty"`

	DistroSeries string `json:"distro_series,omitempty"`
	HWEKernel    string `json:"hwe_kernel,omitempty"`
	// UserData is plain text for cloud-init, and never a template.
	UserData       string    `json:"user_data,omitempty"`
	Comment        string    `json:"comment,omitempty"`
	InstallKVM     bool      `json:"install_kvm,omitempty"`
	InstallRackd   bool      `json:"install_rackd,omitempty"`
	RegisterVMHost bool      `json:"register_vmhost,omitempty"`
	Ephemeral      bool      `json:"ephemeral,omitempty"`
	EnableHWSync   bool      `json:"enable_hw_sync,omitempty"`
	WaitFor        WaitFor   `json:"wait_for,omitempty"`
	OnFailure      OnFailure `json:"on_failure,omitempty"`
	// MaxReplacements is for each member, and defaults to 2.
	MaxReplacements *int `json:"max_replacements,omitempty"`

	Erase       bool `json:"erase,omitempty"`
	SecureErase bool `json:"secure_erase,omitempty"`
	QuickErase  bool `json:"quick_erase,omitempty"`
	// Force lets the operator act on a machine that the agent does not hold.
	Force bool `json:"force,omitempty"`

	State Power `json:"state,omitempty"`

	// Intent is the id of the intent to cancel.
	Intent string `json:"intent,omitempty"`
}

// MachineRef names one machine. One key is enough.
type MachineRef struct {
	SystemID string `json:"system_id,omitempty"`
	// Hostname may also be a fully qualified name.
	Hostname     string `json:"hostname,omitempty"`
	MAC          string `json:"mac,omitempty"`
	Serial       string `json:"serial,omitempty"`
	BMCMAC       string `json:"bmc_mac,omitempty"`
	PowerAddress string `json:"power_address,omitempty"`
}

// BMC says how MAAS controls a server's power.
type BMC struct {
	// Type is MAAS's power type, such as ipmi or redfish.
	Type    string `json:"type,omitempty"`
	Address string `json:"address,omitempty"`
	// Credentials names a login in the agent's config, in place of User and Password.
	Credentials string `json:"credentials,omitempty"`
	User        string `json:"user,omitempty"`
	Password    string `json:"password,omitempty"`
	// Parameters go to MAAS under its own names, such as node_id.
	Parameters map[string]Scalar `json:"parameters,omitempty"`
}

// CommissionOptions are MAAS's commissioning options.
type CommissionOptions struct {
	EnableSSH            bool     `json:"enable_ssh,omitempty"`
	SkipBMCConfig        bool     `json:"skip_bmc_config,omitempty"`
	SkipNetworking       bool     `json:"skip_networking,omitempty"`
	SkipStorage          bool     `json:"skip_storage,omitempty"`
	CommissioningScripts []string `json:"commissioning_scripts,omitempty"`
	// TestingScripts may be ["none"] to run no tests.
	TestingScripts   []string          `json:"testing_scripts,omitempty"`
	ScriptParameters map[string]Scalar `json:"script_parameters,omitempty"`
}

// Match picks machines. The empty Match fits any machine.
type Match struct {
	SystemID    string `json:"system_id,omitempty"`
	Hostname    string `json:"hostname,omitempty"`
	MinCPUCount int    `json:"min_cpu_count,omitempty"`
	// MinMemory is in MiB.
	MinMemory int64    `json:"min_memory,omitempty"`
	Arch      string   `json:"arch,omitempty"`
	Tags      []string `json:"tags,omitempty"`
	NotTags   []string `json:"not_tags,omitempty"`
	Zone      string   `json:"zone,omitempty"`
	Pool      string   `json:"pool,omitempty"`
	// Storage is in MAAS's constraint syntax, such as "root:200(ssd),data:400".
	Storage string `json:"storage,omitempty"`
	// Interfaces is in MAAS's constraint syntax, such as "data:fabric=fabric-0".
	Interfaces string `json:"interfaces,omitempty"`
	// Where is a CEL expression over machine.
	Where string `json:"where,omitempty"`
}

// Member gives one machine of an allocation its own values over the shared ones.
type Member struct {
	Name     string `json:"name,omitempty"`
	Match    *Match `json:"match,omitempty"`
	Set      *Set   `json:"set,omitempty"`
	UserData string `json:"user_data,omitempty"`
}

// Erasing says how disks are erased on release. SecureErase and QuickErase each imply Erase.
type Erasing struct {
	Erase       bool `json:"erase,omitempty"`
	SecureErase bool `json:"secure_erase,omitempty"`
	QuickErase  bool `json:"quick_erase,omitempty"`
}

// Boot says when the agent may start a server that MAAS does not know yet.
type Boot string

// The boot modes. BootIfOff is the default.
const (
	BootIfOff  Boot = "if_off"
	BootAlways Boot = "always"
	BootNever  Boot = "never"
)

// WaitFor says when a deployment has ended.
type WaitFor string

// The ends of a deployment. WaitForDeployed is the default.
const (
	WaitForDeployed  WaitFor = "deployed"
	WaitForCloudInit WaitFor = "cloud-init"
)

// OnFailure says what happens to a machine whose deployment fails.
type OnFailure string

// The answers to a failed deployment. OnFailureRelease is the default.
const (
	OnFailureRelease OnFailure = "release"
	OnFailureKeep    OnFailure = "keep"
	OnFailureReplace OnFailure = "replace"
)

// Power is what a power intent asks for.
type Power string

// The power actions.
const (
	PowerOn    Power = "on"
	PowerOff   Power = "off"
	PowerCycle Power = "cycle"
)
