// Package life_test takes machines out of use, rescues them and retires them, on a whole site.
package life_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const (
	maintain = `{kind: maintain, machine: {system_id: %s}, state: %s}`
	retire   = `{kind: retire, machine: {system_id: %s}, %s}`
)

func first(w *sitetest.World) string { return w.MAAS.Machines()[0].SystemID }

func fault(w *sitetest.World, id, what string) {
	w.T.Helper()
	if err := w.MAAS.Fault(id, what); err != nil {
		w.T.Fatal(err)
	}
}

func outsider(w *sitetest.World, key, id, op string) {
	w.Outsider(key, http.MethodPost, "machines/"+id+"/?op="+op)
}

func markBroken(w *sitetest.World, id string) {
	w.Outsider(simulator.UserKey, http.MethodPost, "machines/?op=allocate", "system_id", id)
	outsider(w, simulator.UserKey, id, "mark_broken")
}

func othersDeploy(w *sitetest.World, id string) {
	outsider(w, simulator.UserKey, id, "deploy")
	w.Eventually("it is deployed", func() bool { return w.Machine(id).Status == "deployed" })
}

// expect checks a machine's status, and which of the agent's tags it has.
func expect(w *sitetest.World, id, status string, tags ...string) {
	w.T.Helper()
	m := w.Machine(id)
	if own := slices.DeleteFunc(m.Tags, func(tag string) bool { return !strings.HasPrefix(tag, "maas-agent-") }); m.Status != status || !slices.Equal(own, tags) {
		w.T.Fatalf("it is %s with %v, want %s with %v", m.Status, own, status, tags)
	}
}

func TestMachineThatIsOutIsNotChosen(t *testing.T) {
	sitetest.RunBoth(t, 1, func(w *sitetest.World) {
		id := first(w)
		w.Must(`{kind: deploy, allocation: web, count: 1, set: {tags: [blue]}}`)
		w.Must(maintain, id, "out, reason: fan 2")
		expect(w, id, "deployed", model.QuarantineTag)
		w.Must(`{kind: release, allocation: web}`)
		if q := model.Deref(w.Known(id).Quarantine); q.Reason != "fan 2" || q.By != "operator" || q.At.IsZero() {
			w.T.Errorf("its quarantine is %+v", q)
		}
		w.Failed(w.Do(`{kind: allocate}`), api.CodeNoCapacity)
		w.Must(maintain, id, "in")
		w.Must(`{kind: allocate}`)
	})
}

func TestRescuedMemberStaysHeld(t *testing.T) {
	sitetest.RunBoth(t, 1, func(w *sitetest.World) {
		id := first(w)
		w.Must(`{kind: deploy, allocation: db, count: 1, protect: true}`)
		w.Failed(w.Do(maintain, id, "rescue"), api.CodeNeedsApproval)
		expect(w, id, "deployed")
		w.Must(maintain, id, "rescue, approve: ["+id+"]")
		expect(w, id, "rescue_mode", model.QuarantineTag)
		w.Failed(w.Do(retire, id, "approve: ["+id+"]"), api.CodeWrongState, "rescue_mode")
		w.Must(maintain, id, "in")
		expect(w, id, "deployed")
		if got := w.Known(id).Allocation; got != "db" || w.Machine(id).Deployments != 1 {
			w.T.Errorf("it is in %q", got)
		}
	})
}

func TestRescueOfAFreeMachine(t *testing.T) {
	sitetest.RunBoth(t, 1, func(w *sitetest.World) {
		id := first(w)
		fault(w, id, "rescue")
		w.Failed(w.Do(maintain, id, "rescue"), api.CodeMAASFailed, "failed_entering_rescue_mode")
		w.MAAS.ClearFault(id)
		w.Must(maintain, id, "in")
		w.Must(maintain, id, "rescue")
		w.Must(maintain, id, "in")
		expect(w, id, "ready")
		w.Must(`{kind: allocate}`)
		w.Failed(w.Do(maintain, id, "rescue"), api.CodeWrongState, "allocated")
	})
}

func TestBringingInNeverGivesUpASystem(t *testing.T) {
	sitetest.RunBoth(t, 2, func(w *sitetest.World) {
		empty, ran := first(w), w.MAAS.Machines()[1].SystemID
		othersDeploy(w, ran)
		markBroken(w, empty)
		outsider(w, simulator.UserKey, ran, "mark_broken")
		w.Must(maintain, empty, "in, force: true")
		w.Must(`{kind: allocate, match: {system_id: %s}}`, empty)
		w.Failed(w.Do(maintain, ran, "in, force: true"), api.CodeWrongState, "still on its disks")
		expect(w, ran, "broken")
	})
}

