package sitetest

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/web"
)

var errNoAgent = errors.New("no agent answers")

// stockHooks takes the calls of machines' waiting services, at whatever address, through the real hooks to the running agent.
type stockHooks struct {
	web.Backend
	w       *World
	handler http.Handler
	// others makes every other call-out, or is nil.
	others *http.Client
}

// client is for the simulator's call-outs.
func (w *World) client(others *http.Client) *http.Client {
	hooks := &stockHooks{w: w, others: others}
	server, err := web.New(web.Options{Backend: hooks})
	if err != nil {
		w.T.Fatal(err)
	}
	hooks.handler = server.Handler(context.Background())
	return &http.Client{Transport: hooks}
}

func (h *stockHooks) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Path, "/hooks/stock/") {
		answer := httptest.NewRecorder()
		h.handler.ServeHTTP(answer, r)
		return answer.Result(), nil
	} else if h.others == nil {
		return nil, errNoAgent
	}
	return h.others.Do(r)
}

// running is the agent that can answer now, or nil.
func (h *stockHooks) running() *process {
	h.w.mu.Lock()
	agent := h.w.agent
	h.w.mu.Unlock()
	if agent == nil {
		return nil
	}
	if <-agent.loaded; agent.site == nil || agent.ctx.Err() != nil {
		return nil
	}
	return agent
}

func (h *stockHooks) AwaitClaim(ctx context.Context, token string) (*model.Claim, error) {
	agent := h.running()
	if agent == nil {
		return nil, errNoAgent
	}
	poll, cancel := context.WithTimeout(agent.ctx, web.ClaimWait)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	claim, err := agent.site.Stock.AwaitClaim(poll, token)
	if agent.ctx.Err() != nil {
		return nil, errNoAgent
	}
	return claim, err
}

func (h *stockHooks) ReportClaim(_ context.Context, token string, report model.ClaimReport) error {
	agent := h.running()
	if agent == nil {
		return errNoAgent
	}
	err := agent.site.Stock.Report(agent.ctx, token, report)
	if agent.ctx.Err() != nil {
		return errNoAgent
	}
	return err
}
