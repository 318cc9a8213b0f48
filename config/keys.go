package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
)

const (
	// policiesKey is allowed in the file, and read by the policies package.
	policiesKey = "policies"
	fileSuffix  = "_file"
)

// pathKeys are the last parts of the keys whose values are paths.
var pathKeys = []string{"state_dir", "ca_cert", "creds", "nkey", "tls_cert", "tls_key"}

// limitKeys are those of a caller or receiver that narrow what it gets, so one that is left blank would widen it.
var limitKeys = []string{"kinds", "max_machines", "max_ttl", "events"}

// keyTypes gives the type of every section and setting by its dotted key, with name for a caller's or a credential's.
func keyTypes(name string) map[string]reflect.Type {
	types := map[string]reflect.Type{}
	var add func(key string, t reflect.Type)
	add = func(key string, t reflect.Type) {
		switch types[key] = t; {
		case t == reflect.TypeFor[Secret]():
			types[key+fileSuffix] = reflect.TypeFor[secretFile]()
		case t.Kind() == reflect.Map:
			add(key+"."+name, t.Elem())
		case t.Kind() == reflect.Struct:
			for part, field := range document.Fields(t) {
				add(strings.TrimPrefix(key+"."+part, "."), field.Type)
			}
		}
	}
	add("", reflect.TypeFor[Config]())
	return types
}

func isSection(t reflect.Type) bool { return t.Kind() == reflect.Struct || t.Kind() == reflect.Map }

// nameIn returns the part of a key that would be a caller's or a credential's name.
func nameIn(parts []string) string { return parts[min(1, len(parts)-1)] }

// lookup finds the type of a key, or says what is wrong with the key.
func lookup(parts []string) (reflect.Type, error) {
	types, key, last := keyTypes(nameIn(parts)), strings.Join(parts, "."), parts[len(parts)-1]
	section, _, dotted := strings.Cut(last, ".")
	switch top := types[parts[0]]; {
	case len(parts) > 1 && top != nil && top.Kind() == reflect.Map && !api.ValidName(parts[1]):
		return nil, errors.New("a name " + api.NameRule)
	case parts[0] == policiesKey:
		return nil, errors.New("policies can be given only in a file; see policy_files")
	case dotted:
		return nil, fmt.Errorf("unknown key; write the rest on a line of its own, indented under %q", document.JoinPath("", section)+":")
	case types[key] != nil && key != "":
		return types[key], nil
	}
	var siblings []string
	for _, other := range append(slices.Sorted(maps.Keys(types)), policiesKey) {
		if rest, found := strings.CutPrefix(other, strings.TrimSuffix(key, last)); found && rest != "" && !strings.Contains(rest, ".") {
			siblings = append(siblings, rest)
		}
	}
	return nil, errors.New("unknown key; " + document.Suggest(last, siblings))
}
