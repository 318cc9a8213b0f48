package project

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/policies"
)

// format is what a YAML or JSON text is meant as.
type format int

const (
	unknownFormat format = iota
	intentFormat
	setFormat
	policyFormat
	configFormat
	eventFormat
	foreignFormat
)

// foreignKeys mark the files of Kubernetes, Compose, nfpm, Prometheus, Grafana and cloud-init.
var foreignKeys = []string{"apiVersion", "services", "contents", "groups", "scrape_configs", "panels", "phone_home", "jobs", "test-on-metal"}

func formatOf(t *testing.T, name, text string) format {
	t.Helper()
	documents, err := document.Read(name, []byte(text))
	must(t, err)
	if len(documents) == 0 {
		return unknownFormat
	}
	keys := documents[0].Keys()
	has := func(key string) bool { return slices.Contains(keys, key) }
	switch {
	case slices.ContainsFunc(foreignKeys, has):
		return foreignFormat
	case has("specversion"):
		return eventFormat
	case has("kind"):
		return intentFormat
	case slices.Equal(keys, []string{"set"}):
		return setFormat
	case has("trigger"), slices.Equal(keys, []string{"policies"}):
		return policyFormat
	}
	for field := range reflect.TypeFor[config.Config]().Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); has(key) {
			return configFormat
		}
	}
	return unknownFormat
}

// load gives a text to the parser that the agent would use for it.
func load(t *testing.T, name, text string) {
	var err error
	switch formatOf(t, name, text) {
	case intentFormat:
		_, err = handlers.Requests.ReadFile(name, []byte(text))
	case setFormat:
		_, err = handlers.Requests.ReadFile(name, []byte(text+"kind: allocate\n"))
	case policyFormat:
		_, err = policies.Load("", []string{writeTemp(t, "policies.yaml", text)})
	case configFormat:
		loadConfig(t, text)
	case eventFormat:
		loadEvent(t, text)
	case foreignFormat:
		err = yaml.Unmarshal([]byte(text), new(any))
	default:
		t.Error("this is no intent, set, policy, config or event; if it is another program's, add one of its keys to foreignKeys")
	}
	must(t, err)
}

var secretFile = regexp.MustCompile(`\w+_file: +[^\s,}]+`)

// loadConfig reads a config and its own policies, with a stand-in for each secret's file.
func loadConfig(t *testing.T, text string, environ ...string) config.Config {
	t.Helper()
	secrets := 0
	text = secretFile.ReplaceAllStringFunc(text, func(setting string) string {
		secrets++
		key, _, _ := strings.Cut(setting, " ")
		special := map[string]string{"url_file:": "https://chat.example.com/hook", "secret_file:": "whsec_c2VjcmV0"}
		return fmt.Sprintf("%s %q", key, writeTemp(t, "secret", cmp.Or(special[key], fmt.Sprintf("fits:any:secret-%d", secrets))))
	})
	cfg, err := config.Load(config.Source{File: writeTemp(t, "agent.yaml", text), Environ: environ})
	must(t, err)
	_, err = policies.Load(cfg.File, nil)
	must(t, err)
	return cfg
}

func loadEvent(t *testing.T, text string) {
	strictly := func(data []byte, into any) {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.DisallowUnknownFields()
		must(t, decoder.Decode(into))
	}
	var event api.Event
	strictly([]byte(text), &event)
	record, _ := event.Split()
	strictly(event.Data, map[string]any{
		"intent": new(api.Intent), "machine": new(api.Machine), "allocation": new(api.Allocation), "agent": new(api.Health),
	}[record])
}

func TestShippedFilesLoad(t *testing.T) {
	for _, dir := range []string{"deploy", "examples"} {
		for _, name := range find(t, dir, ".yaml", ".yml", ".json") {
			t.Run(name, func(t *testing.T) { load(t, name, read(t, name)) })
		}
	}
}

func TestExamplesInTheManualLoad(t *testing.T) {
	for _, b := range blocksIn(t, "yaml", "json") {
		t.Run(b.place, func(t *testing.T) { load(t, b.place, b.text) })
	}
}

// intentInCommand matches an intent that is sent with nats or curl, and the kind in its subject.
var intentInCommand = regexp.MustCompile(`(?:maas\.\w+\.intent\.(\w+)\S*|/v1/intents[\s\\]+-d) '(\{.*\})'`)

func TestIntentsInCommandsParse(t *testing.T) {
	found := 0
	for _, b := range blocksIn(t, "sh") {
		for _, match := range intentInCommand.FindAllStringSubmatch(b.text, -1) {
			found++
			if _, refusal := handlers.Requests.Parse(api.Kind(match[1]), []byte(match[2])); refusal != nil {
				t.Errorf("%s: %v", b.place, refusal)
			}
		}
	}
	if found == 0 {
		t.Error("no command in the manual sends an intent")
	}
}
