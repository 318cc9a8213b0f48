package request_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/request"
)

func read(t *testing.T, text string) api.Request {
	t.Helper()
	requests, err := handlers.Requests.ReadFile("f", []byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return requests[0]
}

func TestMistakesNameTheFieldAndCause(t *testing.T) {
	entries := func(n int, format string) string {
		var list []string
		for i := range n {
			list = append(list, fmt.Sprintf(format, i))
		}
		return strings.Join(list, ",")
	}
	for _, c := range []struct{ text, want string }{
		{"id: a", "kind: is required"},
		{"Kind: deploy", `Kind: unknown field; did you mean "kind"?`},
		{"kind: depoly", `kind: "depoly" is not known (did you mean "deploy"?)`},
		{"just text", "an intent must be an object"},
		{"{kind: allocate, id: a.b}", "id: must be 1 to 64 letters"},
		{"{kind: allocate, id: auto-1}", "id: ids that start with auto-"},
		{"{kind: allocate, allocation: '*'}", "allocation: must be 1 to 64"},
		{"{kind: allocate, cuont: 2}", `cuont: unknown field; did you mean "count"?`},
		{"{kind: allocate, erase: false}", "erase: is not a field of allocate (it is for release, apply, retire)"},
		{"{kind: allocate, count: 0}", "count: must be from 1 to 256"},
		{"{kind: allocate, count: -1}", "count: must be from 1 to 256"},
		{"{kind: allocate, count: 257}", "count: must be from 1 to 256"},
		{"{kind: allocate, members: []}", "members: is empty"},
		{"{kind: allocate, count: 1, members: [{}]}", "count: cannot be given with members"},
		{"{kind: allocate, members: [{name: a}, {name: a}]}", "members[1].name: is also that of members[0]"},
		{"{kind: allocate, timeout: 0s}", "timeout: must be more than zero"},
		{"{kind: allocate, timeout: -1s}", `timeout: "-1s" is not a duration`},
		{"{kind: allocate, ttl: 0s}", "ttl: must be more than zero"},
		{"{kind: allocate, wait: 9999d}", "wait: must be more than zero and at most 3650d"},
		{"{kind: allocate, spread: by rack}", "spread: "},
		{"{kind: allocate, grow: true}", "allocation: is required with grow"},
		{"{kind: allocate, match: {hostname: ''}}", "match.hostname: is empty"},
		{"{kind: allocate, members: [{match: {system_id: ' '}}]}", "members[0].match.system_id: is empty"},
		{"{kind: allocate, count: 2, match: {hostname: a}}", "count: is 2, but match names one machine"},
		{"{kind: allocate, adopt: true, match: {pool: a}}", "match: adopt needs each machine named"},
		{"{kind: allocate, adopt: true, members: [{match: {hostname: a}}, {}]}", "members[1].match: adopt needs"},
		{"{kind: allocate, adopt: true, mark: false, match: {hostname: a}}", "mark: cannot be false with adopt"},
		{"{kind: allocate, match: {where: 'machine.'}}", "match.where: "},
		{"{kind: allocate, members: [{set: {hostname: '{{.Seq'}}]}", "members[0].set.hostname: "},
		{"{kind: allocate, members: [" + entries(257, "{name: m%d}") + "]}", "members: has 257 entries, over the limit of 256"},
		{"{kind: allocate, labels: {" + entries(65, "k%d: v") + "}}", "labels: has 65 entries, over the limit of 64"},
		{"{kind: allocate, labels: {a: " + strings.Repeat("x", 1025) + "}}", "labels.a: has 1025 bytes, over the limit of 1024"},
		{`{kind: allocate, labels: {"a\nb": c}}`, "labels.a…: a key must be"},
		{"{kind: allocate, set: {storage: {disks: [{mount: " + strings.Repeat("x", 4097) + "}]}}}", "set.storage.disks[0].mount: has 4097 bytes"},
		{"{kind: allocate, set: {annotations: {" + entries(40, "k%d: "+strings.Repeat("x", 4000)) + "}}}", "over the limit of 128 KiB"},
		{"{kind: deploy, count: 1, user_data: I2Nsb3VkLWNvbmZpZwp7fQo=}", "encoded as base64"},
		{"{kind: deploy, members: [{user_data: IyEvYmluL3NoCg==}]}", "members[0].user_data"},
		{"{kind: deploy, count: 1, user_data: " + strings.Repeat("x", api.MaxRequestSize) + "}", "over the limit of 512 KiB"},
		{"{kind: deploy}", "deploy needs allocation, machine or match"},
		{"{kind: deploy, machine: {hostname: a}, count: 1}", "count: cannot be given with machine"},
		{"{kind: deploy, match: {}, mark: false}", "mark: cannot be false in a deploy"},
		{"{kind: deploy, allocation: a, ttl: 1h}", "ttl: does not apply to an allocation that exists"},
		{"{kind: deploy, allocation: a, wait_for: cloud_init}", `did you mean "cloud-init"?`},
		{"{kind: configure, allocation: a}", "set: is required"},
		{"{kind: release}", "release needs machine or allocation"},
		{"{kind: release, allocation: a, machine: {}}", "machine: needs one of"},
		{"{kind: power, allocation: a}", "state: is required"},
		{"{kind: power, allocation: a, machine: {serial: b}, state: on}", "not both"},
		{"{kind: renew, allocation: a}", "ttl: is required"},
		{"{kind: cancel}", "intent: is required"},
		{"{kind: cancel, id: a, intent: a}", "intent: is the id of this cancel itself"},
		{"{kind: commission, bmc: {credentials: a}}", "machine: is required unless bmc has an address"},
		{"{kind: commission, machine: {mac: '02:00:5e:aa:bb'}}", "machine.mac: "},
		{"{kind: commission, bmc: {address: 192.0.2.1}}", "bmc.type: is required"},
		{"{kind: commission, bmc: {type: ipmy, address: 192.0.2.1}}", `did you mean "ipmi"?`},
		{"{kind: commission, bmc: {type: ipmi, address: 192.0.2.300}}", "bmc.address: "},
		{"{kind: commission, bmc: {type: ipmi, address: a, user: b}}", "bmc.password: is required with user"},
		{"{kind: commission, bmc: {type: ipmi, address: a, user: b, password: (hidden)}}", "bmc.password: is the mark"},
		{"{kind: commission, bmc: {type: ipmi, address: a, credentials: b, password: hunter2}}", "bmc.credentials: give credentials, or"},
		{"{kind: commission, bmc: {type: redfish, address: 'https://a:hunter2@192.0.2.1'}}", "bmc.address: must not hold a password"},
		{"{kind: commission, bmc: {type: webhook, address: 'https://a/?token=hunter2'}}", "bmc.address: must not hold a password"},
		{"{kind: commission, bmc: {type: ipmi, parameters: {power_parameters_power_address: 'a:hunter2@b'}}}", "bmc.parameters.power_address: must not"},
		{"{kind: commission, machine: {power_address: 'a:hunter2/x@192.0.2.1'}}", "machine.power_address: must not hold a password"},
	} {
		_, err := handlers.Requests.ReadFile("f", []byte(c.text))
		if err == nil || !strings.HasPrefix(err.Error(), "f:1: ") || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.100s\n got %v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestGoodIntentsPassUnchanged(t *testing.T) {
	for _, text := range []string{
		`{"kind":"allocate"}`,
		`{"kind":"allocate","members":[{"match":{"hostname":"a"}},{"match":{"system_id":"b"}}],"adopt":true}`,
		`{"kind":"deploy","match":{}}`,
		`{"kind":"deploy","allocation":"a","wait":"5m","on_failure":"replace","max_replacements":1}`,
		`{"kind":"deploy","allocation":"a","on_failure":"keep","max_replacements":1}`,
		`{"kind":"deploy","machine":{"serial":"S"},"allocation":"a","ttl":"7d","on_release":{"erase":true}}`,
		`{"kind":"release","machine":{"hostname":"a"},"allocation":"a"}`,
		`{"kind":"commission","machine":{"serial":"S"},"bmc":{"credentials":"rack"}}`,
		`{"kind":"commission","bmc":{"type":"virsh","address":"qemu+ssh://me@192.0.2.1/system","parameters":{"power_id":"vm"}}}`,
		`{"kind":"commission","bmc":{"type":"ipmi","user":"a","password":" b ","parameters":{"mac_address":"02:00:5e:aa:bb:01"}}}`,
		`{"kind":"cancel","intent":"auto-1"}`,
	} {
		if got, _ := json.Marshal(read(t, text)); string(got) != text {
			t.Errorf("got  %s\nwant %s", got, text)
		}
	}
}

func TestCheckNormalisesACopy(t *testing.T) {
	written := func() api.Request {
		return api.Request{
			Kind: api.KindCommission, Architecture: "AMD64", Machine: &api.MachineRef{MAC: "0200.5EAA.BB01", Serial: " Ab "},
			BMC: &api.BMC{Type: "Redfish", Address: " 192.0.2.1", Parameters: map[string]api.Scalar{"power_parameters_node_id": "1"}},
		}
	}
	want := api.Request{
		Kind: api.KindCommission, Architecture: "amd64", Machine: &api.MachineRef{MAC: "02:00:5e:aa:bb:01", Serial: "Ab"},
		BMC: &api.BMC{Type: "redfish", Address: "192.0.2.1", Parameters: map[string]api.Scalar{"node_id": "1"}},
	}
	given := written()
	got, err := handlers.Requests.Check(given)
	if diff := cmp.Diff(want, got) + cmp.Diff(written(), given); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	if !read(t, "{kind: release, allocation: a, quick_erase: true}").Erase || !read(t, "{kind: allocate, on_release: {secure_erase: true}}").OnRelease.Erase {
		t.Error("a way of erasing does not imply erase")
	}
	if _, err := handlers.Requests.Check(api.Request{Kind: api.KindAllocate, Force: true}); err == nil || err.Field != "force" {
		t.Errorf("a field of another kind: got %v", err)
	}
}

func TestEveryFieldBelongsToAKind(t *testing.T) {
	var declared, listed []string
	for field := range reflect.TypeFor[api.Request]().Fields() {
		declared = append(declared, strings.Split(field.Tag.Get("json"), ",")[0])
	}
	for _, kind := range api.Kinds() {
		listed = append(listed, handlers.Requests.Fields(kind)...)
	}
	slices.Sort(declared)
	slices.Sort(listed)
	if diff := cmp.Diff(declared, slices.Compact(listed)); diff != "" {
		t.Error(diff)
	}
}

func TestParseKeepsAUsableID(t *testing.T) {
	for _, c := range []struct{ body, id, field, want string }{
		{`{"count": "two", "id": "a"}`, "a", "count", "count: must be a whole number"},
		{`{"id": "a", "kind": "deploy"}`, "a", "kind", `the subject says "allocate"`},
		{`{"id": "a", "count": 1, "count": 2}`, "a", "count", "is given twice"},
		{`{"id": "a", "set": ` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}`, "a", "", "nested more than 32 deep"},
		{`{"comment": "` + strings.Repeat("x", api.MaxRequestSize) + `", "id": "a"}`, "a", "", "over the limit of 512 KiB"},
		{`{}`, "", "id", "id: is required"},
		{`{"ID": "a"}`, "", "ID", `did you mean "id"?`},
		{`{"id": "a.>"}`, "", "id", "must be 1 to 64"},
		{`{"id": "a"`, "", "", "the intent is not valid JSON"},
		{`id: a`, "", "", "the intent is not valid JSON"},
		{`[{"id": "a"}]`, "", "", "must be an object"},
		{``, "", "", "the intent is empty"},
	} {
		got, err := handlers.Requests.Parse(api.KindAllocate, []byte(c.body))
		if err == nil || err.Code != api.CodeInvalid || err.Field != c.field || !strings.Contains(err.Message, c.want) {
			t.Errorf("%.60s: got %#v, want %s: %s", c.body, err, c.field, c.want)
		}
		if diff := cmp.Diff(api.Request{ID: c.id, Kind: api.KindAllocate}, got); diff != "" {
			t.Errorf("%.60s: %s", c.body, diff)
		}
	}
}

func TestReadFileReportsEachBadIntent(t *testing.T) {
	const text = "- {id: a, kind: allocate}\n- kind: power\n  machine:\n    mac: zz\n- {id: a, kind: allocate}\n- {id: a, kind: allocate, count: 2}\n"
	got, err := handlers.Requests.ReadFile("f", []byte(text))
	lines := strings.Split(fmt.Sprint(err), "\n")
	if got != nil || len(lines) != 2 || !strings.HasPrefix(lines[0], "f:4: machine.mac: ") || lines[1] != "f:6: id: is also that of another intent, on line 1" {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := handlers.Requests.ReadFile("f", []byte("# nothing\n")); fmt.Sprint(err) != "f: has no intents" {
		t.Errorf("an empty file: got %v", err)
	}
}

const typical = `{"id": "web-1", "kind": "deploy", "labels": {"role": "web"}, "count": 3, "match": {"tags": ["ssd"], "min_cpu_count": 8},
	"set": {"pool": "pool-a", "tags": ["web"]}, "distro_series": "noble", "ttl": "7d", "user_data": "#cloud-config\n"}`

func FuzzParse(f *testing.F) {
	f.Add([]byte(typical))
	f.Add([]byte(`{"id":"a","kind":"commission","machine":{"mac":"02005EAABB01"},"bmc":{"type":"IPMI","address":"[::1]:623","parameters":{"k_g":1}}}`))
	f.Add([]byte(`{"id":"a","kind":"allocate","members":[{"name":"m","set":{"interfaces":[{"name":"eth0","links":[]}]}}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := handlers.Requests.Parse("", data)
		if err != nil {
			if err.Message == "" || first.ID != "" && !api.ValidName(first.ID) {
				t.Fatalf("id %q, error %#v", first.ID, err)
			}
			return
		}
		written, _ := json.Marshal(request.Join(request.Split(first)))
		second, err := handlers.Requests.Parse(first.Kind, written)
		if err != nil || request.Digest("", first) != request.Digest("", second) {
			t.Fatalf("%s is not the same when sent again: %v", written, err)
		}
	})
}

func BenchmarkParseAndDigest(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		r, err := handlers.Requests.Parse(api.KindDeploy, []byte(typical))
		if err != nil {
			b.Fatal(err)
		}
		request.Digest("ci", r)
	}
}
