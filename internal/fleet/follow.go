package fleet

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// gapGrace is how long a missing event id is looked for: ids can commit out of order.
	gapGrace = 5 * time.Second
	// cursorSaving is how often the place in the log is stored. A restart reads the rest again.
	cursorSaving = 10 * time.Second
	// pollShare is the most of MAAS's time that polls take when it is slow: one part in this many.
	pollShare = 5
	// firstEvents name the machines that are read first at a cold start.
	firstEvents = 200
)

// follower is the place in MAAS's event log.
type follower struct {
	// cursor is the id up to which every event has been dealt with or given up on.
	cursor int
	// ahead holds the ids past a gap that have been dealt with, and when.
	ahead map[int]time.Time
	// due holds the machines that events have named and that are yet to be read.
	due   map[string]struct{}
	saved time.Time
}

func (f *Fleet) follow(ctx context.Context) {
	place := &follower{ahead: map[int]time.Time{}, due: map[string]struct{}{}}
	for connected := false; ; {
		polling, spent := maas.Meter(maas.Urgent(ctx))
		var err error
		if !connected || f.Status().Trouble != nil {
			if err = f.connect(polling, place, connected); err != nil && ctx.Err() == nil {
				f.Lost(err)
			}
			connected = connected || err == nil
		}
		if err == nil {
			err = f.poll(polling, place)
			f.warn(ctx, "reading MAAS's event log", err)
		}
		pause := max(f.options.Interval, min(spent()*(pollShare-1), 30*time.Second))
		if err == nil {
			f.warn(ctx, "reading changed machines", f.readDue(maas.Urgent(ctx), place))
		}
		if !rest(ctx, pause) {
			return
		}
	}
}

// connect checks the key and finds the place in the log, at the start and after each outage.
func (f *Fleet) connect(ctx context.Context, place *follower, again bool) error {
	identity, err := f.maas.Identify(ctx)
	if err != nil {
		return err
	}
	survey, count := f.store.Survey(), 1
	if survey == nil {
		count = firstEvents
	}
	latest, err := f.maas.LatestEvents(ctx, count)
	if err != nil {
		return err
	}
	newest := 0
	for _, event := range latest {
		newest = max(newest, event.ID)
	}
	switch {
	case survey == nil:
		place.cursor = newest
		f.learnFirst(latest)
	case !again:
		place.cursor = survey.Cursor
	}
	// MAAS's ids go back when its database is restored.
	if newest < place.cursor {
		place.cursor = newest
		clear(place.ahead)
	}
	if err := f.saveCursor(ctx, place); err != nil {
		return err
	}
	f.setStatus(func(status *Status) { status.Identity, status.Trouble = identity, nil })
	nudge(f.learnWake)
	return nil
}

func (f *Fleet) poll(ctx context.Context, place *follower) error {
	for after, more := place.cursor, true; more; {
		events, err := f.maas.EventsAfter(ctx, after)
		if err != nil {
			return err
		}
		for _, event := range events {
			after = max(after, event.ID)
			if _, dealt := place.ahead[event.ID]; dealt || event.ID <= place.cursor {
				continue
			}
			if place.ahead[event.ID] = time.Now(); f.meansChange(event) {
				place.due[event.SystemID] = struct{}{}
			}
		}
		more = len(events) == maas.EventPage
	}
	for _, id := range slices.Sorted(maps.Keys(place.ahead)) {
		if id != place.cursor+1 && time.Since(place.ahead[id]) < gapGrace {
			break
		}
		place.cursor = id
		delete(place.ahead, id)
	}
	f.setStatus(func(status *Status) { status.LastPoll = time.Now() })
	return nil
}

var (
	powerEvent = regexp.MustCompile(`(?i)powered o|(failed to|cannot) power`)
	stateEvent = regexp.MustCompile(`(?i)locking|marking node|overriding`)
)

// meansChange picks the few events that are worth a read from the dozens that each boot logs.
func (f *Fleet) meansChange(event maas.Event) (change bool) {
	if event.SystemID == "" {
		return false
	}
	record := f.store.Machines.Get(event.SystemID)
	f.sighted(event.SystemID, func(seen *sighting) {
		switch {
		case record == nil:
			change = !seen.absent
		case event.To != "":
			if change = len(seen.unlogged) == 0 || seen.unlogged[0] != event.To; change {
				seen.unlogged = nil
			} else {
				seen.unlogged = seen.unlogged[1:]
			}
		case powerEvent.MatchString(event.Type):
			change = !underWay(record.Status) // Otherwise a change of status will follow.
		default:
			change = stateEvent.MatchString(event.Type)
		}
	})
	return change
}

// underWay reports whether MAAS leaves a status by itself.
func underWay(status model.Status) bool {
	return slices.Contains([]model.Status{
		model.StatusCommissioning, model.StatusTesting, model.StatusDeploying, model.StatusReleasing, model.StatusDiskErasing,
	}, status)
}

func (f *Fleet) readDue(ctx context.Context, place *follower) error {
	for chunk := range slices.Chunk(slices.Sorted(maps.Keys(place.due)), 100) {
		if err := f.read(ctx, chunk); err != nil {
			return err
		}
		for _, id := range chunk {
			delete(place.due, id)
		}
	}
	if time.Since(place.saved) < cursorSaving {
		return nil
	}
	return f.saveCursor(ctx, place)
}

func (f *Fleet) saveCursor(ctx context.Context, place *follower) error {
	if len(place.due) > 0 {
		return nil
	}
	place.saved = time.Now()
	return f.store.UpdateSurvey(ctx, func(survey *model.Survey) { survey.Cursor = place.cursor })
}
