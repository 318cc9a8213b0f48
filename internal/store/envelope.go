package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// formatVersion rises when an older release could misread a record.
	formatVersion = 2
	// formatKey holds the format of the whole bucket. Format 1 had no such key, and its releases refuse it.
	formatKey = recordPrefix + ".format"
)

// envelope is the stored form of a record. One compare-and-swap saves the record and its events.
type envelope[T any] struct {
	Version int    `json:"version"`
	Writer  string `json:"writer,omitempty"`
	// Seen is the event sequence that the writer had reached, for standbys to answer queries with.
	Seen uint64 `json:"seen,omitempty"`
	// Record is nil once it has been removed and only its last events are left.
	Record *T       `json:"record,omitempty"`
	Events []*event `json:"events,omitempty"`
	// History has the notes that are yet to be filed.
	History []model.HistoryNote `json:"history,omitempty"`
}

func decode[T any](entry Entry) (envelope[T], error) {
	var stored envelope[T]
	// A field of the wrong type does not stop the decoding, so the version is known either way.
	switch err := json.Unmarshal(entry.Value, &stored); {
	case stored.Version > formatVersion:
		return stored, fmt.Errorf("record %s: %w (format %d; this release reads up to %d)", entry.Key, ErrNewerStore, stored.Version, formatVersion)
	case len(entry.Value) == 0:
		return stored, damaged(entry, "NATS cannot read it")
	case err != nil:
		return stored, damaged(entry, "%.200s", err)
	case stored.Version != formatVersion:
		return stored, damaged(entry, "it is not in format %d", formatVersion)
	case stored.Record == nil && len(stored.Events) == 0 && len(stored.History) == 0, slices.Contains(stored.Events, nil):
		return stored, damaged(entry, "a part of it is missing")
	}
	return stored, nil
}

// encode leaves <, > and & alone, since escaping would make a record of such text six times its size.
func encode(value any) []byte {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(fmt.Sprintf("store: %T cannot be encoded: %v", value, err))
	}
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}
