package fleet

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// resyncShare keeps the refreshing of the whole fleet to one part in this many of MAAS's time.
	resyncShare = 35
	chunkSize   = maas.ListSize
	// silence is how long the log may say nothing of a machine under way before it is asked about.
	silence = 2 * time.Minute
	// longUnderWay is when a machine under way is refreshed like any other. Until then its next status brings a read.
	longUnderWay = 15 * time.Minute
	// recentRead spares a machine the look for deleted ones.
	recentRead = 20 * time.Second
)

// CheckWaiting looks for status changes that the event log has not told of.
// It asks only for those machines that have left their status, which costs MAAS little.
func (f *Fleet) CheckWaiting(ctx context.Context) {
	if f.Status().Trouble != nil {
		return
	}
	waiting := map[model.Status][]string{}
	for _, record := range f.having(underWayToken) {
		if time.Since(f.lastRead(record.SystemID).logged) >= silence {
			waiting[record.Status] = append(waiting[record.Status], record.SystemID)
		}
	}
	for _, status := range slices.Sorted(maps.Keys(waiting)) {
		_, err := f.Search(background(ctx), maas.Filter{IDs: waiting[status], NotStatus: []model.Status{status}})
		f.warn(ctx, "checking the machines under way", err)
	}
}

// CheckDeleted reads one list of machines, since a deletion logs nothing and a census cannot see it. Those that
// have no owner come first, then the longest unread. It shares Resync's part of MAAS's time, and leaves a busy site to
// Resync: its list would go out late, for machines that intents have read meanwhile.
func (f *Fleet) CheckDeleted(ctx context.Context) {
	if status := f.Status(); status.Trouble != nil || !status.Complete || f.maas.Idle() < recentRead {
		return
	}
	done, err := lock(ctx, f.refreshing)
	if err != nil {
		return
	}
	defer done()
	var unowned, owned []string
	lastRead := map[string]time.Time{}
	for _, record := range f.store.Machines.All() {
		id := record.SystemID
		switch lastRead[id] = cmp.Or(f.lastRead(id).at, f.started); {
		case underWay(record.Status), time.Since(lastRead[id]) < recentRead:
		case record.Owner == "":
			unowned = append(unowned, id)
		default:
			owned = append(owned, id)
		}
	}
	ids := longestUnread(lastRead, unowned, owned)
	f.warn(ctx, "looking for deleted machines", f.readInBackground(ctx, ids[:min(len(ids), chunkSize)], resyncShare))
}

// Resync reads every machine again, for the changes that log nothing: held machines first,
// then the longest unread. It rests in proportion to what MAAS spends, so a large fleet takes hours.
func (f *Fleet) Resync(ctx context.Context) {
	if status := f.Status(); status.Trouble != nil || !status.Complete {
		return
	}
	f.censusIfDue(ctx)
	done, err := lock(ctx, f.refreshing)
	if err != nil {
		return
	}
	defer done()
	var held, others []string
	lastRead := map[string]time.Time{}
	for _, record := range f.store.Machines.All() {
		id := record.SystemID
		switch lastRead[id] = f.lastRead(id).at; {
		case underWay(record.Status) && time.Since(lastRead[id]) < longUnderWay:
		case record.Held():
			held = append(held, id)
		default:
			others = append(others, id)
		}
	}
	f.warn(ctx, "refreshing the fleet", f.readInBackground(ctx, longestUnread(lastRead, held, others), resyncShare))
}

// longestUnread orders each group, and joins them.
func longestUnread(lastRead map[string]time.Time, groups ...[]string) []string {
	for _, ids := range groups {
		// A restart forgets the times, and must not always begin with the same machines.
		shuffle(ids)
		slices.SortStableFunc(ids, func(a, b string) int { return lastRead[a].Compare(lastRead[b]) })
	}
	return slices.Concat(groups...)
}

func shuffle(ids []string) {
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
}

// readInBackground reads in small chunks behind all other work, and takes one part in share of MAAS's time.
func (f *Fleet) readInBackground(ctx context.Context, ids []string, share float64) (failure error) {
	for chunk := range slices.Chunk(ids, chunkSize) {
		f.mu.Lock()
		cost, ended := f.chunkCost, f.chunkEnded
		f.mu.Unlock()
		model.Sleep(ctx, time.Until(ended.Add(times(cost, share-1))))
		f.yield(ctx, cost, share)

		metered, spent := maas.Meter(background(ctx))
		failed, err := f.readSkippingBroken(metered, chunk)
		f.warn(ctx, "refreshing BMC addresses", f.refreshPowers(metered, chunk))
		f.mu.Lock()
		f.chunkCost, f.chunkEnded = spent(), time.Now()
		f.mu.Unlock()
		if failure = cmp.Or(err, failure); err != nil && (!isServerError(err) || len(failed) == chunkSize) {
			break
		}
	}
	return failure
}
