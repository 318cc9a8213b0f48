package deployment

import (
	"net/url"
	"reflect"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestReleaseRestoresWhatTheAllocationSet(t *testing.T) {
	run(t, 1, func(w world) {
		was := w.Machine(w.ids[0])
		id := w.deployed(`set: {hostname: web, domain: example.test, pool: pool-a, zone: zone-b, description: shop, tags: [web], annotations: {a: b},
			interfaces: [{name: bond0, type: bond, parents: [eth1, eth2]}, {type: vlan, parents: [eth0], vid: 100, links: [{subnet: data}]}]}`)
		w.untouched(func() {
			plan := w.Plan(`{kind: release, allocation: web, erase: true}`)
			w.expect(len(plan.Machines[0].Changes) > 5 && mentions(plan.Machines[0].Notes, "erased"), "a preview", plan)
		})
		result := w.Must(`{kind: release, allocation: web, comment: done}`).Machines[0]
		now := w.Machine(id)
		w.expect(now.Status == "ready" && now.Hostname == was.Hostname && now.Domain == was.Domain && now.Pool == was.Pool && now.Zone == was.Zone &&
			now.Description == "" && len(now.Tags)+len(now.Annotations) == 0 && now.Network == was.Network, "it as it was", was, now)
		w.expect(result.Status == "ready" && result.Hostname == was.Hostname && !result.Held, "that in the result", result)
		w.expect(reflect.DeepEqual(w.calls("release")[0].Form, url.Values{"comment": {"done"}}) && now.Erases == 0, "no erasing", w.calls("release"))
		w.untouched(func() { w.Must(`{kind: release, allocation: web}`) })
	})
}

func TestReleaseOfOneMember(t *testing.T) {
	run(t, 4, func(w world) {
		w.Must(`{id: web, kind: deploy, count: 3}`)
		other := w.Must(`{id: db, kind: allocate, match: {}}`).Machines[0].SystemID
		w.refused("", `{kind: release, allocation: web, machine: {system_id: `+other+`}}`, api.CodeWrongState, "not in allocation web")
		w.Must(`{kind: release, allocation: web, machine: {system_id: %s}}`, w.ids[0])
		w.Must(`{kind: release, machine: {hostname: %s}}`, w.Machine(w.ids[1]).Hostname)
		w.inStatus("ready", 2)
		w.expect(len(w.Allocation("web").Machines) == 1 && w.Machine(w.ids[2]).Status == "deployed", "the third still held", w.Allocation("web"))
		w.Must(`{kind: release, machine: {system_id: %s}}`, w.ids[2])
		w.expect(w.Allocation("web").State == "released", "that the last one ends the allocation")
		w.refused("", `{kind: release, allocation: nothing}`, api.CodeNotFound)
	})
}

func TestWhatAnOperatorHasChangedSinceStays(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(`set: {hostname: web, pool: pool-a, zone: zone-a}`)
		w.Outsider(simulator.AdminKey, "PUT", "machines/"+id+"/", "hostname", "theirs", "zone", "zone-b")
		result := w.Must(`{kind: release, allocation: web}`)
		now := w.Machine(id)
		w.expect(now.Hostname == "theirs" && now.Zone == "zone-b" && now.Pool == "default" && mentions(result.Machines[0].Notes, "theirs"), "the operator's values", now, result)
	})
}

func TestOnlyForceReleasesWhatIsNotHeld(t *testing.T) {
	run(t, 2, func(w world) {
		theirs, free := w.ids[0], w.ids[1]
		w.Outsider(simulator.UserKey, "POST", "machines/"+theirs+"/?op=deploy")
		w.awaitStatus(theirs, "deployed")
		w.refused("", `{kind: release, machine: {system_id: `+theirs+`}}`, api.CodeForbidden, "force")
		w.refused("", `{kind: release, machine: {system_id: `+free+`}, erase: true}`, api.CodeWrongState, "force")
		w.admin(theirs, "lock")
		w.Pass(time.Minute)
		w.refused("", `{kind: release, machine: {system_id: `+theirs+`}, force: true}`, api.CodeWrongState, "locked")
		w.admin(theirs, "unlock")

		w.Must(`{kind: release, machine: {system_id: %s}, force: true}`, theirs)
		w.inStatus("ready", 2)
		w.expect(len(w.calls("release")) == 1 && len(w.calls("release")[0].Form) == 0, "that force is not passed on", w.calls("release"))
		w.untouched(func() { w.Must(`{kind: release, machine: {system_id: %s}, force: true}`, theirs) })
	})
}

func TestAForcedReleaseSparesTheNextUser(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.ids[0]
		w.Outsider(simulator.UserKey, "POST", "machines/"+id+"/?op=deploy")
		w.awaitStatus(id, "deployed")
		w.Submit(`{id: forced, kind: release, machine: {system_id: %s}, force: true, quick_erase: true}`, id)
		w.awaitStatus(id, "disk_erasing")
		w.Stop()
		w.awaitStatus(id, "ready")
		w.Outsider(simulator.OtherKey, "POST", "machines/"+id+"/?op=deploy")
		w.untouched(func() {
			w.Start()
			w.Succeeded(w.Await("forced"))
		})
	})
}

func TestAReleaseThatADeadBMCStopsCanBeSentAgain(t *testing.T) {
	run(t, 1, func(w world) {
		name := w.Machine(w.ids[0]).Hostname
		id := w.deployed(`set: {hostname: web}`)
		w.fault(id, "power")
		result := w.Failed(w.Do(`{kind: release, allocation: web}`), api.CodeMAASFailed, "BMC")
		w.Pass(time.Hour)
		w.expect(result.Machines[0].Held && w.Known(id).Held && len(w.calls("release")) <= 2, "it still held, after few tries", result, w.Known(id))
		w.MAAS.ClearFault(id)
		w.Must(`{kind: release, allocation: web}`)
		w.expect(w.Machine(id).Status == "ready" && w.Machine(id).Hostname == name, "it restored", w.Machine(id))
	})
}

// The steward may decide on a restore an instant before the release itself finishes.
func TestALateRestoreSparesTheNextDeployment(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(``)
		late := &model.Intent{
			Trigger: model.TriggerCleanUp, Phase: model.PhaseClaim, StoredAt: time.Now(), Deadline: time.Now().Add(time.Hour),
			Request: api.Request{ID: "auto-restore", Kind: api.KindRelease, Allocation: "web", Machine: &api.MachineRef{SystemID: id}},
		}
		w.untouched(func() {
			if _, err := w.Site().Store.AddIntent(w.T.Context(), late, nil); err != nil {
				w.T.Fatal(err)
			}
			w.Site().Engine.Start(late)
			w.Succeeded(w.Await(late.ID()))
		})
	})
}
