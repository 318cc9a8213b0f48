package web

import (
	"net/http"
	"time"
)

// outcome is all that probes and hooks tell. Health's message may name hosts, so it needs a token.
type outcome struct {
	Status string `json:"status"`
}

// live depends on neither NATS nor MAAS, since restarting the agent would mend neither.
func live(w http.ResponseWriter, _ *http.Request, _ string) error {
	return writeJSON(w, http.StatusOK, outcome{"ok"})
}

func (s *Server) ready(w http.ResponseWriter, _ *http.Request, _ string) error {
	health := s.backend.Health()
	if !health.Ready {
		return writeJSON(w, http.StatusServiceUnavailable, outcome{"not ready"})
	}
	// It stays ready behind a slow MAAS, or a load balancer would hide the page that says so.
	answer := struct {
		outcome
		MAASSlow bool      `json:"maas_slow,omitempty"`
		LastPoll time.Time `json:"last_poll,omitzero"`
	}{outcome: outcome{"ready"}}
	if health.MAASSlow {
		answer.MAASSlow, answer.LastPoll = true, health.LastPoll
	}
	return writeJSON(w, http.StatusOK, answer)
}

func (s *Server) health(w http.ResponseWriter, _ *http.Request, _ string) error {
	return writeJSON(w, http.StatusOK, s.backend.Health())
}
