package bus

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

func embeddedConfig(t testing.TB) config.Config {
	cfg := config.Default()
	cfg.StateDir, cfg.NATS.Listen = filepath.Join(t.TempDir(), "state"), "127.0.0.1:0"
	return cfg
}

func started(t testing.TB, cfg config.Config) *Server {
	t.Helper()
	s, err := StartServer(cfg, ServerOptions{})
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

// keeper returns a function that checks a connection, and closes it when the test ends.
func keeper(t testing.TB) func(*nats.Conn, error) *nats.Conn {
	return func(nc *nats.Conn, err error) *nats.Conn {
		t.Helper()
		must(t, err)
		t.Cleanup(nc.Close)
		return nc
	}
}

// runChildServer is the process that TestAKilledServer kills.
func runChildServer() {
	cfg := config.Default()
	if cfg.StateDir, cfg.NATS.Listen = os.Getenv("BUS_TEST_STATE_DIR"), "127.0.0.1:0"; cfg.StateDir == "" {
		return
	}
	s, err := StartServer(cfg, ServerOptions{})
	fmt.Println(err)
	_, _ = io.Copy(io.Discard, os.Stdin)
	runtime.KeepAlive(s) // The garbage collector would close its lock file.
	os.Exit(0)
}

func TestAKilledServerFreesItsDirectoryAndLosesNothing(t *testing.T) {
	t.Parallel()
	cfg := embeddedConfig(t)
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), "BUS_TEST_STATE_DIR="+cfg.StateDir)
	must(t, second(child.StdinPipe()))
	output, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	same(t, "the child's start", line, "<nil>\n")

	says(t, second(StartServer(cfg, ServerOptions{})), "another agent is using the state_dir")
	b := ensured(t, keeper(t)(Connect(cfg, "cli")), cfg)
	send(t, b, "stored")
	must(t, child.Process.Kill())
	_ = child.Wait()

	started(t, cfg)
	bustest.Eventually(t, "the client to find the new port", func() bool { return second(b.Backlog(t.Context())) == nil })
	startIntake(t, b, nil).expect("stored")
}

func TestFilesAreEncryptedAndOutlastSettingAKey(t *testing.T) {
	t.Parallel()
	const password = "a-bmc-password-in-an-intent"
	cfg := embeddedConfig(t)
	use := func(key config.Secret, do func(*Bus)) {
		cfg.Secrets.Key = key
		s := started(t, cfg)
		defer s.Close()
		nc := keeper(t)(s.Connect("agent"))
		defer nc.Close()
		do(ensured(t, nc, cfg))
	}
	kept := func(b *Bus) {
		entry, err := b.Backend().Get(t.Context(), "secret.a")
		must(t, err)
		same(t, "the value and the backlog", fmt.Sprint(string(entry.Value), backlog(t, b)), password+"1")
	}
	use("", func(b *Bus) {
		send(t, b, password)
		must(t, second(b.Backend().Put(t.Context(), "secret.a", []byte(password), 0)))
	})
	dataKey, err := stateDir(cfg.StateDir).read(keyFile)
	must(t, err)
	use("set later", kept)

	must(t, filepath.WalkDir(cfg.StateDir, func(path string, entry fs.DirEntry, err error) error {
		must(t, err)
		info, err := entry.Info()
		must(t, err)
		data, _ := os.ReadFile(path)
		if bytes.Contains(data, []byte(password)) || bytes.Contains(data, []byte(dataKey)) || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s (%s) shows a secret, or is open to others", path, info.Mode())
		}
		return nil
	}))
	for _, wrong := range []config.Secret{"", "another"} {
		cfg.Secrets.Key = wrong
		says(t, second(StartServer(cfg, ServerOptions{})), "secrets.key does not open")
	}
	use("set later", kept)
	must(t, os.Remove(filepath.Join(cfg.StateDir, keyFile)))
	says(t, second(StartServer(cfg, ServerOptions{})), "restore it from a backup")
}

func TestStartServerRefuses(t *testing.T) {
	t.Parallel()
	taken := strings.TrimPrefix(bustest.Start(t).URL(), "nats://")
	for want, spoil := range map[string]func(*config.Config, *ServerOptions){
		"set nats.listen to a free address": func(c *config.Config, _ *ServerOptions) { c.NATS.Listen = taken },
		"is not an address":                 func(c *config.Config, _ *ServerOptions) { c.NATS.Listen = "127.0.0.1:70000" },
		"must listen on loopback":           func(c *config.Config, o *ServerOptions) { c.NATS.Listen, o.Open = ":0", true },
		"state_dir is not set":              func(c *config.Config, _ *ServerOptions) { c.StateDir = "" },
		"nats.tls_cert":                     func(c *config.Config, _ *ServerOptions) { c.NATS.TLSCert = c.StateDir + "/none.pem" },
		"cannot name a caller":              func(c *config.Config, _ *ServerOptions) { c.Callers = map[string]config.Caller{"*": {Token: "a"}} },
		"callers.ci.token is also": func(c *config.Config, _ *ServerOptions) {
			c.NATS.Token, c.Callers = "a", map[string]config.Caller{"ci": {Token: "a"}}
		},
	} {
		cfg, options := embeddedConfig(t), ServerOptions{}
		good := cfg
		spoil(&cfg, &options)
		says(t, second(StartServer(cfg, options)), want)
		started(t, good).Close()
	}
}

func TestWhoGetsIn(t *testing.T) {
	t.Parallel()
	cfg := embeddedConfig(t)
	cfg.NATS.Token, cfg.Callers = "operator-secret", map[string]config.Caller{"ci": {Token: "ci-secret"}, "tokenless": {}}
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	for _, open := range []bool{false, true} {
		s, err := StartServer(cfg, ServerOptions{Open: open, Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
		must(t, err)
		t.Cleanup(s.Close)
		logins := map[string]string{
			"operator-secret@": "operator", "ci-secret@": "caller", "ci:ci-secret@": "caller",
			"": "refused", "wrong-secret@": "refused", "other:ci-secret@": "refused", "ci:operator-secret@": "refused", "tokenless:@": "refused",
		}
		if open {
			logins = map[string]string{"": "operator", "ci-secret@": "caller"}
		}
		for login, want := range logins {
			got := "refused"
			if nc, err := nats.Connect(strings.Replace(s.URL(), "//", "//"+login, 1)); err == nil {
				if got = "caller"; opened(t, nc, cfg).Ensure(t.Context()) == nil {
					got = "operator"
				}
				nc.Close()
			}
			same(t, "login "+login, got, want)
		}
		s.Close()
	}
	logged, err := os.ReadFile(log.Name())
	must(t, err)
	if !bytes.Contains(logged, []byte("authentication error")) || bytes.Contains(logged, []byte("-secret")) {
		t.Errorf("the log should tell of refusals and show no token:\n%s", logged)
	}
}

func TestLocalURL(t *testing.T) {
	for listen, want := range map[string]string{
		":4222": "127.0.0.1:4222", "0.0.0.0:1": "127.0.0.1:1", "[::]:1": "127.0.0.1:1", "[::1]:1": "[::1]:1", "192.0.2.1:1": "192.0.2.1:1",
	} {
		same(t, listen, localURL(listen, false), "nats://"+want)
	}
}

func BenchmarkStartServer(b *testing.B) {
	for b.Loop() {
		started(b, embeddedConfig(b)).Close()
	}
}
