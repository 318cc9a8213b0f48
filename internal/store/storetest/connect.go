package storetest

import (
	"context"

	"github.com/maas-agent/maas-agent/internal/store"
)

// Connect returns a view whose writes go through intercept. The op is put, delete
// or publish, and the key of a publish is its subject. Calling do makes the write,
// and the writer gets what intercept returns: so a test can fail a write, lose its
// reply, or crash on either side of it. A call whose context has ended does nothing.
func (m *Memory) Connect(intercept func(op, key string, do func() error) error) store.Backend {
	if intercept == nil {
		return m
	}
	return view{m, intercept}
}

type view struct {
	*Memory
	intercept func(op, key string, do func() error) error
}

func (v view) Put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	return v.through(ctx, "put", key, func() (uint64, error) { return v.Memory.Put(ctx, key, value, revision) })
}

func (v view) Delete(ctx context.Context, key string, revision uint64) error {
	_, err := v.through(ctx, "delete", key, func() (uint64, error) { return 0, v.Memory.Delete(ctx, key, revision) })
	return err
}

func (v view) Publish(ctx context.Context, subject, id string, data []byte) (uint64, error) {
	return v.through(ctx, "publish", subject, func() (uint64, error) { return v.Memory.Publish(ctx, subject, id, data) })
}

func (v view) through(ctx context.Context, op, key string, write func() (uint64, error)) (uint64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	var result uint64
	err := v.intercept(op, key, func() (err error) {
		result, err = write()
		return err
	})
	if err != nil {
		return 0, err
	}
	return result, nil
}
