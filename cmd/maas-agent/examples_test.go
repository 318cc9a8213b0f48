package main

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/policies"
)

const examplesDir = "../../examples"

// loadExample reads one file of a copy of examples/ as the program would. It gives nil for a file that is no input.
func loadExample(t *testing.T, dir, name string) any {
	path := filepath.Join(dir, name)
	switch {
	case name == "agent.yaml", name == "policies.yaml":
		cfg, err := config.Load(config.Source{File: filepath.Join(dir, "agent.yaml")})
		must(t, err)
		must(t, cfg.CheckMAAS())
		list, err := policies.Check(cfg.File, cfg.PolicyFiles, slices.Collect(maps.Keys(cfg.Callers)))
		must(t, err)
		if list.Len() == 0 {
			t.Error("no policy was loaded")
		}
		return []any{cfg.MAAS, cfg.Credentials, cfg.Callers, list.Len()}
	case filepath.Ext(name) == ".yaml":
		data, err := os.ReadFile(path)
		must(t, err)
		requests, err := handlers.Requests.ReadFile(name, data)
		must(t, err)
		return requests
	case filepath.Ext(name) == ".csv":
		return invoke(t.Context(), "", "import", path).expect(t, exitOK).stdout
	}
	return nil
}

func TestExamplesLoadHoweverTheyAreSaved(t *testing.T) {
	readme, err := os.ReadFile(filepath.Join(examplesDir, "README.md"))
	must(t, err)
	windows, want := t.TempDir(), map[string]any{}
	must(t, fs.WalkDir(os.DirFS(examplesDir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == "state":
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(windows, name), 0o700)
		}
		if want[name] = loadExample(t, examplesDir, name); want[name] != nil && !strings.Contains(string(readme), name) {
			t.Errorf("README.md does not mention %s", name)
		}
		data, err := os.ReadFile(filepath.Join(examplesDir, name))
		must(t, err)
		saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(string(data), "\n", "\r\n"))
		must(t, err)
		return os.WriteFile(filepath.Join(windows, name), []byte(saved), 0o600)
	}))
	for name := range want {
		if diff := cmp.Diff(want[name], loadExample(t, windows, name)); diff != "" {
			t.Errorf("%s, saved as UTF-16 with CRLF: %s", name, diff)
		}
	}
}
