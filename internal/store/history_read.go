package store

import (
	"context"
	"errors"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// maxNamesakes is how many of the machines that have had one name are found by it, the latest first.
const maxNamesakes = 100

// unfiled returns the notes that records still carry. A reader takes them before it reads what is filed, and so misses none.
func (s *Store) unfiled() []model.HistoryNote {
	return slices.Concat(s.Machines.unfiled(), s.Allocations.unfiled(), s.Intents.unfiled())
}

// FormerlyKnownAs lists the machines that have lost a key, by a rename or their deletion.
func (s *Store) FormerlyKnownAs(ctx context.Context, key string) (systemIDs []string, err error) {
	key = model.HistoryKey(key)
	for _, note := range s.unfiled() {
		if slices.Contains(note.FormerKeys, key) {
			systemIDs = model.With(systemIDs, note.SystemID)
		}
	}
	keys, _, err := readList[formerKey](ctx, s, groupOf(key))
	for _, former := range slices.Backward(keys) {
		if former.Key == key && len(systemIDs) < maxNamesakes {
			systemIDs = model.With(systemIDs, former.SystemID)
		}
	}
	return systemIDs, err
}

// History returns what has happened to the machines, oldest first.
func (s *Store) History(ctx context.Context, systemIDs []string) ([]api.HistoryEntry, error) {
	unfiled := s.unfiled()
	var entries []api.HistoryEntry
	for _, id := range systemIDs {
		filed, _, err := readList[api.HistoryEntry](ctx, s, historyKey(id))
		if err != nil {
			return nil, err
		}
		erasures, err := s.loadErasures(ctx, erasuresOf(id))
		if err != nil {
			return nil, err
		}
		entries = append(append(entries, filed...), erasures...)
	}
	for _, note := range unfiled {
		if slices.Contains(systemIDs, note.SystemID) {
			entries = append(entries, note.HistoryEntry)
		}
	}
	return s.tidy(entries), nil
}

// Erasures returns every machine's entries that have an erasure, oldest first.
func (s *Store) Erasures(ctx context.Context) ([]api.HistoryEntry, error) {
	unfiled := s.unfiled()
	entries, err := s.loadErasures(ctx, erasurePrefix)
	for _, note := range unfiled {
		if note.Erasure != nil {
			entries = append(entries, note.HistoryEntry)
		}
	}
	return s.tidy(entries), err
}

func (s *Store) loadErasures(ctx context.Context, prefix string) (entries []api.HistoryEntry, err error) {
	err = loadLists(ctx, s, prefix, func(_ string, list []api.HistoryEntry) { entries = append(entries, list...) })
	return entries, err
}

func loadLists[T any](ctx context.Context, s *Store, prefix string, each func(key string, list []T)) error {
	// Often there is none, and this is much cheaper than a load.
	if last, err := s.backend.LastRevision(ctx, prefix); last == 0 {
		return err
	}
	var damage error
	err := s.backend.Load(ctx, prefix, func(entry Entry) {
		stored, err := decode[[]T](entry)
		each(entry.Key, model.Deref(stored.Record))
		damage = errors.Join(damage, err)
	})
	return errors.Join(err, damage)
}
