package store

import (
	"context"
	"sync"
)

// Mirror keeps the records current without writing, until ctx ends or it meets one that it cannot read.
func (s *Store) Mirror(ctx context.Context, loaded func()) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// Every record that these events tell of was stored before them, so the first load has it.
	before, err := s.backend.LastSequence(ctx)
	if err != nil {
		return err
	}
	s.sequence.Store(before)
	loaded = sync.OnceFunc(loaded)
	// The leader writes the format last, so until then a record or a tombstone may be on its way.
	migrated := false
	err = s.backend.Watch(ctx, recordPrefix, func(entry Entry) {
		seen, err := s.apply(entry, false)
		switch {
		case err != nil && inOldFormat(entry):
			stop(ErrNotMigrated)
		case err != nil:
			stop(err)
		case entry.Key == formatKey:
			migrated = true
		}
		s.sequence.Store(max(seen, s.sequence.Load()))
	}, func(revision uint64) {
		if migrated && ctx.Err() == nil {
			s.mirrored.Store(revision)
			loaded()
		}
	})
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

// LastRevision asks the bucket for the revision of the latest write of a record, by any agent.
func (s *Store) LastRevision(ctx context.Context) (uint64, error) {
	return s.backend.LastRevision(ctx, recordPrefix)
}

// HasMirrored reports whether Mirror has taken in every write up to a revision.
func (s *Store) HasMirrored(revision uint64) bool { return s.mirrored.Load() >= revision }
