package policies_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/policies"
)

const sample = `policies:
  - name: rack-12
    trigger: discovered
    when: inCIDR(machine.power_address, "192.0.2.0/24")
    commission: {options: {skip_bmc_config: true, testing_scripts: [none], script_parameters: {a: 1, b: 1}}}
  - name: gpu-tests
    trigger: discovered
    when: '"gpu" in machine.tags'
    commission: {options: {testing_scripts: [burn], script_parameters: {b: 2}}}
    set: {zone: zone-b}
  - name: pci
    trigger: allocate
    enforce: true
    set: {pool: pci, tags: [audited]}
  - name: web
    trigger: allocate
    when: intent.labels.role == "web"
    set: {hostname: 'web-{{.Seq | pad 2}}', pool: pool-a, zone: zone-a, description: Zürich}
  - name: second-disk
    trigger: allocate
    when: machine.disks[1].size > 0
    set: {tags: [two-disks]}
  - name: no-gpu-for-ci
    trigger: allocate
    when: intent.caller == "ci" && "gpu" in machine.tags
    deny: CI may not use GPU machines
  - name: budget
    trigger: allocate
    when: has(intent.labels.cores) && machine.cpu_count > int(intent.labels.cores)
    deny: too large
`

func TestDecideMergesInOrder(t *testing.T) {
	facts := rule.Facts{Intent: &api.Intent{Labels: map[string]string{"role": "web"}}}
	got := load(t, sample).Decide(policies.Allocate, facts,
		api.Set{Pool: "mine", Zone: "shared", RemoveTags: []string{"audited"}}, api.Set{Zone: "member"})
	want := policies.Decision{
		Policies: []string{"pci", "web"},
		Set:      api.Set{Hostname: "web-{{.Seq | pad 2}}", Pool: "pci", Zone: "member", Description: new("Zürich"), Tags: []string{"audited"}},
		Enforced: api.Set{Pool: "pci", Tags: []string{"audited"}}, Enforcers: []string{"pci"},
		Problems: []string{"policy second-disk was not applied: its when failed to evaluate: index out of bounds: 1"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDecideCommissions(t *testing.T) {
	list := load(t, sample)
	for _, test := range []struct {
		machine api.Machine
		want    *api.CommissionOptions
	}{
		{api.Machine{PowerAddress: "198.51.100.1"}, nil},
		{api.Machine{PowerAddress: "192.0.2.7:623", Tags: []string{"gpu"}}, &api.CommissionOptions{
			SkipBMCConfig: true, TestingScripts: []string{"burn"}, ScriptParameters: map[string]api.Scalar{"a": "1", "b": "2"},
		}},
		{api.Machine{PowerAddress: "192.0.2.7"}, &api.CommissionOptions{
			SkipBMCConfig: true, TestingScripts: []string{"none"}, ScriptParameters: map[string]api.Scalar{"a": "1", "b": "1"},
		}},
	} {
		if diff := cmp.Diff(test.want, list.Decide(policies.Discovered, rule.Facts{Machine: &test.machine}).Commission); diff != "" {
			t.Errorf("%s: %s", test.machine.PowerAddress, diff)
		}
	}
	if load(t, `[{name: all, trigger: discovered, commission: {}}]`).Decide(policies.Discovered, rule.Facts{}).Commission == nil {
		t.Error("a policy with no options does not commission")
	}
}

func TestDeny(t *testing.T) {
	list := load(t, sample)
	for _, test := range []struct {
		intent         api.Intent
		policy, reason string
	}{
		{api.Intent{}, "", ""},
		{api.Intent{Caller: "ci"}, "no-gpu-for-ci", "CI may not use GPU machines"},
		{api.Intent{Labels: map[string]string{"cores": "8"}}, "", ""},
		{api.Intent{Labels: map[string]string{"cores": "many"}}, "budget", "too large (its when failed to evaluate"},
	} {
		policy, reason := list.Deny(rule.Facts{Machine: &api.Machine{Tags: []string{"gpu"}, CPUCount: 8}, Intent: &test.intent})
		if policy != test.policy || !strings.HasPrefix(reason, test.reason) {
			t.Errorf("%+v: got %q, %q", test.intent, policy, reason)
		}
	}
}

func TestNilListIsEmpty(t *testing.T) {
	var list *policies.List
	policy, _ := list.Deny(rule.Facts{})
	diff := cmp.Diff(policies.Decision{Set: api.Set{Pool: "a"}}, list.Decide(policies.Allocate, rule.Facts{}, api.Set{Pool: "a"}))
	if list.Len() != 0 || policy != "" || diff != "" {
		t.Error(list.Len(), policy, diff)
	}
}
