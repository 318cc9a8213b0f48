//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// stockClient runs the nats CLI against one server.
type stockClient struct {
	shell shell
	path  string
}

// stockClient logs in to the embedded server with a token, or with "" the operator's.
func (s *site) stockClient(path, token string) stockClient {
	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(s.dir, "state", name))
		must(s.t, err)
		return strings.TrimSpace(string(data))
	}
	if token == "" {
		token = read("nats.token")
	}
	return stockClient{newShell(s.t).with("NATS_URL="+read("nats.url"), "NATS_TOKEN="+token, "NATS_TIMEOUT=30s"), path}
}

func (c stockClient) start(args ...string) *process { return c.shell.start(c.path, args...) }

func (c stockClient) request(subject, body string) string {
	c.shell.t.Helper()
	return c.start("request", "--raw", subject, body).ends(0).stdout.String()
}

// subscribe returns once events are arriving.
func (c stockClient) subscribe(provoke func()) *process {
	events := c.start("subscribe", "--raw", "maas.default.event.>")
	eventually(c.shell.t, "a first event", func() bool {
		provoke()
		return strings.Contains(events.output(), "specversion")
	})
	return events
}

func TestTheStockNATSClientIsEnough(t *testing.T) {
	t.Parallel()
	path := natsCLI(t)
	s := newSite(t, 0)
	must(t, s.maas.Rack(simulator.Server{PowerType: "redfish", PowerAddress: "192.0.2.10", MACs: []string{"52:54:00:00:00:01"}}))
	a := s.startAgent().awaitReady()
	nats := s.stockClient(path, "")
	events := nats.subscribe(func() { nats.request("maas.default.intent.deploy", "not JSON") })

	for _, step := range []struct{ kind, id, rest, want string }{
		{"commission", "new", `"bmc": {"type": "redfish", "address": "192.0.2.10", "user": "admin", "password": "bmc-secret"}`, `"pxe_mac":"52:54:00:00:00:01"`},
		{"allocate", "web", `"match": {}, "set": {"hostname": "web-01"}`, `"status":"allocated"`},
		{"deploy", "up", `"allocation": "web", "user_data": "#cloud-config\n# data-secret"`, `"status":"deployed"`},
		{"release", "down", `"allocation": "web"`, `"status":"ready"`},
	} {
		nats.start("publish", "maas.default.intent."+step.kind, `{"id": "`+step.id+`", `+step.rest+`}`).ends(0)
		events.says(`"maas.intent.succeeded"`, `"subject":"`+step.id+`"`, step.want)
	}
	if ack := nats.request("maas.default.intent.release", `{"id": "down", "allocation": "web"}`); !strings.Contains(ack, "MAAS_default_INTENTS") {
		t.Errorf("the acknowledgement is %s", ack)
	}
	events.says(`"maas.intent.duplicate"`, `"state":"succeeded"`)

	if page := decode[api.Page[api.Machine]](t, nats.request("maas.default.query.machines", `{"status": "ready"}`)); len(page.Items) != 1 || !page.Complete {
		t.Errorf("the machines are %+v", page)
	}
	if plan := decode[api.Plan](t, nats.request("maas.default.query.plan", `{"kind": "deploy", "match": {}}`)); len(plan.Machines) != 1 {
		t.Errorf("the plan is %+v", plan)
	}
	if refusal := nats.request("maas.default.query.machines", `{"staus": "ready"}`); !strings.Contains(refusal, `did you mean \"status\"`) {
		t.Errorf("a mistyped filter gets %s", refusal)
	}
	nats.start("micro", "info", "maas-agent").ends(0).says("maas.default.query.allocations")
	history := nats.start("subscribe", "--raw", "--stream", "MAAS_default_EVENTS", "--all")
	history.says(`"maas.intent.succeeded"`, `"subject":"down"`)
	for _, p := range []*process{history, a.process} {
		p.neverSaid("bmc-secret", "data-secret", simulator.AdminKey)
	}
}

// internal/bus tests what a caller's account keeps out. This is what it lets in, as docs/nats.md has it.
func TestACallerWorksFromItsOwnAccount(t *testing.T) {
	t.Parallel()
	path := natsCLI(t)
	s, _ := startSite(t, 4)
	s.do(allocate("operators", 1))
	ci := s.stockClient(path, callerToken)
	events := ci.subscribe(func() { ci.request("maas.default.intent.deploy.ci", "not JSON") })

	for _, step := range []struct{ kind, id, rest, want string }{
		{"deploy", "build", `"match": {}`, `"state":"succeeded"`},
		{"allocate", "greedy", `"match": {}, "count": 2`, `"code":"quota"`},
		{"release", "theirs", `"allocation": "operators"`, `"code":"forbidden"`},
		{"commission", "unlisted", `"machine": {"mac": "52:54:00:00:00:01"}`, `"code":"forbidden"`},
	} {
		ci.request("maas.default.intent."+step.kind+".ci", `{"id": "`+step.id+`", `+step.rest+`}`)
		events.says(`"subject":"`+step.id+`"`, `"caller":"ci"`, step.want)
	}
	if page := decode[api.Page[api.Allocation]](t, ci.request("maas.default.query.allocations", "{}")); len(page.Items) != 2 {
		t.Errorf("a caller reads everything, and got %+v", page.Items)
	}
	ci.start("request", "--replies", "0", "$JS.API.DIRECT.GET.MAAS_default_EVENTS", `{"seq": 1, "batch": 100}`).says(`"subject":"operators"`)

	asCI := ci.shell.with("MAAS_AGENT_NATS__TOKEN=" + callerToken)
	asCI.input("{kind: release, allocation: operators}").run(1, "submit", "-").says("check the site and the caller's name")
	asCI.input("{kind: allocate, match: {}, count: 2}").run(1, "plan", "--caller", "ci", "-").says("quota")
	asCI.input("{kind: release, allocation: build}").run(0, "submit", "--caller", "ci", "-")
	s.checkPromises(1, 1)
}
