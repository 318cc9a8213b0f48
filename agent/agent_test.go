package agent

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/store"
)

// test/e2e has the agent as a process. These tests are of what only shows from inside one.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func settings(t *testing.T, natsURL string) (config.Config, *simulator.MAAS) {
	maas, err := simulator.New(simulator.Options{Machines: 3, Speed: 1})
	must(t, err)
	server := httptest.NewServer(maas)
	t.Cleanup(func() { maas.Close(); server.Close() })
	cfg := config.Default()
	cfg.StateDir, cfg.MAAS.URL, cfg.MAAS.APIKey = t.TempDir(), server.URL, simulator.AdminKey
	cfg.NATS.URL, cfg.NATS.Listen, cfg.HTTP.Listen = natsURL, "127.0.0.1:0", "127.0.0.1:0"
	return cfg, maas
}

// journal is a log that can be read while it is written.
type journal struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (j *journal) Write(data []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(data)
}

func (j *journal) count(text string) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Count(j.text.String(), text)
}

type running struct {
	*Agent
	journal journal
	cancel  func()
}

func start(t *testing.T, cfg config.Config) *running {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	r := &running{cancel: cancel}
	var err error
	r.Agent, err = Start(ctx, cfg, Options{Logger: slog.New(slog.NewTextHandler(&r.journal, nil))})
	must(t, err)
	t.Cleanup(func() { _ = r.stop() })
	return r
}

func (r *running) stop() error {
	r.cancel()
	return r.Wait()
}

func (r *running) awaitReady(t *testing.T) *running {
	t.Helper()
	bustest.Eventually(t, "the agent to be ready", func() bool { return r.health().Ready && r.health().Complete })
	return r
}

func TestStoppingInMidWorkLeavesNothingRunning(t *testing.T) {
	cfg, maas := settings(t, "")
	a := start(t, cfg).awaitReady(t)
	must(t, a.client.Submit(t.Context(), api.Request{ID: "web", Kind: api.KindDeploy, Match: &api.Match{}}))
	stream, err := http.Get(a.HTTPURL() + "/v1/events")
	must(t, err)
	defer stream.Body.Close()
	bustest.Eventually(t, "a deployment", func() bool {
		page, err := a.client.Machines(t.Context(), api.Query{Status: "deploying"})
		return err == nil && len(page.Items) == 1
	})

	// A plan for a machine that the agent does not know waits for MAAS, which never answers.
	asked := make(chan struct{})
	maas.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
		if !r.URL.Query().Has("hostname") {
			return next(), nil
		}
		close(asked)
		<-r.Context().Done()
		return nil, r.Context().Err()
	})
	planned := make(chan error)
	go func() {
		plan, err := a.client.Plan(t.Context(), api.Request{Kind: api.KindDeploy, Machine: &api.MachineRef{Hostname: "unknown"}})
		if plan.Error != nil {
			err = plan.Error
		}
		planned <- err
	}()
	select {
	case <-asked:
	case err := <-planned:
		t.Fatalf("the plan did not ask MAAS: %v", err)
	}
	must(t, a.stop())
	if err := <-planned; err == nil {
		t.Error("the plan was answered without MAAS")
	}
	// It has given up its directory.
	maas.Intercept(nil)
	start(t, cfg).awaitReady(t)
}

func TestLeaderAndStandbyStopWhileNATSIsDown(t *testing.T) {
	node := bustest.Start(t)
	cfg, _ := settings(t, node.URL())
	agents := []*running{start(t, cfg).awaitReady(t), start(t, cfg).awaitReady(t)}
	node.Stop()
	for _, a := range append(agents, start(t, cfg)) {
		bustest.Eventually(t, "the outage to show", func() bool { return strings.Contains(a.health().Message, "cannot connect to NATS") })
		must(t, a.stop())
		if lines := a.journal.count("cannot connect to NATS;"); lines != 1 {
			t.Errorf("the outage was logged %d times", lines)
		}
	}
}

func TestAStartThatFailsGivesEverythingBack(t *testing.T) {
	cfg, _ := settings(t, "")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	clashing := cfg
	clashing.HTTP.Listen = taken.Addr().String()
	if _, err := Start(t.Context(), clashing, Options{}); err == nil || !strings.Contains(err.Error(), "http.listen") {
		t.Fatalf("got %v", err)
	}
	start(t, cfg).awaitReady(t)
}

func TestAStoreFromANewerReleaseStopsLeaderAndStandby(t *testing.T) {
	node := bustest.Start(t)
	cfg, _ := settings(t, node.URL())
	leader, standby := start(t, cfg).awaitReady(t), start(t, cfg).awaitReady(t)
	js, err := jetstream.New(node.Connect())
	must(t, err)
	_, err = js.Publish(t.Context(), "$KV.MAAS_default_RECORDS.r.intent.later", []byte(`{"version": 999}`))
	must(t, err)
	if err := standby.Wait(); !errors.Is(err, store.ErrNewerStore) {
		t.Errorf("the standby ended with %v", err)
	}
	must(t, leader.stop())
	if err := start(t, cfg).Wait(); !errors.Is(err, store.ErrNewerStore) {
		t.Errorf("the next leader ended with %v", err)
	}
}

func TestQueriesOutlastASlowConsumerError(t *testing.T) {
	cfg, _ := settings(t, "")
	a := start(t, cfg).awaitReady(t)
	flooder, err := a.server.Connect("flood")
	must(t, err)
	defer flooder.Close()

	// With no records each query waits, so the flood piles up behind the first.
	records := a.records.Swap(nil)
	padded := append(bytes.Repeat([]byte(" "), 256<<10), "{}"...)
	bustest.Eventually(t, "NATS to drop queries", func() bool {
		for range 16 {
			must(t, flooder.PublishRequest(cfg.Site.QuerySubject("machines"), "nobody", padded))
		}
		return a.journal.count(nats.ErrSlowConsumer.Error()) > 0
	})
	_, err = a.client.Health(t.Context())
	must(t, err)
	a.records.Store(records)
	bustest.Eventually(t, "an answer", func() bool {
		page, err := a.client.Machines(t.Context(), api.Query{})
		return err == nil && len(page.Items) == 3
	})
}

func TestALapsedLeaseStopsEveryWriteToTheStore(t *testing.T) {
	// With no backend beneath, a write that got through would panic.
	lapsed := leasedBackend{held: func() error { return bus.ErrLeaseLapsed }}
	_, put := lapsed.Put(t.Context(), "r.machine.a", nil, 1)
	_, publish := lapsed.Publish(t.Context(), "maas.default.event.agent.leader", "id", nil)
	for _, err := range []error{put, publish, lapsed.Delete(t.Context(), "r.machine.a", 1)} {
		if !errors.Is(err, bus.ErrLeaseLapsed) {
			t.Errorf("got %v", err)
		}
	}
}

func TestWorkersRefuseWhatIsOverTheirLimit(t *testing.T) {
	nc := bustest.Start(t).Connect()
	replies, err := nc.SubscribeSync("replies")
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w := newWorkers(ctx, nc, time.Hour, openCalls)
	for range openCalls + 1 {
		w.answer("replies", func(ctx context.Context) (any, error) {
			<-ctx.Done()
			return strings.Repeat("x", int(nc.MaxPayload())), nil
		})
	}
	for _, want := range []string{"too many", "too large"} {
		reply, err := replies.NextMsg(time.Minute)
		must(t, err)
		if refusal := refusalIn(reply); refusal == nil || !strings.Contains(refusal.Message, want) {
			t.Errorf("got %v, want %s", refusal, want)
		}
		cancel()
	}
	w.close()
}
