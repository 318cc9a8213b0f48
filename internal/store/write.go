package store

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// parallelWrites hides the round trip to NATS when many records are written at once.
const parallelWrites = 16

// persist calls the backend until it gives an answer.
func persist[T any](ctx context.Context, s *Store, what string, call func() (T, error)) (T, error) {
	pace := &backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, Multiplier: 2, MaxInterval: 5 * time.Second}
	warned := false
	return backoff.Retry(ctx, func() (T, error) {
		result, err := call()
		if errors.Is(err, ErrConflict) || errors.Is(err, ErrNotFound) || errors.Is(err, ErrTooLarge) {
			return result, backoff.Permanent(err)
		}
		if err != nil && !warned && ctx.Err() == nil {
			warned = true
			s.options.Logger.Warn("NATS did not answer; trying again until it does", "for", what, "error", err)
		}
		return result, err
	}, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(0))
}

func (s *Store) get(ctx context.Context, key string) (Entry, error) {
	entry, err := persist(ctx, s, key, func() (Entry, error) { return s.backend.Get(ctx, key) })
	if err == nil && entry.Deleted {
		return entry, ErrNotFound
	}
	return entry, err
}

// put is a compare-and-swap. A conflict is a write of our own whose reply never came, or the end of our term.
func (s *Store) put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	for !s.isFenced() {
		next, err := persist(ctx, s, key, func() (uint64, error) { return s.backend.Put(ctx, key, value, revision) })
		if !errors.Is(err, ErrConflict) {
			return next, err
		}
		entry, err := s.get(ctx, key)
		switch {
		case err == nil && bytes.Equal(entry.Value, value):
			return entry.Revision, nil
		case err == nil && s.wrote(entry):
			revision = entry.Revision
		case err == nil, errors.Is(err, ErrNotFound):
			s.fence()
		default:
			return 0, err
		}
	}
	return 0, ErrFenced
}

func (s *Store) delete(ctx context.Context, key string, revision uint64) error {
	for !s.isFenced() {
		_, err := persist(ctx, s, key, func() (struct{}, error) { return struct{}{}, s.backend.Delete(ctx, key, revision) })
		var entry Entry
		if errors.Is(err, ErrConflict) {
			entry, err = s.get(ctx, key)
		} else if err == nil {
			return nil
		}
		switch {
		case errors.Is(err, ErrNotFound):
			return nil
		case err != nil:
			return err
		case s.wrote(entry):
			revision = entry.Revision
		default:
			s.fence()
		}
	}
	return ErrFenced
}

// wrote recognises a write of this term that was given up on, as when the client of a query or a webhook
// hung up. Its caller was told that it had failed, so it may be written over.
func (s *Store) wrote(entry Entry) bool {
	stored, err := decode[struct{}](entry.Value)
	return err == nil && stored.Writer == s.writer
}

// overwrite sets a key that is not kept in memory, whatever it held.
func (s *Store) overwrite(ctx context.Context, key string, value []byte) error {
	write := func(revision uint64) error {
		_, err := persist(ctx, s, key, func() (uint64, error) { return s.backend.Put(ctx, key, value, revision) })
		return err
	}
	err := write(0)
	for errors.Is(err, ErrConflict) {
		var entry Entry
		if entry, err = s.get(ctx, key); err == nil {
			err = write(entry.Revision)
		} else if errors.Is(err, ErrNotFound) {
			err = write(0)
		}
	}
	return err
}
