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
	// busyCensus is the least time between scheduled censuses while machines are under way.
	busyCensus = 4 * time.Minute
	// censusRow is what MAAS 3.4 spends on each machine. It stands in until a census has been timed.
	censusRow = 4 * time.Millisecond
)

// A census lists every machine's power control. It is the only cheap way to
// learn which machines exist, since adding and deleting one logs nothing.

func (f *Fleet) censuses() (tried, done listing) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.triedCensus, f.lastCensus
}

// Census looks for added and deleted machines, unless the last look was too recent for what it cost.
func (f *Fleet) Census(ctx context.Context) {
	if last, _ := f.censuses(); time.Since(last.start) >= busyCensus || len(f.having(underWayToken)) == 0 {
		f.censusIfDue(ctx)
	}
}

func (f *Fleet) censusIfDue(ctx context.Context) {
	last, _ := f.censuses()
	if status := f.Status(); status.Trouble != nil || !status.Complete || last.serves(time.Now(), censusShare) {
		return
	}
	f.activity.giveWay(ctx, last.took, censusShare)
	f.warn(ctx, "the census of machines", f.censusSince(maas.Background(ctx), time.Now(), censusShare))
}

// censusFor makes sure of a census that began after an intent was accepted, and reads what it found, if that is little.
func (f *Fleet) censusFor(ctx context.Context, since time.Time) error {
	defer f.activity.begin()()
	if !rest(ctx, time.Until(since.Add(censusGathering))) {
		return ctx.Err()
	}
	if err := f.censusSince(ctx, since, neededCensusShare); err != nil {
		return err
	}
	if unread := f.unreadIDs(); len(unread) <= 2*chunkSize {
		// A machine that MAAS cannot show stays unread, and holds up only the intents that it may be meant by.
		if err := f.Read(ctx, unread...); !isServerError(err) {
			return err
		}
	}
	return nil
}

func (f *Fleet) censusSince(ctx context.Context, since time.Time, share float64) error {
	// Asked first without the turn, so that an intent does not wait for a census that it can do without.
	if _, last := f.censuses(); last.serves(since, share) {
		return nil
	}
	done, err := takeTurn(ctx, f.censusTurn)
	if err != nil {
		return err
	}
	defer done()
	if _, last := f.censuses(); last.serves(since, share) {
		return nil
	}

	start, known := time.Now(), f.store.Machines.All()
	metered, spent := maas.Meter(maas.Patient(ctx))
	powers, err := f.maas.AllPowers(metered)
	this := listing{start, spent()}
	var missing []string
	if err == nil {
		missing, err = f.compare(ctx, known, powers)
	}
	f.mu.Lock()
	if f.triedCensus = this; err == nil {
		f.lastCensus = this
	}
	f.mu.Unlock()
	if err != nil {
		return err
	}
	f.forgetAbsent()
	nudge(f.learnWake)
	return f.read(ctx, missing)
}

// compare takes in a census, and returns those of the machines known before it that it lacks.
func (f *Fleet) compare(ctx context.Context, known []*model.MachineRecord, powers map[string]model.Power) (missing []string, err error) {
	if err := f.believe(ctx, false); err != nil {
		return nil, err
	}
	for _, before := range known {
		power, listed := powers[before.SystemID]
		if !listed {
			missing = append(missing, before.SystemID)
			continue
		}
		// Power control that has been read since the census began may be the newer.
		if record := f.store.Machines.Get(before.SystemID); record != nil && record.Power == before.Power {
			if err := f.storePower(ctx, before.SystemID, power); err != nil {
				return nil, err
			}
		}
	}
	for id, power := range powers {
		if f.store.Machines.Get(id) == nil {
			storable := f.storable(ctx, power)
			f.mu.Lock()
			f.unread[id] = *storable
			f.mu.Unlock()
		}
	}
	return missing, nil
}

func (f *Fleet) unreadIDs() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.unread, func(id string, _ model.Power) bool { return f.store.Machines.Get(id) != nil })
	if len(f.unread) == 0 {
		f.unread = map[string]model.Power{} // A map keeps its room, which at first is for the whole fleet.
	}
	return slices.Sorted(maps.Keys(f.unread))
}
