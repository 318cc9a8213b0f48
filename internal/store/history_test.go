package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

// finish ends an intent that acted on the machine m.
func (b bench) finish(s *store.Store, id, reason string, erasure *api.Erasure) {
	b.Helper()
	open := intent(id, model.PhaseClaim)
	open.Request.Reason = reason
	_, err := s.AddIntent(b.Context(), open, nil)
	b.check(err)
	_, err = s.UpdateIntent(b.Context(), id, func(intent *model.Intent) {
		intent.Phase, intent.Outcome = model.PhaseEnded, api.StateSucceeded
		intent.Result = []api.IntentMachine{{MachineSummary: api.MachineSummary{SystemID: "m"}, Erasure: erasure}}
	})
	b.check(err)
}

func (b bench) live(s *store.Store) {
	b.Helper()
	for _, step := range []func(){
		func() { b.check(rename(b.Context(), s, "first")) },
		func() { b.check(rename(b.Context(), s, "second")) },
		func() { b.check(s.RemoveMachine(b.Context(), "m")) },
		func() { b.finish(s, "retire", "", &api.Erasure{Serial: "SN1"}) },
	} {
		step()
		time.Sleep(time.Millisecond)
	}
}

func (b bench) story(s *store.Store, key string) (story []string) {
	b.Helper()
	ids, err := s.FormerlyKnownAs(b.Context(), key)
	b.check(err)
	entries, err := s.History(b.Context(), ids)
	b.check(err)
	for _, entry := range entries {
		story = append(story, string(entry.What)+entry.Intent)
	}
	return story
}

func (b bench) wantLife(s *store.Store, when string) {
	b.Helper()
	for _, key := range []string{"m", "First", "second", "sn1"} {
		if got, want := b.story(s, key), []string{"discovered", "renamed", "deleted", "intentretire"}; !slices.Equal(got, want) {
			b.Errorf("%s, the history of %s is %q, want %q", when, key, got, want)
		}
	}
	if erasures, err := s.Erasures(b.Context()); err != nil || len(erasures) != 1 {
		b.Errorf("%s, the erasures are %v, %v", when, erasures, err)
	}
}

func TestACrashNeitherLosesNorRepeatsHistory(t *testing.T) {
	for crashAt, crashed := 0, true; crashed; crashAt++ {
		onBench(t, func(b bench) {
			ctx, crash := context.WithTimeout(b.Context(), time.Minute)
			defer crash()
			left := -1
			crashed = false
			s := b.load(b.memory.Connect(func(_, _ string, do func() error) error {
				if crashed = crashed || left == 0; crashed {
					crash()
					return errCut
				}
				left--
				return do()
			}))
			b.live(s)
			left = crashAt
			b.check(s.Run(ctx))

			standby, loaded := unloaded(b.memory, ""), make(chan struct{})
			go func() { _ = standby.Mirror(b.Context(), func() { close(loaded) }) }()
			<-loaded
			b.wantLife(standby, fmt.Sprint("on a standby after write ", crashAt))
			next := b.load(b.memory)
			b.run(next)
			b.wantLife(next, fmt.Sprint("after write ", crashAt))
			for _, entry := range b.memory.Entries() {
				if strings.HasPrefix(entry.Key, "r.") && strings.Contains(string(entry.Value), `"history"`) {
					b.Errorf("after write %d, %s still carries history", crashAt, entry.Key)
				}
			}
		})
	}
}

func TestOnlyErasuresOutlastRoomAndAge(t *testing.T) {
	for _, erasure := range []*api.Erasure{nil, {Serial: "SN1"}} {
		onBench(t, func(b bench) {
			s := store.New(b.memory, store.Options{Site: "s", KeepHistory: time.Hour, Logger: slog.New(slog.DiscardHandler)})
			b.check(s.Load(b.Context()))
			b.check(rename(b.Context(), s, "first"))
			b.finish(s, "retire", "", erasure)
			for i := range 70 {
				time.Sleep(time.Second)
				b.finish(s, fmt.Sprint(i), strings.Repeat("😀", 1000), nil)
			}
			b.check(s.RemoveMachine(b.Context(), "m"))
			b.run(s)
			story := b.story(s, "first")
			if slices.Contains(story, "intent0") || !slices.Contains(story, "intent69") || slices.Contains(story, "intentretire") != (erasure != nil) {
				b.Errorf("with the erasure %v, a full history is %q", erasure, story)
			}

			for range 1100 {
				time.Sleep(time.Minute)
				b.check(s.SweepHistory(b.Context()))
			}
			if story = b.story(s, "first"); erasure != nil && !slices.Equal(story, []string{"intentretire"}) {
				b.Errorf("an old history is %q, want the erasure", story)
			}
			for _, entry := range b.memory.Entries() {
				if strings.HasPrefix(entry.Key, "history.") || erasure == nil && strings.HasPrefix(entry.Key, "names.") {
					b.Errorf("%s has outlasted the retention", entry.Key)
				}
			}
		})
	}
}
