// Package query answers list queries from the records in memory, on a leader or a standby.
package query

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	defaultLimit = 100
	maxLimit     = 1000
	// maxPageSize keeps a page well within one NATS message.
	maxPageSize = 512 << 10
)

// View reads a store.
type View struct{ Store *store.Store }

// Complete reports whether the whole fleet has been read once.
func (v View) Complete() bool {
	state := v.Store.SyncState()
	return state != nil && state.Complete
}

// check refuses a filter that the list does not have, which would otherwise seem to match everything.
func check(query api.Query, list string, filters ...string) error {
	if query.Limit < 0 || query.Limit > maxLimit {
		return &api.Error{Code: api.CodeInvalid, Field: "limit", Message: "limit must be from 1 to 1000"}
	}
	if _, err := query.Since.Time(time.Now()); err != nil {
		return err
	}
	filters = append(filters, "since")
	for field, value := range reflect.ValueOf(query).Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		empty := value.IsZero() || (value.Kind() == reflect.Map || value.Kind() == reflect.Slice) && value.Len() == 0
		if !empty && name != "limit" && name != "next" && !slices.Contains(filters, name) {
			return &api.Error{Code: api.CodeInvalid, Field: name, Message: name + " is not a filter of " + list, Hint: "they are: " + strings.Join(filters, ", ")}
		}
	}
	return nil
}

// oneOf refuses a value that nothing can have, which would otherwise seem to match nothing today.
func oneOf[T ~string](field string, value T, known []T) error {
	if value == "" || slices.Contains(known, value) {
		return nil
	}
	words := make([]string, len(known))
	for i, word := range known {
		words[i] = string(word)
	}
	return &api.Error{Code: api.CodeInvalid, Field: field, Message: fmt.Sprintf("%.64q is not a %s", value, field), Hint: "they are: " + strings.Join(words, ", ")}
}

// page takes the sequence before it reads a record, so the events after it miss nothing.
// It shows only the records that pass mayFit, since that is the costly part.
func page[R, T any](v View, query api.Query, records func() []*R, mayFit func(*R) bool, show func(*R) (item T, key string, fits bool)) api.Page[T] {
	result := api.Page[T]{Items: []T{}, Sequence: v.Store.Sequence(), Complete: v.Complete()}
	limit := cmp.Or(query.Limit, defaultLimit)
	var size counter
	measure, last := json.NewEncoder(&size), ""
	for _, record := range records() {
		if !mayFit(record) {
			continue
		}
		item, key, fits := show(record)
		if !fits {
			continue
		}
		if measure.Encode(item) != nil || len(result.Items) == limit || size > maxPageSize && len(result.Items) > 0 {
			result.Next = last
			break
		}
		result.Items, last = append(result.Items, item), key
	}
	return result
}

type counter int

func (c *counter) Write(data []byte) (int, error) {
	*c += counter(len(data))
	return len(data), nil
}

func is[T ~string](filter string, value T) bool { return filter == "" || filter == string(value) }

// since matches a record by any of its times, for a query that has passed check.
func since(query api.Query) func(times ...time.Time) bool {
	from, _ := query.Since.Time(time.Now())
	return func(times ...time.Time) bool {
		return slices.ContainsFunc(times, func(at time.Time) bool { return !at.Before(from) })
	}
}

func hasTags(tags, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(tag string) bool { return !slices.Contains(tags, tag) })
}

// labelledAs lists the wanted labels once, since ranging over a map for each record is slow.
func labelledAs(wanted map[string]string) func(labels map[string]string) bool {
	var pairs [][2]string
	for key, value := range wanted {
		pairs = append(pairs, [2]string{key, value})
	}
	return func(labels map[string]string) bool {
		return !slices.ContainsFunc(pairs, func(pair [2]string) bool {
			value, has := labels[pair[0]]
			return !has || value != pair[1]
		})
	}
}
