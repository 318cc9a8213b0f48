package generate

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

const module = "github.com/maas-agent/maas-agent"

type generator struct {
	// comments are keyed PACKAGE.Type and PACKAGE.Type.Field.
	comments map[string]string
}

func newGenerator() (generator, error) {
	var r jsonschema.Reflector
	for _, dir := range []string{"api", "config", "policies"} {
		if err := r.AddGoComments(module, dir, jsonschema.WithFullComment()); err != nil {
			return generator{}, err
		}
	}
	return generator{comments: r.CommentMap}, nil
}

func (g generator) definitions(r jsonschema.Reflector, values []any) jsonschema.Definitions {
	r.Anonymous, r.LookupComment = true, g.describe
	definitions := jsonschema.Definitions{}
	for _, value := range values {
		maps.Copy(definitions, r.Reflect(value).Definitions)
	}
	return definitions
}

// input describes types that people write, and is as lenient as their reader.
func (g generator) input(values ...any) jsonschema.Definitions {
	definitions := g.definitions(jsonschema.Reflector{RequiredFromJSONSchemaTags: true, Mapper: inputScalar, AdditionalFields: secretFiles}, values)
	for _, definition := range definitions {
		loosen(definition)
	}
	refine(definitions)
	return definitions
}

// output describes types that the agent writes, whose fields may grow.
func (g generator) output(values ...any) jsonschema.Definitions {
	definitions := g.definitions(jsonschema.Reflector{AllowAdditionalProperties: true, Namer: pageName, Mapper: outputType}, values)
	for _, definition := range definitions {
		for property := range definition.Properties.ValuesFromOldest() {
			if property.Type == "array" {
				typed(property, "array", "null")
			}
		}
	}
	return definitions
}

// outputType has a duration be the text that is written. It leaves an allocation's
// spec open, since Request's schema refuses the fields of later releases.
func outputType(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[api.Duration]():
		return &jsonschema.Schema{Type: "string"}
	case reflect.TypeFor[api.Request]():
		return &jsonschema.Schema{Type: "object"}
	}
	return nil
}

// pageName calls Page[Machine] MachinePage.
func pageName(t reflect.Type) string {
	if name := t.Name(); strings.HasPrefix(name, "Page[") {
		return name[strings.LastIndex(name, ".")+1:len(name)-1] + "Page"
	}
	return ""
}

func inputScalar(t reflect.Type) *jsonschema.Schema {
	if t != reflect.TypeFor[api.Duration]() {
		return nil
	}
	const number = `(\d+\.?\d*|\.\d+)`
	return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{
		{Type: "string", Pattern: `^(0|(` + number + `(d|h|m|s|ms|us|µs|ns))+)$`, Examples: []any{"90s", "25m", "7d"}},
		{Enum: []any{0, "none"}},
	}}
}

// secretFiles adds KEY_file beside each secret.
func secretFiles(t reflect.Type) []reflect.StructField {
	var fields []reflect.StructField
	for field := range t.Fields() {
		if field.Type == reflect.TypeFor[config.Secret]() {
			name := jsonName(field)
			tag := `json:"` + name + `_file" jsonschema_description:"A file that holds ` + name + `."`
			fields = append(fields, reflect.StructField{Name: field.Name + "File", Type: reflect.TypeFor[string](), Tag: reflect.StructTag(tag)})
		}
	}
	return fields
}

// loosen lets text be a number or boolean, a list of texts be one text, and a list or object be empty.
func loosen(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	switch {
	case s.Type == "string":
		typed(s, "string", "number", "boolean")
	case s.Type == "array" && s.Items.Type == "string":
		typed(s, "array", "string", "number", "null")
	case s.Type == "array", s.Type == "object":
		typed(s, s.Type, "null")
	}
	loosen(s.Items)
	loosen(s.AdditionalProperties)
	if s.Properties != nil {
		for property := range s.Properties.ValuesFromOldest() {
			loosen(property)
		}
	}
}

// typed gives s several types, which the library has no field for.
func typed(s *jsonschema.Schema, types ...string) *jsonschema.Schema {
	s.Type, s.Extras = "", map[string]any{"type": types}
	return s
}

var capitalised = regexp.MustCompile(`\b[A-Z]\w*`)

// describe returns the comment on a type or field, with JSON's names in place of Go's.
func (g generator) describe(t reflect.Type, fieldName string) string {
	typeName, _, _ := strings.Cut(t.Name(), "[")
	key := t.PkgPath() + "." + typeName
	if fieldName != "" {
		key += "." + fieldName
	}
	text := strings.Join(strings.Fields(g.comments[key]), " ")
	if t.Kind() != reflect.Struct {
		return text
	}
	if field, found := t.FieldByName(fieldName); found && text == "" {
		return g.describeType(field.Type)
	}
	if field, found := t.FieldByName(fieldName); found && strings.HasPrefix(text, fieldName+" ") {
		text = jsonName(field) + text[len(fieldName):]
	}
	return capitalised.ReplaceAllStringFunc(text, func(word string) string {
		// An acronym such as MAAS or URL is a word in its own right.
		if field, found := t.FieldByName(word); found && word != strings.ToUpper(word) && word != typeName && !field.Anonymous {
			return jsonName(field)
		}
		return word
	})
}

// describeType explains a field that has no comment by its type, if that says something about it.
func (g generator) describeType(t reflect.Type) string {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if slices.Contains([]reflect.Type{reflect.TypeFor[config.Secret](), reflect.TypeFor[api.Scalar]()}, t) {
		return ""
	}
	return g.describe(t, "")
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}
