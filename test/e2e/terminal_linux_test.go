package e2e

import (
	"os"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/maas-agent/maas-agent/api"
)

// typing gives programs a terminal on which a line has been typed.
func (s shell) typing(line string) shell {
	s.t.Helper()
	s, enter := s.onTerminal()
	enter(line)
	return s
}

func (s shell) onTerminal() (_ shell, enter func(line string)) {
	s.t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(s.t, err)
	s.t.Cleanup(func() { _ = keyboard.Close() })
	must(s.t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	must(s.t, err)
	s.tty, err = os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(s.t, err)
	s.t.Cleanup(func() { _ = s.tty.Close() })
	return s, func(line string) {
		_, err := keyboard.WriteString(line + "\n")
		must(s.t, err)
	}
}

func TestSubmitAsksOnATerminalBeforeItWipes(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 3)
	protect := true
	s.submit(api.Request{ID: "db", Kind: api.KindDeploy, Match: &api.Match{}, Count: 2, Protect: &protect})
	s.typing("n").run(0, "submit", s.write("web.yaml", "{id: web, kind: deploy, match: {}}")).neverSaid("Go ahead?")
	db := s.await("db", api.StateSucceeded).Machines

	web := s.write("release.yaml", "{id: web-release, kind: release, allocation: web}")
	for _, answer := range []string{"", "n", "yes please"} {
		s.typing(answer).run(1, "submit", web).says("1 running machine would be wiped")
	}
	s.run(1, "get", "intents", "web-release")
	s.typing("y").run(0, "submit", web).says("Go ahead?")
	s.typing("n").run(0, "submit", web).says("no new work")

	one := s.write("one.yaml", "{id: one, kind: release, allocation: db, machine: {hostname: "+db[0].Hostname+"}}")
	s.run(1, "submit", one).says("needs_approval")
	s.typing("y").run(0, "submit", "--retry", one).says("1 running machine would be wiped: " + db[0].Hostname)
	off := s.write("off.yaml", "{kind: power, state: 'off', machine: {hostname: "+db[1].Hostname+"}}")
	s.typing("n").run(1, "submit", off).says(db[1].Hostname, "would be stopped")
	s.typing("n").run(0, "submit", "--yes", s.write("all.yaml", "{kind: release, allocation: db}")).neverSaid("Go ahead?")
	s.checkPromises(0, 3)
}

func TestAYesCoversNoMachineThatJoinedWhileItWasAsked(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 2)
	s.do(api.Request{ID: "web", Kind: api.KindDeploy, Match: &api.Match{}})
	terminal, enter := s.onTerminal()
	release := terminal.start(agentBinary, "release", "--allocation", "web")
	release.says("Go ahead?")
	s.do(api.Request{ID: "more", Kind: api.KindDeploy, Allocation: "web", Grow: true, Match: &api.Match{}})
	enter("y")
	release.ends(1).says("changed since the plan")
	s.checkPromises(2, 2)
}

func TestApplyAsksOnATerminal(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 1)
	s.typing("n").run(1, "apply", s.declare(1, "jammy")).says("nothing was sent")
	s.typing("y").run(0, "apply", s.declare(1, "jammy"))
	s.typing("n").run(0, "apply", s.declare(1, "jammy")).neverSaid("Go ahead?")
	s.typing("n").run(1, "apply", s.declare(1, "noble")).says("1 running machine would be wiped: web-1")
	s.wantSeries("jammy")
	s.typing("y").run(0, "apply", s.declare(1, "noble"))
	s.wantSeries("noble")
}
