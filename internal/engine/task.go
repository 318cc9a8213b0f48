package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

// staleAfter is the longest wait for the store after which a step may still act on what it saw before.
const staleAfter = 10 * time.Second

// Reasons to refuse a write to MAAS.
var (
	errStopped = errors.New("the intent has been stopped")
	errStale   = errors.New("NATS was slow, so the machine is looked at again first")
)

// Task is one turn of one machine's steps. Changes to the record are saved by Save, and at the end of the turn.
type Task struct {
	model.Task
	Intent *model.Intent

	watch
	// state is the decoded State, once a step has asked for it.
	state    any
	unlocked []string
	// asked says that the step wanted its slot in this turn.
	asked bool
	// saved says that Save has allowed a write to MAAS, which is yet to leave.
	saved bool
	// slowest is the longest that the store has taken in this turn.
	slowest func() time.Duration
}

// Save stores the task. A step may write to MAAS only after it has returned nil.
// Past the deadline it refuses, so a late task can finish but cannot act.
func (t *Task) Save(ctx context.Context) error {
	if t.stopped() {
		return errStopped
	}
	if !t.Undoing() && t.overdue() {
		return timedOut(t.Intent, t.Step, t.Message)
	}
	t.saved = true
	if err := t.Checkpoint(ctx); err != nil || t.slowest() <= staleAfter {
		return err
	}
	return errStale
}

type taskKey struct{}

// MayWrite refuses a step's write if the intent has been stopped since Save. The writes that follow one
// which has left may go on, so that no list of changes is left half done.
func MayWrite(ctx context.Context) error {
	t, inStep := ctx.Value(taskKey{}).(*Task)
	if !inStep || !t.saved {
		return nil
	}
	if t.stopped() {
		return errStopped
	}
	t.saved = false
	return nil
}

func (t *Task) stopped() bool {
	return !t.Undoing() && t.engine.store.Intents.Get(t.Intent.ID()).Undoing()
}

// Checkpoint stores how far the task has come, before a change to another record after which
// an earlier step must not run again. It permits no write to MAAS.
func (t *Task) Checkpoint(ctx context.Context) error {
	t.engine.summarize(t.Snapshot())
	before := t.engine.store.Tasks.Get(t.ID())
	if err := t.engine.store.SaveTask(ctx, t.Task); err != nil {
		return err
	}
	// Its siblings may be waiting for this phase, and its next call to MAAS may take minutes.
	if before != nil && before.Phase != t.Phase {
		t.engine.Signal(tasksSignal(t.Intent.ID()))
	}
	t.engine.Unlock(t.ID(), model.Without(t.unlocked, t.Locks...)...)
	t.unlocked = nil
	return nil
}

func (t *Task) overdue() bool { return !t.Queued() && !time.Now().Before(t.Deadline()) }

// TakeSlot counts the task against a limit, or queues it. The clock stops while it is queued.
func (t *Task) TakeSlot(name string) bool {
	t.Slot, t.asked = name, true
	if !t.engine.limits[name].take(t.turn()) {
		if !t.Queued() && !t.overdue() {
			t.QueuedAt = time.Now()
		}
		return false
	}
	t.leaveQueue()
	return true
}

// Queue stops the task's clock for as long as its step goes on calling it.
func (t *Task) Queue() {
	if t.asked = true; !t.Queued() {
		t.QueuedAt = time.Now()
	}
}

// FreeSlot gives up the task's slot at the end of the turn, and starts its clock again.
func (t *Task) FreeSlot() {
	t.Slot = ""
	t.leaveQueue()
}

func (t *Task) leaveQueue() {
	if t.Queued() {
		t.Allowance += time.Since(t.QueuedAt)
		t.QueuedAt = time.Time{}
	}
}

func (t *Task) turn() turn { return turn{t.engine.tasks, t.ID(), t.Intent.Arrival} }

// Siblings returns the stored records of the intent's other tasks. The task is woken when one of them changes.
func (t *Task) Siblings() []*model.Task {
	t.Watch(tasksSignal(t.Intent.ID()))
	return slices.DeleteFunc(t.engine.store.TasksOf(t.Intent), func(other *model.Task) bool { return other.Index == t.Index })
}

func tasksSignal(intent string) string { return "tasks:" + intent }

func (e *Engine) summarize(task *model.Task) {
	if machine := e.store.Machines.Get(task.SystemID); machine != nil {
		task.Summary = machine.Summary()
	} else {
		task.Summary.SystemID, task.Summary.Held = task.SystemID, false
	}
	if task.Member.Name != "" {
		task.Summary.Member = task.Member.Name
	}
}
