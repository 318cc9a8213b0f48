package render

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	unlimited = math.MaxInt
	maxWidth  = 999
)

var errTooLong = fmt.Errorf("the text grows past the limit of %d bytes", MaxTemplate)

// function works on text and numbers. If an argument is empty, so is the result.
type function struct {
	least, most int
	// numbers lists the places of the arguments that must be numbers.
	numbers []int
	run     func(args []argument) (any, error)
}

type argument struct {
	value
	text   string
	number int64
}

var functions = map[string]function{
	"add":     {2, 2, []int{0, 1}, add},
	"ipAdd":   {2, 2, []int{1}, ipAdd},
	"last":    {2, 2, []int{0}, last},
	"lower":   {1, 1, nil, func(args []argument) (any, error) { return strings.ToLower(args[0].text), nil }},
	"pad":     {2, 2, []int{0}, pad},
	"print":   {1, unlimited, nil, func(args []argument) (any, error) { return fmt.Sprint(printable(args)...), nil }},
	"printf":  {1, unlimited, nil, printf},
	"replace": {3, 3, nil, replaceAll},
	"slice":   {2, 3, []int{1, 2}, slice},
	"trunc":   {2, 2, []int{0}, trunc},
	"upper":   {1, 1, nil, func(args []argument) (any, error) { return strings.ToUpper(args[0].text), nil }},
}

func (f function) apply(_ string, values []value) (_ value, err error) {
	args := make([]argument, len(values))
	var source string
	for i, v := range values {
		args[i].value, source = v, cmp.Or(source, v.name)
		if slices.Contains(f.numbers, i) {
			args[i].number, err = v.number()
		} else if args[i].text, err = v.text(); len(args[i].text) > MaxTemplate {
			err = errTooLong
		}
		if err != nil {
			return value{}, err
		}
	}
	if i := slices.IndexFunc(values, func(v value) bool { return v.empty }); i >= 0 {
		return absent(reflect.TypeFor[string](), values[i].name), nil
	}
	result, err := f.run(args)
	if err != nil {
		return value{}, err
	}
	return value{Value: reflect.ValueOf(result), name: source, empty: source != "" && result == ""}, nil
}

func add(args []argument) (any, error) {
	a, b := args[0].number, args[1].number
	if sum := a + b; (sum > a) == (b > 0) {
		return sum, nil
	}
	return nil, errors.New("the sum is too large")
}

func ipAdd(args []argument) (any, error) {
	address, err := netip.ParseAddr(strings.TrimSpace(args[0].text))
	if err != nil {
		return nil, fmt.Errorf("%.60q is not an IP address", args[0].text)
	}
	bytes := address.AsSlice()
	sum := new(big.Int).SetBytes(bytes)
	if sum.Add(sum, big.NewInt(args[1].number)); sum.Sign() < 0 || sum.BitLen() > address.BitLen() {
		return nil, fmt.Errorf("%s plus %d is not an address", address, args[1].number)
	}
	address, _ = netip.AddrFromSlice(sum.FillBytes(bytes))
	return address.String(), nil
}

func pad(args []argument) (any, error) {
	width, text := args[0].number, args[1].text
	if width < 0 || width > maxWidth {
		return nil, fmt.Errorf("the width must be from 0 to %d", maxWidth)
	}
	return strings.Repeat("0", max(0, int(width)-utf8.RuneCountInString(text))) + text, nil
}

func trunc(args []argument) (any, error) { return characters(args[1].text, 0, args[0].number) }

func last(args []argument) (any, error) {
	count := int64(utf8.RuneCountInString(args[1].text))
	return characters(args[1].text, max(0, count-args[0].number), count)
}

func slice(args []argument) (any, error) {
	if len(args) == 2 {
		return characters(args[0].text, args[1].number, math.MaxInt64)
	}
	return characters(args[0].text, args[1].number, args[2].number)
}

// characters gives what the text has of the range, which may reach past its end.
func characters(text string, from, to int64) (any, error) {
	if from < 0 || to < from {
		return nil, errors.New("a length or position cannot be negative")
	}
	runes := []rune(text)
	count := int64(len(runes))
	return string(runes[min(from, count):min(to, count)]), nil
}

func replaceAll(args []argument) (any, error) {
	old, replacement, text := args[0].text, args[1].text, args[2].text
	if len(text)+strings.Count(text, old)*(len(replacement)-len(old)) > MaxTemplate {
		return nil, errTooLong
	}
	return strings.ReplaceAll(text, old, replacement), nil
}

// plainFormat takes only verbs whose width and precision are spelt out, in up to three digits.
var plainFormat = regexp.MustCompile(`^(?:[^%]|%[-+# 0]*[0-9]{0,3}(?:\.[0-9]{0,3})?[a-zA-Z%])*$`)

func printf(args []argument) (any, error) {
	format := args[0].text
	if !plainFormat.MatchString(format) {
		return nil, fmt.Errorf("%.60q must have plain verbs such as %%s or %%03d, at most %d wide", format, maxWidth)
	}
	text := fmt.Sprintf(format, printable(args[1:])...)
	inValues := slices.ContainsFunc(args, func(arg argument) bool { return strings.Contains(arg.text, "%!") })
	if strings.Contains(text, "%!") && !inValues {
		return nil, fmt.Errorf("%.60q does not fit its values", format)
	}
	return text, nil
}

func printable(args []argument) []any {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg.text
		if arg.isNumber() || arg.Kind() == reflect.Bool {
			values[i] = arg.Interface()
		}
	}
	return values
}
