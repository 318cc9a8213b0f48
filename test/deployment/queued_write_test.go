package deployment

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// slowReleases has each of the agent's releases take a while, so that the others wait for the request budget.
type slowReleases struct {
	http.RoundTripper
	begun atomic.Int32
}

func (s *slowReleases) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Query().Get("op") == "release" {
		s.begun.Add(1)
		time.Sleep(30 * time.Second)
	}
	return s.RoundTripper.RoundTrip(r)
}

func withSlowReleases(t *testing.T, test func(world, *slowReleases)) {
	run(t, 12, func(w world) {
		slow := &slowReleases{RoundTripper: w.Transport}
		w.Transport, w.Config.Poll.Events = slow, api.Duration(2*time.Second)
		test(w, slow)
	})
}

func TestACancelStopsTheWritesThatWaitForTheirTurn(t *testing.T) {
	for name, wipe := range map[string]string{
		"release": `{kind: release, allocation: w, approve: all}`,
		"rollout": spec(`count: 12, distro_series: noble, revision: "2", approve: all, rollout: {batch: 12}`),
	} {
		t.Run(name, func(t *testing.T) {
			withSlowReleases(t, func(w world, slow *slowReleases) {
				w.apply(`count: 12, distro_series: noble`)
				w.Pass(time.Minute)
				id := w.Submit("%s", wipe)
				w.Eventually("two releases have begun", func() bool { return slow.begun.Load() >= 2 })
				w.Pass(10 * time.Second)
				begun := slow.begun.Load()
				w.Must(`{kind: cancel, intent: %s}`, id)
				w.Pass(10 * time.Minute)
				w.expect(slow.begun.Load() == begun, "no release after the cancel", begun, slow.begun.Load())
				for _, machine := range w.InStatus("deployed") {
					hold := w.Site().Store.Machines.Get(machine.SystemID).Hold
					w.expect(hold.Owned() && !hold.Releasing() && !hold.Nameless, "a member as it was", hold)
				}
			})
		})
	}
}

func TestAWriteThatWaitsForItsTurnSparesTheMachinesNextUser(t *testing.T) {
	withSlowReleases(t, func(w world, slow *slowReleases) {
		w.Must(`{id: w, kind: deploy, count: 12}`)
		w.Pass(time.Minute)
		id := w.Submit(`{kind: release, allocation: w}`)
		w.Eventually("two releases have begun", func() bool { return slow.begun.Load() >= 2 })
		w.Pass(5 * time.Second)
		taken := w.ids[slices.IndexFunc(w.ids, func(id string) bool { return !w.Site().MAAS.Changing(id) })]
		w.takeOver(taken, simulator.UserKey)
		w.Await(id)
		machine := w.Machine(taken)
		w.expect(machine.Status == "deploying" || machine.Status == "deployed", "its new user's deployment", machine.Status)
	})
}
