package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
)

func TestAPlanShowsEachMemberAndEndsWithWhatIsWiped(t *testing.T) {
	member := func(name string, action api.Action, wipes bool, changes ...api.Change) api.PlannedMachine {
		return api.PlannedMachine{MachineSummary: api.MachineSummary{Hostname: name, SystemID: "id-" + name}, Action: action, Wipes: wipes, Changes: changes}
	}
	var text strings.Builder
	(&printer{w: &text}).plans([]api.Plan{{
		ID: "a", Kind: api.KindApply, Allocation: "web",
		Error: &api.Error{Code: api.CodeNeedsApproval, Message: "web is protected", Machines: []string{"id-w3", "id-w4"}},
		Machines: []api.PlannedMachine{
			member("w1", api.ActionKeep, false),
			member("w2", api.ActionUpdate, false, api.Change{What: "description", New: "web"}),
			member("w3", api.ActionReinstall, true, api.Change{What: "distro_series", Old: "jammy", New: "noble"}),
			member("w4", api.ActionRemove, true),
			member("w5", api.ActionAdd, false),
		},
	}})
	const want = `a: apply would add 1, update 1, reinstall 1, remove 1, keep 1, and needs approval
  Allocation:  web
      keep w1 (id-w1)
    ~ update w2 (id-w2)
        description:  (none) → web
  -/+ reinstall w3 (id-w3) is running, and would be wiped
        distro_series:  jammy → noble
    - remove w4 (id-w4) is running, and would be wiped
    + add w5 (id-w5)
  Protected:   needs_approval: web is protected

2 running machines would be wiped: w3, w4.
`
	if diff := cmp.Diff(want, text.String()); diff != "" {
		t.Error(diff)
	}
}

func TestAMachineShowsWhichAddressIsWhere(t *testing.T) {
	links := []api.MachineLink{{Subnet: "192.0.2.0/24", Mode: "static", Address: "192.0.2.7"}, {Subnet: "198.51.100.0/24", Mode: "dhcp"}}
	f := startFakeAgent(t, byCount, api.Machine{Hostname: "w1", Interfaces: []api.MachineInterface{{Name: "eth1", Links: links}}})
	f.run("", "get", "machines", "w1").expect(t, exitOK, "eth1, 192.0.2.7 on 192.0.2.0/24 (static), 198.51.100.0/24 (dhcp)")
}
