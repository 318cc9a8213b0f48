package rule_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/rule"
)

func facts() rule.Facts {
	return rule.Facts{
		Machine: &api.Machine{
			Hostname: "web-01", CPUCount: 8, Memory: 16384, Tags: []string{"gpu", "ssd"}, Vendor: "Dell Inc.", Revision: 3,
			Annotations: map[string]string{"team": "shop"},
			Disks:       []api.MachineDisk{{Name: "sda", Size: 250e9, Tags: []string{"ssd"}}, {Name: "sdb", Size: 500e9}},
			Interfaces:  []api.MachineInterface{{Name: "eth0", Speed: 25000, Subnets: []string{"198.51.100.0/24"}}},
		},
		Intent: &api.Intent{
			Kind: api.KindDeploy, Caller: "ci", Labels: map[string]string{"role": "web", "blank": "", "cost-centre": "7"},
			CreatedAt: time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC),
			Machines:  []api.IntentMachine{{MachineSummary: api.MachineSummary{Hostname: "a"}}},
		},
	}
}

func eval(t *testing.T, expr string, facts rule.Facts) (bool, error) {
	t.Helper()
	r, err := rule.Compile(expr)
	if err != nil {
		t.Fatalf("Compile(%.100s): %v", expr, err)
	}
	return r.Eval(facts)
}

func TestRulesThatHold(t *testing.T) {
	for _, expr := range []string{
		`intent.caller == "ci" && "gpu" in machine.tags`,
		`intent.kind == "deploy" && intent.kind in ["allocate", "deploy"]`,
		`machine.cpu_count >= 8 && machine.memory / 1024 == 16 && machine.revision > 2`,
		`machine.disks.filter(d, d.size > 4e11).size() == 1`,
		`machine.disks.exists(d, "ssd" in d.tags)`,
		`machine.interfaces.exists(i, i.speed >= 25000 && "198.51.100.0/24" in i.subnets)`,
		`machine.hostname.matches("^web-[0-9]+$") && machine.vendor.lowerAscii().startsWith("dell")`,
		`matches(machine.vendor, '(?i)^\\pL+ inc') && machine.hostname.matches("^[a-z0-9-]{1,63}$") && intent.created_at.getHours("+01:00") == 1`,
		`machine.hostname.split("-")[1] == "01" && machine.tags.join("+") == "gpu+ssd"`,
		`machine.hostname.replace("web", intent.labels.none) == "-01" && "%s/%d".format([intent.caller, 2]) == "ci/2"`,
		`[machine.tags] == [["gpu", "ssd"]] && machine.tags != [] && {"ci": "x"}[intent.caller] == "x"`,
		`intent.labels.role == "web" && intent.labels["cost-centre"] == "7" && machine.annotations.team == "shop"`,
		`intent.labels.none == "" && intent.labels["none"] == "" && machine.annotations.none == ""`,
		`intent.labels[intent.labels.none] == "" && [intent.labels].all(l, l.none == "")`,
		`!("none" in intent.labels) && !has(intent.labels.none)`,
		`"blank" in intent.labels && has(intent.labels.blank) && intent.labels.size() == 3`,
		`allocation.name == "" && allocation.labels.role == "" && allocation.machines.size() == 0`,
		`!has(intent.error) && intent.error.code == "" && !allocation.on_release.erase`,
		`intent.machines[0].hostname == "a" && intent.created_at < timestamp("2027-01-01T00:00:00Z")`,
	} {
		for expr, want := range map[string]bool{expr: true, "!(" + expr + ")": false} {
			if got, err := eval(t, expr, facts()); got != want || err != nil {
				t.Errorf("%s = %v, %v; want %v", expr, got, err, want)
			}
		}
	}
}

func TestNilRecordsAreEmpty(t *testing.T) {
	const expr = `machine.hostname == "" && !("gpu" in machine.tags) && intent.labels.role == "" && !has(intent.labels.role)`
	if got, err := eval(t, expr, rule.Facts{}); !got || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestInCIDR(t *testing.T) {
	for address, want := range map[string]bool{
		"192.0.2.10": true, "192.0.2.10\t": true, "192.0.2.10:623": true, "192.0.2.10:6230": true, "::ffff:192.0.2.10": true,
		"redfish://192.0.2.10/redfish/v1/": true, "https://192.0.2.10:8443": true, "qemu+ssh://ubuntu@192.0.2.10/system": true,
		"2001:DB8::1": true, "[2001:db8::1]": true, "[2001:db8::1]:6230": true, "https://[2001:db8::1]/redfish": true,
		"198.51.100.1": false, "2001:db9::1": false, "": false, "bmc.example.test": false, "192.0.2.10.example.test": false,
	} {
		got, err := eval(t, `inCIDR(machine.power_address, "192.0.2.0/24") || inCIDR(machine.power_address, "2001:db8::/32")`,
			rule.Facts{Machine: &api.Machine{PowerAddress: address}})
		if got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", address, got, err, want)
		}
	}
}

