package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// maxCarried is how many bytes of unpublished events a record may have before its next write waits.
	maxCarried = 64 << 10
	// compactDelay lets a record's next write clear its published events for nothing.
	compactDelay = 2 * time.Second
	// batchSize events are published at once when more than that are waiting.
	batchSize = 64
)

// event is an event that a record carries until it has been published.
type event struct {
	Subject string `json:"subject"`
	ID      string `json:"id"`
	// Order sorts the events that a new leader finds.
	Order int64           `json:"order"`
	Body  json.RawMessage `json:"body"`

	published atomic.Bool
}

type rowRef struct {
	table table
	id    string
}

type queued struct {
	*event
	from rowRef
}

// outbox publishes events in the order of their saves, which keeps each record's in order. Only a backlog goes in batches.
type outbox struct {
	mu        sync.Mutex
	queue     []queued
	lastOrder int64
	// uncompacted holds the rows whose stored value has published events, and since when.
	uncompacted map[rowRef]time.Time
	ready       chan struct{}
	// advanced is closed at the next publication.
	advanced chan struct{}
}

func (s *Store) newEvent(record, name, what string, data any) *event {
	return s.newAnswer(0, record, name, what, data)
}

// newAnswer is an event about a message of the intent stream.
func (s *Store) newAnswer(cause uint64, record, name, what string, data any) *event {
	now := time.Now()
	id := rand.Text()
	body := encode(api.Event{
		SpecVersion: "1.0", ID: id, Source: "/maas/" + string(s.options.Site), Type: "maas." + record + "." + what,
		Subject: name, Cause: cause, Time: now.UTC(), DataContentType: "application/json", Data: encode(data),
	})
	s.outbox.mu.Lock()
	defer s.outbox.mu.Unlock()
	s.outbox.lastOrder = max(s.outbox.lastOrder+1, now.UnixNano())
	return &event{Subject: s.options.Site.EventSubject(record, name, what), ID: id, Order: s.outbox.lastOrder, Body: body}
}

// Announce publishes an agent event, which belongs to no record.
func (s *Store) Announce(what string, health api.Health, cause uint64) {
	s.outbox.add(nil, "", []*event{s.newAnswer(cause, "agent", "", what, health)})
}

// Unpublished is the number of events that wait for the stream.
func (s *Store) Unpublished() int {
	s.outbox.mu.Lock()
	defer s.outbox.mu.Unlock()
	return len(s.outbox.queue)
}

// Drain waits until the events that are queued now have been published.
func (s *Store) Drain(ctx context.Context) error {
	s.outbox.mu.Lock()
	var last *event
	if len(s.outbox.queue) > 0 {
		last = s.outbox.queue[len(s.outbox.queue)-1].event
	}
	s.outbox.mu.Unlock()
	return s.outbox.await(ctx, func() bool { return last == nil || last.published.Load() })
}

// Flush publishes and compacts what it can before ctx ends. It is for after Run, at a clean stop.
func (s *Store) Flush(ctx context.Context) {
	for more := true; more; {
		more = s.publishNext(ctx)
	}
	s.compact(ctx, time.Now())
}

func (s *Store) publishUntil(ctx context.Context) {
	for ctx.Err() == nil {
		if s.publishNext(ctx) {
			continue
		}
		select {
		case <-s.outbox.ready:
		case <-ctx.Done():
		}
	}
}

func (s *Store) publishNext(ctx context.Context) bool {
	o := &s.outbox
	o.mu.Lock()
	if len(o.queue) == 0 {
		o.queue = nil
		o.mu.Unlock()
		return false
	}
	batch := nextBatch(o.queue)
	o.mu.Unlock()

	sequences := make([]uint64, len(batch))
	var group errgroup.Group
	for i, next := range batch {
		group.Go(func() (err error) {
			sequences[i], err = s.publish(ctx, next.event)
			return err
		})
	}
	if group.Wait() != nil {
		return false
	}
	s.sequence.Store(max(slices.Max(sequences), s.Sequence()))
	for _, next := range batch {
		if next.published.Store(true); next.from.table != nil {
			o.compactLater(next.from.table, next.from.id)
		}
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.queue[:len(batch)])
	o.queue = o.queue[len(batch):]
	if o.advanced != nil {
		close(o.advanced)
		o.advanced = nil
	}
	return true
}

