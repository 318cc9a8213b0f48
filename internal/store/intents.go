package store

import (
	"context"
	"reflect"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Repeats of records that are larger than smallAnswer share a budget, in bytes.
const (
	smallAnswer           = 4 << 10
	largeAnswersPerSecond = 16 << 10
	largeAnswersAtOnce    = 8 << 20
)

// TasksOf returns an open intent's tasks, in order.
func (s *Store) TasksOf(intent *model.Intent) []*model.Task {
	if !intent.Open() {
		return nil
	}
	tasks := make([]*model.Task, 0, intent.Tasks)
	for index := range intent.Tasks {
		if task := s.Tasks.Get(model.TaskID(intent.ID(), index)); task != nil {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

// PublicIntent is an intent, with its tasks, as others see it.
func (s *Store) PublicIntent(intent *model.Intent) api.Intent {
	tasks := s.TasksOf(intent)
	if latest := s.Intents.Get(intent.ID()); latest != nil && !latest.Open() {
		return latest.Public(nil) // It has ended meanwhile, and its tasks are going.
	}
	return intent.Public(tasks)
}

// FindIntent returns the intent with an id, or its tombstone, or nil if the id is new.
func (s *Store) FindIntent(ctx context.Context, id string) (*model.Intent, error) {
	if intent := s.Intents.Get(id); intent != nil {
		return intent, nil
	}
	return s.findTombstone(ctx, id)
}

// AddIntent stores a new intent after its secrets. If the id is known it stores nothing, and returns the first intent.
func (s *Store) AddIntent(ctx context.Context, intent *model.Intent, secrets []byte) (first *model.Intent, err error) {
	id := intent.ID()
	unlock, err := s.Intents.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if first, err = s.FindIntent(ctx, id); first != nil || err != nil {
		return first, err
	}
	if intent.HasSecrets = secrets != nil; intent.HasSecrets {
		err = s.putSecrets(ctx, id, secrets)
	} else if !intent.Open() {
		err = s.DropSecrets(ctx, id) // An earlier try may have got as far as storing them.
	}
	if err != nil {
		return nil, err
	}
	what := "accepted"
	if !intent.Open() {
		what = string(intent.Outcome)
	}
	intent.Revision = 1
	return nil, s.Intents.save(ctx, id, intent, s.newAnswer(intent.Sequence, "intent", id, what, intent.Public(nil)))
}

// AnnounceIntent publishes an event that changes nothing, such as duplicate, with the current record.
// It is not stored, so the caller drains the outbox before it acknowledges the message.
func (s *Store) AnnounceIntent(ctx context.Context, intent *model.Intent, what string, cause uint64) error {
	unlock, err := s.Intents.lock(ctx, intent.ID())
	if err != nil {
		return err
	}
	defer unlock()
	if latest := s.Intents.Get(intent.ID()); latest != nil && latest.Digest == intent.Digest {
		intent = latest
	}
	public := intent.Public(s.TasksOf(intent))
	// A short message can ask for a large record, and may do so in a loop.
	if size := len(encode(public)); size > smallAnswer && !s.largeAnswers.AllowN(time.Now(), size) {
		public.Abridged, public.Revision, public.Machines, public.Labels, public.Policies = true, 0, []api.IntentMachine{}, nil, nil
	}
	s.outbox.add(nil, "", []*event{s.newAnswer(cause, "intent", intent.ID(), what, public)})
	return nil
}

// LockCommit is held across the several writes of an intent's commit, and by whoever must not fall between them.
func (s *Store) LockCommit(ctx context.Context, id string) (unlock func(), err error) {
	return s.locks.lock(ctx, "commit."+id)
}

// UpdateIntent changes an open intent, and returns it as it then is. Ending it folds its tasks into the result,
// unless change gives one.
func (s *Store) UpdateIntent(ctx context.Context, id string, change func(*model.Intent)) (*model.Intent, error) {
	unlock, err := s.Intents.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	before := s.Intents.Get(id)
	if before == nil || !before.Open() {
		return before, nil
	}
	after := *before
	if change(&after); reflect.DeepEqual(before, &after) {
		return before, nil
	}

	shown := before.Public(s.TasksOf(before))
	if !after.Open() && after.Result == nil {
		after.Result = shown.Machines
	}
	after.Revision = shown.Revision
	public := after.Public(s.TasksOf(&after))
	var events []*event
	if !reflect.DeepEqual(shown, public) {
		after.Revision++
		public.Revision = after.Revision
		what := string(after.Outcome)
		if after.Open() {
			what = "progress"
			if after.Tasks == before.Tasks {
				public.Machines = []api.IntentMachine{}
			}
		}
		events = append(events, s.newEvent("intent", id, what, public))
	}
	if err := s.Intents.save(ctx, id, &after, events...); err != nil {
		return nil, err
	}
	if !after.Open() {
		for index := range after.Tasks {
			s.Tasks.forget(model.TaskID(id, index))
		}
	}
	return &after, nil
}

// SaveTask stores a task, with a progress event if it looks different to others.
// Until its intent counts it, a task is only a draft, and is dropped at the next start.
func (s *Store) SaveTask(ctx context.Context, task model.Task) error {
	unlock, err := s.Tasks.lock(ctx, task.ID())
	if err != nil {
		return err
	}
	defer unlock()
	intent, before := s.Intents.Get(task.Intent), s.Tasks.Get(task.ID())
	if intent == nil || before == nil || task.Index >= intent.Tasks {
		return s.Tasks.save(ctx, task.ID(), &task)
	}
	if task.Revision = before.Revision; reflect.DeepEqual(before, &task) {
		return nil
	}
	tasks := s.TasksOf(intent)
	shown := intent.Public(tasks)
	tasks[task.Index] = &task
	public := intent.Public(tasks)
	if public.State == shown.State && reflect.DeepEqual(before.Public(), task.Public()) {
		return s.Tasks.save(ctx, task.ID(), &task)
	}
	task.Revision = shown.Revision + 1
	public.Revision, public.Machines = task.Revision, []api.IntentMachine{task.Public()}
	what := "progress"
	if task.Gate != "" && task.Gate != before.Gate {
		what = "waiting"
	}
	return s.Tasks.save(ctx, task.ID(), &task, s.newEvent("intent", task.Intent, what, public))
}
