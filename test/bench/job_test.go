package bench

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const (
	jobSize        = 20
	maxJobRequests = 220
	maxJobBytes    = 6e6
	maxPollBytes   = 0.7e6
)

// The count is a matter of behaviour, and does not depend on the hardware.
func TestTheJobStaysWithinItsRequests(t *testing.T) {
	job := agentJob(t, jobSize, refreshing)
	if job.pollBytes > maxPollBytes {
		t.Errorf("the event-log polls took %.2f MB, and may take %.2f", megabytes(job.pollBytes), megabytes(maxPollBytes))
	}
	if job.requests > maxJobRequests {
		t.Errorf("the job took %.0f requests besides event-log polls, and may take %d", job.requests, maxJobRequests)
	}
}

func jobRows(t *testing.T) []row {
	small, large := agentJob(t, jobSize, refreshing), agentJob(t, 1000, refreshing)
	smallOwn, largeOwn := agentJob(t, jobSize, notRefreshing), agentJob(t, 1000, notRefreshing)
	smallBaseline, largeBaseline := baselineJob(t, jobSize), baselineJob(t, 1000)
	more := func(own, than float64) string { return fmt.Sprintf("%+.0f%%", 100*(own/than-1)) }
	return []row{
		{
			"The 20-machine job in a fleet of 20: requests besides event-log polls", fmt.Sprintf("%.0f", small.requests),
			fmt.Sprintf("%.0f", smallBaseline.requests), "at most 220", small.requests <= maxJobRequests,
		},
		{
			"The same: bytes", fmt.Sprintf("%.1f MB, of which %.1f MB are event-log polls", megabytes(small.bytes), megabytes(small.pollBytes)),
			fmt.Sprintf("%.1f MB", megabytes(smallBaseline.bytes)), "at most 6 MB", small.bytes <= maxJobBytes,
		},
		{
			"The job in a fleet of 1,000, above the idle cost",
			fmt.Sprintf("%.0f requests (%s), %.1f MB (%s)", largeOwn.requests, more(largeOwn.requests, smallOwn.requests),
				megabytes(largeOwn.bytes), more(largeOwn.bytes, smallOwn.bytes)),
			fmt.Sprintf("%.0f requests, %.0f MB", largeBaseline.requests, megabytes(largeBaseline.bytes)), "within 10% of the same in a fleet of 20",
			largeOwn.requests <= 1.1*smallOwn.requests && largeOwn.bytes <= 1.1*smallOwn.bytes,
		},
		{
			"The same: the baseline's bytes over the agent's",
			fmt.Sprintf("%.0f times; %.0f with the idle cost", largeBaseline.bytes/largeOwn.bytes, largeBaseline.bytes/large.bytes),
			"", "100 times, above the idle cost", 100*largeOwn.bytes <= largeBaseline.bytes,
		},
		{
			Measure: "The same, idle cost included: MAAS's time, and time to finish",
			Agent:   fmt.Sprintf("%.0f s, %s", large.seconds, minutes(large.took)), Baseline: fmt.Sprintf("%.0f s, %s", largeBaseline.seconds, minutes(largeBaseline.took)),
		},
	}
}

func refreshing(*config.Poll) {}

// notRefreshing takes away the idle cost. Subtracting it would flatter the agent, which refreshes less while it works.
func notRefreshing(poll *config.Poll) { poll.Census, poll.Resync = "@every 100h", "@every 100h" }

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

func agentJob(t *testing.T, fleet int, adjust func(*config.Poll)) (job cost) {
	onFakeClock(t, fleet-jobSize, func(w *sitetest.World) {
		adjust(&w.Config.Poll)
		servers := rack(w)
		learnFleet(w)
		w.Pass(7 * time.Minute)
		requests := startProfile(w.MAAS)
		job = costOf(w.MAAS, func() {
			var intents, members []string
			for _, server := range servers {
				intents = append(intents, w.Submit(`{kind: commission, machine: {mac: "%s"}, bmc: {type: ipmi, address: %s, user: u, password: p}, `+
					`set: {interfaces: [{type: vlan, parents: [eth0], vid: 100}]}}`, server.MACs[0], server.PowerAddress))
			}
			for _, id := range intents {
				members = append(members, fmt.Sprintf(`{match: {system_id: "%s"}}`, w.Succeeded(w.Await(id)).Machines[0].SystemID))
			}
			w.Must(`{kind: deploy, members: [%s]}`, strings.Join(members, ", "))
		})
		checkJob(w)
		job.pollBytes = requests.bytesOf("GET events/")
		t.Logf("the agent in a fleet of %d took %s:%s", fleet, job.took.Round(time.Second), requests)
	})
	return job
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
