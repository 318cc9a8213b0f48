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
	KindApply      Kind = "apply"
	KindResume     Kind = "resume"
	KindReplace    Kind = "replace"
	KindForget     Kind = "forget"
	KindTest       Kind = "test"
	KindMaintain   Kind = "maintain"
	KindRetire     Kind = "retire"
)

// Kinds lists the kinds of intent.
func Kinds() []Kind {
	return []Kind{
		KindCommission, KindAllocate, KindConfigure, KindDeploy, KindRelease, KindPower, KindRenew, KindCancel,
		KindApply, KindResume, KindReplace, KindForget, KindTest, KindMaintain, KindRetire,
	}
}

// MaxRequestSize is the most bytes that one intent may have on the wire.
const MaxRequestSize = 512 << 10

// Request is an intent as its sender writes it. Each kind takes only some of
// the fields; the agent rejects the others by name.
type Request struct {
	// ID is chosen by the sender. Sending it again does no new work.
	ID string `json:"id,omitempty"`
	// Kind says what is asked for. On NATS it may be left out, since the subject has it.
	Kind Kind `json:"kind,omitempty"`
	// Labels are free text for policies, templates and queries.
	Labels map[string]string `json:"labels,omitempty"`
	// Timeout is how long it may take, counted from when it was stored.
	Timeout Duration `json:"timeout,omitempty"`

	// Machine names the one machine to act on.
	Machine *MachineRef `json:"machine,omitempty"`
	// Allocation names a set of held machines. A new one defaults to the id.
	Allocation string `json:"allocation,omitempty"`
	// Set says what the machines should be, over what policies say.
	Set *Set `json:"set,omitempty"`

	// BMC is how to reach the power controller of a server to commission.
	BMC *BMC `json:"bmc,omitempty"`
	// Architecture is for a server that MAAS does not know yet; by default amd64/generic.
	Architecture string `json:"architecture,omitempty"`
	// Boot is when to start a server that MAAS does not know yet: if_off (the default), always or never.
	Boot Boot `json:"boot,omitempty"`
	// Options are passed to MAAS's commissioning.
	Options *CommissionOptions `json:"options,omitempty"`
	// Expect checks the hardware after commissioning, and quarantines a machine that fails.
	Expect *Match `json:"expect,omitempty"`
	// Recommission commissions a machine again although it is Ready or Broken.
	Recommission bool `json:"recommission,omitempty"`

	// Match says which machines may be allocated. An empty one fits any.
	Match *Match `json:"match,omitempty"`
	// Count is how many machines to take, all or none; by default 1.
	Count int `json:"count,omitempty"`
	// Members gives each machine its own values, in place of Count.
	Members []Member `json:"members,omitzero"`
	// Grow adds to the allocation, or makes it if there is none.
	Grow bool `json:"grow,omitempty"`
	// Spread balances the machines over each zone, or over the values of one of their labels, such as rack.
	Spread string `json:"spread,omitempty"`
	// Wait is how long to queue for capacity.
	Wait Duration `json:"wait,omitempty"`
	// Borrow is set to false to leave alone the machines that are kept for a waiting intent, however short the ttl.
	Borrow *bool `json:"borrow,omitempty"`
	// Mark is set to false to hold the machines but leave them Ready in MAAS. A deploy cannot do that.
	Mark *bool `json:"mark,omitempty"`
	// Adopt takes over a named machine that the agent's MAAS user already holds.
	Adopt bool `json:"adopt,omitempty"`
	// TTL releases the allocation when it runs out. A renew lifts the lease with none.
	TTL Duration `json:"ttl,omitempty"`
	// OnRelease says how the disks are erased when the machines are released, or the ttl runs out.
	OnRelease *Erasing `json:"on_release,omitempty"`

	// DistroSeries is the release to deploy, such as noble. Without it MAAS uses its default.
	DistroSeries string `json:"distro_series,omitempty"`
	// HWEKernel is the kernel to deploy, such as hwe-22.04.
	HWEKernel string `json:"hwe_kernel,omitempty"`
	// UserData is text for cloud-init. It appears in no event or answer.
	UserData string `json:"user_data,omitempty"`
	// UserDataTemplate makes the user data a template, with the values that a set's templates have.
	UserDataTemplate bool `json:"user_data_template,omitempty"`
	// Comment goes into MAAS's event log with the deploy or release.
	Comment string `json:"comment,omitempty"`
	// InstallKVM has MAAS make the machine a libvirt VM host.
	InstallKVM bool `json:"install_kvm,omitempty"`
	// InstallRackd has MAAS make the machine a rack controller.
	InstallRackd bool `json:"install_rackd,omitempty"`
	// RegisterVMHost has MAAS make the machine an LXD VM host.
	RegisterVMHost bool `json:"register_vmhost,omitempty"`
	// Ephemeral runs the system in memory, and leaves the disks alone.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// EnableHWSync has the deployed system keep MAAS told of changes to its hardware.
	EnableHWSync bool `json:"enable_hw_sync,omitempty"`
	// EnableKernelCrashDump has the deployed system save a dump when its kernel crashes. It needs MAAS 3.6, 4 cores, and 6 GiB to 2 TiB of memory.
	EnableKernelCrashDump bool `json:"enable_kernel_crash_dump,omitempty"`
	// LicenseKey is the product key for a Windows image. It appears in no event or answer.
	LicenseKey string `json:"license_key,omitempty"`
	// WaitFor is what ends the intent: deployed (the default), or cloud-init once the user data has run.
	WaitFor WaitFor `json:"wait_for,omitempty"`
	// OnFailure says what happens to a machine that fails to deploy: release (the default), keep or replace.
	OnFailure OnFailure `json:"on_failure,omitempty"`
	// MaxReplacements is for each member under on_failure: replace; by default 2.
	MaxReplacements *int `json:"max_replacements,omitempty"`

	// Erase has the disks erased before the machine is Ready again.
	Erase bool `json:"erase,omitempty"`
	// SecureErase uses the disks' own secure erase, and implies Erase.
	SecureErase bool `json:"secure_erase,omitempty"`
	// QuickErase wipes only the start and end of each disk, and implies Erase.
	QuickErase bool `json:"quick_erase,omitempty"`
	// Force lets the operator act on a machine that the agent does not hold.
	Force bool `json:"force,omitempty"`

	// State is what a power intent asks for: on, off or cycle. For maintain it is out, rescue or in.
	State Power `json:"state,omitempty"`

	// Intent is the id of the intent to cancel or resume.
	Intent string `json:"intent,omitempty"`
	// Gate is the one that a resume is meant for: drain or ready. Without it, whichever the machine waits at.
	Gate Gate `json:"gate,omitempty"`

	// Protect keeps Deployed members from being wiped or powered off without approve. It is the default for an apply with no ttl.
	Protect *bool `json:"protect,omitempty"`
	// Approve names the Deployed members of a protected allocation that this intent may wipe or power off, by system id or hostname, or is all.
	Approve []string `json:"approve,omitempty"`
	// PlanDigest is a plan's digest. If the machines, their names or their use have changed since, the intent fails before any write.
	PlanDigest string `json:"plan_digest,omitempty"`
	// Revision is free text. Changing it has every member reinstalled.
	Revision string `json:"revision,omitempty"`
	// Rollout says how members are reinstalled and removed: batch, pause and gates.
	Rollout *Rollout `json:"rollout,omitempty"`
	// Repair has lost and unhealthy members replaced: after, max. Without it they are only reported.
	Repair *Repair `json:"repair,omitempty"`
	// Stock keeps the members deployed and waiting, for a deploy with from. Its callers may take them, besides the operator.
	Stock *Stock `json:"stock,omitempty"`
	// From names a stock to take running machines from. What that cannot give is deployed from its spec.
	From string `json:"from,omitempty"`
	// SSHKeys are public keys for the default user. They appear in no event or answer.
	SSHKeys []string `json:"ssh_keys,omitempty"`
	// Priority lets a waiting intent go before those with a lower one: from -100 to 100, and 0 by default. Only the operator may give it.
	Priority int `json:"priority,omitempty"`
	// Scripts are the names or tags of the tests to run. Without them MAAS runs its default. In a release they are release scripts, which need MAAS 3.5.
	Scripts []string `json:"scripts,omitempty"`
	// ScriptParameters are passed to the scripts, under MAAS's names for them. They appear in no event or answer.
	ScriptParameters map[string]Scalar `json:"script_parameters,omitempty"`
	// Delete has a retired machine deleted from MAAS, once its erase has been shown.
	Delete bool `json:"delete,omitempty"`
	// Reason says why a machine is replaced, taken out or retired, and is kept with its quarantine.
	Reason string `json:"reason,omitempty"`
}

