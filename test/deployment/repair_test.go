package deployment

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

const cluster = `count: 3, distro_series: noble, user_data: "#!/bin/sh\njoin", ` + named

func (w world) replacedBy(old simulator.Snapshot, index int) {
	w.T.Helper()
	now := w.members()[index]
	w.expect(now.SystemID != old.SystemID && now.Hostname == old.Hostname && now.Status == "deployed" && now.Series == old.Series &&
		string(now.UserData) == string(old.UserData), "another machine as the same member", now, old)
	w.expect(len(w.Allocation("w").Missing) == 0, "nothing missing", w.Allocation("w"))
}

// doWithoutBMC takes the step that 3.7 needs before it frees the address of a machine whose BMC is dead.
func (w world) doWithoutBMC(id string) {
	w.T.Helper()
	if strings.HasSuffix(w.T.Name(), "3.7") {
		w.refused("", fmt.Sprintf(`{kind: replace, machine: {system_id: '%s'}, approve: ['%[1]s']}`, id), api.CodeWrongState, "will not free", "power type manual")
		w.Outsider(simulator.AdminKey, http.MethodPut, "machines/"+id+"/", "power_type", "manual")
	}
}

func TestReplaceGivesASpareTheMembersPlace(t *testing.T) {
	for name, test := range map[string]struct {
		befall  func(w world, id string)
		approve bool
	}{
		"running":  {func(world, string) {}, true},
		"off":      {func(w world, id string) { w.admin(id, "power_off") }, false},
		"dead BMC": {func(w world, id string) { w.fault(id, "power"); w.doWithoutBMC(id) }, true},
		"broken":   {func(w world, id string) { w.admin(id, "mark_broken") }, false},
		"released": {func(w world, id string) { w.admin(id, "release") }, false},
		"deleted":  {func(w world, id string) { w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+id+"/") }, true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 4, func(w world) {
				w.MAAS.SetSiteErase(name != "released")
				w.apply(cluster)
				old := w.members()[1]
				test.befall(w, old.SystemID)
				w.Pass(2 * time.Hour)
				if test.approve {
					w.refused("", `{kind: replace, machine: {hostname: w-2}}`, api.CodeNeedsApproval, "w-2")
					w.Must(`{kind: replace, machine: {hostname: w-2}, reason: bad fan, approve: [w-2]}`)
				} else {
					w.Must(`{kind: replace, machine: {hostname: w-2}, reason: bad fan}`)
				}
				w.replacedBy(old, 1)
				w.expect(slices.Equal(w.members()[1].Addresses, old.Addresses), "its address", w.members()[1])
				w.Pass(time.Hour)
				w.plans("keep keep keep", cluster)
				if now, exists := w.MAAS.Machine(old.SystemID); exists {
					w.expect(now.Unerased && now.Erases == 0 && (!now.PoweredOn || name == "dead BMC"), "the old one off, and untouched", now)
					// One that someone else has marked broken is left as they left it.
					w.expect(name == "broken" || now.Owner == "" || now.Annotations[model.MarkKey] == "", "no mark of the agent's", now.Owner, now.Annotations)
					w.expect(name == "released" || strings.Contains(w.attention(old.SystemID, "quarantined"), "bad fan"), "the reason", w.Known(old.SystemID))
				}
			})
		})
	}
}

func TestAMemberThatHasJustBeenDeletedIsReplaced(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`count: 1, set: {hostname: db}`)
		old := w.members()[0]
		w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+old.SystemID+"/")
		w.Pass(5 * time.Second)
		w.Must(`{kind: replace, machine: {hostname: db}}`)
		w.replacedBy(old, 0)
	})
}

func TestADeadBMCDoesNotBlockAReplacement(t *testing.T) {
	for name, delay := range map[string]time.Duration{"it fails at once": 0, "MAAS gives up waiting": time.Second} {
		t.Run(name, func(t *testing.T) {
			run(t, 2, func(w world) {
				w.apply(`count: 1`)
				old := w.members()[0]
				w.MAAS.SetPowerQueryDelay(delay)
				w.fault(old.SystemID, "power")
				w.Must(`{kind: replace, machine: {system_id: '%s'}}`, old.SystemID)
				w.replacedBy(old, 0)
				aside := w.Known(old.SystemID)
				w.expect(aside.Status == "deployed" && strings.HasPrefix(aside.Allocation, "auto-aside-"), "it set aside", aside)
				w.MAAS.ClearFault(old.SystemID)
				w.Must(`{kind: release, machine: {system_id: '%s'}}`, old.SystemID)
			})
		})
	}
}

