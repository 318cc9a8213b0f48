package deployment

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func (w world) usage(query api.UsageQuery) (groups map[string]api.UsageHours, whole api.Usage) {
	w.T.Helper()
	whole, err := w.View().Usage(w.T.Context(), query)
	w.expect(err == nil, "the usage", err)
	groups = map[string]api.UsageHours{}
	for _, group := range whole.Items {
		groups[group.Name] = group.UsageHours
	}
	return groups, whole
}

// tally is what a scenario has done. It counts the quiet hours exactly, and the minutes
// in which machines change hands as between what was held before and after.
type tally struct {
	world
	held        map[string]int
	least, most map[string]time.Duration
}

func (t *tally) change(by string, machines int, act func()) {
	start := time.Now()
	act()
	took := time.Since(start)
	t.held[by] += min(machines, 0)
	for name, count := range t.held {
		t.least[name] += took * time.Duration(count)
		t.most[name] += took * time.Duration(count)
	}
	t.held[by] += max(machines, 0)
	t.most[by] += took * time.Duration(max(machines, -machines))
}

// rest lets hours go by with the agent down, which must cost no usage, and then checks the sums.
func (t *tally) rest(length time.Duration) {
	t.T.Helper()
	t.change("", 0, func() {
		t.Stop()
		t.Pass(length)
		t.Start()
		t.Pass(2 * time.Minute)
	})
	got, whole := t.usage(api.UsageQuery{})
	for name := range got {
		t.expect(t.most[name] > 0, "no usage by "+name, got)
	}
	for name := range t.held {
		hours := got[name].MachineHours
		t.expect(hours > t.least[name].Hours()-1e-5 && hours < t.most[name].Hours()+1e-5, fmt.Sprintf("%s to %s for %s", t.least[name], t.most[name], name), got)
	}
	var byDay float64
	for _, day := range whole.Days {
		byDay += day.MachineHours
	}
	byTeam, _ := t.usage(api.UsageQuery{Label: "team"})
	t.expect(math.Abs(byDay-whole.MachineHours) < 1e-4 && byTeam["shop"] == got["ada"] && byTeam["build"] == got["ci"] && byTeam[""] == got["operator"],
		"the same by day and by label", whole, byTeam)
}

func TestUsageAddsUpToWhatWasDone(t *testing.T) {
	for seed := range uint64(2) {
		sitetest.Run(t, simulator.Options{Machines: 8}, func(site *sitetest.World) {
			w, random := &tally{world{World: site}, map[string]int{}, map[string]time.Duration{}, map[string]time.Duration{}}, rand.New(rand.NewPCG(seed, 0))
			w.Config.Poll.Events, w.Config.EraseBetweenCallers = api.Duration(20*time.Second), "off"
			w.Config.Callers, w.Config.Operators = map[string]config.Caller{"ci": {}}, map[string]config.Operator{"ada": {}}
			w.Config.Retention.Events = api.Duration(time.Hour)
			do := func(by string, machines int, format string, args ...any) (intent api.Intent) {
				w.change(by, machines, func() {
					id := w.Send(map[string]string{"ada": "ada", "ci": "ci"}[by], w.Request(format, args...))
					w.Pass(time.Duration(random.IntN(30_000)) * time.Millisecond)
					w.Crash(time.Second)
					intent = w.Succeeded(w.Await(id))
					w.Eventually("the agent is back", w.Up)
				})
				w.rest(time.Duration(10+random.IntN(20)) * time.Hour)
				return intent
			}
			do("operator", 0, `{kind: apply, allocation: warm, count: 1, stock: {callers: [ci]}}`)
			web := do("ada", 2, `{kind: deploy, allocation: web, count: 2, match: {}, labels: {team: shop}}`)
			do("ada", 1, `{kind: deploy, allocation: web, grow: true, match: {}}`)
			do("ada", -1, `{kind: release, machine: {system_id: %s}}`, web.Machines[0].SystemID)
			// The old machine stays set aside, at nobody's cost.
			w.held["ada"]--
			do("ada", 1, `{kind: replace, machine: {system_id: %s}, reason: bad fan, approve: [all]}`, web.Machines[1].SystemID)
			do("operator", 1, `{kind: allocate, match: {}}`)

			restore := w.Backup()
			do("ci", 1, `{id: job, kind: deploy, from: warm, ttl: 31h, labels: {team: build}}`)
			w.rest(time.Until(w.Allocation("job").ExpiresAt) - 30*time.Minute)
			w.change("ci", 0, func() { w.Pass(time.Until(w.Allocation("job").ExpiresAt)) })
			w.change("ci", -1, func() { w.awaitReleased("job") })
			w.rest(80 * time.Hour)

			// What the backup lacks is gone, and the rest goes on counting.
			w.least["ci"], w.most["ci"] = 0, 0
			restore()
			w.rest(time.Hour)
		})
	}
}

func TestWaitingCountsWhileItLastsAndOnce(t *testing.T) {
	run(t, 1, func(w world) {
		withCallers(w)
		w.Succeeded(w.as("other", `{id: first, kind: allocate, match: {}}`))
		id := w.Send("ci", w.Request(`{kind: allocate, match: {}, wait: 5h}`))
		w.Pass(time.Hour)
		w.Restart()
		w.Pass(time.Hour)
		got, _ := w.usage(api.UsageQuery{Since: "30m"})
		w.expect(got["ci"] == api.UsageHours{WaitingHours: 0.5} && got["other"] == api.UsageHours{MachineHours: 0.5}, "half an hour of each", got)

		w.Must(`{kind: release, allocation: first}`)
		waited := time.Duration(w.Succeeded(w.Await(id)).Waited)
		w.Restart()
		w.Pass(time.Hour)
		got, _ = w.usage(api.UsageQuery{Caller: "ci"})
		w.expect(len(got) == 1 && math.Abs(got["ci"].WaitingHours-waited.Hours()) < 1e-3 && math.Abs(got["ci"].MachineHours-1) < 1e-3, "the whole wait", got, waited)
	})
}

func TestUsageFollowsAnAllocationsLabels(t *testing.T) {
	run(t, 1, func(w world) {
		w.apply(`count: 1, labels: {team: shop}`)
		w.apply(`count: 1, labels: {team: build}`)
		w.Pass(time.Hour + time.Minute)
		got, _ := w.usage(api.UsageQuery{Since: "1h", Label: "team"})
		w.expect(len(got) == 1 && got["build"].MachineHours == 1, "an hour under the new label", got)
	})
}
