package deployment

import (
	"net/http"
	"net/url"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func (w world) erased(id string) {
	w.T.Helper()
	machine := w.Machine(id)
	w.expect(machine.Status == "ready" && !machine.Unerased && machine.Erases > 0, "it Ready and erased", machine.Status, machine.Counts)
	w.expect(w.attention(id, "erase_owed") == "", "no erase owed", w.Known(id))
}

// withheld checks that a fleet's only machine is not handed on.
func (w world) withheld() {
	w.T.Helper()
	w.refused("", `{kind: allocate, match: {}}`, api.CodeNoCapacity)
	w.refused("", `{kind: deploy, match: {system_id: `+w.ids[0]+`}}`, api.CodeNoCapacity)
}

func TestEachEraseFlagErases(t *testing.T) {
	run(t, 1, func(w world) {
		w.Config.Poll.Events = api.Duration(time.Minute)
		yes, no := []string{"true"}, []string{"false"}
		for flags, want := range map[string]url.Values{
			`erase: true`:                           {"erase": yes},
			`quick_erase: true`:                     {"erase": yes, "secure_erase": no, "quick_erase": yes},
			`secure_erase: true`:                    {"erase": yes, "secure_erase": yes, "quick_erase": no},
			`secure_erase: true, quick_erase: true`: {"erase": yes, "secure_erase": yes, "quick_erase": yes},
		} {
			w.Must(`{kind: deploy, allocation: web, match: {}}`)
			result := w.Must(`{kind: release, allocation: web, %s}`, flags)
			w.expect(mentions(result.Machines[0].Notes, "erased"), "that the result says so", result)
			calls := w.calls("release")
			w.expect(reflect.DeepEqual(calls[len(calls)-1].Form, want), "the form for "+flags, calls)
			w.erased(w.ids[0])
		}
		w.expect(w.Machine(w.ids[0]).Erases == 4, "one erase each time")
	})
}

func TestSiteWideErasingIsAllowedItsHours(t *testing.T) {
	run(t, 1, func(w world) {
		w.Config.Poll.Events = api.Duration(time.Minute)
		w.MAAS.SetSiteErase(true)
		id := w.deployed(``)
		w.Submit(`{id: done, kind: release, allocation: web}`)
		w.Pass(3 * time.Hour)
		w.Restart()
		progress := w.Events("intent.progress", "done")
		last := sitetest.Data[api.Intent](progress[len(progress)-1])
		w.expect(w.Intent("done").State == api.StateRunning && last.Machines[0].Status == "disk_erasing", "progress", last)
		w.withheld()
		w.expect(took(w.Succeeded(w.Await("done"))) > 4*time.Hour, "success only at Ready")
		w.erased(id)
	})
}

func TestAFailedEraseIsOwedToTheNextRelease(t *testing.T) {
	for name, again := range map[string]string{"by allocation": `allocation: web`, "by machine": `machine: {hostname: %s}`} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(w world) {
				id := w.deployed(``)
				w.fault(id, "erase")
				result := w.Failed(w.Do(`{kind: release, allocation: web, quick_erase: true}`), api.CodeMAASFailed, "Failed to erase", "still owed")
				w.expect(result.Machines[0].Held && mentions(result.Machines[0].Events, "Failed to erase"), "it held, with MAAS's events", result)
				w.withheld()
				w.Failed(w.Do(`{kind: release, allocation: web}`), api.CodeMAASFailed, "Failed to erase")
				w.refused("", `{kind: deploy, allocation: web}`, api.CodeWrongState, "being given back")

				w.Restart()
				w.MAAS.ClearFault(id)
				if name == "by machine" {
					w.Must(`{kind: release, `+again+`}`, w.Machine(id).Hostname)
				} else {
					w.Must(`{kind: release, ` + again + `}`)
				}
				w.erased(id)
			})
		})
	}
}

