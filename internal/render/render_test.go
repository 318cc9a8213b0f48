package render_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/render"
)

func vars() render.Vars {
	return render.Vars{
		Machine: &api.Machine{
			SystemID: "8xk3fq", Serial: "CN 7/42.a", PXEMAC: "02:00:5e:aa:bb:01", Zone: "zone-a", CPUCount: 8, Product: "---",
			Tags: []string{"gpu", "ssd"}, Disks: []api.MachineDisk{{Name: "sda"}},
		},
		Intent: &api.Intent{Kind: api.KindDeploy, Labels: map[string]string{
			"role": "web", "rack-unit": "12", "fqdn": "Db.Example.Test", "sly": "{{.Seq}}", "space": " ", "city": "Zürich",
		}},
		Index: 2, Member: "cp",
	}
}

func takenOf(names ...string) func(string) bool {
	return func(name string) bool { return slices.Contains(names, name) }
}

func wantError(t *testing.T, err error, code api.Code, field, text string) {
	t.Helper()
	got, _ := errors.AsType[*api.Error](err)
	if got == nil || got.Code != code || got.Field != field || !strings.Contains(got.Message, text) {
		t.Errorf("got %#v, want %s at %s with %q", got, code, field, text)
	}
}

func TestTemplates(t *testing.T) {
	for template, want := range map[string]string{
		`no } template {`: "no } template {",
		`{{.Machine.SystemID}} {{.Machine.system_id}} {{.Intent.Labels.role}} {{.intent.labels.role}}`:                      "8xk3fq 8xk3fq web web",
		`{{.Index}} {{.Seq}} {{.Member}} {{.Intent.Kind}} {{.Machine.Locked}} {{.Machine.Revision}}`:                        "2 3 cp deploy false 0",
		`{{.Index | pad 3}} {{pad 1 12}} {{index .Intent.Labels "rack-unit" | add 1 | pad 3}}`:                              "002 12 013",
		`{{.Machine.PXEMAC | replace ":" "" | last 6 | upper}} {{.Machine.Serial | trunc 2 | lower}}`:                       "AABB01 cn",
		`{{.Intent.Labels.city | trunc 2}} {{.Member | last 9}} {{slice .Machine.Zone 5}}`:                                  "Zü cp a",
		`{{ipAdd "203.0.113.10" .Seq}} {{ipAdd "192.0.2.255" 1}} {{ipAdd "2001:db8::10" -1}}`:                               "203.0.113.13 192.0.3.0 2001:db8::f",
		`{{.Machine.Vendor | default "none"}} {{default "x" .Member}} {{default 7 0}}`:                                      "none cp 0",
		`{{.Machine.Vendor | lower | printf "v-%s" | default .Machine.SystemID}}`:                                           "8xk3fq",
		`a{{.Allocation.Labels.x | default ""}}b {{or .Machine.Vendor .Member}}`:                                            "ab cp",
		`{{if .Machine.Vendor}}a{{else if eq .Member "x" "cp"}}b{{else}}c{{end}}`:                                           "b",
		`{{if and (ge .Machine.CPUCount 8) (not .Intent.Caller) (ne .Intent.Labels.x "y")}}ok{{end}}`:                       "ok",
		`{{lt 9 (index .Intent.Labels "rack-unit")}} {{gt 1 1}} {{le 1 1}} {{eq .Intent.Caller ""}}`:                        "true false true true",
		`{{with .Machine}}{{.Zone}} {{$.Member}}{{end}}{{with .Machine.Vendor}}{{.}}{{end}}`:                                "zone-a cp",
		`{{$n := add .Index 1}}{{if true}}{{$n := 9}}{{end}}{{$n = add $n 1}}{{printf "%03d" $n}}`:                          "004",
		`{{join "," .Machine.Tags}} {{len .Machine.Tags}} {{(index .Machine.Disks 0).Name}}`:                                "gpu,ssd 2 sda",
		`{{and 0 (add .Member 1)}} {{or .Index (add .Member 1)}} {{.Member | or .Machine.Vendor}}`:                          "0 2 cp",
		`{{if $n := len .Machine.Vendor}}a{{else}}{{$n}}{{end}} {{if or .Machine.Vendor .Machine.Locked}}a{{else}}b{{end}}`: "0 b",
		`{{/* note */}} {{- .Intent.Labels.sly}} {{"{{"}}`:                                                                  "{{.Seq}} {{",
	} {
		set := api.Set{Description: &template}
		if err := render.Check(set); err != nil {
			t.Errorf("Check(%s): %v", template, err)
		}
		if got, _, err := render.Set(set, vars(), nil); err != nil {
			t.Errorf("%s: %v", template, err)
		} else if *got.Description != want {
			t.Errorf("%s = %q, want %q", template, *got.Description, want)
		}
	}
}

