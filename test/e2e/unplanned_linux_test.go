package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func TestAFaultOfMAASInAPlanDoesNotSkipTheQuestion(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2)
	var faulty atomic.Bool
	s.startAgent("MAAS_API_URL=" + serve(t, func(w http.ResponseWriter, r *http.Request) {
		if faulty.Load() && strings.Contains(r.URL.Path, "/machines/") {
			http.Error(w, "deadlock detected", http.StatusInternalServerError)
			return
		}
		s.maas.ServeHTTP(w, r)
	})).awaitReady()
	s.connect()
	name := s.do(deploy("web", 2)).Machines[0].Hostname
	faulty.Store(true)

	for _, test := range []struct {
		args []string
		says string
	}{
		{[]string{"submit", s.write("release.yaml", "{kind: release, machine: {hostname: "+name+"}}")}, "Go ahead?"},
		{[]string{"release", "--allocation", "web"}, "Go ahead?"},
		{[]string{"release", name}, "cannot ask MAAS"},
	} {
		t.Run(strings.Join(test.args[:len(test.args)-1], " "), func(t *testing.T) {
			terminal := s.shell
			terminal.t = t
			terminal.typing("n").run(1, append(test.args, "--no-wait")...).says(test.says)
		})
	}
}

func TestAPlanThatWaitsIsAskedAboutWithNoCount(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 1)
	name := s.do(deploy("web", 1)).Machines[0].Hostname
	s.submit(api.Request{
		ID: "roll", Kind: api.KindApply, Allocation: "web", Count: 1, Match: &api.Match{}, DistroSeries: "noble", Revision: "2",
		Approve: []string{api.ApproveAll}, Rollout: &api.Rollout{Gates: []api.Gate{api.GateDrain}},
	})
	s.eventsUntil("maas.intent.waiting", "roll")

	for _, args := range [][]string{
		{"release", "--allocation", "web"},
		{"submit", s.write("retire.yaml", "{kind: retire, machine: {hostname: "+name+"}}")},
	} {
		t.Run(args[0], func(t *testing.T) {
			terminal := s.shell
			terminal.t = t
			asked := terminal.typing("n").run(1, append(args, "--no-wait")...)
			asked.says("is not known")
			asked.says("Go ahead?")
			asked.neverSaid("In all")
		})
	}
}
