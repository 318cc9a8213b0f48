package testing_test

import (
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func testsRun(w *sitetest.World) (count int) {
	for _, m := range w.MAAS.Machines() {
		count += m.Tests
	}
	return count
}

// The fake clock starts at midnight.
func TestRoundTestsEachIdleMachineOnce(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 6}, func(w *sitetest.World) {
		spared := w.MAAS.AddReady(simulator.Server{Tags: []string{"gpu"}})
		w.SetPolicies(`[{name: hourly, trigger: schedule, cron: "15 * * * *", when: '!("gpu" in machine.tags)', test: {scripts: [memtester]}}]`)
		held := w.Must(`{kind: allocate, match: {not_tags: [gpu]}}`).Machines[0].SystemID
		if w.Pass(14 * time.Minute); testsRun(w) != 0 {
			w.T.Fatal("tests ran before their time")
		}
		for i := range 40 {
			if w.Pass(30 * time.Second); len(w.InStatus("testing")) > 2 {
				w.T.Fatal("more than two machines are testing")
			}
			if i == 6 || i == 30 {
				w.Restart()
			}
		}
		for _, m := range w.InStatus("ready") {
			if m.SystemID != spared {
				expect(w, m.SystemID, "ready", false, 1)
			}
		}
		expect(w, held, "allocated", false, 0)
		expect(w, spared, "ready", false, 0)
		if w.Pass(time.Hour); testsRun(w) != 10 {
			w.T.Errorf("%d tests in two rounds, want 10", testsRun(w))
		}
	})
}

func TestScheduledTestGivesWay(t *testing.T) {
	sitetest.RunBoth(t, 4, func(w *sitetest.World) {
		w.SetPolicies(`[{name: nightly, trigger: schedule, cron: "@daily", test: {scripts: [stress-ng-cpu-long], at_once: 4}}]`)
		w.Start()
		w.Eventually("all are testing", func() bool { return len(w.InStatus("testing")) == 4 })
		w.Pass(5 * time.Minute)
		w.Failed(w.Do(`{kind: allocate, count: 5}`), api.CodeNoCapacity)
		for i, intent := range []string{
			`{kind: allocate, match: {system_id: %s}}`, `{kind: configure, machine: {system_id: %s}, set: {tags: [blue]}}`,
			`{kind: test, match: {system_id: %s}}`, `{kind: commission, machine: {system_id: %s}, recommission: true}`,
		} {
			start := time.Now()
			if w.Must(intent, w.InStatus("testing")[0].SystemID); time.Since(start) > 7*time.Minute || len(w.InStatus("testing")) != 3-i {
				w.T.Errorf("%s took %s, and left %d testing", intent, time.Since(start), len(w.InStatus("testing")))
			}
		}
	})
}

func TestBadScriptStopsItsRound(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 8}, func(w *sitetest.World) {
		for _, m := range w.MAAS.Machines() {
			breakTests(w, m.SystemID)
		}
		w.SetPolicies(`[{name: nightly, trigger: schedule, cron: "@daily", test: {at_once: 1}}]`)
		w.Start()
		if w.Pass(30 * time.Minute); testsRun(w) != 3 || !strings.Contains(w.Log(), "most scheduled tests have failed") {
			w.T.Errorf("%d machines were tested", testsRun(w))
		}
	})
}
