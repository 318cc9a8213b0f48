package project

import (
	"go/parser"
	"go/token"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
)

const (
	module       = "github.com/maas-agent/maas-agent/"
	architecture = "docs/architecture.md"
)

// importsByPackage reads every file but tests, whatever its build tags.
func importsByPackage(t *testing.T) map[string][]string {
	imports := map[string][]string{}
	for _, name := range find(t, ".", ".go") {
		if strings.HasSuffix(name, "_test.go") || strings.HasPrefix(name, "test/") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.ImportsOnly)
		must(t, err)
		paths := imports[path.Dir(name)]
		for _, spec := range file.Imports {
			paths = append(paths, strings.Trim(spec.Path.Value, `"`))
		}
		slices.Sort(paths)
		imports[path.Dir(name)] = slices.Compact(paths)
	}
	return imports
}

// importsCell spells a package's imports as the table does.
func importsCell(paths []string) string {
	var names []string
	for _, imported := range paths {
		if inner, ours := strings.CutPrefix(imported, module); ours && !slices.Contains([]string{"api", "config", "internal/model"}, inner) {
			names = append(names, "`"+path.Base(inner)+"`")
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

var packageRow = regexp.MustCompile("^\\| `([^`]+)` \\|([^|]*)\\|([^|]*)\\|$")

func TestImportsAreAsTheArchitectureSays(t *testing.T) {
	imports, inSection := importsByPackage(t), false
	for i, line := range strings.Split(read(t, architecture), "\n") {
		if strings.HasPrefix(line, "## ") {
			inSection = line == "## Packages"
		}
		row := packageRow.FindStringSubmatch(line)
		if !inSection || row == nil {
			continue
		}
		name, job, listed := row[1], row[2], strings.TrimSpace(row[3])
		if paths, exists := imports[name]; !exists {
			t.Errorf("%s:%d: delete this row, since %s is no package or has a row already", architecture, i+1, name)
		} else if actual := importsCell(paths); actual != listed {
			t.Errorf("%s:%d: %s imports other packages than its row says. Mend the code, or make the row:\n| `%[3]s` |%s| %s |",
				architecture, i+1, name, job, actual)
		}
		delete(imports, name)
	}
	for _, name := range slices.Sorted(maps.Keys(imports)) {
		t.Errorf("%s: add this row under Packages:\n| `%s` | ITS JOB | %s |", architecture, name, importsCell(imports[name]))
	}
}

// The table lets any package import api, config and model, and says nothing of other modules.
func TestBoundariesThatTheTableCannotShow(t *testing.T) {
	for name, paths := range importsByPackage(t) {
		for _, imported := range paths {
			if (name == "api" || name == "internal/simulator") && strings.HasPrefix(imported, module) {
				t.Errorf("%s must stand alone, but imports %s", name, imported)
			}
			if name != "internal/maas" && strings.Contains(imported, "/gomaas") {
				t.Errorf("%s imports %s; reach MAAS through internal/maas, which keeps the request budget", name, imported)
			}
		}
	}
}

func TestOnlyOwnershipReleasesErasesOrPowersDown(t *testing.T) {
	call, found := regexp.MustCompile(`(?i:maas|client)\.(Release|PowerOff|Abort|DeleteVMHost)\b`), 0
	for _, name := range find(t, ".", ".go") {
		switch calls := call.FindAllString(read(t, name), -1); {
		case path.Dir(name) == "internal/ownership":
			found += len(calls)
		case calls != nil && !strings.HasSuffix(name, "_test.go"):
			t.Errorf("%s has %s; go through internal/ownership, which refuses to wipe on an inference", name, calls[0])
		}
	}
	if found < 4 {
		t.Errorf("internal/ownership has only %d of the calls, so this test looks for the wrong thing", found)
	}
}

func TestEveryKindIsDeclared(t *testing.T) {
	if declared := slices.Sorted(maps.Keys(handlers.Kinds)); !slices.Equal(declared, slices.Sorted(slices.Values(api.Kinds()))) {
		t.Errorf("handlers declares %v, and api lists %v", declared, api.Kinds())
	}
}
