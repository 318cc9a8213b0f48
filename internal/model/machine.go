// Package model holds the machine as the agent knows it, the stored records,
// and the rules by which identities compare.
package model

import "strings"

// Status is a machine's status, spelt as in MAAS's list filter.
type Status string

// The statuses that the agent acts on. MAAS has more.
const (
	StatusNew                 Status = "new"
	StatusCommissioning       Status = "commissioning"
	StatusFailedCommissioning Status = "failed_commissioning"
	StatusTesting             Status = "testing"
	StatusFailedTesting       Status = "failed_testing"
	StatusReady               Status = "ready"
	StatusAllocated           Status = "allocated"
	StatusDeploying           Status = "deploying"
	StatusDeployed            Status = "deployed"
	StatusFailedDeployment    Status = "failed_deployment"
	StatusReleasing           Status = "releasing"
	StatusFailedReleasing     Status = "failed_releasing"
	StatusDiskErasing         Status = "disk_erasing"
	StatusFailedDiskErasing   Status = "failed_disk_erasing"
	StatusBroken              Status = "broken"
)

// Statuses are all of MAAS's, indexed by its number for each.
var Statuses = [...]Status{
	StatusNew, StatusCommissioning, StatusFailedCommissioning, "missing", StatusReady, "reserved",
	StatusDeployed, "retired", StatusBroken, StatusDeploying, StatusAllocated,
	StatusFailedDeployment, StatusReleasing, StatusFailedReleasing, StatusDiskErasing,
	StatusFailedDiskErasing, StatusRescue, StatusEnteringRescue, StatusFailedEnteringRescue,
	StatusExitingRescue, StatusFailedExitingRescue, StatusTesting, StatusFailedTesting,
}

// The statuses of rescue mode.
const (
	StatusRescue               Status = "rescue_mode"
	StatusEnteringRescue       Status = "entering_rescue_mode"
	StatusFailedEnteringRescue Status = "failed_entering_rescue_mode"
	StatusExitingRescue        Status = "exiting_rescue_mode"
	StatusFailedExitingRescue  Status = "failed_exiting_rescue_mode"
)

// InRescue reports whether a machine is in rescue mode, or on its way in or out.
func (s Status) InRescue() bool { return strings.HasSuffix(string(s), "rescue_mode") }

// Installed reports whether a deployment has written to the disks, or is doing so.
func (s Status) Installed() bool {
	return s == StatusDeploying || s == StatusDeployed || s == StatusFailedDeployment
}

// Machine is what MAAS last said about one machine. It is shared between
// goroutines, so it is never changed in place. Lists are in a stable order.
type Machine struct {
	SystemID      string `json:"system_id"`
	Hostname      string `json:"hostname"`
	Domain        string `json:"domain,omitempty"`
	Status        Status `json:"status"`
	StatusMessage string `json:"status_message,omitempty"`
	Owner         string `json:"owner,omitempty"`
	Locked        bool   `json:"locked,omitempty"`
	Description   string `json:"description,omitempty"`
	DistroSeries  string `json:"distro_series,omitempty"`
	OSystem       string `json:"osystem,omitempty"`
	HWEKernel     string `json:"hwe_kernel,omitempty"`
	// Ephemeral says that the deployment runs in memory.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// DPU says that it is a data processing unit, which MAAS refuses to erase.
	DPU bool `json:"dpu,omitempty"`
	// CommissioningID changes each time commissioning is started.
	CommissioningID int `json:"commissioning_id,omitempty"`
	// TestingID is that of the latest run of tests.
	TestingID int `json:"testing_id,omitempty"`

	PowerState string `json:"power_state,omitempty"`
	PowerType  string `json:"power_type,omitempty"`

	Pool        string            `json:"pool,omitempty"`
	Zone        string            `json:"zone,omitempty"`
	Tags        []string          `json:"tags,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`

	// Serial, Vendor and Product are empty where MAAS says Unknown.
	Serial       string `json:"serial,omitempty"`
	Vendor       string `json:"vendor,omitempty"`
	Product      string `json:"product,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	CPUCount     int    `json:"cpu_count,omitempty"`
	MemoryMiB    int64  `json:"memory,omitempty"`
	BootMethod   string `json:"boot_method,omitempty"`

	PXEMAC      string      `json:"pxe_mac,omitempty"`
	IPAddresses []string    `json:"ip_addresses,omitempty"`
	Interfaces  []Interface `json:"interfaces,omitempty"`
	Storage     Storage     `json:"storage,omitzero"`
}

// FQDN is the hostname with its domain.
func (m *Machine) FQDN() string {
	if m.Domain == "" {
		return m.Hostname
	}
	return m.Hostname + "." + m.Domain
}
