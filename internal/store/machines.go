package store

import (
	"context"
	"reflect"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

// UpdateMachine changes a known machine's record, and returns it as it then is, or nil if there is none.
// The events follow from what looks different; change may name one more.
func (s *Store) UpdateMachine(ctx context.Context, id string, change func(*model.MachineRecord) (event string)) (*model.MachineRecord, error) {
	return s.ObserveMachine(ctx, id, func(record *model.MachineRecord, known bool) string {
		if !known {
			return ""
		}
		return change(record)
	})
}

// ObserveMachine is UpdateMachine for a machine that may be new. Giving a new one a system id discovers it.
func (s *Store) ObserveMachine(ctx context.Context, id string, change func(record *model.MachineRecord, known bool) (event string)) (*model.MachineRecord, error) {
	unlock, err := s.Machines.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	before := s.Machines.Get(id)
	var after model.MachineRecord
	if before != nil {
		after = *before
	}
	named := change(&after, before != nil)
	after.Use = after.NextUse(s.Allocations.Get(after.Hold.Allocation))
	if after.SystemID == "" || named == "" && reflect.DeepEqual(before, &after) {
		return before, nil
	}

	after.Refresh()
	var whats []string
	switch {
	case before == nil:
		whats = append(whats, "discovered")
	case before.Status != after.Status:
		whats = append(whats, "status")
	case named == "" && !reflect.DeepEqual(before.Public(), after.Public()):
		whats = append(whats, "changed")
	}
	if named != "" {
		whats = append(whats, named)
	}
	var events []*event
	for _, what := range whats {
		after.Revision++
		after.Public().Revision, after.ChangedAt = after.Revision, time.Now().UTC()
		events = append(events, s.newEvent("machine", id, what, after.Public()))
	}
	return &after, s.Machines.save(ctx, id, &after, events...)
}

// RemoveMachine forgets a machine that MAAS no longer has.
func (s *Store) RemoveMachine(ctx context.Context, id string) error {
	unlock, err := s.Machines.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	record := s.Machines.Get(id)
	if record == nil {
		return nil
	}
	last := *record.Public()
	last.Revision++
	return s.Machines.save(ctx, id, nil, s.newEvent("machine", id, "removed", last))
}

const syncStateID = "maas"

// SyncState says how far the agent has followed MAAS. It is nil before the first look.
func (s *Store) SyncState() *model.SyncState { return s.syncState.Get(syncStateID) }

// UpdateSyncState changes the sync state.
func (s *Store) UpdateSyncState(ctx context.Context, change func(*model.SyncState)) error {
	unlock, err := s.syncState.lock(ctx, syncStateID)
	if err != nil {
		return err
	}
	defer unlock()
	var after model.SyncState
	before := s.SyncState()
	if before != nil {
		after = *before
	}
	if change(&after); reflect.DeepEqual(before, &after) {
		return nil
	}
	return s.syncState.save(ctx, syncStateID, &after)
}
