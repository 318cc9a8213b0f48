package generate

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"maps"
	"text/template"

	"github.com/invopop/jsonschema"
	"go.yaml.in/yaml/v4"

	"github.com/maas-agent/maas-agent/api"
)

//go:embed asyncapi.yaml.tmpl
var asyncAPITemplate string

// event is the events about one sort of record. Key is the parameter that names the record.
type event struct{ Record, Key, Data string }

type query struct{ Name, Question, Answer string }

var (
	events = []event{
		{"intent", "id", "Intent"}, {"machine", "system_id", "Machine"}, {"allocation", "name", "Allocation"}, {"agent", "", "Health"},
	}
	queries = []query{
		{"intents", "Query", "IntentPage"}, {"machines", "Query", "MachinePage"}, {"allocations", "Query", "AllocationPage"},
		{"history", "Query", "HistoryEntryPage"}, {"erasures", "Query", "HistoryEntryPage"},
		{"usage", "UsageQuery", "Usage"}, {"plan", "Request", "Plan"}, {"health", "", "Health"},
	}
)

// What lists the last parts of the events' types.
func (e event) What() (whats []string) {
	for _, eventType := range api.EventTypes() {
		if record, what := (api.Event{Type: eventType}).Split(); record == e.Record {
			whats = append(whats, what)
		}
	}
	return whats
}

// Subject is the event's subject with its parameters in braces.
func (e event) Subject(site api.Site) string {
	if e.Key == "" {
		return site.EventSubject(e.Record, "", "{what}")
	}
	return site.EventSubject(e.Record, "{"+e.Key+"}", "{what}")
}

// asyncAPI takes subjects from api.Site and payloads from the Go types, so that neither can drift.
func (g generator) asyncAPI() (any, error) {
	definitions := g.output(api.Event{}, api.Page[api.Intent]{}, api.Page[api.Machine]{}, api.Page[api.Allocation]{}, api.Page[api.HistoryEntry]{}, api.Usage{}, api.Plan{}, api.Health{})
	// Erasing is in both, and keeps the form that lets a record grow.
	inputs := g.input(api.Request{}, api.Query{}, api.UsageQuery{})
	maps.Copy(inputs, definitions)
	for _, kind := range api.Kinds() {
		narrowed := ofKind(kind)
		narrowed.Required = []string{"id"}
		inputs["Request_"+string(kind)] = &jsonschema.Schema{AllOf: []*jsonschema.Schema{ref("Request"), narrowed}}
	}
	schemas, err := json.Marshal(inputs)
	if err != nil {
		return nil, err
	}

	parsed, err := template.New("asyncapi").Parse(asyncAPITemplate)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	if err := parsed.Execute(&text, struct {
		Site    api.Site
		Kinds   []api.Kind
		Events  []event
		Queries []query
		Schemas string
	}{"{site}", api.Kinds(), events, queries, string(bytes.ReplaceAll(schemas, []byte("#/$defs/"), []byte("#/components/schemas/")))}); err != nil {
		return nil, err
	}
	var document any
	err = yaml.Unmarshal(text.Bytes(), &document)
	return document, err
}
