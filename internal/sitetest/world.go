// Package sitetest runs a whole site, with a simulated MAAS and an in-memory
// bucket, on testing/synctest's clock. Hours of provisioning take milliseconds.
package sitetest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/metrics"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/site"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/internal/store/storetest"
	"github.com/maas-agent/maas-agent/policies"
)

// Versions are the simulated MAAS versions.
var Versions = []string{"3.4", "3.7"}

// unread is where the agents count whose test looks at no metrics.
var unread = metrics.New("test")

// World is a MAAS, a bucket, an intent stream and the agent that works on them.
// The agent starts at the first Start, Submit or Do, so that Config can be changed before.
type World struct {
	T      *testing.T
	MAAS   *simulator.MAAS
	Memory *storetest.Memory
	Config config.Config
	// Names is what the agent's resolver knows. No real lookup is ever made.
	Names Resolver
	// Backend and Transport are the agent's ways to Memory and MAAS. A test may wrap them.
	Backend   store.Backend
	Transport http.RoundTripper
	// Metrics, if set, is what every agent counts in.
	Metrics *metrics.Metrics
	// Opened, if set, gets each agent after it has loaded its records and before it does anything.
	Opened func(*site.Site)

	policies atomic.Pointer[policies.List]
	log      logBuffer
	started  bool

	mu     sync.Mutex
	agent  *process
	stream stream
	seen   seen
	// crashed says that the agent is to come back by itself.
	crashed bool

	// over is closed when the test has returned, and helpers then end.
	over    chan struct{}
	helpers sync.WaitGroup
}

type process struct {
	site *site.Site
	ctx  context.Context
	// stopIntake takes only the intent stream from the agent.
	stop, stopIntake context.CancelFunc
	err              error
	// loaded is closed once site is set, or cannot be.
	loaded, done chan struct{}
}

// Run runs a test in a new world.
func Run(t *testing.T, options simulator.Options, test func(*World)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &World{T: t, Memory: storetest.NewMemory(), Config: config.Default(), Names: Resolver{}}
		options.Client = w.client(options.Client)
		sim, err := simulator.New(options)
		if err != nil {
			t.Fatal(err)
		}
		w.MAAS, w.Transport = sim, sim
		w.Backend, w.over = w.Memory, make(chan struct{})
		w.Config.MAAS.URL, w.Config.MAAS.APIKey = "http://maas.test:5240/MAAS", simulator.AdminKey
		w.Config.HTTP.PublicURL = "https://agent.test"
		// Polling every second would be most of a test's work.
		w.Config.Poll = config.Poll{Events: api.Duration(5 * time.Second), Waiting: "@every 10m", Census: "@every 5m", Resync: "@every 1h"}
		w.stream.wake, w.seen.changed = make(chan struct{}, 1), make(chan struct{})
		w.Memory.OnPublish(w.published)
		defer func() {
			close(w.over)
			w.helpers.Wait()
			w.Stop()
			sim.Close()
			if _, stack, panicked := strings.Cut(w.Log(), "msg=panic"); panicked {
				t.Errorf("a handler panicked: %.3000s", stack)
			}
			if t.Failed() || os.Getenv("SITETEST_LOG") != "" {
				t.Log("the agent's log:\n" + w.log.tail(8<<10))
			}
		}()
		test(w)
	})
}

// RunBoth runs a test on each MAAS version, with that many Ready machines.
func RunBoth(t *testing.T, machines int, test func(*World)) {
	t.Helper()
	for _, version := range Versions {
		t.Run(version, func(t *testing.T) { Run(t, simulator.Options{Version: version, Machines: machines}, test) })
	}
}

