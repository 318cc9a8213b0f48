//go:build unix

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
)

// team is the agents of one site that are running.
type team struct {
	*site
	agents []*agent
}

func startTeam(t testing.TB, name string, agents, machines int, settings []string) *team {
	t.Helper()
	m := &team{site: newSite(t, machines, settings...)}
	m.shell = m.with("MAAS_AGENT_SITE=" + name)
	// They start together, and so race to make the streams.
	for range agents {
		m.agents = append(m.agents, m.startAgent())
	}
	m.awaitReady()
	m.connect()
	return m
}

func (m *team) awaitReady() {
	m.t.Helper()
	for _, a := range m.agents {
		a.awaitReady()
	}
}

// leader waits until one agent leads.
func (m *team) leader() (leader *agent) {
	m.t.Helper()
	eventually(m.t, "one leader", func() bool {
		leaders := slices.DeleteFunc(slices.Clone(m.agents), func(a *agent) bool { return !a.health().Leader })
		if len(leaders) == 1 {
			leader = leaders[0]
		}
		return leader != nil
	})
	return leader
}

// withoutLeader returns the leader, which the team no longer counts.
func (m *team) withoutLeader() *agent {
	leader := m.leader()
	m.agents = slices.DeleteFunc(m.agents, func(a *agent) bool { return a == leader })
	return leader
}

func TestAStandbyFinishesTheWorkOfALeaderThatIsKilledOrStopped(t *testing.T) {
	t.Parallel()
	m := startTeam(t, "default", 3, 8, startCluster(t).settings())
	js := m.jetStream()
	for _, name := range []string{"MAAS_default_INTENTS", "MAAS_default_EVENTS", "KV_MAAS_default_RECORDS", "KV_MAAS_default_LEASE"} {
		if stream, err := js.Stream(m.context(), name); err != nil || stream.CachedInfo().Config.Replicas != 3 {
			t.Errorf("%s does not have three replicas: %v", name, err)
		}
	}

	killed := m.interruptAt("allocate", m.withoutLeader().kill)
	m.submit(deploy("web", 3))
	m.wait("an allocation", killed)
	// With no leader, a standby still takes intents and answers.
	m.agents[0].post("/v1/intents", callerToken, `{"id": "build", "kind": "deploy", "match": {}}`).is(202)
	m.agents[1].read("/v1/intents/web").is(200)
	m.await("web", api.StateSucceeded)
	m.await("build", api.StateSucceeded)

	second := m.withoutLeader()
	stopped := m.interruptAt("release", func() { _ = second.cmd.Process.Signal(syscall.SIGTERM) })
	m.submit(release("web"))
	m.wait("a release", stopped)
	second.ends(0)
	m.await("web-release", api.StateSucceeded)
	m.checkPromises(1, 4)
}

func TestAFrozenLeaderStartsNoWriteWhenItThaws(t *testing.T) {
	t.Parallel()
	// With one request at a time, the other machines' writes are recorded and wait their turn as it freezes.
	m := startTeam(t, "default", 2, 6, append(startCluster(t).settings(), "MAAS_AGENT_MAAS__CONCURRENCY=1"))
	frozen := m.withoutLeader()
	interrupted := m.interruptAt("allocate", func() { _ = frozen.cmd.Process.Signal(syscall.SIGSTOP) })
	m.submit(deploy("web", 4))
	m.wait("an allocation", interrupted)

	// NATS gives the frozen agent its share of the queries, which the client asks again.
	var asking sync.WaitGroup
	for range 8 {
		asking.Go(func() {
			if page, err := m.client.Machines(m.context(), api.Query{}); err != nil || len(page.Items) != 6 {
				t.Errorf("with the leader frozen: %d machines, %v", len(page.Items), err)
			}
		})
	}
	asking.Wait()
	successor := m.leader()
	terms := func() int { return strings.Count(frozen.output(), "took the site's lease") }
	writes, before := frozen.writes.Load(), terms()
	frozen.signal(syscall.SIGCONT)
	frozen.says("stopped leading the site")
	m.await("web", api.StateSucceeded)
	frozen.awaitReady().awaitShown("/v1/intents/web", `"state":"succeeded"`)
	if late := frozen.writes.Load() - writes; terms() > before {
		// A record that it was saving as it froze can end its successor's term, and it may win the next.
		successor.says("stopped leading the site")
	} else if late > 0 {
		t.Errorf("the thawed agent made %d writes, and is %+v", late, frozen.health())
	}

	successor.stop()
	m.do(release("web"))
	m.checkPromises(0, 4)
}

func TestAStandbyThatIsBehindGivesNoOldAnswer(t *testing.T) {
	t.Parallel()
	m := startTeam(t, "default", 2, 20, startCluster(t).settings())
	leader, standby := m.withoutLeader(), m.agents[0]
	standby.signal(syscall.SIGSTOP)
	m.submit(allocate("web", 20))
	leader.awaitShown("/v1/intents/web", `"state":"succeeded"`)

	// The question waits in the frozen agent's socket, so it is read along with the news that it is about.
	socket, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(standby.url, "http://"))
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	_, err = fmt.Fprint(socket, "GET /v1/intents/web HTTP/1.0\r\nHost: localhost\r\n\r\n")
	must(t, err)
	standby.signal(syscall.SIGCONT)

	reply, err := io.ReadAll(socket)
	must(t, err)
	if !bytes.Contains(reply, []byte(`"state":"succeeded"`)) && !bytes.Contains(reply, []byte(`"code":"unavailable"`)) {
		t.Errorf("the standby answered %.500s", reply)
	}
	standby.awaitShown("/v1/intents/web", `"state":"succeeded"`)
}

