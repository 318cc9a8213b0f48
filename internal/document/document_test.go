package document_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
)

func decode(text string) ([]api.Request, error) {
	documents, err := document.Read("f", []byte(text))
	if err != nil {
		return nil, err
	}
	requests := make([]api.Request, len(documents))
	for i, d := range documents {
		if err := d.Decode(&requests[i]); err != nil {
			return nil, err
		}
	}
	return requests, nil
}

func wantDecoded(t *testing.T, text string, want ...api.Request) {
	t.Helper()
	got, err := decode(text)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%q (-want +got):\n%s", text, diff)
	}
}

func TestTheWantedTypeSaysHowToReadAScalar(t *testing.T) {
	wantDecoded(t, `
state: on
labels: {rack: 12, day: 2026-01-02, flag: no}
machine: {serial: 0012345, mac: 52:54:00:11:22:33}
distro_series: 24.10
count: 010
erase: yes
mark: false
ttl: 7d
comment:
match: {tags: gpu, min_memory: 4096.0}
set:
  interfaces: [{name: eth0, links: []}]
  storage: {raids: [{level: 1, fs: ext4}]}
`, api.Request{
		State: api.PowerOn, Labels: map[string]string{"rack": "12", "day": "2026-01-02", "flag": "no"},
		Machine:      &api.MachineRef{Serial: "0012345", MAC: "52:54:00:11:22:33"},
		DistroSeries: "24.10", Count: 10, Erase: true, Mark: new(false), TTL: api.Duration(7 * 24 * time.Hour),
		Match: &api.Match{Tags: []string{"gpu"}, MinMemory: 4096},
		Set: &api.Set{
			Interfaces: []api.Interface{{Name: "eth0", Links: []api.Link{}}},
			Storage:    &api.Storage{RAIDs: []api.RAID{{Level: "1", Filesystem: api.Filesystem{FS: "ext4"}}}},
		},
	})
}

func TestEveryLayoutOfSeveralDocuments(t *testing.T) {
	for _, text := range []string{
		"id: a\n---\nid: b",
		"---\n# none\n---\nid: a\n...\n---\nid: b\n---\n",
		"- id: a\n- id: b\n",
		"id: a  \t\n\t\n---\nid: b\n \t \n",
		`[{"id": "a"}, {"id": "b"}]`,
		`[{"id": "a"}, {"id": "b",},] # YAML allows this`,
		"{\"id\":\"a\"}\n\n{\"id\":\"b\"}\n",
		"[\n\t{\n\t\t\"id\": \"a\"\n\t},\n\t{\"id\": \"\\u0062\"}\n]",
		"{id: a}\n---\n{id: b}\n",
		"\ufeffid: a\n\ufeff---\nid: b\n",
		"- &a {id: a}\n- {<<: *a, id: b}\n",
	} {
		wantDecoded(t, text, api.Request{ID: "a"}, api.Request{ID: "b"})
	}
}

func TestEveryWayToSaveAFile(t *testing.T) {
	const clean = "id: a\nuser_data: |\n  café €\n  two\n"
	late := strings.Repeat("# a comment\n", 500) + clean
	want := api.Request{ID: "a", UserData: "café €\ntwo\n"}
	for _, saved := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM, charmap.Windows1252,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, text := range []string{clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), strings.TrimSpace(clean), clean + "\x1a", late} {
			data, err := saved.NewEncoder().String(text)
			if err != nil {
				t.Fatal(err)
			}
			wantDecoded(t, data, want)
		}
	}
}

func TestTextIsNotMisread(t *testing.T) {
	for _, want := range []string{"passé", "é", "É and ’", "é <meta charset=koi8-r>", strings.Repeat("é ", 2000) + "€"} {
		for _, saved := range []encoding.Encoding{unicode.UTF8, charmap.Windows1252} {
			data, _ := saved.NewEncoder().Bytes([]byte(want))
			if got, err := document.Text(data); got != want || err != nil {
				t.Errorf("%.40q in %v: got %.40q, %v", want, saved, got, err)
			}
		}
	}
}

