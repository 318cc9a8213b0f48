package allocation

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func hasChanges(w *world, machine api.PlannedMachine, want ...api.Change) {
	w.T.Helper()
	for _, change := range want {
		if !slices.Contains(machine.Changes, change) {
			w.T.Errorf("want %+v in %+v", change, machine.Changes)
		}
	}
}

func TestPlanSaysWhatThenHappens(t *testing.T) {
	both(t, 0, func(w *world) {
		ids := add(w, server{Hostname: "one", CPUs: 4}, server{Hostname: "two"}, server{Hostname: "spare", CPUs: 64},
			server{Hostname: "tiny", CPUs: 2}, server{Hostname: "busy"}, server{Hostname: "gpu", Tags: []string{"gpu"}})
		allocateAs(w, simulator.UserKey, ids[4])
		w.SetPolicies(`[{name: shop, trigger: allocate, set: {tags: [shop]}}, {name: no-gpu, trigger: allocate, when: '"gpu" in machine.tags', deny: reserved}]`)
		const intent = `{id: c, kind: deploy, count: 2, match: {min_cpu_count: 4}, set: {` + everything + `}}`
		learn(w)
		w.Pass(time.Minute)
		events := len(w.Events("", ""))

		var plan api.Plan
		writesNothing(w, func() { plan = w.Plan(intent) })
		w.Pass(time.Minute)
		equal(w, "events", len(w.Events("", "")), events)
		equal(w, "a second plan", w.Plan(intent), plan)
		equal(w, "why not the others", plan.RuledOut, []api.RuledOut{
			{Constraint: "min_cpu_count 4", Count: 1, Examples: []string{"tiny"}},
			{Constraint: "not Ready", Count: 1, Examples: []string{"busy"}},
			{Constraint: "not needed", Count: 1, Examples: []string{"spare"}},
			{Constraint: "policy no-gpu (reserved)", Count: 1, Examples: []string{"gpu"}},
		})
		first, second := plan.Machines[0], plan.Machines[1]
		equal(w, "steps", first.Steps, []string{"storage", "allocate", "configure", "deploy"})
		equal(w, "policies", first.Policies, []string{"shop"})
		create := api.Change{What: "create tag", New: "shop"}
		hasChanges(w, first, create, api.Change{What: "hostname", Old: "one", New: "node-1"}, api.Change{What: "pool", Old: "default", New: "pool-a"},
			api.Change{What: "link br0", New: "static 203.0.113.11 on 203.0.113.0/25 (default gateway)"})
		hasChanges(w, second, api.Change{What: "hostname", Old: "two", New: "node-2"}, api.Change{What: "add tag", New: "shop"})
		equal(w, "the tag is created twice", slices.Contains(second.Changes, create), false)

		equal(w, "machines", idsOf(w.Must(intent)), []string{first.SystemID, second.SystemID})
		equal(w, "name", w.Machine(second.SystemID).Hostname, "node-2")
		contains(w, w.Plan(intent).Message, "no new work")
		equal(w, "what is left to do", w.Plan(`{kind: configure, allocation: c, set: {%s}}`, everything).Machines[0].Changes, nil)

		writesNothing(w, func() { plan = w.Plan(`{kind: release, allocation: c}`) })
		hasChanges(w, plan.Machines[0], api.Change{What: "hostname", Old: "node-1", New: "one"}, api.Change{What: "remove tag", Old: "shop"})
		equal(w, "notes", plan.Machines[0].Notes, nil)
	})
}

func TestPlanFailsAsTheIntentWould(t *testing.T) {
	both(t, 2, func(w *world) {
		w.Must(`{id: c, kind: allocate}`)
		for _, intent := range []string{
			`{kind: allocate, count: 2}`, `{kind: allocate, allocation: c}`, `{kind: allocate, set: {zone: nowhere}}`,
			`{kind: deploy, match: {}, set: {interfaces: [{name: eth9, mtu: 9000}]}}`, `{kind: configure, allocation: c, set: {storage: {layout: lvm}}}`,
		} {
			writesNothing(w, func() {
				planned, got := w.Plan("%s", intent).Error, w.Do("%s", intent)
				equal(w, "state", got.State, api.StateFailed)
				equal(w, intent, planned, got.Error)
			})
		}
		plan := w.Plan(`{kind: allocate, count: 2, wait: 1h}`)
		contains(w, plan.Message, "queued", "held by an allocation: 1")
		equal(w, "error", plan.Error, nil)
		w.Must(`{kind: allocate}`) // That plan has kept no machine.
	})
}

func TestPlanJudgesAnIntentWithItsSecrets(t *testing.T) {
	both(t, 2, func(w *world) {
		w.Config.HTTP.PublicURL = "http://agent.example.test"
		const data = `user_data: "#cloud-config\nphone_home: {url: 'http://example.test/hunter2'}"`
		for _, where := range []string{`match: {}, ` + data, `members: [{}, {` + data + `}]`} {
			const intent = `{kind: deploy, wait_for: cloud-init, %s}`
			planned, got := w.Plan(intent, where).Error, w.Do(intent, where).Error
			contains(w, got.Message, "its own phone_home")
			equal(w, where, planned, got)
		}
		for _, intent := range []string{
			`{kind: deploy, match: {}, wait_for: cloud-init, user_data: "#!/bin/sh\necho hunter2"}`,
			`{kind: commission, bmc: {type: webhook, address: "http://192.0.2.9/query", user: root, password: hunter2, parameters: {
				power_on_uri: "http://192.0.2.9/on?token=hunter2", power_off_uri: "http://192.0.2.9/off?token=hunter2"}}}`,
		} {
			plan := w.Plan("%s", intent)
			equal(w, intent, plan.Error, nil)
			equal(w, "the plan shows a secret", strings.Contains(fmt.Sprintf("%+v", plan), "hunter2"), false)
		}
	})
}
