package promises

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// outages are the ways in which MAAS is down.
var outages = map[string]fault{
	"refused":     {refused: true},
	"bad gateway": {dropped: true, status: http.StatusBadGateway},
	"silent":      {dropped: true, stall: 24 * time.Hour},
}

// withoutMAAS lets a time pass in which MAAS is down, and checks that the agent says so, and is gentle.
func (r *rig) withoutMAAS(f fault, length time.Duration, meanwhile func(*rig)) {
	r.T.Helper()
	calls := 0
	r.befall(func(c call) fault {
		if !c.toMAAS {
			return fault{}
		}
		calls++
		return f
	})
	meanwhile(r)
	r.Pass(length)
	if health := r.Site().Describe(api.Health{Ready: true}); health.Ready || health.MAASReachable || health.Message == "" {
		r.T.Errorf("health is %s", sitetest.Show(health))
	}
	if r.befall(nil); calls > int(length/(10*time.Second)) {
		r.T.Errorf("%d requests in %s", calls, length)
	}
}

func (r *rig) wantEvents(kind string, count int) {
	r.T.Helper()
	if got := len(r.Events(kind, "")); got != count {
		r.T.Errorf("%d %s events, want %d", got, kind, count)
	}
}

func TestMAASIsDownForAnHour(t *testing.T) {
	deploying := then(sends(`{id: web, kind: deploy, count: 1}`), once("deploying", 1))
	for outage, f := range outages {
		for when, c := range map[string]struct{ before, meanwhile func(*rig) }{
			"at the first start":  {then(), sends(`{id: web, kind: deploy, count: 1}`)},
			"during a deployment": {deploying, then()},
			"at a restart":        {deploying, func(r *rig) { r.Restart() }},
		} {
			t.Run(outage+" "+when, func(t *testing.T) {
				keep(t, simulator.Options{Machines: 2}, func(r *rig) {
					c.before(r)
					r.withoutMAAS(f, time.Hour, then(c.meanwhile, sends(`{id: db, kind: allocate}`)))
					back := time.Now()
					if r.Succeeded(r.Await("db")); time.Since(back) > 4*time.Minute {
						r.T.Errorf("it took %s to go on", time.Since(back))
					}
					r.Succeeded(r.Await("web"))
					r.wantEvents("agent.maas_unreachable", 1)
					r.wantEvents("agent.maas_reachable", 1)
					r.wantEvents("machine.removed", 0)
					r.wantEvents("allocation.drifted", 0)
					if lines := strings.Count(r.Log(), "level=WARN") + strings.Count(r.Log(), "level=ERROR"); lines > 10 {
						r.T.Errorf("%d warnings and errors in the log", lines)
					}
				})
			})
		}
	}
}

func TestACleanUpWaitsForMAASThroughARestart(t *testing.T) {
	keep(t, simulator.Options{Machines: 1}, func(r *rig) {
		then(sends(`{id: web, kind: deploy, count: 1, timeout: 10m, on_failure: release}`), once("deploying", 1))(r)
		r.withoutMAAS(outages["refused"], time.Hour, func(r *rig) { r.Restart() })
		r.Failed(r.Await("web"), api.CodeTimeout)
		if machine := r.Machine(r.nth(0)); machine.Status != "ready" {
			r.T.Errorf("the machine is %s", machine.Status)
		}
	})
}

func TestAWriteToNATSThatWaitsHoldsBackTheWriteToMAAS(t *testing.T) {
	keep(t, simulator.Options{Machines: 1}, func(r *rig) {
		r.must(`{id: web, kind: allocate}`)
		writes, down := len(r.Writes()), false
		r.befall(func(c call) fault {
			down = down || strings.HasPrefix(c.name, "put r.task.")
			return fault{refused: down && !c.toMAAS}
		})
		id := r.submit(`{kind: deploy, allocation: web}`)
		if r.Pass(time.Hour); len(r.Writes()) != writes || !strings.Contains(r.Log(), "NATS did not answer") {
			r.T.Errorf("%d writes to MAAS with no way to record them", len(r.Writes())-writes)
		}
		r.befall(nil)
		r.Succeeded(r.Await(id))
	})
}

func TestALookIsNotTrustedAfterALongWaitForNATS(t *testing.T) {
	keep(t, simulator.Options{Machines: 1}, func(r *rig) {
		deployed(r)
		down := false
		r.befall(func(c call) fault {
			down = down || strings.HasSuffix(c.name, "query_power_state")
			return fault{refused: down && !c.toMAAS}
		})
		id := r.submit(`{kind: power, allocation: web, state: "off"}`)
		usurp(r, call{machine: r.nth(0)}, id)
		r.Pass(time.Minute)
		r.befall(nil)
		r.Failed(r.Await(id), api.CodeWrongState)
	})
}

func TestMachinesWithOurMarkAndNoRecordAreReportedAtStart(t *testing.T) {
	keep(t, simulator.Options{Machines: 3}, func(r *rig) {
		orphan := r.must(`{id: web, kind: deploy, count: 1}`).Machines[0].SystemID
		neighbour := r.InStatus("ready")[0].SystemID
		r.Outsider(simulator.UserKey, http.MethodPost, "machines/?op=allocate", "system_id", neighbour)
		r.Outsider(simulator.UserKey, http.MethodPost, "machines/"+neighbour+"/?op=set_workload_annotations", "maas_agent", "elsewhere:web:token")
		r.settle()

		r.Stop()
		for _, entry := range r.Memory.Entries() {
			r.check(r.Memory.Delete(r.T.Context(), entry.Key, entry.Revision))
		}
		r.locked(func() { r.ledger = newLedger() })
		writes := len(r.Writes())
		r.settle()

		_, report, _ := strings.Cut(r.Log(), "mark but no record")
		if line, rest, _ := strings.Cut(report, "\n"); !strings.Contains(line, orphan) || strings.Contains(rest, "mark but no record") {
			r.T.Errorf("the log should name %s alone: %.500s", orphan, report)
		}
		if attention := r.Known(orphan).Attention; len(attention) != 1 || attention[0].Reason != "orphaned" || len(r.Writes()) != writes {
			r.T.Errorf("it needs attention for %v, after %d writes", attention, len(r.Writes())-writes)
		}
		r.must(`{id: found, kind: allocate, adopt: true, match: {system_id: %s}}`, orphan)
		if attention := r.Known(orphan).Attention; attention != nil {
			r.T.Errorf("once adopted, it needs attention for %v", attention)
		}
	})
}
