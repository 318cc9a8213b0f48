//go:build unix

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

// metric adds up the series of a name that have every label, and reports whether there are any.
func (a *agent) metric(name string, labels ...string) (sum float64, found bool) {
	a.t.Helper()
	for line := range strings.Lines(a.get("/metrics").is(200).body) {
		rest, named := strings.CutPrefix(line, "maas_agent_"+name)
		if named && strings.ContainsAny(rest[:1], "{ ") && !slices.ContainsFunc(labels, func(l string) bool { return !strings.Contains(rest, l) }) {
			fields := strings.Fields(rest)
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			must(a.t, err)
			sum, found = sum+value, true
		}
	}
	return sum, found
}

func (a *agent) awaitMetric(name string, want float64, labels ...string) {
	a.t.Helper()
	eventually(a.t, fmt.Sprint(name, labels, " to be ", want), func() bool {
		got, found := a.metric(name, labels...)
		return found && got == want
	})
}

func TestMetricsAndLogsFollowTheWork(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 4)
	a.awaitMetric("leader", 1)
	a.awaitMetric("machines", 4, `status="ready"`)
	a.awaitMetric("intents_total", 0)

	web := s.do(deploy("web", 2))
	spare := slices.DeleteFunc(s.maas.Machines(), isOwned)[0].SystemID
	must(t, s.maas.Fault(spare, "deploy"))
	s.submit(api.Request{ID: "doomed", Kind: api.KindDeploy, Machine: &api.MachineRef{SystemID: spare}, OnFailure: api.OnFailureKeep})
	s.await("doomed", api.StateFailed)
	queued := allocate("queued", 2)
	queued.Wait = api.Duration(patience)
	s.submit(queued)

	a.awaitMetric("intents_total", 1, `kind="deploy"`, `outcome="succeeded"`)
	a.awaitMetric("intents_total", 1, `kind="deploy"`, `outcome="failed"`)
	a.awaitMetric("intent_duration_seconds_count", 2, `kind="deploy"`)
	a.awaitMetric("intent_records", 1, `state="queued"`)
	a.awaitMetric("machines", 2, `status="deployed"`)
	a.awaitMetric("machines_needing_attention", 1, `reason="failed"`)
	a.awaitMetric("allocations", 2)
	a.awaitMetric("maas_requests_total", 3, `deploy"`, `status="200"`)
	a.awaitMetric("maas_request_duration_seconds_count", 3, `deploy"`)
	a.awaitMetric("unpublished_events", 0)
	if took, _ := a.metric("step_duration_seconds_sum", `step="deploy"`); took < 2*600/speed {
		t.Errorf("two deployments took %g s", took)
	}
	for _, m := range web.Machines {
		a.says(`"intent":"web"`, `"machine":"`+m.SystemID+`"`)
	}
	a.says(`"intent":"doomed"`, `"machine":"`+spare+`"`, "maas_failed")

	s.run(0, "cancel", "queued")
	a.awaitMetric("intent_records", 0, `state="queued"`)
	a.awaitMetric("intents_total", 1, `kind="allocate"`, `outcome="cancelled"`)
}

func TestPoliciesAreReloadedAndABadEditIsRefused(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 2)
	policy := "policies:\n- {name: name-it, trigger: allocate, set: {hostname: 'good-{{.Seq}}'}}\n"
	s.write("agent.yaml", siteConfig+policy)
	a.says("policies loaded", `"count":1`)
	s.write("agent.yaml", siteConfig+strings.Replace(policy, "allocate", "alocate", 1))
	a.says("ERROR", "agent.yaml:", "did you mean allocate")
	a.awaitMetric("policies_valid", 0)
	if name := s.do(allocate("web", 1)).Machines[0].Hostname; name != "good-1" {
		t.Errorf("the machine is named %s", name)
	}
}

func TestWithMAASDownTheAgentIsNotReadyAndIntentsWait(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 1)
	asLocal := s.with("MAAS_AGENT_HTTP__LISTEN=" + strings.TrimPrefix(a.url, "http://"))
	asLocal.run(0, "health")
	s.maas.Intercept(func(*http.Request, func() *http.Response) (*http.Response, error) { return nil, errors.New("down") })
	a.awaitTrouble("MAAS is unreachable")
	asLocal.run(1, "health").says("503")
	a.awaitMetric("maas_reachable", 0)
	a.awaitMetric("ready", 0)
	eventually(t, "the last poll to age", func() bool {
		age, _ := a.metric("poll_age_seconds")
		return age > 1
	})
	a.post("/v1/intents", operatorToken, `{"id": "patient", "kind": "allocate", "match": {}}`).is(202, `"state":"queued"`)
	a.get("/v1/machines").is(200, `"status":"ready"`)
	s.run(1, "retire", "--status", "ready").says("cannot ask MAAS")

	s.maas.Intercept(nil)
	s.await("patient", api.StateSucceeded)
	a.awaitReady()
	s.eventsUntil("maas.agent.maas_unreachable", "")
	s.eventsUntil("maas.agent.maas_reachable", "")
}
