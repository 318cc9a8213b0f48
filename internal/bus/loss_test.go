package bus

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

func TestDamageToNATSsFilesIsFound(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		machine, want string
		crashed       bool
	}{
		"the first record":        {"a", "r.machine.a", false},
		"a record in the middle":  {"b", "r.machine.b", false},
		"the last record":         {"d", "r.machine.d", false},
		"a record, after a crash": {"b", store.LossKey, true},
		"the last, after a crash": {"d", store.LossKey, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var settings *server.Options
			node, ctx := bustest.Start(t, func(options *server.Options) { settings = options }), t.Context()
			open := func() (*Bus, *store.Store) {
				b := ensured(t, node.Connect(), config.Default())
				must(t, b.ReportLostWrites(ctx))
				return b, store.New(b.Backend(), store.Options{Site: b.site, Logger: slog.New(slog.DiscardHandler)})
			}
			b, records := open()
			must(t, records.Load(ctx))
			for _, id := range []string{"a", "b", "c", "d"} {
				must(t, second(records.ObserveMachine(ctx, id, func(m *model.MachineRecord, _ bool) string {
					m.SystemID, m.Hostname = id, "host-"+id
					return ""
				})))
			}
			must(t, second(b.Backend().Publish(ctx, b.site.EventSubject("agent", "", "leader"), "id", nil)))
			node.Stop()

			dir := filepath.Join(settings.StoreDir, "jetstream", server.DEFAULT_GLOBAL_ACCOUNT, "streams", b.records.stream(), "msgs")
			data, err := os.ReadFile(filepath.Join(dir, "1.blk"))
			must(t, err)
			must(t, os.WriteFile(filepath.Join(dir, "1.blk"), bytes.Replace(data, []byte("host-"+c.machine), []byte("host-?"), 1), 0o600))
			if c.crashed {
				must(t, os.Remove(filepath.Join(dir, "index.db")))
			}

			// The damage is still known after another restart.
			for range 2 {
				node.Restart()
				_, records = open()
				err = records.Load(ctx)
				says(t, err, c.want)
			}
			found, _ := errors.AsType[*store.DamageError](err)
			same(t, "damaged records", len(found.Records), 1)
			if err = records.Discard(ctx, found.Records[0]); !c.crashed {
				says(t, err, "restore a backup")
				return
			}
			must(t, err)
			_, records = open()
			must(t, records.Load(ctx))
			same(t, "the first machine is kept", records.Machines.Get("a") != nil, true)
		})
	}
}
