//go:build unix

package e2e

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
)

// jetStream is the operator's own hand on NATS.
func (s *site) jetStream() jetstream.JetStream {
	js, err := jetstream.New(s.nats)
	must(s.t, err)
	return js
}

func (s *site) editStream(name string, edit func(*jetstream.StreamConfig)) {
	s.t.Helper()
	stream, err := s.jetStream().Stream(s.context(), name)
	must(s.t, err)
	settings := stream.CachedInfo().Config
	edit(&settings)
	_, err = s.jetStream().UpdateStream(s.context(), settings)
	must(s.t, err)
}

func TestNATSIsDownAtStartAndLaterRestarts(t *testing.T) {
	t.Parallel()
	node := newServer(t)
	s := newSite(t, 3, "NATS_URL="+node.url())
	a := s.startAgent()
	a.says("ERROR", "cannot connect to NATS")
	a.awaitTrouble("cannot connect to NATS")
	a.post("/v1/intents", operatorToken, `{"id": "web", "kind": "allocate", "match": {}}`).is(503, "sending it again is safe")
	a.get("/v1/machines").is(503, "NATS")
	a.awaitMetric("nats_connected", 0)

	node.start()
	a.awaitReady()
	s.connect()
	watch := s.start(agentBinary, "watch", "intents", "--all")
	watch.says("Watching")
	killed := s.interruptAt("deploy", node.kill)
	submit := s.input("{id: web, kind: deploy, match: {}, count: 2}").start(agentBinary, "submit", "-")
	s.wait("a deployment", killed)
	a.awaitTrouble("NATS")

	node.start()
	submit.ends(0)
	watch.says("intent.succeeded", "web")
	a.awaitReady().neverSaid(agentPassword)
	s.checkPromises(2, 2)
}

func TestWhatIsDeletedFromNATSIsMadeAgain(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 4)
	js := s.jetStream()
	s.do(allocate("first", 1))

	must(t, js.DeleteConsumer(s.context(), "MAAS_default_INTENTS", "agent"))
	s.do(allocate("after-consumer", 1))
	a.says("ERROR", "cannot read intents")
	must(t, js.DeleteStream(s.context(), "MAAS_default_INTENTS"))
	s.do(allocate("after-intents", 1))

	must(t, js.DeleteStream(s.context(), "MAAS_default_EVENTS"))
	a.says("WARN", "have been deleted from NATS")
	s.do(release("first"))
	s.eventsUntil("maas.allocation.released", "first")
	a.awaitReady()

	// With its records gone it reports what it held, and touches none of it.
	writes := a.writes.Load()
	must(t, js.DeleteStream(s.context(), "KV_MAAS_default_RECORDS"))
	a.awaitMetric("machines_needing_attention", 2, `reason="orphaned"`)
	a.says("WARN", "mark but no record")
	if a.awaitReady(); a.writes.Load() != writes || s.inStatus("allocated") != 2 {
		t.Errorf("%d writes left %d machines allocated", a.writes.Load()-writes, s.inStatus("allocated"))
	}
}

func TestAFullIntentStreamRefusesAndLosesNothing(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 3, "NATS_URL="+newServer(t).start().url())
	a.stop()
	s.editStream("MAAS_default_INTENTS", func(c *jetstream.StreamConfig) { c.MaxMsgs = 2 })
	s.submit(allocate("a", 1))
	s.submit(allocate("b", 1))
	if err := s.client.Submit(s.context(), allocate("c", 1)); !errors.Is(err, api.ErrFull) {
		t.Errorf("the third intent got %v", err)
	}
	s.input("{id: c, kind: allocate, match: {}}").run(1, "submit", "-").says("the intent stream is full")

	s.startAgent().awaitReady()
	s.await("a", api.StateSucceeded)
	s.await("b", api.StateSucceeded)
	s.do(allocate("c", 1))
	s.checkPromises(3, 0)
}

func TestWhileNATSTakesNoWritesTheAgentSaysSoAndWaits(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 2)
	full := func(c *jetstream.StreamConfig) {
		stream, err := s.jetStream().Stream(s.context(), c.Name)
		must(t, err)
		c.MaxMsgs, c.Discard = int64(stream.CachedInfo().State.Msgs), jetstream.DiscardNew
	}
	room := func(c *jetstream.StreamConfig) { c.MaxMsgs = -1 }
	s.do(allocate("web", 1))
	a.awaitMetric("unpublished_events", 0)

	s.editStream("MAAS_default_EVENTS", full)
	s.submit(release("web"))
	a.says("ERROR", "cannot publish events", "maximum messages")
	a.awaitTrouble("cannot publish events")
	s.editStream("MAAS_default_EVENTS", room)
	s.eventsUntil("maas.intent.succeeded", "web-release")
	a.awaitReady()

	writes := a.writes.Load()
	s.editStream("KV_MAAS_default_RECORDS", full)
	// The message will be in hand for longer than NATS waits for its acknowledgement.
	consumer, err := s.jetStream().Consumer(s.context(), "MAAS_default_INTENTS", "agent")
	must(t, err)
	impatient := consumer.CachedInfo().Config
	impatient.AckWait = time.Millisecond
	_, err = s.jetStream().UpdateConsumer(s.context(), "MAAS_default_INTENTS", impatient)
	must(t, err)
	s.submit(deploy("db", 1))
	a.awaitTrouble("cannot save records")
	a.awaitMetric("intent_backlog", 1)
	if a.writes.Load() != writes {
		t.Error("it wrote to MAAS what it could not record")
	}
	s.editStream("KV_MAAS_default_RECORDS", room)
	s.await("db", api.StateSucceeded)
	a.awaitReady()
	s.checkPromises(1, 1)
}