func TestAbsentNullAndEmptyDiffer(t *testing.T) {
	for _, text := range []string{`{"n": null, "s": "", "l": [], "o": {}, "q": "null"}`, "n:\ns: ''\nl: []\no: {}\nq: 'null'"} {
		documents, err := document.Read("f", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		d := documents[0]
		if d.Field("absent") != nil || d.Field("n") == nil || !d.Field("n").Null() || d.Field("o").Keys() == nil || len(d.Field("l").Items()) > 0 {
			t.Errorf("%q is misread", text)
		}
		for _, key := range []string{"s", "l", "o", "q"} {
			if d.Field(key).Null() {
				t.Errorf("%q: %s is null", text, key)
			}
		}
	}
}

func TestTooManyValuesAreRefusedInLittleMemory(t *testing.T) {
	fill := func(start, unit string) string {
		return start + strings.Repeat(unit, (document.MaxSize-len(start))/len(unit))
	}
	aliases := "a0: &a0 {k: x}\n"
	for i := 1; i < 30; i++ {
		aliases += fmt.Sprintf("a%d: &a%d {a: *a%d, b: *a%[3]d}\n", i, i, i-1)
	}
	for _, text := range []string{fill("a: [", "a,"), fill("", "- a\n"), fill("", "a:\n"), fill("", "?\n"), fill("", "---\n"), fill("[", "{},"), fill("", "["), aliases} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := document.Read("f", []byte(text))
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; err == nil || !strings.Contains(err.Error(), "has too many values") || used > 256 {
			t.Errorf("%.20q: got %v, with %d MiB", text, err, used)
		}
	}
}

