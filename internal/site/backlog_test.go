package site_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
	"github.com/maas-agent/maas-agent/internal/store"
)

// slowStream takes up to a second over each event, so that those sent together arrive in any order.
type slowStream struct{ store.Backend }

func (s slowStream) Publish(ctx context.Context, subject, id string, data []byte) (uint64, error) {
	time.Sleep(rand.N(time.Second))
	return s.Backend.Publish(ctx, subject, id, data)
}

func TestABacklogOfEventsKeepsEachIntentsOrder(t *testing.T) {
	const intents = 200
	sitetest.Run(t, simulator.Options{}, func(w *sitetest.World) {
		w.Backend = slowStream{w.Backend}
		var ids []string
		for range intents {
			ids = append(ids, w.Submit(`{kind: allocate, wait: 10s}`))
		}
		if w.Pass(30 * time.Second); len(w.Events("intent.accepted", "")) != intents {
			w.T.Errorf("%d of %d are accepted, as if one at a time", len(w.Events("intent.accepted", "")), intents)
		}
		for _, id := range ids {
			w.Failed(w.Await(id), api.CodeNoCapacity)
			for i, event := range w.Events("", id) {
				if revision := sitetest.Data[api.Intent](event).Revision; revision != uint64(i+1) {
					w.T.Fatalf("event %d of %s has revision %d", i+1, id, revision)
				}
			}
		}
	})
}
