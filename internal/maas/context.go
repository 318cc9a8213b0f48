package maas

import (
	"context"
	"sync/atomic"
	"time"
)

type (
	flowKey      struct{}
	patientKey   struct{}
	meterKey     struct{}
	longListsKey struct{}
)

// WithFlow has a context's requests count against a flow.
func WithFlow(ctx context.Context, flow Flow) context.Context {
	return context.WithValue(ctx, flowKey{}, flow)
}

// WithPriority is WithFlow for the agent's own requests.
func WithPriority(ctx context.Context, priority Priority) context.Context {
	return WithFlow(ctx, Flow{Priority: priority})
}

// FlowOf returns the flow that a context's requests count against.
func FlowOf(ctx context.Context) Flow {
	flow, _ := ctx.Value(flowKey{}).(Flow)
	return flow
}

// Patient gives a context's requests 15 minutes each, for calls on the whole fleet.
func Patient(ctx context.Context) context.Context {
	return context.WithValue(ctx, patientKey{}, true)
}

func isPatient(ctx context.Context) bool { return ctx.Value(patientKey{}) != nil }

type meter struct {
	spent atomic.Int64
	outer *meter
}

// Meter returns a function that tells how long MAAS has spent on the returned
// context's requests. Their wait for the budget does not count.
func Meter(ctx context.Context) (context.Context, func() time.Duration) {
	m := &meter{outer: meterOf(ctx)}
	return context.WithValue(ctx, meterKey{}, m), func() time.Duration { return time.Duration(m.spent.Load()) }
}

func meterOf(ctx context.Context) *meter {
	m, _ := ctx.Value(meterKey{}).(*meter)
	return m
}

func charge(ctx context.Context, took time.Duration) {
	for m := meterOf(ctx); m != nil; m = m.outer {
		m.spent.Add(int64(took))
	}
}

// WithLongLists has machines listed in as few requests as may be, though urgent work then waits longer behind each.
func WithLongLists(ctx context.Context) context.Context {
	return context.WithValue(ctx, longListsKey{}, true)
}

func listSizeOf(ctx context.Context) int {
	if ctx.Value(longListsKey{}) != nil {
		return batchSize
	}
	return ListSize
}
