package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// MAAS's API has no id of the installation: get_config refuses "uuid". So MAAS is recognised by the last event
// that was read from its log, which another MAAS lacks, as does this one once it is restored from a backup.

// ErrUnfamiliar is in the Trouble while MAAS, or the key's user, is not the one that the records are about.
var ErrUnfamiliar = errors.New("the agent has stopped work, and changed nothing")

// sampleSize machines are compared with MAAS when its log cannot tell.
const sampleSize = 10

// OwnUser reports whether a MAAS user is the agent's, or was before a deliberate move.
func (f *Fleet) OwnUser(name string) bool {
	stored := f.store.SyncState()
	return name != "" && stored != nil && (name == stored.User || slices.Contains(stored.FormerUsers, name))
}

// formerUsers returns the user that the records are moving from, if any. It fails unless the config names that one.
func (f *Fleet) formerUsers(user string) ([]string, error) {
	var recorded []string
	if stored := f.store.SyncState(); stored != nil && stored.User != "" {
		recorded = []string{stored.User}
	} else {
		for _, record := range f.store.Machines.All() {
			if holding(record) {
				recorded = model.With(recorded, record.Owner)
			}
		}
	}
	switch {
	case len(recorded) == 0 || slices.Contains(recorded, user):
		return nil, nil
	case slices.Contains(recorded, f.options.PreviousUser):
		return []string{f.options.PreviousUser}, nil
	}
	return nil, fmt.Errorf("the API key belongs to the MAAS user %s, but this site works as %s: %w; "+
		"give a key of %[2]s, or set maas.previous_user to %[2]s to move to the new user", user, recorded[0], ErrUnfamiliar)
}

// holding reports whether MAAS should have a machine allocated to the agent.
func holding(record *model.MachineRecord) bool {
	return record != nil && record.Hold.Owned() && !record.Hold.Releasing() && record.Owner != "" && record.Marked
}

// refOf leaves out the hour and the wording, which an upgrade of MAAS can change.
func refOf(event maas.Event) model.EventRef {
	return model.EventRef{ID: event.ID, SystemID: event.SystemID, Second: event.Created[max(len(event.Created)-2, 0):]}
}

func (f *Fleet) lastEvent() model.EventRef {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.last
}

func (f *Fleet) setLastEvent(ref model.EventRef) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last, f.recognised = ref, time.Now()
}

func (f *Fleet) setRecognised() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recognised = time.Now()
}

func (f *Fleet) recognisedWithin(length time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.last.ID == 0 || time.Since(f.recognised) < length
}

// mayStore says whether a read may be stored. One that would lose a hold or a record cannot wait for the next poll to tell,
// nor can the first after polls that have not told.
func (f *Fleet) mayStore(ctx context.Context, loses bool) error {
	if trouble := f.Status().Trouble; trouble != nil || !loses && f.recognisedWithin(2*f.options.Interval) {
		return trouble
	}
	return f.recognise(ctx)
}

// recognise checks that MAAS is the one that the records are about, and stops all work if it is not.
func (f *Fleet) recognise(ctx context.Context) error {
	difference, err := f.difference(ctx)
	if err != nil || difference == "" {
		return err
	}
	err = fmt.Errorf("this is another MAAS than before, or one restored from a backup, since %s: %w; "+
		"put maas.url right, or set maas.generation to %d to go on with this MAAS", difference, ErrUnfamiliar, f.store.SyncState().Generation+1)
	f.Lost(err)
	return err
}

func (f *Fleet) difference(ctx context.Context) (string, error) {
	last := f.lastEvent()
	if last.ID > 0 {
		event, found, err := f.maas.Event(ctx, last.ID)
		switch {
		case err != nil:
			return "", err
		case found && refOf(event) == last:
			f.setRecognised()
			return "", nil
		case found:
			return fmt.Sprintf("its event %d is not the one that the agent read", last.ID), nil
		}
	}
	// Deleting a machine takes its events out of the log, so a missing event proves nothing by itself.
	latest, err := f.maas.LatestEvents(ctx, 1)
	if err != nil {
		return "", err
	}
	newest := newestOf(latest)
	if f.Status().Trouble != nil || !f.lastRead(last.SystemID).absent {
		if difference, err := f.compareMachines(ctx, last, newest.ID); err != nil || difference != "" {
			return difference, err
		}
	}
	f.setLastEvent(newest)
	return "", nil
}

func newestOf(events []maas.Event) model.EventRef {
	if len(events) == 0 {
		return model.EventRef{}
	}
	return refOf(events[len(events)-1])
}

// compareMachines judges by some of the recorded machines, and stores nothing of what it reads.
func (f *Fleet) compareMachines(ctx context.Context, last model.EventRef, newest int) (string, error) {
	held, others := f.sample()
	ids := model.Without(slices.Concat(held, others, []string{last.SystemID}), "")
	if len(ids) == 0 {
		return "", nil
	}
	machines, err := f.maas.Machines(ctx, maas.Filter{IDs: ids})
	if isServerError(err) {
		return "", nil // Only a MAAS that has one of them can fail to show it.
	} else if err != nil {
		return "", err
	}
	var marked, unmarked int
	lastExists := false
	for _, machine := range machines {
		lastExists = lastExists || machine.SystemID == last.SystemID
		switch {
		case !slices.Contains(held, machine.SystemID):
		case f.marked(machine):
			marked++
		default:
			unmarked++
		}
	}
	stored, connecting := f.store.SyncState(), f.Status().Trouble != nil
	reached := max(last.ID, stored.Cursor)
	switch {
	// A fleet of one may just have been deleted.
	case len(machines) == 0 && (len(held)+len(others) > 1 || len(held) > 0 && connecting):
		return fmt.Sprintf("it has none of the recorded machines that were looked for, such as %s", ids[0]), nil //nolint:nilerr // Trouble only says that this is a new connection.
	// Releasing a machine would have made the log longer.
	case newest < reached && (lastExists || unmarked > 0):
		return fmt.Sprintf("its event log ends at %d, where the agent had read up to %d", newest, reached), nil
	case stored.User == "" && len(held) > 0 && marked == 0:
		return fmt.Sprintf("it has none of the held machines allocated to this site, such as %s", held[0]), nil
	}
	return "", nil
}

// sample picks held machines and others, so that deleting one allocation's machines does not empty it.
func (f *Fleet) sample() (held, others []string) {
	for _, record := range f.store.Machines.All() {
		if holding(record) {
			held = append(held, record.SystemID)
		} else if !record.IsPlaceholder() {
			others = append(others, record.SystemID)
		}
	}
	shuffle(held)
	shuffle(others)
	return held[:min(len(held), sampleSize)], others[:min(len(others), sampleSize/2)]
}
