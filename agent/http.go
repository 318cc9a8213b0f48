package agent

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/maas-agent/maas-agent/internal/web"
)

func (a *Agent) listen() (serve func(context.Context) error, err error) {
	settings := a.config.HTTP
	operators, callers := map[string]string{}, map[string]string{}
	for name, operator := range a.config.Operators {
		operators[name] = string(operator.Token)
	}
	for name, caller := range a.config.Callers {
		callers[name] = string(caller.Token)
	}
	server, err := web.New(web.Options{
		Backend: backend{a}, Token: string(settings.Token), HookToken: string(settings.HookToken), HookSecret: string(settings.HookSecret),
		Operators: operators, Callers: callers, Metrics: a.metrics.Handler(), TLSCert: settings.TLSCert, TLSKey: settings.TLSKey, Logger: a.log,
	})
	if err != nil {
		return nil, err
	}
	if a.listener, err = net.Listen("tcp", settings.Listen); err != nil {
		return nil, fmt.Errorf("http.listen: %w; give another address, or off, as http.listen or --http-listen", err)
	}
	if strings.HasSuffix(settings.Listen, ":0") {
		a.config.HTTP.Listen = a.listener.Addr().String() // Machines may phone home to it.
	}
	return func(ctx context.Context) error { return server.Serve(ctx, a.listener) }, nil
}
