package engine

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

func TestAClaimThatIsCancelledMeanwhileKeepsNothing(t *testing.T) {
	onBench(t, func(b *bench) {
		b.handler.Claim = func(_ context.Context, c *Claim) Result {
			time.Sleep(time.Minute)
			c.Tasks = []model.Task{{Locks: []string{"machine"}}}
			c.Commit = func(context.Context) error { b.Error("the claim was committed"); return nil }
			return Done()
		}
		b.handler.Steps = steps(func(context.Context, *Task) Result { b.Error("a step ran"); return Done() })
		b.submit("i", 1)
		b.must(b.Stop(b.Context(), "i", api.StateCancelled, nil))
		pass(2 * time.Minute)
		if b.want("i", "cancelled"); b.LockedBy("machine") != "" || len(b.memory.Entries()) != 2 {
			b.Errorf("locked by %q, with %d keys", b.LockedBy("machine"), len(b.memory.Entries()))
		}
	})
}

func TestAnIntentThatIsStoppedDuringItsCommitSettlesAfterIt(t *testing.T) {
	// With no tasks, as in a renew, the commit is all that the intent does, so it is too late to cancel it.
	for tasks, state := range []string{"succeeded", "cancelled"} {
		for _, prompt := range []bool{false, true} {
			onBench(t, func(b *bench) {
				var open atomic.Bool
				b.handler.Claim = func(_ context.Context, c *Claim) Result {
					c.Tasks = make([]model.Task, tasks)
					c.Commit = func(context.Context) error { time.Sleep(time.Second); open.Store(true); return nil }
					return Done()
				}
				b.handler.Prompt, b.handler.Steps = prompt, steps(func(context.Context, *Task) Result { return Wait("for ever") })
				b.handler.Settle = func(context.Context, *Claim) Result { open.Store(false); return Done() }
				b.submit("i", tasks)
				b.must(b.Stop(b.Context(), "i", api.StateCancelled, nil))
				pass(time.Minute)
				if b.want("i", state); open.Load() {
					b.Error("what the commit stored was never settled")
				}
			})
		}
	}
}

func TestACommitMayStopAnotherIntent(t *testing.T) {
	onBench(t, func(b *bench) {
		b.handler.Claim = func(_ context.Context, c *Claim) Result {
			if c.Intent.ID() == "waiting" {
				return Wait("for ever")
			}
			c.Commit = func(ctx context.Context) error { return b.Stop(ctx, "waiting", api.StateCancelled, nil) }
			return Done()
		}
		b.submit("waiting", 0)
		b.submit("cancel", 0)
		b.want("waiting", "cancelled")
		b.want("cancel", "succeeded")
	})
}

func TestAClaimThatOutlastsItsIntentLeavesNothingInMemory(t *testing.T) {
	onBench(t, func(b *bench) {
		b.handler.Claim = func(_ context.Context, c *Claim) Result {
			time.Sleep(time.Minute)
			c.Watch("something")
			return Retry(errors.New("no answer"), 0)
		}
		b.submit("i", 1)
		b.must(b.Stop(b.Context(), "i", api.StateCancelled, nil))
		pass(time.Hour)
		if len(b.signals.watchers) > 0 || len(b.signals.watching) > 0 || len(b.pauses.byID) > 0 {
			b.Errorf("it still watches %v, and has the pauses %v", b.signals.watching, b.pauses.byID)
		}
	})
}

func TestAPanicFailsOnlyItsIntent(t *testing.T) {
	onBench(t, func(b *bench) {
		in := func(place string, intent *model.Intent) Result {
			if intent.ID() == place {
				panic(place)
			}
			return Done()
		}
		b.handler = Handler{
			Claim: func(_ context.Context, c *Claim) Result {
				c.Tasks = make([]model.Task, 1)
				c.Commit = func(context.Context) error { in("commit", c.Intent); return nil }
				return in("claim", c.Intent)
			},
			Steps: steps(func(_ context.Context, t *Task) Result { return in("step", t.Intent) }),
			// It reads the same state as the step, and so panics too if that is damaged.
			AllOrNothing: func(intent *model.Intent, _ *model.Task) bool { return in("step", intent).Passed() },
			Settle:       func(_ context.Context, c *Claim) Result { return in("settle", c.Intent) },
		}
		for id, state := range map[string]string{"claim": "internal", "commit": "internal", "step": "internal", "settle": "succeeded", "other": "succeeded"} {
			b.submit(id, 1)
			b.want(id, state)
		}
	})
}

func TestAResultTooLargeForNATSIsTrimmed(t *testing.T) {
	long := []string{strings.Repeat("x", 30<<10)}
	for name, bloat := range map[string]func(*Task){
		"events": func(t *Task) { t.Events = long },
		"tags":   func(t *Task) { t.Summary.Tags = long },
	} {
		onBench(t, func(b *bench) {
			b.handler.Steps = steps(func(_ context.Context, t *Task) Result {
				t.SystemID, t.Summary.IPAddresses = "m", []string{"192.0.2.1"}
				bloat(t)
				return Done()
			})
			b.submit("i", 20)
			machines := b.want("i", "succeeded").Machines
			if len(machines) != 20 || machines[19].SystemID != "m" || name == "events" && len(machines[19].IPAddresses) != 1 {
				b.Errorf("with long %s the result is %.200v", name, machines)
			}
		})
	}
}
