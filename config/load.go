package config

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/knadh/koanf/providers/confmap"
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
	l := loader{merged: koanf.New("."), settings: map[string]setting{}, environment: readEnviron(source.Environ)}
	c := Default()
	c.File = cmp.Or(source.File, l.environment[configVariable])
	c.StateDir = defaultStateDir(l.environment)

	for _, read := range []func(*layer) error{
		func(into *layer) error { return into.readFile(c.File) },
		l.readPlainVariables,
		l.readVariables,
		func(into *layer) error { return into.readFlags(source.Flags) },
	} {
		next := layer{settings: map[string]setting{}, home: l.environment["HOME"]}
		if err := read(&next); err != nil {
			return Config{}, err
		}
		if err := l.add(next); err != nil {
			return Config{}, err
		}
	}
	if err := l.readSecrets(); err != nil {
		return Config{}, err
	}
	if err := l.merged.UnmarshalWithConf("", &c, koanf.UnmarshalConf{Tag: "json"}); err != nil {
		return Config{}, err
	}
	c.MAAS.APIKey = Secret(strings.TrimSpace(string(c.MAAS.APIKey)))

	var mistakes []error
	for _, p := range check(c, func(key string) bool { _, given := l.settings[key]; return given }) {
		mistakes = append(mistakes, l.locate(p))
	}
	if mistakes != nil {
		return Config{}, errors.Join(mistakes...)
	}
	return c, nil
}

type loader struct {
	merged *koanf.Koanf
	// settings holds, for each key, the setting that won.
	settings    map[string]setting
	environment map[string]string
}

func (l *loader) add(next layer) error {
	for _, key := range slices.Sorted(maps.Keys(next.settings)) {
		if err := l.set(key, next.settings[key].value); err != nil {
			return err
		}
	}
	maps.Copy(l.settings, next.settings)
	return nil
}

func (l *loader) set(key string, value any) error {
	return l.merged.Load(confmap.Provider(map[string]any{key: value}, "."), nil)
}

// readSecrets runs last, so that a file that a later layer overrides need not exist.
func (l *loader) readSecrets() error {
	for _, key := range slices.Sorted(maps.Keys(l.settings)) {
		s := l.settings[key]
		secret, isSecret := s.value.(Secret)
		if path, inFile := s.value.(secretFile); inFile {
			var err error
			if secret, err = path.read(); err != nil {
				return mistake(s.origin, "%v", err)
			}
		} else if !isSecret {
			continue
		}
		if err := l.set(key, Secret(strings.TrimRight(string(secret), "\r\n"))); err != nil {
			return err
		}
	}
	return nil
}

// locate puts a problem at the place where its key was given.
func (l *loader) locate(p problem) error {
	if s, given := l.settings[p.key]; given {
		return s.origin.Locate(&api.Error{Message: p.cause})
	}
	return &document.Error{Field: p.key, Cause: p.cause}
}

func defaultStateDir(environment map[string]string) string {
	// systemd lists a unit's state directories with colons between them.
	if first, _, _ := strings.Cut(environment["STATE_DIRECTORY"], ":"); first != "" {
		return first
	}
	if base := environment["XDG_STATE_HOME"]; filepath.IsAbs(base) {
		return filepath.Join(base, "maas-agent")
	}
	if home := environment["HOME"]; home != "" {
		return filepath.Join(home, ".local", "state", "maas-agent")
	}
	return "/var/lib/maas-agent"
}
