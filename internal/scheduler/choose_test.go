package scheduler_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

// machine is in the zone that its id starts with.
func machine(id string, cores int, tags ...string) scheduler.Candidate {
	return scheduler.Candidate{
		Facts:  &model.Machine{SystemID: id, Hostname: id, Zone: id[:1], CPUCount: cores, Tags: tags},
		Public: &api.Machine{SystemID: id, Hostname: id, Zone: id[:1], CPUCount: cores, Tags: tags},
	}
}

func busy(c scheduler.Candidate, later bool) scheduler.Candidate {
	c.Unavailable, c.Later = "held", later
	return c
}

func slots(count int, matches ...api.Match) [][]api.Match {
	return slices.Repeat([][]api.Match{matches}, count)
}

func tagged(tags ...string) api.Match { return api.Match{Tags: tags} }

func choose(t interface{ Fatal(...any) }, want scheduler.Want, fleet ...scheduler.Candidate) scheduler.Result {
	result, err := scheduler.Choose(want, fleet)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func ids(chosen []scheduler.Candidate) (ids []string) {
	for _, c := range chosen {
		ids = append(ids, c.Facts.SystemID)
	}
	return ids
}

func TestChoose(t *testing.T) {
	fleet := []scheduler.Candidate{
		machine("c1", 16), machine("b2", 8), machine("b1", 8), machine("a3", 4), machine("a2", 4), machine("a1", 2, "gpu"), busy(machine("c0", 1), true),
	}
	for name, test := range map[string]struct {
		want   scheduler.Want
		chosen string
	}{
		"smallest first":           {scheduler.Want{Slots: slots(2)}, "a1 a2"},
		"smallest that will do":    {scheduler.Want{Slots: slots(1, api.Match{MinCPUCount: 5})}, "b1"},
		"every match must fit":     {scheduler.Want{Slots: slots(1, api.Match{MinCPUCount: 3}, api.Match{Zone: "a"})}, "a2"},
		"any leaves the only GPU":  {scheduler.Want{Slots: append(slots(1), slots(1, tagged("gpu"))...)}, "a2 a1"},
		"all or nothing":           {scheduler.Want{Slots: slots(7)}, ""},
		"spread":                   {scheduler.Want{Slots: slots(4), Spread: "zone"}, "a1 b1 c1 a2"},
		"spread as far as it goes": {scheduler.Want{Slots: slots(6), Spread: "zone"}, "a1 b1 c1 a2 b2 a3"},
		"spread when growing":      {scheduler.Want{Slots: slots(2), Spread: "zone", InZone: map[string]int{"a": 2, "c": 2}}, "b1 b2"},
		"preferred in their slots": {scheduler.Want{Slots: slots(4), Prefer: []string{"c1", "c0", "b2", "c1", "gone"}}, "c1 a1 b2 a2"},
		"preferred must fit":       {scheduler.Want{Slots: slots(1, tagged("gpu")), Prefer: []string{"c1"}}, "a1"},
		"where reads the intent": {scheduler.Want{
			Slots: slots(1, api.Match{Where: "machine.zone == intent.labels.zone"}),
			Facts: rule.Facts{Intent: &api.Intent{Labels: map[string]string{"zone": "c"}}},
		}, "c1"},
	} {
		if got := strings.Join(ids(choose(t, test.want, fleet...).Chosen), " "); got != test.chosen {
			t.Errorf("%s: got %q, want %q", name, got, test.chosen)
		}
	}
}

func TestEachKindOfMemberIsSpread(t *testing.T) {
	var fleet []scheduler.Candidate
	for i := range 3 {
		n := fmt.Sprint(i)
		fleet = append(fleet, machine("as"+n, 1, "control"), machine("bs"+n, 2, "control"), machine("cs"+n, 9, "control"),
			machine("aw"+n, 8, "worker"), machine("bw"+n, 8, "worker"), machine("cw"+n, 8, "worker"))
	}
	result := choose(t, scheduler.Want{Slots: append(slots(3, tagged("control")), slots(5, tagged("worker"))...), Spread: "zone"}, fleet...)
	if got := strings.Join(ids(result.Chosen), " "); got != "as0 bs0 cs0 aw0 bw0 cw0 aw1 bw1" {
		t.Errorf("got %s", got)
	}
}

func TestShortfall(t *testing.T) {
	fleet := []scheduler.Candidate{
		machine("a1", 2), machine("a2", 8), machine("a3", 8, "gpu"), busy(machine("b1", 8), true), busy(machine("b2", 2), false),
	}
	denyGPU := func(c scheduler.Candidate) string {
		if c.Facts.CPUCount < 4 {
			t.Errorf("Deny was asked about %s, which does not fit", c.Facts.SystemID)
		}
		return strings.Join(c.Facts.Tags, "")
	}
	big := api.Match{MinCPUCount: 4}
	for _, test := range []struct {
		want              scheduler.Want
		message, reserved string
	}{
		{scheduler.Want{Slots: slots(1, api.Match{Hostname: "b1"})}, "wanted 1 machine, found 0 in a fleet of 5; ruled out by hostname b1: 4; held: 1", ""},
		{scheduler.Want{Slots: slots(3, big)}, "wanted 3 machines, found 2 in a fleet of 5; ruled out by min_cpu_count 4: 2; held: 1", "a2 a3"},
		{scheduler.Want{Slots: slots(3, big), Deny: denyGPU}, "found 1 in a fleet of 5; ruled out by min_cpu_count 4: 2; gpu: 1; held: 1", ""},
		{scheduler.Want{Slots: slots(5)}, "found 3 in a fleet of 5; ruled out by held: 2", ""},
		{scheduler.Want{Slots: append(slots(1), slots(1, api.Match{Zone: "b"})...)}, "ruled out by zone b: 3; held: 2", "a1"},
		{scheduler.Want{Slots: append(slots(1, api.Match{Hostname: "a3"}), slots(1, tagged("gpu"))...)}, "tags gpu: 4; needed for another member: 1", ""},
		{scheduler.Want{Slots: slots(1, api.Match{Where: `machine.tags[0] == "x"`})}, `(failed: index out of bounds: 0): 4; where machine.tags[0] == "x": 1`, ""},
	} {
		got := choose(t, test.want, fleet...)
		if got.Chosen != nil || got.Shortfall == nil || got.Shortfall.Code != api.CodeNoCapacity ||
			!strings.HasSuffix(got.Shortfall.Message, test.message) || strings.Join(got.Reserved, " ") != test.reserved {
			t.Errorf("got %v and reserved %q, want %q and %q", got.Shortfall, got.Reserved, test.message, test.reserved)
		}
	}
}

func TestSuccessSaysWhyNotTheOthers(t *testing.T) {
	got := choose(t, scheduler.Want{Slots: slots(1, tagged("gpu"))}, machine("a1", 1, "gpu"), machine("a2", 1, "gpu"),
		busy(machine("a3", 1, "gpu"), true), machine("b1", 1), machine("b2", 1), machine("b3", 1), machine("b4", 1))
	want := []api.RuledOut{
		{Constraint: "tags gpu", Count: 4, Examples: []string{"b1", "b2", "b3"}},
		{Constraint: "held", Count: 1, Examples: []string{"a3"}},
		{Constraint: "not needed", Count: 1, Examples: []string{"a2"}},
	}
	if diff := cmp.Diff(want, got.RuledOut); diff != "" || got.Shortfall != nil || got.Reserved != nil {
		t.Error(diff, got.Shortfall, got.Reserved)
	}
}

func TestCostlyRulesAreRefused(t *testing.T) {
	search := func(length int) scheduler.Want {
		where := fmt.Sprintf("machine.description.contains(%q)", strings.Repeat("y", length))
		return scheduler.Want{Slots: slots(1, api.Match{Where: where})}
	}
	c := machine("a1", 1)
	c.Public.Description = strings.Repeat("x", 1000)
	for text, want := range map[string]scheduler.Want{"the rule costs more": search(4000), "over the fleet": search(1500)} {
		if _, err := scheduler.Choose(want, slices.Repeat([]scheduler.Candidate{c}, 1000)); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func BenchmarkChoose100Of10000(b *testing.B) {
	var fleet []scheduler.Candidate
	for i := range 10_000 {
		c := machine(fmt.Sprintf("%c%05d", 'a'+i%3, i*7919%10_000), 8<<(i%4), "ssd", fmt.Sprint("rack", i%50))
		c.Public.Disks = []api.MachineDisk{{Size: 250e9}, {Size: 500e9}, {Size: 500e9}}
		fleet = append(fleet, c)
	}
	where := api.Match{Where: `machine.cpu_count >= 16 && "ssd" in machine.tags && !machine.hostname.startsWith("old")`}
	var members [][]api.Match
	for i := range 100 {
		members = append(members, []api.Match{where, {NotTags: []string{fmt.Sprint("rack", i)}}})
	}
	for name, want := range map[string]scheduler.Want{
		"where":            {Slots: slots(100, where)},
		"where over disks": {Slots: slots(100, api.Match{Where: `machine.disks.filter(d, d.size > 4e11).size() >= 2`})},
		"spread":           {Slots: slots(100, where), Spread: "zone"},
		"unlike members":   {Slots: members, Spread: "zone"},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if result := choose(b, want, fleet...); len(result.Chosen) != 100 {
					b.Fatal(result.Shortfall)
				}
			}
		})
	}
}