func TestOthersMachineNeedsForce(t *testing.T) {
	sitetest.RunBoth(t, 1, func(w *sitetest.World) {
		id := first(w)
		othersDeploy(w, id)
		for _, kind := range []string{"maintain, state: out", "maintain, state: rescue", "retire"} {
			w.Failed(w.Do(`{kind: %s, machine: {system_id: %s}}`, kind, id), api.CodeForbidden)
		}
		expect(w, id, "deployed")
	})
}

func TestRetireErasesFromAnyState(t *testing.T) {
	for name, prepare := range map[string]func(w *sitetest.World, id string) (more string){
		"free": func(*sitetest.World, string) string { return "" },
		"member": func(w *sitetest.World, _ string) string {
			w.Must(`{kind: deploy, count: 1, set: {tags: [blue]}, on_release: {quick_erase: true}}`)
			return ""
		},
		"broken": func(w *sitetest.World, id string) string {
			markBroken(w, id)
			return "force: true"
		},
		"another's": func(w *sitetest.World, id string) string { othersDeploy(w, id); return "force: true" },
		"failed testing": func(w *sitetest.World, id string) string {
			fault(w, id, "testing")
			w.Do(`{kind: test, machine: {system_id: %s}}`, id)
			return ""
		},
	} {
		t.Run(name, func(t *testing.T) {
			sitetest.RunBoth(t, 1, func(w *sitetest.World) {
				id := first(w)
				erasure := w.Must(retire, id, prepare(w, id)).Machines[0].Erasure
				expect(w, id, "ready", model.QuarantineTag, model.RetiredTag)
				if m := w.Machine(id); m.EraseMethod != "secure" || m.Erases != 1 || m.PoweredOn || m.Unerased || w.Known(id).Allocation != "" {
					w.T.Errorf("it is left as %+v", m)
				}
				if !erasure.Verified || erasure.Method != "secure" || len(erasure.Disks) != 3 || erasure.Disks[0].Serial == "" || len(erasure.Evidence) == 0 {
					w.T.Errorf("the erasure is %+v", erasure)
				}
				w.Failed(w.Do(maintain, id, "in"), api.CodeWrongState, "retired")
				w.Failed(w.Do(`{kind: commission, machine: {system_id: %s}}`, id), api.CodeWrongState, "retired")
				w.Must(`{kind: configure, machine: {system_id: %s}, set: {remove_tags: [%s]}}`, id, model.QuarantineTag)
				w.Failed(w.Do(`{kind: allocate}`), api.CodeNoCapacity)
			})
		})
	}
}

func TestRetireKeepsAMachineWhoseEraseFailed(t *testing.T) {
	sitetest.RunBoth(t, 1, func(w *sitetest.World) {
		id := first(w)
		w.Must(`{kind: release, machine: {system_id: %s}, erase: true, force: true}`, id) // An earlier erase is no evidence.
		fault(w, id, "erase")
		if failed := w.Failed(w.Do(retire, id, "delete: true"), api.CodeMAASFailed); failed.Machines[0].Erasure.Verified {
			w.T.Error("a failed erase is verified")
		}
		expect(w, id, "failed_disk_erasing", model.QuarantineTag)
		w.MAAS.ClearFault(id)
		w.Must(retire, id, "delete: true")
		if _, kept := w.MAAS.Machine(id); kept {
			w.T.Error("it is not deleted")
		}
	})
}

func TestRetireSparesAMachineTakenSinceItsErase(t *testing.T) {
	sitetest.RunBoth(t, 1, func(w *sitetest.World) {
		id := first(w)
		intent := w.Submit(retire, id, "delete: true")
		w.Eventually("it is erasing", func() bool { return w.Machine(id).Status == "disk_erasing" })
		w.Stop()
		w.Eventually("it is erased", func() bool { return w.Machine(id).Status == "ready" })
		othersDeploy(w, id)
		w.Start()
		w.Failed(w.Await(intent), api.CodeWrongState)
		if expect(w, id, "deployed", model.QuarantineTag); !w.Machine(id).PoweredOn {
			w.T.Error("it was switched off")
		}
	})
}

func TestReplacedMemberComesBackOrIsRetired(t *testing.T) {
	for _, end := range []string{"retire", "maintain, state: in"} {
		t.Run(end, func(t *testing.T) {
			sitetest.RunBoth(t, 2, func(w *sitetest.World) {
				id := w.Must(`{kind: apply, allocation: web, count: 1, protect: false, set: {hostname: web}}`).Machines[0].SystemID
				w.Must(`{kind: replace, machine: {system_id: %s}}`, id)
				w.Must(`{kind: %s, machine: {system_id: %s}}`, end, id)
				if m := w.Machine(id); (end == "retire") == m.Unerased {
					w.T.Errorf("it is left as %+v", m)
				}
			})
		})
	}
}
