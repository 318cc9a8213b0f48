package main

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/agent"
	"github.com/maas-agent/maas-agent/config"
)

const (
	demoServers = 4
	// demoSpeed makes commissioning take 1.5 s and deployment 3 s.
	demoSpeed = 200

	demoConfig = `log: {level: warn}
poll: {events: 250ms, census: "@every 2s"}
credentials:
  factory: {user: admin, password: simulated}
policies:
  - name: web
    trigger: allocate
    when: intent.labels.role == "web"
    set: {hostname: 'web-{{.Seq | pad 2}}', pool: pool-a, tags: [web]}
`
)

func (c *cli) demoCommand() *cobra.Command {
	var exit bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Take a simulated rack from BMC addresses to a cluster that heals itself",
		Long: `Run the agent, NATS and a simulated MAAS in this process, and take a rack of servers from their
BMC addresses to Deployed and back. Declare a cluster on them, roll it to a new series, and have a
lost member replaced. Take a running machine from stock. It then stays up for intents of your own.

It reads neither your config nor your environment, so it cannot reach a real MAAS. It listens on
loopback, prints a link that signs you in to its dashboard, and leaves nothing on disk.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.demo(cmd.Context(), exit) },
	}
	cmd.Flags().BoolVar(&exit, "exit", false, "exit when the job is done")
	return cmd
}

func (c *cli) demo(ctx context.Context, exit bool) (err error) {
	dir, err := os.MkdirTemp("", "maas-agent-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	maas, err := simulation{listen: "127.0.0.1:0", servers: demoServers, speed: demoSpeed, zones: []string{"default"}}.serve()
	if err != nil {
		return err
	}
	defer maas.stop()
	cfg, err := demoSettings(dir, maas)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running, err := agent.Start(ctx, cfg, agent.Options{Logger: c.logger(cfg.Log), Version: currentBuild().Version, Open: true})
	if err != nil {
		return err
	}
	stopped := make(chan error, 1)
	go func() {
		stopped <- running.Wait()
		stop()
	}()
	defer func() {
		stop()
		if agentErr := <-stopped; agentErr != nil {
			err = agentErr
		}
	}()
	cfg.NATS.URL = running.NATSURL()
	conn, err := connectAs(cfg, "")
	if err != nil {
		return err
	}
	defer conn.close()

	say := c.textOutput()
	say.line("The agent is running against a simulated MAAS, %d times faster than life.", demoSpeed)
	signIn := running.HTTPURL() + "/#token=" + string(cfg.HTTP.Token)
	say.fields("  ", [][]string{{"Dashboard:", running.HTTPURL()}, {"Sign in:", signIn}, {"NATS:", running.NATSURL()}, {"MAAS:", maas.URL}})
	events, err := c.demoJob(ctx, conn, maas.inside)
	if err != nil || exit {
		return err
	}
	say.line("\nThe demo stays up until Ctrl-C. Get a machine in its dashboard:\n\n  %s\n\nOr, in another terminal, try:\n", signIn)
	say.line(`  echo '{"kind": "deploy", "match": {}, "labels": {"role": "web"}}' | %s submit --nats-url %s -`, ownCommand(), running.NATSURL())
	say.line(`  nats pub --server %s %s '{"id": "from-nats", "match": {}, "count": 2}'`+"\n", running.NATSURL(), cfg.Site.IntentSubject("deploy", ""))
	if err := conn.Watch(ctx, events, c.printDemoEvent); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func demoSettings(dir string, maas *simulated) (config.Config, error) {
	file := filepath.Join(dir, "agent.yaml")
	if err := os.WriteFile(file, []byte(demoConfig), 0o600); err != nil {
		return config.Config{}, err
	}
	defaults := config.Default()
	return config.Load(config.Source{File: file, Flags: map[string]string{
		"state_dir": dir, "maas.url": maas.URL, "maas.api_key": maas.AdminKey, "http.token": rand.Text(),
		"nats.listen": ifFree(defaults.NATS.Listen), "http.listen": ifFree(defaults.HTTP.Listen),
	}})
}

// ifFree returns address if nothing listens there, and otherwise one that stands for any free port.
func ifFree(address string) string {
	listener, err := net.Listen("tcp", address)
	if err != nil || listener.Close() != nil {
		return "127.0.0.1:0"
	}
	return address
}

// ownCommand is how a shell in this directory starts this program.
func ownCommand() string {
	self, err := os.Executable()
	if onPath, _ := exec.LookPath("maas-agent"); err != nil || onPath == self {
		return "maas-agent"
	}
	if _, err := os.Stat("cmd/maas-agent"); err == nil && strings.Contains(self, "go-build") {
		return "go run ./cmd/maas-agent"
	}
	return shellWord(self)
}
