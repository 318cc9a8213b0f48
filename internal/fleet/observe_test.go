package fleet_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
	"github.com/maas-agent/maas-agent/internal/store"
)

// tooSlowForDeadlines stores nothing for a caller that has a deadline, as a plan has.
type tooSlowForDeadlines struct{ store.Backend }

func (b tooSlowForDeadlines) Put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	if _, bounded := ctx.Deadline(); bounded {
		<-ctx.Done()
	}
	return b.Backend.Put(ctx, key, value, revision)
}

func TestAReadThatWasNotStoredLeavesItsMachineDue(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
		w.Backend = tooSlowForDeadlines{w.Backend}
		awaitComplete(w)
		id := w.MAAS.Machines()[0].SystemID
		act(w, id, "allocate")
		var reads atomic.Int32
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if strings.Contains(r.URL.Path, id) && reads.Add(1) == 1 {
				time.Sleep(10 * time.Second)
			}
			return next(), nil
		})
		w.Eventually("the event has brought a read", func() bool { return reads.Load() == 1 })
		ctx, cancel := context.WithTimeout(w.T.Context(), 2*time.Second)
		defer cancel()
		if err := w.Site().Fleet.Read(ctx, id); err == nil {
			w.T.Fatal("the read that overtook it was stored")
		}
		w.Pass(time.Minute)
		wantStatus(w, id, "allocated")
	})
}
