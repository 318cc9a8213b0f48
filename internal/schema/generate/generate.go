// Package generate makes the files in schemas/ and the manual's reference tables from the Go
// types and their comments. It needs the source, so only its test runs it: go generate ./schemas.
package generate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/invopop/jsonschema"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/policies"
)

// Files returns each file by its path. The working directory must be the module's root.
func Files() (map[string][]byte, error) {
	g, err := newGenerator()
	if err != nil {
		return nil, err
	}
	asyncAPI, err := g.asyncAPI()
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for name, document := range map[string]any{"intent": g.intent(), "policies": g.policies(), "config": g.config(), "asyncapi": asyncAPI} {
		if files["schemas/"+name+".json"], err = encode(document); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return files, g.addPages(files)
}

// encode sorts keys and leaves < and > readable.
func encode(document any) ([]byte, error) {
	data, err := json.Marshal(document)
	if err != nil {
		return nil, err
	}
	var plain any
	if err := json.Unmarshal(data, &plain); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err = encoder.Encode(plain)
	return out.Bytes(), err
}

func (g generator) intent() *jsonschema.Schema {
	definitions := g.input(api.Request{})
	one := ref("Request")
	one.Required = []string{"kind"}
	for _, kind := range api.Kinds() {
		one.AllOf = append(one.AllOf, &jsonschema.Schema{
			If:   &jsonschema.Schema{Required: []string{"kind"}, Properties: ofKind(kind).Properties},
			Then: &jsonschema.Schema{PropertyNames: ofKind(kind).PropertyNames},
		})
	}
	definitions["Intent"] = one
	return top("maas-agent intents", definitions, oneOrList(ref("Intent")))
}

// ofKind narrows a Request to one kind.
func ofKind(kind api.Kind) *jsonschema.Schema {
	s := &jsonschema.Schema{Properties: jsonschema.NewProperties(), PropertyNames: enum(handlers.Requests.Fields(kind)...)}
	s.Properties.Set("kind", &jsonschema.Schema{Const: kind})
	return s
}

func (g generator) policies() *jsonschema.Schema {
	keyed := &jsonschema.Schema{Type: "object", Properties: jsonschema.NewProperties(), AdditionalProperties: jsonschema.FalseSchema}
	keyed.Properties.Set("policies", policyList())
	return top("maas-agent policies", g.input(policies.Policy{}), &jsonschema.Schema{AnyOf: []*jsonschema.Schema{keyed, policyList(), ref("Policy")}})
}

func policyList() *jsonschema.Schema {
	return typed(&jsonschema.Schema{Description: "Every policy that matches applies, in order.", Items: ref("Policy")}, "array", "null")
}

func (g generator) config() *jsonschema.Schema {
	definitions := g.input(config.Config{}, policies.Policy{})
	settings := definitions["Config"].Properties
	settings.Set("policies", policyList())
	settings.Value("callers").PropertyNames = name()
	settings.Value("operators").PropertyNames = name()
	settings.Value("credentials").PropertyNames = name()
	settings.Value("notify").PropertyNames = name()
	addDefaults(definitions, reflect.ValueOf(config.Default()))
	return top("maas-agent config", definitions, ref("Config"))
}

func addDefaults(definitions jsonschema.Definitions, section reflect.Value) {
	for field, value := range section.Fields() {
		if value.Kind() == reflect.Struct {
			addDefaults(definitions, value)
		} else if !value.IsZero() {
			definitions[section.Type().Name()].Properties.Value(jsonName(field)).Default = value.Interface()
		}
	}
}

func top(title string, definitions jsonschema.Definitions, s *jsonschema.Schema) *jsonschema.Schema {
	s.Version, s.Title, s.Definitions = jsonschema.Version, title, definitions
	return s
}

func oneOrList(item *jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{If: &jsonschema.Schema{Type: "array"}, Then: &jsonschema.Schema{Items: item}, Else: item}
}
