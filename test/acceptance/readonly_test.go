package acceptance

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/maas-agent/maas-agent/api"
)

func TestReadOnly(t *testing.T) {
	eachTarget(t, func(t *testing.T, maas target) {
		g := &guard{}
		defer report(t, g)
		agent := startAgent(t, maas, g)
		t.Run("fleet", func(t *testing.T) { knowsTheFleet(t, maas, agent) })
		t.Run("event log", func(t *testing.T) { followsTheEventLog(t, agent) })
		t.Run("plan", func(t *testing.T) { plans(t, agent) })
		t.Run("refusals", func(t *testing.T) { refuses(t, agent) })
		t.Run("secrets", func(t *testing.T) { showsNoSecret(t, maas, agent) })
	})
}

// facts are what the agent and MAAS must agree on.
type facts struct {
	Hostname, Domain, Status, Owner, Pool, Zone, PowerType, PXEMAC string
	Tags                                                           []string
	CPUs, Disks, Interfaces                                        int
	Memory                                                         int64
}

// filterSpelling gives a status as MAAS's list filter spells it, which for three is not their label.
func filterSpelling(label string) string {
	switch label {
	case "Releasing failed":
		return "failed_releasing"
	case "Failed to enter rescue mode":
		return "failed_entering_rescue_mode"
	case "Failed to exit rescue mode":
		return "failed_exiting_rescue_mode"
	}
	return strings.ReplaceAll(strings.ToLower(label), " ", "_")
}

func differences(got api.Machine, want record) string {
	return cmp.Diff(
		facts{
			want.Hostname, want.Domain.Name, filterSpelling(want.Status), want.Owner, want.Pool.Name,
			want.Zone.Name, want.PowerType, want.Boot.MAC, want.sorted().Tags, want.CPUCount, len(want.disks()), len(want.Interfaces), want.Memory,
		},
		facts{
			got.Hostname, got.Domain, got.Status, got.Owner, got.Pool,
			got.Zone, got.PowerType, got.PXEMAC, slices.Sorted(slices.Values(got.Tags)), got.CPUCount, len(got.Disks), len(got.Interfaces), got.Memory,
		},
		cmpopts.EquateEmpty())
}

func knowsTheFleet(t *testing.T, maas target, agent running) {
	var records []record
	must(t, maas.call(t.Context(), http.MethodGet, "machines/", &records))
	fleet := agent.fleet(t)
	if len(fleet) != len(records) {
		t.Errorf("the agent knows %d machines, and MAAS has %d", len(fleet), len(records))
	}
	for _, listed := range records {
		if differences(fleet[listed.SystemID], listed) != "" { // it may be changing
			agreeOn(t, maas, agent, listed.SystemID)
		}
	}
	t.Logf("%d machines compared", len(records))
}

func agreeOn(t *testing.T, maas target, agent running, id string) {
	t.Helper()
	eventually(t, noticingTime, func() error {
		page, err := agent.Machines(t.Context(), api.Query{SystemID: id})
		if err != nil || len(page.Items) != 1 {
			return fmt.Errorf("the agent has %d machines with the id %s (error: %w)", len(page.Items), id, err)
		}
		if diff := differences(page.Items[0], maas.read(t, id)); diff != "" {
			return fmt.Errorf("machine %s (-MAAS +agent):\n%s", id, diff)
		}
		return nil
	})
}

func followsTheEventLog(t *testing.T, agent running) {
	first, err := agent.Health(t.Context())
	must(t, err)
	eventually(t, noticingTime, func() error {
		health, err := agent.Health(t.Context())
		if err == nil && (!health.MAASReachable || !health.LastPoll.After(first.LastPoll)) {
			err = fmt.Errorf("the agent has not read the event log again: %+v", health)
		}
		return err
	})
}

