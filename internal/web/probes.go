package web

import "net/http"

// outcome is all that probes and hooks tell. Health's message may name hosts, so it needs a token.
type outcome struct {
	Status string `json:"status"`
}

// live depends on neither NATS nor MAAS, since restarting the agent would mend neither.
func live(w http.ResponseWriter, _ *http.Request, _ string) error {
	return writeJSON(w, http.StatusOK, outcome{"ok"})
}

func (s *Server) ready(w http.ResponseWriter, _ *http.Request, _ string) error {
	if !s.backend.Health().Ready {
		return writeJSON(w, http.StatusServiceUnavailable, outcome{"not ready"})
	}
	return writeJSON(w, http.StatusOK, outcome{"ready"})
}

func (s *Server) health(w http.ResponseWriter, _ *http.Request, _ string) error {
	return writeJSON(w, http.StatusOK, s.backend.Health())
}
