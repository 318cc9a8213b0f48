package acceptance

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/maas-agent/maas-agent/api"
)

// testMTU is below the usual one, so any network carries it.
const testMTU = 1400

// life is the story of one machine.
type life struct{ *wiping }

func TestLife(t *testing.T) {
	eachWiping(t, func(w *wiping) []stage {
		l := life{w}
		return []stage{
			{"commission", l.commission}, {"test", l.test}, {"allocate", l.allocate}, {"repeat", l.repeat}, {"renew", l.renew},
			{"deploy", l.deploy}, {"power", l.power}, {"maintain", l.maintain}, {"release", l.release}, {"retire", l.retire},
		}
	})
}

func (l life) ref() *api.MachineRef { return &api.MachineRef{SystemID: l.id} }

func (l life) commission(t *testing.T) {
	earlier := l.maas.read(t, l.id).Commissioning
	intent := l.agent.succeed(t, api.Request{
		ID: "commission", Kind: api.KindCommission, Machine: l.ref(), Recommission: true,
		Options: &api.CommissionOptions{SkipBMCConfig: true}, Expect: &api.Match{MinCPUCount: 1},
	})
	m := l.expect(t, l.id, "Ready")
	shows(t, m, map[string]bool{"a new commissioning": m.Commissioning != earlier, "the result's PXE MAC": m.Boot.MAC == intent.Machines[0].PXEMAC})
	l.before[l.id] = m.sorted()
}

func (l life) test(t *testing.T) {
	earlier := l.maas.read(t, l.id).Testing
	intent := l.agent.succeed(t, api.Request{ID: "test", Kind: api.KindTest, Machine: l.ref(), Scripts: []string{"smartctl-validate"}})
	m := l.expect(t, l.id, "Ready")
	var run struct {
		Results []struct {
			Name   string
			Status string `json:"status_name"`
		}
	}
	must(t, l.maas.call(t.Context(), http.MethodGet, "nodes/"+l.id+"/results/current-testing/", &run))
	var want []api.ScriptResult
	for _, result := range run.Results {
		want = append(want, api.ScriptResult{Name: result.Name, Status: strings.ToLower(result.Status)})
	}
	shows(t, m, map[string]bool{"a new test": m.Testing != earlier && len(want) > 0})
	byStatus := cmpopts.SortSlices(func(a, b api.ScriptResult) bool { return a.Status < b.Status })
	if diff := cmp.Diff(want, intent.Machines[0].Results, byStatus, cmpopts.IgnoreFields(api.ScriptResult{}, "Device")); diff != "" {
		t.Errorf("results (-MAAS +agent):\n%s", diff)
	}
}

func (l life) allocateRequest() api.Request {
	return api.Request{
		ID: "allocate", Kind: api.KindAllocate, Allocation: allocation, Match: &api.Match{SystemID: l.id},
		Set: &api.Set{
			Hostname: l.name, Description: new("maas-agent acceptance test"), Tags: []string{l.name},
			Annotations: map[string]string{"acceptance": l.name},
			Interfaces:  []api.Interface{{Type: "physical", Match: &api.NICMatch{Boot: new(true)}, MTU: testMTU}},
			Storage:     &api.Storage{Layout: "lvm"},
		},
	}
}

func (l life) allocate(t *testing.T) {
	l.agent.succeed(t, l.allocateRequest())
	m := l.expect(t, l.id, "Allocated")
	shows(t, m, map[string]bool{
		"the hostname":   m.Hostname == l.name,
		"the tag":        m.hasTag(l.name),
		"the annotation": m.Annotations["acceptance"] == l.name,
		"the MTU":        m.bootNIC().MTU == testMTU,
		"an LVM root":    m.mounted("/").Type == "virtual",
	})
}

func (l life) repeat(t *testing.T) {
	l.withoutWrites(t, func() { l.agent.succeed(t, l.allocateRequest()) })
}

func (l life) renew(t *testing.T) {
	l.agent.succeed(t, api.Request{ID: "renew", Kind: api.KindRenew, Allocation: allocation, TTL: api.Duration(24 * time.Hour)})
	if a := l.agent.allocation(t, allocation); time.Until(a.ExpiresAt) < 23*time.Hour {
		t.Errorf("the allocation does not last a day: %+v", a)
	}
	l.agent.succeed(t, api.Request{ID: "lift", Kind: api.KindRenew, Allocation: allocation, TTL: api.NoTTL})
	if a := l.agent.allocation(t, allocation); !a.ExpiresAt.IsZero() {
		t.Errorf("the allocation still has a lease: %+v", a)
	}
}

