//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// declare writes the file of the allocation web, and returns its path.
func (s *site) declare(count int, series string, more ...string) string {
	const spec = "kind: apply\nallocation: web\ncount: %d\nmatch: {}\ndistro_series: %s\nset: {hostname: 'web-{{.Seq}}'}\n%s"
	return s.write("web.yaml", fmt.Sprintf(spec, count, series, strings.Join(more, "\n")))
}

// members are the running machines of web as MAAS has them, by name.
func (s *site) members() []simulator.Snapshot {
	members := slices.DeleteFunc(s.maas.Machines(), func(m simulator.Snapshot) bool {
		return m.Status != "deployed" || len(m.Hostname) != len("web-1") || !strings.HasPrefix(m.Hostname, "web-")
	})
	slices.SortFunc(members, func(a, b simulator.Snapshot) int { return strings.Compare(a.Hostname, b.Hostname) })
	return members
}

func (s *site) wantSeries(want ...string) {
	s.t.Helper()
	var got []string
	for _, m := range s.members() {
		got = append(got, m.Series)
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the members run %v, want %v", got, want)
	}
}

func (p *process) lastLineIs(want string) {
	p.t.Helper()
	if !strings.HasSuffix(p.stdout.String(), "\n"+want+"\n") {
		p.t.Errorf("%s did not end with %q:\n%s", p.cmd, want, p.output())
	}
}

func TestDeclareRollAndShrink(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 3)
	s.run(3, "plan", "--exit-code", s.declare(2, "jammy")).lastLineIs("0 running machines would be wiped.")
	s.run(0, "apply", s.declare(2, "jammy")).says("would add 2")
	before, writes := s.members(), a.writes.Load()
	s.run(0, "plan", "--exit-code", s.declare(2, "jammy")).says("would keep 2")
	s.run(0, "apply", s.declare(2, "jammy"))
	shown := s.run(0, "get", "allocations", "web")
	shown.says("Protected:", "yes")
	shown.says("Spec:", "2 members, jammy")

	noble := s.declare(2, "noble")
	plan := s.run(3, "plan", "--exit-code", noble)
	plan.says("jammy → noble")
	plan.lastLineIs("2 running machines would be wiped: web-1, web-2.")
	s.run(1, "apply", noble).says("needs_approval")
	s.run(1, "apply", "--yes", s.declare(2, "warty")).says("would fail")
	if a.writes.Load() != writes {
		t.Fatalf("%d writes to MAAS with nothing changed or approved", a.writes.Load()-writes)
	}

	const note = `echo "$MAAS_GATE $MAAS_ACTION $MAAS_HOSTNAME $MAAS_SYSTEM_ID $MAAS_IP_ADDRESSES" >>gates`
	s.run(0, "apply", "--yes", "--drain", note, "--ready", note, s.declare(2, "noble"))
	s.wantSeries("noble", "noble")
	var want string
	for _, m := range before {
		for _, gate := range []string{"drain", "ready"} {
			want += fmt.Sprintln(gate, "reinstall", m.Hostname, m.SystemID, m.Addresses[0])
		}
	}
	s.run(0, "plan", "--exit-code", s.declare(2, "noble"))

	s.run(0, "apply", "--yes", "--drain", note, s.declare(1, "noble")).says("- remove web-2")
	want += fmt.Sprintln("drain remove web-2", before[1].SystemID, before[1].Addresses[0])
	if got, _ := os.ReadFile(filepath.Join(s.dir, "gates")); string(got) != want {
		t.Errorf("the commands ran as\n%swant\n%s", got, want)
	}
	s.checkPromises(1, 4)
}

func TestAFailingCommandStopsTheRollout(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 2)
	s.run(0, "apply", s.declare(2, "jammy"))
	noble := s.declare(2, "noble")
	s.run(1, "apply", "--yes", "--drain", "exit 7", noble).says("--drain command failed for web-1", "exit status 7")
	s.wantSeries("jammy", "jammy")
	s.run(1, "apply", "--yes", "--ready", "false", noble).says("--ready command failed for web-1")
	s.wantSeries("noble", "jammy")
	s.run(0, "apply", "--yes", noble)
	s.wantSeries("noble", "noble")
	s.checkPromises(2, 4)
}

func TestACommandEndsWithItsIntent(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 1)
	s.run(0, "apply", s.declare(1, "jammy"))
	const drain = `sh -c 'trap "echo ended; exit" TERM; echo draining; sleep 100 & wait'; true`
	apply := s.start(agentBinary, "apply", "--yes", "--drain", drain, s.declare(1, "noble"))
	apply.says("draining")
	s.run(0, "cancel", strings.TrimSuffix(strings.Fields(apply.says("would reinstall"))[0], ":"))
	apply.ends(1).says("ended")
	s.wantSeries("jammy")
}

func TestAGateWithNoCommandWaitsForAPerson(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 1)
	s.run(0, "apply", s.declare(1, "jammy"))
	apply := s.start(agentBinary, "apply", "--yes", s.declare(1, "noble", "rollout: {gates: [drain]}"))
	resume := apply.says(`"kind": "resume"`)
	apply.signal(syscall.SIGINT)
	id := strings.Fields(apply.ends(1).says("To cancel:"))[4]
	s.run(0, "get", "intents", id).says("web-1", "waiting at the drain gate")
	s.wantSeries("jammy")
	s.with("AGENT="+agentBinary).start("sh", "-c", strings.Replace(resume, "maas-agent", `"$AGENT"`, 1)).ends(0)
	s.await(id, "succeeded")
	s.wantSeries("noble")
}
