// Package store keeps the agent's records in memory and in a key-value bucket,
// and publishes the events that each record carries.
package store

import (
	"context"
	"errors"
)

// Errors that a Backend gives for an answer, as opposed to an outage.
var (
	ErrConflict = errors.New("the record was changed by another writer")
	ErrNotFound = errors.New("no such record")
	ErrTooLarge = errors.New("the record is too large to store")
)

// Entry is one key's latest value.
type Entry struct {
	Key      string
	Value    []byte
	Revision uint64
	Deleted  bool
}

// Backend is a site's bucket and event stream. An error other than the three
// above leaves it open whether a write happened.
type Backend interface {
	// Put writes value if the key is still at revision, where 0 means absent or deleted.
	Put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error)
	// Get returns the latest committed value, never a replica's older one.
	Get(ctx context.Context, key string) (Entry, error)
	// Delete removes the key if it is still at revision, which must not be 0, and leaves nothing of its value.
	Delete(ctx context.Context, key string, revision uint64) error
	// Load calls each for the latest value of every key that starts with prefix and a dot. One that cannot be read has no value and no revision.
	Load(ctx context.Context, prefix string, each func(Entry)) error
	// Watch calls each for those values, and then for every later write and delete in order, until ctx ends or it
	// may have missed one. From when it has caught up, it gives reached the revision up to which each has seen everything.
	Watch(ctx context.Context, prefix string, each func(Entry), reached func(revision uint64)) error
	// LastRevision is that of the latest committed write under the prefix, or 0. A delete may count.
	LastRevision(ctx context.Context, prefix string) (uint64, error)
	// Publish appends an event to the stream and returns its sequence. A recent id is not appended twice.
	Publish(ctx context.Context, subject, id string, data []byte) (uint64, error)
	// LastSequence is the sequence of the newest event.
	LastSequence(ctx context.Context) (uint64, error)
}
