package simulator

import "slices"

// status is a machine's status, numbered as in MAAS.
type status int

const (
	statusNew status = iota
	statusCommissioning
	statusFailedCommissioning
	_
	statusReady
	_
	statusDeployed
	_
	statusBroken
	statusDeploying
	statusAllocated
	statusFailedDeployment
	statusReleasing
	statusFailedReleasing
	statusDiskErasing
	statusFailedDiskErasing
	statusRescueMode
	statusEnteringRescueMode
	statusFailedEnteringRescueMode
	statusExitingRescueMode
	statusFailedExitingRescueMode
	statusTesting
	statusFailedTesting
)

// statusNames has every status of MAAS, since a filter may name those that the simulator never enters.
var statusNames = [...]struct{ filter, label string }{
	{"new", "New"}, {"commissioning", "Commissioning"}, {"failed_commissioning", "Failed commissioning"},
	{"missing", "Missing"}, {"ready", "Ready"}, {"reserved", "Reserved"}, {"deployed", "Deployed"},
	{"retired", "Retired"}, {"broken", "Broken"}, {"deploying", "Deploying"}, {"allocated", "Allocated"},
	{"failed_deployment", "Failed deployment"}, {"releasing", "Releasing"}, {"failed_releasing", "Releasing failed"},
	{"disk_erasing", "Disk erasing"}, {"failed_disk_erasing", "Failed disk erasing"}, {"rescue_mode", "Rescue mode"},
	{"entering_rescue_mode", "Entering rescue mode"}, {"failed_entering_rescue_mode", "Failed to enter rescue mode"},
	{"exiting_rescue_mode", "Exiting rescue mode"}, {"failed_exiting_rescue_mode", "Failed to exit rescue mode"},
	{"testing", "Testing"}, {"failed_testing", "Failed testing"},
}

// failureOf maps each status that ends by itself to the status of its failure.
var failureOf = map[status]status{
	statusCommissioning:      statusFailedCommissioning,
	statusTesting:            statusFailedTesting,
	statusDeploying:          statusFailedDeployment,
	statusReleasing:          statusFailedReleasing,
	statusDiskErasing:        statusFailedDiskErasing,
	statusEnteringRescueMode: statusFailedEnteringRescueMode,
}

func (s status) String() string           { return statusNames[s].label }
func (s status) filter() string           { return statusNames[s].filter }
func (s status) in(others ...status) bool { return slices.Contains(others, s) }

func (s status) releasable() bool {
	return s.in(statusAllocated, statusBroken, statusDeploying, statusDeployed, statusFailedDeployment,
		statusFailedDiskErasing, statusFailedReleasing)
}

func (m *MAAS) setStatus(mc *machine, to status) {
	if to == mc.status {
		return
	}
	description := "From '" + mc.status.String() + "' to '" + to.String() + "'"
	if to == statusAllocated {
		description += " (to " + mc.owner + ")"
	}
	m.log(mc, levelDebug, "Node changed status", description)
	if m.checksPower(mc.status, to) {
		m.checkPowerSoon(mc)
	}
	if _, passing := failureOf[mc.status]; !passing && !mc.status.inRescue() && mc.status != statusFailedTesting {
		mc.previous = mc.status
	}
	m.enter(mc, to)
}

// enter changes the status and logs nothing.
func (m *MAAS) enter(mc *machine, to status) {
	mc.status, mc.statusSince = to, m.now
	mc.epoch++
	if hook := m.onStatus; hook != nil {
		m.notices = append(m.notices, func() { hook(mc.systemID, to.filter()) })
	}
}

// fail ends the operation that mc is in. The reason becomes its status message.
func (m *MAAS) fail(mc *machine, reason string) {
	failed, ok := failureOf[mc.status]
	if !ok {
		return
	}
	m.log(mc, levelError, "Marking node failed", reason)
	mc.statusAction, mc.errorDescription = new("mark_failed"), reason
	if failed == statusFailedCommissioning {
		mc.owner, mc.commissioning.result = "", resultFailed
	}
	if failed == statusFailedTesting {
		mc.endTests(resultFailed)
	}
	m.setStatus(mc, failed)
}

// watch fails the operation that mc has just begun if its server stays silent.
func (m *MAAS) watch(mc *machine) {
	epoch := mc.epoch
	m.after(silenceLimit, func() {
		switch {
		case mc.epoch != epoch:
		case mc.run.alive(), mc.status == statusDeploying && mc.faults[faultHang]:
			m.watch(mc)
		default:
			m.fail(mc, "Node operation '"+mc.status.String()+"' timed out after 30 minutes.")
		}
	})
}
