package request

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
)

// The limits on one intent, besides api.MaxRequestSize. Lengths are in bytes.
const (
	// MaxPublicSize bounds all but the user data, so that a record fits in one NATS message.
	MaxPublicSize = 128 << 10
	// MaxDepth is how deep lists and objects may nest.
	MaxDepth = document.MaxDepth
	// MaxCount is the most machines, by count or by members.
	MaxCount = 256
	// MaxReplacements is the highest max_replacements.
	MaxReplacements = 100
	// MaxLabels is the most labels, and MaxLabelLength the longest value of one.
	MaxLabels      = 64
	MaxLabelLength = 1024
	// MaxInterfaces and MaxDisks are for each set.
	MaxInterfaces = 256
	MaxDisks      = 256
	// MaxItems is the most in any other list or map, and MaxKeyLength the longest key of a map.
	MaxItems     = 256
	MaxKeyLength = 255
	// MaxTextLength is the longest text other than user data or a parameter.
	MaxTextLength = 4096
	// MaxParameterLength has room for a certificate.
	MaxParameterLength = 16 << 10
	// MaxDuration is the longest timeout, wait or ttl.
	MaxDuration = api.MaxDuration
)

func tooLarge(size int) *api.Error {
	return hinted(invalid("", "the intent has %d bytes, over the limit of %d KiB", size, api.MaxRequestSize>>10),
		"have cloud-init fetch large files with #include")
}

func countOutOfRange() *api.Error { return invalid("count", "must be from 1 to %d", MaxCount) }

func encodedSize(r api.Request) int {
	data, _ := json.Marshal(r) // no value of a Request fails to marshal
	return len(data)
}

func checkPublicSize(r api.Request) *api.Error {
	r.UserData, r.Members = "", slices.Clone(r.Members)
	for i := range r.Members {
		r.Members[i].UserData = ""
	}
	if size := encodedSize(r); size > MaxPublicSize {
		return hinted(invalid("", "apart from user data the intent has %d bytes, over the limit of %d KiB", size, MaxPublicSize>>10),
			"put what members share in set, or use several intents with grow")
	}
	return nil
}

// limitsOf gives the most items in a field, and the longest text.
func limitsOf(field string) (items, length int) {
	switch field {
	case "user_data":
		return 0, api.MaxRequestSize
	case "labels":
		return MaxLabels, MaxLabelLength
	case "members":
		return MaxCount, MaxTextLength
	case "interfaces":
		return MaxInterfaces, MaxTextLength
	case "disks":
		return MaxDisks, MaxTextLength
	case "parameters", "script_parameters":
		return MaxItems, MaxParameterLength
	}
	return MaxItems, MaxTextLength
}

// givenFields yields the JSON name and value of each field of a struct that is not zero.
// An embedded struct has no name.
func givenFields(v reflect.Value) func(yield func(string, reflect.Value) bool) {
	return func(yield func(string, reflect.Value) bool) {
		for i := range v.NumField() {
			if v.Field(i).IsZero() {
				continue
			}
			name, _, _ := strings.Cut(v.Type().Field(i).Tag.Get("json"), ",")
			if !yield(name, v.Field(i)) {
				return
			}
		}
	}
}

// checkLimits bounds every text, list, map and duration in v, the value of field.
func checkLimits(v reflect.Value, field string) *api.Error {
	items, length := limitsOf(field)
	if (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() > items {
		return invalid("", "has %d entries, over the limit of %d", v.Len(), items)
	}
	switch v.Kind() {
	case reflect.String:
		return checkText(v.String(), length)
	case reflect.Pointer:
		return checkLimits(v.Elem(), field)
	case reflect.Int64:
		if field == "ttl" && api.Duration(v.Int()) == api.NoTTL {
			return nil
		}
		if v.Type() == reflect.TypeFor[api.Duration]() && (v.Int() < 0 || v.Int() > int64(MaxDuration)) {
			return invalid("", "must be more than zero and at most %s", MaxDuration)
		}
	case reflect.Struct:
		for name, value := range givenFields(v) {
			if err := checkLimits(value, name); err != nil {
				return under(name, err)
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			if err := checkLimits(v.Index(i), field); err != nil {
				return under(fmt.Sprintf("[%d]", i), err)
			}
		}
	case reflect.Map:
		entries := make(map[string]string, v.Len())
		for key, value := range v.Seq2() {
			entries[key.String()] = value.String()
		}
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if err := cmp.Or(checkKey(key), checkText(entries[key], length)); err != nil {
				return under(document.JoinPath("", key), err)
			}
		}
	}
	return nil
}

func checkKey(key string) *api.Error {
	if key == "" || len(key) > MaxKeyLength || !utf8.ValidString(key) || strings.ContainsFunc(key, unicode.IsControl) {
		return invalid("", "a key must be 1 to %d bytes of printable text", MaxKeyLength)
	}
	return nil
}

func checkText(text string, longest int) *api.Error {
	switch {
	case len(text) > longest:
		return invalid("", "has %d bytes, over the limit of %d", len(text), longest)
	case !utf8.ValidString(text), strings.ContainsRune(text, 0):
		return invalid("", "must be UTF-8 text with no NUL character")
	}
	return nil
}
