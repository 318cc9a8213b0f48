package store

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file and migrate_records.go are the only readers of format 1.

// oldRecords gives the JSON of a record in format 1, or nil.
type oldRecords func(table, id string) json.RawMessage

// migrations run in this order, and each table is finished before the next is begun. So even
// after a crash, a function finds the records of the tables below its own still in format 1.
var migrations = []struct {
	table   string
	rewrite func(record json.RawMessage, old oldRecords) (json.RawMessage, error)
}{
	{"task", migrateTask},
	{"allocation", unchanged},
	{"machine", migrateMachine},
	{"intent", unchanged},
	{"survey", unchanged},
}

// inOldFormat reports whether an entry is yet to be migrated.
func inOldFormat(entry Entry) bool {
	var stored envelope[struct{}]
	return json.Unmarshal(entry.Value, &stored) == nil && stored.Version == 1
}

// rewriteAll puts the entries into the current format in memory, and returns those that it
// has changed, table by table. What it cannot read, it leaves for the loading to report.
func rewriteAll(entries []Entry) (tables [][]*Entry, err error) {
	old := map[string]envelope[json.RawMessage]{}
	for _, entry := range entries {
		var stored envelope[json.RawMessage]
		if json.Unmarshal(entry.Value, &stored) == nil && stored.Version == 1 {
			old[entry.Key] = stored
		}
	}
	find := func(table, id string) json.RawMessage {
		if record := old[recordKey(table, id)].Record; record != nil {
			return *record
		}
		return nil
	}
	for _, migration := range migrations {
		var changed []*Entry
		for i, entry := range entries {
			stored, isOld := old[entry.Key]
			if !isOld || !strings.HasPrefix(entry.Key, recordKey(migration.table, "")) {
				continue
			}
			if stored.Version = formatVersion; stored.Record != nil {
				record, err := migration.rewrite(*stored.Record, find)
				if err != nil {
					return nil, damaged(entry, "it cannot be migrated: %v", err)
				}
				stored.Record = &record
			}
			entries[i].Value, changed = encode(stored), append(changed, &entries[i])
		}
		tables = append(tables, changed)
	}
	return tables, nil
}

// migrate stores what rewriteAll has changed, and last of all the format. Each record
// says which format it is in, so after a crash the next leader does what is left.
func (s *Store) migrate(ctx context.Context, tables [][]*Entry) error {
	if count := len(slices.Concat(tables...)); count > 0 {
		s.options.Logger.Info("migrating the records; older releases cannot read them afterwards", "records", count, "format", formatVersion)
	}
	for _, entries := range tables {
		err := inParallel(ctx, entries, func(ctx context.Context, entry *Entry) error {
			revision, err := s.put(ctx, entry.Key, entry.Value, entry.Revision)
			if err != nil {
				return fmt.Errorf("%s: %w", entry.Key, err)
			}
			name, id := splitKey(entry.Key)
			s.tables[name].setRevision(id, revision)
			return nil
		})
		if err != nil {
			return err
		}
	}
	if err := s.migrateTombstones(ctx); err != nil {
		return err
	}
	_, err := s.put(ctx, formatKey, encode(envelope[struct{}]{Version: formatVersion, Record: &struct{}{}}), 0)
	return err
}

// migrateTombstones moves each tombstone from a key of its own to the one that it now shares.
func (s *Store) migrateTombstones(ctx context.Context) error {
	groups := map[string][]Entry{}
	err := s.backend.Load(ctx, "tomb", func(entry Entry) {
		key := tombstoneKey(strings.TrimPrefix(entry.Key, "tomb."))
		groups[key] = append(groups[key], entry)
	})
	if err != nil {
		return err
	}
	return inParallel(ctx, slices.Collect(maps.Values(groups)), func(ctx context.Context, group []Entry) error {
		for _, entry := range group {
			// One that cannot be read is moved as null, which still keeps its id from being used again.
			var record json.RawMessage
			var stored envelope[json.RawMessage]
			if json.Unmarshal(entry.Value, &stored) == nil && stored.Record != nil {
				record = *stored.Record
			}
			if err := s.addTombstone(ctx, strings.TrimPrefix(entry.Key, "tomb."), record); err != nil {
				return err
			}
			if err := s.delete(ctx, entry.Key, entry.Revision); err != nil {
				return err
			}
		}
		return nil
	})
}
