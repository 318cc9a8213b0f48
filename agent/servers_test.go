package agent

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

// allocates takes an intent from a client's message to its outcome.
func allocates(t *testing.T, nc *nats.Conn, options api.ClientOptions, id string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client, err := api.NewClient(nc, options)
	must(t, err)
	intent, err := client.Do(ctx, api.Request{ID: id, Kind: api.KindAllocate, Match: &api.Match{}}, nil)
	if must(t, err); intent.State != api.StateSucceeded {
		t.Fatalf("%s ended as %s: %v", id, intent.State, intent.Error)
	}
}

func TestTheStreamsMayBeAcrossALeafNode(t *testing.T) {
	hub, leaf := bustest.StartLeaf(t)
	cfg, _ := settings(t, leaf.URL())
	cfg.NATS.Domain = "hub"
	leader := start(t, cfg).awaitReady(t)
	standby := start(t, cfg).awaitReady(t)
	allocates(t, leaf.Connect(), api.ClientOptions{Domain: "hub"}, "from-the-leaf")
	must(t, leader.stop())
	allocates(t, hub.Connect(), api.ClientOptions{}, "from-the-hub")
	if count := standby.records.Load().Allocations.Len(); count != 2 {
		t.Errorf("the next leader has %d allocations", count)
	}
	js, err := jetstream.New(leaf.Connect())
	must(t, err)
	account, err := js.AccountInfo(t.Context())
	if must(t, err); account.Streams != 0 {
		t.Errorf("the leaf node has %d streams", account.Streams)
	}

	cfg.NATS.Domain = "elsewhere"
	if _, err := checkNATS(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "nats.domain") {
		t.Errorf("the check of a wrong domain gave %v", err)
	}
}

func TestAnAccountMayRequireASizeOfEachStream(t *testing.T) {
	for name, limits := range map[string]string{
		"and no more":         ``,
		"within a small sum":  `max_file: 64MB, max_mem: 0, max_ack_pending: 100`,
		"and limit each size": `disk_max_stream_bytes: 10MB`,
	} {
		t.Run(name, func(t *testing.T) {
			node := bustest.Start(t, bustest.Configured(t, `no_auth_user: agent
				accounts {MAAS {users: [{user: agent, password: x}], jetstream {max_bytes_required: true, `+limits+`}}}`))
			for _, site := range []api.Site{"one", "other"} {
				cfg, _ := settings(t, node.URL())
				cfg.Site = site
				start(t, cfg).awaitReady(t)
				allocates(t, node.Connect(), api.ClientOptions{Site: site}, "web")
			}
		})
	}
}

func TestCauseStaysWithinWhatCloudEventsAllows(t *testing.T) {
	node := bustest.Start(t)
	nc := node.Connect()
	js, err := jetstream.New(nc)
	must(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: api.DefaultSite.IntentStream(), Subjects: []string{api.DefaultSite.IntentSubject(">", "")},
		Retention: jetstream.WorkQueuePolicy, FirstSeq: 1<<31 - 1,
	})
	must(t, err)
	accepted, err := nc.SubscribeSync(api.DefaultSite.EventSubject("intent", "*", "accepted"))
	must(t, err)
	cfg, _ := settings(t, node.URL())
	start(t, cfg).awaitReady(t)
	for i, want := range []string{`"cause":2147483647`, `"cause":"2147483648"`} {
		allocates(t, nc, api.ClientOptions{}, strconv.Itoa(i))
		event, err := accepted.NextMsg(time.Minute)
		if must(t, err); !strings.Contains(string(event.Data), want) {
			t.Errorf("no %s in %s", want, event.Data)
		}
	}
}

// startOldServer runs OLD_NATS_SERVER, or else the installed nats-server, if that is from before 2.11 as Debian's is.
func startOldServer(t *testing.T) (url string) {
	program := cmp.Or(os.Getenv("OLD_NATS_SERVER"), "nats-server")
	version, _ := exec.Command(program, "--version").Output()
	if !strings.Contains(string(version), "2.9.") && !strings.Contains(string(version), "2.10.") {
		t.Skip("set OLD_NATS_SERVER to a nats-server 2.9 or 2.10")
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, errors.Join(err, free.Close()))
	_, port, _ := net.SplitHostPort(free.Addr().String())
	server := exec.CommandContext(t.Context(), program, "--addr", "127.0.0.1", "--port", port, "--jetstream", "--store_dir", t.TempDir())
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	return "nats://127.0.0.1:" + port
}

func TestEveryoneSaysWhichVersionOfNATSIsNeeded(t *testing.T) {
	cfg, _ := settings(t, startOldServer(t))
	a := start(t, cfg)
	bustest.Eventually(t, "the agent to name the version", func() bool { return strings.Contains(a.health().Message, "2.11 or later") })

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	web := api.Request{ID: "web", Kind: api.KindAllocate, Match: &api.Match{}}
	refused := func(what string, err error) {
		if err == nil || !strings.Contains(err.Error(), "2.11 or later") {
			t.Errorf("%s gave %v", what, err)
		}
	}
	follow := func() {
		_, err := a.client.Do(ctx, web, nil)
		refused("Do", err)
		_, err = a.client.Wait(ctx, web.ID, nil)
		refused("Wait", err)
		refused("Watch", a.client.Watch(ctx, api.WatchOptions{}, func(api.Event) error { return nil }))
	}
	follow()
	refused("Submit", a.client.Submit(ctx, web))
	_, err := checkNATS(ctx, cfg)
	refused("the check", err)

	// An earlier release made its streams on such a server.
	js, err := jetstream.New(a.nats)
	must(t, err)
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: cfg.Site.EventStream(), Subjects: []string{cfg.Site.EventsSubject()}, AllowDirect: true})
	must(t, err)
	_, err = js.Publish(ctx, cfg.Site.EventSubject("agent", "", "leader"), []byte("{}"))
	must(t, err)
	follow()
}
