package promises

import "time"

func init() { stories = append(stories, lifeStories...) }

func asks(more string) func(*rig) {
	return func(r *rig) { r.submit(`{id: life, machine: {system_id: %s}, %s}`, r.nth(0), more) }
}

func rescued(r *rig) { r.do(`{kind: maintain, state: rescue, machine: {system_id: %s}}`, r.nth(0)) }

var lifeStories = []story{
	{name: "rescue a member", machines: 1, given: deployed, when: asks(`kind: maintain, state: rescue, reason: no boot`), ends: "succeeded"},
	{name: "end a rescue", machines: 1, given: then(deployed, rescued), when: asks(`kind: maintain, state: in`), ends: "succeeded"},
	{name: "mark fixed", machines: 1, given: then(did(`{id: web, kind: allocate, count: 1}`), outsiderDoes("mark_broken"), after(time.Minute)), when: asks(`kind: maintain, state: in, force: true`), ends: "succeeded"},
	{name: "retire a member", machines: 1, given: deployed, when: asks(`kind: retire`), ends: "succeeded"},
	{name: "retire after a failed test", machines: 1, given: failedTest, when: asks(`kind: retire`), ends: "succeeded"},
	{name: "retire and delete", machines: 2, when: asks(`kind: retire, delete: true`), ends: "succeeded"},
}

// maintain takes any machine out and brings it back. Now and then it retires one.
func (c *crowd) maintain() {
	id := c.oneOf(c.fleet...)
	if c.chance(5) {
		c.submit(`{kind: retire, machine: {system_id: %s}}`, id)
		return
	}
	c.submit(`{kind: maintain, state: %s, machine: {system_id: %s}}`, c.oneOf("out", "rescue"), id)
	c.Pass(time.Duration(c.random.IntN(300)) * time.Second)
	c.submit(`{kind: maintain, state: in, machine: {system_id: %s}}`, id)
}