func TestWorkGoesOnAsEachNATSNodeIsKilled(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	m := startTeam(t, "default", 2, 8, nodes.settings())
	for i, node := range nodes {
		id := fmt.Sprint("web-", i)
		killed := m.interruptAt("allocate", node.kill)
		m.submit(deploy(id, 2))
		m.wait("an allocation", killed)
		m.await(id, api.StateSucceeded)
		node.start()
		nodes.awaitHealthy()
	}
	m.awaitReady()
	for _, a := range m.agents {
		a.awaitShown("/v1/intents/web-2", `"state":"succeeded"`)
	}
	m.checkPromises(6, 6)
}

func TestWithoutAQuorumNoAgentIsReady(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	m := startTeam(t, "default", 2, 2, nodes.settings())
	lost := m.interruptAt("allocate", func() { nodes[0].kill(); nodes[1].kill() })
	m.submit(deploy("web", 2))
	m.wait("an allocation", lost)
	for _, a := range m.agents {
		a.awaitTrouble("")
		a.awaitShown("/v1/allocations", `"code":"unavailable"`)
	}
	if deploying := m.inStatus("deploying") + m.inStatus("deployed"); deploying > 0 {
		t.Errorf("%d deployments were started with no record", deploying)
	}
	nodes[0].start()
	nodes[1].start()
	m.await("web", api.StateSucceeded)
	m.awaitReady()
	m.checkPromises(2, 2)
}

func TestStandbysAnswerAndSitesShareACluster(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	east, west := startTeam(t, "east", 2, 3, nodes.settings()), startTeam(t, "west", 1, 2, nodes.settings())
	leader := east.withoutLeader()
	standby := east.agents[0]
	standby.awaitMetric("leader", 0, `site="east"`)

	// The same id means nothing to the other site.
	standby.post("/v1/plan", "", `{"kind": "deploy", "match": {}}`).is(200, `"status":"ready"`)
	standby.post("/v1/intents", operatorToken, `{"id": "web", "kind": "allocate", "match": {}, "count": 2}`).is(202)
	west.do(deploy("web", 1))
	held := east.await("web", api.StateSucceeded).Machines[0].SystemID
	standby.awaitShown("/v1/machines/"+held, `"allocation":"web"`)
	standby.post("/hooks/machine", hookToken, `{"system_id": "`+held+`"}`).is(202)
	standby.post("/hooks/alertmanager", hookToken, `{"alerts": [{"status": "firing", "labels": {"system_id": "`+held+`"}}]}`).is(200)
	standby.awaitShown("/v1/machines/"+held, `"reason":"unhealthy"`)
	standby.post("/hooks/phone-home/"+held+"-GUESS", "", "").is(http.StatusNotFound)

	answered := map[string]bool{}
	eventually(t, "both agents to answer on NATS", func() bool {
		health, err := east.client.Health(t.Context())
		if err != nil || health.Site != "east" {
			t.Fatalf("%+v, %v", health, err)
		}
		answered[health.Agent] = true
		return len(answered) == 2
	})
	if standby.writes.Load() > 0 || leader.writes.Load() == 0 {
		t.Errorf("the standby made %d writes to MAAS, and the leader %d", standby.writes.Load(), leader.writes.Load())
	}

	// A second writer of a record ends the leader's term. That is no outage, and loses nothing.
	js, key := east.jetStream(), "$KV.MAAS_east_RECORDS.r.allocation.web"
	records, err := js.Stream(east.context(), "KV_MAAS_east_RECORDS")
	must(t, err)
	eventually(t, "a second write of the record", func() bool {
		stored, err := records.GetLastMsgForSubject(t.Context(), key)
		if err == nil {
			foreign := bytes.Replace(stored.Data, []byte(`"writer":"`), []byte(`"writer":"other-`), 1)
			_, err = js.Publish(t.Context(), key, foreign, jetstream.WithExpectLastSequencePerSubject(stored.Sequence))
		}
		return err == nil
	})
	east.do(release("web"))
	leader.says("stopped leading the site", "another agent has written")
	east.checkPromises(0, 0)
	west.checkPromises(1, 1)
}

// BenchmarkTakeover times from a signal to the leader until another agent has finished a new intent.
func BenchmarkTakeover(b *testing.B) {
	for _, c := range []struct {
		name   string
		signal syscall.Signal
	}{{"SIGTERM", syscall.SIGTERM}, {"SIGKILL", syscall.SIGKILL}, {"SIGSTOP", syscall.SIGSTOP}} {
		b.Run(c.name, func(b *testing.B) {
			m := startTeam(b, "default", 2, 100, startCluster(b).settings())
			m.do(allocate("web", 10))
			var slowest time.Duration
			for n := 0; b.Loop(); n++ {
				leader := m.withoutLeader()
				started := time.Now()
				leader.signal(c.signal)
				m.leader()
				renew := api.Request{ID: fmt.Sprint("renew-", n), Kind: api.KindRenew, Allocation: "web", TTL: api.Duration(time.Hour)}
				if intent, err := m.client.Do(m.context(), renew, nil); err != nil || intent.State != api.StateSucceeded {
					b.Fatalf("%+v, %v", intent, err)
				}
				slowest = max(slowest, time.Since(started))

				b.StopTimer()
				leader.kill()
				m.agents = append(m.agents, m.startAgent().awaitReady())
				b.StartTimer()
			}
			b.ReportMetric(slowest.Seconds(), "slowest-s")
		})
	}
}
