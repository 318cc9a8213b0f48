package fleet

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// censusShare keeps the scheduled census to one part in this many of MAAS's time.
	censusShare = 40
	// neededCensusShare does the same for intents, which on a large fleet make do with an older census.
	neededCensusShare = 20
	// censusGathering lets a burst of intents share one census.
	censusGathering = 250 * time.Millisecond
	// learnChunk machines take MAAS about two seconds, which is the longest that an intent should wait behind them.
	learnChunk = 25
	// learnShare leaves a third of MAAS's time to its other users while a new fleet is read.
	learnShare = 1.5
)

// census is one listing of every machine's power control. It is the only cheap
// way to learn which machines exist, since adding and deleting one logs nothing.
type census struct {
	start time.Time
	took  time.Duration
}

// Census looks for added and deleted machines, unless the last look was too recent for what it cost.
func (f *Fleet) Census(ctx context.Context) {
	if f.Status().Trouble == nil {
		f.warn(ctx, "the census of machines", f.censusSince(maas.Background(ctx), time.Now(), censusShare))
	}
}

// censusFor makes sure of a census that began after an intent was accepted, and reads what it found, if that is little.
func (f *Fleet) censusFor(ctx context.Context, since time.Time) error {
	if !rest(ctx, time.Until(since.Add(censusGathering))) {
		return ctx.Err()
	}
	if err := f.censusSince(ctx, since, neededCensusShare); err != nil {
		return err
	}
	if unread := f.unreadIDs(); len(unread) <= 2*learnChunk {
		return f.Read(ctx, unread...)
	}
	return nil
}

func (f *Fleet) censusSince(ctx context.Context, since time.Time, share time.Duration) error {
	done, err := takeTurn(ctx, f.censusTurn)
	if err != nil {
		return err
	}
	defer done()
	f.mu.Lock()
	last := f.lastCensus
	f.mu.Unlock()
	// A census that costs next to nothing is simply taken again.
	if allowed := last.took * share; allowed > time.Second {
		since = since.Add(-allowed)
	}
	if last.start.After(since) {
		return nil
	}

	start, known := time.Now(), f.store.Machines.All()
	metered, spent := maas.Meter(maas.Patient(ctx))
	powers, err := f.maas.AllPowers(metered)
	if err != nil {
		return err
	}
	var missing []string
	for _, record := range known {
		if _, listed := powers[record.SystemID]; !listed {
			missing = append(missing, record.SystemID)
		}
	}
	for id, power := range powers {
		if f.store.Machines.Get(id) == nil {
			storable := f.storable(ctx, power)
			f.sighted(id, func(*sighting) { f.unread[id] = *storable })
		} else if err := f.storePower(ctx, id, power); err != nil {
			return err
		}
	}
	f.mu.Lock()
	f.lastCensus = census{start, spent()}
	f.mu.Unlock()
	nudge(f.learnWake)
	if len(missing) == 0 {
		return nil
	}
	return f.read(ctx, missing)
}

func (f *Fleet) unreadIDs() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.unread, func(id string, _ model.Power) bool { return f.store.Machines.Get(id) != nil })
	return slices.Sorted(maps.Keys(f.unread))
}

// learnFirst notes the machines of the latest events, so that a cold start has
// some to offer before the census, which takes most of a minute on a large fleet.
func (f *Fleet) learnFirst(events []maas.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, event := range slices.Backward(events) {
		if event.SystemID != "" && len(f.first) < learnChunk {
			f.first = model.With(f.first, event.SystemID)
		}
	}
}

// learn reads the machines that have no record yet, a few at a time.
func (f *Fleet) learn(ctx context.Context) {
	for {
		select {
		case <-f.learnWake:
		case <-ctx.Done():
			return
		}
		if err := f.learnAll(ctx); err != nil {
			if f.warn(ctx, "learning the fleet", err); rest(ctx, 5*time.Second) {
				nudge(f.learnWake)
			}
		}
	}
}

func (f *Fleet) learnAll(ctx context.Context) error {
	f.mu.Lock()
	first := f.first
	f.first = nil
	f.mu.Unlock()
	if err := f.readGently(ctx, first, learnShare); err != nil {
		return err
	}
	if !f.Status().Complete {
		if err := f.censusSince(maas.Background(ctx), time.Time{}, 0); err != nil {
			return err
		}
	}
	if err := f.readGently(ctx, f.unreadIDs(), learnShare); err != nil {
		return err
	}
	if err := f.store.UpdateSurvey(ctx, func(survey *model.Survey) { survey.Complete = true }); err != nil {
		return err
	}
	f.setStatus(func(status *Status) { status.Complete = true })
	return nil
}

// readGently reads in small chunks behind all other work, and takes one part in share of MAAS's time.
func (f *Fleet) readGently(ctx context.Context, ids []string, share float64) error {
	for chunk := range slices.Chunk(ids, learnChunk) {
		metered, spent := maas.Meter(maas.Background(ctx))
		if err := f.read(metered, chunk); err != nil {
			return err
		}
		if !rest(ctx, time.Duration(float64(spent())*(share-1))) {
			return ctx.Err()
		}
	}
	return nil
}
