package simulator

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/internal/cloudinit"
)

func TestWaitingService(t *testing.T) {
	const alive = "claim=c1"
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for name, test := range map[string]struct {
		script  string
		disturb func(*MAAS, Snapshot)
		reports []string
	}{
		"quick":  {"#!/bin/sh", nil, []string{alive, alive + "&status=0"}},
		"slow":   {"sleep 25; exit 3", nil, []string{alive, alive, alive, alive + "&status=3"}},
		"reboot": {"sleep 25", func(m *MAAS, mc Snapshot) { _ = m.Boot(mc.MACs[0]) }, []string{alive, alive, alive + "&status=255"}},
		"silent": {"sleep 25", func(m *MAAS, mc Snapshot) { _ = m.Fault(mc.SystemID, "service") }, []string{alive}},
	} {
		t.Run(name, func(t *testing.T) {
			var mu sync.Mutex
			var reports []string
			answers := []int{http.StatusServiceUnavailable, http.StatusNoContent, http.StatusOK}
			client := clientOf(func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				if body, _ := io.ReadAll(r.Body); r.URL.Path == "/hooks/stock/report" {
					reports = append(reports, string(body))
				} else if len(answers) == 0 || r.Header.Get("Authorization") != "Bearer t0ken" {
					t.Errorf("a call to %s with %v", r.URL, r.Header)
				} else {
					w.WriteHeader(answers[0])
					answers = answers[1:]
					fmt.Fprintf(w, "id %s\nhostname %s\nssh_keys %s\nscript %s\n", encode("c1"), encode("web"), encode("a\nb\n"), encode(test.script))
				}
			})
			userData, err := cloudinit.Join(nil, cloudinit.Additions{Service: &cloudinit.Service{URL: "http://agent.test/", Token: "t0ken"}})
			must(t, err)
			simulate(t, Options{Client: client}, func(t *testing.T, m *MAAS) {
				id := deployed(t, m, "user_data="+url.QueryEscape(encode(string(userData))))
				if mc := statusAfter(t, m, cloudInitTime+5*time.Second, id, "deployed"); test.disturb != nil {
					test.disturb(m, mc)
				}
				must(t, m.Boot(statusAfter(t, m, time.Hour, id, "deployed").MACs[0]))
				mc := statusAfter(t, m, time.Hour, id, "deployed")
				mu.Lock()
				defer mu.Unlock()
				diff := cmp.Diff(test.reports, reports) + cmp.Diff(Claimed{"web", []string{"a", "b"}, test.script}, mc.Claimed)
				if diff != "" || mc.ScriptRuns != 1 {
					t.Errorf("the script ran %d times\n%s", mc.ScriptRuns, diff)
				}
			})
		})
	}
}
