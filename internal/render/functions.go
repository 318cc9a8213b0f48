package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const maxWidth = 999

var errTooLong = fmt.Errorf("the text grows past the limit of %d bytes", MaxTemplate)

// functions are all that a template can call. A parameter of type value takes
// anything. Any other is converted, and if it is empty then so is the result.
var functions = map[string]any{
	"add": add, "default": fallback, "index": index, "ipAdd": ipAdd, "join": join, "last": last, "len": length,
	"lower": strings.ToLower, "pad": pad, "print": fmt.Sprint, "printf": printf, "replace": replaceAll,
	"slice": slice, "trunc": trunc, "upper": strings.ToUpper,

	"eq": equal, "ne": comparison(-1, 1), "lt": comparison(-1), "le": comparison(-1, 0), "gt": comparison(1), "ge": comparison(0, 1),
	"not": func(v value) bool { return !v.isTrue() },
	"and": firstThatIs(false), "or": firstThatIs(true),
}

func functionNames() string { return strings.Join(slices.Sorted(maps.Keys(functions)), ", ") }

// bind makes a function fit to be called by text/template.
func (r *renderer) bind(name string, function any) func(...any) (value, error) {
	f := reflect.ValueOf(function)
	return func(args ...any) (value, error) {
		if want, more := f.Type().NumIn(), f.Type().IsVariadic(); more && len(args) < want-1 || !more && len(args) != want {
			return value{}, fmt.Errorf("%s takes %d values, counting one that is piped in, and has %d", name, want, len(args))
		}
		result, err := apply(f, args)
		if err != nil {
			return value{}, fmt.Errorf("%s: %w", name, err)
		} else if result.data.Kind() == reflect.String {
			err = r.spend(result.data.Len(), 0)
		}
		return result, err
	}
}

// apply names the result after the first argument that came from a record.
func apply(f reflect.Value, args []any) (value, error) {
	var source, empty string
	in := make([]reflect.Value, len(args))
	for i, arg := range args {
		v, t := valueOf(arg), f.Type().In(min(i, f.Type().NumIn()-1))
		if t.Kind() == reflect.Slice {
			t = t.Elem()
		}
		converted, err := v.convert(t)
		if err != nil {
			return value{}, err
		}
		if in[i] = reflect.ValueOf(converted); t != valueType && v.empty {
			empty = cmp.Or(empty, v.name)
		}
		source = cmp.Or(source, v.name)
	}
	if empty != "" {
		return absent(stringType, empty), nil
	}
	out := f.Call(in)
	if err, failed := reflect.TypeAssert[error](out[len(out)-1]); failed {
		return value{}, err
	}
	if v, named := reflect.TypeAssert[value](out[0]); named {
		return v, nil
	}
	return value{data: out[0], name: source, empty: source != "" && out[0].Kind() == reflect.String && out[0].Len() == 0}, nil
}

func fallback(otherwise, given value) value {
	if given.empty || given.data.Kind() == reflect.String && given.data.Len() == 0 {
		return otherwise
	}
	return given
}

// firstThatIs stands in for text/template's and and or while checking, when every value must be looked at.
func firstThatIs(truth bool) func(value, ...value) value {
	return func(result value, rest ...value) value {
		for ; result.isTrue() != truth && len(rest) > 0; rest = rest[1:] {
			result = rest[0]
		}
		return result
	}
}

// comparison compares as numbers if either side is one, since every label is text.
func comparison(orders ...int) func(a, b value) (value, error) {
	return func(a, b value) (value, error) {
		if a.isNumber() || b.isNumber() {
			x, errA := a.number()
			y, errB := b.number()
			return valueOf(slices.Contains(orders, cmp.Compare(x, y))), cmp.Or(errA, errB)
		}
		x, errA := a.text()
		y, errB := b.text()
		return valueOf(slices.Contains(orders, cmp.Compare(x, y))), cmp.Or(errA, errB)
	}
}

func equal(a, b value, more ...value) (value, error) {
	same, err := comparison(0)(a, b)
	if err != nil || same.isTrue() || len(more) == 0 {
		return same, err
	}
	return equal(a, more[0], more[1:]...)
}

