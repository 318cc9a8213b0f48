package simulator

import (
	"net/http"
	"slices"
	"strings"
)

var (
	commissioningScripts = strings.Fields("20-maas-01-install-lldpd 20-maas-02-dhcp-unconfigured-ifaces " +
		"20-maas-03-machine-resources 30-maas-01-bmc-config 40-maas-01-machine-config-hints 50-maas-01-commissioning " +
		"maas-capture-lldpd maas-get-fruid-api-data maas-kernel-cmdline maas-list-modaliases maas-lshw " +
		"maas-serial-ports maas-support-info")
	scriptTags = strings.Fields("none commissioning node storage cpu memory network destructive bmc-config")
)

func (c *call) checkScripts(problems fieldErrors) {
	for field, builtIn := range map[string][]string{"commissioning_scripts": commissioningScripts, "testing_scripts": each(testScripts, func(s testScript) string { return s.name })} {
		known := slices.Concat(builtIn, scriptTags, c.scripts)
		for _, name := range words(c.values[field]...) {
			if !slices.Contains(known, name) {
				problems.badChoice(field, name)
			}
		}
	}
}

func (c *call) checkCommission(mc *machine) error {
	problems := fieldErrors{}
	c.checkScripts(problems)
	if !mc.status.in(statusNew, statusReady, statusFailedCommissioning, statusBroken) {
		problems.add(wholeForm, "Commission is not available because of the current state of the node.")
	}
	return problems.orNil()
}

// refuseBoot gives the refusals that come before MAAS has committed anything.
func (c *call) refuseBoot(mc *machine) error {
	switch {
	case mc.bmc.powerType == "":
		return refuse(http.StatusInternalServerError, "Unconfigured power type. Please configure the power type and try again.")
	case c.rackDown && !c.v37:
		return refuse(http.StatusBadRequest, "Ephemeral operating system ubuntu %s is unavailable.", defaultSeries)
	case c.v37 && mc.architecture == "":
		return refuse(http.StatusInternalServerError, "not enough values to unpack (expected 2, got 1)")
	}
	return nil
}

func (c *call) commission() (any, error) {
	if err := c.checkCommission(c.mc); err != nil {
		return nil, err
	}
	if err := c.refuseBoot(c.mc); err != nil {
		return nil, err
	}
	return c.startCommissioning(c.mc)
}

func (c *call) startCommissioning(mc *machine) (any, error) {
	before := mc.status
	c.logRequest(mc, "User starting node commissioning")
	c.log(mc, levelInfo, "Commissioning", "")
	mc.owner, mc.enlisting, mc.commissionOptions = c.user, false, c.form
	mc.commissioning = scriptSet{c.nextID("scripts"), resultPending}
	if c.get("testing_scripts") != "none" {
		c.scheduleTests(mc, c.form)
	}
	if !mc.option("skip_storage") {
		mc.clearStorage()
	}
	if !mc.option("skip_networking") {
		for _, n := range mc.nics {
			mc.dropLinks(n)
		}
	}
	c.setStatus(mc, statusCommissioning)
	if err := c.checkPower(mc, restart); err != nil {
		mc.abandonScripts()
		c.revert(mc, before)
		return nil, err
	}
	mc.counts.Commissionings++
	return c.answerAfter(mc, c.bootInto(mc))
}

func (mc *machine) abandonScripts() {
	if mc.endTests(resultAborted); mc.commissioning.result == resultPending {
		mc.commissioning.result = resultUnknown
	}
}

// option reads a commissioning flag as MAAS does, like a check box: even "0" means true.
func (mc *machine) option(name string) bool {
	value := last(mc.commissionOptions[name])
	return value != "" && !strings.EqualFold(value, "false")
}

func (c *call) accept() (any, error) {
	machines, err := c.namedMachines()
	if err != nil {
		return nil, err
	}
	if mc := find(machines, func(mc *machine) bool { return !mc.status.in(statusNew, statusCommissioning, statusReady) }); mc != nil {
		return nil, conflict("Cannot accept node enlistment: node %s is in state %s.", mc.systemID, mc.status)
	}
	accepted := []machineJSON{}
	for _, mc := range filter(machines, func(mc *machine) bool { return mc.status == statusNew }) {
		if err := c.refuseBoot(mc); err != nil {
			return nil, err
		}
		if _, err := c.startCommissioning(mc); err != nil {
			return nil, err
		}
		c.finish = nil
		accepted = append(accepted, c.show(mc))
	}
	return accepted, nil
}

// commission runs the scripts. A New record that a server has taken over stays New meanwhile.
func (r *run) commission() {
	r.then(gatherTime, func() {
		if !r.mc.enlisting && r.mc.status != statusNew {
			r.log(r.mc, levelInfo, "Gathering information", "")
		}
		if hook := r.onCommissioning; hook != nil {
			snapshot := r.snapshot(r.mc)
			r.spawn(func() { hook(snapshot) })
		}
		r.then(scriptsTime, r.reportScripts)
	})
}

