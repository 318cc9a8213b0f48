package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// gapGrace is how long a missing event id is looked for: ids can commit out of order.
	gapGrace = 5 * time.Second
	// recogniseEvery is how often an agent with no work makes sure that MAAS is still the same.
	recogniseEvery = 5 * time.Second
	// cursorSaving is how often the place in the log is stored. A restart reads the rest again.
	cursorSaving = 10 * time.Second
	// pollShare is the most of the time that polls take when MAAS is slow: one part in this many.
	pollShare = 3
	// longestPause bounds the time between polls of a MAAS that is slow or failing.
	longestPause = 30 * time.Second
	// dueBatch machines are read between two polls, so that a backlog does not hide the latest changes.
	dueBatch = maas.ListSize
	// commissioningGap is the least time between reads of machines that were commissioning. That takes minutes, and those
	// that are read together go on to share the look at their BMCs, their names and their state before a write.
	commissioningGap = 5 * time.Second
	// dueTries are made before the stored place in the log moves past a machine that cannot be read.
	dueTries = 5
)

// follower is the place in MAAS's event log.
type follower struct {
	// cursor is the id up to which every event has been dealt with or given up on.
	cursor int
	// ahead holds the ids past a gap that have been dealt with, and when.
	ahead map[int]time.Time
	// unjudged are the events that have been read, and that may yet make a machine due.
	unjudged []maas.Event
	// due holds the machines that events have named and that are yet to be read.
	due   map[string]due
	saved time.Time
	// gatherUntil is when machines that were commissioning may next be read.
	gatherUntil time.Time
}

type due struct {
	// clock is when the log last told of a change. A read that began earlier may have missed it.
	clock    uint64
	failures int
	retry    time.Time
}

func (f *Fleet) follow(ctx context.Context) {
	place := &follower{ahead: map[int]time.Time{}, due: map[string]due{}}
	var lastTook time.Duration
	for failures := 0; ; {
		began := time.Now()
		polling, spent := maas.Meter(maas.WithPriority(ctx, maas.Watch))
		err := f.connectAndPoll(polling, place)
		// One slow answer may only have been behind a long request. Two say that MAAS is slow.
		period := min(min(spent(), lastTook)*pollShare, longestPause)
		lastTook = spent()
		switch {
		case err == nil:
			failures = 0
			f.readDue(maas.WithPriority(ctx, maas.Watch), place)
		case maas.IsUnreachable(err) && !errors.Is(err, maas.ErrBadKey): // The client spaces its own probes.
		default:
			if failures++; failures == 1 && f.Status().Trouble == nil {
				f.warn(ctx, "reading MAAS's event log", err)
			}
			period = max(period, backoff(failures, longestPause/2))
		}
		if !model.Sleep(ctx, max(period, f.options.Interval)-time.Since(began)) {
			return
		}
	}
}

func (f *Fleet) connectAndPoll(ctx context.Context, place *follower) error {
	if f.Status().Trouble != nil {
		if err := f.connect(ctx, place); err != nil {
			if ctx.Err() == nil {
				f.Lost(err)
			}
			return err
		}
	}
	return f.poll(ctx, place)
}

// connect checks MAAS and the key, and finds the place in the log, at the start and after each outage.
func (f *Fleet) connect(ctx context.Context, place *follower) error {
	identity, err := f.maas.Identify(ctx)
	if err != nil {
		return err
	}
	stored := f.store.SyncState()
	anew := stored == nil || f.options.Generation > stored.Generation
	var latest []maas.Event
	if anew {
		latest, err = f.maas.LatestEvents(ctx, firstEvents)
	} else {
		err = f.recognise(ctx)
	}
	if err != nil {
		return err
	}
	former, err := f.formerUsers(identity.User)
	if err != nil {
		return err
	}
	if anew {
		f.startAt(place, latest)
	} else if place.saved.IsZero() {
		place.cursor = stored.Cursor
	}
	err = f.store.UpdateSyncState(ctx, func(next *model.SyncState) {
		next.User, next.FormerUsers = identity.User, model.With(next.FormerUsers, former...)
		if stored == nil {
			f.notePlace(next, place)
		}
		next.Complete = next.Complete && !anew
	})
	if err != nil {
		return err
	}
	if err := f.saveCursor(ctx, place); err != nil {
		return err
	}
	f.setStatus(func(status *Status) {
		status.Identity, status.Trouble, status.Complete = identity, nil, f.store.SyncState().Complete
	})
	notify(f.syncWake)
	return nil
}

// startAt takes up a log that is new to the agent. Any records are then from before, and are read again.
func (f *Fleet) startAt(place *follower, latest []maas.Event) {
	f.setLastEvent(newestOf(latest))
	place.cursor = f.lastEvent().ID
	f.noteReady(latest)
	for _, record := range f.store.Machines.All() {
		place.due[record.SystemID] = due{clock: f.now().clock}
	}
}

