package engine

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/internal/store/storetest"
)

const (
	timeout     = time.Hour
	cleanUpTime = 10 * time.Hour
)

// bench runs one handler, whose claim makes as many tasks as the request counts.
type bench struct {
	*testing.T
	*Engine
	handler Handler
	gate    func(*Task) Result
	memory  *storetest.Memory
	stop    func()
	arrived uint64
}

type noMeter struct{}

func (noMeter) IntentEnded(string, string, time.Duration) {}
func (noMeter) StepEnded(string, string, time.Duration)   {}

func onBench(t *testing.T, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{T: t, memory: storetest.NewMemory(), stop: func() {}, gate: func(*Task) Result { return Done() }}
		b.handler.Claim = func(_ context.Context, c *Claim) Result {
			c.Tasks = make([]model.Task, c.Intent.Request.Count)
			return Done()
		}
		defer func() { b.stop() }()
		test(b)
	})
}

func steps(runs ...func(context.Context, *Task) Result) (list []Step) {
	for i, run := range runs {
		list = append(list, Step{Name: string(rune('a' + i)), Run: run})
	}
	return list
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// restart kills any engine that is running, and starts one on the same records.
func (b *bench) restart() {
	b.stop()
	logger := slog.New(slog.DiscardHandler)
	records := store.New(b.memory, store.Options{Site: "s", Logger: logger})
	b.must(records.Load(b.Context()))
	b.Engine = New(records, Options{Limits: map[string]int{"slot": 1}, CleanUp: cleanUpTime, Gate: b.gate, Meter: noMeter{}, Logger: logger})
	b.Handle(map[api.Kind]Handler{api.KindDeploy: b.handler})
	ctx, cancel := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = records.Run(ctx) })
	running.Go(func() { b.Engine.Run(ctx) })
	b.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (b *bench) submit(id string, tasks int) {
	if b.Engine == nil {
		b.restart()
	}
	b.arrived++
	intent := &model.Intent{
		Request: api.Request{ID: id, Kind: api.KindDeploy, Count: tasks}, Phase: model.PhaseClaim,
		Arrival: b.arrived, StoredAt: time.Now(), Deadline: time.Now().Add(timeout),
	}
	_, err := b.store.AddIntent(b.Context(), intent, nil)
	b.must(err)
	b.Start(intent)
	synctest.Wait()
}

func pass(length time.Duration) {
	time.Sleep(length)
	synctest.Wait()
}

// want takes a state, or the code of a failure.
func (b *bench) want(id, state string) api.Intent {
	b.Helper()
	synctest.Wait()
	intent := b.store.PublicIntent(b.store.Intents.Get(id))
	got := string(intent.State)
	if intent.State == api.StateFailed {
		got = string(intent.Error.Code)
	}
	if got != state {
		b.Fatalf("%s is %s, want %s: %+v", id, got, state, intent.Error)
	}
	return intent
}
