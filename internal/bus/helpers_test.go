package bus

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

func TestMain(m *testing.M) {
	runChildServer()
	// Now and then a NATS server that has shut down leaves a file store running.
	const server = "github.com/nats-io/nats-server/v2/server"
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction(server+"/ats.Register.func1"), goleak.IgnoreTopFunction(server+".(*fileStore).flushStreamStateLoop"))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func second[T any](_ T, err error) error { return err }

func same(t testing.TB, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func is(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func says(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}

func receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

// background runs work until the test ends, or until stop, which waits for it.
func background(t testing.TB, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func siteConfig(site api.Site, replicas int) config.Config {
	cfg := config.Default()
	cfg.Site, cfg.NATS.Replicas = site, replicas
	return cfg
}

func opened(t testing.TB, nc *nats.Conn, cfg config.Config) *Bus {
	t.Helper()
	b, err := Open(nc, cfg)
	must(t, err)
	return b
}

func ensured(t testing.TB, nc *nats.Conn, cfg config.Config) *Bus {
	t.Helper()
	b := opened(t, nc, cfg)
	must(t, b.Ensure(t.Context()))
	return b
}

// awaitEventStream waits until b's node has heard of a new event stream on another, since an event is tried only once.
func awaitEventStream(t testing.TB, b *Bus) {
	t.Helper()
	const codeWrongStream jetstream.ErrorCode = 10060
	bustest.Eventually(t, "the event stream to refuse a probe", func() bool {
		_, err := b.js.Publish(t.Context(), b.site.EventSubject("agent", "", "probe"), nil, jetstream.WithExpectStream("another"))
		return hasCode(err, codeWrongStream)
	})
}

func streamConfig(t testing.TB, b *Bus, name string) jetstream.StreamConfig {
	t.Helper()
	stream, err := b.js.Stream(t.Context(), name)
	must(t, err)
	return stream.CachedInfo().Config
}

func send(t testing.TB, b *Bus, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		must(t, second(b.js.Publish(t.Context(), b.site.IntentSubject(api.KindDeploy, ""), []byte(body))))
	}
}

func backlog(t testing.TB, b *Bus) uint64 {
	t.Helper()
	count, err := b.Backlog(t.Context())
	must(t, err)
	return count
}
