package maas

import (
	"context"
	"sync/atomic"
	"time"
)

type (
	laneKey    struct{}
	patientKey struct{}
	meterKey   struct{}
)

// Urgent puts a context's requests ahead of all that are waiting.
func Urgent(ctx context.Context) context.Context {
	return context.WithValue(ctx, laneKey{}, laneUrgent)
}

// Background makes a context's requests yield to all others, and go one at a time.
func Background(ctx context.Context) context.Context {
	return context.WithValue(ctx, laneKey{}, laneBackground)
}

func laneOf(ctx context.Context) lane {
	if l, ok := ctx.Value(laneKey{}).(lane); ok {
		return l
	}
	return laneNormal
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
