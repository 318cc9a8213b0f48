package engine

import (
	"encoding/json"

	"github.com/maas-agent/maas-agent/internal/model"
)

// State returns the state that a task's kind keeps for it, always of the same type. Changes are saved with the task.
func State[S any](t *Task) *S {
	if t.state == nil {
		t.state = new(StateOf[S](&t.Task))
	}
	return t.state.(*S)
}

// StateOf returns a task's state as it was last saved. It panics, and so fails the intent, if that is damaged.
func StateOf[S any](task *model.Task) (state S) {
	if len(task.State) > 0 {
		if err := json.Unmarshal(task.State, &state); err != nil {
			panic(err)
		}
	}
	return state
}

// Encode gives the State that a claim starts a task with.
func Encode(state any) json.RawMessage {
	data, err := json.Marshal(state)
	if err != nil {
		panic(err)
	}
	if string(data) == "{}" {
		return nil
	}
	return data
}

// Snapshot is the task as it would be saved now.
func (t *Task) Snapshot() *model.Task {
	if t.state != nil {
		t.State = Encode(t.state)
	}
	return &t.Task
}
