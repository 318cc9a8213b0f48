package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/request"
)

const (
	// policiesKey is allowed in the file, and read by the policies package.
	policiesKey = "policies"
	fileSuffix  = "_file"
)

// key is a place in Config: a section or a single setting.
type key struct {
	path string
	typ  reflect.Type
	// inFile says that the key was written KEY_file.
	inFile bool
}

func root() key { return key{typ: reflect.TypeFor[Config]()} }

func (k key) isSection() bool { return k.typ.Kind() == reflect.Struct || k.isNamed() }

// isNamed reports whether the section's keys are names that the operator chooses.
func (k key) isNamed() bool { return k.typ.Kind() == reflect.Map }

func (k key) isPath() bool {
	name := k.path[strings.LastIndex(k.path, ".")+1:]
	return slices.Contains([]string{"state_dir", "ca_cert", "creds", "nkey", "tls_cert", "tls_key"}, name)
}

// children returns the keys of a section that is a struct, with their names.
func (k key) children() (names []string, keys []key) {
	for field := range k.typ.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" {
			continue
		}
		child := key{path: document.JoinPath(k.path, name), typ: field.Type}
		names, keys = append(names, name), append(keys, child)
		if field.Type == reflect.TypeFor[Secret]() {
			child.inFile = true
			names, keys = append(names, name+fileSuffix), append(keys, child)
		}
	}
	return names, keys
}

func (k key) child(name string) (key, error) {
	switch {
	case k.isNamed() && request.ValidName(name):
		return key{path: k.path + "." + name, typ: k.typ.Elem()}, nil
	case k.isNamed():
		return key{}, errors.New("a name " + request.NameRule)
	case !k.isSection():
		return key{}, fmt.Errorf("unknown key; %s has no keys of its own", k.path)
	case k.path == "" && name == policiesKey:
		return key{}, errors.New("policies can be given only in a file; see policy_files")
	}
	names, keys := k.children()
	if i := slices.Index(names, name); i >= 0 {
		return keys[i], nil
	}
	if k.path == "" {
		names = append(names, policiesKey)
	}
	if section, _, dotted := strings.Cut(name, "."); dotted && slices.Contains(names, section) {
		return key{}, fmt.Errorf("unknown key; write the rest on a line of its own, indented under %q", section+":")
	}
	return key{}, errors.New("unknown key; " + document.Suggest(name, names))
}

// lookup finds the single setting that a variable or flag names.
func lookup(names []string) (key, error) {
	k := root()
	for _, name := range names {
		var err error
		if k, err = k.child(name); err != nil {
			return key{}, err
		}
	}
	if k.isSection() {
		return key{}, fmt.Errorf("%s is a section; give one of its keys", k.path)
	}
	return k, nil
}

// settingKeys lists the dotted key of every setting below k, with name for the operator's own.
func (k key) settingKeys(name string) []string {
	switch {
	case k.isNamed():
		return key{path: k.path + "." + name, typ: k.typ.Elem()}.settingKeys(name)
	case k.inFile:
		return []string{k.path + fileSuffix}
	case !k.isSection():
		return []string{k.path}
	}
	var all []string
	_, children := k.children()
	for _, child := range children {
		all = append(all, child.settingKeys(name)...)
	}
	return all
}
