package render

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/internal/document"
)

// value is what part of a template gives. An empty one keeps its type and its
// name as it passes through functions, until default replaces it or it is printed.
type value struct {
	data reflect.Value
	// name says where in the records the value came from. A constant has none.
	name  string
	empty bool
}

// emptyError names a value that was printed while empty.
type emptyError string

func (e emptyError) Error() string { return string(e) + " is empty or missing" }

var timeType, stringType, valueType = reflect.TypeFor[time.Time](), reflect.TypeFor[string](), reflect.TypeFor[value]()

// valueOf wraps what text/template passes on: a value, a constant, or the nil of an empty condition.
func valueOf(given any) value {
	switch given := given.(type) {
	case value:
		return given
	case nil:
		return absent(stringType, "a condition")
	}
	return value{data: reflect.ValueOf(given)}
}

// read wraps part of a record.
func read(v reflect.Value, name string) value {
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			return absent(v.Type().Elem(), name)
		}
		v = v.Elem()
	}
	result := value{data: v, name: name}
	switch v.Kind() {
	case reflect.String:
		result.empty = strings.TrimSpace(v.String()) == ""
	case reflect.Struct:
		result.empty = v.Type() == timeType && v.IsZero()
	}
	return result
}

func absent(t reflect.Type, name string) value {
	return value{data: reflect.Zero(t), name: name, empty: true}
}

func (v value) describe() string {
	if v.name != "" {
		return v.name
	}
	return fmt.Sprintf("%.40q", fmt.Sprint(v.data.Interface()))
}

func (v value) isTrue() bool {
	switch {
	case v.empty:
		return false
	case v.data.Kind() == reflect.Slice, v.data.Kind() == reflect.Map:
		return v.data.Len() > 0
	}
	return v.data.Kind() == reflect.Struct || !v.data.IsZero()
}

func (v value) isNumber() bool { return v.data.CanInt() || v.data.CanUint() }

func (v value) text() (string, error) {
	switch {
	case v.data.Kind() == reflect.String:
		return v.data.String(), nil
	case v.data.CanInt():
		return strconv.FormatInt(v.data.Int(), 10), nil
	case v.data.CanUint(), v.data.Kind() == reflect.Bool:
		return fmt.Sprint(v.data.Interface()), nil
	case v.data.Type() == timeType:
		return v.data.Interface().(time.Time).UTC().Format(time.RFC3339), nil
	case v.data.Kind() == reflect.Slice:
		return "", fmt.Errorf("%s is a list; use index or join", v.name)
	}
	return "", fmt.Errorf("%s is not text; name one of its fields", v.describe())
}

// number also reads text, since every label is text.
func (v value) number() (int64, error) {
	text, err := v.text()
	if err != nil || v.empty {
		return 0, err
	}
	number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is not a whole number", v.describe())
	}
	return number, nil
}

// convert gives the value as a function's parameter of type t.
func (v value) convert(t reflect.Type) (any, error) {
	switch {
	case t == valueType:
		return v, nil
	case t.Kind() == reflect.Int64:
		return v.number()
	case t != stringType && (v.isNumber() || v.data.Kind() == reflect.Bool):
		return v.data.Interface(), nil
	}
	text, err := v.text()
	if len(text) > MaxTemplate {
		return nil, errTooLong
	}
	return text, err
}

// field reads a record's field by its Go or JSON name, or a map's entry.
func (v value) field(name string) (value, error) {
	path := v.name + "." + name
	if v.data.Kind() == reflect.Map {
		if entry := v.data.MapIndex(reflect.ValueOf(name)); entry.IsValid() {
			return read(entry, path), nil
		}
		return absent(v.data.Type().Elem(), path), nil
	}
	if v.data.Kind() != reflect.Struct {
		return v, fmt.Errorf("there is no %s", path)
	}
	var hint string
	if v.name == "" {
		hint = "; a template can read .Machine, .Intent, .Allocation, .Seq, .Index and .Member"
	}
	for jsonName, field := range document.Fields(v.data.Type()) {
		if name == jsonName || name == field.Name {
			result := read(v.data.FieldByIndex(field.Index), v.name+"."+field.Name)
			result.empty = result.empty || v.empty
			return result, nil
		}
		if strings.EqualFold(field.Name, strings.ReplaceAll(name, "_", "")) {
			hint = fmt.Sprintf("; did you mean %s.%s?", v.name, field.Name)
		}
	}
	return v, fmt.Errorf("there is no %s%s", path, hint)
}