func TestMistakesAreLocatedAndQuoteNoValue(t *testing.T) {
	bomb := "a0: &a0 " + strings.Repeat("x", 1000) + "\n"
	for i := 1; i < 10; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for _, c := range []struct{ text, want string }{
		{"id: a\nmatch:\n  tag: [x]", `f:3: match.tag: unknown field; did you mean "tags"?`},
		{"Kind: deploy", `f:1: Kind: unknown field; did you mean "kind"?`},
		{"match: {memory: 1}", `did you mean "min_memory"?`},
		{"on_release: {zzz: 1}", "use one of: erase, secure_erase, quick_erase"},
		{"bmc:\n  user: a\n  user: b", "f:3: bmc.user: is given twice, first on line 2"},
		{`{"bmc": {"user": "a", "user": "b"}}`, "f:1: bmc.user: is given twice"},
		{"{\n\"set\": {\"interfaces\": [{},\n{\"vid\": \"hunter2\"}]}}", "f:3: set.interfaces[1].vid: must be a whole number, not text in quotes"},
		{"count: 1.5", "f:1: count: must be a whole number"},
		{"count: 1e40", "count: is too large"},
		{"erase: hunter2", "erase: must be true or false"},
		{"ttl: 30", `f:1: ttl: "30" is not a duration`},
		{"machine: hunter2", "machine: must be an object"},
		{"members: {name: a}", "members: must be a list, not an object"},
		{"match:\n  tags:\n    - a\n    -\n", "f:4: match.tags[1]: is empty"},
		{"user_data: {password: hunter2}", "user_data: must be text, not an object"},
		{"set:\n  hostname: {{.Seq}}", "f:2: set.hostname: a key must be text"},
		{"id: a\nbmc:\n  password: *hunter2", "f:3: is not valid YAML: an alias has no anchor"},
		{"bmc:\n  password: !hunter2", "f:2: bmc.password: YAML tags are not supported"},
		{"bmc:\n  password: &hunter2", "f:2: bmc.password: an anchor has no value"},
		{"bmc:\n  password: @hunter2", "f:2: is not valid YAML: a value starts with"},
		{"bmc: {password: a,hunter2}", "f:1: bmc: an entry in {…} has no value"},
		{"bmc: {password:hunter2}", "f:1: bmc: an entry in {…} has no value"},
		{"bmc:\n  password=hunter2: x", "f:2: bmc.password…: unknown field"},
		{"bmc:\n  user: a\n  password:hunter2\nid: a", "f:3: is not valid YAML: a key has no colon"},
		{"bmc:\n\tpassword: hunter2", "f:2: is not valid YAML: it is indented with a tab"},
		{"id: a\nbmc:\n    user: a\n  password: hunter2", "f:4: is not valid YAML"},
		{"id: a\ncomment: 'hunter2\nkind: b\n", "starts on line 2"},
		{"id: a\ncomment: \x1b[0m", "f:2: is not valid YAML: it has a control character"},
		{"{\"id\": \"a\"}\n{\"id\" \"hunter2\"}", "f:2: is not valid JSON: unexpected character after object key"},
		{`{"id": "a", "user_data": "hunter2`, "f:1: is not valid JSON: it ends too soon"},
		{`{"\u001b[2J": 1}`, "f:1: …: unknown field"},
		{"```yaml\nid: a\n```", "f:1: is not valid YAML: it has a Markdown fence"},
		{"// mine\n{\n\"id\": \"a\"}", "f:1: is not valid YAML: a comment starts with #"},
		{"id:\u00a0a\nkind: b", "f:1: is not valid YAML: it has a no-break space"},
		{"PK\x03\x04\x00\x00x", "f: is not text"},
		{"\xff\xfei\x00d", "f: is not text"},
		{"i\x00d\x00:\x00", "UTF-16 with a byte order mark"},
		{"\xff\xfe\x00\x00i\x00\x00\x00", "save it as UTF-8"},
		{"\ufeffbmc: {password: hunter2\xe9}", "save it as UTF-8"},
		{"match: {min_cpu_count: NaN}", "match.min_cpu_count: must be a whole number"},
		{"match: {min_cpu_count: .nan}", "match.min_cpu_count: must be a whole number"},
		{"a: &a {<<: *a}", "nested more than 32 deep"},
		{"<<: hunter2", "f:1: <<: can merge only objects"},
		{strings.Repeat("[", 100_000), "nested more than 32 deep"},
		{"a: " + strings.Repeat("[", 100_000), "nested more than 32 deep"},
		{"a: &a [*a]", "nested more than 32 deep"},
		{strings.Repeat("a:\n", 50_001), "f:1: has more than the limit of 50000 keys"},
		{bomb, "has too many values"},
		{strings.Repeat(" ", document.MaxSize+1), "f: is larger than the limit of 16 MiB"},
	} {
		_, err := decode(c.text)
		if _, ok := errors.AsType[*document.Error](err); !ok || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestLocateWithinAPartOfAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	text := "policies:\n  - name: a\n  - name: b\n    set:\n      annotations:\n        a: x\n        a.b: y\n      tags:\n        - one\n        - two\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	documents, err := document.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	policy := documents[0].Field("policies").Items()[1]
	for field, line := range map[string]int{"set.tags[1]": 10, "set.tags[7]": 8, "set.annotations.a.b": 7, "set.pool": 4, "when": 3} {
		got := policy.Locate(&api.Error{Field: field, Message: field + ": is wrong", Hint: "mend it"})
		if want := fmt.Sprintf("%s:%d: policies[1].%s: is wrong (mend it)", path, line, field); got.Error() != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
	if items := documents[0].Field("absent").Field("too").Items(); items != nil {
		t.Errorf("an absent field has items: %v", items)
	}
}

func TestReadJSONIsStrict(t *testing.T) {
	for _, text := range []string{"", "id: a", `{id: "a"}`, `{"id": "a",}`, `{} {}`, `{}]`, "{\"id\": \"\xe9\"}"} {
		if _, err := document.ReadJSON("", []byte(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestAnyTextSurvivesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := api.Request{UserData: rapid.String().Draw(t, "text"), Labels: rapid.MapOfN(rapid.String(), rapid.String(), 1, 4).Draw(t, "labels")}
		data, _ := json.MarshalIndent(want, "", "\t")
		if got, err := decode(string(data)); err != nil || !cmp.Equal(got, []api.Request{want}) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"id: a\nset: &s {tags: [a]}\nmembers: [{set: {<<: *s}}]\n", `[{"count": 1e3}]`, "\xff\xfea\x00", "a: |\n  b\n---\n- c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := decode(text); err != nil && !strings.HasPrefix(err.Error(), "f:") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
