package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

func TestDraftsAreDroppedAtTheNextStart(t *testing.T) {
	onBench(t, func(b bench) {
		s := b.load(b.memory)
		_, err := s.AddIntent(b.Context(), intent("i", model.PhaseClaim), nil)
		b.check(err)
		b.check(s.SaveTask(b.Context(), model.Task{Intent: "i", Locks: []string{"machine:m"}}))
		b.run(b.load(b.memory))
		b.wantKeys("r.intent.i")
		b.wantEvents("accepted 1")
	})
}

func TestOldIntentsAreKnownForGoodUnderABoundedSetOfKeys(t *testing.T) {
	onBench(t, func(b bench) {
		const count = 2000
		s := b.load(b.memory)
		for n := range count {
			b.begin(s, fmt.Sprint("i", n))
			b.check(s.Prune(b.Context(), b.end(s, fmt.Sprint("i", n))))
		}
		b.run(s)
		s = b.load(b.memory)
		for n := range count {
			first, err := s.AddIntent(b.Context(), intent(fmt.Sprint("i", n), model.PhaseClaim), []byte("password"))
			if b.check(err); first == nil || first.Outcome != api.StateSucceeded || first.Digest != "d" {
				b.Fatalf("the first intent %d is %+v", n, first)
			}
		}
		entries, bounded := b.memory.Entries()[1:], regexp.MustCompile(`^tombstones\.[0-9a-f]{4}$`)
		if len(entries) >= count || slices.ContainsFunc(entries, func(e store.Entry) bool { return !bounded.MatchString(e.Key) }) {
			b.Errorf("%d keys, such as %s", len(entries), entries[0].Key)
		}
	})
}

func TestARejectedIntentLeavesNoSecrets(t *testing.T) {
	onBench(t, func(b bench) {
		s, large := b.load(b.memory), intent("i", model.PhaseClaim)
		large.Request.Comment = strings.Repeat("x", 1<<20)
		if _, err := s.AddIntent(b.Context(), large, []byte("password")); !errors.Is(err, store.ErrTooLarge) {
			b.Fatalf("got %v", err)
		}
		rejected := intent("i", model.PhaseEnded)
		rejected.Outcome = api.StateRejected
		_, err := s.AddIntent(b.Context(), rejected, nil)
		b.check(err)
		b.wantKeys("r.intent.i")
	})
}

func TestSecretsOpenOnlyWithTheirKeyAndForTheirIntent(t *testing.T) {
	onBench(t, func(b bench) {
		ctx, password := b.Context(), []byte("password")
		for id, key := range map[string]string{"sealed": "key", "plain": ""} {
			_, err := unloaded(b.memory, key).AddIntent(ctx, intent(id, model.PhaseClaim), password)
			b.check(err)
		}
		sealed, err := b.memory.Get(ctx, "secret.sealed")
		if b.check(err); bytes.Contains(sealed.Value, password) {
			b.Error("the password is stored as it is")
		}
		_, err = b.memory.Put(ctx, "secret.moved", sealed.Value, 0)
		b.check(err)
		_, err = b.memory.Put(ctx, "secret.newer", []byte("x"), 0)
		b.check(err)

		for _, c := range []struct {
			id, key string
			want    error
		}{
			{"sealed", "key", nil}, {"plain", "key", nil}, {"plain", "", nil},
			{"sealed", "other", store.ErrSecretKey}, {"sealed", "", store.ErrSecretKey}, {"moved", "key", store.ErrSecretKey},
			{"newer", "key", store.ErrNewerStore},
		} {
			if got, err := unloaded(b.memory, c.key).Secrets(ctx, c.id); !errors.Is(err, c.want) || bytes.Equal(got, password) != (err == nil) {
				b.Errorf("%s with key %q: got %q and %v, want %v", c.id, c.key, got, err, c.want)
			}
		}
	})
}

func TestANewerStoreIsRefusedAndLeftAlone(t *testing.T) {
	for key, value := range map[string]string{
		"r.machine.m":  `{"version": 3, "record": {"revision": "of another type"}}`,
		"r.schedule.x": `{"version": 2, "record": {}}`,
		"r.format":     `{"version": 3}`,
	} {
		onBench(t, func(b bench) {
			b.begin(b.load(b.memory), "i")
			last := b.set(key, value)
			for _, err := range []error{unloaded(b.memory, "").Load(b.Context()), unloaded(b.memory, "").Mirror(b.Context(), func() {})} {
				if !errors.Is(err, store.ErrNewerStore) || !strings.Contains(err.Error(), key) || !strings.Contains(err.Error(), "upgrade") {
					b.Errorf("%s: got %v", key, err)
				}
			}
			if entries := b.memory.Entries(); entries[len(entries)-1].Revision != last {
				b.Errorf("%s was written", entries[len(entries)-1].Key)
			}
		})
	}
}
