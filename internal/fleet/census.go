package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// censusShare keeps the scheduled census to one part in this many of MAAS's time.
	censusShare = 40
	// neededCensusShare does the same for what an intent needs of the whole fleet, which on a large one may be older.
	neededCensusShare = 20
	// censusDelay lets a burst of intents share one census.
	censusDelay = 250 * time.Millisecond
	// busyCensus is the least time between scheduled censuses while machines are under way.
	busyCensus = 4 * time.Minute
	// fewUnread machines are read for an intent that waits.
	fewUnread = 2 * chunkSize
	// censusCost is what MAAS 3.4 spends on a list with no hit. It stands in until a census has been timed.
	censusCost = 700 * time.Millisecond
)

// A census finds the machines that have been added, which logs nothing. It asks for all but those that are known.
// Where that cannot work it lists every machine's power control, which is MAAS's only cheap list of ids.

// Census looks for added machines, unless the last look was too recent for what it cost.
func (f *Fleet) Census(ctx context.Context) {
	if time.Since(f.census.tried.Load().start) >= busyCensus || len(f.having(underWayToken)) == 0 {
		f.censusIfDue(ctx)
	}
}

func (f *Fleet) censusIfDue(ctx context.Context) {
	last := f.census.tried.Load()
	if f.Status().Trouble != nil || !f.nearlyAllRead() || last.serves(time.Now(), censusShare) {
		return
	}
	f.yield(ctx, last.took, censusShare)
	f.warn(ctx, "the census of machines", f.censusSince(background(ctx), time.Now(), censusShare))
}

// censusFor makes sure of a census that began after an intent was accepted, and reads what it found, if that is little.
func (f *Fleet) censusFor(ctx context.Context, since time.Time) error {
	if !model.Sleep(ctx, time.Until(since.Add(censusDelay))) {
		return ctx.Err()
	}
	share := 0.0
	if !f.nearlyAllRead() {
		share = neededCensusShare
	}
	if err := f.censusSince(ctx, since, share); err != nil {
		return err
	}
	if unread := f.unreadIDs(); len(unread) <= fewUnread {
		// A machine that MAAS cannot show stays unread, and holds up only the intents that it may be meant by.
		if err := f.Read(ctx, unread...); !isServerError(err) {
			return err
		}
	}
	return nil
}

func (f *Fleet) censusSince(ctx context.Context, since time.Time, share float64) error {
	var missing []string
	err := f.census.ensure(ctx, since, share, func(ctx context.Context) (err error) {
		missing, err = f.takeCensus(ctx)
		return err
	})
	if err != nil {
		return err
	}
	f.forgetAbsent()
	notify(f.syncWake)
	return f.read(ctx, missing)
}

func (f *Fleet) nearlyAllRead() bool { return f.Status().Complete && len(f.unreadIDs()) <= fewUnread }

// takeCensus returns the known machines that it has found to be missing.
func (f *Fleet) takeCensus(ctx context.Context) (missing []string, err error) {
	if f.nearlyAllRead() && f.store.Machines.Len() > 0 {
		_, err := f.Search(ctx, f.unknownMachines())
		// MAAS may be unable to show one of them, or to show so many in time. Then their ids are needed.
		refusal, fromMAAS := errors.AsType[*maas.Error](err)
		if !fromMAAS || refusal.Status != http.StatusInternalServerError && refusal.Status != http.StatusGatewayTimeout {
			return nil, err
		}
	}
	return f.listAll(ctx)
}

// unknownMachines fits the machines that have no record. A large fleet has too many ids for a request, so its commonest
// statuses are left out. That hides nothing, since a machine starts as New and the log tells of each change of status.
func (f *Fleet) unknownMachines() maas.Filter {
	known := map[model.Status][]string{}
	for _, record := range f.store.Machines.All() {
		known[record.Status] = append(known[record.Status], record.SystemID)
	}
	filter := maas.Filter{NotIDs: append(f.unreadIDs(), known[model.StatusNew]...)}
	filter.NotIDs = filter.NotIDs[:min(len(filter.NotIDs), maas.MaxNotIDs)]
	delete(known, model.StatusNew)
	rarer := func(a, b model.Status) int { return cmp.Or(len(known[a])-len(known[b]), cmp.Compare(a, b)) }
	for _, status := range slices.SortedFunc(maps.Keys(known), rarer) {
		if len(filter.NotIDs)+len(known[status]) <= maas.MaxNotIDs {
			filter.NotIDs = append(filter.NotIDs, known[status]...)
		} else {
			filter.NotStatus = append(filter.NotStatus, status)
		}
	}
	return filter
}

// listAll notes every machine that has no record as unread, and returns the known ones that MAAS lacks.
func (f *Fleet) listAll(ctx context.Context) (missing []string, err error) {
	start, known := time.Now(), f.store.Machines.All()
	powers, err := f.maas.AllPowers(ctx)
	if err == nil {
		missing, err = f.storePowers(ctx, start, known, powers)
	}
	if err != nil {
		return nil, err
	}
	for id, power := range powers {
		if f.store.Machines.Get(id) == nil {
			withoutLogin := f.withoutLogin(ctx, power)
			f.mu.Lock()
			f.unread[id] = *withoutLogin
			f.mu.Unlock()
		}
	}
	f.powers.done.Store(&timing{start, time.Since(start)})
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
