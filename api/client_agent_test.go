package api_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
)

const testSite = api.DefaultSite

// standIn speaks the agent's side of the protocol, with no MAAS behind it. It takes
// an intent through two machines to success, unless the id starts with "held".
type standIn struct {
	nc  *nats.Conn
	bus *bus.Bus

	mu      sync.Mutex
	records map[string]api.Intent
	bodies  map[string]string
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newStandIn makes the site's streams, and is then like an agent that is down.
func newStandIn(nc *nats.Conn) *standIn {
	a := &standIn{nc: nc, bus: orPanic(bus.Open(nc, config.Default())), records: map[string]api.Intent{}, bodies: map[string]string{}}
	orPanic(0, a.bus.Ensure(context.Background()))
	return a
}

func (a *standIn) start() (stop func()) {
	service := orPanic(micro.AddService(a.nc, micro.Config{
		Name: "stand-in", Version: "1.0.0",
		Endpoint: &micro.EndpointConfig{Subject: testSite.QuerySubject("*"), Handler: micro.HandlerFunc(a.answer)},
	}))
	orPanic(0, a.nc.Flush())
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		_ = a.bus.Intake(ctx, func(_ context.Context, batch []bus.Message) error {
			for _, message := range batch {
				a.take(message)
			}
			return nil
		}, func(error) {})
	})
	return sync.OnceFunc(func() { cancel(); running.Wait(); _ = service.Stop() })
}

func (a *standIn) take(message bus.Message) {
	var request api.Request
	orPanic(0, json.Unmarshal(message.Data, &request))
	a.mu.Lock()
	record, known := a.records[request.ID]
	switch {
	case !known:
		record = api.Intent{ID: request.ID, Kind: request.Kind, Caller: message.Caller, State: api.StateQueued, Revision: 1}
		a.records[request.ID], a.bodies[request.ID] = record, string(message.Data)
		a.emit("intent", record.ID, "accepted", record, message.Sequence)
	case a.bodies[request.ID] == string(message.Data):
		if request.ID == "large" {
			record.Abridged, record.Revision, record.Machines = true, 0, nil
		}
		a.emit("intent", record.ID, "duplicate", record, message.Sequence)
	default:
		a.emit("intent", record.ID, "conflict", record, message.Sequence)
	}
	a.mu.Unlock()
	if !known {
		a.advance(request.ID, "progress", api.StateRunning, "web-01")
		if !strings.HasPrefix(request.ID, "held") {
			a.finish(request.ID)
		}
	}
}

func (a *standIn) finish(id string) {
	a.advance(id, "progress", api.StateRunning, "web-02")
	a.advance(id, "succeeded", api.StateSucceeded, "")
}

// advance adds a machine, which is all that its event lists.
func (a *standIn) advance(id, what string, state api.State, hostname string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	record := a.records[id]
	record.State, record.Revision = state, record.Revision+1
	news := record
	if hostname != "" {
		news.Machines = []api.IntentMachine{{Index: len(record.Machines), MachineSummary: api.MachineSummary{Hostname: hostname}}}
		record.Machines = append(record.Machines, news.Machines...)
	}
	a.records[id] = record
	a.emit("intent", id, what, news, 0)
}

func (a *standIn) emit(record, name, what string, data any, cause uint64) {
	event := api.Event{ID: rand.Text(), Type: "maas." + record + "." + what, Subject: name, Cause: cause, Data: orPanic(json.Marshal(data))}
	for !a.nc.IsClosed() {
		if _, err := a.bus.Backend().Publish(context.Background(), testSite.EventSubject(record, name, what), event.ID, orPanic(json.Marshal(event))); err == nil {
			return
		}
	}
}

func (a *standIn) answer(request micro.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var query api.Query
	err := json.Unmarshal(request.Data(), &query)
	sequence, outage := a.bus.Backend().LastSequence(context.Background())
	switch name := strings.TrimPrefix(request.Subject(), testSite.QuerySubject("")); {
	case errors.Join(err, outage) != nil:
		_ = request.Error("503", "not ready", nil)
	case query.Limit > 1000:
		_ = request.Error("400", "invalid", []byte(`{"error":{"code":"invalid","message":"at most 1000","field":"limit"}}`))
	case name == "intents":
		page := api.Page[api.Intent]{Sequence: sequence}
		if record, known := a.records[query.ID]; known {
			page.Items = []api.Intent{record}
		}
		_ = request.RespondJSON(page)
	case name == "machines" && query.Next == "":
		_ = request.RespondJSON(api.Page[api.Machine]{Items: []api.Machine{{Hostname: "web-01", Status: query.Status}}, Next: "2"})
	case name == "machines":
		_ = request.RespondJSON(api.Page[api.Machine]{Items: []api.Machine{{Hostname: "web-02", Status: query.Status}}})
	case name == "allocations":
		_ = request.RespondJSON(api.Page[api.Allocation]{Items: []api.Allocation{{Name: query.Name}}})
	case name == "plan":
		_ = request.RespondJSON(api.Plan{ID: query.ID, Kind: query.Kind})
	default:
		_ = request.RespondJSON(api.Health{Agent: name})
	}
}
