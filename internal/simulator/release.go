package simulator

import "net/http"

func (c *call) release() (any, error) {
	mc := c.mc
	if err := c.checkFlags("erase", "secure_erase", "quick_erase"); err != nil {
		return nil, err
	}
	if c.v37 && mc.isDPU() && c.asksToErase() {
		return nil, invalid(wholeForm, "Erasing disk is disabled for DPUs. For more information, refer to the documentation.")
	}
	if mc.status.in(statusReady, statusReleasing) { // and any erasing that was asked for is skipped
		return c.show(mc), nil
	}
	if !mc.status.releasable() {
		return nil, conflict("Machine cannot be released in its current state ('%s').", mc.status)
	}
	outcome, err := c.releaseOrErase(mc)
	if err != nil {
		return nil, err
	}
	return c.answerAfter(mc, outcome)
}

func (c *call) releaseOrErase(mc *machine) (<-chan error, error) {
	if err := c.clearVMHosts(mc); err != nil {
		return nil, err
	}
	scripts, err := c.askedScripts()
	if err != nil {
		return nil, err
	}
	mc.scriptsAsked, mc.scriptsOnly = scripts, !c.erasing.forced && !c.asksToErase()
	boots := !mc.scriptsOnly || len(scripts) > 0
	if mc.powerState != "off" || boots {
		if err := c.findRack(mc); err != nil {
			return nil, err
		}
	}
	if boots {
		return c.startErasing(mc)
	}
	c.logRequest(mc, "User releasing node")
	if err := mc.checkIdle(powerChange{}); err != nil && mc.powerState != "off" {
		before := mc.status
		c.beginReleasing(mc)
		c.setStatus(mc, before) // but not the agent name
		return nil, err
	}
	return c.startReleasing(mc), nil
}

func (mc *machine) isDPU() bool { return mc.server != nil && mc.server.DPU }

func (m *MAAS) beginReleasing(mc *machine) {
	m.setStatus(mc, statusReleasing)
	m.log(mc, levelInfo, "Releasing", "")
	mc.agentName = ""
	last := mc.deployment
	if mc.deployment = (deployment{}); m.v37 {
		mc.deployment = deployment{resultID: last.resultID, ephemeral: last.ephemeral}
	}
	mc.dropAcquiredFilesystems()
}

// startReleasing drops the agent name at once, and the owner only when the power is off.
func (m *MAAS) startReleasing(mc *machine) <-chan error {
	before := mc.status
	m.beginReleasing(mc)
	if mc.powerState == "off" || !mc.automatic() || m.v37 && mc.isDPU() {
		m.finishReleasing(mc)
		return nil
	}
	return m.changePower(mc, powerChange{done: func(err error) {
		switch {
		case err == nil:
			m.finishReleasing(mc)
		case m.v37:
			m.setStatus(mc, before)
		default:
			m.fail(mc, "Power off for the node failed: "+err.Error())
		}
	}})
}

func (m *MAAS) finishReleasing(mc *machine) {
	mc.releaseAutoAddresses()
	m.removeAcquiredBridges(mc)
	mc.owner, mc.annotations = "", nil
	if mc.commissioning.result == resultPassed {
		m.setStatus(mc, statusReady)
	} else {
		m.setStatus(mc, statusNew)
	}
	m.log(mc, levelInfo, "Released", "")
}

func (c *call) releaseMany() (any, error) {
	machines, err := c.namedMachines()
	if err != nil {
		return nil, err
	}
	machines = filter(machines, func(mc *machine) bool { return mc.status != statusReady })
	for _, mc := range machines {
		if mc.locked || !c.sees(mc) {
			return nil, refuse(http.StatusForbidden, "You don't have the required permission to release the following machine(s): %s.", mc.systemID)
		}
		if !mc.status.releasable() {
			return nil, conflict("Machine(s) cannot be released in their current state: %s ('%s').", mc.systemID, mc.status)
		}
	}
	for _, mc := range machines {
		if _, err := c.releaseOrErase(mc); err != nil {
			return nil, err
		}
	}
	return each(machines, func(mc *machine) string { return mc.systemID }), nil
}

// markBroken never finishes the release of a running machine, which so keeps its annotations, and on 3.7 its owner.
// 3.7 takes the status back if it cannot switch the machine off.
func (c *call) markBroken() (any, error) {
	mc := c.mc
	if mc.owner != c.user {
		return nil, forbidden()
	}
	c.logRequest(mc, "User marking node broken")
	before := mc.status
	var outcome <-chan error
	if mc.status.releasable() {
		outcome = c.startReleasing(mc)
	}
	if c.setStatus(mc, statusBroken); before == statusDeployed {
		mc.previous = before // even if it was off, and so has passed through Ready
	}
	if mc.errorDescription = c.get("comment"); !c.v37 {
		mc.owner = ""
	}
	if !c.v37 || outcome == nil {
		return c.show(mc), nil
	}
	if _, err := c.logIn(mc); err != nil {
		c.setStatus(mc, before) // but not the agent name or the series
	}
	return c.answerAfter(mc, outcome)
}

func (c *call) markFixed() (any, error) {
	if c.mc.status != statusBroken {
		return nil, conflict("Can't mark a non-broken node as 'Ready'.")
	}
	c.logRequest(c.mc, "User marking node fixed")
	c.mc.errorDescription, c.mc.deployment = "", deployment{}
	if c.mc.previous == statusDeployed { // though it is off, with no owner and no OS
		c.setStatus(c.mc, statusDeployed)
	} else {
		c.setStatus(c.mc, statusReady)
	}
	return c.show(c.mc), nil
}
