package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/site"
	"github.com/maas-agent/maas-agent/policies"
)

const checkTimeout = 20 * time.Second

// Finding is the result of one check.
type Finding struct {
	// Name is policies, maas or nats.
	Name string
	// Detail says what was found, if Err is nil.
	Detail string
	// Err says what is wrong, and may go on to further lines with what to do.
	Err error
}

// Check tries the policies, MAAS and NATS as an agent would, and changes nothing.
func Check(ctx context.Context, cfg config.Config) []Finding {
	findings := []Finding{{Name: "policies"}, {Name: "maas"}, {Name: "nats"}}
	for i, check := range []func(context.Context, config.Config) (string, error){checkPolicies, checkMAAS, checkNATS} {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		findings[i].Detail, findings[i].Err = check(ctx, cfg)
		cancel()
	}
	return findings
}

func checkPolicies(_ context.Context, cfg config.Config) (string, error) {
	list, err := policies.Check(cfg.File, cfg.PolicyFiles, slices.Sorted(maps.Keys(cfg.Callers)))
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d loaded", list.Len()), nil
}

func checkMAAS(ctx context.Context, cfg config.Config) (string, error) {
	if err := cfg.CheckMAAS(); err != nil {
		return "", err
	}
	client, err := maas.New(site.MAASOptions(cfg.MAAS))
	if err != nil {
		return "", err
	}
	defer client.Close()
	identity, err := client.Identify(ctx)
	switch {
	case errors.Is(err, maas.ErrBadKey):
		return "", fmt.Errorf("%w\ngive an admin's key as maas.api_key or maas.api_key_file in the config file, or the variable MAAS_API_KEY", err)
	case errors.Is(err, maas.ErrCertificate):
		return "", err
	case err != nil:
		return "", fmt.Errorf("%w\nif %s is not MAAS's address, give that as maas.url in the config file, the variable MAAS_API_URL or the flag --maas-url", err, cfg.MAAS.URL)
	}
	return fmt.Sprintf("MAAS %s, as the admin %s", identity.Version, identity.User), nil
}

// checkAtStart tells of a wrong address or key now, which a standby would otherwise find out when it takes over.
func (a *Agent) checkAtStart(ctx context.Context) error {
	attempt, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if _, err := checkMAAS(attempt, a.config); err != nil && ctx.Err() == nil {
		cause, hint, _ := strings.Cut(err.Error(), "\n")
		a.log.Error("the check of MAAS's address and key failed", "error", cause, "hint", hint)
	}
	return nil
}

func checkNATS(ctx context.Context, cfg config.Config) (string, error) {
	nc, err := bus.Connect(cfg, "maas-agent check")
	if _, refused := errors.AsType[*net.OpError](err); cfg.NATS.URL == "" && (refused || errors.Is(err, nats.ErrNoServers)) {
		return "no agent is running; run will embed a server on " + cfg.NATS.Listen, nil
	} else if err != nil {
		return "", err
	}
	defer nc.Close()
	b, err := bus.Open(nc, cfg)
	if err == nil {
		err = b.Check(ctx)
	}
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("NATS %s with JetStream, at %s", nc.ConnectedServerVersion(), bus.RedactURL(nc.ConnectedUrl())), nil
}
