package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/maas-agent/maas-agent/internal/model"
)

// openIntents indexes the intents that have yet to end.
type openIntents struct {
	mu sync.RWMutex
	// ids holds each intent's topics.
	ids     map[string][]string
	byTopic map[string][]string
}

// Topic is what an intent is about, as its sender put it: an allocation or a machine.
// Intents about one topic claim in order of arrival.
func Topic(intent *model.Intent) string {
	if ref := intent.Request.Machine; ref != nil && intent.Request.Allocation == "" {
		return fmt.Sprint(*ref)
	}
	return intent.Allocation
}

func (o *openIntents) note(intent *model.Intent) {
	o.mu.Lock()
	defer o.mu.Unlock()
	id := intent.ID()
	var current []string
	if intent.Open() {
		current = model.Without(model.With([]string{Topic(intent)}, intent.Allocation), "")
	}
	for _, topic := range model.Without(o.ids[id], current...) {
		if o.byTopic[topic] = model.Without(o.byTopic[topic], id); o.byTopic[topic] == nil {
			delete(o.byTopic, topic)
		}
	}
	for _, topic := range model.Without(current, o.ids[id]...) {
		o.byTopic[topic] = append(o.byTopic[topic], id)
	}
	if o.ids[id] = current; !intent.Open() {
		delete(o.ids, id)
	}
}

// OpenCount is the number of intents that have yet to end.
func (e *Engine) OpenCount() int {
	e.open.mu.RLock()
	defer e.open.mu.RUnlock()
	return len(e.open.ids)
}

// OpenIntents returns the intents that have yet to end, in order of arrival.
func (e *Engine) OpenIntents() []*model.Intent {
	e.open.mu.RLock()
	ids := slices.Collect(maps.Keys(e.open.ids))
	e.open.mu.RUnlock()
	return e.stillOpen(ids)
}

// About returns the open intents about a topic, such as an allocation's name, in order of arrival.
func (e *Engine) About(topic string) []*model.Intent {
	e.open.mu.RLock()
	ids := e.open.byTopic[topic]
	e.open.mu.RUnlock()
	return e.stillOpen(ids)
}

func (e *Engine) stillOpen(ids []string) []*model.Intent {
	intents := make([]*model.Intent, 0, len(ids))
	for _, id := range ids {
		if intent := e.store.Intents.Get(id); intent != nil && intent.Open() {
			intents = append(intents, intent)
		}
	}
	slices.SortFunc(intents, func(a, b *model.Intent) int { return cmp.Compare(a.Arrival, b.Arrival) })
	return intents
}
