package maas

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/canonical/gomaasclient/entity"
	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// onBothVersions runs test against each simulated MAAS, on a fake clock.
func onBothVersions(t *testing.T, machines int, test func(*testing.T, *simulator.MAAS, *Client)) {
	for _, version := range []string{"3.4", "3.7"} {
		t.Run(version, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sim, err := simulator.New(simulator.Options{Version: version, Machines: machines})
				if err != nil {
					t.Fatal(err)
				}
				defer sim.Close()
				test(t, sim, clientWith(t, Options{APIKey: simulator.AdminKey, Transport: sim}))
			})
		})
	}
}

func TestIdentify(t *testing.T) {
	onBothVersions(t, 0, func(t *testing.T, sim *simulator.MAAS, c *Client) {
		if got, err := c.Identify(t.Context()); err != nil || got.User != "admin" || !strings.HasPrefix(got.Version, "3.") {
			t.Errorf("%+v, %v", got, err)
		}
		for key, want := range map[string]string{simulator.UserKey: "not a MAAS administrator", "sim:admin:wrong": "does not accept"} {
			_, err := clientWith(t, Options{APIKey: key, Transport: sim}).Identify(t.Context())
			if !errors.Is(err, ErrBadKey) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v", key, err)
			}
		}
	})
}

func TestLifeOfAMachine(t *testing.T) {
	onBothVersions(t, 0, func(t *testing.T, sim *simulator.MAAS, c *Client) {
		ctx := t.Context()
		var id string
		// done takes a write's reply, lets MAAS finish, and returns the machine as MAAS then has it.
		done := func(m *model.Machine, err error) simulator.Snapshot {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			id = m.SystemID
			checkRoundTrip(t, m)
			time.Sleep(20 * time.Minute)
			after, _ := sim.Machine(id)
			return after
		}
		expect := func(what string, got, want any) {
			t.Helper()
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("%s: %s", what, diff)
			}
		}

		bmc := api.BMC{Type: "redfish", Address: "https://192.0.2.9/redfish/v1/Systems/1", User: "u", Password: "p"}
		m := done(c.Create(ctx, NewMachine{Hostname: "web", MACs: []string{"0200.5EAA.BB01"}, BMC: bmc}))
		expect("created", []string{m.Status, m.Hostname, m.MACs[0]}, []string{"new", "web", "02:00:5e:aa:bb:01"})
		bmc.Password = "q"
		expect("the new password", done(c.SetBMC(ctx, id, bmc)).PowerPassword, "q")
		powers, err := c.Powers(ctx, []string{id, "absent"})
		expect("powers", []any{err, len(powers), powers[id].Host, powers[id].NodeKey()}, []any{nil, 1, "192.0.2.9", "node_id=1"})

		_, err = c.Commission(ctx, id, api.CommissionOptions{})
		time.Sleep(time.Minute)
		expect("aborted", []any{err, done(c.Abort(ctx, id)).Status}, []any{nil, "new"})
		m = done(c.Commission(ctx, id, api.CommissionOptions{SkipBMCConfig: true, TestingScripts: []string{"none"}}))
		expect("commissioned", []string{m.Status, m.PowerPassword}, []string{"ready", "q"})

		_, err = c.Allocate(ctx, id, "ours", api.Match{MinCPUCount: 999})
		expect("too small", traits(err), "conflict")
		nic := api.Match{Interfaces: "n:name=eth0", Storage: "root:100(ssd)"}
		expect("allocated", done(c.Allocate(ctx, id, "ours", nic, api.Match{Interfaces: "n:name=eth1"})).AgentName, "ours")
		expect("annotated", done(c.Annotate(ctx, id, map[string]string{"k": "v"})).Annotations["k"], "v")

		_, err = c.Deploy(ctx, id, Deployment{InstallRackd: true})
		expect("install_rackd", traits(err), "unsupported")
		_, err = c.Deploy(ctx, id, Deployment{DistroSeries: "absent"})
		expect("a series that MAAS lacks", []any{traits(err), AsAPIError(err).Code}, []any{"", api.CodeInvalid})
		sim.SetRackConnected(false)
		_, err = c.Deploy(ctx, id, Deployment{})
		expect("no rack", traits(err), "passing")
		sim.SetRackConnected(true)
		m = done(c.Deploy(ctx, id, Deployment{UserData: []byte("aGk=é")}))
		expect("deployed", []any{m.Status, string(m.UserData), len(m.DeployOptions)}, []any{"deployed", "aGk=é", 1})

		expect("off", done(c.PowerOff(ctx, id)).PoweredOn, false)
		done(c.PowerOn(ctx, id))
		state, err := c.QueryPower(ctx, id)
		expect("on", []any{state, err}, []any{"on", nil})

		sim.Do(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op=lock", nil)
		_, err = c.Release(ctx, id, api.Erasing{}, "")
		expect("locked", traits(err), "locked")
		sim.Do(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op=unlock", nil)
		m = done(c.Release(ctx, id, api.Erasing{QuickErase: true}, "done"))
		expect("released", []any{m.Status, m.Unerased}, []any{"ready", false})

		events, err := c.EventsAfter(ctx, 0)
		expect("the deployment's event", err == nil && slices.ContainsFunc(events, func(e Event) bool {
			return e.SystemID == id && e.From == model.StatusDeploying && e.To == model.StatusDeployed
		}), true)
		latest, _ := c.LatestEvents(ctx, 2)
		own, _ := c.MachineEvents(ctx, id, 2)
		expect("the last events", [][]Event{latest, own}, [][]Event{events[len(events)-2:], events[len(events)-2:]})

		expect("deleted", c.Delete(ctx, id), nil)
		_, err = c.Machine(ctx, id)
		expect("gone", traits(err), "missing")
	})
}

func TestMachinesFilter(t *testing.T) {
	onBothVersions(t, 101, func(t *testing.T, sim *simulator.MAAS, c *Client) {
		first := sim.Machines()[0]
		var ids []string
		for _, m := range sim.Machines() {
			ids = append(ids, m.SystemID, m.SystemID)
		}
		one := ids[:1]
		for _, test := range []struct {
			filter          Filter
			found, requests int
		}{
			{Filter{IDs: ids}, 101, 5},
			{Filter{IDs: ids, NotStatus: []model.Status{model.StatusReady}}, 0, 2},
			{Filter{MACs: []string{"junk", strings.ReplaceAll(first.MACs[0], ":", "-")}}, 1, 1},
			{Filter{Hostnames: []string{first.Hostname}, MinCPUCount: 8, MinMemory: 1024}, 1, 1},
			{Filter{IDs: one, NotTags: []string{"absent"}}, 1, 1},
			{Filter{IDs: one, MinCPUCount: 999}, 0, 1},
			{Filter{Zone: "absent"}, 0, 1},
			{Filter{Pool: "absent"}, 0, 1},
			{Filter{Tags: []string{"absent"}}, 0, 1},
			{Filter{AgentName: "absent"}, 0, 1},
		} {
			before := sim.Stats().Requests
			got, err := c.Machines(t.Context(), test.filter)
			if requests := sim.Stats().Requests - before; err != nil || len(got) != test.found || requests != test.requests {
				t.Errorf("%.10v: %d machines in %d requests, %v", test.filter, len(got), requests, err)
			}
		}
	})
}

func TestTags(t *testing.T) {
	onBothVersions(t, 1, func(t *testing.T, sim *simulator.MAAS, c *Client) {
		ctx, id := t.Context(), sim.Machines()[0].SystemID
		for _, requests := range []int{3, 4} {
			if err := c.Tag(ctx, id, "web"); err != nil || sim.Stats().Requests != requests {
				t.Errorf("after %d requests: %v", sim.Stats().Requests, err)
			}
		}
		if tags, err := c.Tags(ctx); !slices.Contains(tags, "web") || !slices.Contains(sim.Machines()[0].Tags, "web") {
			t.Errorf("tags: %v, %v", tags, err)
		}
		if err := c.Tag(ctx, "absent", "web"); !IsNotFound(err) {
			t.Errorf("an unknown machine: %v", err)
		}
		if err := c.Tag(ctx, id, "a b"); err == nil || IsNotFound(err) {
			t.Errorf("a bad name: %v", err)
		}
		if err := errors.Join(c.Untag(ctx, id, "web"), c.Untag(ctx, id, "absent")); err != nil || slices.Contains(sim.Machines()[0].Tags, "web") {
			t.Errorf("untagging: %v", err)
		}
		zones, _ := c.Zones(ctx)
		pools, _ := c.Pools(ctx)
		domains, _ := c.Domains(ctx)
		if got := strings.Join(slices.Concat(zones, pools, domains), " "); got != "default zone-a zone-b default pool-a pool-b example.test maas" {
			t.Errorf("names: %s", got)
		}
	})
}

func TestStrictest(t *testing.T) {
	var got entity.MachineAllocateParams
	err := constrain(&got, []api.Match{
		{Arch: "amd64/generic", Tags: []string{"a"}, MinCPUCount: 8, Storage: "r:1,d:2", Interfaces: "n:vid=1", Where: "true"},
		{Arch: "amd64", Tags: []string{"b", "a"}, MinCPUCount: 4, Zone: "z", Storage: "r:1(x,y,z)", Interfaces: "n:vid=2", Hostname: "h"},
	})
	want := entity.MachineAllocateParams{
		Arch: "amd64/generic", Tags: []string{"a", "b"}, CPUCount: 8, Zone: "z", Storage: []string{"r:1,d:2"}, Interfaces: "n:vid=1;n-1:vid=2",
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v %s", err, diff)
	}
	if err := constrain(&got, []api.Match{{Pool: "a"}, {Pool: "b"}}); err == nil {
		t.Error("a machine can be in two pools")
	}
}

func TestPowerStateErrorTellsItsCause(t *testing.T) {
	for cause, want := range map[string]string{"Could not authenticate to the BMC": "bmc login", "No route": "bmc passing"} {
		reply, _ := json.Marshal(map[string]any{"state": "error", "events": []entity.Event{{Type: "Failed to query node's BMC", Description: cause}}})
		_, err := clientWith(t, Options{Transport: always(200, string(reply))}).QueryPower(t.Context(), "abc")
		if traits(err) != want || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v", traits(err), err)
		}
	}
}

func TestDeployNamesOnlyAMachineThatItAllocates(t *testing.T) {
	onBothVersions(t, 2, func(t *testing.T, sim *simulator.MAAS, c *Client) {
		ready, allocated := sim.Machines()[0].SystemID, sim.Machines()[1].SystemID
		if _, err := c.Allocate(t.Context(), allocated, "first"); err != nil {
			t.Fatal(err)
		}
		for id, want := range map[string]string{ready: "second", allocated: "first"} {
			m, err := c.Deploy(t.Context(), id, Deployment{AgentName: "second", DistroSeries: "jammy", HWEKernel: "hwe-22.04", Ephemeral: true})
			if err != nil {
				t.Fatal(err)
			}
			after, _ := sim.Machine(id)
			if diff := cmp.Diff([]any{want, "ubuntu", "hwe-22.04", true}, []any{after.AgentName, m.OSystem, m.HWEKernel, m.Ephemeral}); diff != "" {
				t.Error(diff)
			}
		}
	})
}
