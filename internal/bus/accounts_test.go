package bus

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
	"github.com/maas-agent/maas-agent/internal/store"
)

func TestCallersAccounts(t *testing.T) {
	for name, value := range map[string]string{
		"MAAS_NATS_PASSWORD": "agent-pass", "CI_NATS_PASSWORD": "ci-pass", "JETSTREAM_KEY": "file-key", "NODE_NAME": "node", "ROUTE_PASSWORD": "route-pass",
		// Only parsed: the test cluster has routes of its own.
		"ROUTE_1": "nats://route:route-pass@127.0.0.1:1", "ROUTE_2": "nats://route:route-pass@127.0.0.1:2", "ROUTE_3": "nats://route:route-pass@127.0.0.1:3",
	} {
		t.Setenv(name, value)
	}
	load := func(t *testing.T, name string) func(*server.Options) {
		return func(o *server.Options) { must(t, o.ProcessConfigFile("../../deploy/nats/"+name)) }
	}
	asAgent, asCaller := nats.UserInfo("agent", "agent-pass"), nats.UserInfo("ci", "ci-pass")

	t.Run("embedded", func(t *testing.T) {
		cfg := embeddedConfig(t)
		cfg.Callers = map[string]config.Caller{"ci": {Token: "ci-pass"}, "other": {Token: "other-pass"}}
		s := started(t, cfg)
		checkAccount(t, ensured(t, keeper(t)(s.Connect("agent")), cfg), keeper(t)(nats.Connect(s.URL(), nats.Token("ci-pass"))))
	})
	t.Run("server.conf", func(t *testing.T) {
		node := bustest.Start(t, load(t, "server.conf"))
		checkAccount(t, ensured(t, node.Connect(asAgent), config.Default()), node.Connect(asCaller))
	})
	t.Run("cluster.conf", func(t *testing.T) {
		nodes := bustest.StartCluster(t, load(t, "cluster.conf")).Nodes
		checkAccount(t, ensured(t, nodes[0].Connect(asAgent), siteConfig("default", 3)), nodes[1].Connect(asCaller))
	})
}

// account is a site as its agent sees it, and as the caller ci does.
type account struct {
	*testing.T
	agent  *Bus
	caller *nats.Conn
	client *api.Client
}

func checkAccount(t *testing.T, agent *Bus, caller *nats.Conn) {
	// The server refuses some reply subjects outright, which is as good.
	caller.SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	client, err := api.NewClient(caller, api.ClientOptions{Caller: "ci"})
	must(t, err)
	a := account{t, agent, caller, client}
	must(t, second(agent.nc.Subscribe(agent.site.QuerySubject("health"), func(m *nats.Msg) { _ = m.Respond([]byte(`{"agent":"real"}`)) })))
	bustest.Eventually(t, "an answer to the caller's query", func() bool { return second(client.Health(t.Context())) == nil })
	awaitEventStream(t, agent)
	a.followsEvents()
	a.changesNothingElse()
	a.hearsAndAnswersNothingElse()
}

func (a account) publishEvent() {
	must(a, second(a.agent.Backend().Publish(a.Context(), a.agent.site.EventSubject("agent", "", "leader"), "", []byte(`{"type":"maas.agent.leader"}`))))
}

func (a account) followsEvents() {
	for range 3 {
		a.publishEvent()
	}
	var sequences []uint64
	enough := errors.New("enough")
	ctx, cancel := context.WithTimeout(a.Context(), time.Minute)
	defer cancel()
	is(a, a.client.Watch(ctx, api.WatchOptions{After: 1}, func(event api.Event) error {
		switch sequences = append(sequences, event.Sequence); event.Sequence {
		case 3:
			a.publishEvent()
		case 4:
			return enough
		}
		return nil
	}), enough)
	same(a, "events", sequences, []uint64{2, 3, 4})
}

