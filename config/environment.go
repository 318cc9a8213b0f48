package config

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/internal/document"
)

const (
	variablePrefix = "MAAS_AGENT_"
	configVariable = variablePrefix + "CONFIG"
)

// sharedVariables gives the keys of the variables that other MAAS and NATS tools read too.
var sharedVariables = map[string]string{
	"MAAS_API_URL":      "maas.url",
	"MAAS_API_KEY":      "maas.api_key",
	"MAAS_API_KEY_FILE": "maas.api_key_file",
	"MAAS_API_CACERT":   "maas.ca_cert",
	"NATS_URL":          "nats.url",
	"NATS_CREDS":        "nats.creds",
}

// serviceVariable matches NAME=VALUE as Kubernetes sets it in every pod for a
// Service called maas-agent or maas-agent-SOMETHING.
var serviceVariable = regexp.MustCompile(
	`^MAAS_AGENT_(PORT=|([A-Z0-9]+_)*(SERVICE_HOST=|SERVICE_PORT[_=]|PORT_\d+_(TCP|UDP|SCTP)[_=]|PORT=(tcp|udp|sctp)://))`)

// environment holds variables by name.
type environment map[string]string

// readEnviron leaves out empty variables, which is how Compose passes one that is not set.
func readEnviron(environ []string) environment {
	variables := environment{}
	for _, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); value == "" || serviceVariable.MatchString(entry) {
			delete(variables, name)
		} else {
			variables[name] = value
		}
	}
	return variables
}

func (e environment) entries() (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(e)) {
		entries = append(entries, name+"="+e[name])
	}
	return entries
}

func variableFor(key string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "__"))
}

func (l *loader) sharedVariable(variable, text string) (string, any) {
	if key, shared := sharedVariables[variable]; shared {
		return l.fromText(strings.Split(key, "."), variable, text)
	}
	return "", nil
}

func (l *loader) ownVariable(variable, text string) (string, any) {
	if variable == configVariable {
		return "", nil
	}
	parts := strings.Split(strings.ToLower(strings.TrimPrefix(variable, variablePrefix)), "__")
	if len(parts) == 3 {
		same := slices.DeleteFunc(l.settings.MapKeys(parts[0]), func(name string) bool { return fold(name) != fold(parts[1]) })
		if len(same) > 1 {
			return l.refuse(document.Scalar(variable, text), "could mean %s or %s; give it in the file", same[0], same[1])
		} else if len(same) == 1 {
			parts[1] = same[0]
		}
	}
	if types, key := keyTypes(nameIn(parts)), strings.Join(parts, "."); types[key] == nil && key != policiesKey {
		maps.DeleteFunc(types, func(_ string, t reflect.Type) bool { return isSection(t) })
		if nearest := document.Nearest(key, append(slices.Sorted(maps.Keys(types)), "config")); nearest != "" {
			return l.refuse(document.Scalar(variable, text), "unknown variable; did you mean %s?", variableFor(nearest))
		}
	}
	return l.fromText(parts, variable, text)
}

// fold spells a name as a variable can.
func fold(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "_") }
