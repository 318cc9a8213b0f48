package schemas_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/policies"
	"github.com/maas-agent/maas-agent/schemas"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func asJSON(value any) any {
	return must(jsonschema.UnmarshalJSON(bytes.NewReader(must(json.Marshal(value)))))
}

func compile(t *testing.T, data []byte, pointer string) *jsonschema.Schema {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("schema.json", asJSON(json.RawMessage(data))); err != nil {
		t.Fatal(err)
	}
	return must(compiler.Compile("schema.json#" + pointer))
}

// agree checks that the schema and the parser both accept good, and both refuse bad.
func agree(t *testing.T, data []byte, parse func(path string) error, good, bad []string) {
	t.Helper()
	compiled := compile(t, data, "")
	path := filepath.Join(t.TempDir(), "example.yaml")
	for i, text := range slices.Concat(good, bad) {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		bySchema, byParser := compiled.Validate(asJSON(value)), parse(path)
		if want := i < len(good); (bySchema == nil) != want || (byParser == nil) != want {
			t.Errorf("%s\nschema: %v\nparser: %v", text, bySchema, byParser)
		}
	}
}

func TestIntentSchemaAgreesWithTheParser(t *testing.T) {
	parse := func(path string) error {
		_, err := handlers.Requests.ReadFile(path, must(os.ReadFile(path)))
		return err
	}
	agree(t, must(schemas.Files.ReadFile("intent.json")), parse, []string{
		"{kind: commission, bmc: {type: IPMI, address: 192.0.2.1, user: a, password: 1234, parameters: {cipher_suite_id: 3}}, boot: never}",
		"{kind: commission, machine: {serial: 12345}, options: {testing_scripts: none}, expect: {min_memory: 1024}}",
		"{kind: allocate, id: 7, labels: {rack: 12, spare: true}, set: null, wait: 0, ttl: 1d12h, spread: zone}",
		"{kind: deploy, members: [{name: a, user_data: b}], distro_series: 24.10, wait_for: cloud-init, on_failure: replace}",
		"[{kind: power, allocation: a, state: on}, {kind: renew, allocation: a, ttl: 90s}, {kind: cancel, intent: auto-1}]",
		"{kind: release, allocation: a, quick_erase: true}", `
kind: configure
machine: {hostname: a}
set:
  hostname: 'web-{{.Seq | pad 2}}'
  interfaces:
    - {name: bond0, type: bond, parents: [eth1, eth2], bond_mode: 802.3ad, mtu: 9000}
    - {type: vlan, parents: bond0, vid: 100, links: [{subnet: 203.0.113.0/25, mode: static, address: 203.0.113.10}]}
  storage:
    layout: blank
    disks:
      - {name: a, match: {min_size: 400GB}, boot: true, partitions: [{size: 512MiB, fs: fat32, mount: /boot/efi}, {name: a2}]}
      - {name: b, match: {pick: largest}}
    raids: [{name: md0, level: 1, devices: [a2, b], fs: ext4, mount: /}]`,
	}, []string{
		"{id: a}", "{kind: reboot}", "{kind: allocate, id: a.b}", "{kind: allocate, erase: true}", "{kind: allocate, count: 0}",
		"{kind: allocate, count: 257}", "{kind: allocate, count: '2'}", "{kind: allocate, ttl: 30}", "{kind: allocate, ttl: 2w}",
		"[{kind: allocate, match: {tag: a}}]", "{kind: power, allocation: a, state: up}", "{kind: allocate, members: []}",
	})
}

func TestPoliciesSchemaAgreesWithTheParser(t *testing.T) {
	parse := func(path string) error {
		_, err := policies.Load("", []string{path})
		return err
	}
	agree(t, must(schemas.Files.ReadFile("policies.json")), parse, []string{
		"policies:",
		"policies: [{name: a, trigger: discovered, commission: {options: {skip_bmc_config: true}}}]",
		`[{name: a, trigger: allocate, when: 'intent.caller == "ci"', deny: not for CI}]`,
		"{name: a, trigger: ready, set: {tags: web}}",
	}, []string{
		"policies: [{trigger: ready, set: {pool: a}}]", "[{name: a, trigger: never, set: {pool: a}}]", "[{name: a, trigger: ready, sett: {}}]",
	})
}

