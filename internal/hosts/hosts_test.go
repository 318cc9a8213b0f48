package hosts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/maas-agent/maas-agent/api"
)

// fleet gives two machines a page, each through trouble if that is set.
type fleet struct {
	machines    []api.Machine
	allocations []api.Allocation
	trouble     func(first int, page *api.Page[api.Machine]) error
}

func (f fleet) Machines(_ context.Context, query api.Query) (page api.Page[api.Machine], err error) {
	first, _ := strconv.Atoi(query.Next)
	end := min(first+2, len(f.machines))
	if page.Items, page.Complete = f.machines[first:end], true; end < len(f.machines) {
		page.Next = strconv.Itoa(end)
	}
	if f.trouble != nil {
		err = f.trouble(first, &page)
	}
	return page, err
}

func (f fleet) Allocations(context.Context, api.Query) (api.Page[api.Allocation], error) {
	return api.Page[api.Allocation]{Items: f.allocations, Complete: true}, nil
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestGroupsAndHostsNeverMerge(t *testing.T) {
	inventory, err := Ansible(t.Context(), fleet{machines: []api.Machine{
		{SystemID: "aaaaaa", Hostname: "web-1", Allocation: "ci-noble", Zone: "zone-a", Pool: "rack 1", Tags: []string{"a-b"}, Status: "deployed"},
		{SystemID: "bbbbbb", Hostname: "web-2", Allocation: "ci_noble", Zone: "zone-a", Tags: []string{"a_b", "a-b"}, Status: "failed_deployment"},
		{SystemID: "cccccc", Hostname: "localhost", Status: "ready"},
		{SystemID: "dddddd", Hostname: "all", Status: "ready"},
		{SystemID: "eeeeee", Hostname: "twin", Status: "ready"},
		{SystemID: "ffffff", Hostname: "twin", Status: "ready"},
		{SystemID: "gggggg", Hostname: "cccccc", Status: "ready"},
		{SystemID: "hhhhhh", Hostname: "placeholder", Status: "new", Placeholder: true},
	}}, api.Query{})
	same(t, err, nil)
	same(t, inventory.Groups, map[string][]string{
		"allocation_ci_noble": {"web-1"}, "allocation_ci__noble": {"web-2"}, "zone_zone_a": {"web-1", "web-2"}, "pool_rack___20_1": {"web-1"},
		"tag_a_b": {"web-1", "web-2"}, "tag_a__b": {"web-2"}, "status_deployed": {"web-1"}, "status_failed_deployment": {"web-2"},
		"status_ready": {"cccccc", "dddddd", "eeeeee", "ffffff", "gggggg"},
	})
}

func TestAnIdentifierIsValidAndHasOneName(t *testing.T) {
	valid, names := regexp.MustCompile(`^\w*$`), map[string]string{}
	name := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"-", "_", ".", "2e", "a", "é"}), 0, 6), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		for _, name := range rapid.SliceOfN(name, 100, 100).Draw(t, "names") {
			spelt := identifier(name)
			if other, taken := names[spelt]; !valid.MatchString(spelt) || taken && other != name {
				t.Fatalf("%q is spelt %q, and so is %q", name, spelt, other)
			}
			names[spelt] = name
		}
	})
}

func TestTargets(t *testing.T) {
	nics := []api.MachineInterface{
		{Type: "physical", MAC: "other", Subnets: []string{"192.0.2.0/24"}},
		{Type: "vlan", MAC: "boot", Subnets: []string{"198.51.100.0/24"}},
		{Type: "bond", MAC: "boot", Subnets: []string{"203.0.113.0/24", "2001:db8:1::/64"}},
	}
	for _, c := range []struct{ status, addresses, want string }{
		{"deployed", "192.0.2.1 198.51.100.1 2001:db8:1::1 203.0.113.1", "203.0.113.1:9100"},
		{"deployed", "192.0.2.1 2001:db8:1::1", "[2001:db8:1::1]:9100"},
		{"deployed", "2001:db8:2::1 192.0.2.1", "192.0.2.1:9100"},
		{"rescue_mode", "fe80::1 2001:db8:2::1", "[2001:db8:2::1]:9100"},
		{"deployed", "", "web.maas:9100"},
		{"ready", "203.0.113.1", "web.maas:9100"},
	} {
		machine := api.Machine{FQDN: "web.maas", Status: c.status, PXEMAC: "boot", Interfaces: nics, IPAddresses: strings.Fields(c.addresses)}
		groups, err := Prometheus(t.Context(), fleet{machines: []api.Machine{machine}}, api.Query{}, 9100)
		same(t, err, nil)
		same(t, groups[0].Targets, []string{c.want})
	}
}

func TestNoPartOfAFleetIsGiven(t *testing.T) {
	f := fleet{}
	for i := range 5 {
		f.machines = append(f.machines, api.Machine{SystemID: fmt.Sprint("id", i), Hostname: fmt.Sprint("web-", i)})
	}
	count := func() (hosts, targets int, err error) {
		inventory, first := Ansible(t.Context(), f, api.Query{})
		groups, second := Prometheus(t.Context(), f, api.Query{}, 9100)
		same(t, first == nil, second == nil)
		return len(inventory.Hosts), len(groups), first
	}
	if hosts, targets, err := count(); hosts != 5 || targets != 5 || err != nil {
		t.Fatal(hosts, targets, err)
	}
	for _, at := range []int{0, 2, 4} {
		for _, failure := range []error{nil, errors.New("the standby is behind")} {
			f.trouble = func(first int, page *api.Page[api.Machine]) error {
				if first != at {
					return nil
				}
				page.Complete = failure != nil
				return failure
			}
			if hosts, targets, err := count(); hosts+targets > 0 || err == nil {
				t.Errorf("with a bad page at %d (%v): %d hosts, %d targets and %v", at, failure, hosts, targets, err)
			}
		}
	}
}

func TestAnEmptyFleetIsAValidInventory(t *testing.T) {
	inventory, _ := Ansible(t.Context(), fleet{}, api.Query{})
	groups, _ := Prometheus(t.Context(), fleet{}, api.Query{}, 9100)
	data, err := json.Marshal([]any{inventory, groups})
	same(t, err, nil)
	same(t, string(data), `[{"_meta":{"hostvars":{}}},[]]`)
}

func TestALabelWithNoValueIsRefused(t *testing.T) {
	_, err := Ansible(t.Context(), fleet{}, api.Query{Labels: map[string]string{"role": ""}})
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != api.CodeInvalid {
		t.Errorf("got %v, want it refused as invalid", err)
	}
}
