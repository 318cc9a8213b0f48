package render

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// mapStrings returns a deep copy of set in which change has replaced every
// string, map keys included. It goes by reflection so that no field is missed.
func mapStrings(set api.Set, change func(string) (string, error)) (api.Set, *api.Error) {
	if err := mapValue(reflect.ValueOf(&set).Elem(), "", change); err != nil {
		return api.Set{}, err
	}
	return set, nil
}

// mapValue changes v, first giving it its own copy of whatever it points to.
func mapValue(v reflect.Value, path string, change func(string) (string, error)) *api.Error {
	if v.IsZero() {
		return nil
	}
	switch v.Kind() {
	case reflect.String:
		text, err := change(v.String())
		if err != nil {
			return invalid(path, err)
		}
		v.SetString(text)
	case reflect.Pointer:
		v.Set(copyOf(v.Elem()).Addr())
		return mapValue(v.Elem(), path, change)
	case reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			if err := mapValue(v.Index(i), fmt.Sprintf("%s[%d]", path, i), change); err != nil {
				return err
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			below := strings.Trim(path+"."+jsonName(v.Type().Field(i)), ".")
			if err := mapValue(v.Field(i), below, change); err != nil {
				return err
			}
		}
	case reflect.Map:
		return mapEntries(v, path, change)
	}
	return nil
}

func mapEntries(v reflect.Value, path string, change func(string) (string, error)) *api.Error {
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	changed := reflect.MakeMap(v.Type())
	for _, old := range keys {
		below := fmt.Sprintf("%s.%.80s", path, old.String())
		key, item := copyOf(old), copyOf(v.MapIndex(old))
		for _, part := range []reflect.Value{key, item} {
			if err := mapValue(part, below, change); err != nil {
				return err
			}
		}
		if changed.MapIndex(key).IsValid() {
			return invalid(below, fmt.Errorf("two keys come out as %.80q", key.String()))
		}
		changed.SetMapIndex(key, item)
	}
	v.Set(changed)
	return nil
}

func copyOf(v reflect.Value) reflect.Value {
	clone := reflect.New(v.Type()).Elem()
	clone.Set(v)
	return clone
}

// jsonName is empty for an embedded struct.
func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}
