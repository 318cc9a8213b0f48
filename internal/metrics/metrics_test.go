package metrics_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/metrics"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/internal/store/storetest"
)

func scrape(m *metrics.Metrics) string {
	answer := httptest.NewRecorder()
	m.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return answer.Body.String()
}

func use(m *metrics.Metrics) *metrics.Metrics {
	m.IntentEnded("deploy", "failed", time.Minute)
	m.IntentEnded("no\xffkind", "rejected", 0)
	m.StepEnded("deploy", "configure", 2*time.Second)
	m.MAASRequest("machines.list", 200, time.Second)
	m.MAASRequest("machines.list", 0, time.Second)
	m.PoliciesReloaded(false)
	m.StockAsked("ci", 1, 0)
	m.Notified("chat", false)
	polled := time.Now().Add(-7 * time.Second)
	m.Gauges(func() metrics.Snapshot {
		return metrics.Snapshot{
			Health:            api.Health{Site: "lab", Leader: true, Ready: true, MAASReachable: true, LastPoll: polled},
			IntentsByState:    map[string]int{"queued": 4},
			MachinesByStatus:  map[string]int{"deployed": 9},
			AttentionByReason: map[string]int{"failed": 2},
			StockReady:        map[string]int{"ci": 1},
			StockWanted:       map[string]int{"ci": 2},
			Allocations:       3, Backlog: 5, UnpublishedEvents: 6,
		}
	})
	return m
}

func TestScrapeShowsWhatHappened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := scrape(use(metrics.New("1.2.3")))
		for _, line := range []string{
			`build_info{version="1.2.3"} 1`,
			`intents_total{kind="deploy",outcome="failed"} 1`,
			`intents_total{kind="release",outcome="failed"} 0`,
			`intents_total{kind="unknown",outcome="rejected"} 1`,
			`intent_duration_seconds_sum{kind="deploy",outcome="failed"} 60`,
			`step_duration_seconds_sum{kind="deploy",step="configure"} 2`,
			`maas_requests_total{op="machines.list",status="200"} 1`,
			`maas_requests_total{op="machines.list",status="none"} 1`,
			`policy_reloads_total{result="refused"} 1`,
			`policies_valid 0`,
			`notifications_total{receiver="chat",result="failed"} 1`,
			`leader{site="lab"} 1`,
			`ready{site="lab"} 1`,
			`nats_connected{site="lab"} 0`,
			`maas_reachable{site="lab"} 1`,
			`poll_age_seconds{site="lab"} 7`,
			`intent_records{site="lab",state="queued"} 4`,
			`intent_records{site="lab",state="running"} 0`,
			`machines{site="lab",status="deployed"} 9`,
			`machines_needing_attention{reason="failed",site="lab"} 2`,
			`allocations{site="lab"} 3`,
			`intent_backlog{site="lab"} 5`,
			`unpublished_events{site="lab"} 6`,
		} {
			if !strings.Contains(text, "\nmaas_agent_"+line+"\n") {
				t.Errorf("the scrape lacks %s", line)
			}
		}
	})
}

func TestStandbyReportsNothingAboutMAAS(t *testing.T) {
	m := use(metrics.New("test"))
	m.Gauges(func() metrics.Snapshot { return metrics.Snapshot{Health: api.Health{LastPoll: time.Now()}} })
	text := scrape(m)
	for _, stale := range []string{"maas_agent_maas_reachable", "maas_agent_poll_age_seconds", `status="deployed"`} {
		if strings.Contains(text, stale) {
			t.Errorf("a standby reports %s", stale)
		}
	}
}

func TestDashboardAndAlertsUseRealNames(t *testing.T) {
	var (
		selector = regexp.MustCompile(`\b((?:maas|go|process)_\w+)(?:\{([^}]*)\})?`)
		grouping = regexp.MustCompile(`by \(([^)]*)\)`)
		matcher  = regexp.MustCompile(`(\w+)[=!~]+"`)
	)
	m, records := use(metrics.New("test")), store.New(storetest.NewMemory(), store.Options{Site: "lab"})
	_, err := records.UpdateAllocation(t.Context(), "web", func(a *model.Allocation) string {
		a.Name, a.State, a.Spec = "web", model.AllocationActive, &api.Request{}
		return ""
	})
	if err != nil {
		t.Fatal(err)
	}
	m.Lead("lab", records, func() map[string]bool { return map[string]bool{"chat": true} })
	text := scrape(m)
	for _, expression := range shippedExpressions(t) {
		selectors := selector.FindAllStringSubmatch(expression, -1)
		if len(selectors) == 0 && !strings.HasPrefix(expression, "up{") {
			t.Errorf("%s uses none of the agent's metrics", expression)
		}
		for _, found := range selectors {
			sample := regexp.MustCompile(`(?m)^` + found[1] + `[{ ].*`).FindString(text)
			if sample == "" {
				t.Errorf("%s: there is no metric %s", expression, found[1])
			}
			var labels []string
			for _, match := range matcher.FindAllStringSubmatch(found[2], -1) {
				labels = append(labels, match[1])
			}
			for _, match := range grouping.FindAllStringSubmatch(expression, -1) {
				labels = append(labels, strings.Split(match[1], ", ")...)
			}
			for _, label := range labels {
				if label != "instance" && !strings.Contains(sample, label+`="`) {
					t.Errorf("%s: %s has no label %s", expression, found[1], label)
				}
			}
		}
	}
}

func TestPromtoolTakesTheRulesAndTheDashboard(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("promtool is not on PATH")
	}
	// As rules, the panels' queries are parsed too.
	rules := "groups:\n- name: panels\n  rules:\n"
	for i, expression := range shippedExpressions(t) {
		if !strings.HasPrefix(expression, "label_values(") {
			rules += fmt.Sprintf("  - {record: r%d, expr: %q}\n", i, strings.ReplaceAll(expression, "$__rate_interval", "1m"))
		}
	}
	panels := filepath.Join(t.TempDir(), "panels.yaml")
	if err := os.WriteFile(panels, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"check", "rules", "../../deploy/monitoring/alerts.yaml", panels}, {"test", "rules", "testdata/alerts_test.yaml"}} {
		if output, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}
}

func shippedExpressions(t *testing.T) (expressions []string) {
	type query struct{ Expr string }
	var dashboard struct {
		Panels     []struct{ Targets []query }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	var alerts struct{ Groups []struct{ Rules []query } }
	read := func(name string, decode func([]byte, any) error, into any) {
		data, err := os.ReadFile("../../deploy/monitoring/" + name)
		if err == nil {
			err = decode(data, into)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	read("grafana.json", json.Unmarshal, &dashboard)
	read("alerts.yaml", yaml.Unmarshal, &alerts)
	if len(dashboard.Panels) == 0 || len(alerts.Groups) == 0 {
		t.Fatal("found no panels or no alerts")
	}

	var queries []query
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	for _, group := range alerts.Groups {
		queries = append(queries, group.Rules...)
	}
	for _, q := range queries {
		expressions = append(expressions, q.Expr)
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			expressions = append(expressions, variable.Query)
		}
	}
	return expressions
}
