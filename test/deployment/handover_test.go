package deployment

import (
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func runWithCallers(t *testing.T, machines int, test func(world)) {
	t.Helper()
	run(t, machines, func(w world) {
		w.Config.Callers = map[string]config.Caller{"a": {}, "b": {}}
		test(w)
	})
}

// uses has a party deploy and release one machine, and returns it.
func (w world) uses(party string) string {
	w.T.Helper()
	id := w.Succeeded(w.as(party, `{kind: deploy, allocation: job, match: {}}`)).Machines[0].SystemID
	w.Succeeded(w.as(party, `{kind: release, allocation: job}`))
	return id
}

func TestDisksAreErasedOnlyWhenTheyChangeHands(t *testing.T) {
	for method, want := range map[string][]int{"secure": {0, 0, 1, 1, 2, 3}, "quick": {0, 0, 1, 1, 2, 3}, "off": {0, 0, 0, 0, 0, 0}} {
		t.Run(method, func(t *testing.T) {
			runWithCallers(t, 1, func(w world) {
				w.Config.EraseBetweenCallers = method
				for i, party := range []string{"", "", "a", "a", "b", ""} {
					erases := w.Machine(w.uses(party)).Erases
					w.expect(erases == want[i], "the erases so far", i, party, erases)
				}
			})
		})
	}
}

func TestMachinesThatNeedNoEraseArePreferred(t *testing.T) {
	runWithCallers(t, 2, func(w world) {
		first, second := w.uses("a"), w.uses("b")
		w.expect(first != second && w.uses("b") == second && w.uses("a") == first, "each on its own machine")
		w.expect(w.Machine(first).Erases+w.Machine(second).Erases == 0, "no erase")
		plan := w.Plan(`{kind: deploy, match: {}}`)
		w.expect(plan.Machines[0].Steps[0] == "erase", "that a plan shows the erase", plan)
	})
}

func TestDeploymentsThatTheAgentNeverSawAreErasedToo(t *testing.T) {
	for name, before := range map[string]func(world){
		"before its first start": func(world) {},
		"while it was down":      func(w world) { w.uses("a"); w.Stop() },
	} {
		t.Run(name, func(t *testing.T) {
			runWithCallers(t, 1, func(w world) {
				id := w.ids[0]
				before(w)
				w.Outsider(simulator.UserKey, "POST", "machines/"+id+"/?op=deploy")
				w.Pass(time.Hour)
				w.admin(id, "release")
				w.Pass(time.Minute)
				w.Start()
				w.Pass(time.Minute)
				w.expect(w.Machine(w.uses("a")).Erases == 1, "an erase")
			})
		})
	}
}

func TestAnEraseThatWasDoneIsNotRepeated(t *testing.T) {
	runWithCallers(t, 1, func(w world) {
		w.Succeeded(w.as("a", `{id: job, kind: deploy, match: {}}`))
		w.admin(w.ids[0], "release", "erase", "true")
		w.awaitStatus(w.ids[0], "ready")
		w.awaitReleased("job")
		w.expect(w.Machine(w.uses("b")).Erases == 1, "only that erase")
	})
}

func TestErasingCostsNeitherTheLeaseNorTheOtherMembers(t *testing.T) {
	runWithCallers(t, 2, func(w world) {
		w.Config.Timeouts.Deploy = api.Duration(15 * time.Minute)
		w.uses("a")
		result := w.Succeeded(w.as("b", `{id: web, kind: deploy, count: 2, ttl: 15m}`))
		left := time.Until(w.Allocation("web").ExpiresAt)
		w.expect(took(result) > 20*time.Minute && left > 4*time.Minute && len(w.Events("allocation.expiring", "web")) == 0, "a whole lease", result, left)
		w.inStatus("deployed", 2)
		w.awaitReleased("web")
	})
}

func TestAMachineThatCannotBeErasedIsNotHandedOver(t *testing.T) {
	runWithCallers(t, 2, func(w world) {
		w.Succeeded(w.as("a", `{id: job, kind: deploy, count: 2}`))
		w.Succeeded(w.as("a", `{kind: release, allocation: job}`))
		w.fault(w.ids[0], "erase")
		got := w.Machine(w.uses("b"))
		w.expect(got.SystemID == w.ids[1] && got.Erases == 1 && w.attention(w.ids[0], "failed") != "", "the other machine", got)
	})
}

func TestAQuickEraseDoesNotStandForASecureOne(t *testing.T) {
	for method, want := range map[string]int{"secure": 2, "quick": 1} {
		t.Run(method, func(t *testing.T) {
			runWithCallers(t, 1, func(w world) {
				w.Config.EraseBetweenCallers = method
				w.Succeeded(w.as("a", `{id: job, kind: deploy, match: {}}`))
				w.Succeeded(w.as("a", `{kind: release, allocation: job, quick_erase: true}`))
				w.uses("b")
				w.expect(w.Machine(w.uses("b")).Erases == want, "so many erases", want)
			})
		})
	}
}

func TestACallersDataDoesNotReachTheOperatorThroughARestore(t *testing.T) {
	runWithCallers(t, 1, func(w world) {
		w.uses("")
		restore := w.Backup()
		w.uses("a")
		restore()
		w.Start()
		w.Pass(time.Minute)
		w.expect(w.Machine(w.uses("")).Erases == 2, "an erase each way")
	})
}