// Start starts an agent, unless one is running.
func (w *World) Start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started = true; w.agent != nil {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	reading, stopIntake := context.WithCancel(ctx)
	agent := &process{ctx: ctx, stop: stop, stopIntake: stopIntake, loaded: make(chan struct{}), done: make(chan struct{})}
	w.agent = agent
	options := site.Options{
		Config: w.Config, Backend: w.Backend, Transport: w.Transport, Policies: w.policies.Load, MayWrite: ctx.Err, Resolver: w.Names,
		Health: func() api.Health { return api.Health{Site: string(w.Config.Site), Agent: "test", Ready: true} },
		Logger: slog.New(slog.NewTextHandler(&w.log, &slog.HandlerOptions{Level: slog.LevelDebug})), Metrics: cmp.Or(w.Metrics, unread),
		CaughtUp: w.caughtUp,
	}
	opened := w.Opened
	go func() {
		defer close(agent.done)
		leader, err := site.Open(ctx, options)
		if agent.site = leader; err == nil && opened != nil {
			opened(leader)
		}
		if close(agent.loaded); err == nil {
			var intake sync.WaitGroup
			intake.Go(func() { w.deliver(reading, leader) })
			err = leader.Run(ctx)
			stop()
			intake.Wait()
		}
		if agent.err = err; err != nil && !errors.Is(err, context.Canceled) {
			options.Logger.Error("the leader has stopped", "error", err)
		}
	}()
}

// Kill is kill -9: from this moment the agent writes nothing. It does not wait, so an interceptor may call it.
func (w *World) Kill() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.agent != nil {
		w.agent.stop()
	}
}

// Stop kills the agent and waits until it is gone.
func (w *World) Stop() {
	w.mu.Lock()
	agent := w.agent
	w.agent = nil
	w.mu.Unlock()
	if agent != nil {
		agent.stop()
		<-agent.done
	}
}

// Restart is Stop and Start.
func (w *World) Restart() {
	w.Stop()
	w.Start()
}

// Crash is Kill, after which the agent stays down for a time and starts again by itself.
func (w *World) Crash(down time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.crashed || w.agent == nil {
		return
	}
	w.crashed = true
	w.agent.stop()
	w.helpers.Go(func() {
		w.Stop()
		select {
		case <-time.After(down):
			w.Start()
		case <-w.over:
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.crashed = false
	})
}

// Up reports whether an agent is running, and is not on its way back from a Crash.
func (w *World) Up() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.agent != nil && !w.crashed
}

// Depose starts a second agent and tells the first nothing, as when a leader is frozen past its lease.
// The function that it returns stops the first, and says why it had stopped by itself, if it had.
func (w *World) Depose() (stop func() error) {
	w.mu.Lock()
	old := w.agent
	w.agent = nil
	w.mu.Unlock()
	old.stopIntake()
	w.Start()
	return func() error {
		old.stop()
		<-old.done
		return old.err
	}
}

// Site returns the running agent.
func (w *World) Site() *site.Site {
	w.startOnce()
	w.mu.Lock()
	agent := w.agent
	w.mu.Unlock()
	if agent == nil {
		w.T.Fatal("no agent is running")
		return nil
	}
	if <-agent.loaded; agent.site == nil {
		w.T.Fatal("the agent could not load its records")
	}
	return agent.site
}

func (w *World) startOnce() {
	w.mu.Lock()
	started := w.started
	w.mu.Unlock()
	if !started {
		w.Start()
	}
}

// Pass lets time go by on the fake clock, and everything that is then due finish.
func (w *World) Pass(length time.Duration) {
	time.Sleep(length)
	synctest.Wait()
}

// Eventually lets time go by until a condition holds, and fails after a day.
func (w *World) Eventually(what string, holds func() bool) {
	w.T.Helper()
	w.startOnce()
	for start := time.Now(); !holds(); w.Pass(max(time.Second, time.Since(start)/50)) {
		if time.Since(start) > 24*time.Hour {
			w.T.Fatalf("a day went by without this: %s", what)
		}
	}
}

// Backup copies the records and the intent stream. Restoring it stops the agent, and leaves it stopped.
func (w *World) Backup() (restore func()) {
	entries := w.Memory.Entries()
	w.mu.Lock()
	waiting := slices.Clone(w.stream.waiting)
	w.mu.Unlock()
	return func() {
		w.T.Helper()
		w.Stop()
		ctx := context.Background()
		var errs []error
		for _, entry := range w.Memory.Entries() {
			if !entry.Deleted {
				errs = append(errs, w.Memory.Delete(ctx, entry.Key, entry.Revision))
			}
		}
		for _, entry := range entries {
			if !entry.Deleted {
				_, err := w.Memory.Put(ctx, entry.Key, entry.Value, 0)
				errs = append(errs, err)
			}
		}
		if err := errors.Join(errs...); err != nil {
			w.T.Fatal(err)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.stream.waiting, w.seen.outcomes = slices.Clone(waiting), nil
	}
}
