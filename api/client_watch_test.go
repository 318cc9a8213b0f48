package api_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
)

func (r rig) emit(count int, systemID string) {
	for range count {
		r.agent.emit("machine", systemID, "status", api.Machine{SystemID: systemID}, 0)
	}
}

type watching struct {
	rig
	sequences chan uint64
	ended     chan error
}

func (r rig) watch(options api.WatchOptions) watching {
	w := watching{r, make(chan uint64, 2000), make(chan error, 1)}
	go func() {
		defer close(w.sequences)
		w.ended <- r.client.Watch(r.ctx, options, func(event api.Event) error { w.sequences <- event.Sequence; return nil })
	}()
	return w
}

func (w watching) gets(from, to uint64) {
	w.Helper()
	for want := from; want <= to; want++ {
		w.same("the next sequence", <-w.sequences, want)
	}
}

func TestWatchCatchesUpFollowsAndOutlastsARestart(t *testing.T) {
	r := newRig(t)
	r.emit(600, "a")
	all, later := r.watch(api.WatchOptions{}), r.watch(api.WatchOptions{After: 598})
	onlyB := r.watch(api.WatchOptions{Subject: testSite.EventSubject("machine", "b", "*")})
	r.emit(2, "b")
	all.gets(1, 602)
	r.node.Restart()
	r.emit(1, "b")
	all.gets(603, 603)
	later.gets(599, 603)
	onlyB.gets(601, 603)
}

func TestWatchFromNow(t *testing.T) {
	r := newRig(t)
	r.emit(3, "old")
	reads := orPanic(r.agent.nc.SubscribeSync("$JS.API.DIRECT.GET.>"))
	orPanic(0, r.agent.nc.Flush())
	w := r.watch(api.WatchOptions{FromNow: true})
	orPanic(reads.NextMsgWithContext(r.ctx))
	orPanic(r.agent.bus.Backend().Publish(r.ctx, testSite.EventSubject("machine", "a", "status"), "", []byte("not an event")))
	r.emit(1, "new")
	w.gets(5, 5)
}

func TestWatchTellsOfAGap(t *testing.T) {
	r := newRig(t)
	r.emit(5, "a")
	orPanic(0, r.stream(testSite.EventStream()).Purge(r.ctx, jetstream.WithPurgeSequence(4)))
	r.watch(api.WatchOptions{}).gets(4, 5)
	r.watch(api.WatchOptions{After: 3}).gets(4, 5)
	for _, options := range []api.WatchOptions{
		{After: 2}, {After: 6},
		{After: 2, Subject: testSite.EventSubject("machine", "a", "*")}, {After: 2, Subject: testSite.EventSubject("machine", "b", "*")},
	} {
		w := r.watch(options)
		r.is(<-w.ended, api.ErrGap)
		r.same("events", len(w.sequences), 0)
	}
}

func TestASlowWatchTellsOfWhatExpiredMeanwhile(t *testing.T) {
	r := newRig(t)
	r.emit(600, "a")
	r.is(r.client.Watch(r.ctx, api.WatchOptions{}, func(event api.Event) error {
		if event.Sequence == 1 {
			return r.stream(testSite.EventStream()).Purge(r.ctx)
		}
		return nil
	}), api.ErrGap)
}

func TestWatchEnds(t *testing.T) {
	r := newRig(t)
	r.emit(1, "a")
	enough := errors.New("enough")
	r.is(r.client.Watch(r.ctx, api.WatchOptions{}, func(api.Event) error { return enough }), enough)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	r.is(r.client.Watch(ctx, api.WatchOptions{}, func(api.Event) error { cancel(); return nil }), context.Canceled)
	nc := r.node.Connect()
	r.is(orPanic(api.NewClient(nc, api.ClientOptions{})).Watch(r.ctx, api.WatchOptions{}, func(api.Event) error { nc.Close(); return nil }), nats.ErrConnectionClosed)
	for _, subject := range []string{">", "maas.other.event.>", "maas.default.event.a b", "maas.default.event.>.a", `maas.default.event."`} {
		r.invalid(r.client.Watch(r.ctx, api.WatchOptions{Subject: subject}, nil), "subject")
	}
}

func TestACancelledWatchGivesTheContextsErrorWhereverItStood(t *testing.T) {
	r := newRig(t)
	r.emit(1, "a")
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	// This event wakes the watch as it is cancelled, so it may start another read.
	err := r.client.Watch(ctx, api.WatchOptions{}, func(api.Event) error { r.emit(1, "a"); cancel(); return nil })
	r.same("cancelled between reads", fmt.Sprint(err), "context canceled")
	r.same("cancelled before the first", fmt.Sprint(r.client.Watch(ctx, api.WatchOptions{}, nil)), "context canceled")
}
