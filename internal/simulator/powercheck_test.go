package simulator

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// commissioned returns at the moment that a machine named "before" becomes Ready.
func commissioned(t *testing.T, m *MAAS) string {
	id := m.AddReady(Server{Hostname: "before"})
	operate(t, m, id, "commission", "")
	statusAfter(t, m, 5*time.Minute, id, "ready")
	return id
}

func TestPowerCheckUndoesWrites(t *testing.T) {
	const during = 21 * time.Second
	for name, c := range map[string]struct {
		version string
		at      time.Duration
		asked   bool
		lost    bool
	}{
		"before the check":         {at: 19 * time.Second},
		"during the check":         {at: during, lost: true},
		"after the check":          {at: 23 * time.Second},
		"known to be off already":  {at: during, asked: true},
		"3.7 reads the row afresh": {at: during, version: "3.7"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, Options{Version: c.version}, func(t *testing.T, m *MAAS) {
				m.SetPowerQueryDelay(2 * time.Second)
				id := commissioned(t, m)
				if c.asked {
					ok(t, m, "GET machines/"+id+"/?op=query_power_state", "")
				}
				time.Sleep(c.at)
				ok(t, m, "PUT machines/"+id+"/", "hostname=after&pool=pool-a")
				ok(t, m, "POST machines/?op=allocate", "agent_name=ours")
				operate(t, m, id, "set_workload_annotations", "key=kept")
				events := len(ok(t, m, "GET events/?op=query&level=DEBUG", "").Events)
				time.Sleep(time.Minute)

				got, _ := m.Machine(id)
				want, lost := "after pool-a allocated admin ours kept", 0
				if c.lost {
					want, lost = "before default ready   kept", 1
				}
				row := strings.Join([]string{got.Hostname, got.Pool, got.Status, got.Owner, got.AgentName, got.Annotations["key"]}, " ")
				if row != want || got.LostWrites != lost {
					t.Errorf("got %q and %d lost writes, want %q and %d", row, got.LostWrites, want, lost)
				}
				if now := len(ok(t, m, "GET events/?op=query&level=DEBUG", "").Events); now != events {
					t.Errorf("the check logged %d events", now-events)
				}
			})
		})
	}
}

func TestALostDeploymentNeverRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, Options{})
		m.SetPowerQueryDelay(2 * time.Second)
		id := commissioned(t, m)
		time.Sleep(21500 * time.Millisecond)
		operate(t, m, id, "deploy", "")
		if got := statusAfter(t, m, time.Hour, id, "ready"); got.PoweredOn || got.Unerased {
			t.Errorf("the machine is %+v", got)
		}
	})
}
