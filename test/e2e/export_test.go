//go:build unix

package e2e

import (
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// deployAsUser has a MAAS user who is not the agent's deploy a machine.
func (s *site) deployAsUser(id, series string) {
	s.t.Helper()
	s.maas.Do(simulator.UserKey, "POST", "machines/?op=allocate", url.Values{"system_id": {id}})
	if status, body := s.maas.Do(simulator.UserKey, "POST", "machines/"+id+"/?op=deploy", url.Values{"distro_series": {series}}); status != 200 {
		s.t.Fatalf("deploy %s: %d %s", id, status, body)
	}
}

// The state was written by Terraform 1.11 with Canonical's provider, against the simulator.
func TestATerraformStateIsExportedAndAdopted(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 6)
	machines := s.maas.Machines()
	for n, series := range []string{"jammy", "jammy", "jammy", "jammy", "noble"} {
		s.deployAsUser(machines[n].SystemID, series)
	}
	for _, m := range machines[:5] {
		a.awaitShown("/v1/machines/"+m.SystemID, `"status":"deployed"`)
	}
	before := s.maas.Machines()
	recorded, err := os.ReadFile("testdata/terraform-state.json")
	must(t, err)
	state := strings.NewReplacer("cfrada", machines[0].SystemID, "cpmmtq", machines[1].SystemID, "pkh7sw", machines[2].SystemID).Replace(string(recorded))

	s.input(strings.ReplaceAll(state, machines[2].SystemID, "gone00")).run(1, "export", "-").says(`maas_instance.db["primary"] is not in this site's MAAS`)
	s.input(strings.ReplaceAll(state, machines[2].SystemID, machines[5].SystemID)).run(0, "export", "-").says("Left out", "it is ready")
	s.input(state[:len(state)/2]).run(2, "export", "-").says("not valid JSON at line")
	s.input(`{"format_version": "1.0"}`).run(2, "export", "-").says("terraform state pull")

	export := s.input(state).run(0, "export", "--name", "web", "-")
	export.neverSaid("hunter2", "generated-", machines[3].SystemID)
	web := s.write("web.yaml", export.stdout.String())
	s.run(3, "plan", "--exit-code", web).lastLineIs("0 running machines would be wiped.")
	s.run(0, "apply", web)
	s.run(0, "plan", "--exit-code", web).says("would keep 3")

	// By filter, the rest: two that differ in series.
	export = s.run(0, "export", "--name", "rest", "--pool", "default")
	export.says("Left out", machines[0].SystemID, "the allocation web holds it")
	export.neverSaid(machines[5].SystemID)
	rest := s.write("rest.yaml", export.stdout.String())
	s.run(0, "apply", rest)
	s.run(0, "plan", "--exit-code", rest).says("would keep 2")

	for n, m := range s.maas.Machines() {
		if was := before[n]; m.Counts != was.Counts || m.Hostname != was.Hostname || m.Status != was.Status || m.Network != was.Network {
			t.Errorf("adoption changed\n%+v to\n%+v", was, m)
		}
	}
	s.checkPromises(5, 5)
}
