package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

var errDown = errors.New("MAAS is down")

func TestALateTaskMayFinishButNotAct(t *testing.T) {
	onBench(t, func(b *bench) {
		start := time.Now()
		b.handler.Steps = steps(func(ctx context.Context, t *Task) Result {
			if time.Now().Equal(start) {
				return Wait("waiting")
			} else if t.Intent.ID() == "finishes" {
				return Done()
			}
			return storeFault(t.Save(ctx))
		})
		b.submit("finishes", 1)
		b.submit("acts", 1)
		b.stop()
		pass(2 * timeout)
		b.restart()
		b.want("finishes", "succeeded")
		b.want("acts", "timeout")
	})
}

func TestACancelDuringATurnRefusesItsWrite(t *testing.T) {
	onBench(t, func(b *bench) {
		var wrote, undone atomic.Bool
		b.handler.Steps = steps(func(ctx context.Context, t *Task) Result {
			time.Sleep(time.Minute)
			err := t.Save(ctx)
			wrote.Store(err == nil)
			return Retry(err, 0)
		})
		b.handler.Undo = steps(func(context.Context, *Task) Result { undone.Store(true); return Done() })
		b.submit("i", 1)
		b.must(b.Stop(b.Context(), "i", api.StateCancelled, nil))
		b.want("i", "running")
		pass(time.Minute)
		if b.want("i", "cancelled"); wrote.Load() || !undone.Load() {
			b.Errorf("wrote: %t, undone: %t", wrote.Load(), undone.Load())
		}
	})
}

func TestSignalsDoNotHurryARetryButMAASComingBackDoes(t *testing.T) {
	onBench(t, func(b *bench) {
		var tries atomic.Int32
		b.handler.Steps = steps(func(_ context.Context, t *Task) Result {
			tries.Add(1)
			t.Watch("noise")
			return Retry(errDown, 0)
		})
		b.submit("i", 1)
		for range 10 {
			b.Signal("noise")
			pass(time.Second)
		}
		if tries.Load() != 4 {
			b.Errorf("%d tries, want those at 0, 1, 3 and 7 s", tries.Load())
		}
		b.Resume()
		if synctest.Wait(); tries.Load() != 5 {
			b.Errorf("%d tries after Resume", tries.Load())
		}
	})
}

func TestCountedTriesSurviveARestart(t *testing.T) {
	onBench(t, func(b *bench) {
		b.handler.Steps = steps(func(context.Context, *Task) Result { return Retry(errDown, 2) })
		b.submit("i", 1)
		b.want("i", "running")
		b.restart()
		b.want("i", "internal")
	})
}

func TestACleanUpOutlastsAnOutage(t *testing.T) {
	onBench(t, func(b *bench) {
		back := time.Now().Add(2 * cleanUpTime)
		b.handler.Steps = steps(func(context.Context, *Task) Result {
			if time.Now().Before(back) {
				return Retry(errDown, 0)
			}
			return Done()
		})
		b.handler.Undo = b.handler.Steps
		b.submit("i", 1)
		pass(time.Until(back) - time.Second)
		b.want("i", "running")
		pass(time.Minute)
		if notes := b.want("i", "timeout").Machines[0].Notes; notes != nil {
			b.Errorf("the clean-up did not finish: %v", notes)
		}
	})
}

func TestSlotsGoInOrderAndStopTheClockThroughRestarts(t *testing.T) {
	onBench(t, func(b *bench) {
		const work = 50 * time.Minute
		b.handler.Steps = steps(func(_ context.Context, t *Task) Result {
			switch {
			case !t.TakeSlot("slot"):
				return Wait("queued")
			case t.Try.Until.IsZero():
				t.Try.Until = time.Now().Add(work)
			case !time.Now().Before(t.Try.Until):
				return Done()
			}
			return Wait("working").Until(t.Try.Until)
		})
		ids := []string{"z", "m", "a"}
		for _, id := range ids {
			b.submit(id, 1)
		}
		for i, id := range ids {
			b.restart()
			b.want(id, "running")
			for _, later := range ids[i+1:] {
				b.want(later, "queued")
			}
			pass(work)
			b.want(id, "succeeded")
		}
	})
}

func TestALockOutlivesARestartButNotItsIntent(t *testing.T) {
	onBench(t, func(b *bench) {
		b.handler.Steps = steps(func(_ context.Context, t *Task) Result {
			if t.Lock("machine") && t.Intent.ID() == "second" {
				return Done()
			}
			return Wait("waiting")
		})
		b.submit("first", 1)
		b.submit("second", 1)
		b.restart()
		b.want("second", "running")
		b.must(b.Stop(b.Context(), "first", api.StateCancelled, nil))
		b.want("second", "succeeded")
		if len(b.locks.holders)+len(b.signals.watchers)+len(b.signals.watching)+len(b.pauses.byID)+b.OpenCount() > 0 {
			b.Errorf("left behind: %v %v %v", b.locks.holders, b.signals.watching, b.pauses.byID)
		}
	})
}

func TestNoStepRunsBeforeTheGateOpens(t *testing.T) {
	onBench(t, func(b *bench) {
		var gate atomic.Pointer[Result]
		gate.Store(new(Wait("")))
		b.gate = func(t *Task) Result { t.Watch("gate"); return *gate.Load() }
		b.handler.Steps = steps(func(context.Context, *Task) Result { return Done() })
		b.submit("i", 1)
		gate.Store(new(Retry(errDown, 0)))
		b.Signal("gate")
		if message := b.want("i", "running").Machines[0].Message; !strings.Contains(message, errDown.Error()) {
			b.Errorf("the message is %q", message)
		}
		gate.Store(new(Done()))
		b.Resume()
		b.want("i", "succeeded")
	})
}

func TestATaskThatOutgrowsItsRecordFails(t *testing.T) {
	onBench(t, func(b *bench) {
		b.handler.Steps = steps(func(_ context.Context, t *Task) Result {
			t.Lock("machine")
			t.Set.Description = new(strings.Repeat("x", 1<<20))
			return Done()
		})
		b.submit("i", 1)
		if b.want("i", "invalid"); b.LockedBy("machine") != "" {
			b.Error("it keeps its lock")
		}
	})
}

func TestOneFailureStopsTheOthersOnlyIfItIsAllOrNothing(t *testing.T) {
	for _, all := range []bool{false, true} {
		onBench(t, func(b *bench) {
			undone := make([]bool, 2)
			b.handler.AllOrNothing = func(*model.Intent, *model.Task) bool { return all }
			b.handler.Steps = steps(func(_ context.Context, t *Task) Result {
				if t.Index == 1 {
					return Fail(model.Errorf(api.CodeWrongState, "no"))
				}
				return Wait("working")
			})
			b.handler.Undo = steps(func(_ context.Context, t *Task) Result { undone[t.Index] = true; return Done() })
			b.submit("i", 2)
			b.want("i", map[bool]string{false: "running", true: "wrong_state"}[all])
			if !slices.Equal(undone, []bool{all, all}) {
				b.Errorf("undone: %v", undone)
			}
		})
	}
}