func TestEveryStringIsRenderedInACopy(t *testing.T) {
	set := fullSet("n{{.Seq}}")
	got, seq, err := render.Set(set, vars(), takenOf("n1", "n2", "n3", "n5"))
	if seq != 4 || err != nil {
		t.Fatalf("got Seq %d, %v", seq, err)
	}
	if diff := cmp.Diff(fullSet("n4"), got) + cmp.Diff(fullSet("n{{.Seq}}"), set); diff != "" {
		t.Error(diff)
	}
}

func TestEmptyListsAndTags(t *testing.T) {
	got, _, err := render.Set(readSet(t, `{tags: [web, '{{.Intent.Labels.role}}', '{{if false}}x{{end}}'], interfaces: [{name: a, links: []}, {name: b}]}`), vars(), nil)
	if diff := cmp.Diff(readSet(t, `{tags: [web], interfaces: [{name: a, links: []}, {name: b}]}`), got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestEmptyValuesAreNamed(t *testing.T) {
	for template, name := range map[string]string{
		`srv-{{.Machine.Vendor}}`:                                ".Machine.Vendor",
		`srv-{{.Machine.vendor | lower | pad 4}}`:                ".Machine.Vendor",
		`{{printf "srv-%s" .Intent.Labels.rack}}`:                ".Intent.Labels.rack",
		`srv-{{index .Intent.Labels "space"}}`:                   ".Intent.Labels.space",
		`srv-{{.Allocation.Name}}`:                               ".Allocation.Name",
		`srv-{{(index .Machine.Disks 4).Size}}`:                  ".Machine.Disks[4].Size",
		`srv-{{.Machine.Vendor | default .Intent.Labels.other}}`: ".Intent.Labels.other",
		`srv-{{.Machine.Product}}`:                               ".Machine.Product",
	} {
		set := api.Set{Hostname: template}
		if err := render.Check(set); err != nil {
			t.Errorf("Check(%s): %v", template, err)
		}
		_, _, err := render.Set(set, vars(), nil)
		wantError(t, err, api.CodeInvalid, "set.hostname", name+" is ")
	}
}

func TestCheckRefuses(t *testing.T) {
	for template, want := range map[string]string{
		`{{.Seq`:                                   "does not parse",
		`{{.Serial}}`:                              "can read .Machine",
		`{{.Machine.SystemId}}`:                    "did you mean .Machine.SystemID?",
		`{{if false}}{{.Machine.Rack}}{{end}}`:     "there is no .Machine.Rack",
		`{{if true}}{{else}}{{.Seq.X}}{{end}}`:     "there is no .Seq.X",
		`{{or 1 .Nothing}}`:                        "there is no .Nothing",
		`{{with .Intent}}{{.Serial}}{{end}}`:       "there is no .Intent.Serial",
		`{{.Machine.Tags}}`:                        "is a list",
		`{{.Machine}}`:                             "is not text",
		`{{.Seq | padd 2}}`:                        `no function "padd"`,
		`{{call .Member}}`:                         `no function "call"`,
		`{{printed 1}}`:                            `no function "printed"`,
		`{{.Intent.CreatedAt.UTC}}`:                "there is no .Intent.CreatedAt.UTC",
		`{{with .Intent}}{{else}}{{.Kind}}{{end}}`: "there is no .Kind",
		`{{.Seq | pad}}`:                           "pad takes 2 values",
		`{{.Member | pad "x"}}`:                    "not a whole number",
		`{{.Seq 1}}`:                               "not a function",
		`{{ipAdd "203.0.113" .Seq}}`:               "not an IP address",
		`{{ipAdd "255.255.255.255" .Seq}}`:         "not an address",
		`{{add 9223372036854775807 1}}`:            "too large",
		`{{last -1 "a"}}`:                          "negative",
		`{{printf "%d" "a"}}`:                      "does not fit",
		`{{range 1000000000}}x{{end}}`:             "cannot loop",
		`{{define "a"}}{{template "a"}}{{end}}`:    "cannot define",
		`{{template ""}}`:                          "cannot loop or call",
		`{{printf "%999999d" 1}}`:                  "at most 999 wide",
		`{{printf "%*d" 999999 1}}`:                "at most 999 wide",
		`{{pad 999999999 1}}`:                      "from 0 to 999",
		`{{pad 999 1 | replace "0" (pad 999 1)}}`:  "limit of 4096",
		strings.Repeat(`{{pad 999 1}}`, 5):         "limit of 4096",
		strings.Repeat(`{{1}}`, 1000):              "the limit is 4096",
		`{{$a := "ab"}}` + strings.Repeat(`{{$a = print $a $a}}`, 60): "limit of 4096",
	} {
		err := render.Check(api.Set{Interfaces: []api.Interface{{}, {Links: []api.Link{{Address: template}}}}})
		wantError(t, err, api.CodeInvalid, "interfaces[1].links[0].address", want)
	}
	wantError(t, render.Check(api.Set{Hostname: "web_01"}), api.CodeInvalid, "hostname", "not a hostname")
	wantError(t, render.Check(readSet(t, `{storage: {disks: [{mount: '{{.X}}'}]}}`)), api.CodeInvalid, "storage.disks[0].mount", "no .X")
	if err := render.Check(api.Set{Tags: slices.Repeat([]string{`{{pad 999 1}}`}, 2000)}); err == nil || !strings.Contains(err.Message, "in all") {
		t.Errorf("a set past the limit: got %v", err)
	}
}

func TestHostnames(t *testing.T) {
	for _, test := range []struct {
		template     string
		first        int
		host, domain string
		seq          int
	}{
		{`web-{{.Seq | pad 2}}`, 0, "web-03", "", 3},
		{`web-{{.Seq | pad 2}}`, 7, "web-07", "", 7},
		{`web-{{.Seq | pad 2}}`, 4, "web-03", "", 3},
		{`WEB-{{$.seq | pad 2}}.Example.Test`, 0, "web-03", "example.test", 3},
		{`web-{{add .Seq 3 | pad 2}}`, 0, "web-05", "", 2},
		{`DB1.example.test.`, 0, "db1", "example.test", 3},
		{`{{.Intent.Labels.fqdn}}`, 9, "db", "example.test", 9},
		{`srv-{{.Machine.Serial}}`, 0, "srv-cn-7-42-a", "", 3},
		{`_a - {{.Intent.Labels.city}}--1!`, 0, "a-z-rich--1", "", 3},
	} {
		v := vars()
		v.Seq = test.first
		got, seq, err := render.Set(api.Set{Hostname: test.template}, v, takenOf("web-01", "web-02", "web-04"))
		if err != nil || got.Hostname != test.host || got.Domain != test.domain || seq != test.seq {
			t.Errorf("%+v: got %q, %q, %d, %v", test, got.Hostname, got.Domain, seq, err)
		}
	}
}

func TestSetFails(t *testing.T) {
	for _, test := range []struct {
		set         string
		code        api.Code
		field, text string
	}{
		{`hostname: Web`, api.CodeWrongState, "hostname", "another machine is named web"},
		{`hostname: '{{.Intent.Labels.role}}.example.test'`, api.CodeWrongState, "hostname", "another machine is named web"},
		{`hostname: 'web{{.Seq | last 1}}'`, api.CodeWrongState, "hostname", "all 10 names"},
		{`hostname: 'web{{.Seq}}'`, api.CodeWrongState, "hostname", "all 100000 names"},
		{`hostname: '{{.Seq | pad 64}}'`, api.CodeInvalid, "hostname", "has 64 characters"},
		{`hostname: '{{if false}}a{{end}}'`, api.CodeInvalid, "hostname", "empty"},
		{`hostname: '{{.Member}}..test'`, api.CodeInvalid, "hostname", "not a hostname"},
		{`{hostname: '{{.Intent.Labels.fqdn}}', domain: maas}`, api.CodeInvalid, "hostname", "but domain is"},
		{`{tags: [web], remove_tags: ['{{.Intent.Labels.role}}']}`, api.CodeInvalid, "remove_tags", "both added and removed"},
		{`annotations: {cp: a, '{{.Member}}': b}`, api.CodeInvalid, "annotations.{{.Member}}", "two keys"},
	} {
		_, _, err := render.Set(readSet(t, test.set), vars(), func(name string) bool { return strings.HasPrefix(name, "web") })
		wantError(t, err, test.code, "set."+test.field, test.text)
	}
}

func TestAnySerialGivesAValidHostnameOrAnError(t *testing.T) {
	valid := regexp.MustCompile(`^srv-[a-z0-9-]{0,58}[a-z0-9]$`)
	rapid.Check(t, func(t *rapid.T) {
		machine := &api.Machine{Serial: rapid.String().Draw(t, "serial")}
		got, _, err := render.Set(api.Set{Hostname: "srv-{{.Machine.Serial}}"}, render.Vars{Machine: machine}, nil)
		if err == nil && (!valid.MatchString(got.Hostname) || got.Domain != "") {
			t.Fatalf("got %q in %q", got.Hostname, got.Domain)
		}
	})
}

func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{
		`{{.Seq | pad 2}}`, `{{with $x := index .Machine.Disks 0}}{{$x.Name | last 1}}{{end}}`, `{{$y = 1}}`,
		`{{printf "%s" (default .Intent.CreatedAt .Intent.Error.Code)}}`, `{{join "a" (or .Machine.Tags 1)}}`, `{{eq . (len $)}}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, template string) {
		set := api.Set{Pool: template}
		if render.Check(set) != nil {
			return
		}
		if got, _, _ := render.Set(set, vars(), nil); len(got.Pool) > max(render.MaxTemplate, len(template)) {
			t.Errorf("made %d bytes", len(got.Pool))
		}
	})
}

func BenchmarkSeqWith5000Taken(b *testing.B) {
	taken := map[string]bool{}
	for i := range 5000 {
		taken[fmt.Sprintf("web-%02d", i+1)] = true
	}
	for b.Loop() {
		if _, seq, err := render.Set(api.Set{Hostname: "web-{{.Seq | pad 2}}"}, render.Vars{}, func(name string) bool { return taken[name] }); seq != 5001 {
			b.Fatal(seq, err)
		}
	}
}
