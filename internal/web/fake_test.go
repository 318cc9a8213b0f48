package web

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// fakeAgent is a Backend with records and an event log in memory.
type fakeAgent struct {
	mu          sync.Mutex
	health      api.Health
	machines    map[string]api.Machine
	intents     map[string]api.Intent
	allocations map[string]api.Allocation

	events []api.Event
	// expired is how many of the first events are gone.
	expired uint64
	grown   chan struct{}
	// readers counts the calls of Events under way.
	readers int
	// eventsErr ends every call of Events.
	eventsErr error

	// calls lists what was asked, and err answers it.
	calls []string
	query api.Query
	err   error
	power string
}

func newFakeAgent() *fakeAgent {
	return &fakeAgent{
		health:      api.Health{Site: "lab", Agent: "agent-1", Leader: true, Ready: true, MAASReachable: true, Complete: true},
		machines:    map[string]api.Machine{},
		intents:     map[string]api.Intent{},
		allocations: map[string]api.Allocation{},
		grown:       make(chan struct{}),
		power:       "on",
	}
}

// with changes or reads the agent, and wakes the readers of its events.
func (a *fakeAgent) with(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	do()
	close(a.grown)
	a.grown = make(chan struct{})
}

// publish stores a whole record, and logs an event with it.
func (a *fakeAgent) publish(what string, record any) {
	a.with(func() {
		event := api.Event{SpecVersion: "1.0", Sequence: uint64(len(a.events) + 1)}
		event.Data, _ = json.Marshal(record)
		switch record := record.(type) {
		case api.Machine:
			event.Type, event.Subject = "maas.machine."+what, record.SystemID
			a.machines[record.SystemID] = record
			if what == "removed" {
				delete(a.machines, record.SystemID)
			}
		case api.Intent:
			event.Type, event.Subject = "maas.intent."+what, record.ID
			a.intents[record.ID] = record
		case api.Allocation:
			event.Type, event.Subject = "maas.allocation."+what, record.Name
			a.allocations[record.Name] = record
		}
		a.events = append(a.events, event)
	})
}

func (a *fakeAgent) called(format string, args ...any) (err error) {
	a.with(func() {
		a.calls = append(a.calls, fmt.Sprintf(format, args...))
		err = a.err
	})
	return err
}

func (a *fakeAgent) takeCalls() (calls []string) {
	a.with(func() { calls, a.calls = a.calls, nil })
	return calls
}

func (a *fakeAgent) Submit(_ context.Context, caller string, body []byte) (intent api.Intent, created bool, err error) {
	if err := a.called("submit as %q", caller); err != nil {
		return intent, false, err
	}
	if json.Unmarshal(body, &intent) != nil {
		return intent, false, &api.Error{Code: api.CodeInvalid, Message: "not JSON"}
	}
	a.with(func() {
		_, known := a.intents[intent.ID]
		a.intents[intent.ID], created = intent, !known
	})
	return intent, created, nil
}

func (a *fakeAgent) Sender(name string) api.Sender {
	return api.Sender{Name: name, MayAct: true, Kinds: api.Kinds()}
}

func (a *fakeAgent) Usage(_ context.Context, query api.UsageQuery) (api.Usage, error) {
	return api.Usage{Label: query.Label, Days: []api.UsageDay{}, Items: []api.UsageGroup{}}, nil
}

func fakePage[T any](a *fakeAgent, records map[string]T, query api.Query, keep func(T) bool) (api.Page[T], error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.query = query
	page := api.Page[T]{Sequence: uint64(len(a.events)), Complete: a.health.Complete}
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if key < query.Next || !keep(records[key]) {
			continue
		}
		if len(page.Items) == max(query.Limit, 100) {
			page.Next = key
			break
		}
		page.Items = append(page.Items, records[key])
	}
	return page, a.err
}

func fits(filter, value string) bool { return filter == "" || filter == value }

func (a *fakeAgent) Intents(_ context.Context, q api.Query) (api.Page[api.Intent], error) {
	return fakePage(a, a.intents, q, func(i api.Intent) bool { return fits(q.ID, i.ID) })
}

func (a *fakeAgent) Machines(_ context.Context, q api.Query) (api.Page[api.Machine], error) {
	return fakePage(a, a.machines, q, func(m api.Machine) bool { return fits(q.SystemID, m.SystemID) && fits(q.Name, m.Hostname) })
}

func (a *fakeAgent) Allocations(_ context.Context, q api.Query) (api.Page[api.Allocation], error) {
	return fakePage(a, a.allocations, q, func(al api.Allocation) bool {
		return fits(q.Name, al.Name) && (al.State == "released") == (q.State == "released")
	})
}

func (a *fakeAgent) Plan(_ context.Context, caller string, _ []byte) (api.Plan, error) {
	return api.Plan{Kind: api.KindDeploy}, a.called("plan as %q", caller)
}

func (a *fakeAgent) Events(ctx context.Context, after uint64, each func(api.Event) error) error {
	a.with(func() { a.readers++ })
	defer a.with(func() { a.readers-- })
	for {
		a.mu.Lock()
		events, grown, err := a.events[after:], a.grown, a.eventsErr
		if after < a.expired {
			err = api.ErrGap
		}
		a.mu.Unlock()
		if err != nil {
			return err
		}
		for _, event := range events {
			if err := each(event); err != nil {
				return err
			}
			after++
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *fakeAgent) Sequence(context.Context) (uint64, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return uint64(len(a.events)), a.err
}

func (a *fakeAgent) Health() api.Health {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.health
}

func (a *fakeAgent) Hint(_ context.Context, machine api.MachineRef) error {
	text, _ := json.Marshal(machine)
	return a.called("hint %s", text)
}

func (a *fakeAgent) PhoneHome(_ context.Context, token string) error {
	return a.called("phone home %s", token)
}

func (a *fakeAgent) Alerts(_ context.Context, notices []model.AlertNotice) error {
	var texts []string
	for _, n := range notices {
		texts = append(texts, fmt.Sprintf("%s %t %s/%s/%s", n.Name, n.Firing, n.SystemID, n.Hostname, n.Instance))
	}
	return a.called("alerts %q", texts)
}

func (a *fakeAgent) Power(_ context.Context, systemID, action string) (string, error) {
	err := a.called("power %s %s", action, systemID)
	return a.power, err
}

func (a *fakeAgent) History(_ context.Context, q api.Query) (api.Page[api.HistoryEntry], error) {
	return api.Page[api.HistoryEntry]{Items: []api.HistoryEntry{{Hostname: q.Name}}}, nil
}

func (a *fakeAgent) Erasures(context.Context, api.Query) (api.Page[api.HistoryEntry], error) {
	return api.Page[api.HistoryEntry]{}, nil
}
