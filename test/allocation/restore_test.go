package allocation

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestCancelAtEachWriteRestoresEverything(t *testing.T) {
	eachWrite(t, 1, 20, func(w *world, n int) bool {
		before := only(w)
		cancelled := beforeWrite(w, nth(n), func() {
			w.Submit(`{id: stop, kind: cancel, intent: c}`)
			time.Sleep(time.Second)
		})
		got := w.Do(`{id: c, kind: allocate, set: {%s}}`, everything)
		if !cancelled() {
			return false
		}
		w.Succeeded(w.Await("stop"))
		equal(w, "state", got.State, api.StateCancelled)
		equal(w, "notes", notesOf(got), "")
		asBefore(w, before)
		return true
	})
}

func TestRefusalOfEachWriteRestoresEverything(t *testing.T) {
	eachWrite(t, 1, 20, func(w *world, n int) bool {
		before, isNth := only(w), nth(n)
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if r.Method != http.MethodGet && isNth(r) {
				return refusal(`{"__all__": ["Not today."]}`), nil
			}
			return next(), nil
		})
		got := w.Do(`{kind: allocate, set: {%s}}`, everything)
		if got.State == api.StateSucceeded {
			return false
		}
		w.Failed(got, api.CodeMAASRefused, "Not today.")
		equal(w, "notes", notesOf(got), "")
		asBefore(w, before)
		return true
	})
}

func TestLostAnswerToEachWriteChangesNothing(t *testing.T) {
	var want string
	eachWrite(t, 1, 20, func(w *world, n int) bool {
		before, isNth, lost := only(w), nth(n), false
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			response := next()
			if r.Method != http.MethodGet && isNth(r) {
				lost, response.StatusCode = true, http.StatusGatewayTimeout
			}
			return response, nil
		})
		w.Must(`{id: c, kind: allocate, set: {%s}}`, everything)
		if n == 1 {
			want = only(w).Network + only(w).Storage
		}
		equal(w, "interfaces and disks", only(w).Network+only(w).Storage, want)
		equal(w, "notes", notesOf(w.Must(`{kind: release, allocation: c}`)), "")
		asBefore(w, before)
		return lost
	})
}

func TestFailedDeploymentRestoresEverything(t *testing.T) {
	for fault, code := range map[string]api.Code{"deploy": api.CodeMAASFailed, "hang": api.CodeTimeout} {
		t.Run(fault, func(t *testing.T) {
			both(t, 2, func(w *world) {
				before := w.MAAS.Machines()
				if err := w.MAAS.Fault(before[1].SystemID, fault); err != nil {
					w.T.Fatal(err)
				}
				w.Failed(w.Do(`{kind: deploy, count: 2, timeout: 20m, on_failure: release, set: {%s}}`, everything), code)
				asBefore(w, before...)
			})
		})
	}
}

func TestReleaseReturnsToWhatWasThereNotToDefaults(t *testing.T) {
	both(t, 1, func(w *world) {
		w.Must(`{kind: configure, machine: {system_id: %s}, set: {hostname: mine, description: spare, tags: [old, node], storage: {layout: lvm}, interfaces: [
			{name: bond9, type: bond, parents: [eth1, eth2], bond_mode: active-backup, links: [{address: 203.0.113.140}]},
			{type: vlan, parents: [eth0], vid: 200}]}}`, only(w).SystemID)
		before := only(w)
		w.Must(`{id: c, kind: deploy, match: {}, set: {remove_tags: [old], %s}}`, everything)
		equal(w, "tags", only(w).Tags, []string{"node"})
		w.Must(`{kind: configure, allocation: c, set: {hostname: second, pool: pool-b, tags: [later]}}`)
		w.Restart()
		equal(w, "notes", notesOf(w.Must(`{kind: release, allocation: c}`)), "")
		asBefore(w, before)
	})
}

func TestReleaseKeepsWhatAnOperatorHasChanged(t *testing.T) {
	both(t, 1, func(w *world) {
		before := only(w)
		id := before.SystemID
		w.Must(`{id: c, kind: allocate, set: {%s}}`, everything)
		edit(w, id, "hostname", "theirs", "zone", "zone-b")
		w.Outsider(simulator.AdminKey, http.MethodPost, "tags/", "name", "audit")
		w.Outsider(simulator.AdminKey, http.MethodPost, "tags/audit/?op=update_nodes", "add", id)
		w.Outsider(simulator.AdminKey, http.MethodPut, nicPath(w, id, "eth0"), "mtu", "1400")
		w.Outsider(simulator.AdminKey, http.MethodPut, nicPath(w, id, "bond0"), "bond_mode", "active-backup")

		contains(w, notesOf(w.Must(`{kind: release, allocation: c}`)), `hostname stays "theirs"`, `zone stays "zone-b"`, "bond0 is left")
		now := only(w)
		contains(w, settings(now), "theirs.maas ready", `pool=default zone=zone-b description="" tags=[audit]`, "mtu=1400", "bond_mode=active-backup")
		equal(w, "our VLAN, bridge or address is left", strings.Contains(now.Network, "100") && strings.Contains(now.Network, "203.0.113"), false)
		equal(w, "disks", now.Storage, before.Storage)
	})
}

func TestReleaseReportsWhatCannotBePutBack(t *testing.T) {
	both(t, 0, func(w *world) {
		ids := add(w, server{Hostname: "first"}, server{Hostname: "other"})
		const address = `interfaces: [{name: eth0, links: [{address: 198.51.100.7}]}]`
		w.Must(`{kind: configure, machine: {hostname: first}, set: {%s}}`, address)
		before := only(w)
		w.Must(`{id: c, kind: allocate, match: {hostname: first}, set: {%s, %s, interfaces: [{name: eth0, links: [{subnet: pxe}]}]}}`, labels, mirroredRoot)
		w.Must(`{kind: configure, machine: {system_id: %s}, set: {hostname: first, %s}}`, ids[1], address)

		got := w.Must(`{kind: release, allocation: c}`)
		contains(w, notesOf(got), "could not put back hostname (first)", "198.51.100.7")
		equal(w, "notes", len(got.Machines[0].Notes), 2)
		contains(w, settings(only(w)), "node-1.maas ready", `pool=default zone=default description="" tags=[]`, before.Storage)
		// It must still be able to boot.
		contains(w, only(w).Network, "[auto 198.51.100.0/24]")
		equal(w, "held", got.Machines[0].Held, false)
	})
}

func TestRestoreLeavesAMachineThatSomeoneHasTakenAtOnce(t *testing.T) {
	both(t, 1, func(w *world) {
		id := only(w).SystemID
		w.Must(`{id: c, kind: deploy, match: {}, set: {%s}}`, everything)
		taken := make(chan simulator.Snapshot, 1)
		w.MAAS.OnStatus(func(_, status string) {
			if status == "ready" {
				allocateAs(w, simulator.UserKey, id)
				taken <- w.Machine(id)
			}
		})
		contains(w, notesOf(w.Must(`{kind: release, allocation: c, quick_erase: true}`)), "not put back", "someone else's", "bond0")
		equal(w, "the outsider's machine", settings(only(w)), settings(<-taken))
		equal(w, "its name, which went back during the erase", strings.HasPrefix(only(w).Hostname, "node"), false)
	})
}
