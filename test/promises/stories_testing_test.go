package promises

import (
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

func init() { stories = append(stories, testingStories...) }

func tests(more string) func(*rig) {
	return func(r *rig) { r.submit(`{id: check, kind: test, machine: {system_id: %s}, %s}`, r.nth(0), more) }
}

// failedTest is a machine that has failed its test, for a cause that has since been mended.
func failedTest(r *rig) {
	faulty(0, "testing")(r)
	r.do(`{kind: test, machine: {system_id: %s}}`, r.nth(0))
	r.MAAS.ClearFault(r.nth(0))
}

var burnsIn = commissionBy("ipmi", ", options: {testing_scripts: [memtester]}")

// testedDaily begins a round five minutes into a story, whose clock starts at midnight.
func testedDaily(script string) func(*rig) {
	return func(r *rig) {
		r.SetPolicies(`[{name: daily, trigger: schedule, cron: "5 0 * * *", test: {scripts: [` + script + `]}}]`)
	}
}

var testingStories = []story{
	{
		name: "test fails", machines: 1, ends: "maas_failed",
		given: then(faulty(0, "testing"), func(r *rig) { r.MAAS.AddScript("vendor") }), when: tests(`scripts: [vendor], script_parameters: {key: ` + secret + `}`),
	},
	{name: "test a member again", machines: 1, given: then(deployed, failedTest), when: tests(""), ends: "succeeded"},
	{
		name: "test cancelled", machines: 1, ends: "cancelled succeeded", racy: true,
		when: then(tests("scripts: [stress-ng-cpu-long], timeout: 30m"), after(3*time.Minute), sends(`{kind: cancel, intent: check}`)),
	},
	{name: "burn-in passes", given: racked(simulator.Server{}), when: burnsIn, ends: "succeeded"},
	{name: "burn-in fails", given: then(enlisted, faulty(0, "testing")), when: burnsIn, ends: "maas_failed"},
	{name: "scheduled test", machines: 2, given: testedDaily("memtester"), when: after(30 * time.Minute)},
	{
		name: "scheduled test gives way", machines: 1, ends: "succeeded", racy: true,
		given: testedDaily("stress-ng-cpu-long"), when: then(once("testing", 1), sends(`{id: web, kind: allocate}`)),
	},
}

// test has free machines tested, or any one by name. Now and then it fails.
func (c *crowd) test() {
	id := c.oneOf(c.fleet...)
	if c.chance(4) {
		c.check(c.MAAS.Fault(id, "testing"))
	}
	target := c.oneOf("count: 1", "count: 2, wait: 2m", "machine: {system_id: "+id+"}", "machine: {system_id: "+id+"}")
	c.submit(`{kind: test, %s, scripts: [%s], script_parameters: {key: %s}}`, target, c.oneOf("memtester", "smartctl-short"), secret)
}
