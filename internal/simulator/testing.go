package simulator

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// testScript is a script that tests one type of hardware, once or on each disk or NIC.
type testScript struct {
	name, hardware, device, tags string
}

const defaultTest = "smartctl-validate"

var testScripts = []testScript{
	{"7z", "cpu", "", "cpu"},
	{"badblocks", "storage", "storage", "storage"},
	{"badblocks-destructive", "storage", "storage", "storage destructive"},
	{"fio", "storage", "storage", "storage destructive"},
	{"gateway-connectivity", "network", "interface", "network network-validation"},
	{"internet-connectivity", "network", "interface", "network network-validation internet"},
	{"memtester", "memory", "", "memory"},
	{"ntp", "network", "", "network"},
	{"rack-controller-connectivity", "network", "interface", "network network-validation"},
	{"smartctl-conveyance", "storage", "storage", "storage"},
	{"smartctl-long", "storage", "storage", "storage"},
	{"smartctl-short", "storage", "storage", "storage"},
	{defaultTest, "storage", "storage", "storage commissioning"},
	{"stress-ng-cpu-long", "cpu", "", "cpu"},
	{"stress-ng-cpu-short", "cpu", "", "cpu"},
	{"stress-ng-memory-long", "memory", "", "memory"},
	{"stress-ng-memory-short", "memory", "", "memory"},
}

func (s testScript) is(nameOrTag string) bool {
	return s.name == nameOrTag || slices.Contains(strings.Fields(s.tags), nameOrTag)
}

func (s testScript) destructive() bool { return s.is("destructive") }

// chosenTests are the scripts that a form names, in the order in which they run.
func (m *MAAS) chosenTests(form url.Values) []testScript {
	names := words(cmp.Or(last(form["testing_scripts"]), defaultTest))
	all := slices.Concat(testScripts, each(m.scripts, func(name string) testScript { return testScript{name, "node", "", "node"} }))
	slices.SortFunc(all, func(a, b testScript) int { return cmp.Compare(a.name, b.name) })
	return filter(all, func(s testScript) bool { return slices.ContainsFunc(names, s.is) })
}

// testRun is a set of testing results.
type testRun struct {
	id      int
	created time.Time
	form    url.Values
	rows    []*testRow
}

type testRow struct {
	id         int
	script     testScript
	on         testedDevice
	result     result
	output     string
	suppressed bool
}

func (row *testRow) String() string {
	return strings.TrimSuffix(row.script.name+" on "+row.on.Name, " on ")
}

func (mc *machine) currentTests() *testRun {
	return find(mc.testRuns, func(run *testRun) bool { return run.id == mc.testing.id })
}

func (m *MAAS) scheduleTests(mc *machine, form url.Values) {
	mc.testing = scriptSet{m.nextID("scripts"), resultPending}
	mc.testRuns = append(mc.testRuns, &testRun{id: mc.testing.id, created: m.now, form: form})
	m.listTests(mc)
}

// listTests gives the current run a row for each script and device. Commissioning does so again once it has seen the hardware.
func (m *MAAS) listTests(mc *machine) {
	run := mc.currentTests()
	run.rows = nil
	for _, script := range m.chosenTests(run.form) {
		devices := mc.testable(script.device, last(run.form[script.device]))
		if len(devices) == 0 {
			devices = []testedDevice{{}}
		}
		for _, on := range devices {
			run.rows = append(run.rows, &testRow{id: m.nextID("results"), script: script, on: on})
		}
	}
}

// testable lists the disks, or the NICs with an address, or only the one that is named.
func (mc *machine) testable(kind, only string) (devices []testedDevice) {
	for _, d := range mc.devices {
		if kind == "storage" && d.from == nil {
			devices = append(devices, testedDevice{ID: d.id, Name: d.name, Model: d.model, Serial: d.serial, IDPath: "/dev/disk/by-id/wwn-" + d.serial})
		}
	}
	for _, n := range mc.nics {
		if kind == "interface" && slices.ContainsFunc(n.links, func(l *link) bool { return l.mode != "link_up" }) {
			devices = append(devices, testedDevice{ID: n.id, Name: n.name, Vendor: "Simulated", Product: "NIC", MAC: n.mac})
		}
	}
	return filter(devices, func(d testedDevice) bool { return only == "" || only == "all" || only == d.Name })
}

// endTests gives an outcome to the scripts that have none.
func (mc *machine) endTests(outcome result) {
	if run := mc.currentTests(); run != nil {
		for _, row := range run.rows {
			if row.result == resultPending || row.result == resultRunning {
				row.result = outcome
			}
		}
	}
	if mc.testing.result == resultPending {
		mc.testing.result = outcome
	}
}

// test runs the scripts one after another. A fault fails the last.
func (r *run) test() {
	tests := r.mc.currentTests()
	if r.mc.statusBeforeTesting == statusCommissioning && !tests.form.Has("testing_scripts") {
		r.then(testingTime, func() { r.reportDefaultTest(tests) })
		return
	}
	r.runTest(tests, 0)
}

