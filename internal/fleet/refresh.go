package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// resyncShare keeps the refreshing of the whole fleet to one part in this many of MAAS's time.
const resyncShare = 35

// CheckWaiting looks for status changes that the event log has not told of.
// It asks only for those machines that have left their status, which costs MAAS little.
func (f *Fleet) CheckWaiting(ctx context.Context) {
	if f.Status().Trouble != nil {
		return
	}
	waiting := map[model.Status][]string{}
	for _, record := range f.store.Machines.All() {
		if underWay(record.Status) {
			waiting[record.Status] = append(waiting[record.Status], record.SystemID)
		}
	}
	for _, status := range slices.Sorted(maps.Keys(waiting)) {
		_, err := f.Search(maas.Background(ctx), maas.Filter{IDs: waiting[status], NotStatus: []model.Status{status}})
		f.warn(ctx, "checking the machines under way", err)
	}
}

// Resync reads every machine again, for the changes that log nothing: held machines first,
// then the longest unread. It rests in proportion to what MAAS spends, so a large fleet takes hours.
func (f *Fleet) Resync(ctx context.Context) {
	if status := f.Status(); status.Trouble != nil || !status.Complete {
		return
	}
	f.Census(ctx)
	records := f.store.Machines.All()
	lastRead := map[string]time.Time{}
	for _, record := range records {
		f.sighted(record.SystemID, func(seen *sighting) { lastRead[record.SystemID] = seen.at })
	}
	unheld := map[bool]int{false: 1}
	slices.SortStableFunc(records, func(a, b *model.MachineRecord) int {
		return cmp.Or(cmp.Compare(unheld[a.Held()], unheld[b.Held()]), lastRead[a.SystemID].Compare(lastRead[b.SystemID]))
	})
	ids := make([]string, len(records))
	for i, record := range records {
		ids[i] = record.SystemID
	}
	f.warn(ctx, "refreshing the fleet", f.readGently(ctx, ids, resyncShare))
}
