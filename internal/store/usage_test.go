package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

const day = 24 * time.Hour

// hold has ci hold a machine, or with no labels let go of it.
func (b bench) hold(s *store.Store, id string, labels map[string]string) {
	b.Helper()
	_, err := s.UpdateAllocation(b.Context(), id, func(a *model.Allocation) string {
		a.Allocation = api.Allocation{Name: id, Caller: "ci", State: model.AllocationActive, Labels: labels}
		return ""
	})
	b.check(err)
	_, err = s.ObserveMachine(b.Context(), id, func(record *model.MachineRecord, _ bool) string {
		if record.SystemID, record.Hold = id, (model.Hold{}); labels != nil {
			record.Hold = model.Hold{Allocation: id, State: model.HoldAllocated}
		}
		return ""
	})
	b.check(err)
}

// wantHeld compares the time by team, where "" is the whole.
func (b bench) wantHeld(s *store.Store, when string, since time.Time, want map[string]time.Duration) {
	b.Helper()
	totals, _, err := s.Usage(b.Context(), since, time.Now(), "team")
	b.check(err)
	got := map[string]time.Duration{}
	for _, total := range totals {
		got[total.Value] += time.Duration(total.Held) * time.Millisecond
	}
	if !maps.Equal(got, want) {
		b.Errorf("%s, the usage is %v, want %v", when, got, want)
	}
}

func TestACrashNeitherLosesNorRepeatsUsage(t *testing.T) {
	for crashAt, crashed := 0, true; crashed; crashAt++ {
		onBench(t, func(b bench) {
			ctx, crash := context.WithTimeout(b.Context(), 30*day)
			defer crash()
			left, start := -1, time.Now()
			crashed = false
			s := b.load(b.memory.Connect(func(_, _ string, do func() error) error {
				if crashed = crashed || left == 0; crashed {
					crash()
					return errCut
				}
				left--
				return do()
			}))
			b.hold(s, "open", map[string]string{"team": "a"})
			b.hold(s, "short", map[string]string{"team": "b"})
			b.hold(s, "long", map[string]string{"team": "c"})
			time.Sleep(30 * time.Hour)
			b.hold(s, "short", nil)
			time.Sleep(3 * day)
			b.check(s.RemoveMachine(b.Context(), "long"))
			left = crashAt
			s.Flush(ctx)
			_ = s.SweepUsage(ctx) // It fails if it crashes.

			check := func(s *store.Store, when string) {
				open := time.Since(start)
				b.wantHeld(s, fmt.Sprint(when, crashAt), start, map[string]time.Duration{"a": open, "b": 30 * time.Hour, "c": 102 * time.Hour, "": open + 132*time.Hour})
			}
			standby, loaded := unloaded(b.memory, ""), make(chan struct{})
			go func() { _ = standby.Mirror(b.Context(), func() { close(loaded) }) }()
			<-loaded
			check(standby, "on a standby after call ")
			next := b.load(b.memory)
			for range 3 {
				b.check(next.SweepUsage(b.Context()))
				b.run(next)
				check(next, "after call ")
				check(standby, "later on a standby, after call ")
				time.Sleep(2 * day)
			}
			if b.has("spans.") > 0 {
				b.Errorf("after call %d, old spans are kept", crashAt)
			}
		})
	}
}

func (b bench) has(prefix string) (keys int) {
	for _, entry := range b.memory.Entries() {
		if !entry.Deleted && strings.HasPrefix(entry.Key, prefix) {
			keys++
		}
	}
	return keys
}

func TestManySpansWithLargeLabelsAllCount(t *testing.T) {
	onBench(t, func(b bench) {
		s, start := b.load(b.memory), time.Now()
		labels := map[string]string{"team": "a"}
		for n := range 8 {
			labels[fmt.Sprint("note", n)] = strings.Repeat("x", 1000)
		}
		for range 300 {
			b.hold(s, "m", labels)
			time.Sleep(time.Minute)
			b.hold(s, "m", nil)
			s.Flush(b.Context())
		}
		b.wantHeld(s, "in the end", start, map[string]time.Duration{"a": 5 * time.Hour, "": 5 * time.Hour})
		if pages := b.has("spans."); pages <= 16 {
			b.Errorf("they took only %d pages", pages)
		}
	})
}

func TestOldUsageCountsInWholeDaysAndThenGoes(t *testing.T) {
	onBench(t, func(b bench) {
		s := store.New(b.memory, store.Options{Site: "s", KeepHistory: 10 * day, Logger: slog.New(slog.DiscardHandler)})
		b.check(s.Load(b.Context()))
		b.hold(s, "m", map[string]string{"team": "a"})
		for time.Sleep(6 * time.Hour); time.Now().Day() < 20; time.Sleep(day) {
			b.check(s.SweepUsage(b.Context()))
		}
		b.check(s.SweepUsage(b.Context()))
		for ago, want := range map[time.Duration]time.Duration{time.Minute: time.Minute, 2 * day: 2 * day, 3 * day: 3*day + 6*time.Hour, 400 * day: 10*day + 6*time.Hour} {
			b.wantHeld(s, fmt.Sprint("since ", ago), time.Now().Add(-ago), map[string]time.Duration{"a": want, "": want})
		}
		if keys := b.has("usage."); keys != 2*8 {
			b.Errorf("%d keys have the totals of 8 days", keys)
		}
	})
}