// reportDefaultTest ends commissioning as the recorded servers did, which never said that a script had started.
func (r *run) reportDefaultTest(tests *testRun) {
	if r.mc.faults[faultTesting] {
		r.failTest(tests, tests.rows[0])
		return
	}
	for _, row := range tests.rows {
		r.logPassed(row.String())
	}
	r.passTests()
}

func (r *run) runTest(tests *testRun, at int) {
	if at == len(tests.rows) {
		r.passTests()
		return
	}
	row, takes := tests.rows[at], testingTime/time.Duration(len(tests.rows))
	if strings.HasPrefix(row.script.name, "stress-ng") && strings.HasSuffix(row.script.name, "-long") {
		takes += burnInTime
	}
	row.result = resultRunning
	r.log(r.mc, levelInfo, "Running test", row.String())
	r.then(takes, func() {
		if r.mc.faults[faultTesting] && at == len(tests.rows)-1 {
			r.failTest(tests, row)
			return
		}
		row.result, row.output = resultPassed, row.script.name+" passed (simulated)\n"
		r.log(r.mc, levelDebug, "Script result", row.String()+" changed status from 'Running' to 'Passed'")
		r.runTest(tests, at+1)
	})
}

// failTest has a site's own script print its parameters, as a careless one would.
func (r *run) failTest(tests *testRun, row *testRow) {
	for _, name := range sortedKeys(tests.form) {
		if row.script.hardware == "node" && name != "testing_scripts" {
			row.output += fmt.Sprintf("called with %s=%s\n", name, last(tests.form[name]))
		}
	}
	row.result = resultFailed
	row.output += row.script.name + " failed (simulated)\n"
	r.mc.testing.result = resultFailed
	r.mc.endTests(resultPassed)
	r.log(r.mc, levelInfo, "Script", row.String()+" failed")
	r.finishScripts(statusFailedTesting)
}

// passTests makes a machine that had failed Ready and nobody's, even if it has a system on it.
func (r *run) passTests() {
	mc := r.mc
	mc.endTests(resultPassed)
	switch to := mc.statusBeforeTesting; to {
	case statusDeployed:
		r.moveTo(to)
		r.startService()
	case statusAllocated:
		r.endScripts(to)
	case statusNew, statusFailedCommissioning:
		r.finishScripts(statusNew)
	default:
		if run := mc.currentTests(); to == statusCommissioning || last(run.form["enable_ssh"]) != "true" {
			r.finishScripts(statusReady)
			return
		}
		mc.owner = ""
		r.log(mc, levelInfo, "Ready", "")
		r.moveTo(statusReady)
	}
}

func (c *call) checkTest() error {
	mc, problems := c.mc, fieldErrors{}
	for _, name := range words(c.get("testing_scripts")) {
		if len(c.chosenTests(url.Values{"testing_scripts": {name}})) == 0 {
			problems.badChoice("testing_scripts", name)
		}
	}
	if disk := c.get("storage"); disk != "" && len(mc.testable("storage", disk)) == 0 {
		problems.badChoice("storage", disk)
	}
	destroys := slices.ContainsFunc(c.chosenTests(c.form), testScript.destructive)
	if destroys && mc.status == statusDeployed {
		problems.add("testing_scripts", "Destructive tests may only be run on undeployed machines.")
	}
	if _, busy := failureOf[mc.status]; busy {
		problems.add(wholeForm, "Test is not available because of the current state of the node.")
	}
	switch {
	case len(problems) > 0:
		return problems
	case mc.status == statusNew && mc.commissioning.id == 0:
		return refuse(http.StatusBadRequest, "Unable to start machine testing; this node has never been commissioned. "+
			"Please use the 'Commission' action to commission & test this machine.")
	case destroys && mc.status == statusFailedTesting && mc.statusBeforeTesting == statusDeployed:
		return refuse(http.StatusBadRequest, "Unable to run destructive test while deployed!")
	}
	return c.checkPower(mc, restart)
}

func (c *call) test() (any, error) {
	mc := c.mc
	if err := c.checkTest(); err != nil {
		return nil, err
	}
	c.logRequest(mc, "User starting node testing")
	c.log(mc, levelInfo, "Testing", "")
	mc.statusBeforeTesting, mc.owner = mc.status, cmp.Or(mc.owner, c.user)
	mc.counts.Tests++
	c.scheduleTests(mc, c.form)
	c.setStatus(mc, statusTesting)
	if mc.statusBeforeTesting == statusDeployed && mc.powerState == "on" {
		c.bootBy(mc, cycle)
	} else {
		c.bootInto(mc)
	}
	return c.show(mc), nil
}

func (c *call) overrideFailedTesting() (any, error) {
	mc := c.mc
	if mc.status != statusFailedTesting {
		return nil, conflict("Unable to override node status. Node is not in 'Failed testing' status.")
	}
	c.logRequest(mc, "User overrode 'Failed testing' status")
	if mc.errorDescription = ""; mc.deployment.osystem != "" {
		c.setStatus(mc, statusDeployed)
	} else {
		mc.owner = ""
		c.setStatus(mc, statusReady)
	}
	return c.show(mc), nil
}
