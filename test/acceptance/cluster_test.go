package acceptance

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
)

// cluster is the story of a declared allocation. Of two or three machines, one is left as a spare.
type cluster struct {
	*wiping
	spec    api.Request
	members []record // by index, as MAAS had them after the latest apply
}

func TestCluster(t *testing.T) {
	eachWiping(t, func(w *wiping) []stage {
		c := &cluster{wiping: w, spec: api.Request{
			Kind: api.KindApply, Allocation: allocation, Match: among(w.maas.machines), Count: max(1, len(w.maas.machines)-1),
			DistroSeries: *series, UserData: "#cloud-config\n# first\n",
			Set: &api.Set{Hostname: w.name + "-{{.Seq}}", Tags: []string{w.name}, Storage: &api.Storage{Layout: "lvm"}},
		}}
		return []stage{
			{"create", c.create}, {"unchanged", c.unchanged}, {"update", c.update}, {"protection", c.protection}, {"reinstall", c.reinstall},
			{"replace", c.replace}, {"remove", c.remove}, {"release", c.release}, {"forget and adopt", c.adopt},
		}
	})
}

func (c *cluster) request(id string, approve ...string) api.Request {
	request := c.spec
	request.ID, request.Approve = id, approve
	return request
}

// look requires the allocation to be whole, named and Deployed in MAAS, and returns its members as they were before.
func (c *cluster) look(t *testing.T) (before []record) {
	t.Helper()
	before, c.members = c.members, nil
	for _, member := range c.agent.allocation(t, allocation).Machines {
		c.members = append(c.members, c.expect(t, member.SystemID, "Deployed"))
	}
	if len(c.members) != c.spec.Count {
		t.Fatalf("the allocation has %d members, want %d", len(c.members), c.spec.Count)
	}
	slices.SortFunc(c.members, func(a, b record) int { return strings.Compare(a.Hostname, b.Hostname) })
	for i, m := range c.members {
		userData, _ := base64.StdEncoding.DecodeString(c.deployedWith(m.SystemID, "user_data"))
		shows(t, m, map[string]bool{
			"the name": m.Hostname == fmt.Sprintf("%s-%d", c.name, i+1), "the tag": m.hasTag(c.name), "an LVM root": m.mounted("/").Type == "virtual",
			"a deployment with the user data": strings.Contains(string(userData), c.spec.UserData),
		})
	}
	return before
}

// expectInPlace is look for members that keep their machines and addresses.
func (c *cluster) expectInPlace(t *testing.T, reinstalled bool) {
	t.Helper()
	before := c.look(t)
	for i, m := range c.members {
		shows(t, m, map[string]bool{
			"the same machine":       m.SystemID == before[i].SystemID,
			"the same addresses":     slices.Equal(m.Addresses, before[i].Addresses),
			"the right installation": (m.Installation != before[i].Installation) == reinstalled,
		})
	}
}

func (c *cluster) create(t *testing.T) {
	c.agent.succeed(t, c.request("create"))
	c.look(t)
}

func (c *cluster) unchanged(t *testing.T) {
	c.withoutWrites(t, func() { c.agent.succeed(t, c.request("unchanged")) })
}

func (c *cluster) update(t *testing.T) {
	set := c.spec.Set
	set.Tags, set.Description, set.Annotations = append(set.Tags, c.name+"-more"), new("updated"), map[string]string{"acceptance": "updated"}
	c.agent.succeed(t, c.request("update"))
	c.expectInPlace(t, false)
	c.expectUpdated(t)
}

func (c *cluster) expectUpdated(t *testing.T) {
	t.Helper()
	for _, m := range c.members {
		shows(t, m, map[string]bool{"the update": m.hasTag(c.name+"-more") && m.Description == "updated" && m.Annotations["acceptance"] == "updated"})
	}
}

func (c *cluster) protection(t *testing.T) {
	c.spec.UserData = "#cloud-config\n# second\n"
	for _, request := range []api.Request{
		c.request("unapproved"),
		{ID: "forced", Kind: api.KindRelease, Allocation: allocation, Force: true},
		{ID: "off", Kind: api.KindPower, Allocation: allocation, State: api.PowerOff},
	} {
		c.withoutWrites(t, func() {
			if named := c.agent.refuse(t, api.CodeNeedsApproval, request); len(named) != len(c.members) {
				t.Errorf("%s asks approval for %v", request.ID, named)
			}
		})
	}
}

