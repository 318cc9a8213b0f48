//go:build unix

package e2e

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

const (
	// speed makes commissioning take 1 s and deployment 2 s.
	speed = 300

	operatorToken = "operator-token"
	hookToken     = "hook-token"
	callerToken   = "ci-token"

	// After a crash an agent waits out maas.timeout for a write that may still be on its way.
	siteConfig = `
state_dir: state
maas: {api_key: "sim:admin:secret", timeout: 8s}
nats: {listen: "127.0.0.1:0"}
http: {listen: "127.0.0.1:0", token: operator-token, hook_token: hook-token}
poll: {events: 100ms, census: "@every 1s"}
log: {format: json}
callers:
  ci: {token: ci-token, max_machines: 2}
`
)

// site is a simulated MAAS, which the test can look inside, and the settings of its agents.
type site struct {
	shell
	maas *simulator.MAAS
	// client is the operator's, from connect.
	client *api.Client
	nats   *nats.Conn
}

func newSite(t testing.TB, machines int, env ...string) *site {
	t.Helper()
	maas, err := simulator.New(simulator.Options{Machines: machines, Speed: speed})
	must(t, err)
	t.Cleanup(maas.Close)
	s := &site{shell: newShell(t), maas: maas}
	s.shell = s.with("MAAS_AGENT_CONFIG=" + s.write("agent.yaml", siteConfig)).with(env...)
	return s
}

// startSite has one agent, which is ready and knows the fleet.
func startSite(t testing.TB, machines int, env ...string) (*site, *agent) {
	t.Helper()
	s := newSite(t, machines, env...)
	a := s.startAgent().awaitReady()
	s.connect()
	return s, a
}

// agent is a process of maas-agent run.
type agent struct {
	*process
	url string
	// writes counts what this process has sent to MAAS, other than reads.
	writes atomic.Int64
}

// startAgent gives each agent a door of its own to the one MAAS, which shows who writes.
func (s *site) startAgent(env ...string) *agent {
	s.t.Helper()
	a := &agent{}
	door := serve(s.t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			a.writes.Add(1)
		}
		s.maas.ServeHTTP(w, r)
	})
	a.process = s.with("MAAS_API_URL="+door).with(env...).start(agentBinary, "run")
	a.url = decode[struct{ HTTP string }](s.t, a.says(`"msg":"started"`)).HTTP
	return a
}

// serve returns the URL of a server that lasts as long as the test.
func serve(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func (a *agent) get(path string) answer { return call(a.t, "GET", a.url+path, "", "") }

// read is get that asks again while a standby is behind.
func (a *agent) read(path string) (got answer) {
	a.t.Helper()
	eventually(a.t, "an answer to "+path, func() bool {
		got = a.get(path)
		return got.status != http.StatusServiceUnavailable
	})
	return got
}

func (a *agent) post(path, token, body string) answer {
	return call(a.t, "POST", a.url+path, token, body)
}

func (a *agent) health() api.Health {
	a.t.Helper()
	return decode[api.Health](a.t, a.get("/v1/health").is(200).body)
}

func (a *agent) awaitReady() *agent {
	a.t.Helper()
	eventually(a.t, "the agent to be ready", func() bool { return a.get("/readyz").status == 200 && a.health().Complete })
	return a
}

// awaitTrouble waits until the agent is alive but not ready, and says why.
func (a *agent) awaitTrouble(reason string) {
	a.t.Helper()
	eventually(a.t, "the agent not to be ready, for "+reason, func() bool {
		return a.get("/readyz").status == 503 && strings.Contains(a.health().Message, reason)
	})
	a.get("/healthz").is(200)
}

// connect finds NATS as the command line does.
func (s *site) connect() {
	s.t.Helper()
	cfg, err := config.Load(config.Source{Environ: s.env})
	must(s.t, err)
	s.nats, err = bus.Connect(cfg, "test")
	must(s.t, err)
	s.t.Cleanup(s.nats.Close)
	s.client, err = api.NewClient(s.nats, api.ClientOptions{Site: cfg.Site})
	must(s.t, err)
}

func (s *site) context() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	s.t.Cleanup(cancel)
	return ctx
}

// submit stores an intent. As any sender must, it sends again what NATS does not acknowledge.
func (s *site) submit(r api.Request) {
	s.t.Helper()
	eventually(s.t, "NATS to store "+r.ID, func() bool { return s.client.Submit(s.t.Context(), r) == nil })
}

// await waits for an intent to end in a state.
func (s *site) await(id string, state api.State) api.Intent {
	s.t.Helper()
	intent, err := s.client.Wait(s.context(), id, nil)
	if err != nil || intent.State != state {
		s.t.Fatalf("%s did not end as %s: %v\n%+v\n%v", id, state, err, intent, intent.Error)
	}
	return intent
}

