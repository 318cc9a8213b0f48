//go:build unix

package e2e

import (
	"bytes"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// interruptAt calls interrupt when MAAS has done the next write with this op, and before it answers.
func (s *site) interruptAt(op string, interrupt func()) (done <-chan struct{}) {
	var met atomic.Bool
	interrupted := make(chan struct{})
	s.maas.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
		response := next()
		if r.Method != http.MethodGet && r.URL.Query().Get("op") == op && !met.Swap(true) {
			interrupt()
			close(interrupted)
		}
		return response, nil
	})
	return interrupted
}

func (s *site) wait(what string, done <-chan struct{}) {
	s.t.Helper()
	select {
	case <-done:
	case <-s.context().Done():
		s.t.Fatalf("gave up waiting for %s", what)
	}
}

func TestKill9AtEachStageOfTheJob(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 5)
	must(t, s.maas.Rack(simulator.Server{PowerType: "ipmi", PowerAddress: "192.0.2.10"}))
	before := s.maas.Machines()

	for _, stage := range []struct {
		// op is the write at which the agent dies. Creating a machine has none.
		op, intent string
	}{
		{"", "{id: new, kind: commission, bmc: {type: ipmi, address: 192.0.2.10, user: admin, password: bmc-secret}}"},
		{"allocate", "{id: web, kind: allocate, match: {}, count: 3, set: {hostname: 'web-{{.Seq}}', pool: pool-a}}"},
		{"deploy", "{id: up, kind: deploy, allocation: web, user_data: data-secret}"},
		{"release", "{id: back, kind: release, allocation: web, quick_erase: true}"},
	} {
		killed := s.interruptAt(stage.op, a.kill)
		submit := s.input(stage.intent).start(agentBinary, "submit", "-")
		s.wait("a write with the op "+stage.op, killed)
		checkUnreadable(t, filepath.Join(s.dir, "state"), "bmc-secret", "data-secret", "192.0.2.10")
		a = s.startAgent()
		submit.ends(0)
	}

	for _, old := range before {
		if m, _ := s.maas.Machine(old.SystemID); m.Status != "ready" || m.Hostname != old.Hostname || m.Pool != old.Pool || m.Unerased {
			t.Errorf("%s is not as it was: %+v", old.Hostname, m)
		}
	}
	if machines := s.maas.Machines(); len(machines) != 6 || s.inStatus("ready") != 6 {
		t.Errorf("MAAS has %+v", machines)
	}
	s.checkPromises(0, 3)
}

// checkUnreadable looks for text in every file under dir.
func checkUnreadable(t *testing.T, dir string, texts ...string) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		for _, text := range texts {
			if bytes.Contains(data, []byte(text)) {
				t.Errorf("%s holds %q in the clear", path, text)
			}
		}
		return err
	}))
}
