package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestHealthFailsBehindASlowMAAS(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"status": "ready", "maas_slow": true, "last_poll": %q}`, time.Now().Add(-time.Hour).Format(time.RFC3339))
	}))
	defer server.Close()
	invoke(t.Context(), "", "health", "--http-listen", server.Listener.Addr().String()).expect(t, exitFailed, "MAAS is slow or silent", "is 1h")
}
