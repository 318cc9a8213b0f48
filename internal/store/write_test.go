package store_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

func TestEveryFirstReplyMayBeLost(t *testing.T) {
	onBench(t, func(b bench) {
		lose := map[string]bool{}
		s := b.load(b.memory.Connect(func(op, key string, do func() error) error {
			err := do()
			if lose[op+key] = !lose[op+key]; lose[op+key] {
				return errCut
			}
			return err
		}))
		b.check(rename(b.Context(), s, "a"))
		b.check(rename(b.Context(), s, "b"))
		b.check(s.RemoveMachine(b.Context(), "m"))
		b.run(s)
		b.wantEvents("discovered 1", "changed 2", "removed 3")
		b.wantKeys()
	})
}

func TestAWriteWaitsOutAnHourWithoutNATS(t *testing.T) {
	onBench(t, func(b bench) {
		back, tries := time.Now().Add(time.Hour), 0
		s := b.load(b.memory.Connect(func(_, _ string, do func() error) error {
			if tries++; time.Now().Before(back) {
				return errCut
			}
			return do()
		}))
		b.check(rename(b.Context(), s, "a"))
		if late := time.Since(back); late > 5*time.Second || tries > 800 {
			b.Errorf("it was written %s after NATS came back, at try %d", late, tries)
		}
	})
}

func TestACallerThatHangsUpDoesNotStopTheLeader(t *testing.T) {
	onBench(t, func(b bench) {
		var hangUp context.CancelFunc
		s := b.load(b.memory.Connect(func(_, _ string, do func() error) error {
			if err := do(); hangUp == nil {
				return err
			}
			hangUp()
			hangUp = nil
			return context.Canceled
		}))
		abandon := func() {
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			if hangUp = cancel; rename(ctx, s, "abandoned") == nil {
				b.Fatal("the write was not given up")
			}
		}
		b.check(rename(b.Context(), s, "a"))
		abandon()
		b.check(s.RemoveMachine(b.Context(), "m"))
		abandon()
		b.run(s)
		b.wantEvents("discovered 1", "removed 2")
		b.wantKeys()
	})
}

func TestANewLeaderStopsTheOldOnesWrites(t *testing.T) {
	for _, status := range []model.TaskStatus{model.TaskWorking, model.TaskDone} {
		onBench(t, func(b bench) {
			old := b.load(b.memory)
			b.begin(old, "i")
			b.check(old.SaveTask(b.Context(), model.Task{Intent: "i", Status: status}))
			current := b.load(b.memory)

			for what, err := range map[string]error{
				"saving a task":        old.SaveTask(b.Context(), model.Task{Intent: "i", Step: "late"}),
				"saving a new machine": rename(b.Context(), old, "a"),
				"running":              old.Run(b.Context()),
			} {
				if !errors.Is(err, store.ErrSuperseded) {
					b.Errorf("%s gives the old leader %v", what, err)
				}
			}
			b.check(current.SaveTask(b.Context(), model.Task{Intent: "i", Step: "next"}))
		})
	}
}
