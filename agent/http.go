package agent

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/maas-agent/maas-agent/internal/web"
)

// simulatorKeys is how the API keys of the simulated MAAS start. A real MAAS's are random.
const simulatorKeys = "sim:"

func (a *Agent) listen() (serve func(context.Context) error, err error) {
	settings := a.config.HTTP
	callers := map[string]string{}
	for name, caller := range a.config.Callers {
		callers[name] = string(caller.Token)
	}
	server, err := web.New(web.Options{
		Backend: backend{a}, Token: string(settings.Token), HookToken: string(settings.HookToken), HookSecret: string(settings.HookSecret),
		Callers: callers, Metrics: a.metrics.Handler(), TLSCert: settings.TLSCert, TLSKey: settings.TLSKey, Logger: a.log,
	})
	if err != nil {
		return nil, err
	}
	if a.listener, err = net.Listen("tcp", settings.Listen); err != nil {
		return nil, fmt.Errorf("http.listen: %w; give another address, or off, as http.listen or --http-listen", err)
	}
	if bound, ok := a.listener.Addr().(*net.TCPAddr); ok && settings.PublicURL == "" && machinesReach(bound.IP, string(a.config.MAAS.APIKey)) {
		a.config.HTTP.PublicURL = a.HTTPURL()
	}
	return func(ctx context.Context) error { return server.Serve(ctx, a.listener) }, nil
}

// machinesReach reports whether the listener's address can stand in for http.public_url.
// Only simulated machines share the agent's loopback.
func machinesReach(listener net.IP, apiKey string) bool {
	return listener.IsGlobalUnicast() || listener.IsLoopback() && strings.HasPrefix(apiKey, simulatorKeys)
}
