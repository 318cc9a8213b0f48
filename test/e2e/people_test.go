package e2e

import (
	"encoding/csv"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

func TestWhoDidWhatAndUsedHowMuch(t *testing.T) {
	t.Parallel()
	people := []string{"MAAS_AGENT_OPERATORS__ADA__TOKEN=ada-token", "MAAS_AGENT_CALLERS__CI__TOKEN=ci-token"}
	s := newSite(t, 3)
	a := s.startAgent(people...).awaitReady()
	s.connect()
	ada, ci := s.with("MAAS_AGENT_NATS__TOKEN=ada-token"), s.with(people...)
	const job = "{id: job, kind: allocate, match: {}, labels: {team: '=build'}}"
	ci.input(job).run(0, "submit", "-", "--caller", "ci")
	between := time.Now().Format(time.RFC3339Nano)
	ada.input("{id: web, kind: allocate, match: {}}").run(0, "submit", "-")
	ada.input(job).run(1, "submit", "-").says("used by another caller (ci)")
	a.post("/v1/intents", "ada-token", `{"id": "job", "kind": "allocate", "match": {}}`).is(http.StatusConflict, "used by another caller (ci)")
	s.do(release("job"))
	a.kill()
	a = s.startAgent(people...).awaitReady()

	for _, c := range [][]string{
		{"web", "intents", "--by", "ada"}, {"job", "intents", "--by", "ci"}, {"web", "intents", "--kind", "allocate", "--since", between},
		{"web", "allocations", "--by", "ada", "--since", "1h"}, {"", "allocations", "--since", "0s"}, {"", "machines", "--since", "2100-01-01"},
	} {
		var names string
		for _, record := range decodeLines[struct{ ID, Name, Hostname string }](t, s.run(0, append([]string{"get", "-o", "json"}, c[1:]...)...).stdout.String()) {
			names += record.ID + record.Name + record.Hostname
		}
		if names != c[0] {
			t.Errorf("get %q gave %q", c[1:], names)
		}
	}
	web := s.await("web", api.StateSucceeded).Machines[0].Hostname
	s.run(0, "get", "machines", "--since", between).says(web)
	history := s.run(0, "get", "history", web, "--since", between)
	history.says("allocate", "ada")
	history.neverSaid("discovered")
	s.run(2, "get", "intents", "--since", "yesterday").says("not a duration or a time")
	a.get("/v1/usage?since=soon").is(http.StatusBadRequest, "not a duration or a time")

	s.run(0, "get", "usage", "--since", "30d").saysEach("MACHINE-HOURS", "ada", "ci", "(total)")
	usage := decode[api.Usage](t, a.get("/v1/usage?since=30d&caller=ci").is(http.StatusOK).body)
	if len(usage.Items) != 1 || usage.Items[0].MachineHours <= 0 || len(usage.Days) != 31 || len(usage.Items[0].Days) != 31 {
		t.Errorf("the usage is %+v", usage)
	}
	rows, err := csv.NewReader(strings.NewReader(s.run(0, "get", "usage", "--label", "team", "-o", "csv").stdout.String())).ReadAll()
	if must(t, err); len(rows) != 3 || !slices.ContainsFunc(rows, func(row []string) bool { return row[0] == "'=build" }) {
		t.Errorf("the CSV is %q", rows)
	}

	recent := s.start(agentBinary, "watch", "intents", "--since", between)
	sequence, _, _ := strings.Cut(recent.says("intent.accepted", "web", "by ada"), " ")
	recent.neverSaid("intent.accepted      job ")
	after := s.start(agentBinary, "watch", "intents", "web", "--after", sequence, "-o", "json")
	if event := decode[struct{ Sequence uint64 }](t, after.says("maas.intent.succeeded")); event.Sequence == 0 {
		t.Error("an event in JSON has no sequence")
	}
	after.neverSaid("maas.intent.accepted")
}