func length(v value) (value, error) {
	if kind := v.data.Kind(); kind != reflect.String && kind != reflect.Slice && kind != reflect.Map {
		return v, fmt.Errorf("%s has no length", v.describe())
	}
	return valueOf(v.data.Len()), nil
}

func index(whole, key value) (value, error) {
	switch kind := whole.data.Kind(); {
	case kind != reflect.Map && kind != reflect.Slice:
		return whole, fmt.Errorf("%s is not a list or a map", whole.describe())
	case key.empty:
		return absent(whole.data.Type().Elem(), key.name), nil
	case kind == reflect.Map:
		name, err := key.text()
		entry, _ := whole.field(name) // a map has every field
		return entry, err
	}
	i, err := key.number()
	name := fmt.Sprintf("%s[%d]", whole.name, i)
	if err != nil || i < 0 || i >= int64(whole.data.Len()) {
		return absent(whole.data.Type().Elem(), name), err
	}
	return read(whole.data.Index(int(i)), name), nil
}

func join(separator string, list value) (value, error) {
	items, isList := reflect.TypeAssert[[]string](list.data)
	switch {
	case !isList:
		return list, errors.New("want a separator, then a list of text")
	case len(items)*len(separator) > MaxTemplate:
		return list, errTooLong
	}
	return read(reflect.ValueOf(strings.Join(items, separator)), list.name), nil
}

func add(a, b int64) (int64, error) {
	if sum := a + b; (sum > a) == (b > 0) {
		return sum, nil
	}
	return 0, errors.New("the sum is too large")
}

func ipAdd(text string, offset int64) (string, error) {
	address, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil {
		return "", fmt.Errorf("%.60q is not an IP address", text)
	}
	bytes := address.AsSlice()
	sum := new(big.Int).SetBytes(bytes)
	if sum.Add(sum, big.NewInt(offset)); sum.Sign() < 0 || sum.BitLen() > address.BitLen() {
		return "", fmt.Errorf("%s plus %d is not an address", address, offset)
	}
	address, _ = netip.AddrFromSlice(sum.FillBytes(bytes))
	return address.String(), nil
}

func pad(width int64, text string) (string, error) {
	if width < 0 || width > maxWidth {
		return "", fmt.Errorf("the width must be from 0 to %d", maxWidth)
	}
	return strings.Repeat("0", max(0, int(width)-utf8.RuneCountInString(text))) + text, nil
}

func trunc(count int64, text string) (string, error) { return slice(text, 0, count) }

func last(count int64, text string) (string, error) {
	end := int64(utf8.RuneCountInString(text))
	return slice(text, max(0, end-count), end)
}

// slice gives what the text has of the range, which may reach past its end.
func slice(text string, from int64, to ...int64) (string, error) {
	runes := []rune(text)
	count := int64(len(runes))
	end := append(to, max(from, count))[0]
	if from < 0 || end < from || len(to) > 1 {
		return "", errors.New("want a start and an end; a length or position cannot be negative")
	}
	return string(runes[min(from, count):min(end, count)]), nil
}

func replaceAll(old, replacement, text string) (string, error) {
	if len(text)+strings.Count(text, old)*(len(replacement)-len(old)) > MaxTemplate {
		return "", errTooLong
	}
	return strings.ReplaceAll(text, old, replacement), nil
}

// plainFormat takes only verbs whose width and precision are spelt out, in up to three digits.
var plainFormat = regexp.MustCompile(`^(?:[^%]|%[-+# 0]*[0-9]{0,3}(?:\.[0-9]{0,3})?[a-zA-Z%])*$`)

func printf(format string, args ...any) (string, error) {
	if !plainFormat.MatchString(format) {
		return "", fmt.Errorf("%.60q must have plain verbs such as %%s or %%03d, at most %d wide", format, maxWidth)
	}
	text := fmt.Sprintf(format, args...)
	if strings.Contains(text, "%!") && !strings.Contains(format+fmt.Sprint(args...), "%!") {
		return "", fmt.Errorf("%.60q does not fit its values", format)
	}
	return text, nil
}
