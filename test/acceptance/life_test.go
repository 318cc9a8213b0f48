package acceptance

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/maas-agent/maas-agent/api"
)

const (
	allocation = "acceptance"
	// testMTU is below the usual one, so any network carries it.
	testMTU = 1400
	// lifeTime is what a slow server may need. Go's time-out ends a test with no clean-up.
	lifeTime = 2 * time.Hour
)

// life is the story of one machine.
type life struct {
	maas   target
	agent  running
	guard  *guard
	name   string   // of the machine and its tag while it is held
	before settings // as commissioning left them
}

func TestLife(t *testing.T) {
	eachTarget(t, func(t *testing.T, maas target) {
		checkWipeable(t, maas)
		name := "acceptance-" + strings.ToLower(rand.Text()[:8])
		l := &life{maas: maas, name: name, guard: &guard{machine: maas.machine, tag: name}}
		defer report(t, l.guard)
		l.agent = startAgent(t, maas, l.guard)
		t.Cleanup(func() { l.cleanUp(t) })
		for _, stage := range []struct {
			name string
			run  func(*testing.T)
		}{
			{"commission", l.commission}, {"allocate", l.allocate}, {"repeat", l.repeat}, {"renew", l.renew},
			{"deploy", l.deploy}, {"power", l.power}, {"release", l.release},
		} {
			if !t.Run(stage.name, stage.run) {
				return
			}
			agreeOn(t, maas, l.agent, maas.machine)
		}
	})
}

func checkWipeable(t *testing.T, maas target) {
	if maas.machine == "" {
		t.Skip("name a machine with -wipe SYSTEM_ID; its disks will be erased")
	}
	if deadline, ok := t.Deadline(); ok && maas.simulator == nil && time.Until(deadline) < lifeTime {
		t.Fatal("add -timeout 0: a time-out would leave the machine half way")
	}
	switch m := maas.read(t, maas.machine); {
	case m.Status != "New" && m.Status != "Ready" || m.Owner != "" || m.Locked:
		t.Fatalf("%s (%s) is %s with the owner %q; -wipe takes only a New or Ready machine that nobody holds", m.SystemID, m.Hostname, m.Status, m.Owner)
	case m.PowerType == "" || m.PowerType == "manual":
		t.Fatalf("%s (%s) has no BMC, so MAAS cannot boot it", m.SystemID, m.Hostname)
	}
}

// expect reads the machine from MAAS, and requires a status.
func (l *life) expect(t *testing.T, status string) record {
	t.Helper()
	m := l.maas.read(t, l.maas.machine)
	if m.Status != status {
		t.Fatalf("MAAS says that the machine is %s, want %s", m.Status, status)
	}
	return m
}

func (l *life) commission(t *testing.T) {
	earlier := l.maas.read(t, l.maas.machine).Commissioning
	intent := l.agent.succeed(t, api.Request{
		ID: "commission", Kind: api.KindCommission, Machine: &api.MachineRef{SystemID: l.maas.machine}, Recommission: true,
		Options: &api.CommissionOptions{SkipBMCConfig: true}, Expect: &api.Match{MinCPUCount: 1},
	})
	m := l.expect(t, "Ready")
	if m.Commissioning == earlier {
		t.Error("the machine was not commissioned again")
	}
	if got := intent.Machines[0].PXEMAC; got != m.Boot.MAC {
		t.Errorf("the result has the PXE MAC %q, and MAAS %q", got, m.Boot.MAC)
	}
	l.before = m.sorted()
}

func (l *life) allocateRequest() api.Request {
	return api.Request{
		ID: "allocate", Kind: api.KindAllocate, Allocation: allocation, Match: &api.Match{SystemID: l.maas.machine},
		Set: &api.Set{
			Hostname: l.name, Description: new("maas-agent acceptance test"), Tags: []string{l.name},
			Annotations: map[string]string{"acceptance": l.name},
			Interfaces:  []api.Interface{{Type: "physical", Match: &api.NICMatch{Boot: new(true)}, MTU: testMTU}},
			Storage:     &api.Storage{Layout: "lvm"},
		},
	}
}