func TestAReplacementThatFailsLosesNothing(t *testing.T) {
	run(t, 4, func(w world) {
		w.apply(cluster)
		old := w.members()[0]
		w.Must(`{id: hog, kind: allocate}`)
		w.refused("", `{kind: replace, machine: {hostname: w-1}, approve: [all]}`, api.CodeNoCapacity)
		w.Must(`{kind: release, allocation: hog}`)
		w.fault(w.ids[3], "deploy")
		w.Failed(w.Do(`{kind: replace, machine: {hostname: w-1}, approve: [all]}`), api.CodeNoCapacity, "failed to deploy")
		w.expect(len(w.Allocation("w").Missing) == 1 && w.Machine(old.SystemID).Unerased, "the member missing", w.Allocation("w"))
		w.MAAS.AddReady(simulator.Server{})
		w.Must(`{kind: replace, machine: {hostname: w-1}}`)
		w.replacedBy(old, 0)
	})
}

func TestReplacingAMemberOfAPlainDeploy(t *testing.T) {
	run(t, 4, func(w world) {
		w.Must(`{id: w, kind: deploy, ` + cluster + `}`)
		old := w.members()[0]
		w.admin(old.SystemID, "mark_broken")
		w.Eventually("MAAS has switched it off", func() bool { return !w.Machine(old.SystemID).PoweredOn })
		w.refused("", `{kind: replace, machine: {hostname: w-1}}`, api.CodeWrongState, "user data")
		w.Must(`{kind: replace, machine: {hostname: w-1}, user_data: "#!/bin/sh\njoin"}`)
		w.replacedBy(old, 0)
	})
}

func TestApplyBringsBackLostMembers(t *testing.T) {
	run(t, 4, func(w world) {
		w.apply(cluster)
		before := w.members()
		w.admin(before[0].SystemID, "mark_broken")
		w.admin(before[2].SystemID, "release")
		w.Pass(time.Minute)
		w.plans("add keep add", cluster)
		w.apply(cluster)
		w.replacedBy(before[0], 0)
		w.expect(slices.Equal(identities(w.members()[1:]), identities(before[1:])), "the released machine taken again", identities(w.members()))
	})
}

func TestANameIsNeverTakenFromSomeoneElsesMachine(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`count: 1, set: {hostname: db}`)
		w.takeOver(w.ids[0], simulator.UserKey)
		w.refused("", `{kind: replace, machine: {hostname: db}, approve: [all]}`, api.CodeWrongState, "another machine is named db")
	})
}

func (w world) alert(firing bool, machines ...simulator.Snapshot) {
	w.T.Helper()
	for _, machine := range machines {
		w.hear(model.AlertNotice{ID: machine.SystemID, Name: "NodeDown", Firing: firing, Hostname: machine.Hostname})
	}
}

func TestRepairReplacesOneBadMemberAnHour(t *testing.T) {
	run(t, 8, func(w world) {
		w.apply(`count: 5, repair: {after: 10m}, user_data: "#!/bin/sh\njoin", ` + named)
		before := w.members()
		w.alert(true, before[4])
		w.untouched(func() {
			w.Pass(9 * time.Minute)
			w.alert(false, before[4])
			w.Pass(time.Hour)
		})
		w.alert(true, before[0])
		w.Pass(time.Minute)
		w.admin(before[1].SystemID, "mark_broken")
		w.Pass(40 * time.Minute)
		w.Restart()
		w.Pass(25 * time.Minute)
		w.expect(len(w.members()) == 4 && w.members()[0].SystemID != before[0].SystemID, "only the first replaced", identities(w.members()))
		w.alert(true, before[0]) // Alertmanager repeats itself.
		w.Pass(3 * time.Hour)
		w.replacedBy(before[0], 0)
		w.replacedBy(before[1], 1)
		old := w.Machine(before[0].SystemID)
		w.expect(len(w.calls("release")) == 0 && old.Unerased && !old.PoweredOn && len(w.InStatus("ready")) == 1, "two replaced, none wiped", old)
	})
}

