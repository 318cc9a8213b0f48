package sitetest

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/query"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/policies"
)

// Resolver maps DNS names to addresses.
type Resolver map[string][]string

// LookupHost knows only the map.
func (r Resolver) LookupHost(_ context.Context, host string) ([]string, error) {
	if addresses, known := r[strings.ToLower(host)]; known {
		return addresses, nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
}

// SetPolicies replaces the policies with those of a policy file's text.
func (w *World) SetPolicies(yaml string) {
	w.T.Helper()
	file := filepath.Join(w.T.TempDir(), "policies.yaml")
	if err := os.WriteFile(file, []byte(yaml), 0o600); err != nil {
		w.T.Fatal(err)
	}
	list, err := policies.Load("", []string{file})
	if err != nil {
		w.T.Fatal(err)
	}
	if w.policies.Store(list); w.started {
		w.Site().PoliciesChanged()
	}
}

// View answers queries.
func (w *World) View() query.View { return query.View{Store: w.Site().Store} }

// Intent returns an intent's current record, or the zero one.
func (w *World) Intent(id string) (intent api.Intent) {
	if page, _ := w.View().Intents(w.T.Context(), api.Query{ID: id}); len(page.Items) > 0 {
		intent = page.Items[0]
	}
	return intent
}

// Allocation returns an allocation's current record, or the zero one.
func (w *World) Allocation(name string) (allocation api.Allocation) {
	if page, _ := w.View().Allocations(api.Query{Name: name}); len(page.Items) > 0 {
		allocation = page.Items[0]
	}
	return allocation
}

// Known returns what the agent shows of a machine, or the zero record.
func (w *World) Known(systemID string) (machine api.Machine) {
	if page, _ := w.View().Machines(api.Query{SystemID: systemID}); len(page.Items) > 0 {
		machine = page.Items[0]
	}
	return machine
}

// Machine returns what MAAS has of a machine.
func (w *World) Machine(systemID string) simulator.Snapshot {
	w.T.Helper()
	machine, exists := w.MAAS.Machine(systemID)
	if !exists {
		w.T.Fatalf("MAAS has no machine %q", systemID)
	}
	return machine
}

// InStatus returns MAAS's machines that have a status.
func (w *World) InStatus(status string) []simulator.Snapshot {
	return slices.DeleteFunc(w.MAAS.Machines(), func(machine simulator.Snapshot) bool { return machine.Status != status })
}

// Writes returns the agent's writes to MAAS so far.
func (w *World) Writes() []simulator.Request {
	return slices.DeleteFunc(w.MAAS.Requests(), func(request simulator.Request) bool { return !request.Write })
}

// Outsider has someone else make a call that must work. The form is keys and values in turn.
func (w *World) Outsider(key, method, path string, form ...string) {
	w.T.Helper()
	values := url.Values{}
	for pair := range slices.Chunk(form, 2) {
		values.Add(pair[0], pair[1])
	}
	if status, body := w.MAAS.Do(key, method, path, values); status >= http.StatusMultipleChoices {
		w.T.Fatalf("%s %s: %d %.200s", method, path, status, body)
	}
}

// Events returns the events of a type, such as "machine.status", about a subject. Either may be "" for all.
func (w *World) Events(kind, subject string) []api.Event {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.seen.events), func(event api.Event) bool {
		return kind != "" && event.Type != "maas."+kind || subject != "" && event.Subject != subject
	})
}

// Data reads an event's record.
func Data[T any](event api.Event) (record T) {
	if err := json.Unmarshal(event.Data, &record); err != nil {
		panic(err)
	}
	return record
}

// Show is a record as JSON, for a failure's message.
func Show(record any) string {
	text, _ := json.Marshal(record)
	return string(text)
}

// Log is all that the agent has logged.
func (w *World) Log() string { return w.log.tail(1 << 30) }

type logBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, line...)
	return len(line), nil
}

func (b *logBuffer) tail(size int) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text[max(len(b.text)-size, 0):])
}
