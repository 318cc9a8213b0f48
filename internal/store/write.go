package store

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"
)

// inParallel hides the round trip to NATS when many records are written at once.
func inParallel[T any](ctx context.Context, items []T, write func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, item := range items {
		group.Go(func() error { return write(ctx, item) })
	}
	return group.Wait()
}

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
	return persist(ctx, s, key, func() (Entry, error) { return s.backend.Get(ctx, key) })
}

// put is a compare-and-swap, and with a nil value a delete. A conflict is a write of our own whose reply never came, or another leader's.
func (s *Store) put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	for s.leading.Err() == nil {
		next, err := persist(ctx, s, key, func() (uint64, error) {
			if value == nil {
				return 0, s.backend.Delete(ctx, key, revision)
			}
			return s.backend.Put(ctx, key, value, revision)
		})
		if !errors.Is(err, ErrConflict) {
			return next, err
		}
		switch entry, err := s.get(ctx, key); {
		case err != nil && !errors.Is(err, ErrNotFound):
			return 0, err
		case bytes.Equal(entry.Value, value):
			return entry.Revision, nil
		case entry.Revision == revision:
			time.Sleep(5 * time.Millisecond) // The other write still awaits a cluster's quorum.
		case s.wrote(entry):
			revision = entry.Revision
		default:
			s.supersede()
		}
	}
	return 0, ErrSuperseded
}

func (s *Store) delete(ctx context.Context, key string, revision uint64) error {
	_, err := s.put(ctx, key, nil, revision)
	return err
}

// wrote recognises a write of this leader's that was given up on, as when the client of a query or a webhook
// hung up. Its caller was told that it had failed, so it may be written over.
func (s *Store) wrote(entry Entry) bool {
	stored, err := decode[struct{}](entry)
	return err == nil && stored.Writer == s.writer
}

// overwrite sets a key that is not kept in memory, whatever it held.
func (s *Store) overwrite(ctx context.Context, key string, value []byte) error {
	for entry := (Entry{}); ; {
		_, err := persist(ctx, s, key, func() (uint64, error) { return s.backend.Put(ctx, key, value, entry.Revision) })
		if !errors.Is(err, ErrConflict) {
			return err
		}
		if entry, err = s.get(ctx, key); err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
}
