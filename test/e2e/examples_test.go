//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

// startExamples does what examples/README.md starts with, in a copy, on free ports and faster.
func startExamples(t *testing.T) (terminal shell, readme string) {
	terminal = newShell(t)
	examples := filepath.Join(terminal.dir, "examples")
	must(t, os.CopyFS(examples, os.DirFS(filepath.Join(repository, "examples"))))
	must(t, os.RemoveAll(filepath.Join(examples, "state")))
	text, err := os.ReadFile(filepath.Join(examples, "README.md"))
	must(t, err)

	simulate := strings.Fields(regexp.MustCompile(`maas-agent (simulate .*)`).FindStringSubmatch(string(text))[1])
	maas := terminal.start(agentBinary, append(simulate, "--listen", "127.0.0.1:0", "--speed", "600")...)
	terminal = terminal.with("MAAS_AGENT_CONFIG=examples/agent.yaml")
	terminal.with("MAAS_AGENT_POLL__EVENTS=200ms").start(agentBinary, "run",
		"--maas-url", strings.Fields(maas.says("URL:"))[1], "--nats-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0",
	).says("the fleet is known")
	return terminal, string(text)
}

// follow runs the README's commands between two headings, and returns them by their arguments.
func follow(terminal shell, readme, from, to string) map[string]*process {
	terminal.t.Helper()
	_, section, _ := strings.Cut(readme, from)
	section, _, _ = strings.Cut(section, to)
	ran := map[string]*process{}
	for _, command := range regexp.MustCompile("maas-agent ([^`#\n]+)").FindAllStringSubmatch(section, -1) {
		args := strings.Fields(command[1])
		ran[strings.Join(args, " ")] = terminal.run(0, args...)
	}
	return ran
}

func allReady(terminal shell, count int) {
	terminal.t.Helper()
	machines := decodeLines[api.Machine](terminal.t, terminal.run(0, "get", "machines", "-o", "json").stdout.String())
	for _, m := range machines {
		if m.Status != "ready" || m.Held || m.Pool != "default" || len(m.Attention) > 0 || len(machines) != count {
			terminal.t.Fatalf("want %d machines as they were, and one of %d is %+v", count, len(machines), m)
		}
	}
}

func TestTheExamplesOfAMachinesLife(t *testing.T) {
	t.Parallel()
	terminal, readme := startExamples(t)
	ran := follow(terminal, readme, "Run in this order", "## A cluster")
	ran["submit examples/commission.yaml"].says("r12-01", "ready", "zone-a", "52:54:")
	ran["plan examples/allocate.yaml"].says("hostname:", "→ web-01")
	ran["submit examples/allocate.yaml"].says("web-02", "allocated", "pool-a")
	ran["submit examples/deploy.yaml"].says("web-01", "deployed", "203.0.113.")
	allReady(terminal, 12+5)

	terminal.run(0, "submit", "examples/deploy.yaml").says("no new work")
	terminal.run(0, "get", "intents", "web-deploy").says("web-01", "deploy")
	terminal.run(0, "get", "allocations", "web").says("web: released")
	terminal.run(0, "get", "machines", "192.0.2.11").says("r12-01")
}

func TestTheExamplesOfACluster(t *testing.T) {
	t.Parallel()
	terminal, readme := startExamples(t)
	shown := follow(terminal, readme, "## A cluster", "## A declared cluster")["get allocations cluster"].output()
	if deployed := strings.Count(shown, " deployed "); deployed != 3+5+2-1 {
		t.Errorf("%d are deployed:\n%s", deployed, shown)
	}
	allReady(terminal, 12)
}

func TestTheExamplesOfADeclaredCluster(t *testing.T) {
	t.Parallel()
	terminal, readme := startExamples(t)
	script := regexp.MustCompile("(?s)## A declared cluster.*?```sh\n(.*?)```").FindStringSubmatch(readme)[1]
	ran := terminal.with("PATH="+filepath.Dir(agentBinary)+":"+os.Getenv("PATH")).start("sh", "-ec", script).ends(0)
	ran.says("4 running machines would be wiped")
	ran.says("drain kube-04 --ignore-daemonsets")
	ran.says("wait node/kube-04 --for condition=Ready")
	allReady(terminal, 12)
}

func TestTheExamplesOfACISystemThatDies(t *testing.T) {
	t.Parallel()
	terminal, _ := startExamples(t)
	terminal.run(0, "submit", "--caller", "ci", "examples/ci/borrow.yaml")
	terminal.run(1, "submit", "--caller", "ci", "examples/ci/too-many.yaml").says("quota")
	terminal.run(0, "submit", "--caller", "ci", "examples/ci/renew.yaml")

	watch := terminal.start(agentBinary, "watch", "allocations", "ci-build-1", "--all")
	terminal.input("{kind: renew, allocation: ci-build-1, ttl: 2s}").run(0, "submit", "--caller", "ci", "-")
	watch.says("allocation.released")
	watch.stop()
	allReady(terminal, 12)
}

func TestTheExamplesOfAStock(t *testing.T) {
	t.Parallel()
	terminal, readme := startExamples(t)
	ran := follow(terminal, readme, "## A machine in seconds", "[on-metal.sh]")
	ran["lease --caller ci --from ci-noble -- printenv MAAS_ADDRESS"].says("Warm:")
	ran["get allocations ci-noble"].says("Serves:", "ci")

	// Simulated machines cannot be reached, so these stand in.
	for name, script := range map[string]string{
		"git": "", "ssh": `case "$*" in *ubuntu@[0-9]*"make test") exit 9; esac`, "ssh-keygen": `echo "` + publicKey + `" >"$7.pub"`,
	} {
		must(t, os.Chmod(terminal.write(name, "#!/bin/sh\n"+script), 0o700))
	}
	terminal.with("PATH="+terminal.dir+":"+filepath.Dir(agentBinary)+":"+os.Getenv("PATH")).start("sh", "examples/ci/on-metal.sh").ends(9)
}

func TestRetryOfADeployByMachine(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 2)
	free, held := s.maas.Machines()[0].SystemID, s.maas.Machines()[1].SystemID
	s.do(api.Request{ID: "pool", Kind: api.KindAllocate, Match: &api.Match{SystemID: held}})
	for _, c := range []struct{ id, machine, allocation string }{{"free", free, "free"}, {"held", held, "pool"}} {
		file := func(series string) shell {
			return s.input("{id: " + c.id + ", kind: deploy, machine: {system_id: '" + c.machine + "'}, distro_series: " + series + "}")
		}
		file("warty").run(1, "submit", "-").says("warty")
		file("warty").run(1, "submit", "--retry", "-").says(c.id+"-r2", "failed")
		for range 2 {
			intent := decode[api.Intent](t, file("noble").run(0, "submit", "--retry", "-o", "json", "-").stdout.String())
			if intent.ID != c.id+"-r3" || intent.Allocation != c.allocation {
				t.Errorf("%s has the allocation %s, want %s", intent.ID, intent.Allocation, c.allocation)
			}
		}
	}
	s.checkPromises(2, 2)
}
