package render

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// call applies a function. Those named here can take an empty value, a list or a record.
func call(name string, args []value) (value, error) {
	var apply func(name string, args []value) (value, error)
	least, most := 2, 2
	switch name {
	case "default":
		apply = fallback
	case "and", "or":
		apply, least, most = logic, 1, unlimited
	case "not":
		apply, least, most = logic, 1, 1
	case "eq":
		apply, most = compare, unlimited
	case "ne", "lt", "le", "gt", "ge":
		apply = compare
	case "len":
		apply, least, most = length, 1, 1
	case "index":
		apply = index
	case "join":
		apply = join
	default:
		f, found := functions[name]
		if !found {
			return value{}, fmt.Errorf("there is no function %q; there are add, default, index, ipAdd, join, "+
				"last, len, lower, pad, print, printf, replace, slice, trunc, upper and the comparisons", name)
		}
		apply, least, most = f.apply, f.least, f.most
	}
	if len(args) < least || len(args) > most {
		return value{}, fmt.Errorf("%s takes %d values, counting one that is piped in, and has %d", name, min(max(len(args), least), most), len(args))
	}
	result, err := apply(name, args)
	if err != nil {
		return value{}, fmt.Errorf("%s: %w", name, err)
	}
	return result, nil
}

func fallback(_ string, args []value) (value, error) {
	if given := args[1]; !given.empty && (given.Kind() != reflect.String || given.Len() > 0) {
		return given, nil
	}
	return args[0], nil
}

// settles reports whether arg decides an "and" or an "or" by itself.
func settles(name string, arg value) bool {
	return name == "and" && !arg.isTrue() || name == "or" && arg.isTrue()
}

func logic(name string, args []value) (value, error) {
	if name == "not" {
		return constant(!args[0].isTrue()), nil
	}
	if i := slices.IndexFunc(args, func(arg value) bool { return settles(name, arg) }); i >= 0 {
		return args[i], nil
	}
	return args[len(args)-1], nil
}

func compare(name string, args []value) (value, error) {
	for _, other := range args[1:] {
		order, err := orderOf(args[0], other)
		if err != nil {
			return value{}, err
		}
		if slices.Contains([][]string{{"ne", "lt", "le"}, {"eq", "le", "ge"}, {"ne", "gt", "ge"}}[order+1], name) {
			return constant(true), nil
		}
	}
	return constant(false), nil
}

// orderOf compares as numbers if either side is one.
func orderOf(a, b value) (int, error) {
	if a.isNumber() || b.isNumber() {
		x, errA := a.number()
		y, errB := b.number()
		return cmp.Compare(x, y), cmp.Or(errA, errB)
	}
	x, errA := a.text()
	y, errB := b.text()
	return cmp.Compare(x, y), cmp.Or(errA, errB)
}

func length(_ string, args []value) (value, error) {
	if kind := args[0].Kind(); kind != reflect.String && kind != reflect.Slice && kind != reflect.Map {
		return value{}, fmt.Errorf("%s has no length", args[0].describe())
	}
	return constant(args[0].Len()), nil
}

func index(_ string, args []value) (value, error) {
	whole, key := args[0], args[1]
	switch {
	case whole.Kind() != reflect.Map && whole.Kind() != reflect.Slice:
		return value{}, fmt.Errorf("%s is not a list or a map", whole.describe())
	case key.empty:
		return absent(whole.Type().Elem(), key.name), nil
	case whole.Kind() == reflect.Map:
		name, err := key.text()
		if err != nil {
			return value{}, err
		}
		return whole.field(name)
	}
	i, err := key.number()
	name := fmt.Sprintf("%s[%d]", whole.name, i)
	if err != nil || i < 0 || i >= int64(whole.Len()) {
		return absent(whole.Type().Elem(), name), err
	}
	return read(whole.Index(int(i)), name), nil
}

func join(_ string, args []value) (value, error) {
	separator, err := args[0].text()
	items, isList := args[1].Interface().([]string)
	switch {
	case err != nil:
		return value{}, err
	case !isList:
		return value{}, errors.New("want a separator, then a list of text")
	case len(items)*len(separator) > MaxTemplate:
		return value{}, errTooLong
	}
	return read(reflect.ValueOf(strings.Join(items, separator)), args[1].name), nil
}
