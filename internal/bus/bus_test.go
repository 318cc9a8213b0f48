package bus

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/internal/store/storetest"
)

// Each check has a site of its own on the same servers, so this also shows that sites keep apart.
func conform(t *testing.T, one, other *nats.Conn, replicas int) {
	storetest.Conform(t, func(t *testing.T, site api.Site) (store.Backend, store.Backend) {
		cfg := siteConfig(site, replicas)
		buses := []*Bus{opened(t, one, cfg), opened(t, other, cfg)}
		var agents errgroup.Group
		for _, b := range buses {
			agents.Go(func() error { return b.Ensure(t.Context()) })
		}
		must(t, agents.Wait())
		for _, b := range buses {
			awaitEventStream(t, b)
		}
		same(t, "replicas", streamConfig(t, buses[0], buses[0].records.stream()).Replicas, replicas)
		return buses[0].Backend(), buses[1].Backend()
	})
}

func TestBackendConformsOnOneNode(t *testing.T) {
	t.Parallel()
	node := bustest.Start(t)
	conform(t, node.Connect(), node.Connect(), 1)
}

func TestBackendConformsOnThreeNodes(t *testing.T) {
	t.Parallel()
	cluster := bustest.StartCluster(t)
	conform(t, cluster.Nodes[0].Connect(), cluster.Nodes[1].Connect(), 3)

	forgetful := ensured(t, cluster.Connect(), siteConfig("load", 1))
	same(t, "replicas after an agent that asks for fewer", streamConfig(t, forgetful, forgetful.records.stream()).Replicas, 3)
}

func TestEnsureKeepsAnOperatorsLimits(t *testing.T) {
	t.Parallel()
	nc, cfg := bustest.Start(t).Connect(), config.Default()
	b := ensured(t, nc, cfg)
	for _, name := range []string{cfg.Site.IntentStream(), cfg.Site.EventStream(), b.records.stream()} {
		limited := streamConfig(t, b, name)
		limited.MaxBytes, limited.MaxMsgs = 5<<20, -1
		must(t, second(b.js.UpdateStream(t.Context(), limited)))
	}
	cfg.Retention.Events = api.Duration(time.Minute)
	b = ensured(t, nc, cfg)
	for _, name := range []string{cfg.Site.IntentStream(), cfg.Site.EventStream(), b.records.stream()} {
		got := streamConfig(t, b, name)
		same(t, name, []int64{got.MaxBytes, got.MaxMsgs}, []int64{5 << 20, -1})
	}
	same(t, "retention", streamConfig(t, b, cfg.Site.EventStream()).MaxAge, time.Minute)

	updates, err := nc.SubscribeSync("$JS.API.STREAM.UPDATE.>")
	must(t, err)
	must(t, b.Ensure(t.Context()))
	count, _, _ := updates.Pending()
	same(t, "updates when nothing has changed", count, 0)
}

func TestEnsureSaysWhatToDo(t *testing.T) {
	t.Parallel()
	nc := bustest.Start(t).Connect()
	says(t, opened(t, nc, siteConfig("a", 3)).Ensure(t.Context()), "set nats.replicas to 1")
	says(t, second(Open(nc, siteConfig("a.>", 1))), "cannot name a site")
}

func TestAFullIntentStreamRefusesAndDropsNothing(t *testing.T) {
	t.Parallel()
	b := ensured(t, bustest.Start(t).Connect(), config.Default())
	small := streamConfig(t, b, b.site.IntentStream())
	small.MaxMsgs = 2
	must(t, second(b.js.UpdateStream(t.Context(), small)))
	oversized := strings.Repeat("x", api.MaxRequestSize+100<<10)
	send(t, b, "first", oversized)
	says(t, second(b.js.Publish(t.Context(), b.site.IntentSubject(api.KindDeploy, ""), nil)), "maximum messages")
	startIntake(t, b, nil).expect("first", oversized)
}

