package fleet

import (
	"context"
	"slices"
	"sync"
)

// batches join the reads that are asked for while one of their kind is under way.
type batches struct {
	mu            sync.Mutex
	next, running map[string]*batch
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
	b.mu.Lock()
	joined, following := b.next[kind]
	if !following {
		joined = &batch{done: make(chan struct{})}
		b.next[kind] = joined
	}
	joined.ids = append(joined.ids, ids...)
	ahead := b.running[kind]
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
		case <-ctx.Done():
		}
	}
	b.mu.Lock()
	delete(b.next, kind)
	b.running[kind] = joined
	b.mu.Unlock()

	slices.Sort(joined.ids)
	joined.found, joined.err = read(slices.Compact(joined.ids))
	joined.abandoned = joined.err != nil && ctx.Err() != nil

	b.mu.Lock()
	if b.running[kind] == joined {
		delete(b.running, kind)
	}
	b.mu.Unlock()
	close(joined.done)
	return joined.found, joined.err
}
