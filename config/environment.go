package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/internal/document"
)

const (
	variablePrefix = "MAAS_AGENT_"
	configVariable = variablePrefix + "CONFIG"
)

// plainVariables are those that other MAAS and NATS tools read, and the secret one's file, by key.
var plainVariables = map[string]string{
	"maas.url":          "MAAS_API_URL",
	"maas.api_key_file": "MAAS_API_KEY_FILE",
	"maas.api_key":      "MAAS_API_KEY",
	"maas.ca_cert":      "MAAS_API_CACERT",
	"nats.url":          "NATS_URL",
	"nats.creds":        "NATS_CREDS",
}

// serviceVariable matches NAME=VALUE as Kubernetes sets it in every pod for a
// Service called maas-agent or maas-agent-SOMETHING.
var serviceVariable = regexp.MustCompile(
	`^MAAS_AGENT_(PORT=|([A-Z0-9]+_)*(SERVICE_HOST=|SERVICE_PORT[_=]|PORT_\d+_(TCP|UDP|SCTP)[_=]|PORT=(tcp|udp|sctp)://))`)

// readEnviron leaves out empty variables, which is how Compose passes one that is not set.
func readEnviron(environ []string) map[string]string {
	environment := map[string]string{}
	for _, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); value == "" || serviceVariable.MatchString(entry) {
			delete(environment, name)
		} else {
			environment[name] = value
		}
	}
	return environment
}

func variableFor(dotted string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(dotted, ".", "__"))
}

func (l *loader) readPlainVariables(into *layer) error {
	for _, dotted := range slices.Sorted(maps.Keys(plainVariables)) {
		variable := plainVariables[dotted]
		if value, given := l.environment[variable]; given {
			if err := l.readVariable(into, variable, strings.Split(dotted, "."), value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) readVariables(into *layer) error {
	for _, variable := range slices.Sorted(maps.Keys(l.environment)) {
		rest, ours := strings.CutPrefix(variable, variablePrefix)
		if !ours || variable == configVariable {
			continue
		}
		if err := l.readVariable(into, variable, strings.Split(strings.ToLower(rest), "__"), l.environment[variable]); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) readVariable(into *layer, variable string, names []string, value string) error {
	chosen := "name"
	if len(names) == 3 {
		chosen = names[1]
		same := slices.DeleteFunc(l.merged.MapKeys(names[0]), func(name string) bool { return fold(name) != fold(chosen) })
		if len(same) > 1 {
			return &document.Error{File: variable, Cause: fmt.Sprintf("could mean %s or %s; give it in the file", same[0], same[1])}
		} else if len(same) == 1 {
			names[1] = same[0]
		}
	}
	k, err := lookup(names)
	if err == nil {
		return into.putText(k, variable, value)
	}
	cause := err.Error()
	known := append(root().settingKeys(chosen), "config")
	if nearest := document.Nearest(strings.Join(names, "."), known); nearest != "" && strings.HasPrefix(cause, "unknown") {
		cause = "unknown variable; did you mean " + variableFor(nearest) + "?"
	}
	return &document.Error{File: variable, Cause: cause}
}

// fold spells a name as a variable can.
func fold(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "_") }
