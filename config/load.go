package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/go-viper/mapstructure/v2"
	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/providers/env/v2"
	"github.com/knadh/koanf/v2"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
)

// Source is where settings come from. Each field overrides those before it.
type Source struct {
	// File is a YAML file. If it is empty, MAAS_AGENT_CONFIG may name one.
	File string
	// Environ is the environment, as os.Environ returns it.
	Environ []string
	// Flags holds the flags that were given, by dotted key, such as nats.url.
	Flags map[string]string
}

// Load lays the source over Default and checks the result. An error names the
// file and line, the variable or the flag. MAAS need not be set; see CheckMAAS.
func Load(source Source) (Config, error) {
	variables := readEnviron(source.Environ)
	c := Default()
	c.File, c.StateDir = cmp.Or(source.File, variables[configVariable]), defaultStateDir(variables)

	l := loader{settings: koanf.New("."), origins: map[string]*document.Document{}, given: map[string]bool{}, home: variables["HOME"]}
	l.load(confmap.Provider(l.file(c.File), ""))
	l.load(env.Provider(".", env.Opt{EnvironFunc: variables.entries, TransformFunc: l.sharedVariable}))
	l.load(env.Provider(".", env.Opt{EnvironFunc: variables.entries, TransformFunc: l.ownVariable, Prefix: variablePrefix}))
	l.load(confmap.Provider(l.flags(source.Flags), "."))
	if l.err != nil {
		return Config{}, l.err
	}
	err := l.settings.UnmarshalWithConf("", &c, koanf.UnmarshalConf{Tag: "json", DecoderConfig: &mapstructure.DecoderConfig{DecodeHook: readSecret}})
	if failed, ok := errors.AsType[*mapstructure.DecodeError](err); ok {
		// The decoder writes callers.ci.token as callers[ci].token.
		return Config{}, l.locate(problem{strings.NewReplacer("[", ".", "]", "").Replace(failed.Name()), failed.Unwrap().Error()})
	}
	c.MAAS.APIKey = Secret(strings.TrimSpace(string(c.MAAS.APIKey)))

	for _, p := range check(c, l.settings.Exists) {
		err = errors.Join(err, l.locate(p))
	}
	if err != nil {
		return Config{}, err
	}
	return c, nil
}

// loader gives koanf typed values, and remembers where each was given, which koanf does not.
type loader struct {
	settings *koanf.Koanf
	origins  map[string]*document.Document
	home     string
	// given and dir are the keys of the source being read, and what its paths are relative to.
	given map[string]bool
	dir   string
	// err is the first mistake. koanf's providers take functions that cannot return one.
	err error
}

func (l *loader) load(provider koanf.Provider) {
	err := l.settings.Load(provider, nil)
	l.err, l.given, l.dir = cmp.Or(l.err, err), map[string]bool{}, ""
}

// refuse notes a mistake, and returns the empty key, which koanf skips.
func (l *loader) refuse(origin *document.Document, format string, args ...any) (string, any) {
	l.err = cmp.Or(l.err, origin.Locate(&api.Error{Message: fmt.Sprintf(format, args...)}))
	return "", nil
}

// locate puts a problem at the place where its key was given.
func (l *loader) locate(p problem) error {
	if origin := l.origins[p.key]; origin != nil {
		return origin.Locate(&api.Error{Message: p.cause})
	}
	return &document.Error{Field: p.key, Cause: p.cause}
}

func (l *loader) file(path string) map[string]any {
	var documents []*document.Document
	if path != "" {
		documents, l.err = document.ReadFile(path)
	}
	if len(documents) == 0 {
		return nil
	}
	if len(documents) > 1 {
		l.refuse(documents[1], "a config file must be one YAML document, and not a list")
	}
	l.dir = filepath.Dir(path)
	return l.section(nil, documents[0])
}

func (l *loader) section(parents []string, section *document.Document) map[string]any {
	if !section.Null() && section.Keys() == nil {
		l.refuse(section, "must be an object of keys and values")
	}
	values := map[string]any{}
	for _, name := range section.Keys() {
		if l.err != nil || parents == nil && name == policiesKey {
			continue
		}
		parts, d := append(slices.Clip(parents), name), section.Field(name)
		switch t, err := lookup(parts); {
		case err != nil:
			l.refuse(d, "%v", err)
		case isSection(t):
			l.origins[strings.Join(parts, ".")], values[name] = d, l.section(parts, d)
		case d.Null() && len(parts) == 3 && slices.Contains(limitKeys, name):
			l.refuse(d, "is empty; give it a value, or leave it out if that is what you mean")
		case !d.Null():
			if key, value := l.setting(parts, t, d); key != "" {
				values[strings.TrimSuffix(name, fileSuffix)] = value
			}
		}
	}
	return values
}

func (l *loader) flags(flags map[string]string) map[string]any {
	values := map[string]any{}
	for _, flag := range slices.Sorted(maps.Keys(flags)) {
		origin := "flag --" + strings.NewReplacer(".", "-", "_", "-").Replace(flag)
		if key, value := l.fromText(strings.Split(flag, "."), origin, flags[flag]); key != "" {
			values[key] = value
		}
	}
	return values
}

// fromText reads a variable or a flag, where a list has commas between its items.
func (l *loader) fromText(parts []string, origin, text string) (string, any) {
	d := document.Scalar(origin, text)
	t, err := lookup(parts)
	switch {
	case err != nil:
		return l.refuse(d, "%v", err)
	case isSection(t):
		return l.refuse(d, "%s is a section; give one of its keys", strings.Join(parts, "."))
	case t.Kind() == reflect.Slice:
		d = document.List(origin, strings.FieldsFunc(text, func(r rune) bool { return r == ',' }))
	}
	return l.setting(parts, t, d)
}

// setting returns one value and its key. A secret and its file have the same key, so that the later source wins.
func (l *loader) setting(parts []string, t reflect.Type, d *document.Document) (string, any) {
	target := reflect.New(t)
	l.err = cmp.Or(l.err, d.Decode(target.Interface()))
	key, value := strings.TrimSuffix(strings.Join(parts, "."), fileSuffix), target.Elem().Interface()
	switch typed := value.(type) {
	case secretFile:
		if typed == "" {
			return "", nil
		}
		value = secretFile(l.resolve(string(typed)))
	case string:
		if value = strings.TrimSpace(typed); slices.Contains(pathKeys, parts[len(parts)-1]) {
			value = l.resolve(typed)
		}
	case []string:
		for i := range typed {
			typed[i] = l.resolve(typed[i])
		}
	}
	if l.given[key] {
		return l.refuse(d, "%s is given twice; give either the value or a file", key)
	}
	l.origins[key], l.given[key] = d, true
	return key, value
}

// resolve makes a path absolute.
func (l *loader) resolve(path string) string {
	path = strings.TrimSpace(path)
	if rest, found := strings.CutPrefix(path, "~/"); found && l.home != "" {
		return filepath.Join(l.home, rest)
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	absolute, _ := filepath.Abs(filepath.Join(l.dir, path))
	return cmp.Or(absolute, filepath.Join(l.dir, path))
}

func defaultStateDir(variables environment) string {
	// systemd lists a unit's state directories with colons between them.
	if first, _, _ := strings.Cut(variables["STATE_DIRECTORY"], ":"); first != "" {
		return first
	}
	if base := variables["XDG_STATE_HOME"]; filepath.IsAbs(base) {
		return filepath.Join(base, "maas-agent")
	}
	if home := variables["HOME"]; home != "" {
		return filepath.Join(home, ".local", "state", "maas-agent")
	}
	return "/var/lib/maas-agent"
}
