//go:build unix

package e2e

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var childAttributes *syscall.SysProcAttr

// shell starts programs as a user does who has no settings but those in env.
type shell struct {
	t     testing.TB
	dir   string
	env   []string
	stdin string
	// tty, if set, is standard input instead.
	tty *os.File
}

func newShell(t testing.TB) shell {
	dir := t.TempDir()
	return shell{t: t, dir: dir, env: []string{"HOME=" + dir, "TMPDIR=" + dir, "PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}}
}

func (s shell) with(env ...string) shell {
	s.env = slices.Concat(s.env, env)
	return s
}

func (s shell) input(text string) shell {
	s.stdin = text
	return s
}

// write makes a file in the shell's directory, and returns its path.
func (s shell) write(name, content string) string {
	s.t.Helper()
	path := filepath.Join(s.dir, name)
	must(s.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// start runs a program until the test ends, at the latest. A test that fails shows the last output of servers and agents.
func (s shell) start(program string, args ...string) *process {
	s.t.Helper()
	p := &process{t: s.t, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.SysProcAttr, p.cmd.WaitDelay = s.dir, s.env, childAttributes, time.Second
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = strings.NewReader(s.stdin), &p.stdout, &p.stderr
	if s.tty != nil {
		p.cmd.Stdin = s.tty
	}
	must(s.t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // The status is in ProcessState.
	}()
	s.t.Cleanup(func() {
		p.kill()
		output := p.output()
		if at := strings.Index(output, "WARNING: DATA RACE"); at >= 0 {
			s.t.Errorf("%s:\n%.8000s", p.cmd, output[at:])
		} else if s.t.Failed() && (!p.cmd.ProcessState.Exited() || slices.Contains(args, "run")) {
			s.t.Logf("%s:\n%s", p.cmd, output[max(0, len(output)-6000):])
		}
	})
	return p
}

// run runs maas-agent to its end, and checks its exit status and output.
func (s shell) run(status int, args ...string) *process {
	s.t.Helper()
	return s.start(agentBinary, args...).ends(status)
}

type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr transcript
	exited         chan struct{}
}

func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) signal(signal syscall.Signal) {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(signal))
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have ended.
	<-p.exited
}

// stop expects a clean end at SIGTERM.
func (p *process) stop() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.ends(0)
}

func (p *process) ends(status int) *process {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%s did not end", p.cmd)
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%s ended with %d, want %d:\n%s", p.cmd, got, status, p.output())
	}
	return p
}

// says waits for a line that has every part, and returns it.
func (p *process) says(parts ...string) (found string) {
	p.t.Helper()
	eventually(p.t, "a line with "+strings.Join(parts, " and "), func() bool {
		running := p.running()
		for line := range strings.Lines(p.output()) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				found = strings.TrimSpace(line)
				return true
			}
		}
		if !running {
			p.t.Fatalf("%s ended with no line that has %q:\n%s", p.cmd, parts, p.output())
		}
		return false
	})
	return found
}

func (p *process) neverSaid(texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		if strings.Contains(p.output(), text) {
			p.t.Errorf("%s printed %q: %s", p.cmd, text, p.says(text))
		}
	}
}

// transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (w *transcript) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(data)
}

func (w *transcript) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %q", err, text)
	}
	return value
}

func decodeLines[T any](t testing.TB, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) != "" {
			values = append(values, decode[T](t, line))
		}
	}
	return values
}

var (
	firstPort  = 20_000 + rand.Int32N(10_000)
	portsGiven atomic.Int32
)

// freeAddress is for a server that must keep its port over a restart. The port is
// below those that the kernel hands out, so that no connection takes it meanwhile.
func freeAddress(t testing.TB) string {
	t.Helper()
	var address string
	eventually(t, "a free port", func() bool {
		address = "127.0.0.1:" + strconv.Itoa(int(firstPort+portsGiven.Add(1)))
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
	return address
}
