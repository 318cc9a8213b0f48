// Package agent is the running process: it connects to NATS, competes for the
// site's lease, serves queries and HTTP, and runs the site while it leads.
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/metrics"
	"github.com/maas-agent/maas-agent/internal/site"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/policies"
)

// Options are what Start needs besides the config.
type Options struct {
	// Logger defaults to slog's own.
	Logger *slog.Logger
	// Version is shown in the log, the health and the metrics.
	Version string
	// Open lets anyone on this host use the embedded NATS server without a token. It is for demonstrations.
	Open bool
}

// Agent is a running agent.
type Agent struct {
	config  config.Config
	options Options
	name    string
	log     *slog.Logger
	metrics *metrics.Metrics

	server   *bus.Server
	nats     *nats.Conn
	bus      *bus.Bus
	client   *api.Client
	listener net.Listener

	policies atomic.Pointer[policies.List]
	// leading is set while this agent leads. records is the leader's store, a standby's mirror, or nil while either loads.
	leading atomic.Pointer[leadership]
	records atomic.Pointer[store.Store]
	// awaitsMigration says that this is a standby of a leader that runs an older release.
	awaitsMigration atomic.Bool
	faults          faults
	// serving is closed when the agent first answers queries.
	serving chan struct{}

	done chan struct{}
	err  error
}

// Start runs an agent until ctx ends, with settings from config.Load. MAAS or an
// external NATS being down is no error: the agent says so, and waits for them.
// With the embedded NATS server, it returns once the agent answers queries.
func Start(ctx context.Context, cfg config.Config, options Options) (*Agent, error) {
	host, _ := os.Hostname()
	a := &Agent{
		config: cfg, options: options, name: cmp.Or(host, "agent") + "-" + strings.ToLower(rand.Text()[:6]),
		log: cmp.Or(options.Logger, slog.Default()), metrics: metrics.New(options.Version),
		serving: make(chan struct{}), done: make(chan struct{}),
	}
	a.faults = newFaults(a.log)
	jobs, err := a.prepare()
	if err != nil {
		a.close()
		return nil, err
	}
	started := a.log.With("site", cfg.Site, "agent", a.name, "version", options.Version, "nats", a.NATSURL(), "http", a.HTTPURL())
	if a.server != nil {
		started = started.With("state_dir", cfg.StateDir)
	}
	started.Info("started")

	group, running := errgroup.WithContext(ctx)
	for _, job := range jobs {
		group.Go(func() error { return job(running) })
	}
	go func() {
		defer close(a.done)
		a.err = group.Wait()
		a.close()
		a.log.Info("stopped")
	}()
	if a.server != nil {
		select {
		case <-a.serving:
		case <-a.done:
			return nil, cmp.Or(a.err, ctx.Err())
		}
	}
	return a, nil
}

func (a *Agent) prepare() (jobs []func(context.Context) error, err error) {
	if err := a.config.CheckMAAS(); err != nil {
		return nil, err
	}
	client, err := maas.New(site.MAASOptions(a.config.MAAS))
	if err != nil {
		return nil, err
	}
	client.Close()
	list, err := policies.Load(a.config.File, a.config.PolicyFiles)
	if err != nil {
		return nil, err
	}
	a.policies.Store(list)
	if err := a.connect(); err != nil {
		return nil, err
	}
	a.metrics.Gauges(a.snapshot)
	jobs = append(jobs, a.runElection, a.serveQueries, a.watchPolicies, a.checkAtStart)
	if a.server != nil {
		jobs = append(jobs, func(ctx context.Context) error { a.server.Supervise(ctx, a.faults.disk.set); return nil })
	}
	if a.config.HTTP.Listen == "off" {
		return jobs, nil
	}
	serveHTTP, err := a.listen()
	return append(jobs, serveHTTP), err
}

func (a *Agent) watchPolicies(ctx context.Context) error {
	first := true
	policies.Watch(ctx, a.config.File, a.config.PolicyFiles, func(list *policies.List) {
		a.policies.Store(list)
		if leader := a.leading.Load(); leader != nil {
			leader.site.PoliciesChanged()
		}
		if !first {
			a.metrics.PoliciesReloaded(true)
		}
		first = false
		a.log.Info("policies loaded", "count", list.Len())
	}, func(err error) {
		first = false
		a.metrics.PoliciesReloaded(false)
		a.log.Error("refused an edit of the policies; the last good ones stay", "error", err)
	})
	return nil
}

func (a *Agent) close() {
	if a.listener != nil {
		if err := a.listener.Close(); err != nil && !errors.Is(err, net.ErrClosed) {
			a.log.Warn("closing the HTTP listener", "error", err)
		}
	}
	if a.nats != nil {
		a.nats.Close()
	}
	if a.server != nil {
		a.server.Close()
	}
}

// Wait returns when the agent has stopped, with the fault that stopped it, if any.
func (a *Agent) Wait() error {
	<-a.done
	return a.err
}

// NATSURL is where clients connect. It holds no secret.
func (a *Agent) NATSURL() string {
	if a.server != nil {
		return a.server.URL()
	}
	return bus.RedactURL(a.config.NATS.URL)
}

// HTTPURL is the dashboard's address, or "" if HTTP is off.
func (a *Agent) HTTPURL() string {
	switch {
	case a.listener == nil:
		return ""
	case a.config.HTTP.TLSCert != "":
		return fmt.Sprintf("https://%s", a.listener.Addr())
	}
	return fmt.Sprintf("http://%s", a.listener.Addr())
}