// MachineRef names one machine. One key is enough.
type MachineRef struct {
	// SystemID is MAAS's id of the machine.
	SystemID string `json:"system_id,omitempty"`
	// Hostname may also be a fully qualified name.
	Hostname string `json:"hostname,omitempty"`
	// MAC is the address of any of its network cards, in any usual spelling.
	MAC string `json:"mac,omitempty"`
	// Serial is the system's serial number.
	Serial string `json:"serial,omitempty"`
	// BMCMAC is the MAC address of its BMC.
	BMCMAC string `json:"bmc_mac,omitempty"`
	// PowerAddress is the address of its BMC: an IP address, a host name or a URL.
	PowerAddress string `json:"power_address,omitempty"`
}

// BMC says how MAAS controls a server's power.
type BMC struct {
	// Type is MAAS's power type, such as ipmi or redfish.
	Type string `json:"type,omitempty"`
	// Address is an IP address, a host name or a URL. Without it the agent waits for the server to enlist.
	Address string `json:"address,omitempty"`
	// Credentials names a login in the agent's config, in place of User and Password.
	Credentials string `json:"credentials,omitempty"`
	// User is the login's name.
	User string `json:"user,omitempty"`
	// Password goes to MAAS, and appears in no event, answer or log.
	Password string `json:"password,omitempty"`
	// Parameters go to MAAS under its own names, such as node_id.
	Parameters map[string]Scalar `json:"parameters,omitempty"`
}

