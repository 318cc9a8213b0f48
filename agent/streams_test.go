package agent

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

func TestReadersThatCatchUpSlowlyHoldLittleMemory(t *testing.T) {
	cfg, _ := settings(t, bustest.Start(t).URL())
	a := start(t, cfg).awaitReady(t)
	first, err := backend{a.Agent}.Sequence(t.Context())
	must(t, err)
	event := fmt.Appendf(nil, `{"type": "maas.machine.changed", "data": %q}`, strings.Repeat("x", 16<<10))
	for n := range 300 {
		_, err := a.bus.Backend().Publish(t.Context(), cfg.Site.EventSubject("machine", "m", "changed"), fmt.Sprint(n), event)
		must(t, err)
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties the pools.
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}

	const readers = 50
	ctx, stop := context.WithCancel(t.Context())
	var stalled, running sync.WaitGroup
	before := heap()
	for range readers {
		stalled.Add(1)
		running.Go(func() {
			// This is where each HTTP client that is behind gets its events.
			_ = backend{a.Agent}.Events(ctx, first, func(api.Event) error {
				stalled.Done()
				<-ctx.Done()
				return ctx.Err()
			})
		})
	}
	stalled.Wait()
	if each := (heap() - before) / readers; each > 512<<10 {
		t.Errorf("each reader holds %d KiB", each>>10)
	}
	stop()
	running.Wait()
}
