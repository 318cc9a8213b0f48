package policies_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/policies"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func load(t *testing.T, content string) *policies.List {
	t.Helper()
	list, err := policies.Load("", []string{write(t, t.TempDir(), "p.yaml", content)})
	must(t, err)
	return list
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

// named is a list of one policy, which names reports.
func named(name string) string {
	return fmt.Sprintf("- {name: %s, trigger: ready, set: {pool: a}}\n", name)
}

func names(list *policies.List) string {
	return strings.Join(list.Decide(policies.Ready, rule.Facts{}).Policies, " ")
}

func TestLoadOrder(t *testing.T) {
	dir := t.TempDir()
	config := write(t, dir, "config.yaml", "site: lab\npolicies:\n"+named("config"))
	write(t, dir, "20.yaml", named("b")+"---\n"+named("c"))
	write(t, dir, "10.yaml", "policies:\n"+named("a"))
	write(t, dir, "30.yaml", "# none yet\n")
	for _, stray := range []string{".10.yaml.swp", "10.yaml~", "#10.yaml#", "old/10.yaml"} {
		write(t, dir, stray, "}")
	}
	first := write(t, dir, "z[1].yaml", named("first"))
	list, err := policies.Load(config, []string{first, filepath.Join(dir, "*"), filepath.Join(dir, "absent", "*.yaml")})
	if got := names(list); got != "config first a b c" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	facts := rule.Facts{Intent: &api.Intent{Labels: map[string]string{"role": "web"}}}
	want := load(t, sample).Decide(policies.Allocate, facts)
	windows := strings.ReplaceAll(sample, "\n", " \r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	must(t, err)
	for _, content := range []string{"\ufeff" + windows, wide, strings.TrimSpace(sample)} {
		if diff := cmp.Diff(want, load(t, content).Decide(policies.Allocate, facts)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestLoadNamesThePlaceAndCause(t *testing.T) {
	for body, want := range map[string]string{
		"trigger: alocate":                                              "3: policies[0].trigger: must be one of discovered, ready, allocate, external_allocate, schedule (did you mean allocate?)",
		"trigger: ready|wen: x":                                         `4: policies[0].wen: `,
		"trigger: ready":                                                "2: policies[0]: the policy a does nothing",
		"trigger: discovered|commission:":                               "2: policies[0]: the policy a does nothing",
		"trigger: ready|test: {}":                                       "4: policies[0].test: needs the trigger schedule",
		"trigger: schedule|cron: soon|test: {}":                         "4: policies[0].cron: is not a cron schedule",
		"trigger: schedule|cron: '@daily'|test: {scripts: [none]}":      "5: policies[0].test.scripts[0]: must be the name",
		"trigger: ready|deny: no":                                       "4: policies[0].deny: needs the trigger allocate",
		"trigger: ready|commission: {}":                                 "4: policies[0].commission: needs the trigger discovered",
		"trigger: allocate|deny: no|set: {}":                            "5: policies[0].set: cannot go with deny",
		"trigger: allocate|deny: no|enforce: true":                      "5: policies[0].enforce: needs a set",
		"trigger: allocate|deny: no|when:":                              "5: policies[0].when: is empty",
		"trigger: allocate|deny: no|when: machine.cpus > 1":             "5: policies[0].when: undefined field 'cpus'",
		"trigger: ready|set:|  pool: a|  hostname: '{{.Machine.Rack}}'": "6: policies[0].set.hostname: there is no .Machine.Rack",
		"trigger: ready|set:|  annotations: {a: b}":                     "5: policies[0].set.annotations: need a machine that has an owner",
		"trigger: external_allocate|set:|  storage: {layout: flat}":     "5: policies[0].set.storage: cannot be changed",
		"trigger: ready|set:|  storage:|    layout: round":              "6: policies[0].set.storage.layout: ",
	} {
		path := write(t, t.TempDir(), "p.yaml", "policies:\n- name: a\n  "+strings.ReplaceAll(body, "|", "\n  "))
		_, err := policies.Load(path, nil)
		wantError(t, err, path+":"+want)
	}
}

func TestLoadRefusesFiles(t *testing.T) {
	dir := t.TempDir()
	first := write(t, dir, "first.yaml", "\n"+named("a"))
	var many strings.Builder
	for i := range 1000 {
		many.WriteString(named(fmt.Sprint("p", i)))
	}
	for path, want := range map[string]string{
		write(t, dir, "twin.yaml", named("a")):                  "twin.yaml:1: name: there is already a policy named a, at " + first + ":2",
		write(t, dir, "name.yaml", named("a b")):                "name.yaml:1: name: must be",
		write(t, dir, "bare.yaml", "- trigger: ready"):          "bare.yaml:1: name: is required",
		write(t, dir, "more.yaml", "policies: []\npolices: []"): "more.yaml:2: polices",
		write(t, dir, "many.yaml", many.String()):               "many.yaml:1000: there are more policies than the limit",
		filepath.Join(dir, "absent.yaml"):                       "absent.yaml",
		filepath.Join(dir, "[.yaml"):                            "syntax error in pattern",
		dir:                                                     "is a directory",
	} {
		_, err := policies.Load("", []string{first, path})
		wantError(t, err, want)
	}
}

func TestTheManualsPoliciesLoad(t *testing.T) {
	page, err := os.ReadFile("../docs/policies.md")
	must(t, err)
	blocks := strings.Split(string(page), "```yaml\n")[1:]
	if len(blocks) == 0 {
		t.Fatal("the page has no examples")
	}
	for _, block := range blocks {
		if example, _, _ := strings.Cut(block, "```"); load(t, example).Len() == 0 {
			t.Errorf("no policies in %s", example)
		}
	}
}