func (l *life) allocate(t *testing.T) {
	l.agent.succeed(t, l.allocateRequest())
	m := l.expect(t, "Allocated")
	for what, isSet := range map[string]bool{
		"hostname":   m.Hostname == l.name,
		"tag":        slices.Contains(m.Tags, l.name),
		"annotation": m.Annotations["acceptance"] == l.name,
		"MTU":        slices.ContainsFunc(m.Interfaces, func(n nic) bool { return n.MAC == m.Boot.MAC && n.MTU == testMTU }),
		"LVM root":   slices.ContainsFunc(m.Devices, func(d device) bool { return d.Type == "virtual" && d.Filesystem.Mount == "/" }),
	} {
		if !isSet {
			t.Errorf("MAAS does not show the %s: %+v", what, m.settings)
		}
	}
}

func (l *life) repeat(t *testing.T) {
	_, before, _ := l.guard.counts()
	l.agent.succeed(t, l.allocateRequest())
	if _, after, _ := l.guard.counts(); after != before {
		t.Errorf("the same intent again made %d writes", after-before)
	}
}

func (l *life) renew(t *testing.T) {
	l.agent.succeed(t, api.Request{ID: "renew", Kind: api.KindRenew, Allocation: allocation, TTL: api.Duration(24 * time.Hour)})
	page, err := l.agent.Allocations(t.Context(), api.Query{Name: allocation})
	must(t, err)
	if len(page.Items) != 1 || time.Until(page.Items[0].ExpiresAt) < 23*time.Hour {
		t.Errorf("the allocation does not last a day: %+v", page.Items)
	}
}

func (l *life) deploy(t *testing.T) {
	intent := l.agent.succeed(t, api.Request{
		ID: "deploy", Kind: api.KindDeploy, Allocation: allocation, DistroSeries: *series, UserData: "#cloud-config\n",
	})
	m := l.expect(t, "Deployed")
	if !strings.HasSuffix(*series, m.DistroSeries) && *series != "" {
		t.Errorf("MAAS deployed %q, want %q", m.DistroSeries, *series)
	}
	if diff := cmp.Diff(m.Addresses, intent.Machines[0].IPAddresses, cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("addresses (-MAAS +result):\n%s", diff)
	}
}

func (l *life) power(t *testing.T) {
	for _, state := range []api.Power{api.PowerOff, api.PowerOn} {
		l.agent.succeed(t, api.Request{ID: "power-" + string(state), Kind: api.KindPower, Allocation: allocation, State: state})
		if got := l.expect(t, "Deployed").PowerState; got != string(state) {
			t.Errorf("MAAS says that the power is %s, want %s", got, state)
		}
	}
}

func (l *life) release(t *testing.T) {
	l.agent.succeed(t, api.Request{ID: "release", Kind: api.KindRelease, Allocation: allocation, QuickErase: true})
	m := l.expect(t, "Ready")
	if diff := cmp.Diff(l.before, m.sorted(), cmpopts.EquateEmpty()); diff != "" || m.Owner != "" {
		t.Errorf("the owner is %q; settings (-before +after):\n%s", m.Owner, diff)
	}
	type event struct{ Type string }
	var log struct{ Events []event }
	must(t, l.maas.call(t.Context(), http.MethodGet, "events/?op=query&level=DEBUG&limit=20&id="+m.SystemID, &log))
	if !slices.Contains(log.Events, event{"Disks erased"}) {
		t.Errorf("MAAS's latest events do not say that the disks were erased: %v", log.Events)
	}
}

// cleanUp gives the machine back if a stage failed, and deletes the tag, which the agent never does.
func (l *life) cleanUp(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), lifeTime)
	defer cancel()
	if t.Failed() {
		intent, err := l.agent.Do(ctx, api.Request{ID: "clean-up", Kind: api.KindRelease, Allocation: allocation}, nil)
		if err != nil || intent.Error != nil && intent.Error.Code != api.CodeNotFound {
			t.Logf("look at %s in MAAS: giving it back ended with %v, %v", l.maas.machine, err, intent.Error)
		}
	}
	if err := l.maas.call(ctx, http.MethodDelete, "tags/"+l.name+"/", nil); err != nil && !t.Failed() {
		t.Error(err)
	}
}
