package render

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// value is what part of a template gives. An empty one keeps its type and its
// name as it passes through functions, until default replaces it or it is printed.
type value struct {
	reflect.Value
	// name says where in the records the value came from. A constant has none.
	name  string
	empty bool
}

// emptyError names a value that was printed while empty.
type emptyError string

func (e emptyError) Error() string { return string(e) + " is empty or missing" }

var timeType = reflect.TypeFor[time.Time]()

func constant(v any) value { return value{Value: reflect.ValueOf(v)} }

// read wraps part of a record.
func read(v reflect.Value, name string) value {
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			return absent(v.Type().Elem(), name)
		}
		v = v.Elem()
	}
	result := value{Value: v, name: name}
	switch v.Kind() {
	case reflect.String:
		result.empty = strings.TrimSpace(v.String()) == ""
	case reflect.Struct:
		result.empty = v.Type() == timeType && v.IsZero()
	}
	return result
}

func absent(t reflect.Type, name string) value {
	return value{Value: reflect.Zero(t), name: name, empty: true}
}

func (v value) describe() string {
	if v.name != "" {
		return v.name
	}
	return fmt.Sprintf("%.40q", fmt.Sprint(v.Interface()))
}

func (v value) isTrue() bool {
	switch {
	case v.empty:
		return false
	case v.Kind() == reflect.Slice, v.Kind() == reflect.Map:
		return v.Len() > 0
	}
	return v.Kind() == reflect.Struct || !v.IsZero()
}

func (v value) isNumber() bool { return v.CanInt() || v.CanUint() }

func (v value) text() (string, error) {
	switch {
	case v.Kind() == reflect.String:
		return v.String(), nil
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), nil
	case v.CanUint(), v.Kind() == reflect.Bool:
		return fmt.Sprint(v.Interface()), nil
	case v.Type() == timeType:
		return v.Interface().(time.Time).UTC().Format(time.RFC3339), nil
	case v.Kind() == reflect.Slice:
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

// field reads a record's field by its Go or JSON name, or a map's entry.
func (v value) field(name string) (value, error) {
	path := v.name + "." + name
	if v.Kind() == reflect.Map {
		if entry := v.MapIndex(reflect.ValueOf(name)); entry.IsValid() {
			return read(entry, path), nil
		}
		return absent(v.Type().Elem(), path), nil
	}
	fields := recordFields[v.Type()]
	if field, found := fields[name]; found {
		result := read(v.FieldByIndex(field.Index), v.name+"."+field.Name)
		result.empty = result.empty || v.empty
		return result, nil
	}
	for _, field := range fields {
		if strings.EqualFold(field.Name, strings.ReplaceAll(name, "_", "")) {
			return value{}, fmt.Errorf("there is no %s; did you mean %s.%s?", path, v.name, field.Name)
		}
	}
	if v.Type() == reflect.TypeFor[Vars]() {
		return value{}, fmt.Errorf("there is no %s; a template can read .Machine, .Intent, .Allocation, .Seq, .Index and .Member", path)
	}
	return value{}, fmt.Errorf("there is no %s", path)
}

// recordFields holds the fields of each record that Vars leads to.
var recordFields = func() map[reflect.Type]map[string]reflect.StructField {
	records := map[reflect.Type]map[string]reflect.StructField{}
	var add func(reflect.Type)
	add = func(t reflect.Type) {
		for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct || t == timeType || records[t] != nil {
			return
		}
		records[t] = map[string]reflect.StructField{}
		for _, field := range reflect.VisibleFields(t) {
			if name := jsonName(field); name != "" && name != "-" {
				records[t][field.Name], records[t][name] = field, field
				add(field.Type)
			}
		}
	}
	add(reflect.TypeFor[Vars]())
	return records
}()
