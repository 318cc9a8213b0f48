package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

// A span is in its machine's or intent's record while it goes on, and becomes a history note in the write that ends it.
// It is filed under the day of its end. Once a day is old, its totals take the place of its spans, so that a year is quick to read.
const (
	spanPrefix  = "spans"
	totalPrefix = "usage"
	// allTotals has those that are not of a label. A day has no other totals until it has these.
	allTotals = totalPrefix + ".all"
	// The totals of labels share labelGroups keys a day, since NATS keeps every key in memory.
	labelGroups = 256

	// A day's spans are spread over spanPages keys, and then over further ones, so that filing one rewrites little.
	spanPages     = 16
	spanPageBytes = 32 << 10
	// spanDays before today keep their spans, and so can be counted from any moment.
	spanDays = 2
	// maxLoadedTotals stay in memory, at about 2 MB.
	maxLoadedTotals = 25_000
)

func labelTotals(group int) string { return fmt.Sprintf("%s.%d", totalPrefix, group) }

func totalsOf(label string) string {
	if label == "" {
		return allTotals
	}
	return labelTotals(int(sha256.Sum256([]byte(label))[0]))
}

func dayKey(prefix string, day model.Day) string { return fmt.Sprintf("%s.%d", prefix, day) }

func endDay(span model.Span) model.Day { return model.DayOf(time.UnixMilli(span.To)) }

// fileSpan tries the same pages in the same order each time, and so finds a span that it has filed before.
func (s *Store) fileSpan(ctx context.Context, span model.Span) (err error) {
	page := int(sha256.Sum256(encode(span.SpanID))[0]) % spanPages
	for full := true; full && err == nil; page += spanPages {
		err = changeList(ctx, s, fmt.Sprintf("%s.%d", dayKey(spanPrefix, endDay(span)), page), func(spans []model.Span) []model.Span {
			filed := slices.ContainsFunc(spans, func(other model.Span) bool { return other.SpanID == span.SpanID })
			if full = !filed && len(encode(spans)) > spanPageBytes; filed || full {
				return spans
			}
			return append(spans, span)
		})
	}
	return err
}

// ledger is all usage at one moment: totals for the days before next, and spans from then on.
type ledger struct {
	totals []model.Total
	next   model.Day
	spans  []model.Span
	// pages are the spans that have been filed, by key.
	pages map[string][]model.Span
}

// readLedger looks in the order in which a span moves, and so misses none. One that it meets twice counts as it was last seen.
func (s *Store) readLedger(ctx context.Context) (l ledger, err error) {
	spans := map[model.SpanID]model.Span{}
	meet := func(span *model.Span) {
		if span != nil {
			spans[span.SpanID] = *span
		}
	}
	for _, record := range s.Machines.All() {
		meet(record.Use)
	}
	for _, intent := range s.Intents.All() {
		meet(intent.Wait())
	}
	for _, note := range s.unfiled() {
		meet(note.Span)
	}
	l.pages = map[string][]model.Span{}
	err = loadLists(ctx, s, spanPrefix, func(key string, page []model.Span) {
		l.pages[key] = page
		for i := range page {
			meet(&page[i])
		}
	})
	if err != nil {
		return l, err
	}
	l.spans = slices.Collect(maps.Values(spans))
	l.totals, err = s.loadTotals(ctx, "", &s.lastTotals)
	for _, total := range l.totals {
		l.next = max(l.next, total.Day+1)
	}
	return l, err
}

// loadedTotals are those of one label, as of a revision of the bucket.
type loadedTotals struct {
	label    string
	revision uint64
	totals   []model.Total
}

// loadTotals reads the totals of a label, or of "", unless last still has them. They change only once a day.
func (s *Store) loadTotals(ctx context.Context, label string, last *atomic.Pointer[loadedTotals]) (totals []model.Total, err error) {
	revision, err := s.backend.LastRevision(ctx, totalsOf(label))
	if err != nil {
		return nil, err
	}
	if known := last.Load(); known != nil && known.label == label && known.revision == revision {
		return slices.Clone(known.totals), nil
	}
	err = loadLists(ctx, s, totalsOf(label), func(_ string, group []model.Total) {
		totals = append(totals, slices.DeleteFunc(group, func(total model.Total) bool { return total.Label != label })...)
	})
	if err == nil && len(totals) <= maxLoadedTotals {
		last.Store(&loadedTotals{label, revision, slices.Clone(totals)})
	}
	return totals, err
}