func TestWithoutRepairMembersAreOnlyReported(t *testing.T) {
	run(t, 5, func(w world) {
		w.apply(cluster)
		w.alert(true, w.members()[0])
		w.untouched(func() { w.Pass(5 * time.Hour) })
	})
}

func TestAnOutageReplacesNothing(t *testing.T) {
	for name, test := range map[string]struct {
		members int
		zones   []string
	}{"most members": {3, []string{"zone-a"}}, "a zone": {6, []string{"zone-a", "zone-b", "zone-c"}}, "a zone with one member": {3, []string{"zone-a", "zone-b", "zone-c"}}} {
		t.Run(name, func(t *testing.T) {
			run(t, 0, func(w world) {
				for i := range 9 {
					w.MAAS.AddReady(simulator.Server{Zone: test.zones[i%len(test.zones)]})
				}
				w.apply(`count: %d, spread: zone, repair: {max: 5}`, test.members)
				dark := slices.DeleteFunc(w.MAAS.Machines(), func(m simulator.Snapshot) bool { return m.Zone != "zone-a" })
				alerting := slices.DeleteFunc(slices.Clone(dark), func(m simulator.Snapshot) bool { return m.Status != "deployed" })
				w.untouched(func() {
					for _, machine := range dark {
						w.fault(machine.SystemID, "power")
					}
					w.alert(true, alerting...)
					w.Pass(3 * time.Hour)
					attention := w.Allocation("w").Attention
					w.expect(len(attention) == 1 && attention[0].Reason == "outage", "attention", w.Allocation("w"))
					for _, machine := range dark {
						w.MAAS.ClearFault(machine.SystemID)
					}
					// They come back one by one.
					for _, machine := range alerting {
						w.Pass(4 * time.Minute)
						w.alert(false, machine)
					}
					w.Pass(time.Hour)
				})
				w.expect(len(w.Allocation("w").Attention) == 0, "no attention", w.Allocation("w"))
			})
		})
	}
}

func TestTimeWithoutMAASDoesNotCountTowardsARepair(t *testing.T) {
	run(t, 4, func(w world) {
		w.apply(`repair: {}, ` + cluster)
		member := w.members()[0]
		w.MAAS.Intercept(func(*http.Request, func() *http.Response) (*http.Response, error) { return nil, syscall.ECONNREFUSED })
		w.untouched(func() {
			w.alert(true, member)
			w.Pass(2 * time.Hour)
			w.MAAS.Intercept(nil)
			w.Pass(8 * time.Minute)
			w.alert(false, member)
			w.Pass(time.Hour)
		})
	})
}

func TestARepairThatCannotBeMadeGetsAttention(t *testing.T) {
	run(t, 4, func(w world) {
		w.apply(`repair: {}, ` + cluster)
		old := w.members()[0]
		w.fault(old.SystemID, "power")
		w.alert(true, old)
		w.untouched(func() { w.Pass(25 * time.Minute) })
		attention := w.Allocation("w").Attention
		w.expect(len(attention) == 1 && strings.Contains(attention[0].Message, "may still be running"), "attention", w.Allocation("w"))
		w.doWithoutBMC(old.SystemID)
		w.Must(`{kind: replace, machine: {hostname: w-1}, approve: [w-1]}`)
		w.Pass(time.Minute)
		w.expect(len(w.Allocation("w").Attention) == 0, "no attention", w.Allocation("w"))
	})
}

func TestAReleasedAllocationIsNotRepaired(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`count: 1, repair: {after: 1h}`)
		w.admin(w.ids[0], "mark_broken")
		w.Pass(time.Minute)
		w.expect(w.Allocation("w").State == "active", "it kept for its repair", w.Allocation("w"))
		w.Must(`{kind: release, allocation: w}`)
		w.untouched(func() { w.Pass(5 * time.Hour) })
		w.expect(w.Allocation("w").State == "released", "it released", w.Allocation("w"))
	})
}