// do has an intent succeed.
func (s *site) do(r api.Request) api.Intent {
	s.t.Helper()
	s.submit(r)
	return s.await(r.ID, api.StateSucceeded)
}

func allocate(id string, count int) api.Request {
	return api.Request{ID: id, Kind: api.KindAllocate, Match: &api.Match{}, Count: count}
}

func deploy(id string, count int) api.Request {
	return api.Request{ID: id, Kind: api.KindDeploy, Match: &api.Match{}, Count: count}
}

func release(allocation string) api.Request {
	return api.Request{ID: allocation + "-release", Kind: api.KindRelease, Allocation: allocation}
}

var errEnough = errors.New("enough")

// eventsUntil returns the site's events from the first, up to one of a type and subject.
func (s *site) eventsUntil(eventType, subject string) (events []api.Event) {
	s.t.Helper()
	err := s.client.Watch(s.context(), api.WatchOptions{}, func(event api.Event) error {
		if events = append(events, event); event.Type == eventType && event.Subject == subject {
			return errEnough
		}
		return nil
	})
	if !errors.Is(err, errEnough) {
		s.t.Fatalf("no %s of %s: %v", eventType, subject, err)
	}
	return events
}

func isOwned(m simulator.Snapshot) bool { return m.Owner != "" }

// inStatus counts machines as MAAS has them.
func (s *site) inStatus(status string) int {
	return len(slices.DeleteFunc(s.maas.Machines(), func(m simulator.Snapshot) bool { return m.Status != status }))
}

// answered lists records. After an outage this client, NATS and the agents each come back in their own time, so it asks again.
func answered[T any](s *site, list func(context.Context, api.Query) (api.Page[T], error)) (page api.Page[T]) {
	s.t.Helper()
	eventually(s.t, "an answer to a query", func() bool {
		var err error
		if page, err = list(s.context(), api.Query{}); err != nil {
			s.t.Log(err)
		}
		return err == nil
	})
	return page
}

// checkPromises compares MAAS with the agent's records at rest, and reads every event.
func (s *site) checkPromises(held, deployments int) {
	s.t.Helper()
	page := answered(s, s.client.Allocations)
	var recorded, owned []string
	for _, allocation := range page.Items {
		for _, m := range allocation.Machines {
			recorded = append(recorded, m.SystemID)
		}
	}
	started := 0
	for _, m := range s.maas.Machines() {
		if started += m.Deployments; m.Owner != "" {
			owned = append(owned, m.SystemID)
		}
		// MAAS restarts a machine to erase it.
		if m.Placeholder || m.Commissionings > 1 || m.PowerCycles > m.Erases {
			s.t.Errorf("%s is a placeholder (%t), or had things done twice: %+v", m.Hostname, m.Placeholder, m.Counts)
		}
	}
	slices.Sort(recorded)
	slices.Sort(owned)
	if !slices.Equal(recorded, owned) || len(owned) != held || started != deployments {
		s.t.Errorf("MAAS has %v held and %d deployments, and the records have %v; want %d and %d", owned, started, recorded, held, deployments)
	}
	s.checkOutcomes()
}

// checkOutcomes wants one accepted and then one outcome for each intent.
func (s *site) checkOutcomes() {
	s.t.Helper()
	// Events are published in order, so this intent's outcome comes after every earlier one.
	s.submit(api.Request{ID: "last", Kind: api.KindCancel, Intent: "no-such-intent"})
	stories, seen := map[string][]string{}, map[string]bool{}
	for _, event := range s.eventsUntil("maas.intent.failed", "last") {
		if record, what := event.Split(); record == "intent" && !seen[event.ID] && (what == "accepted" || api.State(what).Ended()) {
			stories[event.Subject], seen[event.ID] = append(stories[event.Subject], what), true
		}
	}
	for id, story := range stories {
		if !slices.Equal(story, []string{"rejected"}) && (len(story) != 2 || story[0] != "accepted" || story[1] == "accepted") {
			s.t.Errorf("intent %s had the events %v", id, story)
		}
	}
}

// answer is an HTTP answer, with the status 0 if there was none.
type answer struct {
	t          testing.TB
	what, body string
	status     int
}

var httpClient = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

func call(t testing.TB, method, url, token, body string) answer {
	a := answer{t: t, what: method + " " + url + " " + body}
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Errorf("%s: %v", a.what, err)
		return a
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := httpClient.Do(request)
	if err != nil {
		a.body = err.Error()
		return a
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	a.status, a.body = response.StatusCode, string(data)
	return a
}

func (a answer) is(status int, parts ...string) answer {
	a.t.Helper()
	if a.status != status || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(a.body, part) }) {
		a.t.Fatalf("%.300s: got %d %.1000s, want %d with %q", a.what, a.status, a.body, status, parts)
	}
	return a
}
