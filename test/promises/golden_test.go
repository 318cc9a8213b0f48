package promises

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"log/slog"
	"maps"
	"net/http"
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
	// Events are the ids in the event stream, by which it drops a repeat. Published holds each record's revision there.
	Events    []string `json:",omitempty"`
	Published map[string]uint64
	Records   map[string]json.RawMessage
	Secrets   map[string][]byte
}

// savedCall is a call to MAAS, or with no Method something that was done to the servers.
type savedCall struct {
	Time               time.Time
	Method, Path, Form string
	// Key is an outsider's, and Intent is the one that the agent made the call for.
	Key, Intent string            `json:",omitempty"`
	Racked      *simulator.Server `json:",omitempty"`
	BrokenImage string            `json:",omitempty"`
	// Machine gets the Fault, or with none is mended.
	Machine, Fault string `json:",omitempty"`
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
	for _, event := range r.Memory.Events() {
		saved.Events = append(saved.Events, event.ID)
	}
	for _, w := range r.Writes() {
		saved.Calls = append(saved.Calls, savedCall{Time: w.Time.UTC(), Method: w.Method, Path: strings.TrimPrefix(w.Path, apiRoot) + "?" + w.Query.Encode(), Form: w.Form.Encode()})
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

// rename puts in the system ids of this run, since the simulator may give others than it did then.
func (saved savedSite) rename(r *rig, text string) string {
	for i, m := range r.MAAS.Machines() {
		if i < len(saved.Machines) {
			text = strings.ReplaceAll(text, saved.Machines[i], m.SystemID)
		}
	}
	return text
}

func (saved savedSite) replay(r *rig, c savedCall) {
	r.Pass(time.Until(c.Time))
	switch machine := saved.rename(r, c.Machine); {
	case c.Racked != nil:
		r.check(r.MAAS.Rack(*c.Racked))
	case c.BrokenImage != "":
		r.MAAS.BreakImage(c.BrokenImage)
	case c.Fault != "":
		r.check(r.MAAS.Fault(machine, c.Fault))
	case machine != "":
		r.MAAS.ClearFault(machine)
	default:
		path := saved.rename(r, c.Path)
		form, err := url.ParseQuery(saved.rename(r, c.Form))
		r.check(err)
		status, _ := r.MAAS.Do(cmp.Or(c.Key, simulator.AdminKey), c.Method, path, form)
		r.trace("replayed %s %s: %d", c.Method, path, status)
		if machine, op, found := strings.Cut(strings.TrimPrefix(path, "machines/"), "/?op="); found && status == http.StatusOK {
			r.ledger.acts[act{c.Intent, machine, op}] = true
		}
	}
}

// restore replays the calls and fills the bucket.
func (saved savedSite) restore(r *rig) {
	rename := func(text string) string { return saved.rename(r, text) }
	for _, c := range saved.Calls {
		saved.replay(r, c)
	}
	r.Pass(time.Until(saved.KilledAt))
	values := map[string][]byte{}
	maps.Copy(values, saved.Secrets)
	for key, value := range saved.Records {
		values[rename(key)] = []byte(rename(string(value)))
	}
	for key, value := range values {
		_, err := r.Memory.Put(r.T.Context(), key, value, 0)
		r.check(err)
	}
	for _, id := range saved.Events {
		_, err := r.Memory.Publish(r.T.Context(), "earlier", rename(id), []byte(`{"type":"maas.agent.earlier"}`))
		r.check(err)
	}
	for key, revision := range saved.Published {
		r.ledger.revisions[rename(key)] = revision
	}
	for key, value := range saved.Records {
		var stored struct{ Record *model.Intent }
		if strings.HasPrefix(key, "r.intent.") && json.Unmarshal(value, &stored) == nil && !stored.Record.Open() && saved.Published["intent "+stored.Record.ID()] == stored.Record.Revision {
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
