package bench

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const (
	jobSize        = 20
	maxJobRequests = 220
	maxJobBytes    = 6e6
)

func jobRows(t *testing.T) []row {
	small, _ := agentJob(t, jobSize)
	large, idle := agentJob(t, 1000)
	smallBaseline, largeBaseline := baselineJob(t, jobSize), baselineJob(t, 1000)
	own := large.above(idle)
	return []row{
		{
			"The 20-machine job in a fleet of 20", small.String(), smallBaseline.String(), "at most 220 requests and 6 MB",
			small.requests <= maxJobRequests && small.bytes <= maxJobBytes,
		},
		{
			"The job in a fleet of 1,000, above the idle cost", own.String(), largeBaseline.String(), "requests and bytes at most 10% more than that",
			own.requests <= 1.1*small.requests && own.bytes <= 1.1*small.bytes,
		},
		{
			"The same, idle cost included", fmt.Sprintf("%.1f MB, %.0f times fewer", megabytes(large.bytes), largeBaseline.bytes/large.bytes),
			fmt.Sprintf("%.1f MB", megabytes(largeBaseline.bytes)), "100 times fewer bytes than the baseline",
			100*large.bytes <= largeBaseline.bytes,
		},
	}
}

// rack adds the job's servers, which MAAS does not know.
func rack(w *sitetest.World) []simulator.Server {
	servers := make([]simulator.Server, jobSize)
	for n := range servers {
		servers[n] = simulator.Server{
			PowerType: "ipmi", PowerAddress: fmt.Sprintf("192.0.2.%d", n+1), MACs: []string{fmt.Sprintf("02:00:5e:00:00:%02x", n)},
		}
		must(w.T, w.MAAS.Rack(servers[n]))
	}
	return servers
}

// agentJob returns what the job costs, and what an idle agent costs in the fleet that the job leaves.
func agentJob(t *testing.T, fleet int) (job, idle cost) {
	onFakeClock(t, fleet-jobSize, func(w *sitetest.World) {
		servers := rack(w)
		learnFleet(w)
		w.Pass(7 * time.Minute)
		requests := startProfile(w.MAAS)
		job = costOf(w.MAAS, func() {
			var intents, members []string
			for _, server := range servers {
				intents = append(intents, w.Submit(`{kind: commission, machine: {mac: "%s"}, bmc: {type: ipmi, address: %s, user: u, password: p}}`,
					server.MACs[0], server.PowerAddress))
			}
			for _, id := range intents {
				members = append(members, fmt.Sprintf(`{match: {system_id: "%s"}}`, w.Succeeded(w.Await(id)).Machines[0].SystemID))
			}
			w.Must(`{kind: deploy, members: [%s], set: {interfaces: [{type: vlan, parents: [eth0], vid: 100}]}}`, strings.Join(members, ", "))
		})
		checkJob(w)
		t.Logf("the agent in a fleet of %d took %s:%s", fleet, job.took.Round(time.Second), requests)
		idle = costOf(w.MAAS, func() { w.Pass(time.Hour) })
	})
	return job, idle
}

func baselineJob(t *testing.T, fleet int) (job cost) {
	onFakeClock(t, fleet-jobSize, func(w *sitetest.World) {
		servers, client, requests := rack(w), newBaseline(w.MAAS), startProfile(w.MAAS)
		job = costOf(w.MAAS, func() {
			var vlan struct{ ID int }
			must(w.T, client.call(http.MethodGet, "fabrics/0/vlans/100/", nil, &vlan))
			machines := make([]machine, jobSize)
			must(w.T, tenAtATime(jobSize, func(n int) (err error) {
				machines[n], err = client.commission(servers[n])
				return err
			}))
			must(w.T, tenAtATime(jobSize, func(n int) error { return client.addVLAN(machines[n], vlan.ID) }))
			must(w.T, tenAtATime(jobSize, func(n int) error { return client.deploy(&machines[n]) }))
		})
		checkJob(w)
		t.Logf("the baseline in a fleet of %d took %s:%s", fleet, job.took.Round(time.Second), requests)
	})
	return job
}

// checkJob holds both clients to the same result.
func checkJob(w *sitetest.World) {
	deployed := w.InStatus("deployed")
	if len(deployed) != jobSize {
		w.T.Fatalf("%d machines are deployed, want %d", len(deployed), jobSize)
	}
	for _, m := range deployed {
		if m.Commissionings != 1 || !strings.Contains(m.Network, "eth0.100 vlan") {
			w.T.Fatalf("the job left %s", sitetest.Show(m))
		}
	}
}
