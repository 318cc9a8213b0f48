package web

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/maas-agent/maas-agent/api"
)

func (s *Server) submit(w http.ResponseWriter, r *http.Request, caller string) error {
	// To ignore ?dry_run=1 or ?machine=x would do more than was meant.
	if r.URL.RawQuery != "" {
		return invalid("", "an intent takes no query string", "put everything in the body; POST /v1/plan says what an intent would do")
	}
	body, err := readBody(w, r, api.MaxRequestSize)
	if err != nil {
		return err
	}
	intent, created, err := s.backend.Submit(r.Context(), caller, body)
	if err != nil {
		return err
	}
	status := http.StatusOK
	switch {
	case intent.State == api.StateRejected && intent.Error != nil:
		// The record has an error field, so it also reads as an error answer.
		status = statusFor(intent.Error.Code)
	case created:
		status = http.StatusAccepted
	}
	w.Header().Set("Location", "/v1/intents/"+url.PathEscape(intent.ID))
	return writeJSON(w, status, intent)
}

func (s *Server) plan(w http.ResponseWriter, r *http.Request, caller string) error {
	body, err := readBody(w, r, api.MaxRequestSize)
	if err != nil {
		return err
	}
	plan, err := s.backend.Plan(r.Context(), caller, body)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, plan)
}

func list[T any](ask func(context.Context, api.Query) (api.Page[T], error)) handler {
	return func(w http.ResponseWriter, r *http.Request, _ string) error {
		query, err := parseQuery(r.URL.RawQuery)
		if err != nil {
			return err
		}
		page, err := ask(r.Context(), query)
		if err != nil {
			return err
		}
		if page.Items == nil {
			page.Items = []T{}
		}
		return writeJSON(w, http.StatusOK, page)
	}
}

func (s *Server) intent(w http.ResponseWriter, r *http.Request, _ string) error {
	id := r.PathValue("name")
	page, err := s.backend.Intents(r.Context(), api.Query{ID: id})
	if err != nil {
		return err
	}
	return writeOnly(w, "intent", id, page.Items)
}

func (s *Server) machine(w http.ResponseWriter, r *http.Request, _ string) error {
	name := r.PathValue("name")
	// A system id wins over another machine's hostname or serial that is spelt the same.
	page, err := s.backend.Machines(r.Context(), api.Query{SystemID: name})
	if err == nil && len(page.Items) == 0 {
		page, err = s.backend.Machines(r.Context(), api.Query{Name: name})
	}
	if err != nil {
		return err
	}
	if len(page.Items) == 0 && !page.Complete {
		return &api.Error{Code: api.CodeUnavailable, Message: "the agent is still learning the fleet, and has not seen that machine yet", Hint: "try again"}
	}
	return writeOnly(w, "machine", name, page.Items)
}

func (s *Server) history(w http.ResponseWriter, r *http.Request, caller string) error {
	return list(func(ctx context.Context, query api.Query) (api.Page[api.HistoryEntry], error) {
		if query.Name != "" {
			return api.Page[api.HistoryEntry]{}, invalid("name", "the path names the machine", "leave name out")
		}
		query.Name = r.PathValue("name")
		return s.backend.History(ctx, query)
	})(w, r, caller)
}

func (s *Server) usage(w http.ResponseWriter, r *http.Request, _ string) error {
	var query api.UsageQuery
	if _, err := readParameters(r.URL.RawQuery, map[string]*string{"since": (*string)(&query.Since), "label": &query.Label, "caller": &query.Caller}); err != nil {
		return err
	}
	usage, err := s.backend.Usage(r.Context(), query)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, usage)
}

func (s *Server) allocation(w http.ResponseWriter, r *http.Request, _ string) error {
	name := r.PathValue("name")
	page, err := s.backend.Allocations(r.Context(), api.Query{Name: name})
	if err == nil && len(page.Items) == 0 {
		page, err = s.backend.Allocations(r.Context(), api.Query{Name: name, State: "released"})
	}
	if err != nil {
		return err
	}
	return writeOnly(w, "allocation", name, page.Items)
}

func writeOnly[T any](w http.ResponseWriter, noun, name string, found []T) error {
	switch len(found) {
	case 0:
		return &api.Error{Code: api.CodeNotFound, Message: fmt.Sprintf("there is no %s %.80q", noun, name)}
	case 1:
		return writeJSON(w, http.StatusOK, found[0])
	}
	return &api.Error{
		Code:    api.CodeAmbiguous,
		Message: fmt.Sprintf("%.80q fits more than one %s", name, noun),
		Hint:    "list them with /v1/" + noun + "s?name=",
	}
}
