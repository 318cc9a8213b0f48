package agent

import (
	"context"

	"github.com/maas-agent/maas-agent/internal/store"
)

// leasedBackend writes only while the lease holds, and reports the writes that fail. A leader that
// was frozen would otherwise publish stale events, and stop its successor by writing a record.
type leasedBackend struct {
	store.Backend
	held   func() error
	faults faults
}

func (b leasedBackend) Put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	if err := b.held(); err != nil {
		return 0, err
	}
	next, err := b.Backend.Put(ctx, key, value, revision)
	b.faults.records.afterWrite(ctx, err)
	return next, err
}

func (b leasedBackend) Delete(ctx context.Context, key string, revision uint64) error {
	if err := b.held(); err != nil {
		return err
	}
	return b.Backend.Delete(ctx, key, revision)
}

func (b leasedBackend) Publish(ctx context.Context, subject, id string, data []byte) (uint64, error) {
	if err := b.held(); err != nil {
		return 0, err
	}
	sequence, err := b.Backend.Publish(ctx, subject, id, data)
	b.faults.events.afterWrite(ctx, err)
	return sequence, err
}
