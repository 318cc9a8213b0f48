package storetest

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/store"
)

func TestMemoryConforms(t *testing.T) {
	Conform(t, func(*testing.T, api.Site) (one, other store.Backend) {
		memory := NewMemory()
		return memory, memory.Connect(func(_, _ string, do func() error) error { return do() })
	})
}

func TestWatchWorksUnderAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := NewMemory()
		watch(trial{t, t.Context(), "a", memory, memory})
	})
}

func TestConnectFailsAWriteOrLosesItsReply(t *testing.T) {
	memory, broken := NewMemory(), errors.New("broken")
	check := trial{T: t}
	var calls []string
	view := memory.Connect(func(op, key string, do func() error) error {
		if calls = append(calls, op+" "+key); key != "r.refused" {
			check.is("the write", do(), nil)
		}
		return broken
	})
	check.is("refused", second(view.Put(t.Context(), "r.refused", []byte("a"), 0)), broken)
	check.is("lost", second(view.Put(t.Context(), "r.lost", []byte("b"), 0)), broken)
	check.same("entries", memory.Entries(), []store.Entry{{Key: "r.lost", Value: []byte("b"), Revision: 1}})
	check.is("delete", view.Delete(t.Context(), "r.lost", 1), broken)
	check.is("publish", second(view.Publish(t.Context(), "subject", "id", []byte("c"))), broken)
	check.same("events", memory.Events(), []Published{{Sequence: 1, Subject: "subject", ID: "id", Data: []byte("c")}})

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	check.is("cancelled", second(view.Put(ctx, "r.late", nil, 0)), context.Canceled)
	check.same("calls", calls, []string{"put r.refused", "put r.lost", "delete r.lost", "publish subject"})
}

func TestHooksGetEachEventOnceAndMayPublish(t *testing.T) {
	memory := NewMemory()
	var ids []string
	memory.OnPublish(func(event Published) {
		_, _ = memory.Publish(t.Context(), "subject", "second", nil)
		ids = append(ids, event.ID)
	})
	_, _ = memory.Publish(t.Context(), "subject", "first", nil)
	trial{T: t}.same("ids", ids, []string{"first", "second"})
}
