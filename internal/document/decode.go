package document

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Decode stores the value in what into points to, matching keys to json tags
// exactly. The wanted type says how to read a scalar, so text keeps its
// spelling: on, 0012345 and 24.10 stay as they are. A single scalar may stand
// for a list of one. What is null or absent is left alone. A field of type
// *Document takes its value unread. Errors are of type *Error.
func (d *Document) Decode(into any) error {
	if d == nil {
		return nil
	}
	if err := d.decode(reflect.ValueOf(into).Elem()); err != nil {
		return err
	}
	return nil
}

func (d *Document) fail(format string, args ...any) *Error {
	return &Error{File: d.file, Line: d.node.line, Field: d.path, Cause: fmt.Sprintf(format, args...)}
}

func (d *Document) decode(target reflect.Value) *Error {
	switch {
	case d.node.kind == nullKind:
		return nil
	case target.Type() == reflect.TypeFor[*Document]():
		target.Set(reflect.ValueOf(d))
		return nil
	case target.Kind() == reflect.Pointer:
		if target.IsNil() {
			target.Set(reflect.New(target.Type().Elem()))
		}
		return d.decode(target.Elem())
	}
	if reader, ok := reflect.TypeAssert[encoding.TextUnmarshaler](target.Addr()); ok {
		if !d.node.scalar() {
			return d.fail("must be text, not %s", d.node.describe())
		}
		if err := reader.UnmarshalText([]byte(d.node.text)); err != nil {
			return d.fail("%v", err)
		}
		return nil
	}
	switch target.Kind() {
	case reflect.Struct, reflect.Map:
		return d.decodeObject(target)
	case reflect.Slice:
		return d.decodeList(target)
	default:
		return d.decodeScalar(target)
	}
}

func (d *Document) decodeObject(target reflect.Value) *Error {
	if d.node.kind != objectKind {
		return d.fail("must be an object of keys and values, not %s", d.node.describe())
	}
	if target.Kind() == reflect.Map && target.IsNil() {
		target.Set(reflect.MakeMap(target.Type()))
	}
	for i, key := range d.node.keys {
		child := Document{file: d.file, path: JoinPath(d.path, key), node: d.node.items[i]}
		if target.Kind() == reflect.Map {
			value := reflect.New(target.Type().Elem()).Elem()
			if err := child.decode(value); err != nil {
				return err
			}
			target.SetMapIndex(reflect.ValueOf(key).Convert(target.Type().Key()), value)
			continue
		}
		fields := fieldsOf(target.Type())
		at := slices.Index(fields.names, key)
		if at < 0 {
			return child.fail("unknown field; %s", Suggest(key, fields.names))
		}
		if err := child.decode(target.FieldByIndex(fields.indexes[at])); err != nil {
			return err
		}
	}
	return nil
}

func (d *Document) decodeList(target reflect.Value) *Error {
	if d.node.kind != listKind && (!d.node.scalar() || target.Type().Elem().Kind() != reflect.String) {
		return d.fail("must be a list, not %s", d.node.describe())
	}
	items := d.Items()
	// Growing item by item keeps a long list of nonsense from costing memory.
	target.Set(reflect.MakeSlice(target.Type(), 0, 0))
	for i, item := range items {
		if item.Null() {
			return item.fail("is empty")
		}
		target.Grow(1)
		target.SetLen(i + 1)
		if err := item.decode(target.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (d *Document) decodeScalar(target reflect.Value) *Error {
	text := strings.TrimSpace(d.node.text)
	want, ok := "", false
	switch {
	case target.Kind() == reflect.String:
		want, ok = "text", true
		target.SetString(d.node.text)
	case target.Kind() == reflect.Bool:
		// YAML 1.1's words count too, as people know them from other tools.
		at := slices.Index([]string{"true", "yes", "on", "false", "no", "off"}, strings.ToLower(text))
		want, ok = "true or false", at >= 0
		target.SetBool(ok && at < 3)
	case target.CanInt():
		// A float holds every integer that we need, and reads 2.0 and 1e3 too.
		number, err := strconv.ParseFloat(text, 64)
		want, ok = "a whole number", err == nil && number == math.Trunc(number)
		if ok && (math.Abs(number) >= 1<<53 || target.OverflowInt(int64(number))) {
			return d.fail("is too large")
		}
		target.SetInt(int64(number))
	case target.CanFloat():
		number, err := strconv.ParseFloat(text, 64)
		want, ok = "a number", err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
		target.SetFloat(number)
	default:
		return d.fail("cannot be read as %s", target.Type())
	}
	switch {
	case !d.node.scalar(), d.node.kind == quotedKind && target.Kind() != reflect.String:
		return d.fail("must be %s, not %s", want, d.node.describe())
	case !ok:
		return d.fail("must be %s", want)
	}
	return nil
}

// structFields are a struct's JSON names, with those of the structs that it embeds.
type structFields struct {
	names   []string
	indexes [][]int
}

// fieldCache remembers what fieldsOf has worked out for each type.
var fieldCache sync.Map

func fieldsOf(t reflect.Type) *structFields {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(*structFields)
	}
	fields := new(structFields)
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" && name != "-" && field.IsExported() {
			fields.names, fields.indexes = append(fields.names, name), append(fields.indexes, field.Index)
		}
	}
	fieldCache.Store(t, fields)
	return fields
}
