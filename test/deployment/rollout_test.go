package deployment

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestARolloutKeepsMachinesNamesAndAddresses(t *testing.T) {
	for name, set := range map[string]string{"static": named, "automatic": `set: {annotations: {a: b}}`} {
		t.Run(name, func(t *testing.T) {
			run(t, 6, func(w world) {
				w.apply(`count: 5, distro_series: jammy, on_release: {erase: true}, %s`, set)
				before := w.members()
				// It wants just the machine that passes through Ready.
				rival := w.Submit(`{kind: deploy, match: {system_id: '%s'}, wait: 5h}`, before[1].SystemID)
				for _, series := range []string{"noble", "jammy"} {
					most := w.mostDown(before)
					result := w.apply(`count: 5, distro_series: %s, approve: [all], rollout: {batch: 2, pause: 7m}, on_release: {erase: true}, %s`, series, set)
					w.hasSeries(strings.TrimSpace(strings.Repeat(series+" ", 5)))
					w.expect(slices.Equal(identities(w.members()), identities(before)) && most() == 2, "the same members, two at a time", identities(w.members()), identities(before), most())
					ended, next := result.Machines[0].Steps, result.Machines[1].Steps
					w.expect(next[0].StartedAt.Sub(ended[len(ended)-1].EndedAt) >= 7*time.Minute, "the first alone, then a pause", result)
				}
				w.has("erases", "0 0 0 0 0", func(m simulator.Snapshot) string { return strconv.Itoa(m.Erases) })
				w.Failed(w.Await(rival), api.CodeNoCapacity)

				w.Must(`{kind: release, allocation: w, approve: [all]}`)
				spare := w.Machine(w.ids[5])
				for _, old := range before {
					now := w.Machine(old.SystemID)
					w.expect(now.Erases == 1 && strings.Contains(now.Network, "static") == strings.Contains(spare.Network, "static"), "it erased and unpinned", now)
				}
			})
		})
	}
}

func TestAReinstallErasesWhenAsked(t *testing.T) {
	run(t, 1, func(w world) {
		w.apply(`count: 1`)
		w.apply(`count: 1, revision: b, erase: true, approve: [all]`)
		w.expect(w.members()[0].Erases == 1 && w.members()[0].Status == "deployed", "an erase", w.members())
	})
}

func TestAFailureStopsTheRolloutWhichThenGoesOnOrBack(t *testing.T) {
	for name, last := range map[string]struct{ series, want, installs string }{
		"on": {"noble", "noble noble noble noble", "2 3 2 2"}, "back": {"jammy", "jammy jammy jammy jammy", "3 3 3 1"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 5, func(w world) {
				const fields = `count: 4, approve: [all], on_failure: replace, rollout: {batch: 2}, distro_series: %s, ` + named
				w.apply(fields, "jammy")
				before := w.members()
				w.fault(before[1].SystemID, "deploy")
				w.Failed(w.Do("%s", spec(fields, "noble")), api.CodeMAASFailed, "w-2")
				w.has("status", "deployed failed_deployment deployed deployed", func(m simulator.Snapshot) string { return m.Status })
				w.hasInstalls("2 2 2 1")
				w.MAAS.ClearFault(before[1].SystemID)
				w.apply(fields, last.series)
				w.hasSeries(last.want)
				w.hasInstalls(last.installs)
				w.expect(slices.Equal(identities(w.members()), identities(before)), "the same members", identities(w.members()))
			})
		})
	}
}

func TestGatesHoldEachMember(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`count: 2, distro_series: jammy`)
		roll := w.Submit("%s", spec(`count: 2, distro_series: noble, approve: [all], rollout: {gates: [drain, ready]}`))
		for i, member := range w.members() {
			w.expect(w.atGate(roll, api.GateDrain) == member.SystemID, "members in order")
			w.untouched(func() { w.Pass(25 * time.Minute) })
			w.refused("", fmt.Sprintf(`{kind: resume, intent: %s, gate: ready, machine: {hostname: %s}}`, roll, member.Hostname), api.CodeWrongState)
			w.Restart()
			w.resume(roll, member.SystemID)
			w.atGate(roll, api.GateReady)
			w.Must(`{kind: resume, intent: %s, gate: drain, machine: {hostname: %s}}`, roll, member.Hostname)
			w.untouched(func() { w.Pass(25 * time.Minute) })
			w.hasSeries([]string{"noble jammy", "noble noble"}[i])
			w.resume(roll, member.SystemID)
		}
		w.Succeeded(w.Await(roll))
		w.expect(len(w.Events("intent.waiting", roll)) == 4, "one event for each gate", w.Events("intent.waiting", roll))
	})
}

func TestAGateThatTimesOutWipesNothingMore(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`count: 2, distro_series: jammy`)
		const fields = `count: 2, distro_series: noble, approve: [all], rollout: {gates: [%s]}`
		w.untouched(func() { w.Failed(w.Do("%s", spec(fields, "drain")), api.CodeTimeout, "drain") })
		w.Failed(w.Do("%s", spec(fields, "ready")), api.CodeTimeout, "ready")
		w.hasSeries("noble jammy")

		// The member that was never seen back is asked about first.
		roll := w.Submit("%s", spec(fields, "ready"))
		for _, member := range w.members() {
			w.expect(w.atGate(roll, api.GateReady) == member.SystemID, "members in order")
			w.resume(roll, member.SystemID)
		}
		w.Succeeded(w.Await(roll))
		w.hasInstalls("2 2")
	})
}

