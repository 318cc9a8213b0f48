//go:build unix

// Package e2e tests the real binary, as separate processes on loopback, against real NATS servers.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

// patience bounds every wait. Only a test that fails waits this long.
const patience = 2 * time.Minute

const repository = "../.."

// The programs that TestMain builds.
var agentBinary, serverBinary string

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "6")
	flag.Parse()
	dir, err := os.MkdirTemp("", "maas-agent-e2e-")
	if err == nil {
		err = build(dir)
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

// build gives the agent the race detector if the tests have it. The NATS server is the stock one, at go.mod's version.
func build(dir string) error {
	agentBinary, serverBinary = filepath.Join(dir, "maas-agent"), filepath.Join(dir, "nats-server")
	info, _ := debug.ReadBuildInfo()
	race := info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	for _, args := range [][]string{
		{"-o", agentBinary, fmt.Sprintf("-race=%t", race), "./cmd/maas-agent"},
		{"-o", serverBinary, "github.com/nats-io/nats-server/v2"},
	} {
		cmd := exec.Command("go", append([]string{"build", "-buildvcs=false"}, args...)...)
		cmd.Dir = repository
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, output)
		}
	}
	return nil
}

// natsCLI finds the stock nats client.
func natsCLI(t testing.TB) string {
	t.Helper()
	name := os.Getenv("MAAS_AGENT_TEST_NATS")
	if name == "" {
		name = "nats"
	}
	path, err := exec.LookPath(name)
	switch {
	case err == nil:
	case name != "nats" || os.Getenv("CI") != "":
		t.Fatalf("the nats CLI must be on PATH, or named by MAAS_AGENT_TEST_NATS: %v", err)
	default:
		t.Skip("the nats CLI is neither on PATH nor named by MAAS_AGENT_TEST_NATS")
	}
	path, err = filepath.Abs(path)
	must(t, err)
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