func TestCompileRefuses(t *testing.T) {
	for expr, want := range map[string]string{
		" ":                                   "empty",
		`machine.cpus > 4`:                    "undefined field 'cpus' (column 8",
		"true &&\n machine.CPUCount > 4":      "line 2",
		`intent.labels.role == web`:           "text needs quotes",
		`machine.cpu_count == "8"`:            "no matching overload",
		`machine.hostname`:                    "must give true or false",
		`machine.hostname = "a"`:              "Syntax error",
		`inCIDR("192.0.2.1", "192.0.2.0")`:    "is not a CIDR",
		`inCIDR("192.0.2.1", "192.0.2.0/33")`: "is not a CIDR",
		`machine.hostname.matches("(")`:       "invalid matches argument",
		`[1]` + strings.Repeat(`.map(x,{'a':x,'b':x})`, 60) + `.size() == 1`: "more than 16 deep",
		`[1].exists(x, machine.hostname.matches('\\pL{999}' + string(x)))`:   "must be a constant",
		`matches(machine.hostname, intent.labels.role)`:                      "must be a constant",
		`machine.hostname.matches('^\\pL{990}$')`:                            "too large",
		strings.Repeat(`''.matches('[a-z]{999}') || `, 20) + "true":          "too large",
		`''.matches('(?i)` + strings.Repeat(`[ -\\x{1e942}]`, 250) + `')`:    "Unicode classes",
		`''.matches('(?i)` + strings.Repeat(`[ -\U0001e942]`, 250) + `')`:    "Unicode classes",
		`[1].map(x, {x: x}).size() == 1`:                                     "must be constants",
		strings.Repeat("true||", 700) + "true":                               "the limit is 4096",
		strings.Repeat("(", 200) + "true" + strings.Repeat(")", 200):         "recursion",
	} {
		_, err := rule.Compile(expr)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.60s: got %v, want one line with %q", expr, err, want)
		}
	}
}

func TestEvalFails(t *testing.T) {
	for expr, want := range map[string]string{
		`machine.disks[5].size > 0`:               "out of bounds",
		`int(intent.labels.role) > 0`:             "conversion",
		`inCIDR("192.0.2.1", intent.labels.role)`: "is not a CIDR",
		`["abcdefgh"]` + strings.Repeat(`.map(s, s + s)`, 10) + `.all(s, s.matches("a"))`:              "more than 4096",
		`{"a": "b"}[intent.caller] == ""`:                                                              "no such key",
		`["ab"]` + strings.Repeat(`.map(s, s.replace("", s))`, 8) + `.size() == 1`:                     "more than 4096",
		`[[1]]` + strings.Repeat(`.map(l, [l, l, l, l, l, l])`, 6) + `.all(l, l == l)`:                 "more than 4096",
		`[[1]]` + strings.Repeat(`.map(l, [l, l, l, l, l, l])`, 6) + `.all(l, "%s".format([l]) == "")`: "more than 4096",
	} {
		got, err := eval(t, expr, facts())
		if got || err == nil || !strings.Contains(err.Error(), want) && !errors.Is(err, rule.ErrTooCostly) {
			t.Errorf("%.60s: got %v, %v; want %q", expr, got, err, want)
		}
	}
}

func TestCostLimit(t *testing.T) {
	loops := "true"
	for i := range 9 {
		loops = fmt.Sprintf("[0,1,2,3,4,5,6,7,8,9].all(x%d, %s)", i, loops)
	}
	for _, expr := range []string{
		loops,
		`["ab"]` + strings.Repeat(`.map(s, s + s + s + s)`, 15) + `.size() == 1`,
		`"` + strings.Repeat("a", 3000) + `".matches("[a-z]{999}b")`,
	} {
		if _, err := eval(t, expr, rule.Facts{}); !errors.Is(err, rule.ErrTooCostly) {
			t.Errorf("%.60s: got %v", expr, err)
		}
	}
	large := rule.Facts{Machine: &api.Machine{Disks: make([]api.MachineDisk, 500)}}
	if got, err := eval(t, `machine.disks.filter(d, d.size == 0 && !("ssd" in d.tags)).size() == 500`, large); !got || err != nil {
		t.Errorf("a search of 500 disks: got %v, %v", got, err)
	}
}

func TestRulesOfOneIntentAreBoundedTogether(t *testing.T) {
	for expr, refused := range map[string]bool{
		`machine.serial == "0123456789" && machine.hostname.matches("^web-")`: false,
		strings.Repeat("1==1||", 80) + "true":                                 true,
		`''.matches('(?i)[ -\U0001e942]')`:                                    true,
	} {
		if err := rule.CheckTotal(slices.Repeat([]string{expr}, 256)); (err != nil) != refused {
			t.Errorf("%.60s: got %v", expr, err)
		}
	}
}

func BenchmarkEval(b *testing.B) {
	r, err := rule.Compile(`intent.labels.role == "web" && "gpu" in machine.tags && machine.cpu_count >= 8`)
	if err != nil {
		b.Fatal(err)
	}
	f := facts()
	b.ReportAllocs()
	for b.Loop() {
		if holds, err := r.Eval(f); !holds {
			b.Fatal(err)
		}
	}
}
