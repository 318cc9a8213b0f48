package simulator

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
)

const rackID = "rack01"

var (
	errNoAnswer = errors.New("could not contact the BMC (simulated)")
	errBadLogin = errors.New("the BMC refused the user name or password (simulated)")
	// errPowerCommand is all that 3.7 tells of either: the rack runs the driver as a program.
	errPowerCommand = errors.New("ExitError: exit status 1")
)

func noRack() error {
	return &refusal{http.StatusServiceUnavailable, "Unable to connect to any rack controller " + rackID + "; no connections available.", "10"}
}

// automatic says whether MAAS can control and ask for the machine's power at all.
func (mc *machine) automatic() bool { return mc.bmc.powerType != "manual" && mc.bmc.powerType != "" }

func (mc *machine) observePower(state string) {
	if stuck := mc.status == statusExitingRescueMode && mc.previous == statusAllocated; mc.automatic() && !stuck { // MAAS fails to save an Allocated machine with no owner
		mc.powerState = state
	}
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

func (m *MAAS) answers(mc *machine, s *server) bool {
	return !m.rackDown && !m.bmcsDown && !s.Dead && !mc.faults[faultPower]
}

// logIn is one attempt to talk to mc's BMC.
func (m *MAAS) logIn(mc *machine) (*server, error) {
	s := m.controlled(mc)
	if !m.answers(mc, s) {
		return s, errNoAnswer
	}
	if mc.bmc.powerType != "webhook" && !s.accepts(mc.bmc) {
		s.failedLogins++
		return s, errBadLogin
	}
	mc.bmcReached = true
	return s, nil
}

// findRack is MAAS choosing a rack controller for a power call. Only the first time does it try the BMC,
// so later a dead BMC is found out only after the reply.
func (c *call) findRack(mc *machine) error {
	switch {
	case !mc.automatic():
		return nil
	case mc.bmcReached && c.rackDown:
		return noRack()
	case mc.bmcReached:
		return nil
	}
	if _, err := c.logIn(mc); err == nil {
		return nil
	}
	return c.unreachable(mc)
}

func (c *call) unreachable(mc *machine) error {
	reason := "No rack controllers can access the BMC of node " + mc.hostname
	c.logAs(c.user, mc, levelWarning, "Failed to query node's BMC", "("+c.user+") - "+reason)
	return refuse(http.StatusServiceUnavailable, "%s", reason)
}

// revert takes back a status that MAAS has committed but could not act on. It takes back nothing else.
func (c *call) revert(mc *machine, to status) {
	c.log(mc, levelWarning, "Failed to query node's BMC", "("+c.user+") - Aborting "+strings.ToUpper(mc.status.filter())+
		" and reverting to "+strings.ToUpper(to.filter())+". Unable to power control the node. Please check power credentials.")
	c.setStatus(mc, to)
}

type powerChange struct {
	on     bool
	reboot bool // restart a running server whatever its driver would do
	cycle  bool // ask the rack for a cycle even if MAAS believes the server off
	// done gets the outcome, unless the machine has changed status meanwhile.
	done func(error)
}

// action is the rack's name for the change.
func (change powerChange) action(mc *machine) string {
	if change.cycle || change.reboot && mc.powerState == "on" {
		return "cycle"
	}
	return onOff(change.on)
}

// powerAction is a change that is under way, with everyone who has asked for it.
type powerAction struct {
	name    string
	waiting []func(error)
}

// checkPower is findRack, and then 3.4's rack refusing to start one change while it works on another.
func (c *call) checkPower(mc *machine, change powerChange) error {
	if err := c.findRack(mc); err != nil {
		return err
	}
	return mc.checkIdle(change)
}

func (mc *machine) checkIdle(change powerChange) error {
	if mc.powering == nil || mc.powering.name == change.action(mc) {
		return nil
	}
	return refuse(http.StatusServiceUnavailable, "Unable to change power state to '%s' for node %s: "+
		"another action is already in progress for that node.", change.action(mc), mc.hostname)
}

// changePower starts a power change once the reply is made. The channel gets its outcome.
func (m *MAAS) changePower(mc *machine, change powerChange) <-chan error {
	outcome := make(chan error, 1)
	mc.counts.PowerCalls++
	epoch := mc.epoch
	tell := func(err error) {
		if mc.epoch == epoch && change.done != nil {
			change.done(err)
		}
		outcome <- err
	}
	if mc.powering != nil && mc.powering.name == change.action(mc) {
		mc.powering.waiting = append(mc.powering.waiting, tell)
		return outcome
	}
	action := &powerAction{change.action(mc), []func(error){tell}}
	if !m.v37 && mc.automatic() {
		mc.powering = action
	}
	m.postCommit(func() {
		finish := func(err error) {
			if mc.powering == action {
				mc.powering = nil
			}
			if err == nil {
				mc.observePower(onOff(change.on))
			}
			for _, tell := range action.waiting {
				tell(err)
			}
			if err == nil && !change.on && mc.status.in(statusBroken, statusFailedDiskErasing) {
				mc.releaseAutoAddresses()
			}
			m.logPowerResult(mc, change, err)
		}
		m.after(powerTime/10, func() { m.logPowerStart(mc, change) })
		m.after(max(m.bmcDelay, powerTime/10), func() {
			if m.v37 && change.on && mc.epoch != epoch { // 3.7 cancels its workflow; 3.4 carries on
				outcome <- nil
				return
			}
			m.drive(mc, change, finish)
		})
	})
	return outcome
}

func (m *MAAS) drive(mc *machine, change powerChange, finish func(error)) {
	s := m.controlled(mc)
	apply := func(err error) {
		switch {
		case err != nil:
		case !change.on:
			s.switchOff()
		case !s.on || change.reboot || slices.Contains([]string{"ipmi", "redfish"}, mc.bmc.powerType):
			m.switchOn(s)
		}
		finish(err)
	}
	if !mc.automatic() {
		if s != mc.phantom { // somebody has to call Boot for a racked server
			finish(nil)
			return
		}
		apply(nil)
		return
	}
	if _, err := m.logIn(mc); err != nil || mc.bmc.powerType != "webhook" {
		apply(err)
		return
	}
	hook := m.webhookFor(mc)
	m.spawn(func() {
		err := hook.change(m.ctx, change)
		m.locked(func() { apply(err) })
	})
}

func (m *MAAS) logPowerStart(mc *machine, change powerChange) {
	switch {
	case m.v37 || !mc.automatic():
	case change.action(mc) == "cycle":
		m.logFromRack(mc, levelInfo, "Power cycling", "")
	default:
		m.logFromRack(mc, levelInfo, "Powering "+onOff(change.on), "")
	}
}

func (m *MAAS) logPowerResult(mc *machine, change powerChange, err error) {
	switch {
	case m.v37 || !mc.automatic():
	case err != nil && mc.status.in(statusReady, statusAllocated, statusDeployed, statusBroken):
		// The rack first marks the machine failed, and goes no further when that is refused.
	case err != nil && change.cycle:
		m.logFromRack(mc, levelError, "Failed to power cycle node", "Power cycle for the node failed: "+err.Error())
	case err != nil:
		m.logFromRack(mc, levelError, "Failed to power "+onOff(change.on)+" node", err.Error())
	default:
		m.logFromRack(mc, levelDebug, "Node powered "+onOff(change.on), "")
	}
}

var (
	restart = powerChange{on: true, reboot: true}
	cycle   = powerChange{on: true, reboot: true, cycle: true}
)

// bootInto restarts mc from the network for the operation that it has just begun.
func (m *MAAS) bootInto(mc *machine) <-chan error { return m.bootBy(mc, restart) }

func (m *MAAS) bootBy(mc *machine, change powerChange) <-chan error {
	m.watch(mc)
	return m.changePower(mc, powerChange{on: true, reboot: true, cycle: change.cycle, done: func(err error) {
		if err != nil && m.v37 {
			m.fail(mc, "Activity task failed")
		} else if err != nil {
			m.fail(mc, "Power on for the node failed: "+err.Error())
		}
	}})
}

// answerAfter replies with the machine as it is now; on 3.7 only once the BMC has done its part.
func (c *call) answerAfter(mc *machine, outcome <-chan error) (any, error) {
	answer := c.show(mc)
	if c.v37 && outcome != nil {
		c.finish = func(ctx context.Context) (any, error) {
			failure, err := receive(ctx, c.ctx, outcome)
			if failure != nil {
				return nil, errPowerCommand
			}
			return answer, err
		}
	}
	return answer, nil
}

// powerOn replaces the user data, even with none. It deploys a machine that is only Allocated, and one that
// is deployed in memory again.
func (c *call) powerOn() (any, error) {
	mc := c.mc
	switch {
	case mc.owner == "":
		return nil, conflict("Can't start node: it hasn't been allocated.")
	case mc.status == statusAllocated:
		return c.deploy()
	case !mc.hasNetwork():
		return nil, invalid("network", "Node has no address family in common with the server")
	}
	if err := c.checkPower(mc, powerChange{on: true}); err != nil {
		return nil, err
	}
	c.logRequest(mc, "User powering up node")
	if mc.deployment.userData = c.userData(); mc.status == statusDeployed && mc.deployment.ephemeral {
		mc.counts.Deployments++
		c.setStatus(mc, statusDeploying)
		c.log(mc, levelInfo, "Deploying", "")
		c.watch(mc)
	}
	c.changePower(mc, powerChange{on: true})
	return c.show(mc), nil
}

func (c *call) powerOff() (any, error) {
	if err := c.checkPower(c.mc, powerChange{}); err != nil {
		return nil, err
	}
	c.logRequest(c.mc, "User powering down node")
	if !c.mc.automatic() {
		return json.RawMessage("null"), nil
	}
	c.changePower(c.mc, powerChange{})
	return c.show(c.mc), nil
}
