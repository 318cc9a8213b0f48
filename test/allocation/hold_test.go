package allocation

import (
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestUnmarkedMachineStaysReadyAndReserved(t *testing.T) {
	both(t, 1, func(w *world) {
		before := only(w)
		writesNothing(w, func() {
			w.Failed(w.Do(`{kind: allocate, mark: false, set: {annotations: {a: b}}}`), api.CodeWrongState, "mark: false")
		})
		got := w.Must(`{id: c, kind: allocate, mark: false, set: {%s, %s, %s}}`, labels, bondedBridge, mirroredRoot)
		contains(w, settings(only(w)), `node-1.example.test ready owner=""`, "br0 bridge", "md0")
		equal(w, "held", got.Machines[0].Held, true)

		w.Restart()
		w.Pass(70 * time.Minute)
		w.Failed(w.Do(`{kind: allocate}`), api.CodeNoCapacity, "held by an allocation")
		w.Must(`{kind: release, allocation: c}`)
		asBefore(w, before)
	})
}

func TestUnmarkedMachineCanBeDeployed(t *testing.T) {
	both(t, 1, func(w *world) {
		before := only(w)
		// The set takes the machine out of the pool that it was chosen from.
		w.Must(`{id: c, kind: allocate, mark: false, match: {pool: default}, set: {%s}}`, labels)
		w.Must(`{kind: deploy, allocation: c, set: {%s}}`, mirroredRoot)
		contains(w, settings(only(w)), "node-1.example.test deployed", "md0")
		w.Must(`{kind: release, allocation: c}`)
		asBefore(w, before)
	})
}

func TestUnmarkedMachineThatSomeoneTakesIsLeftToThem(t *testing.T) {
	both(t, 1, func(w *world) {
		w.Must(`{id: c, kind: allocate, mark: false, set: {%s}}`, labels)
		allocateAs(w, simulator.UserKey, only(w).SystemID)
		writesNothing(w, func() {
			w.Failed(w.Do(`{kind: configure, allocation: c, set: {hostname: mine}}`), api.CodeWrongState)
			w.Must(`{kind: release, allocation: c}`)
		})
		equal(w, "drift events", len(w.Events("allocation.drifted", "c")), 1)
	})
}

func TestAdopt(t *testing.T) {
	for status, take := range map[string]func(w *world, id string){
		"allocated": func(w *world, id string) { allocateAs(w, simulator.AdminKey, id) },
		"deployed":  func(w *world, id string) { operate(w, id, "deploy"); w.Pass(20 * time.Minute) },
	} {
		t.Run(status, func(t *testing.T) {
			both(t, 1, func(w *world) {
				before := only(w)
				learn(w)
				take(w, before.SystemID)
				// Storage that is as wanted already is no obstacle.
				w.Must(`{id: c, kind: allocate, adopt: true, match: {hostname: %s}, set: {%s, storage: {layout: flat}}}`, before.Hostname, labels)
				contains(w, settings(only(w)), "node-1.example.test "+status)
				w.Restart()
				w.Must(`{kind: deploy, allocation: c}`)
				equal(w, "deployments", only(w).Deployments, 1)
				w.Must(`{kind: release, allocation: c}`)
				asBefore(w, before)
			})
		})
	}
}

func TestAdoptTakesOnlyWhatTheAgentsUserHolds(t *testing.T) {
	both(t, 0, func(w *world) {
		ids := add(w, server{Hostname: "theirs"}, server{Hostname: "free"}, server{Hostname: "held"}, server{Hostname: "locked"}, server{Hostname: "abroad"})
		allocateAs(w, simulator.UserKey, ids[0])
		w.Must(`{kind: allocate, match: {hostname: held}}`)
		operate(w, ids[3], "deploy")
		w.Pass(20 * time.Minute)
		operate(w, ids[3], "lock")
		allocateAs(w, simulator.AdminKey, ids[4])
		operate(w, ids[4], "set_workload_annotations", "maas_agent", "west:db:maas-agent-abc")
		for name, why := range map[string]string{
			"theirs": "not held by the agent's MAAS user", "free": "not held by the agent's MAAS user",
			"held": "held by an allocation", "locked": "locked: 1", "abroad": "another site",
		} {
			writesNothing(w, func() {
				w.Failed(w.Do(`{kind: allocate, adopt: true, match: {hostname: %s}}`, name), api.CodeNoCapacity, why)
			})
		}
	})
}

func TestFailedAdoptionLeavesTheMachineAsFound(t *testing.T) {
	both(t, 1, func(w *world) {
		id := only(w).SystemID
		w.Outsider(simulator.AdminKey, http.MethodPost, "machines/?op=allocate", "system_id", id, "agent_name", "by-hand")
		before := only(w)
		w.Failed(w.Do(`{kind: allocate, adopt: true, match: {system_id: %s}, set: {%s}}`, id, mirroredRoot), api.CodeWrongState, "release it")
		w.Failed(w.Do(`{kind: allocate, adopt: true, match: {system_id: %s},
			set: {%s, interfaces: [{name: eth0, mtu: 9000, links: [{address: 198.51.100.210}]}]}}`, id, labels), api.CodeMAASRefused)
		asBefore(w, before)
		equal(w, "agent_name", only(w).AgentName, "by-hand")
	})
}