// nextBatch is the first event or, in a backlog, the first few that tell of the progress of different intents.
// One at a time, a round trip each, would hold back a burst of intents. An outcome overtakes nothing.
func nextBatch(queue []queued) []queued {
	intents := map[string]bool{}
	for _, next := range queue[:min(len(queue), batchSize)] {
		what := path.Ext(next.Subject)
		intent := strings.TrimSuffix(next.Subject, what)
		if len(queue) <= batchSize || what != ".accepted" && what != ".progress" || intents[intent] {
			break
		}
		intents[intent] = true
	}
	return slices.Clone(queue[:max(len(intents), 1)])
}

func (s *Store) publish(ctx context.Context, e *event) (uint64, error) {
	sequence, err := persist(ctx, s, e.Subject, func() (uint64, error) { return s.backend.Publish(ctx, e.Subject, e.ID, e.Body) })
	if errors.Is(err, ErrTooLarge) {
		s.options.Logger.Error("dropped an event that is larger than NATS allows; raise max_payload", "subject", e.Subject)
		return 0, nil
	}
	return sequence, err
}

func (s *Store) compactUntil(ctx context.Context) {
	tick := time.NewTicker(compactDelay)
	defer tick.Stop()
	for {
		select {
		case now := <-tick.C:
			s.compact(ctx, now.Add(-compactDelay))
		case <-ctx.Done():
			return
		}
	}
}

// compact goes one row at a time, so that it takes little from the writes that intents wait for.
func (s *Store) compact(ctx context.Context, before time.Time) {
	o := &s.outbox
	o.mu.Lock()
	due := maps.Clone(o.uncompacted)
	maps.DeleteFunc(o.uncompacted, func(_ rowRef, since time.Time) bool { return !since.After(before) })
	o.mu.Unlock()
	for ref, since := range due {
		if !since.After(before) && ref.table.compact(ctx, ref.id) != nil {
			o.compactLater(ref.table, ref.id)
		}
	}
}

func (o *outbox) add(from table, id string, events []*event) {
	if len(events) == 0 {
		return
	}
	o.mu.Lock()
	for _, e := range events {
		o.queue = append(o.queue, queued{e, rowRef{from, id}})
		o.lastOrder = max(o.lastOrder, e.Order)
	}
	o.mu.Unlock()
	select {
	case o.ready <- struct{}{}:
	default:
	}
}

func (o *outbox) sort() {
	o.mu.Lock()
	defer o.mu.Unlock()
	slices.SortStableFunc(o.queue, func(a, b queued) int { return cmp.Compare(a.Order, b.Order) })
}

func (o *outbox) compactLater(from table, id string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.uncompacted == nil {
		o.uncompacted = map[rowRef]time.Time{}
	}
	o.uncompacted[rowRef{from, id}] = time.Now()
}

// withRoom returns those of events that are unpublished, once they are few enough to carry.
func (o *outbox) withRoom(ctx context.Context, events []*event) ([]*event, error) {
	err := o.await(ctx, func() bool {
		events = unpublished(events)
		size := 0
		for _, e := range events {
			size += len(e.Body)
		}
		return size <= maxCarried
	})
	return events, err
}

func (o *outbox) await(ctx context.Context, done func() bool) error {
	for {
		o.mu.Lock()
		if done() {
			o.mu.Unlock()
			return nil
		}
		if o.advanced == nil {
			o.advanced = make(chan struct{})
		}
		advanced := o.advanced
		o.mu.Unlock()
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func unpublished(events []*event) []*event {
	var left []*event
	for _, e := range events {
		if !e.published.Load() {
			left = append(left, e)
		}
	}
	return left
}
