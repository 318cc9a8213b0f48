package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// freshFor spares a step from reading what the step before it has just been told.
const freshFor = 2 * time.Second

// Known returns a machine as the event log has kept it, reading it only if it has not been read since a
// restart or a write. It is for steps that wait. The record is nil if MAAS has no such machine.
func (f *Fleet) Known(ctx context.Context, id string) (*model.MachineRecord, error) {
	return f.within(ctx, id, func(at time.Time) bool { return !at.IsZero() })
}

// Fresh is Known for a step that is about to write.
func (f *Fleet) Fresh(ctx context.Context, id string) (*model.MachineRecord, error) {
	asked := time.Now()
	return f.within(ctx, id, func(at time.Time) bool { return asked.Sub(at) < freshFor })
}

func (f *Fleet) within(ctx context.Context, id string, recent func(at time.Time) bool) (*model.MachineRecord, error) {
	for {
		if recent(f.lastRead(id).at) {
			return f.store.Machines.Get(id), nil
		}
		if err := f.Read(ctx, id); err != nil {
			return nil, err
		}
	}
}

// ErrMoved is no fault: the step that meets it has only to look again.
var ErrMoved = errors.New("the machine has changed meanwhile, so it is looked at again first")

// Unmoved fails if a machine's status or owner has been seen to change since a time. It asks MAAS nothing.
func (f *Fleet) Unmoved(id string, since time.Time) error {
	if f.lastRead(id).moved.After(since) {
		return ErrMoved
	}
	return nil
}

// ReadSince reads those of the machines that this leader has not read since a time.
func (f *Fleet) ReadSince(ctx context.Context, since time.Time, ids ...string) error {
	return f.Read(ctx, slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !f.lastRead(id).at.Before(since) })...)
}

// Read reads machines from MAAS now, in one request with whatever others want meanwhile.
func (f *Fleet) Read(ctx context.Context, ids ...string) error {
	if len(ids) == 0 {
		return nil
	}
	_, err := f.batches.join(ctx, "", ids, func(ids []string) ([]string, error) { return nil, f.read(ctx, ids) })
	return err
}

// Named reads a machine now, and reports whether MAAS has it under an agent_name, which only a filter can show.
func (f *Fleet) Named(ctx context.Context, id, agentName string) (bool, error) {
	named, err := f.batches.join(ctx, agentName, []string{id}, func(ids []string) ([]string, error) {
		return f.Search(ctx, maas.Filter{IDs: ids, AgentName: agentName})
	})
	if err != nil || slices.Contains(named, id) {
		return err == nil, err
	}
	return false, f.Read(ctx, id)
}

// SearchNames is Search by hostname, in one request with whatever names others want meanwhile. It may return theirs too.
func (f *Fleet) SearchNames(ctx context.Context, hostnames []string) ([]string, error) {
	return f.batches.join(ctx, HostnameToken(""), hostnames, func(hostnames []string) ([]string, error) {
		return f.Search(ctx, maas.Filter{Hostnames: hostnames})
	})
}

// Search reads the machines that fit a filter, and returns their ids.
func (f *Fleet) Search(ctx context.Context, filter maas.Filter) ([]string, error) {
	start := f.now()
	machines, err := f.maas.Machines(ctx, filter)
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(machines))
	for i, machine := range machines {
		ids[i] = machine.SystemID
	}
	return ids, f.storeRead(ctx, start, machines)
}

func (f *Fleet) read(ctx context.Context, ids []string) error {
	if len(ids) == 1 {
		// One machine by itself is the cheaper call. Only a list is believed about a deletion.
		start := f.now()
		if machine, err := f.maas.Machine(ctx, ids[0]); err == nil {
			return f.storeRead(ctx, start, []*model.Machine{machine})
		} else if maas.IsPassing(err) {
			return err
		}
	}
	for chunk := range slices.Chunk(ids, 100) {
		found, err := f.Search(ctx, maas.Filter{IDs: chunk})
		if err != nil {
			return err
		}
		missing := model.Without(chunk, found...)
		if err := f.mayStore(ctx, slices.ContainsFunc(missing, func(id string) bool { return f.store.Machines.Get(id) != nil })); err != nil {
			return err
		}
		for _, id := range missing {
			if err := f.remove(ctx, id); err != nil {
				return err
			}
		}
	}
	return nil
}

// readSkippingBroken is read that gets around a machine which MAAS cannot show, and which fails every list that it is in.
func (f *Fleet) readSkippingBroken(ctx context.Context, ids []string) (failed []string, failure error) {
	const failuresInARow = 3
	if failure = f.read(ctx, ids); failure == nil {
		return nil, nil
	} else if len(ids) == 1 || !isServerError(failure) {
		return ids, failure
	}
	ids, failure = slices.Clone(ids), nil
	shuffle(ids)
	inARow := 0
	for i, id := range ids {
		err := f.read(ctx, []string{id})
		if err == nil {
			inARow = 0
			continue
		}
		if inARow++; inARow == failuresInARow || !isServerError(err) {
			return append(failed, ids[i:]...), err
		}
		failed, failure = append(failed, id), fmt.Errorf("machine %s: %w", id, err)
	}
	return failed, failure
}

func isServerError(err error) bool {
	refusal, fromMAAS := errors.AsType[*maas.Error](err)
	return fromMAAS && refusal.Status == http.StatusInternalServerError
}
