package bus

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

const leaseKey = "leader"

// lease is one agent's view of the key that says who leads. The key holds no time:
// the holder keeps rewriting it, and each agent times the changes by its own clock.
// An empty value is a lease that was given up.
type lease struct {
	LeadOptions
	bucket *bucket
	// value is this process's alone, even if another has the same name.
	value []byte
	// revision is the key's last known one, and mine says that it may hold value.
	revision uint64
	mine     bool
	// renewed is when the last write that is known to have worked was sent.
	renewed atomic.Pointer[time.Time]
}

func newLease(leases *bucket, options LeadOptions) *lease {
	value, _ := json.Marshal(map[string]string{"agent": options.Agent, "run": rand.Text()})
	return &lease{LeadOptions: options, bucket: leases, value: value}
}

// age reads both clocks, since the monotonic one stops while a host is suspended.
func (l *lease) age() time.Duration {
	renewed := *l.renewed.Load()
	return max(time.Since(renewed), time.Since(renewed.Round(0)))
}

// acquire returns true with the lease, or false once ctx or the connection has ended.
func (l *lease) acquire(ctx context.Context) bool {
	var seen store.Entry
	var takeAt time.Time
	var failing bool
	for ; ctx.Err() == nil && !l.bucket.bus.nc.IsClosed(); model.Sleep(ctx, l.Renew/4) {
		entry, err := l.look(ctx)
		if l.OnReadError != nil && ctx.Err() == nil {
			l.OnReadError(err)
		}
		if err != nil {
			failing = true
			continue
		}
		now := time.Now()
		switch {
		case bytes.Equal(entry.Value, l.value), len(entry.Value) == 0 && !entry.Deleted, entry.Deleted && len(seen.Value) == 0 && takeAt.IsZero():
			takeAt = now
		case entry.Revision != seen.Revision:
			// This includes a lease that was deleted, whose holder may not know yet.
			takeAt = now.Add(l.TTL)
		case failing && takeAt.Before(now.Add(3*l.Renew)):
			// The holder was probably cut off too, and gets its turn to renew.
			takeAt = now.Add(3 * l.Renew)
		}
		seen, failing = entry, false
		if l.Alone || !now.Before(takeAt) {
			l.revision, l.mine = entry.Revision, true
			if l.write(ctx, l.value) == nil {
				return true
			}
		}
	}
	return false
}

// look reads the lease, and makes the bucket if need be.
func (l *lease) look(ctx context.Context) (store.Entry, error) {
	entry, err := l.read(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err = l.bucket.bus.Ensure(ctx); err == nil {
			return l.read(ctx)
		}
		return entry, err
	}
	return entry, explain(err)
}

func (l *lease) read(ctx context.Context) (store.Entry, error) {
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	entry, err := l.bucket.Get(ctx, leaseKey)
	if errors.Is(err, store.ErrNotFound) {
		return store.Entry{Deleted: true}, nil
	}
	return entry, err
}

// bounded gives up on a lost reply soon enough to try again within the lease.
func (l *lease) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if l.Alone {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, 3*l.Renew/2)
}

// write gives ErrLeaseLost if someone else has written since this agent did.
func (l *lease) write(ctx context.Context, value []byte) error {
	for {
		sent := time.Now()
		attempt, cancel := l.bounded(ctx)
		revision, err := l.bucket.Put(attempt, leaseKey, value, l.revision)
		cancel()
		if err == nil {
			l.revision = revision
			l.renewed.Store(&sent)
			return nil
		}
		if !errors.Is(err, store.ErrConflict) && !errors.Is(err, jetstream.ErrNoStreamResponse) {
			return err
		}
		entry, readErr := l.read(ctx)
		switch {
		case errors.Is(readErr, jetstream.ErrStreamNotFound), readErr == nil && !bytes.Equal(entry.Value, l.value):
			l.mine = false
			return ErrLeaseLost
		case readErr != nil, entry.Revision == l.revision:
			return err
		}
		// An earlier write of this agent's worked, and its reply was lost.
		l.revision = entry.Revision
	}
}

// release lets a standby take over at once. If it fails, the lease lapses instead.
func (l *lease) release(ctx context.Context) {
	if !l.mine {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*l.Renew)
	defer cancel()
	// Look first: the last known revision may be that of another agent's lease.
	if entry, err := l.read(ctx); err == nil && bytes.Equal(entry.Value, l.value) {
		l.revision = entry.Revision
		_ = l.write(ctx, nil)
	}
	l.mine = false
}