func TestAnEraseThatSomeoneSkipsIsNotForgotten(t *testing.T) {
	for name, skip := range map[string]func(w world, id string){
		"by a plain release": func(w world, id string) { w.admin(id, "release") },
		"by broken and fixed": func(w world, id string) {
			w.admin(id, "mark_broken")
			w.admin(id, "mark_fixed")
		},
		"by broken, and fixed much later": func(w world, id string) {
			w.admin(id, "mark_broken")
			w.Pass(time.Hour)
			w.admin(id, "mark_fixed")
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(w world) {
				id := w.deployed(``)
				w.fault(id, "erase")
				w.Do(`{kind: release, allocation: web, quick_erase: true}`)
				w.MAAS.ClearFault(id)
				skip(w, id)
				waiting := w.Submit(`{kind: allocate, match: {}, wait: 2h}`)
				w.Pass(30 * time.Minute)
				if w.Machine(id).Unerased {
					w.expect(w.Intent(waiting).State == api.StateQueued && w.attention(id, "erase_owed") != "", "it withheld, and that said", w.Known(id))
					w.Must(`{kind: release, machine: {system_id: %s}}`, id)
				}
				w.Succeeded(w.Await(waiting))
				w.expect(!w.Machine(id).Unerased, "it erased before it is handed on")
			})
		})
	}
}

func TestAnEraseAskedForWhileMAASIsReleasingIsMadeUpFor(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(``)
		w.MAAS.SetBMCDelay(time.Minute)
		var once sync.Once
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if r.URL.Query().Get("op") == "release" {
				once.Do(func() {
					go w.MAAS.Do(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op=release", nil)
					time.Sleep(time.Second)
				})
			}
			return next(), nil
		})
		w.Must(`{kind: release, allocation: web, quick_erase: true}`)
		w.erased(id)
	})
}

func TestOnReleaseHoldsOnEveryPath(t *testing.T) {
	const deploy = `{id: web, kind: deploy, match: {}, on_release: {quick_erase: true}, %s}`
	for name, path := range map[string]func(w world){
		"a release with no flags": func(w world) {
			w.Must(deploy, ``)
			w.Must(`{kind: release, allocation: web}`)
		},
		"a forced release": func(w world) {
			w.Must(deploy, ``)
			w.Must(`{kind: release, machine: {system_id: %s}, force: true}`, w.ids[0])
		},
		"flags given when it grew": func(w world) {
			w.MAAS.AddReady(simulator.Server{Hostname: "first"})
			w.Must(`{id: web, kind: allocate, match: {hostname: first}, mark: false}`)
			w.Must(`{kind: deploy, allocation: web, grow: true, match: {}, on_release: {quick_erase: true}}`)
			w.Must(`{kind: release, allocation: web}`)
		},
		"a failure": func(w world) {
			w.fault(w.ids[0], "deploy")
			w.Failed(w.Do(deploy, ``), api.CodeMAASFailed)
		},
		"a time-out": func(w world) { w.Failed(w.Do(deploy, `timeout: 5m`), api.CodeTimeout) },
		"a cancel": func(w world) {
			w.Submit(deploy, ``)
			w.Pass(5 * time.Minute)
			w.Must(`{kind: cancel, intent: web}`)
		},
		"an expiry": func(w world) { w.Must(deploy, `ttl: 20m`) },
		"a release that is cancelled": func(w world) {
			w.Must(deploy, `set: {interfaces: [{name: eth0, mtu: 1400}]}`)
			w.Submit(`{id: done, kind: release, allocation: web}`)
			w.awaitCount("disk_erasing", 1)
			w.Must(`{kind: cancel, intent: done}`)
		},
		"a release that times out": func(w world) {
			w.Must(deploy, `set: {interfaces: [{name: eth0, mtu: 1400}]}`)
			w.Failed(w.Do(`{kind: release, allocation: web, timeout: 1m}`), api.CodeTimeout, "disk_erasing")
		},
		"a restart while it erases": func(w world) {
			w.Must(deploy, ``)
			w.Submit(`{kind: release, allocation: web}`)
			w.awaitCount("disk_erasing", 1)
			w.Stop()
			w.Pass(time.Hour)
			w.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(w world) {
				was := w.Machine(w.ids[0])
				path(w)
				w.awaitReleased("web")
				w.erased(was.SystemID)
				now := w.Machine(was.SystemID)
				w.expect(now.Erases == 1 && now.Network == was.Network && !w.Known(was.SystemID).Held, "one erase, and it restored", now)
			})
		})
	}
}

