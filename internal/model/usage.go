package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// maxSpanLabels is how many bytes of labels a span keeps, since a record may carry many spans.
const maxSpanLabels = 2 << 10

// Span is a time for which someone held a machine, or for which an intent waited for machines.
type Span struct {
	SpanID
	// By is a caller or an operator.
	By     string            `json:"by"`
	Labels map[string]string `json:"labels,omitempty"`
	// To is in Unix milliseconds, and 0 while the span goes on.
	To int64 `json:"to,omitempty"`
}

// SpanID tells a span from all others. It has a machine or an intent.
type SpanID struct {
	Machine string `json:"machine,omitempty"`
	Intent  string `json:"intent,omitempty"`
	// From is in Unix milliseconds.
	From int64 `json:"from"`
}

// NextUse is what the machine's Use should be now, given the allocation that holds it. Nobody
// is charged for a stock, for what the agent has set aside, or for a release and its erase.
func (r *MachineRecord) NextUse(allocation *Allocation) *Span {
	if r.Hold.State != HoldAllocated || allocation == nil || allocation.IsStock() || strings.HasPrefix(allocation.Name, "auto-") {
		return nil
	}
	by, labels := allocation.Public().By, spanLabels(allocation.Labels)
	if r.Use != nil && r.Use.By == by && maps.Equal(r.Use.Labels, labels) {
		return r.Use
	}
	return &Span{SpanID: SpanID{Machine: r.SystemID, From: time.Now().UnixMilli()}, By: by, Labels: labels}
}

// Wait is the intent's wait for machines, or nil if it does not wait on someone's behalf.
func (i *Intent) Wait() *Span {
	if i == nil || i.Waiting == nil || i.Trigger != "" || i.FillsStock() {
		return nil
	}
	return &Span{SpanID: SpanID{Intent: i.ID(), From: i.Waiting.Since.UnixMilli()}, By: i.By(), Labels: spanLabels(i.Request.Labels)}
}

// spanLabels leaves out the longest labels, if they do not all fit.
func spanLabels(labels map[string]string) map[string]string {
	size, total := func(key string) int { return len(key) + len(labels[key]) }, 0
	for key := range labels {
		total += size(key)
	}
	if total <= maxSpanLabels {
		return labels
	}
	kept := maps.Clone(labels)
	for _, key := range slices.SortedFunc(maps.Keys(labels), func(a, b string) int { return cmp.Or(size(b)-size(a), strings.Compare(a, b)) }) {
		if total > maxSpanLabels {
			total -= size(key)
			delete(kept, key)
		}
	}
	return kept
}

// SpanHistory tells of a record's span that a change has ended.
func SpanHistory(before, after *Span) []HistoryNote {
	// One that has no length is left out, since the next may have the same id.
	now := time.Now().UnixMilli()
	if before == nil || now <= before.From || after != nil && after.SpanID == before.SpanID {
		return nil
	}
	note, ended := newNote("", "", "", ""), *before
	ended.To, note.Span = now, &ended
	return []HistoryNote{note}
}

// Day counts the days since 1970, in UTC.
type Day int

const dayLength = 24 * 60 * 60 * 1000

// DayOf is the day that has a time.
func DayOf(at time.Time) Day { return Day(at.UnixMilli() / dayLength) }

// Start is when the day begins.
func (d Day) Start() time.Time { return time.UnixMilli(int64(d) * dayLength).UTC() }

// Total is what the spans of one caller or operator come to on one day: all of them, or those with one label.
type Total struct {
	Day   Day    `json:"day"`
	By    string `json:"by"`
	Label string `json:"label,omitempty"`
	Value string `json:"value,omitempty"`
	// Held and Waited are in milliseconds, since a fleet's year is too long for a time.Duration.
	Held   int64 `json:"held,omitempty"`
	Waited int64 `json:"waited,omitempty"`
}

// AddUp gives the totals of the spans between two times, and those of each label that is wanted.
func AddUp(spans []Span, from, to time.Time, wanted func(label string) bool) (totals []Total) {
	places := map[Total]int{}
	add := func(span *Span, total Total, length int64) {
		at, known := places[total]
		if !known {
			at, places[total], totals = len(totals), len(totals), append(totals, total)
		}
		if span.Machine != "" {
			totals[at].Held += length
		} else {
			totals[at].Waited += length
		}
	}
	for _, span := range spans {
		end := min(cmp.Or(span.To, to.UnixMilli()), to.UnixMilli())
		for start := max(span.From, from.UnixMilli()); start < end; {
			day, length := Day(start/dayLength), min(end-start, dayLength-start%dayLength)
			add(&span, Total{Day: day, By: span.By}, length)
			for label, value := range span.Labels {
				if label != "" && wanted(label) {
					add(&span, Total{Day: day, By: span.By, Label: label, Value: value}, length)
				}
			}
			start += length
		}
	}
	return totals
}
