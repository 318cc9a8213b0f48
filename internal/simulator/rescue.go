package simulator

import "time"

// pollTime is how often a rack asks each BMC for the power state.
const pollTime = 5 * time.Minute

func (s status) inRescue() bool { return s >= statusRescueMode && s <= statusFailedExitingRescueMode }

// rescueMode makes the caller the owner for good, and replaces the user data. The agent name and annotations stay.
func (c *call) rescueMode() (any, error) {
	mc := c.mc
	if !mc.status.in(statusNew, statusFailedCommissioning, statusReady, statusAllocated, statusFailedDeployment, statusDeployed,
		statusBroken, statusFailedDiskErasing, statusFailedTesting, statusEnteringRescueMode, statusFailedEnteringRescueMode,
		statusExitingRescueMode) {
		return nil, conflict("Invalid transition: %s -> %s.", mc.status, statusEnteringRescueMode)
	}
	if err := c.checkPower(mc, cycle); err != nil {
		return nil, err
	}
	c.logRequest(mc, "User starting rescue mode")
	mc.owner, mc.deployment.userData = c.user, nil
	c.setStatus(mc, statusEnteringRescueMode)
	c.log(mc, levelInfo, "Entering rescue mode", "")
	c.watch(mc)
	change := cycle
	change.done = func(err error) {
		if err != nil {
			c.fail(mc, "Power cycle for the node failed: "+err.Error())
		}
	}
	c.changePower(mc, change)
	return c.show(mc), nil
}

func (r *run) enterRescueMode() {
	if r.mc.faults[faultRescue] {
		r.fail(r.mc, "Failed to enter rescue mode.")
		return
	}
	r.log(r.mc, levelInfo, "Rescue mode", "")
	r.moveTo(statusRescueMode)
}

// exitRescueMode changes the power only for a machine that was Ready, Broken or Deployed. Any other is left
// running, and fails at the next poll.
func (c *call) exitRescueMode() (any, error) {
	mc := c.mc
	if !mc.status.inRescue() {
		return nil, conflict("Invalid transition: %s -> %s.", mc.status, statusExitingRescueMode)
	}
	c.logRequest(mc, "User stopping rescue mode")
	c.setStatus(mc, statusExitingRescueMode)
	if !mc.previous.in(statusReady, statusBroken, statusDeployed) {
		epoch := mc.epoch
		c.after(pollTime, func() {
			if mc.epoch == epoch {
				c.leaveRescueMode(mc, false)
			}
		})
		return c.show(mc), nil
	}
	change := powerChange{}
	if mc.previous == statusDeployed {
		change = cycle
	}
	change.done = func(err error) { c.leaveRescueMode(mc, err == nil) }
	c.changePower(mc, change)
	return c.show(mc), nil
}

func (m *MAAS) leaveRescueMode(mc *machine, worked bool) {
	if !worked {
		m.log(mc, levelInfo, "Failed exiting rescue mode", "")
		m.setStatus(mc, statusFailedExitingRescueMode)
		return
	}
	if mc.previous != statusDeployed {
		mc.owner = ""
	}
	m.log(mc, levelInfo, "Exited rescue mode", "")
	m.setStatus(mc, mc.previous)
}
