package store

import (
	"context"
	"reflect"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

// UpdateAllocation changes an allocation, starting from the zero record if there is none.
// The event follows from what looks different, unless change names it.
func (s *Store) UpdateAllocation(ctx context.Context, name string, change func(*model.Allocation) (event string)) (*model.Allocation, error) {
	unlock, err := s.Allocations.lock(ctx, name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	before := s.Allocations.Get(name)
	var after model.Allocation
	if before != nil {
		after = *before
	}
	// A name that is used again goes on counting, so that subscribers take the new allocation as the newer.
	revision := after.Revision
	what := change(&after)
	after.Revision = revision
	if after.Name == "" || reflect.DeepEqual(before, &after) {
		return before, nil
	}

	switch {
	case what != "":
	case !before.Active() && after.Active():
		what = "created"
	case before.Active() && !after.Active():
		what = "released"
	case !reflect.DeepEqual(before.Public(), after.Public()):
		what = "changed"
	default:
		return &after, s.Allocations.save(ctx, name, &after)
	}
	after.Revision++
	after.ChangedAt = time.Now().UTC()
	return &after, s.Allocations.save(ctx, name, &after, s.newEvent("allocation", name, what, after.Public()))
}