func (l life) deploy(t *testing.T) {
	intent := l.agent.succeed(t, api.Request{
		ID: "deploy", Kind: api.KindDeploy, Allocation: allocation, DistroSeries: *series, UserData: "#cloud-config\n",
	})
	m := l.expect(t, l.id, "Deployed")
	shows(t, m, map[string]bool{"the series": *series == "" || strings.HasSuffix(*series, m.DistroSeries)})
	if diff := cmp.Diff(m.Addresses, intent.Machines[0].IPAddresses, cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("addresses (-MAAS +result):\n%s", diff)
	}
}

func (l life) power(t *testing.T) {
	for _, state := range []api.Power{api.PowerOff, api.PowerOn} {
		l.agent.succeed(t, api.Request{ID: "power-" + string(state), Kind: api.KindPower, Allocation: allocation, State: state})
		if got := l.expect(t, l.id, "Deployed").PowerState; got != string(state) {
			t.Errorf("MAAS says that the power is %s, want %s", got, state)
		}
	}
}

func (l life) maintain(t *testing.T) {
	before := l.maas.read(t, l.id)
	for _, step := range []struct {
		state  api.Power
		status string
	}{{api.MaintainOut, "Deployed"}, {api.MaintainRescue, "Rescue mode"}, {api.MaintainIn, "Deployed"}} {
		l.agent.succeed(t, api.Request{ID: "maintain-" + string(step.state), Kind: api.KindMaintain, Machine: l.ref(), State: step.state, Reason: "acceptance test"})
		m := l.expect(t, l.id, step.status)
		shows(t, m, map[string]bool{
			"the right quarantine after " + string(step.state): m.hasTag(quarantinedTag) == (step.state != api.MaintainIn),
			"the same installation":                            m.Installation == before.Installation,
		})
		if a := l.agent.allocation(t, allocation); len(a.Machines) != 1 {
			t.Errorf("the machine has left its allocation: %+v", a)
		}
	}
}

func (l life) release(t *testing.T) {
	l.agent.succeed(t, api.Request{ID: "release", Kind: api.KindRelease, Allocation: allocation, QuickErase: true})
	l.expectAsBefore(t, l.id)
	if !l.maas.logged(t, l.id, "Disks erased") {
		t.Error("MAAS's latest events do not say that the disks were erased")
	}
}

func (l life) retire(t *testing.T) {
	intent := l.agent.succeed(t, api.Request{ID: "retire", Kind: api.KindRetire, Machine: l.ref(), QuickErase: true, Reason: "acceptance test"})
	m, erasure := l.expect(t, l.id, "Ready"), intent.Machines[0].Erasure
	shows(t, m, map[string]bool{"the tag": m.hasTag(retiredTag), "the power off": m.PowerState == "off", "an erase": l.maas.logged(t, l.id, "Disks erased")})
	if erasure == nil || !erasure.Verified || len(erasure.Disks) != len(m.disks()) {
		t.Fatalf("the erasure record is %+v", erasure)
	}
	for _, disk := range m.disks() {
		if !slices.ContainsFunc(erasure.Disks, func(d api.ErasedDisk) bool { return d.Serial == disk.Serial && d.Size == disk.Size }) {
			t.Errorf("the erasure record lacks %s: %+v", disk.Name, erasure.Disks)
		}
	}
	kept, err := l.agent.Erasures(t.Context(), api.Query{})
	must(t, err)
	if len(kept.Items) != 1 || !cmp.Equal(kept.Items[0].Erasure, erasure) {
		t.Errorf("the agent keeps the erasures %+v", kept.Items)
	}

	must(t, l.maas.call(t.Context(), http.MethodPost, "tags/"+retiredTag+"/?op=update_nodes&remove="+l.id, nil))
	l.agent.succeed(t, api.Request{ID: "back", Kind: api.KindMaintain, Machine: l.ref(), State: api.MaintainIn})
}
