package sitetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/site"
	"github.com/maas-agent/maas-agent/internal/store/storetest"
)

// patience is the fake time that an intent may take to end.
const patience = 72 * time.Hour

// stream stands in for the intent stream: a message stays until an agent has accepted it.
type stream struct {
	waiting []site.Message
	last    uint64
	latest  site.Message
	wake    chan struct{}
	// paused keeps the messages from the agent.
	paused bool
}

// seen is what the event stream has told.
type seen struct {
	events   []api.Event
	outcomes map[string]api.Intent
	changed  chan struct{}
}

func (w *World) deliver(ctx context.Context, leader *site.Site) {
	for {
		w.mu.Lock()
		batch := slices.Clone(w.stream.waiting[:min(len(w.stream.waiting), 256)])
		if w.stream.paused {
			batch = nil
		}
		w.mu.Unlock()
		if len(batch) == 0 {
			select {
			case <-w.stream.wake:
				continue
			case <-ctx.Done():
				return
			}
		}
		if leader.Accept(ctx, batch) != nil || ctx.Err() != nil {
			return
		}
		w.mu.Lock()
		w.stream.waiting = w.stream.waiting[len(batch):]
		w.mu.Unlock()
	}
}

// PauseIntake cuts the agent off from the intent stream, which still stores what is sent, until resume is called.
func (w *World) PauseIntake() (resume func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stream.paused = true
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.stream.paused = false
		w.stream.signal()
	}
}

// caughtUp stands in for bus.CaughtUp.
func (w *World) caughtUp(ctx context.Context) error {
	w.mu.Lock()
	last := w.stream.last
	w.mu.Unlock()
	for range 250 {
		w.mu.Lock()
		paused, behind := w.stream.paused, len(w.stream.waiting) > 0 && w.stream.waiting[0].Sequence <= last
		w.mu.Unlock()
		if paused {
			return errors.New("the intent stream does not answer")
		}
		if !behind {
			return ctx.Err()
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.New("intents wait in the stream")
}

func (w *World) published(published storetest.Published) {
	var event api.Event
	if err := json.Unmarshal(published.Data, &event); err != nil {
		w.T.Errorf("event %d is no JSON: %v", published.Sequence, err)
	}
	event.Sequence = published.Sequence
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen.events = append(w.seen.events, event)
	if record, what := event.Split(); record == "intent" && api.State(what).Ended() {
		if w.seen.outcomes == nil {
			w.seen.outcomes = map[string]api.Intent{}
		}
		w.seen.outcomes[event.Subject] = Data[api.Intent](event)
		close(w.seen.changed)
		w.seen.changed = make(chan struct{})
	}
}

// Publish stores a message in the intent stream, as it is.
func (w *World) Publish(kind api.Kind, caller string, data []byte) {
	w.startOnce()
	w.mu.Lock()
	w.stream.last++
	w.stream.latest = site.Message{Kind: string(kind), Caller: caller, Data: data, Sequence: w.stream.last, StoredAt: time.Now()}
	w.offerLatest()
	w.mu.Unlock()
}

// Redeliver offers the latest message again, as NATS does when its acknowledgement is late.
func (w *World) Redeliver() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.offerLatest()
}

func (w *World) offerLatest() {
	w.stream.waiting = append(w.stream.waiting, w.stream.latest)
	w.stream.signal()
}

func (s *stream) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Request reads an intent written in YAML, with fmt's verbs. It is not checked.
func (w *World) Request(format string, args ...any) api.Request {
	w.T.Helper()
	if len(args) > 0 {
		format = fmt.Sprintf(format, args...)
	}
	var r api.Request
	documents, err := document.Read("intent", []byte(format))
	if err == nil {
		err = documents[0].Decode(&r)
	}
	if err != nil {
		w.T.Fatal(err)
	}
	return r
}

// Send stores a caller's intent, and returns its id, which it makes up if there is none.
func (w *World) Send(caller string, r api.Request) string {
	w.T.Helper()
	if r.ID == "" {
		w.mu.Lock()
		r.ID = fmt.Sprintf("%s-%d", r.Kind, w.stream.last+1)
		w.mu.Unlock()
	}
	data, err := json.Marshal(r)
	if err != nil {
		w.T.Fatal(err)
	}
	w.Publish(r.Kind, caller, data)
	return r.ID
}

// Submit sends the operator's intent, written in YAML.
func (w *World) Submit(format string, args ...any) (id string) {
	w.T.Helper()
	return w.Send("", w.Request(format, args...))
}

// Await returns the record in an intent's outcome event.
func (w *World) Await(id string) api.Intent {
	w.T.Helper()
	limit := time.NewTimer(patience)
	defer limit.Stop()
	for {
		w.mu.Lock()
		intent, ended := w.seen.outcomes[id]
		changed := w.seen.changed
		w.mu.Unlock()
		if ended {
			return intent
		}
		select {
		case <-changed:
		case <-limit.C:
			w.T.Fatalf("intent %s has not ended: %s", id, Show(w.Intent(id)))
		}
	}
}

// Do is Submit and Await.
func (w *World) Do(format string, args ...any) api.Intent {
	w.T.Helper()
	return w.Await(w.Submit(format, args...))
}

// Must is Do for an intent that must succeed.
func (w *World) Must(format string, args ...any) api.Intent {
	w.T.Helper()
	return w.Succeeded(w.Do(format, args...))
}

// Succeeded fails the test unless the intent has succeeded.
func (w *World) Succeeded(intent api.Intent) api.Intent {
	w.T.Helper()
	if intent.State != api.StateSucceeded {
		w.T.Fatalf("want success, got %s", Show(intent))
	}
	return intent
}

// Failed fails the test unless the intent has ended with the code, and with all the words in its message or hint.
func (w *World) Failed(intent api.Intent, code api.Code, words ...string) api.Intent {
	w.T.Helper()
	if intent.Error == nil || intent.Error.Code != code ||
		slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(intent.Error.Error(), word) }) {
		w.T.Fatalf("want %s with %q, got %s", code, words, Show(intent))
	}
	return intent
}

// Plan asks what the operator's intent would do.
func (w *World) Plan(format string, args ...any) api.Plan {
	w.T.Helper()
	data, _ := json.Marshal(w.Request(format, args...))
	w.Eventually("the fleet is known", func() bool { return w.Site().Fleet.Status().Complete })
	plan, err := w.Site().Plan(w.T.Context(), "", data)
	if err != nil {
		w.T.Fatal(err)
	}
	return plan
}