func TestAppliesTakeEffectInOrderHoweverLongTheFirstTakes(t *testing.T) {
	run(t, 3, func(w world) {
		const fields = `count: 3, approve: [all], rollout: {pause: 3h}, distro_series: %s`
		var ids []string
		for _, series := range []string{"jammy", "noble", "focal"} {
			ids = append(ids, w.Submit("%s", spec(fields, series)))
		}
		for _, id := range ids {
			w.Succeeded(w.Await(id))
		}
		w.hasSeries("focal focal focal")
		w.hasInstalls("3 3 3")
	})
}

func TestAnOutsiderStopsTheRollout(t *testing.T) {
	for name, victim := range map[string]int{"in the gap": 0, "a later member": 2} {
		t.Run(name, func(t *testing.T) {
			run(t, 4, func(w world) {
				const fields = `count: 3, approve: [all], distro_series: %s`
				w.apply(fields, "jammy")
				before := w.members()
				id := before[victim].SystemID
				var once sync.Once
				w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
					if r.URL.Query().Get("op") == "allocate" {
						once.Do(func() {
							w.MAAS.Do(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op=release", nil)
							time.Sleep(time.Minute)
							w.MAAS.Do(simulator.UserKey, http.MethodPost, "machines/"+id+"/?op=deploy", nil)
						})
					}
					return next(), nil
				})
				w.Failed(w.Do("%s", spec(fields, "noble")), api.CodeWrongState, before[victim].Hostname)
				w.expect(w.Machine(before[1].SystemID).Deployments == 1, "the next member left running")
				w.apply(fields, "noble")
				w.hasSeries("noble noble noble")
				w.expect(w.Machine(id).Owner == "user" && w.Machine(id).Deployments == 2, "the outsider's machine left alone", w.Machine(id))
			})
		})
	}
}

func TestACancelledRolloutKeepsEveryMember(t *testing.T) {
	for _, status := range []string{"releasing", "allocated", "deploying"} {
		t.Run(status, func(t *testing.T) {
			run(t, 3, func(w world) {
				w.apply(`count: 2, distro_series: jammy`)
				before := w.members()
				const fields = `count: 3, approve: [all], distro_series: noble, set: {tags: [a]}`
				cancel, _ := json.Marshal(w.Request(`{id: stop, kind: cancel, intent: roll}`))
				var once sync.Once
				w.MAAS.OnStatus(func(id, now string) {
					if id == before[0].SystemID && now == status {
						once.Do(func() { w.Publish(api.KindCancel, "", cancel) })
					}
				})
				result := w.Do("%s", spec(`id: roll, `+fields))
				w.expect(result.State == api.StateCancelled && len(w.members()) == 3 && len(w.InStatus("ready")) == 0, "every member held", result)
				id := before[0].SystemID
				down := w.Machine(id).Status == "allocated"
				w.expect(down == strings.Contains(w.attention(id, "unconfirmed"), "apply again") && (down || status != "releasing"), "attention if it is down", w.Known(id))
				w.apply(fields)
				w.expect(w.attention(id, "unconfirmed") == "", "no attention", w.Known(id))
				w.hasSeries("noble noble noble")
				w.hasInstalls("2 2 1")
				w.expect(slices.Equal(identities(w.members()[:2]), identities(before)), "the same members", identities(w.members()), identities(before))
			})
		})
	}
}

func TestAPinnedAddressThatIsTakenInTheGapIsGivenUp(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`count: 1`)
		address := w.members()[0].Addresses[0]
		var once sync.Once
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if r.URL.Query().Get("op") == "allocate" {
				once.Do(func() { w.MAAS.Do(simulator.UserKey, http.MethodPost, "machines/"+w.ids[1]+"/?op=deploy", nil) })
			}
			return next(), nil
		})
		result := w.apply(`count: 1, revision: b, approve: [all]`)
		w.expect(mentions(result.Machines[0].Notes, address) && w.members()[0].Status == "deployed", "a running member, and a note", result)
	})
}

func TestARestoredRolloutReinstallsNothingAgain(t *testing.T) {
	run(t, 3, func(w world) {
		w.apply(`count: 3, distro_series: jammy`)
		roll := w.Submit("%s", spec(`count: 3, distro_series: noble, approve: [all]`))
		w.awaitCount("deploying", 1)
		restore := w.Backup()
		// The records are lost before the rollout has ended.
		w.awaitStatus(w.members()[2].SystemID, "deploying")
		restore()
		w.Pass(time.Hour)
		w.Start()
		w.Failed(w.Await(roll), api.CodeWrongState, "backup")
		w.apply(`count: 3, distro_series: noble`)
		w.hasInstalls("2 2 2")
	})
}
