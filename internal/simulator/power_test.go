package simulator

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnePowerChangeAtATime(t *testing.T) {
	for _, c := range []struct {
		underWay, op, form string
		status             int
		after, agentName   string
	}{
		{"power_off", "power_off", "", http.StatusOK, "deployed", "ours"},
		{"power_off", "release", "", http.StatusOK, "ready", ""},
		{"power_off", "power_on", "", http.StatusServiceUnavailable, "deployed", "ours"},
		{"power_on", "release", "", http.StatusServiceUnavailable, "deployed", ""},
		{"power_off", "release", "erase=true", http.StatusConflict, "failed_disk_erasing", "ours"},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := start(t, Options{})
			id := deployed(t, m, "agent_name=ours")
			operate(t, m, id, c.underWay, "")
			expect(t, m, c.status, "POST machines/"+id+"/?op="+c.op, c.form)
			if got := statusAfter(t, m, time.Minute, id, c.after).AgentName; got != c.agentName {
				t.Errorf("%+v: the agent name is %q", c, got)
			}
		})
	}
}

func TestReleaseWithoutAPassedCommissioningGivesNew(t *testing.T) {
	simulate(t, Options{Machines: 1}, func(t *testing.T, m *MAAS) {
		id := m.Machines()[0].SystemID
		operate(t, m, id, "commission", "")
		operate(t, m, id, "mark_broken", "")
		operate(t, m, id, "mark_fixed", "")
		statusAfter(t, m, time.Hour, id, "ready")
		ok(t, m, "POST machines/?op=allocate", "")
		operate(t, m, id, "release", "")
		statusAfter(t, m, time.Minute, id, "new")
	})
}
