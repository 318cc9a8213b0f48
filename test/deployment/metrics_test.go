package deployment

import (
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/metrics"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// gauges wants the leader's gauges of the allocation that are not zero, with seconds as whole minutes.
func (w world) gauges(want string) {
	w.T.Helper()
	m, scrape := metrics.New("test"), httptest.NewRecorder()
	defer m.Lead("lab", w.Site().Store, func() map[string]bool { return nil })()
	m.Handler().ServeHTTP(scrape, httptest.NewRequestWithContext(w.T.Context(), "GET", "/metrics", nil))
	var got []string
	for line := range strings.Lines(scrape.Body.String()) {
		series, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		name, _, ours := strings.Cut(strings.TrimPrefix(series, "maas_agent_"), `{allocation="w"`)
		value, _ := strconv.ParseFloat(text, 64)
		if strings.HasSuffix(name, "_seconds") {
			value /= 60
		}
		if ours && value >= 1 {
			got = append(got, name+"="+strconv.Itoa(int(value)))
		}
	}
	w.expect(strings.Join(got, " ") == want, "the gauges "+want, got)
}

func TestMetricsShowARolloutThatStallsOrFails(t *testing.T) {
	run(t, 3, func(w world) {
		const roll = `count: 3, revision: b, approve: [all], rollout: {pause: 10m, gates: [%s]}`
		w.apply(`count: 3`)
		w.gauges("")
		id := w.Submit("%s", spec(roll, "drain"))
		first := w.atGate(id, api.GateDrain)
		w.Pass(80 * time.Minute)
		w.gauges("rollout_idle_seconds=70 rollout_members_left=3")
		w.resume(id, first)
		w.gauges("rollout_members_left=3")

		second := w.atGate(id, api.GateDrain)
		w.gauges("rollout_members_left=2")
		w.fault(second, "deploy")
		w.resume(id, second)
		w.Failed(w.Await(id), api.CodeMAASFailed)
		w.gauges("rollout_failed=1")
		w.MAAS.ClearFault(second)
		w.apply(roll, "")
		w.gauges("")
	})
}

func TestMetricsShowARepairThatCannotBeMade(t *testing.T) {
	run(t, 3, func(w world) {
		w.apply(`count: 3, repair: {}`)
		w.Outsider(simulator.AdminKey, "DELETE", "machines/"+w.members()[0].SystemID+"/")
		w.Pass(time.Hour)
		w.gauges("members_missing=1 repair_stopped=1")
	})
}