func plans(t *testing.T, agent running) {
	plan, err := agent.Plan(t.Context(), api.Request{ID: "plan-none", Kind: api.KindAllocate, Match: &api.Match{MinCPUCount: 9999}})
	must(t, err)
	if plan.Error == nil || plan.Error.Code != api.CodeNoCapacity {
		t.Errorf("a plan for 9,999 cores: got the error %v, want no_capacity", plan.Error)
	}

	const name = "maas-agent-acceptance-plan"
	plan, err = agent.Plan(t.Context(), api.Request{ID: "plan-any", Kind: api.KindDeploy, Match: &api.Match{}, Set: &api.Set{Hostname: name}})
	must(t, err)
	if plan.Error != nil && plan.Error.Code == api.CodeNoCapacity && len(agent.ready(t)) == 0 {
		t.Skip("no machine is Ready")
	}
	if plan.Error != nil || len(plan.Machines) != 1 {
		t.Fatalf("a plan for any machine: %+v", plan)
	}
	chosen := plan.Machines[0]
	renamed := slices.ContainsFunc(chosen.Changes, func(c api.Change) bool { return c.New == name })
	if !renamed || !slices.Contains(agent.ready(t), chosen.SystemID) {
		t.Errorf("the plan does not rename a Ready machine: %+v", chosen)
	}
}

func (a running) ready(t *testing.T) (ids []string) {
	for id, machine := range a.fleet(t) {
		if machine.Status == "ready" && !slices.Contains(machine.Tags, "maas-agent-quarantined") {
			ids = append(ids, id)
		}
	}
	return ids
}

func refuses(t *testing.T, agent running) {
	for want, request := range map[api.Code]api.Request{
		api.CodeNotFound:   {ID: "unknown", Kind: api.KindPower, State: api.PowerOff, Machine: &api.MachineRef{Hostname: "maas-agent-acceptance-none"}},
		api.CodeNoCapacity: {ID: "too-large", Kind: api.KindAllocate, Match: &api.Match{MinCPUCount: 9999}},
	} {
		intent, err := agent.Do(t.Context(), request, nil)
		must(t, err)
		if intent.Error == nil || intent.Error.Code != want {
			t.Errorf("%s ended as %s with the error %v, want %s", request.ID, intent.State, intent.Error, want)
		}
	}
}

func showsNoSecret(t *testing.T, maas target, agent running) {
	var bmcs map[string]struct {
		Password string `json:"power_pass"`
	}
	must(t, maas.call(t.Context(), http.MethodGet, "machines/?op=power_parameters", &bmcs))
	records, err := json.Marshal(agent.fleet(t))
	must(t, err)
	log, err := os.ReadFile(agent.logFile)
	must(t, err)
	shown := string(records) + string(log)
	if strings.Contains(shown, maas.key) {
		t.Error("the API key is in the agent's records or log")
	}
	const distinctive = 10 // a shorter password, such as "admin", may be there as an ordinary word
	checked := 0
	for id, bmc := range bmcs {
		if len(bmc.Password) < distinctive {
			continue
		}
		if checked++; strings.Contains(shown, bmc.Password) {
			t.Errorf("the BMC password of %s is in the agent's records or log", id)
		}
	}
	t.Logf("%d BMC passwords looked for", checked)
}

// The proof that read-only does not rest on the agent's good behaviour.
func TestNoWritePassesTheGuard(t *testing.T) {
	maas, g := simulated(t, "3.4"), &guard{}
	agent := startAgent(t, maas, g)
	before := len(maas.simulator.Requests())
	intent, err := agent.Do(t.Context(), api.Request{ID: "write", Kind: api.KindAllocate, Match: &api.Match{SystemID: maas.machines[0]}}, nil)
	must(t, err)
	if _, _, refused := g.counts(); intent.State == api.StateSucceeded || len(refused) == 0 {
		t.Errorf("the intent %s, and the guard stopped %q", intent.State, refused)
	}
	for _, request := range maas.simulator.Requests()[before:] {
		if request.Method != http.MethodGet {
			t.Errorf("MAAS got %+v", request)
		}
	}
}
