package deployment

import (
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

func (w world) callers() {
	w.Config.Callers = map[string]config.Caller{
		"ci":    {MaxMachines: new(3), MaxTTL: api.Duration(4 * time.Hour)},
		"lab":   {},
		"none":  {MaxMachines: new(0)},
		"tuner": {Kinds: []api.Kind{api.KindAllocate, api.KindConfigure}},
	}
}

func TestACallerMayUseEachDefaultKindOnItsOwn(t *testing.T) {
	run(t, 2, func(w world) {
		w.callers()
		w.Send("ci", w.Request(`{id: waiting, kind: allocate, match: {tags: [gpu]}, wait: 1h}`))
		for _, intent := range []string{
			`{kind: cancel, intent: waiting}`, `{id: job, kind: allocate, match: {}}`, `{kind: deploy, allocation: job}`,
			`{kind: power, machine: {system_id: ` + w.ids[0] + `}, state: cycle}`, `{kind: renew, allocation: job, ttl: 4h}`,
			`{id: named, kind: deploy, machine: {system_id: ` + w.ids[1] + `}}`, `{kind: release, machine: {system_id: ` + w.ids[1] + `}}`,
		} {
			w.expect(w.Succeeded(w.as("ci", "%s", intent)).Caller == "ci", "the caller in the record")
		}
		w.expect(w.Allocation("job").Caller == "ci", "its allocation", w.Allocation("job"))
		w.Must(`{kind: release, allocation: job}`) // The operator reaches everything.
		w.inStatus("ready", 2)
	})
}

func TestACallerIsRefusedWhatIsNotItsOwn(t *testing.T) {
	run(t, 4, func(w world) {
		w.callers()
		w.Succeeded(w.as("lab", `{id: theirs, kind: deploy, match: {}}`))
		w.Must(`{id: operators, kind: deploy, match: {}}`)
		w.Succeeded(w.as("ci", `{id: mine, kind: allocate, match: {}}`))
		w.Send("lab", w.Request(`{id: waiting, kind: allocate, count: 2, wait: 1h}`))
		for i, name := range []string{"theirs", "operators"} {
			machine := `machine: {system_id: ` + w.ids[i] + `}`
			for _, intent := range []string{
				`kind: release, allocation: ` + name, `kind: release, ` + machine, `kind: release, allocation: mine, ` + machine,
				`kind: power, state: "off", allocation: ` + name, `kind: power, state: "off", ` + machine,
				`kind: deploy, allocation: ` + name, `kind: deploy, ttl: 1s, ` + machine, `kind: renew, ttl: 1s, allocation: ` + name,
				`kind: allocate, grow: true, match: {}, allocation: ` + name, `kind: deploy, grow: true, match: {}, allocation: ` + name,
				`kind: deploy, machine: {system_id: ` + w.ids[3] + `}, allocation: ` + name, `kind: cancel, intent: ` + name,
			} {
				w.refused("ci", "{"+intent+"}", api.CodeForbidden)
			}
			w.refused("tuner", `{kind: configure, set: {hostname: x}, `+machine+`}`, api.CodeForbidden)
			w.refused("ci", `{kind: allocate, match: {}, allocation: `+name+`}`, api.CodeWrongState, "exists")
			w.expect(w.Allocation(name).ExpiresAt.IsZero(), "its lease as it was", w.Allocation(name))
		}
		free := `machine: {system_id: ` + w.ids[3] + `}`
		for _, intent := range []string{
			`kind: cancel, intent: waiting`, `kind: release, ` + free, `kind: release, force: true, allocation: mine`,
			`kind: power, state: "off", force: true, ` + free, `kind: allocate, adopt: true, match: {system_id: ` + w.ids[3] + `}`,
			`kind: configure, allocation: mine, set: {hostname: x}`, `kind: commission, ` + free,
		} {
			w.refused("ci", "{"+intent+"}", api.CodeForbidden)
		}
		w.refused("tuner", `{kind: configure, set: {hostname: x}, `+free+`}`, api.CodeForbidden)
		w.refused("tuner", `{kind: deploy, match: {}}`, api.CodeForbidden, "callers.tuner.kinds")
		w.refused("stranger", `{kind: allocate, match: {}}`, api.CodeForbidden, "stranger")
		w.expect(w.Intent("waiting").State == api.StateQueued, "the other's intent still waiting")
	})
}

func TestMaxMachinesHoldsForIntentsSentAtOnce(t *testing.T) {
	run(t, 8, func(w world) {
		w.callers()
		var ids []string
		for _, intent := range []string{
			`{id: job, kind: allocate, match: {}}`, `{kind: allocate, allocation: job, grow: true, count: 3}`, `{kind: deploy, allocation: job, grow: true, match: {}}`,
			`{kind: allocate, mark: false, match: {}}`, `{kind: deploy, match: {}}`, `{kind: deploy, machine: {system_id: ` + w.ids[7] + `}}`,
			`{kind: allocate, members: [{name: a}]}`,
		} {
			ids = append(ids, w.Send("ci", w.Request("%s", intent)))
		}
		granted := map[string]bool{}
		for _, id := range ids {
			result := w.Await(id)
			if result.State != api.StateSucceeded {
				w.Failed(result, api.CodeQuota, "max_machines")
			}
			for _, machine := range result.Machines {
				granted[machine.SystemID] = true
			}
		}
		w.expect(len(granted) == 3 && len(w.calls("allocate")) <= 3, "three machines", granted)

		w.Restart()
		w.refused("ci", `{kind: allocate, allocation: job, grow: true, match: {}, wait: 1h}`, api.CodeQuota, "holds 3")
		w.refused("none", `{kind: allocate, match: {}}`, api.CodeQuota)
		w.Succeeded(w.as("lab", `{kind: allocate, count: 2}`))
		w.Succeeded(w.as("ci", `{kind: release, allocation: job}`))
		w.Succeeded(w.as("ci", `{kind: allocate, count: 2}`))
	})
}

func TestMaxMachinesHoldsForIntentsThatWait(t *testing.T) {
	run(t, 4, func(w world) {
		w.callers()
		w.Must(`{id: all, kind: allocate, count: 4}`)
		first := w.Send("ci", w.Request(`{kind: allocate, count: 2, wait: 1h}`))
		second := w.Send("ci", w.Request(`{kind: allocate, count: 2, wait: 1h}`))
		w.Must(`{kind: release, allocation: all}`)
		w.Succeeded(w.Await(first))
		w.Failed(w.Await(second), api.CodeQuota)
		w.inStatus("allocated", 2)
	})
}

func TestAReplacementKeepsItsPlaceInTheQuota(t *testing.T) {
	run(t, 4, func(w world) {
		w.callers()
		w.fault(w.ids[0], "deploy")
		w.Must(`{id: spare, kind: allocate, match: {system_id: %s}}`, w.ids[3])
		w.Succeeded(w.as("ci", `{id: job, kind: allocate, count: 3}`))
		deploy := w.Send("ci", w.Request(`{kind: deploy, allocation: job, on_failure: replace, wait: 1h}`))
		w.Pass(20 * time.Minute)
		w.refused("ci", `{kind: allocate, match: {}, wait: 1h}`, api.CodeQuota)
		w.Must(`{kind: release, allocation: spare}`)
		w.Succeeded(w.Await(deploy))
		w.inStatus("deployed", 3)
	})
}

func TestMaxTTL(t *testing.T) {
	run(t, 2, func(w world) {
		w.callers()
		w.Succeeded(w.as("ci", `{id: job, kind: allocate, match: {}}`))
		expires := w.Allocation("job").ExpiresAt
		w.expect(time.Until(expires).Round(time.Minute) == 4*time.Hour, "max_ttl for an allocation that gives none", expires)
		for _, intent := range []string{
			`kind: allocate, match: {}`, `kind: deploy, match: {}`, `kind: renew, allocation: job`, `kind: allocate, allocation: job, grow: true, match: {}`,
			`kind: deploy, machine: {system_id: ` + w.ids[0] + `}`, `kind: deploy, machine: {system_id: ` + w.ids[1] + `}`,
		} {
			w.refused("ci", `{ttl: 241m, `+intent+`}`, api.CodeQuota, "max_ttl")
		}
		w.expect(w.Allocation("job").ExpiresAt.Equal(expires), "the lease as it was")
		w.Must(`{kind: renew, allocation: job, ttl: 7d}`)
	})
}
