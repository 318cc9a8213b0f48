package store

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// formatVersion rises when an older release could misread a record.
const formatVersion = 1

// envelope is the stored form of a record. One compare-and-swap saves the record and its events.
type envelope[T any] struct {
	Version int    `json:"version"`
	Writer  string `json:"writer,omitempty"`
	// Seen is the event sequence that the writer had reached, for standbys to answer queries with.
	Seen uint64 `json:"seen,omitempty"`
	// Record is nil once it has been removed and only its last events are left.
	Record *T       `json:"record,omitempty"`
	Events []*event `json:"events,omitempty"`
}

func decode[T any](data []byte) (envelope[T], error) {
	var stored envelope[T]
	// A field of the wrong type does not stop the decoding, so the version is known either way.
	err := json.Unmarshal(data, &stored)
	if stored.Version > formatVersion {
		return stored, fmt.Errorf("%w (format %d; this release reads up to %d)", ErrNewerStore, stored.Version, formatVersion)
	}
	return stored, err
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