func TestConfigSchemaAgreesWithTheParser(t *testing.T) {
	parse := func(path string) error {
		_, err := config.Load(config.Source{File: path})
		return err
	}
	agree(t, must(schemas.Files.ReadFile("config.json")), parse, []string{
		"{site: lab, maas: {url: 'http://maas.example', api_key: 'a:b:c', rate: 0.5}, poll: null, http: {listen: off}}",
		"{callers: {ci: {kinds: [deploy], max_ttl: 2d}, lab: {kinds: power}, bare: null}, policy_files: '*.yaml'}",
		"{credentials: {rack: {user: root, password_file: example.yaml}}, policies: [{name: a, trigger: ready, set: {pool: a}}]}",
		string(must(json.Marshal(func() config.Config { c := config.Default(); c.StateDir = "state"; return c }()))),
	}, []string{
		"maas: {uri: a}", "maas: {url_file: a}", "log: {level: loud}", "callers: {ci: {kinds: [fly]}}", "callers: {a.b: {}}", "timeouts: {deploy: 5}",
	})
}

// fill gives every field a value, so that a payload is checked in full.
func fill(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1, 0)))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(field)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case v.Kind() == reflect.String:
		v.SetString("a")
	case v.CanInt():
		v.SetInt(1)
	}
}

func full[T any]() T {
	var value T
	fill(reflect.ValueOf(&value).Elem())
	return value
}

func TestAsyncAPIDescribesWhatIsSent(t *testing.T) {
	data := must(schemas.Files.ReadFile("asyncapi.json"))
	event := func(record string, value any) api.Event {
		return api.Event{Type: "maas." + record + ".changed", Data: must(json.Marshal(value))}
	}
	for pointer, payload := range map[string]any{
		"/components/messages/renew":                 api.Request{ID: "a", Allocation: "b", TTL: api.Duration(time.Hour)},
		"/channels/intentEvents/messages/event":      event("intent", full[api.Intent]()),
		"/channels/machineEvents/messages/event":     event("machine", api.Machine{}),
		"/channels/allocationEvents/messages/event":  event("allocation", full[api.Allocation]()),
		"/channels/agentEvents/messages/event":       event("agent", full[api.Health]()),
		"/channels/machinesQuery/messages/question":  full[api.Query](),
		"/channels/machinesReply/messages/answer":    full[api.Page[api.Machine]](),
		"/channels/intentsReply/messages/answer":     api.Page[api.Intent]{},
		"/channels/allocationsReply/messages/answer": full[api.Page[api.Allocation]](),
		"/channels/historyReply/messages/answer":     full[api.Page[api.HistoryEntry]](),
		"/channels/planReply/messages/answer":        full[api.Plan](),
		"/channels/powerReply/messages/answer":       map[string]string{"state": "on"},
	} {
		compiled := compile(t, data, pointer+"/payload")
		if err := compiled.Validate(asJSON(payload)); err != nil {
			t.Errorf("%s: %v", pointer, err)
		}
		if compiled.Validate(asJSON(event("intent", "nonsense"))) == nil {
			t.Errorf("%s accepts anything", pointer)
		}
	}
}

func TestAsyncAPIDeclaresEachParameter(t *testing.T) {
	var document struct {
		Channels map[string]struct {
			Address    string
			Parameters map[string]json.RawMessage
		}
	}
	if err := json.Unmarshal(must(schemas.Files.ReadFile("asyncapi.json")), &document); err != nil || len(document.Channels) == 0 {
		t.Fatal("no channels", err)
	}
	for name, channel := range document.Channels {
		used := regexp.MustCompile(`\{(\w+)\}`).FindAllStringSubmatch(channel.Address, -1)
		if len(used) != len(channel.Parameters) || slices.ContainsFunc(used, func(m []string) bool { return channel.Parameters[m[1]] == nil }) {
			t.Errorf("%s: the parameters are not those of %s", name, channel.Address)
		}
	}
}
