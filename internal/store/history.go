package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// A record carries its history notes as it does its events, so one write saves a change and the word of it.
// Compaction files them under these keys, which are not kept in memory. Filing a note again changes nothing.
const (
	historyPrefix = "history"
	// Each erasure has a key of its own, which nothing trims or deletes.
	erasurePrefix = "erasures"
	// Former keys share formerKeyGroups keys, since NATS keeps every key in memory.
	formerKeyPrefix = "names"
	formerKeyGroups = 1024

	maxCarriedNotes = 16
	// maxListBytes bounds one machine's history, and one group of former keys.
	maxListBytes = 256 << 10
)

// formerKey is a name that a machine has had.
type formerKey struct {
	Key      string    `json:"key"`
	SystemID string    `json:"system_id"`
	At       time.Time `json:"at"`
	// Last says that the machine had it when it was retired or deleted. Those are the last to go for room.
	Last bool `json:"last,omitempty"`
}

func historyKey(systemID string) string { return historyPrefix + "." + systemID }

func erasuresOf(systemID string) string { return erasurePrefix + "." + systemID }

func formerKeyGroup(number uint64) string {
	return fmt.Sprintf("%s.%d", formerKeyPrefix, number%formerKeyGroups)
}

func groupOf(key string) string {
	sum := sha256.Sum256([]byte(key))
	return formerKeyGroup(binary.BigEndian.Uint64(sum[:]))
}

func (s *Store) expired(at time.Time) bool {
	return s.options.KeepHistory > 0 && time.Since(at) > s.options.KeepHistory
}

func lastNote(notes []model.HistoryNote) (id string) {
	if len(notes) == 0 {
		return ""
	}
	return notes[len(notes)-1].ID
}

// file stores notes where queries look for them.
func (s *Store) file(ctx context.Context, notes []model.HistoryNote) error {
	for _, note := range notes {
		if note.Span != nil {
			if err := s.fileSpan(ctx, *note.Span); err != nil {
				return err
			}
			continue
		}
		for _, key := range note.FormerKeys {
			if err := s.addFormerKey(ctx, formerKey{key, note.SystemID, note.At, note.What != api.HistoryRenamed}); err != nil {
				return err
			}
		}
		key := historyKey(note.SystemID)
		if note.Erasure != nil {
			key = erasuresOf(note.SystemID) + "." + note.ID
		}
		if err := s.addEntries(ctx, key, note.HistoryEntry); err != nil {
			return err
		}
	}
	return nil
}

// addEntries also drops those that are too old.
func (s *Store) addEntries(ctx context.Context, key string, added ...api.HistoryEntry) error {
	return changeList(ctx, s, key, func(entries []api.HistoryEntry) []api.HistoryEntry { return s.tidy(append(entries, added...)) })
}

// tidy puts entries in order, without repeats or those that are too old.
func (s *Store) tidy(entries []api.HistoryEntry) []api.HistoryEntry {
	seen := map[string]bool{}
	entries = slices.DeleteFunc(entries, func(entry api.HistoryEntry) bool {
		repeat := seen[entry.ID]
		seen[entry.ID] = true
		return repeat || entry.Erasure == nil && s.expired(entry.At)
	})
	slices.SortStableFunc(entries, func(a, b api.HistoryEntry) int { return a.At.Compare(b.At) })
	return entries
}

func (s *Store) addFormerKey(ctx context.Context, added formerKey) error {
	return changeList(ctx, s, groupOf(added.Key), func(keys []formerKey) []formerKey {
		if at := slices.IndexFunc(keys, func(k formerKey) bool { return k.Key == added.Key && k.SystemID == added.SystemID }); at >= 0 {
			added.Last = added.Last || keys[at].Last
			keys = slices.Delete(keys, at, at+1)
		}
		at := len(keys)
		for !added.Last && at > 0 && keys[at-1].Last {
			at--
		}
		return slices.Insert(keys, at, added)
	})
}

// SweepHistory drops what is too old from one group of former keys, and the histories of the deleted machines
// among them. Called each minute, it comes round within a day.
func (s *Store) SweepHistory(ctx context.Context) error {
	group := formerKeyGroup(uint64(time.Now().Unix() / 60)) //nolint:gosec // The clock is past 1970.
	keys, _, err := readList[formerKey](ctx, s, group)
	if err != nil {
		return err
	}
	var old []formerKey
	for _, key := range keys {
		if !s.expired(key.At) {
			continue
		}
		if err := s.addEntries(ctx, historyKey(key.SystemID)); err != nil {
			return err
		}
		if erased, err := s.backend.LastRevision(ctx, erasuresOf(key.SystemID)); err != nil {
			return err
		} else if erased == 0 {
			old = append(old, key)
		}
	}
	if len(old) == 0 {
		return nil
	}
	return changeList(ctx, s, group, func(keys []formerKey) []formerKey {
		return slices.DeleteFunc(keys, func(key formerKey) bool { return slices.Contains(old, key) })
	})
}

func readList[T any](ctx context.Context, s *Store, key string) ([]T, Entry, error) {
	entry, err := s.get(ctx, key)
	if errors.Is(err, ErrNotFound) {
		return nil, Entry{}, nil
	} else if err != nil {
		return nil, entry, err
	}
	stored, err := decode[[]T](entry)
	return model.Deref(stored.Record), entry, err
}

// changeList rewrites a stored list, and drops items from its start until it fits. An empty one is deleted.
// A conflict only has it read again, since the same change may be made twice.
func changeList[T any](ctx context.Context, s *Store, key string, change func([]T) []T) error {
	for room := maxListBytes; ; {
		list, entry, err := readList[T](ctx, s, key)
		if errors.As(err, new(*DamageError)) {
			s.options.Logger.Error("a part of the machines' history is damaged, and starts again", "error", err)
			list = nil
		} else if err != nil {
			return err
		}
		list = change(list)
		value := encode(envelope[[]T]{Version: formatVersion, Record: &list})
		if over := len(value) - room; over > 0 {
			for ; over > 0 && len(list) > 1; list = list[1:] {
				over -= len(encode(list[0])) + 1
			}
			value = encode(envelope[[]T]{Version: formatVersion, Record: &list})
		}
		if len(list) == 0 && entry.Revision == 0 || bytes.Equal(value, entry.Value) {
			return nil
		}
		_, err = persist(ctx, s, key, func() (uint64, error) {
			if len(list) == 0 {
				return 0, s.backend.Delete(ctx, key, entry.Revision)
			}
			return s.backend.Put(ctx, key, value, entry.Revision)
		})
		if errors.Is(err, ErrTooLarge) && len(list) > 1 {
			room = len(value) / 2
		} else if !errors.Is(err, ErrConflict) {
			return err
		}
	}
}
