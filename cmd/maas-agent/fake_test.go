package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

// fakeAgent speaks the agent's side of the wire on a real NATS server, with outcomes that a test chooses.
type fakeAgent struct {
	t   *testing.T
	nc  *nats.Conn
	url string

	mu       sync.Mutex
	started  []api.Request
	content  map[string]string
	records  map[string]api.Intent
	machines []api.Machine
	asked    api.Query
	// taken counts the messages, and so is the last one's sequence in the intent stream.
	taken uint64
}

func startFakeAgent(t *testing.T, decide func(api.Request) api.Intent, machines ...api.Machine) *fakeAgent {
	node, site := bustest.Start(t), api.DefaultSite
	f := &fakeAgent{t: t, nc: node.Connect(), url: node.URL(), content: map[string]string{}, records: map[string]api.Intent{}, machines: machines}
	js, err := jetstream.New(f.nc)
	must(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: site.EventStream(), Subjects: []string{site.EventsSubject()}, AllowDirect: true})
	must(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: site.IntentStream(), Subjects: []string{"maas.default.intent.>"}})
	must(t, err)
	for subject, handle := range map[string]func(*nats.Msg){
		"maas.default.intent.>": func(m *nats.Msg) { f.take(m.Data, decide) },
		site.QuerySubject("*"):  f.answer,
	} {
		_, err := f.nc.Subscribe(subject, func(m *nats.Msg) {
			f.mu.Lock()
			defer f.mu.Unlock()
			handle(m)
		})
		must(t, err)
	}
	must(t, f.nc.Flush())
	return f
}

func (f *fakeAgent) take(data []byte, decide func(api.Request) api.Intent) {
	r := decode[api.Request](f.t, string(data))
	f.taken++
	switch f.content[r.ID] {
	case string(data):
		f.publish("duplicate", f.records[r.ID])
	case "":
		f.publish("accepted", api.Intent{ID: r.ID, Kind: r.Kind, State: api.StateQueued, Revision: 1})
		record := decide(r)
		record.ID, record.Kind, record.Revision = r.ID, r.Kind, 2
		f.started, f.content[r.ID], f.records[r.ID] = append(f.started, r), string(data), record
		f.publish(strings.Replace(string(record.State), "running", "progress", 1), record)
	default:
		f.publish("conflict", f.records[r.ID])
	}
}

func (f *fakeAgent) publish(what string, record api.Intent) {
	event := api.Event{Type: "maas.intent." + what, Subject: record.ID, Cause: f.taken, Data: encode(record)}
	_ = f.nc.Publish(api.DefaultSite.EventSubject("intent", record.ID, what), encode(event))
}

// answer gives machines one to a page.
func (f *fakeAgent) answer(m *nats.Msg) {
	var answer any = api.Health{Ready: true}
	switch q := decode[api.Query](f.t, string(m.Data)); m.Subject {
	case api.DefaultSite.QuerySubject("intents"):
		var page api.Page[api.Intent]
		if record, ok := f.records[q.ID+q.Name]; ok {
			page.Items = append(page.Items, record)
		}
		answer = page
	case api.DefaultSite.QuerySubject("machines"):
		at, _ := strconv.Atoi(q.Next)
		end := min(at+1, len(f.machines))
		f.asked, answer = q, api.Page[api.Machine]{Items: f.machines[at:end], Next: only(end < len(f.machines), strconv.Itoa(end)), Complete: true}
	case api.DefaultSite.QuerySubject("plan"):
		plan := api.Plan{ID: q.ID, Kind: q.Kind, RuledOut: []api.RuledOut{{Constraint: "min_cpu_count", Count: 7}}}
		if plan.Error = (&api.Error{Code: api.CodeNoCapacity, Message: "none fits"}); len(f.machines) > 0 {
			plan.Error, plan.Machines = nil, []api.PlannedMachine{{Changes: []api.Change{{What: "hostname", Old: f.machines[0].Hostname, New: "web-01"}}}}
		}
		answer = plan
	}
	_ = m.Respond(encode(answer))
}

// ids lists the intents that did new work, in order.
func (f *fakeAgent) ids() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var ids []string
	for _, r := range f.started {
		ids = append(ids, r.ID+only(r.Allocation != "", fmt.Sprintf("(%s)", r.Allocation)))
	}
	return strings.Join(ids, " ")
}

func (f *fakeAgent) run(stdin string, args ...string) outcome {
	return invoke(f.t.Context(), stdin, append(args, "--nats-url", f.url)...)
}

func encode(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Errorf("%q: %v", text, err)
	}
	return value
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
