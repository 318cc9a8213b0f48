package web

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// ClaimWait is how long a poll for a claim is held, which is less than proxies allow an idle connection.
	ClaimWait = 25 * time.Second
	// OpenPolls is the most polls that an agent holds at once. Further ones are told to try again.
	OpenPolls = 10_000
)

// stockHook checks the form of a waiting service's token, and ends h's calls when serving ends.
func (s *Server) stockHook(serving context.Context, h func(w http.ResponseWriter, r *http.Request, token string, body []byte) error) handler {
	return func(w http.ResponseWriter, r *http.Request, _ string) error {
		token := bearer(r)
		if !api.ValidName(token) {
			return model.Errorf(api.CodeNotFound, "no machine in stock has this token")
		}
		body, err := readBody(w, r, maxHookSize)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(serving, cancel)()
		if err = h(w, r.WithContext(ctx), token, body); err == nil {
			return nil
		}
		// Every waiting machine meets a failover at once, and asks again. A warning for each would drown the log.
		if answer := refusalFor(err); answer.status == http.StatusServiceUnavailable {
			s.log.Debug("a waiting machine is to ask again", "error", withoutToken(err, r))
			answer.write(w, r)
			return nil
		}
		return err
	}
}

func (s *Server) claimHook(w http.ResponseWriter, r *http.Request, token string, _ []byte) error {
	defer s.polls.Add(-1)
	if s.polls.Add(1) > OpenPolls {
		return model.Errorf(api.CodeUnavailable, "the agent holds too many polls")
	}
	claim, err := s.backend.AwaitClaim(r.Context(), token)
	if err != nil {
		return err
	} else if claim == nil {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = w.Write(claimText(claim))
	return nil
}

// claimText has a line for each field, in base64, since a shell has no safe way to read JSON.
func claimText(claim *model.Claim) (text []byte) {
	var keys string
	for _, key := range claim.SSHKeys {
		keys += key + "\n"
	}
	for _, field := range [][2]string{{"id", claim.ID}, {"hostname", claim.Hostname}, {"ssh_keys", keys}, {"script", claim.Script}} {
		text = fmt.Appendf(text, "%s %s\n", field[0], base64.StdEncoding.EncodeToString([]byte(field[1])))
	}
	return text
}

func (s *Server) reportHook(w http.ResponseWriter, r *http.Request, token string, body []byte) error {
	const example = "send the form claim=ID, and at the end claim=ID&status=0"
	form, err := url.ParseQuery(string(body))
	report := model.ClaimReport{Claim: form.Get("claim")}
	if err != nil || report.Claim == "" {
		return invalid("claim", "the body is not a form that names a claim", example)
	}
	if form.Has("status") {
		status, err := strconv.ParseUint(form.Get("status"), 10, 8)
		if err != nil {
			return invalid("status", "status is not a number from 0 to 255", example)
		}
		report.Status = new(int(status))
	}
	if err := s.backend.ReportClaim(r.Context(), token, report); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, outcome{"ok"})
}