// poll now and then reaches back to the last event that was read, so that the answer shows that MAAS is still the same.
// Doing so each time would double its bytes.
func (f *Fleet) poll(ctx context.Context, place *follower) error {
	last := f.lastEvent()
	if last.ID < place.cursor {
		place.cursor = last.ID // The latest events went with their machine.
	}
	after := place.cursor
	if !f.recognisedWithin(recogniseEvery) || f.maas.Idle() < f.options.Interval {
		after = max(min(after, last.ID-1), 0)
	}
	for first, more := true, true; more; first = false {
		events, err := f.maas.EventsAfter(ctx, after)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(events, func(event maas.Event) bool { return refOf(event) == last }) {
			f.setRecognised()
		} else if after < last.ID || first && last.ID > 0 && len(events) > 0 {
			if err := f.recognise(ctx); err != nil {
				return err
			}
		}
		if len(events) > 0 {
			f.setLastEvent(newestOf(events))
		}
		for _, event := range events {
			after = max(after, event.ID)
			if _, dealt := place.ahead[event.ID]; dealt || event.ID <= place.cursor {
				continue
			}
			if err := f.noteOthersDeployment(ctx, event); err != nil {
				return err
			}
			place.ahead[event.ID], place.unjudged = time.Now(), append(place.unjudged, event)
		}
		f.judge(place)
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

// noteOthersDeployment remembers someone else's deployment, which may be over before the machine is next read.
func (f *Fleet) noteOthersDeployment(ctx context.Context, event maas.Event) error {
	if event.To != model.StatusDeploying {
		return nil
	}
	_, err := f.store.UpdateMachine(ctx, event.SystemID, func(record *model.MachineRecord) string {
		if !record.Held() {
			record.DataOf = model.With(record.DataOf, model.UnknownParty)
		}
		return ""
	})
	return err
}

var (
	powerEvent = regexp.MustCompile(`(?i)powered o|(failed to|cannot) power`)
	stateEvent = regexp.MustCompile(`(?i)locking|marking node|overriding`)
)

// judge makes machines due. Events that come ahead of the answer to our own request wait for it, since it shows the machine.
func (f *Fleet) judge(place *follower) {
	waits := map[string]bool{}
	place.unjudged = slices.DeleteFunc(place.unjudged, func(event maas.Event) bool {
		id := event.SystemID
		if waits[id] = waits[id] || f.maas.Changing(id); !waits[id] && f.meansChange(event) {
			place.due[id] = due{clock: f.now().clock}
		}
		return !waits[id]
	})
}

// meansChange picks the few events that are worth a read from the dozens that each boot logs.
func (f *Fleet) meansChange(event maas.Event) (change bool) {
	if event.SystemID == "" {
		return false
	}
	record := f.store.Machines.Get(event.SystemID)
	f.updateRead(event.SystemID, func(seen *readState) {
		switch seen.logged = time.Now(); {
		case record == nil:
			change = !seen.absent
		case event.To != "":
			if change = len(seen.unlogged) == 0 || seen.unlogged[0] != event.To; change {
				seen.unlogged = nil
			} else {
				seen.unlogged = seen.unlogged[1:]
			}
		case event.Type == "Running test":
			// The status message then names the script. The one that ends every commissioning is over too soon to be worth a read.
			change = !strings.HasPrefix(event.Description, "smartctl-validate")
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

func (f *Fleet) readDue(ctx context.Context, place *follower) {
	next, size := f.nextDue(place), dueBatch
	gather := slices.ContainsFunc(next, f.wasCommissioning)
	if len(next) == 2 && !gather {
		size = 1 // MAAS shows two machines in the time of a list of them, and the first is then known sooner.
	}
	ctx, spent := maas.Meter(ctx)
	for ids := range slices.Chunk(next, size) {
		failed, err := f.readSkippingBroken(ctx, ids)
		f.warn(ctx, "reading changed machines", err)
		for _, id := range failed {
			if told := place.due[id]; !maas.IsUnreachable(err) {
				told.failures++
				told.retry = time.Now().Add(backoff(told.failures, time.Minute))
				place.due[id] = told
			}
		}
		f.dropRead(place)
	}
	if gather {
		place.gatherUntil = time.Now().Add(min(max(commissioningGap, spent()*pollShare), longestPause))
	}
	if time.Since(place.saved) >= cursorSaving {
		f.warn(ctx, "saving the place in MAAS's event log", f.saveCursor(ctx, place))
	}
}

func (f *Fleet) wasCommissioning(id string) bool {
	record := f.store.Machines.Get(id)
	return record != nil && (record.Status == model.StatusCommissioning || record.Status == model.StatusTesting)
}

// dropRead goes by the read states, since a read counts for nothing if a write's answer overtook it.
func (f *Fleet) dropRead(place *follower) {
	maps.DeleteFunc(place.due, func(id string, told due) bool { return f.lastRead(id).since > told.clock })
}

// nextDue puts the machines that intents may be waiting for first, then the longest due.
func (f *Fleet) nextDue(place *follower) []string {
	f.dropRead(place)
	var awaited, others []string
	for _, id := range slices.SortedFunc(maps.Keys(place.due), func(a, b string) int { return cmp.Compare(place.due[a].clock, place.due[b].clock) }) {
		switch record := f.store.Machines.Get(id); {
		case time.Now().Before(place.due[id].retry), time.Now().Before(place.gatherUntil) && f.wasCommissioning(id):
		case record != nil && (record.Held() || underWay(record.Status)):
			awaited = append(awaited, id)
		default:
			others = append(others, id)
		}
	}
	ids := slices.Concat(awaited, others)
	return ids[:min(len(ids), dueBatch)]
}

func (f *Fleet) saveCursor(ctx context.Context, place *follower) error {
	if len(place.unjudged) > 0 {
		return nil
	}
	for _, told := range place.due {
		if told.failures < dueTries {
			return nil
		}
	}
	place.saved = time.Now()
	return f.store.UpdateSyncState(ctx, func(next *model.SyncState) { f.notePlace(next, place) })
}

// notePlace stores the generation with the place, so that a crash before a rebuilt MAAS has been read starts that over.
func (f *Fleet) notePlace(next *model.SyncState, place *follower) {
	next.Cursor, next.LastEvent, next.Generation = place.cursor, f.lastEvent(), max(next.Generation, f.options.Generation)
}
