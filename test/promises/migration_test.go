package promises

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/internal/store"
)

// withFormat1 runs a test on the bucket and the MAAS that a release with format 1 left.
func withFormat1(t *testing.T, test func(*rig)) {
	t.Helper()
	keep(t, goldenMAAS, func(r *rig) {
		var saved savedSite
		text, err := os.ReadFile("testdata/store-1.json")
		r.check(err)
		r.check(json.Unmarshal(text, &saved))
		goldenSetUp(r)
		saved.restore(r)
		test(r)
	})
}

// crashMigration crashes the agent at the nth write of its migration, and reports whether there is one.
func (r *rig) crashMigration(nth int, f fault) (reached bool) {
	writes, over := 0, false
	r.befall(func(c call) fault {
		if over {
			return fault{}
		}
		if writes++; writes == nth {
			reached, over = true, true
			return f
		}
		over = c.name == "put r.format"
		return fault{}
	})
	r.Start()
	r.Pass(2 * f.down)
	r.befall(nil)
	return reached
}

func TestTheMigrationSurvivesACrashAtEachWrite(t *testing.T) {
	for _, f := range []fault{{down: time.Second}, {down: time.Second, dropped: true}} {
		nth := 1
		for reached := true; reached && !t.Failed(); nth++ {
			t.Run(fmt.Sprintf("write %d, dropped %t", nth, f.dropped), func(t *testing.T) {
				withFormat1(t, func(r *rig) {
					reached = r.crashMigration(nth, f)
					for _, entry := range r.Memory.Entries() {
						if !strings.HasPrefix(entry.Key, "secret.") && !strings.HasPrefix(string(entry.Value), `{"version":2,`) {
							t.Errorf("%s is left as %.20s", entry.Key, entry.Value)
						}
					}
					finishGolden(r)
				})
			})
		}
		if nth < 10 {
			t.Errorf("the migration ended after %d writes", nth)
		}
	}
}

func TestAStandbyUsesNoRecordsUntilAllAreMigrated(t *testing.T) {
	withFormat1(t, func(r *rig) {
		mirror := func() (standby *store.Store, loaded bool, err error) {
			ctx, stop := context.WithTimeout(r.T.Context(), time.Second)
			defer stop()
			standby = store.New(r.Memory, store.Options{Logger: slog.New(slog.DiscardHandler)})
			err = standby.Mirror(ctx, func() { loaded = true })
			return standby, loaded, err
		}
		if _, loaded, err := mirror(); loaded || !errors.Is(err, store.ErrNotMigrated) {
			t.Errorf("before the migration: loaded %t, %v", loaded, err)
		}

		r.befall(func(c call) fault { return fault{refused: strings.HasPrefix(c.name, "put tombstones.")} })
		r.Start()
		synctest.Wait()
		if _, loaded, err := mirror(); loaded || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("before the tombstones are migrated: loaded %t, %v", loaded, err)
		}

		r.befall(nil)
		r.Pass(10 * time.Second)
		standby, loaded, _ := mirror()
		if old, err := standby.FindIntent(r.T.Context(), "old"); !loaded || old == nil || standby.Machines.Len() == 0 {
			t.Errorf("after the migration: loaded %t, the old intent is %v, %v", loaded, old, err)
		}
		finishGolden(r)
	})
}