// CommissionOptions are MAAS's commissioning options.
type CommissionOptions struct {
	// EnableSSH leaves the machine on and open to SSH after commissioning.
	EnableSSH bool `json:"enable_ssh,omitempty"`
	// SkipBMCConfig keeps MAAS from adding its own user to the BMC.
	SkipBMCConfig bool `json:"skip_bmc_config,omitempty"`
	// SkipNetworking keeps the machine's network configuration as it is.
	SkipNetworking bool `json:"skip_networking,omitempty"`
	// SkipStorage keeps the machine's storage configuration as it is.
	SkipStorage bool `json:"skip_storage,omitempty"`
	// CommissioningScripts are the names or tags of the scripts to run besides MAAS's own.
	CommissioningScripts []string `json:"commissioning_scripts,omitempty"`
	// TestingScripts are the names or tags of the tests to run, or ["none"].
	TestingScripts []string `json:"testing_scripts,omitempty"`
	// ScriptParameters are passed to the scripts, under MAAS's names for them.
	ScriptParameters map[string]Scalar `json:"script_parameters,omitempty"`
}

// Match picks machines. The empty Match fits any machine.
type Match struct {
	// SystemID picks one machine by MAAS's id.
	SystemID string `json:"system_id,omitempty"`
	// Hostname picks one machine by its short or fully qualified name.
	Hostname string `json:"hostname,omitempty"`
	// MinCPUCount is the least number of cores.
	MinCPUCount int `json:"min_cpu_count,omitempty"`
	// MinMemory is in MiB.
	MinMemory int64 `json:"min_memory,omitempty"`
	// Arch is an architecture, such as amd64 or arm64/generic.
	Arch string `json:"arch,omitempty"`
	// Tags must all be on the machine.
	Tags []string `json:"tags,omitzero"`
	// NotTags must all be absent from the machine.
	NotTags []string `json:"not_tags,omitzero"`
	// Zone is the availability zone that the machine must be in.
	Zone string `json:"zone,omitempty"`
	// Pool is the resource pool that the machine must be in.
	Pool string `json:"pool,omitempty"`
	// Storage is in MAAS's constraint syntax, such as "root:200(ssd),data:400".
	Storage string `json:"storage,omitempty"`
	// Interfaces is in MAAS's constraint syntax, such as "data:fabric=fabric-0".
	Interfaces string `json:"interfaces,omitempty"`
	// Where is a CEL expression over machine.
	Where string `json:"where,omitempty"`
}

// Member gives one machine of an allocation its own values over the shared ones.
type Member struct {
	// Name tells the machine apart within its allocation. A replacement inherits it.
	Name string `json:"name,omitempty"`
	// Match applies over the intent's own, for this machine.
	Match *Match `json:"match,omitempty"`
	// Set applies over the intent's own, for this machine.
	Set *Set `json:"set,omitempty"`
	// UserData takes the place of the intent's own, for this machine.
	UserData string `json:"user_data,omitempty"`
	// Addresses gives the machine a static IP address on each interface that it names.
	Addresses map[string]string `json:"addresses,omitempty"`
}

// Erasing says how disks are erased on release. SecureErase and QuickErase each imply Erase.
type Erasing struct {
	// Erase has the disks erased before the machine is Ready again.
	Erase bool `json:"erase,omitempty"`
	// SecureErase uses the disks' own secure erase.
	SecureErase bool `json:"secure_erase,omitempty"`
	// QuickErase wipes only the start and end of each disk.
	QuickErase bool `json:"quick_erase,omitempty"`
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
