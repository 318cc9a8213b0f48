package agent

import (
	"bytes"
	"context"

	"github.com/nats-io/nats.go/micro"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// waitingQueries of each kind may wait, in waitingBytes. NATS drops further ones, whose askers would have given up.
	waitingQueries = 10_000
	waitingBytes   = 16 << 20
)

// serveQueries runs the NATS service until ctx ends.
func (a *Agent) serveQueries(ctx context.Context) error {
	// An agent with no records would only take queries away from those that have them. With
	// the embedded server there are no others, and an early query had better wait than find nobody.
	if a.server == nil && !a.awaitRecords(ctx) {
		return nil
	}
	service, err := micro.AddService(a.nats, micro.Config{
		Name: "maas-agent", Version: "1.0.0", Description: "Queries of MAAS site " + string(a.config.Site),
		Metadata: map[string]string{"site": string(a.config.Site), "agent": a.name, "version": a.options.Version},
	})
	if err != nil {
		return err
	}
	records, plans := backend{a}, newWorkers(ctx, a.nats, planTimeout, openCalls)
	defer plans.close()
	defer func() { _ = service.Stop() }() // It fails only on a connection that is down.
	for name, handler := range map[string]micro.HandlerFunc{
		"intents":     list(ctx, records.Intents),
		"machines":    list(ctx, records.Machines),
		"allocations": list(ctx, records.Allocations),
		"history":     list(ctx, records.History),
		"erasures":    list(ctx, records.Erasures),
		"usage":       list(ctx, records.Usage),
		"health":      func(r micro.Request) { respond(r, a.health(), nil) },
		"plan": func(r micro.Request) {
			plans.answer(r.Reply(), func(ctx context.Context) (any, error) {
				return records.Plan(ctx, r.Headers().Get(api.CallerHeader), r.Data())
			})
		},
	} {
		subject := micro.WithEndpointSubject(a.config.Site.QuerySubject(name))
		if err := service.AddEndpoint(name, handler, subject, micro.WithEndpointPendingLimits(waitingQueries, waitingBytes)); err != nil {
			return err
		}
	}
	// Whoever sees the agent ready must find it listening. After an outage the library subscribes again by itself.
	_ = a.nats.FlushTimeout(loadTimeout)
	if a.awaitRecords(ctx) {
		close(a.serving)
	}
	<-ctx.Done()
	return nil
}

func list[Q, A any](ctx context.Context, find func(context.Context, Q) (A, error)) micro.HandlerFunc {
	return func(r micro.Request) {
		var filters Q
		if len(bytes.TrimSpace(r.Data())) > 0 {
			read, err := document.ReadJSON("query", r.Data())
			if err == nil {
				err = read.Decode(&filters)
			}
			if err != nil {
				respond(r, nil, model.Errorf(api.CodeInvalid, "%v", err))
				return
			}
		}
		ctx, cancel := context.WithTimeout(ctx, 2*loadTimeout)
		defer cancel()
		page, err := find(ctx, filters)
		respond(r, page, err)
	}
}

// respond drops a reply that cannot be sent: the asker's own time-out covers that.
func respond(r micro.Request, value any, err error) {
	if err == nil {
		if err = r.RespondJSON(value); err == nil {
			return
		}
	}
	_ = r.Error(refuse(err))
}