func (r *run) reportScripts() {
	mc := r.mc
	if mc.faults[faultCommissioning] {
		r.log(mc, levelInfo, "Script", "50-maas-01-commissioning failed")
		r.log(mc, levelInfo, "Failed commissioning", "")
		mc.commissioning.result, mc.owner = resultFailed, ""
		mc.abandonScripts()
		r.endScripts(statusFailedCommissioning)
		return
	}
	for _, name := range commissioningScripts {
		r.logPassed(name)
	}
	if mc.status == statusNew {
		mc.commissionOptions = nil
		mc.counts.Commissionings++
	}
	r.scan(mc)
	if power := mc.powerSettings(); !mc.option("skip_bmc_config") && !r.s.FixedCredentials &&
		(power.powerType == "ipmi" || power.powerType == "redfish") {
		power.parameters["power_user"], power.parameters["power_pass"] = "maas", r.s.maasPassword
		power.parameters["mac_address"] = r.s.BMCMAC
		if other := r.rackedAt(mc); other != nil && other != r.s && r.s.PowerAddress != "" {
			power.parameters["power_address"] = r.s.PowerAddress
		}
		r.setPower(mc, power)
	}
	switch {
	case mc.enlisting:
		mc.enlisting = false
		r.finishScripts(statusNew)
	case mc.testing.result == resultPending:
		mc.statusBeforeTesting = statusCommissioning
		r.listTests(mc)
		r.moveTo(statusTesting)
		r.watch(mc)
		r.test()
	default:
		r.finishScripts(statusReady)
	}
}

// scan copies the server's hardware into its record, with the default configuration.
func (m *MAAS) scan(mc *machine) {
	m.register(mc.server)
	if !mc.scanned || !mc.option("skip_networking") {
		m.scanNetwork(mc)
	}
	if !mc.scanned || !mc.option("skip_storage") {
		m.scanStorage(mc)
		mc.resetDiskTags()
	}
	if mc.architecture == "" {
		mc.architecture = architectures[0]
	}
	if mc.commissioning.id == 0 {
		mc.commissioning.id = m.nextID("scripts")
	}
	mc.cpus, mc.memory, mc.scanned, mc.commissioning.result = mc.server.CPUs, mc.server.MemoryMiB, true, resultPassed
}

func (r *run) logPassed(script string) {
	r.log(r.mc, levelDebug, "Script result", script+" changed status from 'Pending' to 'Passed'")
}

func (r *run) finishScripts(to status) {
	if to.in(statusNew, statusReady) {
		r.mc.owner = ""
	}
	r.log(r.mc, levelInfo, to.String(), "")
	r.mc.releaseAutoAddresses()
	r.endScripts(to)
}

// endScripts has the server turn itself off, which MAAS learns from its power check if one follows.
func (r *run) endScripts(to status) {
	checked := r.checksPower(r.mc.status, to)
	r.moveTo(to)
	if checked {
		r.s.switchOff()
		return
	}
	r.shutDown()
}

// abort powers the server off, whichever record it is working for, and changes the status only then.
func (c *call) abort() (any, error) {
	mc := c.mc
	plan, ok := map[status]struct {
		what string
		to   status
	}{
		statusCommissioning: {"commissioning", statusNew}, statusTesting: {"testing", mc.statusBeforeTesting},
		statusDeploying: {"deployment", statusAllocated}, statusDiskErasing: {"disk erasing", statusFailedDiskErasing},
	}[mc.status]
	if !ok {
		return nil, conflict("Cannot abort in current state: node %s is in state %s.", mc.systemID, mc.status)
	}
	if plan.to == statusCommissioning {
		plan.to = statusReady
	}
	if err := c.findRack(mc); err != nil {
		return nil, err
	}
	c.logRequest(mc, "User aborting "+strings.NewReplacer("erasing", "erase", "testing", "node testing").Replace(plan.what))
	c.log(mc, levelInfo, "Aborted "+plan.what, "")
	if plan.to.in(statusNew, statusReady) && mc.status != statusTesting {
		mc.owner = ""
	}
	if err := mc.checkIdle(powerChange{}); err != nil {
		return nil, err
	}
	c.changePower(mc, powerChange{done: func(err error) {
		if err != nil {
			return
		}
		if mc.abandonScripts(); plan.to == statusReady {
			mc.owner = ""
		}
		if mc.status == statusDeploying && !c.v37 {
			mc.releaseAutoAddresses()
		}
		c.setStatus(mc, plan.to)
	}})
	return c.show(mc), nil
}
