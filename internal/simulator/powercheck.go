package simulator

import "time"

// powerCheckWait is how long after certain status changes MAAS asks the BMC for the power state.
const powerCheckWait = 20 * time.Second

// checkedChanges are the status changes that MAAS follows with a power check. Nothing calls a check off.
var checkedChanges = map[status][]status{
	statusCommissioning: {statusReady, statusFailedCommissioning},
	statusTesting:       {statusReady, statusAllocated, statusDeployed, statusFailedTesting},
	statusDeploying:     {statusDeployed, statusFailedDeployment},
	statusDiskErasing:   {statusFailedDiskErasing},
}

func (m *MAAS) checksPower(from, to status) bool {
	return m.queryDelay > 0 && to.in(checkedChanges[from]...)
}

// checkPowerSoon is that check. MAAS reads the row, asks the BMC, and saves only if the answer is news to it.
func (m *MAAS) checkPowerSoon(mc *machine) {
	m.after(powerCheckWait, func() {
		if !mc.deleted && mc.automatic() && !m.rackDown {
			m.askBMC(mc, func(string) {})
		}
	})
}

// savePowerState stores a BMC's answer. 3.4 stores it in the row that it read before asking, and so undoes
// whatever was written meanwhile.
func (m *MAAS) savePowerState(mc, row *machine, state string) {
	if state == row.powerState || mc.deleted {
		return
	}
	if !m.v37 {
		if other := m.byHostname[row.hostname]; other != nil && other != mc {
			return // the old row no longer passes validation
		}
		m.restoreRow(mc, row)
	}
	mc.powerState = state
	if mc.status == statusReleasing && state == "off" && mc.wipeEpoch != mc.epoch {
		m.finishReleasing(mc)
	}
}

// restoreRow puts back the columns of the node table, and logs nothing. Annotations, tags, user data, interfaces
// and storage have tables of their own.
func (m *MAAS) restoreRow(mc, row *machine) {
	if mc.hostname != row.hostname || mc.pool != row.pool || mc.zone != row.zone || mc.domain != row.domain ||
		mc.description != row.description || mc.status != row.status || mc.locked != row.locked {
		mc.counts.LostWrites++
	}
	m.rename(mc, row.hostname)
	mc.domain, mc.pool, mc.zone, mc.description = row.domain, row.pool, row.zone, row.description
	mc.architecture, mc.minKernel, mc.locked = row.architecture, row.minKernel, row.locked
	mc.owner, mc.agentName, mc.errorDescription = row.owner, row.agentName, row.errorDescription
	if mc.status == row.status {
		return
	}
	userData := mc.deployment.userData
	mc.deployment, mc.commissioning, mc.testing = row.deployment, row.commissioning, row.testing
	mc.deployment.userData = userData
	if row.status.in(statusReady, statusAllocated) {
		mc.releaseAutoAddresses()
	}
	if row.status == statusReady {
		mc.dropAcquiredFilesystems()
	}
	m.enter(mc, row.status)
}

// LoadRow begins a power check at a moment of the test's choosing, and save ends it as on 3.4, with the old row.
func (m *MAAS) LoadRow(id string) (save func()) {
	var mc *machine
	var row machine
	m.locked(func() { mc = m.byID[id]; row = *mc })
	return func() { m.locked(func() { m.restoreRow(mc, &row) }) }
}
