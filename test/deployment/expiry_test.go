package deployment

import (
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

func TestOnlyRenewChangesTheTermsOfMachinesThatAreHeld(t *testing.T) {
	run(t, 3, func(w world) {
		id := w.deployed(``)
		w.refused("", `{kind: allocate, allocation: web, grow: true, match: {}, ttl: 3s}`, api.CodeWrongState, "no lease")
		w.refused("", `{kind: deploy, machine: {system_id: `+id+`}, ttl: 3s}`, api.CodeWrongState, "no lease")
		w.refused("", `{kind: deploy, machine: {system_id: `+id+`}, on_release: {erase: true}}`, api.CodeWrongState, "on_release")
		w.Must(`{kind: renew, allocation: web, ttl: 1d}`)
		w.refused("", `{kind: deploy, allocation: web, grow: true, match: {}, ttl: 3s}`, api.CodeWrongState, "shorten")

		grown := w.Must(`{kind: deploy, allocation: web, grow: true, match: {}, ttl: 2d, on_release: {quick_erase: true}}`).Machines[0].SystemID
		w.expect(time.Until(w.Allocation("web").ExpiresAt).Round(time.Hour) == 48*time.Hour, "a longer lease", w.Allocation("web"))

		w.admin(w.ids[2], "deploy")
		w.refused("", `{kind: allocate, allocation: web, grow: true, adopt: true, match: {system_id: `+w.ids[2]+`}}`, api.CodeWrongState, "adopted")

		w.Must(`{kind: renew, allocation: web, ttl: none}`)
		w.Pass(72 * time.Hour)
		w.inStatus("deployed", 3)
		w.expect(w.Allocation("web").ExpiresAt.IsZero(), "no lease", w.Allocation("web"))
		w.Must(`{kind: release, allocation: web}`)
		w.expect(w.Machine(id).Erases == 0 && w.Machine(grown).Erases == 1, "only the later machine erased")
	})
}

func TestACallerCannotLiftTheLeaseThatItMustHave(t *testing.T) {
	run(t, 1, func(w world) {
		w.Config.Callers = map[string]config.Caller{"ci": {MaxTTL: api.Duration(time.Hour)}}
		w.Succeeded(w.as("ci", `{id: web, kind: allocate, match: {}}`))
		w.refused("ci", `{kind: renew, allocation: web, ttl: none}`, api.CodeQuota, "max_ttl")
		w.refused("ci", `{kind: allocate, match: {}, ttl: none}`, api.CodeInvalid, "renew")
	})
}

func TestALeaseThatRanOutWhileTheAgentWasDownGetsAGrace(t *testing.T) {
	run(t, 4, func(w world) {
		for _, name := range []string{"dead", "stored", "late"} {
			w.Must(`{id: %s, kind: deploy, match: {}, ttl: 2h}`, name)
		}
		w.Stop()
		w.Pass(time.Hour)
		stored := w.Submit(`{kind: renew, allocation: stored, ttl: 1h}`)
		w.Pass(24 * time.Hour)
		w.Start()
		w.Succeeded(w.Await(stored))
		w.Pass(14 * time.Minute)
		w.inStatus("deployed", 3)
		dead := w.Allocation("dead")
		w.expect(len(w.Events("allocation.expiring", "dead")) == 1 && time.Until(dead.GraceUntil).Round(time.Minute) == time.Minute, "a warning", dead)
		w.refused("", `{kind: allocate, allocation: late, grow: true, match: {}}`, api.CodeWrongState, "run out")
		w.Must(`{kind: renew, allocation: late, ttl: 1h}`)
		w.Pass(5 * time.Minute)
		w.inStatus("deployed", 2)
		w.expect(w.Allocation("dead").State == "released", "only the one that nobody renewed released")
	})
}

func TestNoLeaseEndsWhileRenewalsCannotBeHeard(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: dead, kind: deploy, match: {}, ttl: 1h}`)
		w.Must(`{id: alive, kind: deploy, match: {}, ttl: 1h}`)
		resume := w.PauseIntake()
		renew := w.Submit(`{kind: renew, allocation: alive, ttl: 1d}`)
		w.Pass(5 * time.Hour)
		resume()
		w.Succeeded(w.Await(renew))
		w.Pass(14 * time.Minute)
		w.inStatus("deployed", 2)
		w.Pass(5 * time.Minute)
		w.expect(w.Allocation("dead").State == "released" && len(w.Allocation("alive").Machines) == 1, "the dead one released after its grace")
	})
}