func TestADeleteLeavesNoValueAndAMarkerThatExpires(t *testing.T) {
	t.Parallel()
	b := ensured(t, bustest.Start(t).Connect(), config.Default())
	revision, err := b.records.Put(t.Context(), "secret.a", []byte("password"), 0)
	must(t, err)
	must(t, b.records.Delete(t.Context(), "secret.a", revision))
	stream, err := b.js.Stream(t.Context(), b.records.stream())
	must(t, err)
	is(t, second(stream.GetMsg(t.Context(), revision)), jetstream.ErrMsgNotFound)
	marker, err := stream.GetMsg(t.Context(), revision+1)
	must(t, err)
	same(t, "the marker's life", marker.Header.Get(jetstream.MsgTTLHeader), "1m0s")

	bucket, err := b.js.KeyValue(t.Context(), b.records.name)
	must(t, err)
	is(t, second(bucket.Get(t.Context(), "secret.a")), jetstream.ErrKeyNotFound)
}

func TestAKeyCannotBeAWildcard(t *testing.T) {
	t.Parallel()
	b := ensured(t, bustest.Start(t).Connect(), config.Default())
	for _, key := range []string{"", "secret.*", "r.>", "a b", "r..a", `a"b`, "a\r\n"} {
		says(t, second(b.records.Get(t.Context(), key)), "invalid key")
		says(t, second(b.records.Put(t.Context(), key, nil, 0)), "invalid key")
	}
}

func TestWatchGivesUpBeforeAMarkerCouldExpire(t *testing.T) {
	t.Parallel()
	node := bustest.Start(t)
	b := ensured(t, node.Connect(), config.Default())
	must(t, second(b.records.Put(t.Context(), "r.kept", []byte("a"), 0)))
	loaded, ended := make(chan struct{}), make(chan error, 1)
	reached := sync.OnceFunc(func() { close(loaded) })
	background(t, func(ctx context.Context) {
		ended <- b.records.Watch(ctx, "r", func(store.Entry) {}, func(uint64) { reached() })
	})
	receive(t, loaded)
	node.Stop()
	is(t, receive(t, ended), errBehind)
	is(t, second(b.records.Put(t.Context(), "r.late", nil, 0)), errDisconnected)
}

func TestRecordsThatWereMadeAnewAreNoticed(t *testing.T) {
	t.Parallel()
	b := ensured(t, bustest.Start(t).Connect(), config.Default())
	looks := 0
	is(t, b.WatchStreams(t.Context(), func() uint64 {
		if looks++; looks > 2 {
			t.Fatal("it has not noticed")
		} else if looks == 2 {
			must(t, b.js.DeleteStream(t.Context(), b.records.stream()))
			must(t, b.Ensure(t.Context()))
		}
		return 0
	}), ErrHistoryLost)
}

func fill(t testing.TB, b *Bus, keys, size int) {
	for i := range keys {
		must(t, second(b.js.PublishAsync(b.records.subject(fmt.Sprint("r.machine.", i)), make([]byte, size), jetstream.WithStallWait(time.Minute))))
	}
	receive(t, b.js.PublishAsyncComplete())
}

func countKeys(t testing.TB, b *Bus) (count int) {
	must(t, b.records.Load(t.Context(), "r", func(store.Entry) { count++ }))
	return count
}

// Not in parallel: under the race detector its 80 MB and the other tests can stall each other past NATS's time-outs.
func TestLoadReadsMoreThanNATSBuffers(t *testing.T) {
	nc := bustest.Start(t).Connect()
	for keys, size := range map[int]int{5000: 10, 80: storetest.MaxValueSize} {
		b := ensured(t, nc, siteConfig(api.Site(fmt.Sprint(keys)), 1))
		fill(t, b, keys, size)
		same(t, "keys", countKeys(t, b), keys)
	}
}

func BenchmarkLoad30000Keys(b *testing.B) {
	site := ensured(b, bustest.Start(b).Connect(), config.Default())
	fill(b, site, 30_000, 2000)
	for b.Loop() {
		same(b, "keys", countKeys(b, site), 30_000)
	}
}
