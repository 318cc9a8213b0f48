package acceptance

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/agent"
	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
)

const (
	// learningTime is enough to read a fleet of several thousand machines.
	learningTime = 30 * time.Minute
	// noticingTime is enough for the agent to hear of a change that MAAS logs.
	noticingTime = 2 * time.Minute
)

// running is an agent with a site, a state directory and a NATS server of its own, and no policies.
type running struct {
	*api.Client
	config  config.Config
	logFile string
	httpURL string
}

// startAgent returns once the agent knows the whole fleet. It reaches MAAS only through g.
func startAgent(t *testing.T, maas target, g *guard) running {
	dir := t.TempDir()
	settings := map[string]string{
		"site": "acceptance", "state_dir": filepath.Join(dir, "state"), "nats.listen": "127.0.0.1:0", "http.listen": "127.0.0.1:0",
		"maas.url": g.serve(t, maas), "maas.api_key": maas.key,
		// A stock's machines are told to ask their own loopback, so only the test ever speaks for them.
		"http.public_url": "http://127.0.0.1:1",
	}
	if maas.simulator != nil {
		settings["poll.events"] = "20ms"
	}
	cfg, err := config.Load(config.Source{Flags: settings, Environ: []string{}})
	must(t, err)
	for _, finding := range agent.Check(t.Context(), cfg) {
		if finding.Err != nil {
			t.Fatalf("check %s: %v", finding.Name, finding.Err)
		}
		t.Logf("%s: %s", finding.Name, finding.Detail)
	}

	log, err := os.Create(filepath.Join(dir, "agent.log"))
	must(t, err)
	// The test's own context ends before the clean-up that gives a machine back.
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	t.Cleanup(stop)
	started, err := agent.Start(ctx, cfg, agent.Options{Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	must(t, err)
	t.Cleanup(func() {
		stop()
		must(t, started.Wait())
		must(t, log.Close())
	})

	conn, err := bus.Connect(cfg, "acceptance")
	must(t, err)
	t.Cleanup(conn.Close)
	client, err := api.NewClient(conn, api.ClientOptions{Site: cfg.Site})
	must(t, err)
	eventually(t, learningTime, func() error {
		health, err := client.Health(t.Context())
		if err == nil && (!health.Ready || !health.Complete) {
			err = fmt.Errorf("the agent is not ready: %+v", health)
		}
		return err
	})
	return running{client, cfg, log.Name(), started.HTTPURL()}
}

// eventually tries check, ever less often, until it passes.
func eventually(t *testing.T, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", limit, err)
		}
		time.Sleep(pause)
	}
}

func (a running) fleet(t *testing.T) map[string]api.Machine {
	t.Helper()
	fleet := map[string]api.Machine{}
	for query := (api.Query{}); ; {
		page, err := a.Machines(t.Context(), query)
		must(t, err)
		for _, machine := range page.Items {
			fleet[machine.SystemID] = machine
		}
		if query.Next = page.Next; page.Next == "" {
			return fleet
		}
	}
}

// succeed runs an intent to its end.
func (a running) succeed(t *testing.T, request api.Request) api.Intent {
	t.Helper()
	intent, err := a.Do(t.Context(), request, nil)
	must(t, err)
	if intent.State != api.StateSucceeded {
		t.Fatalf("%s %s: %+v\nmachines: %+v", request.ID, intent.State, intent.Error, intent.Machines)
	}
	return intent
}

// refuse requires an intent to end with an error of this code, and returns the machines that the error names.
func (a running) refuse(t *testing.T, code api.Code, request api.Request) []string {
	t.Helper()
	intent, err := a.Do(t.Context(), request, nil)
	must(t, err)
	if intent.Error == nil || intent.Error.Code != code {
		t.Fatalf("%s %s: %+v, want %s", request.ID, intent.State, intent.Error, code)
	}
	return intent.Error.Machines
}

// report fails the test if the agent asked for anything that it should not have.
func report(t *testing.T, g *guard) {
	reads, writes, refused := g.counts()
	t.Logf("the agent made %d reads and %d writes", reads, writes)
	if len(refused) > 0 {
		t.Errorf("these requests were stopped before they reached MAAS: %q", refused)
	}
}

func (a running) allocation(t *testing.T, name string) api.Allocation {
	t.Helper()
	page, err := a.Allocations(t.Context(), api.Query{Name: name})
	must(t, err)
	if len(page.Items) != 1 {
		t.Fatalf("the agent has %d allocations named %s", len(page.Items), name)
	}
	return page.Items[0]
}
