package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// syncShare leaves a third of MAAS's time to its other users while a new fleet is read.
	syncShare = 1.5
	// firstEvents name the machines that are read first at a cold start, and firstFew are read by themselves.
	firstEvents = 200
	firstFew    = 5
	// At a cold start, the intents that are waiting get MAAS until they have left it alone for startIdle, or for startYield.
	startIdle  = 250 * time.Millisecond
	startYield = 10 * time.Second
	// syncTries are made before the fleet counts as known without the machines that MAAS fails to show.
	syncTries = 4
)

// noteReady notes the machines that the latest events leave Ready, so that a cold start
// has some to offer before the census, which takes most of a minute on a large fleet.
func (f *Fleet) noteReady(events []maas.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	judged := map[string]bool{}
	for _, event := range slices.Backward(events) {
		if event.To == "" || judged[event.SystemID] {
			continue
		}
		if judged[event.SystemID] = true; event.To == model.StatusReady {
			f.first = model.With(f.first, event.SystemID)
		}
	}
}

// sync reads the machines that have no record yet, a few at a time.
func (f *Fleet) sync(ctx context.Context) {
	for failures := 0; ; {
		select {
		case <-f.syncWake:
		case <-ctx.Done():
			return
		}
		metered, spent := maas.Meter(ctx)
		err := f.readNew(metered, failures+1 >= syncTries)
		if err == nil {
			failures = 0
			continue
		}
		failures++
		f.warn(ctx, "the first read of the fleet", err)
		if maas.IsUnreachable(err) {
			failures = 1
		}
		if model.Sleep(ctx, max(backoff(failures, time.Minute), min(spent(), time.Minute))) {
			notify(f.syncWake)
		}
	}
}

func (f *Fleet) readNew(ctx context.Context, lastTry bool) error {
	if f.census.done.Load().start.IsZero() && !f.Status().Complete {
		if err := f.firstCensus(ctx); err != nil {
			return err
		}
	}
	failure := f.readInBackground(ctx, f.unreadIDs(), syncShare)
	fewLeft := func() bool { return len(f.unreadIDs()) < f.store.Machines.Len() }
	if failure != nil && (!lastTry || !isServerError(failure) || !fewLeft()) {
		return failure
	}
	if err := f.store.UpdateSyncState(ctx, func(state *model.SyncState) { state.Complete = true }); err != nil {
		return err
	}
	f.setStatus(func(status *Status) { status.Complete = true })
	return failure
}

// firstCensus takes the first census, which can keep MAAS from all else for a long time, and so comes last.
func (f *Fleet) firstCensus(ctx context.Context) error {
	f.mu.Lock()
	first := f.first
	f.first = nil
	f.mu.Unlock()
	yield := func() {
		model.Sleep(ctx, startIdle)
		f.awaitIdle(ctx, startIdle, startYield)
	}
	if len(first) == 0 {
		yield()
		f.warn(ctx, "looking for Ready machines", f.readSomeReady(background(ctx)))
	}
	few := min(len(first), firstFew)
	for _, ids := range [][]string{first[:few], first[few:min(len(first), few+chunkSize)]} {
		if len(ids) == 0 {
			break
		}
		yield()
		if err := f.read(background(ctx), ids); err != nil {
			return err
		}
	}
	yield()
	return f.censusSince(background(ctx), time.Time{}, 0)
}

// readSomeReady stands in for a log whose latest events leave no machine Ready.
func (f *Fleet) readSomeReady(ctx context.Context) error {
	start := f.now()
	machines, err := f.maas.SomeReady(ctx)
	if err != nil {
		return err
	}
	return f.storeRead(ctx, start, machines)
}
