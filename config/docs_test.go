package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func readManual(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestManualListsEveryKeyWithItsDefault(t *testing.T) {
	manual := readManual(t)
	for dotted, typ := range keyTypes("NAME") {
		if isSection(typ) || strings.HasSuffix(dotted, fileSuffix) {
			continue
		}
		row := regexp.MustCompile("(?m)^\\|[^|]*`" + regexp.QuoteMeta(dotted) + "`[^|]*\\|([^|]*)\\|").FindStringSubmatch(manual)
		if row == nil {
			t.Errorf("%s has no row", dotted)
		} else if value := defaultOf(dotted); value != "" && strings.TrimSpace(row[1]) != "`"+value+"`" {
			t.Errorf("%s defaults to %s, not%s", dotted, value, row[1])
		}
	}
}

func defaultOf(dotted string) string {
	value := reflect.ValueOf(Default())
	for name := range strings.SplitSeq(dotted, ".") {
		value = value.FieldByNameFunc(func(field string) bool { return strings.EqualFold(field, strings.ReplaceAll(name, "_", "")) })
		if value.IsZero() {
			return ""
		}
	}
	return fmt.Sprint(value)
}

func TestManualExampleLoads(t *testing.T) {
	_, rest, _ := strings.Cut(readManual(t), "```yaml\n")
	example, _, _ := strings.Cut(rest, "```")
	dir := t.TempDir()
	for name, content := range map[string]string{"c.yaml": example, "maas.key": "a:b:c", "rack-12.password": "d", "ci.token": "e"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c, err := Load(Source{File: filepath.Join(dir, "c.yaml")})
	if err != nil || c.CheckMAAS() != nil {
		t.Error(err, c.CheckMAAS())
	}
}
