package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/site"
	"github.com/maas-agent/maas-agent/policies"
)

const checkTimeout = 20 * time.Second

// Finding is the result of one check.
type Finding struct {
	Name string
	// Detail says what was found, if Err is nil.
	Detail string
	Err    error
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
	list, err := policies.Load(cfg.File, cfg.PolicyFiles)
	return fmt.Sprintf("%d loaded", list.Len()), err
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
	return fmt.Sprintf("MAAS %s, as the admin %s", identity.Version, identity.User), err
}

func checkNATS(ctx context.Context, cfg config.Config) (string, error) {
	nc, err := bus.Connect(cfg, "maas-agent check")
	if err != nil && cfg.NATS.URL == "" {
		return "no agent is running; run will embed a server on " + cfg.NATS.Listen, nil
	} else if err != nil {
		return "", err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err == nil {
		_, err = js.AccountInfo(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("the agent needs JetStream, and this NATS account has none: %w", err)
	}
	return fmt.Sprintf("NATS %s with JetStream, at %s", nc.ConnectedServerVersion(), bus.RedactURL(nc.ConnectedUrl())), nil
}
