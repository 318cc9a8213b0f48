package promises

import (
	"bytes"
	"encoding/json"
	"flag"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/store"
)

var writeStore = flag.String("write-store", "", "write testdata/store-NAME.json with this code; the store of a release is never written again")

// savedSite is a bucket, and what it takes to bring a new MAAS to where it was when the agent was killed.
type savedSite struct {
	KilledAt time.Time
	// Machines are MAAS's system ids, oldest first.
	Machines []string
	Calls    []savedCall
	// Published holds each record's revision in the event stream.
	Published map[string]uint64
	Records   map[string]json.RawMessage
	Secrets   map[string][]byte
}

type savedCall struct {
	Time               time.Time
	Method, Path, Form string
}

var goldenMAAS = simulator.Options{Machines: 4}

func goldenSetUp(r *rig) {
	r.Config.Secrets.Key, r.Config.Limits.Deploying, r.Config.Retention.Intents = secretsKey, 1, 2
	racked(simulator.Server{})(r)
}

// goldenScene leaves records of every kind, with intents at every stage.
func goldenScene(r *rig) (saved savedSite) {
	did(`{id: old, kind: allocate}`, `{kind: release, allocation: old}`,
		`{id: db, kind: allocate, members: [{name: a, `+userData+`}]}`,
		`{id: web, kind: deploy, count: 1, ttl: 20m, on_release: {quick_erase: true}, set: {hostname: web, pool: pool-a, tags: [web],
		  interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{subnet: data}]}]}}`)(r)
	r.Pass(time.Minute)
	r.befall(func(c call) fault { return fault{refused: strings.HasPrefix(c.name, "publish")} })
	sends(`{id: busy, kind: deploy, count: 2, `+userData+`}`, `{id: new, kind: commission, bmc: {type: ipmi, `+bmc+`}}`,
		`{id: waiting, kind: allocate, count: 2, wait: 1h}`)(r)
	r.Pass(10 * time.Second)
	r.Stop()

	saved = savedSite{KilledAt: time.Now().UTC(), Records: map[string]json.RawMessage{}, Secrets: map[string][]byte{}}
	r.locked(func() { saved.Published = maps.Clone(r.ledger.revisions) })
	for _, m := range r.MAAS.Machines() {
		saved.Machines = append(saved.Machines, m.SystemID)
	}
	for _, w := range r.Writes() {
		saved.Calls = append(saved.Calls, savedCall{w.Time.UTC(), w.Method, strings.TrimPrefix(w.Path, apiRoot) + "?" + w.Query.Encode(), w.Form.Encode()})
	}
	for _, entry := range r.Memory.Entries() {
		if strings.HasPrefix(entry.Key, "secret.") {
			saved.Secrets[entry.Key] = entry.Value
		} else {
			saved.Records[entry.Key] = entry.Value
		}
	}
	return saved
}

// restore replays the calls and fills the bucket. The simulator may give other system ids than it did then.
func (saved savedSite) restore(r *rig) {
	rename := func(text string) string {
		for i, m := range r.MAAS.Machines() {
			text = strings.ReplaceAll(text, saved.Machines[i], m.SystemID)
		}
		return text
	}
	for _, c := range saved.Calls {
		r.Pass(time.Until(c.Time))
		form, err := url.ParseQuery(rename(c.Form))
		r.check(err)
		r.MAAS.Do(simulator.AdminKey, c.Method, rename(c.Path), form)
	}
	r.Pass(time.Until(saved.KilledAt))
	values := maps.Clone(saved.Secrets)
	for key, value := range saved.Records {
		values[rename(key)] = []byte(rename(string(value)))
	}
	for key, value := range values {
		_, err := r.Memory.Put(r.T.Context(), key, value, 0)
		r.check(err)
	}
	for key, revision := range saved.Published {
		r.ledger.revisions[rename(key)] = revision
	}
	for key, value := range saved.Records {
		var stored struct{ Record *model.Intent }
		if strings.HasPrefix(key, "r.intent.") && json.Unmarshal(value, &stored) == nil && !stored.Record.Open() {
			r.ledger.outcomes[stored.Record.ID()] = stored.Record.Public(nil)
		}
	}
}

