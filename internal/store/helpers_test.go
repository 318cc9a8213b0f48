package store_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/internal/store/storetest"
)

var errCut = errors.New("connection reset")

type bench struct {
	*testing.T
	memory *storetest.Memory
}

func onBench(t *testing.T, test func(bench)) {
	synctest.Test(t, func(t *testing.T) { test(bench{t, storetest.NewMemory()}) })
}

func (b bench) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func unloaded(backend store.Backend, key string) *store.Store {
	return store.New(backend, store.Options{Site: "s", SecretKey: key, Logger: slog.New(slog.DiscardHandler)})
}

// load returns a leader that does not publish until it is run.
func (b bench) load(backend store.Backend) *store.Store {
	b.Helper()
	s := unloaded(backend, "")
	b.check(s.Load(b.Context()))
	return s
}

// run lets a leader publish and compact for a minute.
func (b bench) run(s *store.Store) {
	b.Helper()
	ctx, stop := context.WithTimeout(b.Context(), time.Minute)
	defer stop()
	b.check(s.Run(ctx))
}

func rename(ctx context.Context, s *store.Store, hostname string) error {
	_, err := s.ObserveMachine(ctx, "m", func(record *model.MachineRecord, _ bool) string {
		record.SystemID, record.Hostname = "m", hostname
		return ""
	})
	return err
}

func intent(id string, phase model.Phase) *model.Intent {
	return &model.Intent{Request: api.Request{ID: id, Kind: api.KindDeploy}, Phase: phase, Digest: "d"}
}

// begin stores an intent that is at work on two tasks.
func (b bench) begin(s *store.Store, id string) {
	b.Helper()
	_, err := s.AddIntent(b.Context(), intent(id, model.PhaseClaim), nil)
	b.check(err)
	for index := range 2 {
		b.check(s.SaveTask(b.Context(), model.Task{Intent: id, Index: index}))
	}
	_, err = s.UpdateIntent(b.Context(), id, func(intent *model.Intent) { intent.Phase, intent.Tasks = model.PhaseWork, 2 })
	b.check(err)
}

func (b bench) end(s *store.Store, id string) *model.Intent {
	b.Helper()
	ended, err := s.UpdateIntent(b.Context(), id, func(intent *model.Intent) { intent.Phase, intent.Outcome = model.PhaseEnded, api.StateSucceeded })
	b.check(err)
	return ended
}

// wantEvents takes each as WHAT and revision.
func (b bench) wantEvents(want ...string) {
	b.Helper()
	var got []string
	for _, published := range b.memory.Events() {
		var event struct{ Data struct{ Revision int } }
		b.check(json.Unmarshal(published.Data, &event))
		got = append(got, fmt.Sprint(published.Subject[strings.LastIndex(published.Subject, ".")+1:], " ", event.Data.Revision))
	}
	if !slices.Equal(got, want) {
		b.Errorf("the events are %q, want %q", got, want)
	}
}

func (b bench) wantKeys(want ...string) {
	b.Helper()
	var got []string
	for _, entry := range b.memory.Entries() {
		if table, _, _ := strings.Cut(entry.Key, "."); entry.Key != "r.format" && table != "history" && table != "names" {
			got = append(got, entry.Key)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		b.Errorf("the keys are %q, want %q", got, want)
	}
}

// set writes a key behind the store's back, or with no value deletes it.
func (b bench) set(key, value string) (revision uint64) {
	b.Helper()
	old, _ := b.memory.Get(b.Context(), key)
	if value == "" {
		b.check(b.memory.Delete(b.Context(), key, old.Revision))
		return 0
	}
	revision, err := b.memory.Put(b.Context(), key, []byte(value), old.Revision)
	b.check(err)
	return revision
}
