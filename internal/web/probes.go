package web

import "net/http"

// probe is all that is told without a token. Health's message may name hosts.
type probe struct {
	Status string `json:"status"`
}

// live depends on neither NATS nor MAAS, since restarting the agent would mend neither.
func live(w http.ResponseWriter, _ *http.Request, _ string) error {
	return writeJSON(w, http.StatusOK, probe{"ok"})
}

func (s *Server) ready(w http.ResponseWriter, _ *http.Request, _ string) error {
	if !s.backend.Health().Ready {
		return writeJSON(w, http.StatusServiceUnavailable, probe{"not ready"})
	}
	return writeJSON(w, http.StatusOK, probe{"ready"})
}

func (s *Server) health(w http.ResponseWriter, _ *http.Request, _ string) error {
	return writeJSON(w, http.StatusOK, s.backend.Health())
}
