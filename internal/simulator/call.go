package simulator

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// call is one API request on its way through MAAS. Handlers are its methods and run under the mutex.
type call struct {
	*MAAS
	method, path, op string
	query, form      url.Values
	values           url.Values // the query of a GET, otherwise the form
	args             []string   // the variable parts of the path
	user             string     // empty when anonymous
	mc               *machine   // the machine that the request is about, if it is one
	// finish, if a handler sets it, runs without the mutex and gives the real answer.
	finish func(context.Context) (any, error)
}

// get returns the last value of a parameter, as Django does.
func (c *call) get(key string) string { return last(c.values[key]) }

func (c *call) has(key string) bool { return c.values.Has(key) }
func (c *call) isAdmin() bool       { return isAdmin(c.user) }

func last(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "true", "t", "yes", "y", "on", "1":
		return true, true
	case "false", "f", "no", "n", "off", "0", "":
		return false, true
	}
	return false, false
}

func (c *call) flag(key string) bool {
	value, _ := parseBool(c.get(key))
	return value
}

func (c *call) checkFlags(keys ...string) error {
	for _, key := range keys {
		if _, ok := parseBool(c.get(key)); !ok {
			return refuse(http.StatusBadRequest, "Invalid %s: Value should be 'true' or 'false'", key)
		}
	}
	return nil
}

// words splits lists that may be repeated, or joined by commas or spaces.
func words(values ...string) []string {
	return strings.FieldsFunc(strings.Join(values, ","), func(r rune) bool { return r == ',' || r == ' ' })
}

// refusal is an error that MAAS answers as plain text.
type refusal struct {
	status     int
	text       string
	retryAfter string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) error {
	return &refusal{status: status, text: fmt.Sprintf(format, args...)}
}

func forbidden() error { return &refusal{status: http.StatusForbidden} }

func conflict(format string, args ...any) error { return refuse(http.StatusConflict, format, args...) }

func notFound(model string) error {
	return refuse(http.StatusNotFound, "No %s matches the given query.", model)
}

// fieldErrors is a failed form, which MAAS answers as JSON with status 400.
type fieldErrors map[string][]string

const (
	wholeForm     = "__all__"
	required      = "This field is required."
	unknownChoice = "Select a valid choice. That choice is not one of the available choices."
)

func invalid(field, format string, args ...any) error {
	return fieldErrors{field: {fmt.Sprintf(format, args...)}}
}

func (f fieldErrors) Error() string { return fmt.Sprint(map[string][]string(f)) }

func (f fieldErrors) add(field, format string, args ...any) {
	f[field] = append(f[field], fmt.Sprintf(format, args...))
}

func (f fieldErrors) badChoice(field, value string) {
	f.add(field, "Select a valid choice. %s is not one of the available choices.", value)
}

func (f fieldErrors) oneOf(field, value string, choices ...string) {
	if !slices.Contains(choices, value) {
		f.add(field, "%s", notOneOf(field, value, choices))
	}
}

func notOneOf(field, value string, choices []string) string {
	return fmt.Sprintf("'%s' is not a valid %s.  It should be one of: '%s'.", value, field, strings.Join(choices, "', '"))
}

func (f fieldErrors) orNil() error {
	if len(f) == 0 {
		return nil
	}
	return f
}

// plainText is a successful answer that is not JSON. A nil answer is 204.
type plainText string

func find[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}

func filter[T any](items []T, keep func(T) bool) []T {
	kept := []T{}
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func without[T comparable](items []T, gone T) []T {
	return filter(items, func(item T) bool { return item != gone })
}

// each maps a slice. The result is never nil, so that it is [] in JSON.
func each[T, U any](items []T, convert func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = convert(item)
	}
	return out
}

func copyOf[T any](items []T) []T { return append([]T{}, items...) }

func sortedKeys[M ~map[string]V, V any](m M) []string { return slices.Sorted(maps.Keys(m)) }

// orNull is for the fields that MAAS gives as null when they are empty.
func orNull[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// refersTo says whether ref is the id or the name of something, since MAAS takes either in most places.
func refersTo(ref string, id int, name string) bool {
	return ref == name || ref == strconv.Itoa(id)
}

func uri(format string, args ...any) string { return apiRoot + fmt.Sprintf(format, args...) }
