package agent

import (
	"errors"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/bus"
)

// connect starts the embedded server if need be. An external one may be down.
func (a *Agent) connect() (err error) {
	options := a.connectionReports()
	if a.config.NATS.URL != "" {
		a.nats, err = bus.Connect(a.config, a.name, append(options, nats.RetryOnFailedConnect(true))...)
	} else if a.server, err = bus.StartServer(a.config, bus.ServerOptions{Open: a.options.Open, Logger: a.log}); err == nil {
		a.nats, err = a.server.Connect(a.name, options...)
	}
	if err != nil {
		return err
	}
	if a.bus, err = bus.Open(a.nats, a.config); err != nil {
		return err
	}
	a.client, err = api.NewClient(a.nats, api.ClientOptions{Site: a.config.Site, Domain: a.config.NATS.Domain})
	return err
}

// connectionReports pass what the NATS library learns in the background to the log and the health.
func (a *Agent) connectionReports() []nats.Option {
	cfg := a.config
	up := func(*nats.Conn) { a.faults.connection.set(nil) }
	down := func(_ *nats.Conn, err error) {
		if err != nil {
			a.faults.connection.set(bus.ExplainConnect(cfg, err))
		}
	}
	var last atomic.Value
	return []nats.Option{
		nats.ConnectHandler(up), nats.ReconnectHandler(up), nats.DisconnectErrHandler(down), nats.ReconnectErrHandler(down),
		nats.ErrorHandler(func(nc *nats.Conn, subscription *nats.Subscription, err error) {
			subject := ""
			if subscription != nil {
				subject = subscription.Subject
			}
			if errors.Is(err, nats.ErrAuthorization) {
				down(nc, err)
			} else if news := subject + err.Error(); last.Swap(news) != news {
				a.log.Warn("NATS refused or dropped a message", "subject", subject, "error", err)
			}
		}),
	}
}