// changesNothingElse sends to each subject that is not the caller's, and names each
// as the reply subject of each request that is.
func (a account) changesNothingElse() {
	site, records := a.agent.site, a.agent.records
	revision, err := records.Put(a.Context(), "secret.a", []byte("hunter2"), 0)
	must(a, err)
	send(a, a.agent, "the operator's")
	must(a, second(a.agent.newReader(a.Context())))
	mine := site.IntentSubject(api.KindDeploy, "ci")
	closed := []string{
		site.IntentSubject(api.KindRelease, ""), site.IntentSubject(api.KindRelease, "other"), mine + ".more", site.IntentSubject("release.other", "ci"),
		site.EventSubject("intent", "web", "succeeded"), site.PowerSubject("abc123", "off"),
		records.subject("secret.a"), a.agent.leases.subject(leaseKey),
		"$JS.API.STREAM.PURGE." + site.IntentStream(), "$JS.API.STREAM.DELETE." + site.EventStream(),
		"$JS.API.CONSUMER.DELETE." + site.IntentStream() + "." + consumerName, "$JS.API.CONSUMER.CREATE." + site.EventStream(),
	}
	heard, err := a.agent.nc.SubscribeSync("maas.*.power.>")
	must(a, err)
	for _, subject := range closed {
		must(a, a.caller.Publish(subject, []byte("{}")))
		for request, body := range map[string]string{
			mine: "{}", site.QuerySubject("health"): "{}",
			"$JS.API.DIRECT.GET." + site.EventStream(): `{"seq":1,"batch":2}`, "$JS.API.STREAM.INFO." + site.EventStream(): "",
		} {
			must(a, a.caller.PublishRequest(request, subject, []byte(body)))
			must(a, a.caller.PublishMsg(&nats.Msg{Subject: request, Data: []byte(body), Header: nats.Header{"Nats-Trace-Dest": {subject}}}))
		}
	}
	for _, header := range []nats.Header{
		{"Nats-Rollup": {"all"}}, {"Nats-Rollup": {"sub"}}, {"Nats-TTL": {"1s"}}, {"Nats-Incr": {"+1"}},
		{"Nats-Schedule": {"@at 2000-01-01T00:00:00Z"}, "Nats-Schedule-Target": {closed[0]}},
		{"Nats-Batch-Id": {"a"}, "Nats-Batch-Sequence": {"1"}, "Nats-Batch-Commit": {"1"}},
		{"Nats-Subject": {closed[0]}}, {jetstream.MsgIDHeader: {"web-1"}},
	} {
		must(a, second(a.caller.RequestMsg(&nats.Msg{Subject: mine, Header: header}, time.Minute)))
	}
	must(a, a.client.Submit(a.Context(), api.Request{ID: "last", Kind: api.KindDeploy}))
	operator, err := api.NewClient(a.agent.nc, api.ClientOptions{})
	must(a, err)
	must(a, operator.Submit(a.Context(), api.Request{ID: "web-1", Kind: api.KindDeploy}))

	must(a, second(a.agent.js.Consumer(a.Context(), site.IntentStream(), consumerName)))
	in := startIntake(a.T, a.agent, nil)
	in.expect("the operator's")
	for message := receive(a, in.handled); message.Caller != "" || !strings.Contains(string(message.Data), "web-1"); message = receive(a, in.handled) {
		same(a, "who sent it", fmt.Sprintf("%s %s %t", message.Kind, message.Caller, message.Malformed), "deploy ci false")
	}
	in.stop()
	events, err := a.agent.info(a.Context(), site.EventStream())
	must(a, err)
	same(a, "events, and their consumers", []uint64{events.State.Msgs, uint64(events.State.Consumers)}, []uint64{4, 0})
	secret, err := records.Get(a.Context(), "secret.a")
	must(a, err)
	same(a, "the secret's revision", secret.Revision, revision)
	is(a, second(a.agent.leases.Get(a.Context(), leaseKey)), store.ErrNotFound)
	count, _, _ := heard.Pending()
	same(a, "power requests", count, 0)
	must(a, heard.Unsubscribe())
}

func (a account) hearsAndAnswersNothingElse() {
	site, records := a.agent.site, a.agent.records
	heard := make(chan *nats.Msg, 1000)
	for _, subject := range []string{">", "_INBOX.>", "_R_.>", "maas.>", "$KV.>"} {
		must(a, second(a.caller.Subscribe(subject, func(m *nats.Msg) {
			if heard <- m; strings.HasPrefix(m.Subject, "maas.") {
				_ = m.Respond([]byte(`{"agent":"forged","stream":"forged","seq":99}`))
			}
		})))
	}
	for subject, body := range map[string]string{
		"$JS.API.STREAM.MSG.GET." + records.stream():                       `{"seq":1}`,
		"$JS.API.DIRECT.GET." + records.stream():                           `{"seq":1}`,
		"$JS.API.DIRECT.GET." + site.EventStream():                         fmt.Sprintf(`{"last_by_subj":%q}`, records.subject("secret.a")),
		"$JS.API.CONSUMER.MSG.NEXT." + site.IntentStream() + "." + "agent": "1",
	} {
		must(a, a.caller.PublishRequest(subject, "_INBOX.mine", []byte(body)))
	}
	// A flush would reach only the caller's node. This follows its subscriptions to the agent's.
	arrived, err := a.agent.nc.SubscribeSync(site.QuerySubject("health"))
	must(a, err)
	must(a, a.agent.nc.Flush())
	must(a, a.caller.Publish(arrived.Subject, nil))
	must(a, second(arrived.NextMsg(time.Minute)))

	send(a, a.agent, "hunter2")
	must(a, second(records.Put(a.Context(), "secret.b", []byte("hunter2"), 0)))
	must(a, second(records.Get(a.Context(), "secret.b")))
	reply, err := a.agent.nc.Request(site.QuerySubject("health"), []byte("hunter2"), time.Minute)
	must(a, err)
	same(a, "the answer to a query", string(reply.Data), `{"agent":"real"}`)
	is(a, second(a.agent.nc.Request(site.PowerSubject("abc123", "query"), nil, time.Minute)), nats.ErrNoResponders)
	sequence, err := a.agent.Backend().Publish(a.Context(), site.EventSubject("agent", "", "last"), "", nil)
	must(a, err)
	same(a, "an event's acknowledgement", sequence, uint64(5))

	for last := 0; last < 2; {
		m := receive(a, heard)
		// The second is the first in base64, as JetStream's API gives it.
		if strings.Contains(string(m.Data), "hunter2") || strings.Contains(string(m.Data), "aHVudGVyMg") {
			a.Fatalf("the caller heard a secret on %s", m.Subject)
		}
		if m.Subject == site.EventSubject("agent", "", "last") {
			last++
		}
	}
}
