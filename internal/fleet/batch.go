package fleet

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
)

// batchPatience is the longest that a read waits for the one before it, which may be stuck.
const batchPatience = 2 * time.Second

// batches join the reads that are asked for while one of their kind is under way. Each flow has its own,
// or a read of one machine would wait for a large job's, and then take as long.
type batches struct {
	mu            sync.Mutex
	next, running map[batchKey]*batch
}

type batchKey struct {
	kind string
	flow maas.Flow
}

type batch struct {
	ids   []string
	done  chan struct{}
	found []string
	err   error
	// abandoned says that the caller who made the request gave up, as a plan may.
	abandoned bool
}

// join never shares a read that began before it was called.
func (b *batches) join(ctx context.Context, kind string, ids []string, read func(ids []string) ([]string, error)) ([]string, error) {
	key := batchKey{kind, maas.FlowOf(ctx)}
	b.mu.Lock()
	joined, following := b.next[key]
	if !following {
		joined = &batch{done: make(chan struct{})}
		b.next[key] = joined
	}
	joined.ids = append(joined.ids, ids...)
	ahead := b.running[key]
	b.mu.Unlock()

	if following {
		select {
		case <-joined.done:
			if joined.abandoned {
				return b.join(ctx, kind, ids, read)
			}
			return joined.found, joined.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if ahead != nil {
		select {
		case <-ahead.done:
		case <-time.After(batchPatience):
		case <-ctx.Done():
		}
	}
	b.mu.Lock()
	delete(b.next, key)
	b.running[key] = joined
	b.mu.Unlock()

	slices.Sort(joined.ids)
	joined.found, joined.err = read(slices.Compact(joined.ids))
	joined.abandoned = joined.err != nil && ctx.Err() != nil

	b.mu.Lock()
	if b.running[key] == joined {
		delete(b.running, key)
	}
	b.mu.Unlock()
	close(joined.done)
	return joined.found, joined.err
}
