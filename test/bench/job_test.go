package bench

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const (
	jobSize        = 20
	maxJobRequests = 220
	maxJobBytes    = 6e6
	maxPollBytes   = 0.7e6
	// replyTime is how long the real MAAS takes to put a changed machine into JSON. Its log shows the change meanwhile.
	replyTime = 400 * time.Millisecond
	polls     = "GET events/"
)

// The count is a matter of behaviour, and does not depend on the hardware.
func TestTheJobStaysWithinItsRequests(t *testing.T) {
	job := simulatedJob(t, jobSize, refreshing)
	if bytes := job.sum(polls).bytes; bytes > maxPollBytes {
		t.Errorf("the event-log polls took %.2f MB, and may take %.2f", megabytes(bytes), megabytes(maxPollBytes))
	}
	if besidesPolls(job) > maxJobRequests {
		t.Errorf("the job took %.0f requests besides event-log polls, and may take %d", besidesPolls(job), maxJobRequests)
	}
}

func besidesPolls(job *profile) float64 { return job.sum("").requests - job.sum(polls).requests }

func jobRows(t *testing.T) []row {
	small, large := simulatedJob(t, jobSize, refreshing), simulatedJob(t, 1000, notRefreshing)
	return []row{
		jobRow("The 20-server job in a fleet of 20", small),
		{
			"The same in a fleet of 1,000, above the idle cost", showJob(large), "within 10% of that",
			besidesPolls(large) <= 1.1*besidesPolls(small) && large.sum("").bytes <= 1.1*small.sum("").bytes,
		},
	}
}

func jobRow(measure string, job *profile) row {
	return row{measure, showJob(job), "at most 220 requests besides polls, and 6 MB", besidesPolls(job) <= maxJobRequests && job.sum("").bytes <= maxJobBytes}
}

func showJob(job *profile) string {
	return fmt.Sprintf("%.0f requests and %.0f event-log polls; %.2f MB", besidesPolls(job), job.sum(polls).requests, megabytes(job.sum("").bytes))
}

func refreshing(*config.Poll) {}

// notRefreshing takes away the idle cost. Subtracting it would flatter the agent, which refreshes less while it works.
func notRefreshing(poll *config.Poll) { poll.Census, poll.Resync = "@every 100h", "@every 100h" }

// jobServer is one of the job's servers, which MAAS does not know.
func jobServer(n int) simulator.Server {
	return simulator.Server{PowerType: "ipmi", PowerAddress: fmt.Sprintf("192.0.2.%d", n+1), MACs: []string{fmt.Sprintf("02:00:5e:00:%02x:00", n)}}
}

func jobHostname(n int) string { return fmt.Sprint("job-", n) }

// runJob commissions the servers, names them, adds a VLAN to each and deploys them. It returns their system ids.
func runJob(do func(...api.Request) []api.Intent) (ids []string) {
	var commissions []api.Request
	for n := range jobSize {
		server := jobServer(n)
		commissions = append(commissions, api.Request{
			ID: jobHostname(n), Kind: api.KindCommission, Machine: &api.MachineRef{MAC: server.MACs[0]},
			BMC: &api.BMC{Type: server.PowerType, Address: server.PowerAddress, User: "u", Password: "p"},
			Set: &api.Set{Hostname: jobHostname(n), Interfaces: []api.Interface{{Type: "vlan", Parents: []string{"eth0"}, VID: new(100)}}},
		})
	}
	deploy := api.Request{ID: "job", Kind: api.KindDeploy}
	for _, intent := range do(commissions...) {
		id := intent.Machines[0].SystemID
		ids, deploy.Members = append(ids, id), append(deploy.Members, api.Member{Match: &api.Match{SystemID: id}})
	}
	do(deploy)
	return ids
}

func simulatedJob(t *testing.T, fleet int, adjust func(*config.Poll)) (job *profile) {
	onFakeClock(t, fleet-jobSize, func(w *sitetest.World) {
		adjust(&w.Config.Poll)
		for n := range jobSize {
			must(w.T, w.MAAS.Rack(jobServer(n)))
		}
		learnFleet(w)
		w.Pass(7 * time.Minute)
		job = newProfile()
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			response, err := job.intercept(r, next)
			if r.Method != http.MethodGet {
				time.Sleep(replyTime)
			}
			return response, err
		})
		ids := runJob(func(requests ...api.Request) []api.Intent { return doAll(w, requests...) })
		for n, id := range ids {
			if m := w.Machine(id); m.Status != "deployed" || m.Hostname != jobHostname(n) || m.Commissionings != 1 || !strings.Contains(m.Network, "eth0.100 vlan") {
				w.T.Fatalf("the job left %s", sitetest.Show(m))
			}
		}
		t.Logf("the job in a fleet of %d:%s", fleet, job)
	})
	return job
}
