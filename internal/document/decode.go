package document

import (
	"cmp"
	"encoding"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-viper/mapstructure/v2"
	"go.yaml.in/yaml/v4"
)

// Decode stores the value in what into points to, matching keys to json tags
// exactly. The wanted type says how to read a scalar, so text keeps its
// spelling: on, 0012345 and 24.10 stay as they are. A single scalar may stand
// for a list of one. What is null or absent is left alone. A field of type any
// takes its value unread. Errors are of type *Error.
func (d *Document) Decode(into any) error {
	if d.Null() {
		return nil
	}
	// The library's own errors quote values, so every mistake is caught before it can see one.
	var mistake error
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{
		Result: into,
		DecodeHook: func(from, to reflect.Value) (value any, _ error) {
			if source, ours := reflect.TypeAssert[*Document](from); !ours {
				value = from.Interface()
			} else if mistake == nil && !source.Null() {
				value, mistake = source.as(to)
			}
			return value, nil
		},
	})
	if err == nil {
		err = decoder.Decode(d)
	}
	return cmp.Or(mistake, err)
}

// as gives the value in the shape that the decoder wants for target, or nil if nothing is left to do.
func (d *Document) as(target reflect.Value) (any, error) {
	t := target.Type()
	if reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return d.asScalar(t)
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Interface:
		return d, nil
	case reflect.Struct, reflect.Map:
		if !d.is(yaml.MappingNode) {
			return nil, d.mustBe("an object of keys and values")
		}
		if t.Kind() == reflect.Struct {
			return nil, d.decodeFields(target)
		}
		values := map[string]*Document{}
		for _, key := range d.Keys() {
			values[key] = d.Field(key)
		}
		return values, nil
	case reflect.Slice:
		if !d.is(yaml.SequenceNode) && (!d.is(yaml.ScalarNode) || t.Elem().Kind() != reflect.String) {
			return nil, d.mustBe("a list")
		}
		items := append([]*Document{}, d.Items()...)
		if i := slices.IndexFunc(items, (*Document).Null); i >= 0 {
			return nil, items[i].fail("is empty")
		}
		return items, nil
	}
	return d.asScalar(t)
}

// decodeFields visits only the fields that are given. The library would read the tags of all, each time.
func (d *Document) decodeFields(target reflect.Value) error {
	fields := Fields(target.Type())
	for _, key := range d.Keys() {
		field, known := fields[key]
		if !known {
			return d.Field(key).fail("unknown field; %s", Suggest(key, FieldNames(target.Type())))
		}
		if err := d.Field(key).Decode(target.FieldByIndex(field.Index).Addr().Interface()); err != nil {
			return err
		}
	}
	return nil
}

func (d *Document) asScalar(t reflect.Type) (any, error) {
	target, text := reflect.New(t).Elem(), strings.TrimSpace(d.node.Value)
	reader, readsText := reflect.TypeAssert[encoding.TextUnmarshaler](target.Addr())
	plain := d.is(yaml.ScalarNode) && d.node.Style == 0
	// YAML 1.1's words count too, as people know them from other tools.
	word := slices.Index([]string{"true", "yes", "on", "false", "no", "off"}, strings.ToLower(text))
	// A float holds every integer that we need, reads 2.0 and 1e3 too, and never reads 010 as octal.
	number, err := strconv.ParseFloat(text, 64)
	isNumber := plain && err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
	switch {
	case (readsText || t.Kind() == reflect.String) && !d.is(yaml.ScalarNode):
		return nil, d.mustBe("text")
	case readsText:
		if err := reader.UnmarshalText([]byte(d.node.Value)); err != nil {
			return nil, d.fail("%v", err)
		}
		return target.Interface(), nil
	case t.Kind() == reflect.String:
		return d.node.Value, nil
	case t.Kind() == reflect.Bool && plain && word >= 0:
		return word < 3, nil
	case t.Kind() == reflect.Bool:
		return nil, d.mustBe("true or false")
	case target.CanInt() && (!isNumber || number != math.Trunc(number)):
		return nil, d.mustBe("a whole number")
	case target.CanInt() && (math.Abs(number) >= 1<<53 || target.OverflowInt(int64(number))):
		return nil, d.fail("is too large")
	case !isNumber:
		return nil, d.mustBe("a number")
	}
	return number, nil
}

// mustBe says what sort of value was wanted and what sort was given, without quoting it.
func (d *Document) mustBe(want string) error {
	switch {
	case d.is(yaml.MappingNode):
		want += ", not an object"
	case d.is(yaml.SequenceNode):
		want += ", not a list"
	case d.node.Style != 0:
		want += ", not text in quotes"
	}
	return d.fail("must be %s", want)
}

var fieldsByType sync.Map

// Fields gives a struct's fields by JSON name, with those of the structs that it embeds. Do not change the map.
func Fields(t reflect.Type) map[string]reflect.StructField {
	if known, found := fieldsByType.Load(t); found {
		return known.(map[string]reflect.StructField)
	}
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}

// FieldNames lists the keys of Fields in the order of the struct.
func FieldNames(t reflect.Type) []string {
	fields := Fields(t)
	return slices.SortedFunc(maps.Keys(fields), func(a, b string) int { return slices.Compare(fields[a].Index, fields[b].Index) })
}