func TestAMachineReleasedOutsideTheAgentStillOwesItsErase(t *testing.T) {
	for name, fill := range map[string]func(w world){
		"deployed by the agent": func(w world) { w.deployed(`on_release: {quick_erase: true}`) },
		"deployed by hand": func(w world) {
			w.Must(`{id: web, kind: allocate, match: {}, on_release: {quick_erase: true}}`)
			w.admin(w.ids[0], "deploy")
			w.Pass(15 * time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(w world) {
				id := w.ids[0]
				fill(w)
				w.untouched(func() {
					w.admin(id, "release")
					w.awaitReleased("web")
					w.Restart()
					w.Pass(time.Hour)
				})
				w.expect(w.attention(id, "erase_owed") != "", "that it is said", w.Known(id))
				w.withheld()
				w.refused("", `{kind: deploy, machine: {system_id: `+id+`}}`, api.CodeWrongState, "erased")
				w.refused("", `{kind: release, allocation: web}`, api.CodeWrongState, "not erased")
				w.Must(`{kind: release, machine: {system_id: %s}}`, id)
				w.erased(id)
				w.Must(`{kind: allocate, match: {}}`)
			})
		})
	}
}

func TestSomeoneElsesEraseSettlesTheDebt(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(`on_release: {quick_erase: true}`)
		w.admin(id, "release", "erase", "true", "secure_erase", "true")
		w.Pass(time.Minute)
		w.expect(len(w.Events("allocation.drifted", "web")) == 1, "drift as soon as it begins", w.Allocation("web"))
		w.refused("", `{kind: power, machine: {system_id: `+id+`}, state: "off", force: true}`, api.CodeWrongState, "erasing")
		w.Must(`{kind: allocate, match: {}, wait: 1h}`)
		w.expect(w.Machine(id).Erases == 1, "no second erase")
	})
}

func TestAnEraseOfAMachineThatIsNotHeldOrNotAllocated(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.ids[0]
		for _, leave := range []func(){
			func() {},
			func() {
				w.admin(id, "release")
				w.awaitStatus(id, "ready")
			},
		} {
			w.Outsider(simulator.UserKey, "POST", "machines/"+id+"/?op=deploy")
			w.awaitStatus(id, "deployed")
			leave()
			w.Must(`{kind: release, machine: {system_id: %s}, force: true, quick_erase: true}`, id)
			w.erased(id)
		}
		w.Must(`{id: quiet, kind: allocate, match: {}, mark: false}`)
		w.Must(`{kind: release, allocation: quiet, quick_erase: true}`)
		page, _ := w.View().Allocations(api.Query{})
		w.expect(w.Machine(id).Erases == 3 && len(page.Items) == 0, "three erases, and no allocation left", w.Machine(id).Counts, page)
	})
}

func TestAFailedForcedEraseIsOwedToo(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.ids[0]
		w.Outsider(simulator.UserKey, "POST", "machines/"+id+"/?op=deploy")
		w.awaitStatus(id, "deployed")
		w.fault(id, "erase")
		w.Failed(w.Do(`{kind: release, machine: {system_id: %s}, force: true, quick_erase: true}`, id), api.CodeMAASFailed, "still owed")
		w.MAAS.ClearFault(id)
		w.Must(`{kind: release, machine: {system_id: %s}, force: true}`, id)
		w.erased(id)
	})
}
