//go:build unix

package e2e

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// firstStart has the two settings that an agent needs, and free ports.
func firstStart(t *testing.T) shell {
	return newShell(t).with("MAAS_API_URL="+serve(t, newSite(t, 1).maas.ServeHTTP), "MAAS_API_KEY="+simulator.AdminKey,
		"MAAS_AGENT_NATS__LISTEN=127.0.0.1:0", "MAAS_AGENT_HTTP__LISTEN=127.0.0.1:0")
}

func TestTwoVariablesAreEnough(t *testing.T) {
	t.Parallel()
	terminal := firstStart(t)
	terminal.run(0, "check").says("ok", "nats", "no agent is running")
	first := terminal.start(agentBinary, "run")
	first.says("the fleet is known")
	terminal.run(0, "check").says("ok", "nats", "with JetStream")
	terminal.run(0, "get", "machines").says("ready")
	terminal.run(1, "run").says("another agent is using the state_dir")
	if info, err := os.Stat(filepath.Join(terminal.dir, ".local/state/maas-agent/nats.token")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the token file: %v, %v", info, err)
	}
	first.neverSaid("level=WARN", "level=ERROR")
	terminal.with("MAAS_AGENT_NATS__TOKEN=stale-token").run(1, "check").says("FAILED", "nats.token")

	address := regexp.MustCompile(`nats://(\S+)`).FindStringSubmatch(first.says("msg=started"))[1]
	newShell(t).with("MAAS_AGENT_NATS__LISTEN="+address).run(1, "get", "machines").says("give the agent's --config")

	// timeout(1) signals the process and then its group.
	first.signal(syscall.SIGTERM)
	_ = first.cmd.Process.Signal(syscall.SIGTERM)
	first.ends(0).neverSaid("stale-token")
}

func TestABadSettingIsNamedWithHowToGiveIt(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for _, c := range []struct {
		setting, file string
		status        int
		want          []string
	}{
		{"MAAS_API_URL=", "", 2, []string{"maas.url is not set", "MAAS_API_URL", "--maas-url"}},
		{"MAAS_API_KEY=", "", 2, []string{"maas.api_key is not set", "maas apikey", "MAAS_API_KEY"}},
		{"MAAS_API_KEY=hunter2", "", 2, []string{"MAAS_API_KEY", "three parts"}},
		{"MAAS_API_URL=ftp://127.0.0.1", "", 2, []string{"MAAS_API_URL", "such as http://"}},
		{"MAAS_API_CACERT=missing.pem", "", 1, []string{"maas.ca_cert", "missing.pem"}},
		{"MAAS_AGENT_CONFIG=missing.yaml", "", 2, []string{"missing.yaml", "no such file"}},
		{"MAAS_AGENT_NATS__LISTEN=" + taken.Addr().String(), "", 1, []string{"set nats.listen to a free address"}},
		{"MAAS_AGENT_HTTP__LISTEN=" + taken.Addr().String(), "", 1, []string{"in use", "http.listen", "--http-listen"}},
		{"MAAS_AGENT_NATS__REPLICAS=3", "", 2, []string{"REPLICAS", "nats.url"}},
		{"MAAS_AGENT_STATE_DIR=agent.yaml/state", "", 1, []string{"state_dir", "not a directory"}},
		{"MAAS_AGENT_CONFIG=agent.yaml", "maas:\n  apikey: hunter2\n", 2, []string{"agent.yaml:2", `did you mean "api_key"`}},
		{"MAAS_AGENT_CONFIG=agent.yaml", "policies:\n- name: a\n  trigger: allocate\n  when: machine.cpus > 1\n  deny: no\n", 2, []string{"agent.yaml:4", "cpus"}},
	} {
		t.Run(c.want[0], func(t *testing.T) {
			terminal := firstStart(t)
			terminal.write("agent.yaml", c.file)
			refused := terminal.with(c.setting).run(c.status, "run")
			refused.says(c.want...)
			refused.neverSaid("hunter2")
		})
	}
}

