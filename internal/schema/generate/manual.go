package generate

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"reflect"
	"regexp"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/handlers"
)

// table fills the lines between <!-- generated: NAME --> and <!-- end --> on a page of the manual.
type table struct {
	page, name, header string
	rows               []string
}

// addPages adds the pages of the manual that have generated tables.
func (g generator) addPages(files map[string][]byte) error {
	codes, err := codeRows()
	if err != nil {
		return err
	}
	for _, t := range []table{
		{"docs/configuration.md", "keys", row("Key", "Default", "Meaning"), g.keyRows("", reflect.ValueOf(config.Default()))},
		{"docs/intents.md", "kinds", row("Kind", "Fields"), kindRows()},
		{"docs/intents.md", "fields", row("Field", "Meaning"), g.fieldRows(reflect.TypeFor[api.Request]())},
		{"docs/intents.md", "errors", row("Code", "Means"), codes},
	} {
		if files[t.page] == nil {
			if files[t.page], err = os.ReadFile(t.page); err != nil {
				return err
			}
		}
		start, end := "<!-- generated: "+t.name+" -->\n", "<!-- end -->\n"
		before, rest, _ := strings.Cut(string(files[t.page]), start)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return fmt.Errorf("%s needs the lines %q and %q", t.page, start, end)
		}
		rule := strings.Repeat("|---", strings.Count(t.header, "|")-1) + "|\n"
		files[t.page] = []byte(before + start + "\n" + t.header + rule + strings.Join(t.rows, "") + "\n" + end + after)
	}
	return nil
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func code(value any) string { return fmt.Sprintf("`%v`", value) }

var subject = regexp.MustCompile(`^\S+ (is |are |means that )?`)

// meaning turns the comment "Wait is how long to queue." into "How long to queue."
func meaning(comment string) string {
	text := subject.ReplaceAllString(strings.Join(strings.Fields(comment), " "), "")
	if text == "" {
		return ""
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

func (g generator) keyRows(prefix string, section reflect.Value) (rows []string) {
	for field, value := range section.Fields() {
		key, text, initial := prefix+jsonName(field), meaning(g.describe(section.Type(), field.Name)), ""
		switch {
		case jsonName(field) == "-":
			continue
		case value.Kind() == reflect.Struct:
			rows = append(rows, g.keyRows(key+".", value)...)
			continue
		case value.Kind() == reflect.Map:
			rows = append(rows, g.keyRows(key+".NAME.", reflect.Zero(field.Type.Elem()))...)
			continue
		case field.Type == reflect.TypeFor[config.Secret]():
			text = "Secret. " + text
		case !value.IsZero():
			initial = code(value)
		}
		rows = append(rows, row(code(key), initial, text))
	}
	return rows
}

func kindRows() (rows []string) {
	for _, kind := range api.Kinds() {
		rows = append(rows, row(code(kind), code(strings.Join(handlers.Requests[kind].Fields, "`, `"))))
	}
	return rows
}

func (g generator) fieldRows(t reflect.Type) (rows []string) {
	for field := range t.Fields() {
		rows = append(rows, row(code(jsonName(field)), meaning(g.describe(t, field.Name))))
	}
	return rows
}

func codeRows() (rows []string, err error) {
	file, err := parser.ParseFile(token.NewFileSet(), "api/error.go", nil, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	for node := range ast.Preorder(file) {
		if constant, ok := node.(*ast.ValueSpec); ok {
			value := strings.Trim(constant.Values[0].(*ast.BasicLit).Value, `"`)
			rows = append(rows, row(code(value), meaning(constant.Doc.Text())))
		}
	}
	return rows, nil
}
