package deployment

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

const examples = "../../examples"

// The steps and the speed are those of examples/README.md.
func TestTheCISystemThatDies(t *testing.T) {
	cfg, err := config.Load(config.Source{File: filepath.Join(examples, "agent.yaml")})
	if err != nil {
		t.Fatal(err)
	}
	runWith(t, simulator.Options{Machines: 4, Speed: 60}, func(w world) {
		w.Config.Callers, w.Config.Poll = cfg.Callers, cfg.Poll
		read := func(name string) string {
			text, err := os.ReadFile(filepath.Join(examples, name))
			if err != nil {
				w.T.Fatal(err)
			}
			return string(text)
		}
		w.SetPolicies(read("policies.yaml"))

		borrowed := w.Succeeded(w.as("ci", "%s", read("ci/borrow.yaml"))).Machines
		w.inStatus("deployed", 2)
		w.refused("ci", read("ci/too-many.yaml"), api.CodeQuota, "max_machines")
		w.Succeeded(w.as("ci", "%s", read("ci/renew.yaml")))
		lastSign := time.Now()

		w.awaitReleased("ci-build-1")
		w.expect(time.Since(lastSign).Round(30*time.Second) == time.Minute && len(w.Events("allocation.expiring", "ci-build-1")) == 1, "a warning, and the renewed minute")
		for _, machine := range borrowed {
			w.erased(machine.SystemID)
			w.expect(machine.Hostname[:4] == "ci-0" && w.Machine(machine.SystemID).Hostname != machine.Hostname, "its old name back", machine)
		}
		w.Succeeded(w.as("ci", `{kind: allocate, count: 3}`))
	})
}
