package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// learnShare leaves a third of MAAS's time to its other users while a new fleet is read.
	learnShare = 1.5
	// firstEvents name the machines that are read first at a cold start, and firstFew are read by themselves.
	firstEvents = 200
	firstFew    = 5
	// At a cold start, the intents that are waiting get MAAS until they have left it alone for startLull, or for startPatience.
	startLull     = 250 * time.Millisecond
	startPatience = 10 * time.Second
	// learnTries are made before the fleet counts as known without the machines that MAAS fails to show.
	learnTries = 4
)

// learnFirst notes the machines that the latest events leave Ready, so that a cold start
// has some to offer before the census, which takes most of a minute on a large fleet.
func (f *Fleet) learnFirst(events []maas.Event) {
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

// learn reads the machines that have no record yet, a few at a time.
func (f *Fleet) learn(ctx context.Context) {
	for failures := 0; ; {
		select {
		case <-f.learnWake:
		case <-ctx.Done():
			return
		}
		metered, spent := maas.Meter(ctx)
		err := f.learnAll(metered, failures+1 >= learnTries)
		if err == nil {
			failures = 0
			continue
		}
		failures++
		f.warn(ctx, "learning the fleet", err)
		if maas.IsUnreachable(err) {
			failures = 1
		}
		if rest(ctx, max(doubling(failures, time.Minute), min(spent(), time.Minute))) {
			nudge(f.learnWake)
		}
	}
}

func (f *Fleet) learnAll(ctx context.Context, lastTry bool) error {
	if _, last := f.censuses(); last.start.IsZero() && !f.Status().Complete {
		if err := f.begin(ctx); err != nil {
			return err
		}
	}
	failure := f.readGently(ctx, f.unreadIDs(), learnShare)
	fewLeft := func() bool { return len(f.unreadIDs()) < f.store.Machines.Len() }
	if failure != nil && (!lastTry || !isServerError(failure) || !fewLeft()) {
		return failure
	}
	if err := f.store.UpdateSurvey(ctx, func(survey *model.Survey) { survey.Complete = true }); err != nil {
		return err
	}
	f.setStatus(func(status *Status) { status.Complete = true })
	return failure
}

// begin takes the first census, which can keep MAAS from all else for a long time, and so comes last.
func (f *Fleet) begin(ctx context.Context) error {
	f.mu.Lock()
	first := f.first
	f.first = nil
	f.mu.Unlock()
	giveWay := func() {
		rest(ctx, startLull)
		f.activity.awaitLull(ctx, startLull, startPatience)
	}
	few := min(len(first), firstFew)
	for _, ids := range [][]string{first[:few], first[few:min(len(first), few+chunkSize)]} {
		if len(ids) == 0 {
			break
		}
		giveWay()
		if err := f.read(maas.WithPriority(ctx, maas.Background), ids); err != nil {
			return err
		}
	}
	giveWay()
	return f.censusSince(maas.WithPriority(ctx, maas.Background), time.Time{}, 0)
}