func TestAKeyThatCannotBeUsedIsSaidAndLosesNoIntent(t *testing.T) {
	t.Parallel()
	for key, reason := range map[string]string{"sim:nobody:hunter2": "does not accept the API key", simulator.UserKey: "not a MAAS administrator"} {
		t.Run(reason, func(t *testing.T) {
			s := newSite(t, 1)
			a := s.startAgent("MAAS_API_KEY=" + key)
			a.says("ERROR", reason, "maas.api_key", "MAAS_API_KEY")
			a.awaitTrouble(reason)
			firstStart(t).with("MAAS_API_KEY="+key).run(1, "check").says("FAILED", reason)

			submit := s.input("{id: early, kind: allocate, match: {}}").start(agentBinary, "submit", "-")
			submit.says("not ready", reason)
			eventually(t, "the intent to be recorded", func() bool { return a.get("/v1/intents/early").status == 200 })
			a.stop()
			a.neverSaid(key)
			if a.writes.Load() > 0 {
				t.Error("it wrote to MAAS")
			}
			s.startAgent()
			submit.ends(0).says("early: allocate succeeded")
		})
	}
}

func TestAnExternalNATSThatWillNotDoIsSaid(t *testing.T) {
	t.Parallel()
	node := newServer(t).start()
	for _, c := range []struct{ url, replicas, reason string }{
		{"nats://agent:hunter2@" + node.address, "1", "check nats.token, nats.creds or nats.nkey"},
		{node.url(), "3", "nats.replicas"},
	} {
		settings := []string{"NATS_URL=" + c.url, "MAAS_AGENT_NATS__REPLICAS=" + c.replicas}
		a := newSite(t, 0, settings...).startAgent()
		a.says("ERROR", c.reason)
		a.awaitTrouble(c.reason)
		a.stop()
		a.neverSaid("hunter2", agentPassword)
		firstStart(t).with(settings...).run(1, "check").says("FAILED", c.reason)
	}

	address := freeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	newShell(t).start(serverBinary, "--addr", host, "--port", port).says("Server is ready")
	newSite(t, 0, "NATS_URL=nats://"+address).startAgent().awaitTrouble("enable JetStream")
}

func TestBadMessagesNeverBlockTheNext(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 1)
	unreadable := []string{"", "{", "\xff\xfe\x00", "[]", "null", `{"match": {}}`, `{"id": "a.b"}`, `{"id": {}}`}
	for _, body := range unreadable {
		must(t, s.nats.Publish("maas.default.intent.allocate", []byte(body)))
	}
	rejected := []struct{ id, subject, rest, field string }{
		{"typo", "allocate", `"match": {}, "cuont": 2`, "cuont"},
		{"type", "allocate", `"match": {}, "count": "many"`, "count"},
		{"kind", "paint", `"match": {}`, "kind"},
		{"disagrees", "allocate", `"kind": "deploy", "match": {}`, "kind"},
		{"rule", "allocate", `"match": {"where": "machine.cpus >"}`, "match.where"},
		{"stranger", "allocate.nobody", `"match": {}`, ""},
		{"long-subject", "allocate.ci.more", `"match": {}`, ""},
	}
	for _, m := range rejected {
		must(t, s.nats.Publish("maas.default.intent."+m.subject, []byte(`{"id": "`+m.id+`", `+m.rest+`}`)))
	}
	s.do(allocate("good", 1))

	for _, m := range rejected {
		if got := s.await(m.id, api.StateRejected).Error; got.Field != m.field || got.Message == "" {
			t.Errorf("%s: %+v, want the field %q", m.id, got, m.field)
		}
	}
	told := 0
	for _, event := range s.eventsUntil("maas.intent.succeeded", "good") {
		if event.Type == "maas.agent.unreadable" {
			told++
		}
	}
	if told != len(unreadable) {
		t.Errorf("%d unreadable events for %d messages", told, len(unreadable))
	}
	a.awaitMetric("intent_backlog", 0)
	s.checkPromises(1, 0)
}