func TestAStoreOfEachReleaseIsOpenedAndFinished(t *testing.T) {
	if *writeStore != "" {
		keep(t, goldenMAAS, func(r *rig) {
			goldenSetUp(r)
			text, err := json.MarshalIndent(goldenScene(r), "", "\t")
			r.check(err)
			r.check(os.WriteFile("testdata/store-"+*writeStore+".json", append(text, '\n'), 0o600))
		})
	}
	files, _ := filepath.Glob("testdata/store-*.json")
	if len(files) == 0 {
		t.Fatal("testdata has no store")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			keep(t, goldenMAAS, func(r *rig) {
				var saved savedSite
				text, err := os.ReadFile(file)
				r.check(err)
				r.check(json.Unmarshal(text, &saved))
				goldenSetUp(r)
				saved.restore(r)
				checkFields(r)
				finishGolden(r)
			})
		})
	}
}

func finishGolden(r *rig) {
	r.Start()
	r.Succeeded(r.Await("new"))
	for _, result := range append(r.Succeeded(r.Await("busy")).Machines, r.must(`{kind: deploy, allocation: db}`).Machines...) {
		if m := r.Machine(result.SystemID); m.Deployments != 1 || !bytes.Contains(m.UserData, []byte(secret)) {
			r.T.Errorf("%s was deployed %d times, with %q", m.SystemID, m.Deployments, m.UserData)
		}
	}
	// It gets the new server, and the one whose lease runs out.
	for _, result := range r.Succeeded(r.Await("waiting")).Machines {
		if m := r.Machine(result.SystemID); m.Unerased || m.Hostname == "web" || m.Pool != "default" || strings.Contains(m.Network, "eth0.100") {
			r.T.Errorf("%s was not erased and restored", m.Hostname)
		}
	}
	r.Send("", api.Request{ID: "old", Kind: api.KindAllocate})
	r.settle()
	r.wantEvents("intent.duplicate", 1)
	if len(r.Events("intent.accepted", "busy")) != 1 {
		r.T.Error("an event that a record carried was not published")
	}
}

// checkFields migrates the bucket, and finds a stored field that this release would not read, or a record with no version.
func checkFields(r *rig) {
	t := r.T
	t.Helper()
	r.check(store.New(r.Memory, store.Options{Site: r.Config.Site, Logger: slog.New(slog.DiscardHandler)}).Load(t.Context()))
	unmet := map[string]bool{"r.intent": true, "r.task": true, "r.machine": true, "r.allocation": true, "r.survey": true}
	for _, entry := range r.Memory.Entries() {
		key, value := entry.Key, entry.Value
		if !strings.HasPrefix(key, "r.") {
			continue
		}
		var stored struct {
			Version int
			Record  json.RawMessage
		}
		if err := json.Unmarshal(value, &stored); err != nil || stored.Version == 0 {
			t.Errorf("%s has no version: %v", key, err)
		}
		for kind, record := range map[string]any{
			"r.intent": new(model.Intent), "r.task": new(model.Task), "r.machine": new(model.MachineRecord),
			"r.allocation": new(model.Allocation), "r.survey": new(model.SyncState),
		} {
			if !strings.HasPrefix(key, kind+".") || stored.Record == nil {
				continue
			}
			delete(unmet, kind)
			decoder := json.NewDecoder(bytes.NewReader(stored.Record))
			decoder.DisallowUnknownFields()
			if err := decoder.Decode(record); err != nil {
				t.Errorf("%s: %v", key, err)
			}
		}
	}
	if len(unmet) > 0 {
		t.Errorf("the store has no record of %v", unmet)
	}
}
