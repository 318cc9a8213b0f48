// Package schema gives the JSON Schemas and the AsyncAPI document by name.
package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/schemas"
)

// Names lists what Get has.
func Names() []string { return []string{"intent", "policies", "config", "asyncapi"} }

// Get returns the JSON document with this name.
func Get(name string) ([]byte, error) {
	if !slices.Contains(Names(), name) {
		return nil, fmt.Errorf("no schema is named %q; the names are %s", name, strings.Join(Names(), ", "))
	}
	return schemas.Files.ReadFile(name + ".json")
}

// Intent returns the JSON Schema of a file of intents.
func Intent() ([]byte, error) { return Get("intent") }

// Policies returns the JSON Schema of a policy file.
func Policies() ([]byte, error) { return Get("policies") }

// Config returns the JSON Schema of the config file.
func Config() ([]byte, error) { return Get("config") }
