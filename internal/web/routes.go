package web

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"github.com/maas-agent/maas-agent/api"
)

// contentPolicy lets the dashboard load only its own files, and never turn text into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// handler answers a request, or returns the error to answer with.
type handler func(w http.ResponseWriter, r *http.Request, caller string) error

// authenticator lets a request in as a caller, or refuses it.
type authenticator func(r *http.Request) (caller string, err error)

// Handler is what Serve serves. Event streams and polls close when serving ends.
func (s *Server) Handler(serving context.Context) http.Handler {
	mux := http.NewServeMux()
	methods := map[string][]string{}
	add := func(method, path string, h http.Handler) {
		mux.Handle(method+" "+path, h)
		methods[path] = append(methods[path], method)
	}
	get := func(path string, admit authenticator, h handler) {
		add(http.MethodGet, path, gzhttp.GzipHandler(s.handle(admit, bounded(h))))
	}
	post := func(path string, admit authenticator, h handler) {
		add(http.MethodPost, path, s.handle(admit, bounded(h)))
	}
	reader, writer, hook := s.keys.reader, s.keys.writer, s.keys.hook

	post("/v1/intents", writer, s.submit)
	post("/v1/plan", reader, s.plan)
	get("/v1/intents", reader, list(s.backend.Intents))
	get("/v1/intents/{name}", reader, s.intent)
	get("/v1/machines", reader, list(s.backend.Machines))
	get("/v1/machines/{name}", reader, s.machine)
	get("/v1/machines/{name}/history", reader, s.history)
	get("/v1/erasures", reader, list(s.backend.Erasures))
	get("/v1/allocations", reader, list(s.backend.Allocations))
	get("/v1/allocations/{name}", reader, s.allocation)
	get("/v1/usage", reader, s.usage)
	get("/v1/whoami", reader, s.whoami)
	get("/v1/inventory/ansible", reader, s.ansibleInventory)
	get("/v1/inventory/prometheus", reader, s.prometheusInventory)
	get("/v1/health", reader, s.health)
	add(http.MethodGet, "/v1/events", s.handle(reader, s.events(serving)))

	// The machine hook's proof may be a signature of its body, phone-home's is its path, and only the leader knows stock's tokens.
	post("/hooks/machine", anyone, s.machineHook)
	post("/hooks/phone-home/{token}", anyone, s.phoneHome)
	post("/hooks/stock/claim", anyone, s.stockHook(serving, s.claimHook))
	post("/hooks/stock/report", anyone, s.stockHook(serving, s.reportHook))
	post("/hooks/alertmanager", hook, s.alertmanagerHook)
	post("/hooks/power/on", hook, s.power("on"))
	post("/hooks/power/off", hook, s.power("off"))
	get("/hooks/power/query", hook, s.power("query"))

	get("/healthz", anyone, live)
	get("/readyz", anyone, s.ready)
	if s.metrics != nil {
		add(http.MethodGet, "/metrics", s.handle(reader, func(w http.ResponseWriter, r *http.Request, _ string) error {
			s.metrics.ServeHTTP(w, r)
			return nil
		}))
	}
	// The dashboard's files hold no data, and must load before they can ask for a token.
	get("/{$}", anyone, dashboard)
	get("/ui/{file}", anyone, dashboard)

	for path, allowed := range methods {
		mux.Handle(path, s.handle(anyone, wrongMethod(allowed)))
	}
	mux.Handle("/", s.handle(anyone, noRoute))
	return mux
}

// handle applies what all routes share: headers, authentication, errors and the log.
func (s *Server) handle(admit authenticator, h handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Cache-Control", "no-store")
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-Content-Type-Options", "nosniff")

		// The pattern is logged and never the path, which may hold a phone-home token.
		log := s.log.With("route", r.Pattern, "remote", r.RemoteAddr)
		defer func() {
			if cause := recover(); cause != nil {
				log.Error("HTTP handler panicked", "cause", cause, "stack", string(debug.Stack()))
				panic(http.ErrAbortHandler)
			}
		}()
		started := time.Now()
		caller, err := admit(r)
		if err == nil {
			err = h(w, r, caller)
		}
		if err == nil {
			log.Debug("HTTP request answered", "caller", caller, "took", time.Since(started))
			return
		}
		answer := refusalFor(err)
		if answer.status >= http.StatusInternalServerError && !errors.Is(r.Context().Err(), context.Canceled) {
			log.Warn("HTTP request failed", "status", answer.status, "error", withoutToken(err, r))
		} else {
			log.Debug("HTTP request refused", "status", answer.status, "code", answer.reason.Code)
		}
		answer.write(w, r)
	})
}

func withoutToken(err error, r *http.Request) string {
	if token := cmp.Or(r.PathValue("token"), bearer(r)); token != "" {
		return strings.ReplaceAll(err.Error(), token, "TOKEN")
	}
	return err.Error()
}

// bounded ends a handler's calls to the backend in time to answer.
func bounded(h handler) handler {
	return func(w http.ResponseWriter, r *http.Request, caller string) error {
		ctx, cancel := context.WithTimeout(r.Context(), backendTimeout)
		defer cancel()
		return h(w, r.WithContext(ctx), caller)
	}
}

func wrongMethod(allowed []string) handler {
	allow := strings.Join(slices.Sorted(slices.Values(allowed)), ", ")
	return func(w http.ResponseWriter, _ *http.Request, _ string) error {
		w.Header().Set("Allow", allow)
		return refuse(http.StatusMethodNotAllowed, api.CodeInvalid, "this route does not take that method", "it takes "+allow)
	}
}

func noRoute(_ http.ResponseWriter, r *http.Request, _ string) error {
	if strings.Contains(r.URL.Path, "/hooks/power") {
		// MAAS would take a 404 for a power action that worked.
		return refuse(http.StatusBadRequest, api.CodeInvalid, "no such power hook",
			"use /hooks/power/on, /hooks/power/off and /hooks/power/query, with no slash at the end")
	}
	return refuse(http.StatusNotFound, api.CodeNotFound, "no such route",
		"the API has /v1/intents, /v1/machines, /v1/allocations, /v1/erasures, /v1/plan, /v1/events and /v1/health")
}
