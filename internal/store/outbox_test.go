package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

func TestANewLeaderPublishesWhatIsLeftInOrder(t *testing.T) {
	onBench(t, func(b bench) {
		old := b.load(b.memory)
		b.begin(old, "i")
		for step, index := range []int{1, 0, 1} {
			b.check(old.SaveTask(b.Context(), model.Task{Intent: "i", Index: index, Step: fmt.Sprint(step)}))
		}
		b.end(old, "i")

		b.run(b.load(b.memory))
		b.wantEvents("accepted 1", "progress 2", "progress 3", "progress 4", "progress 5", "succeeded 6")
		b.wantKeys("r.intent.i")
		if value := b.memory.Entries()[1].Value; bytes.Contains(value, []byte("specversion")) {
			b.Errorf("the record still carries events: %s", value)
		}
	})
}

func TestAFullEventStreamHoldsWritesBackAndLosesNothing(t *testing.T) {
	onBench(t, func(b bench) {
		back := time.Now().Add(time.Hour)
		s := b.load(b.memory.Connect(func(op, _ string, do func() error) error {
			if op == "publish" && time.Now().Before(back) {
				return errCut
			}
			return do()
		}))
		go func() { _ = s.Run(b.Context()) }()
		const writes = 200
		for n := range writes {
			b.check(rename(b.Context(), s, fmt.Sprint("name", n)))
			if size := len(b.memory.Entries()[1].Value); size > 100<<10 {
				b.Fatalf("the record has grown to %d bytes", size)
			}
		}
		b.check(s.Drain(b.Context()))
		if got := len(b.memory.Events()); got != writes || s.Sequence() != writes || time.Now().Before(back) {
			b.Errorf("%d events, up to sequence %d", got, s.Sequence())
		}
	})
}

func TestAMirrorFollowsTheLeader(t *testing.T) {
	onBench(t, func(b bench) {
		leader, mirror := b.load(b.memory), unloaded(b.memory, "")
		b.check(rename(b.Context(), leader, "a"))
		go func() {
			if err := mirror.Mirror(b.Context(), func() {}); !errors.Is(err, context.Canceled) {
				b.Errorf("the mirror stopped: %v", err)
			}
		}()
		synctest.Wait()
		b.check(rename(b.Context(), leader, "b"))
		b.run(leader)
		if got := mirror.Machines.Get("m").Public(); got.Hostname != "b" || mirror.Sequence() != 2 || mirror.Unpublished() != 0 {
			b.Errorf("the mirror has %s at sequence %d", got.Hostname, mirror.Sequence())
		}
		b.check(leader.RemoveMachine(b.Context(), "m"))
		if b.run(leader); mirror.Machines.Len() != 0 {
			b.Error("the mirror keeps a removed machine")
		}
	})
}
