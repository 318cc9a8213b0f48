package store_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

func TestDamageIsNamedAndNothingIsWrittenUntilItIsDiscarded(t *testing.T) {
	for name, c := range map[string]struct {
		key, value string
		want       []string
	}{
		"not JSON":          {"r.machine.m", `{"version": 2, "rec`, []string{"r.machine.m"}},
		"no version":        {"r.machine.m", `{}`, []string{"r.machine.m"}},
		"no record":         {"r.machine.m", `{"version": 2}`, []string{"r.machine.m"}},
		"an empty record":   {"r.intent.i", `{"version": 2, "record": {}}`, []string{"r.intent.i"}},
		"an empty event":    {"r.intent.i", `{"version": 2, "events": [null]}`, []string{"r.intent.i"}},
		"a wrong type":      {"r.task.i.1", `{"version": 2, "record": {"index": "1"}}`, []string{"r.task.i.1", "r.intent.i"}},
		"a lost task":       {"r.task.i.0", "", []string{"r.intent.i"}},
		"a lost allocation": {"r.allocation.web", "", []string{"r.machine.m"}},
		"the format":        {"r.format", "?", []string{"r.format"}},
	} {
		t.Run(name, func(t *testing.T) {
			onBench(t, func(b bench) {
				ctx, s := b.Context(), b.load(b.memory)
				b.begin(s, "i")
				_, err := s.UpdateAllocation(ctx, "web", func(a *model.Allocation) string { a.Name, a.State = "web", model.AllocationActive; return "" })
				b.check(err)
				_, err = s.ObserveMachine(ctx, "m", func(m *model.MachineRecord, _ bool) string {
					m.SystemID, m.Hold = "m", model.Hold{Allocation: "web", Token: "t"}
					return ""
				})
				b.check(err)
				b.set(c.key, c.value)

				readOnly := b.memory.Connect(func(op, key string, _ func() error) error { b.Fatalf("%s %s", op, key); return nil })
				err = unloaded(readOnly, "").Load(ctx)
				if !errors.As(err, new(*store.DamageError)) || !strings.Contains(err.Error(), c.want[0]) {
					b.Fatalf("got %v", err)
				}
				repair := unloaded(b.memory, "")
				found, err := repair.FindDamage(ctx)
				if b.check(err); !slices.EqualFunc(found, c.want, func(d store.Damage, key string) bool { return d.Key == key }) {
					b.Fatalf("found %v, want %v", found, c.want)
				}
				for _, damage := range found {
					b.check(repair.Discard(ctx, damage))
				}
				first, err := b.load(b.memory).AddIntent(ctx, intent("i", model.PhaseClaim), nil)
				if b.check(err); first == nil || slices.Contains(c.want, "r.intent.i") != (first.Outcome == api.StateFailed) {
					b.Errorf("the intent is now %+v", first)
				}
			})
		})
	}
}

func TestDamagedTombstonesLetNoIDBeUsedAgain(t *testing.T) {
	onBench(t, func(b bench) {
		s := b.load(b.memory)
		b.begin(s, "i")
		b.check(s.Prune(b.Context(), b.end(s, "i")))
		b.run(s)
		key := b.memory.Entries()[1].Key
		b.set(key, "?")
		if _, err := s.AddIntent(b.Context(), intent("i", model.PhaseClaim), nil); err == nil || !strings.Contains(err.Error(), key) {
			b.Errorf("got %v", err)
		}
		if found, err := unloaded(b.memory, "").FindDamage(b.Context()); len(found) != 1 || found[0].Key != key {
			b.Errorf("found %v, %v", found, err)
		}
	})
}
