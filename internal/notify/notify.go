// Package notify posts the site's events to the receivers in the config.
package notify

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	// key holds, by receiver, the sequence of the last event that it is done with. Unlike a NATS
	// consumer this goes into a backup, and has no event in flight for a new leader to wait for.
	key = "notify"
	// saveEvery bounds what is posted again after a crash.
	saveEvery = time.Second
)

// Options are what a Notifier needs.
type Options struct {
	Site      api.Site
	Receivers map[string]config.Receiver
	Backend   store.Backend
	// Watch is api.Client's.
	Watch     func(context.Context, api.WatchOptions, func(api.Event) error) error
	Transport http.RoundTripper
	// Posted is told how each post went. The error holds no secret.
	Posted func(receiver string, err error)
	Logger *slog.Logger
}

// Notifier serves every receiver for one leader's term.
type Notifier struct {
	options   Options
	receivers []*receiver
	saved     map[string]uint64
}

// Open starts new receivers at the newest event, and forgets those that have left the config. A leader calls it before it publishes anything.
func Open(ctx context.Context, options Options) (*Notifier, error) {
	n := &Notifier{options: options}
	stored, err := n.read(ctx)
	if err != nil {
		return nil, err
	}
	if stored.Revision > 0 && json.Unmarshal(stored.Value, &n.saved) != nil {
		options.Logger.Error("the record of what has been posted is damaged; receivers go on from the newest event")
		n.saved = nil
	}
	newest, err := options.Backend.LastSequence(ctx)
	if err != nil {
		return nil, err
	}
	for name, settings := range options.Receivers {
		r, err := newReceiver(name, settings, options)
		if err != nil {
			return nil, err
		}
		r.done.Store(newest)
		// A backup's records may be ahead of its events.
		if done, known := n.saved[name]; known {
			r.done.Store(min(done, newest))
		}
		n.receivers = append(n.receivers, r)
	}
	return n, n.save(ctx)
}

// Run posts until ctx ends.
func (n *Notifier) Run(ctx context.Context) {
	var posting sync.WaitGroup
	for _, r := range n.receivers {
		posting.Go(func() { r.run(ctx) })
	}
	// A save that fails costs only repeats, and the next one makes up for it.
	for len(n.receivers) > 0 && model.Sleep(ctx, saveEvery) {
		_ = n.save(ctx)
	}
	posting.Wait()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveEvery)
	defer cancel()
	_ = n.save(last)
}

func (n *Notifier) read(ctx context.Context) (store.Entry, error) {
	entry, err := n.options.Backend.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return store.Entry{}, nil
	}
	return entry, err
}

func (n *Notifier) save(ctx context.Context) error {
	done := map[string]uint64{}
	for _, r := range n.receivers {
		done[r.name] = r.done.Load()
	}
	if maps.Equal(done, n.saved) {
		return nil
	}
	// The revision is read each time, since a write that got no answer may have happened.
	stored, err := n.read(ctx)
	switch {
	case err != nil:
	case len(done) == 0:
		err = n.options.Backend.Delete(ctx, key, stored.Revision)
	default:
		value, _ := json.Marshal(done) // Numbers by name cannot fail.
		_, err = n.options.Backend.Put(ctx, key, value, stored.Revision)
	}
	if err == nil {
		n.saved = done
	}
	return err
}