// keptFrom is the first day whose usage is kept.
func (s *Store) keptFrom(now time.Time) model.Day {
	if s.options.KeepHistory == 0 {
		return 0
	}
	return model.DayOf(now.Add(-s.options.KeepHistory))
}

// Usage returns the totals up to now, with those of a label if one is given, and the time from which they count.
func (s *Store) Usage(ctx context.Context, since, now time.Time, label string) (totals []model.Total, from time.Time, err error) {
	l, err := s.readLedger(ctx)
	if totals = l.totals; err == nil && label != "" {
		var labelled []model.Total
		labelled, err = s.loadTotals(ctx, label, &s.lastLabelled)
		totals = append(totals, slices.DeleteFunc(labelled, func(total model.Total) bool { return total.Day >= l.next })...)
	}
	first := max(model.DayOf(since), s.keptFrom(now))
	if from = since; first > model.DayOf(since) || first < max(l.next, model.DayOf(now)-spanDays) {
		from = first.Start()
	}
	totals = slices.DeleteFunc(totals, func(total model.Total) bool { return total.Day < first || total.Day > model.DayOf(now) })
	recent := model.AddUp(l.spans, slices.MaxFunc([]time.Time{from, l.next.Start()}, time.Time.Compare), now, func(key string) bool { return key == label })
	return append(totals, recent...), from, err
}

// SweepUsage has machines follow a change of their allocation's labels. Once a day it also
// replaces old spans with their totals, and drops the totals that are too old. Calls must not overlap.
func (s *Store) SweepUsage(ctx context.Context) error {
	for _, record := range s.Machines.All() {
		if record.Use != record.NextUse(s.Allocations.Get(record.Hold.Allocation)) {
			if _, err := s.UpdateMachine(ctx, record.SystemID, func(*model.MachineRecord) string { return "" }); err != nil {
				return err
			}
		}
	}
	now := time.Now()
	if s.usageSwept == model.DayOf(now) {
		return nil
	}
	l, err := s.readLedger(ctx)
	if err != nil {
		return err
	}
	recent, kept := model.DayOf(now)-spanDays, s.keptFrom(now)
	if err := s.storeTotals(ctx, model.AddUp(l.spans, max(l.next, kept).Start(), recent.Start(), func(string) bool { return true })); err != nil {
		return err
	}
	var old []string
	for key, page := range l.pages {
		if len(page) > 0 && endDay(page[0]) < recent {
			old = append(old, key)
		}
	}
	expired := map[model.Day]bool{}
	for _, total := range l.totals {
		if total.Day < kept && !expired[total.Day] {
			expired[total.Day] = true
			for group := range labelGroups {
				old = append(old, dayKey(labelTotals(group), total.Day))
			}
			old = append(old, dayKey(allTotals, total.Day))
		}
	}
	for _, key := range old {
		if err := changeList(ctx, s, key, func([]struct{}) []struct{} { return nil }); err != nil {
			return err
		}
	}
	s.usageSwept = model.DayOf(now)
	return nil
}

// storeTotals goes day by day, and writes each day's allTotals last. So after a crash, whatever is missing is added up again.
func (s *Store) storeTotals(ctx context.Context, totals []model.Total) error {
	// If a label has too many values for one key, the smallest are dropped, and count as lacking the label.
	slices.SortFunc(totals, func(a, b model.Total) int { return cmp.Compare(a.Held, b.Held) })
	days := map[model.Day]map[string][]model.Total{}
	for _, total := range totals {
		if days[total.Day] == nil {
			days[total.Day] = map[string][]model.Total{}
		}
		prefix := totalsOf(total.Label)
		days[total.Day][prefix] = append(days[total.Day][prefix], total)
	}
	for _, day := range slices.Sorted(maps.Keys(days)) {
		for _, prefix := range slices.Sorted(maps.Keys(days[day])) { // Digits sort before "all".
			if err := changeList(ctx, s, dayKey(prefix, day), func([]model.Total) []model.Total { return days[day][prefix] }); err != nil {
				return err
			}
		}
	}
	return nil
}
