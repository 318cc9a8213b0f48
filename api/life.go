package api

import (
	"strings"
	"time"
)

// What a maintain intent asks for, in its State.
const (
	MaintainOut    Power = "out"
	MaintainRescue Power = "rescue"
	MaintainIn     Power = "in"
)

// ScriptResult is one test's outcome, on one disk or NIC if it runs for each.
type ScriptResult struct {
	// Name is the script's.
	Name string `json:"name"`
	// Status is MAAS's word in lower case, such as passed, failed or timed_out.
	Status string `json:"status"`
	// Device names the disk or NIC that was tested.
	Device string `json:"device,omitempty"`
	// Output is the end of what a script that failed has printed.
	Output string `json:"output,omitempty"`
}

// Passed reports whether the script has ended in a way that MAAS accepts.
func (r ScriptResult) Passed() bool {
	return r.Status == "passed" || r.Status == "skipped" || r.Status == "degraded"
}

// Failed reports whether the script has failed or timed out. One that was aborted has neither passed nor failed.
func (r ScriptResult) Failed() bool {
	return strings.HasPrefix(r.Status, "failed") || r.Status == "timed_out"
}

// Quarantine says why no intent picks a machine.
type Quarantine struct {
	// Reason is its author's, or the agent's own.
	Reason string `json:"reason"`
	// By is who asked for it, as in an intent.
	By string `json:"by"`
	// At is when it began.
	At time.Time `json:"at,omitzero"`
}

// Erasure is the record of how a retired machine's disks were erased.
type Erasure struct {
	// SystemID is MAAS's id of the machine.
	SystemID string `json:"system_id"`
	// Hostname is the name that it had.
	Hostname string `json:"hostname"`
	// Serial is the system's serial number, or empty where MAAS has none.
	Serial string `json:"serial"`
	// Disks are the physical disks that MAAS knew of.
	Disks []ErasedDisk `json:"disks"`
	// Method is the one asked for: secure, quick, "secure, or else quick" or full.
	Method string `json:"method"`
	// StartedAt is when the agent began to have it erased.
	StartedAt time.Time `json:"started_at"`
	// EndedAt is when the agent saw the erase end, well or not.
	EndedAt time.Time `json:"ended_at,omitzero"`
	// Verified says that MAAS's log, or the output of its script, shows this erase to have finished.
	Verified bool `json:"verified"`
	// Evidence has those lines.
	Evidence []string `json:"evidence"`
	// NotChecked says what the evidence does not show.
	NotChecked []string `json:"not_checked"`
}

// ErasedDisk is one disk of an Erasure.
type ErasedDisk struct {
	// Name is the disk's in MAAS, such as sda.
	Name string `json:"name"`
	// Serial is the disk's serial number.
	Serial string `json:"serial"`
	// Model is what the disk reports itself to be.
	Model string `json:"model,omitempty"`
	// Size is in bytes.
	Size int64 `json:"size"`
}
