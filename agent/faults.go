package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/internal/store"
)

// remindEvery is the time between log lines about a fault that lasts.
const remindEvery = time.Minute

// faults are the things that the agent keeps trying, and is not ready without.
type faults struct {
	disk, connection, lease, loading, intake, records, events *fault
}

func newFaults(log *slog.Logger) faults {
	to := func(task string) *fault { return &fault{task: task, log: log} }
	return faults{
		disk: to("write to state_dir"), connection: to("connect to NATS"), lease: to("read the site's lease"), loading: to("load the records"),
		intake: to("read intents"), records: to("save records"), events: to("publish events"),
	}
}

// first describes the fault that is nearest the root, or is "" if there is none.
func (f faults) first() string {
	for _, each := range []*fault{f.disk, f.connection, f.lease, f.loading, f.intake, f.records, f.events} {
		if cause := each.get(); cause != nil {
			return "cannot " + each.task + ": " + cause.Error()
		}
	}
	return ""
}

// fault is the state of one task. It logs the changes, however often the task is tried.
type fault struct {
	task string
	log  *slog.Logger

	mu     sync.Mutex
	cause  error
	logged time.Time
}

func (f *fault) set(cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case cause == nil && f.cause != nil:
		f.log.Info("can " + f.task + " again")
	case cause != nil && (f.cause == nil || time.Since(f.logged) > remindEvery):
		f.log.Error("cannot "+f.task+"; trying again", "error", cause)
		f.logged = time.Now()
	}
	f.cause = cause
}

// forget is for when the task is no longer this agent's.
func (f *fault) forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cause = nil
}

func (f *fault) get() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.cause
}

// afterWrite shows when NATS is connected and yet takes no writes, as with a full disk.
func (f *fault) afterWrite(ctx context.Context, err error) {
	switch {
	case errors.Is(err, store.ErrConflict), errors.Is(err, store.ErrTooLarge):
		f.set(nil) // These are answers.
	case ctx.Err() == nil:
		f.set(err)
	}
}