func (c *cluster) reinstall(t *testing.T) {
	request := c.request("reinstall", api.ApproveAll)
	request.Rollout = &api.Rollout{Gates: []api.Gate{api.GateDrain, api.GateReady}}
	must(t, c.agent.Submit(t.Context(), request))
	for i := range 2 * len(c.members) {
		gate := request.Rollout.Gates[i%2]
		waiting := c.awaitGate(t, request.ID, gate)
		var reinstalled int
		for _, before := range c.members {
			if c.expect(t, before.SystemID, "Deployed").Installation != before.Installation {
				reinstalled++
			}
		}
		if reinstalled != (i+1)/2 {
			t.Fatalf("%s waits at %s with %d members reinstalled, want %d", waiting.Hostname, gate, reinstalled, (i+1)/2)
		}
		c.agent.succeed(t, api.Request{
			ID: fmt.Sprint("resume-", i), Kind: api.KindResume, Intent: request.ID, Machine: &api.MachineRef{SystemID: waiting.SystemID}, Gate: gate,
		})
	}
	c.agent.succeed(t, request)
	c.expectInPlace(t, true)
	c.expectUpdated(t)
}

func (c *cluster) awaitGate(t *testing.T, id string, gate api.Gate) (waiting api.IntentMachine) {
	t.Helper()
	eventually(t, lifeTime, func() error {
		page, err := c.agent.Intents(t.Context(), api.Query{ID: id})
		for _, intent := range page.Items {
			if intent.State.Ended() {
				t.Fatalf("%s %s before its last gate: %+v", id, intent.State, intent.Error)
			}
			if i := slices.IndexFunc(intent.Machines, func(m api.IntentMachine) bool { return m.Gate == gate }); i >= 0 {
				waiting = intent.Machines[i]
				return nil
			}
		}
		return fmt.Errorf("no member is at %s (error: %w)", gate, err)
	})
	return waiting
}

func (c *cluster) replace(t *testing.T) {
	if len(c.maas.machines) == c.spec.Count {
		t.Skip("this takes a second machine")
	}
	old := c.members[0]
	ref := &api.MachineRef{SystemID: old.SystemID}
	c.agent.succeed(t, api.Request{ID: "replace", Kind: api.KindReplace, Machine: ref, Reason: "acceptance test", Approve: []string{old.Hostname}})
	c.look(t)
	c.expectUpdated(t)
	aside := c.maas.read(t, old.SystemID)
	shows(t, aside, map[string]bool{
		"another machine in its place": c.members[0].SystemID != old.SystemID,
		"it set aside":                 aside.Hostname != old.Hostname && aside.hasTag(quarantinedTag) && aside.PowerState == "off",
		"its disks untouched":          !slices.Contains([]string{"Ready", "Disk erasing"}, aside.Status),
	})
	c.agent.succeed(t, api.Request{ID: "release-old", Kind: api.KindRelease, Machine: ref})
	c.agent.succeed(t, api.Request{ID: "old-in", Kind: api.KindMaintain, Machine: ref, State: api.MaintainIn})
	c.expectAsBefore(t, old.SystemID)
}

func (c *cluster) remove(t *testing.T) {
	if c.spec.Count == 1 {
		t.Skip("this takes a third machine")
	}
	last := c.members[1]
	c.spec.Count = 1
	c.agent.succeed(t, c.request("remove", last.SystemID))
	c.expectInPlace(t, false)
	c.expectAsBefore(t, last.SystemID)
}

func (c *cluster) release(t *testing.T) {
	c.agent.succeed(t, api.Request{ID: "release", Kind: api.KindRelease, Allocation: allocation, Approve: approveAll})
	c.expectAsBefore(t, c.maas.machines...)
}

// adopt uses a machine with no settings of the agent's, since nothing puts back those of a forgotten one.
func (c *cluster) adopt(t *testing.T) {
	match := &api.Match{SystemID: c.id}
	c.agent.succeed(t, api.Request{ID: "plain", Kind: api.KindDeploy, Match: match, DistroSeries: *series})
	deployed := c.expect(t, c.id, "Deployed")
	for _, request := range []api.Request{
		{ID: "forget", Kind: api.KindForget, Allocation: "plain"},
		{ID: "adopt", Kind: api.KindApply, Allocation: "adopted", Adopt: true, Members: []api.Member{{Name: "only", Match: match}}},
	} {
		c.agent.succeed(t, request)
		m := c.expect(t, c.id, "Deployed")
		m.Annotations = deployed.Annotations // the agent's mark is among them
		if diff := cmp.Diff(deployed.sorted(), m.sorted()); diff != "" || m.Installation != deployed.Installation || m.PowerState != "on" {
			t.Errorf("%s has touched the machine, which is %s (-before +after):\n%s", request.ID, m.PowerState, diff)
		}
		if held := c.agent.fleet(t)[c.id].Held; held != request.Adopt {
			t.Errorf("after %s, held is %v", request.ID, held)
		}
	}
	c.agent.succeed(t, api.Request{ID: "release-adopted", Kind: api.KindRelease, Allocation: "adopted", Approve: approveAll})
}
