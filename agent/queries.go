package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go/micro"
	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/query"
)

const (
	// loadPatience is how long a query waits for the records of an agent that has just started or taken over.
	loadPatience = 3 * time.Second
	// openPlans may wait for MAAS at once.
	openPlans = 32
)

// view returns the records to answer from.
func (a *Agent) view(ctx context.Context) (query.View, error) {
	ctx, cancel := context.WithTimeout(ctx, loadPatience)
	defer cancel()
	for {
		if records := a.records.Load(); records != nil {
			return query.View{Store: records}, nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return query.View{}, unavailable("the agent has not loaded its records yet")
		}
	}
}

// serveQueries runs the NATS service until ctx ends.
func (a *Agent) serveQueries(ctx context.Context) error {
	// An agent with no records would only take queries away from those that have them.
	for _, err := a.view(ctx); err != nil; _, err = a.view(ctx) {
		if ctx.Err() != nil {
			return nil
		}
	}
	service, err := micro.AddService(a.nats, micro.Config{
		Name: "maas-agent", Version: "1.0.0", Description: "Queries of MAAS site " + string(a.config.Site),
		Metadata: map[string]string{"site": string(a.config.Site), "agent": a.name, "version": a.options.Version},
	})
	if err != nil {
		return err
	}
	records := backend{a}
	// Plans wait for MAAS, so each has a goroutine, and this loop ends them before the connection closes.
	plans := make(chan micro.Request, openPlans)
	for name, handler := range map[string]micro.HandlerFunc{
		"intents":     list(ctx, records.Intents),
		"machines":    list(ctx, records.Machines),
		"allocations": list(ctx, records.Allocations),
		"health":      func(r micro.Request) { respond(r, a.health(), nil) },
		"plan": func(r micro.Request) {
			select {
			case plans <- r:
			default:
				respond(r, nil, unavailable("too many plans are being worked out"))
			}
		},
	} {
		if err := service.AddEndpoint(name, handler, micro.WithEndpointSubject(a.config.Site.QuerySubject(name))); err != nil {
			return err
		}
	}
	close(a.serving)

	var working errgroup.Group
	working.SetLimit(openPlans)
	for {
		select {
		case r := <-plans:
			working.Go(func() error {
				plan, err := records.Plan(ctx, r.Headers().Get(api.CallerHeader), r.Data())
				respond(r, plan, err)
				return nil
			})
		case <-ctx.Done():
			_ = service.Stop() // It fails only on a connection that is down.
			return working.Wait()
		}
	}
}

func list[T any](ctx context.Context, find func(context.Context, api.Query) (api.Page[T], error)) micro.HandlerFunc {
	return func(r micro.Request) {
		var filters api.Query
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
		ctx, cancel := context.WithTimeout(ctx, 2*loadPatience)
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
	failure := asAPIError(err)
	body, _ := json.Marshal(struct {
		Error *api.Error `json:"error"`
	}{failure})
	status := "400"
	if failure.Code == api.CodeUnavailable {
		status = "503"
	}
	// The message may hold users' text, so it stays out of the headers.
	_ = r.Error(status, string(failure.Code), body)
}
