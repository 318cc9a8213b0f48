package fleet_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const never = "@every 1000h"

// logOnly has the agent learn of changes from the event log alone.
var logOnly = config.Poll{Events: api.Duration(time.Second), Waiting: never, Census: never, Resync: never}

// run starts a test once the fleet is known, and gives it the machines' ids.
func run(t *testing.T, options simulator.Options, poll config.Poll, test func(w *sitetest.World, ids []string)) {
	t.Helper()
	sitetest.Run(t, options, func(w *sitetest.World) {
		w.Config.Poll = poll
		awaitComplete(w)
		var ids []string
		for _, machine := range w.MAAS.Machines() {
			ids = append(ids, machine.SystemID)
		}
		test(w, ids)
	})
}

func awaitComplete(w *sitetest.World) {
	w.T.Helper()
	w.Eventually("the fleet is known", func() bool { return w.View().Complete() })
}

// act has another user make a call on a machine.
func act(w *sitetest.World, id, op string, form ...string) {
	w.T.Helper()
	if op == "allocate" {
		w.Outsider(simulator.OtherKey, http.MethodPost, "machines/?op=allocate", "system_id", id)
		return
	}
	w.Outsider(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op="+op, form...)
}

func statusesTold(w *sitetest.World, id string) (statuses []string) {
	for _, event := range w.Events("machine.status", id) {
		statuses = append(statuses, sitetest.Data[api.Machine](event).Status)
	}
	return statuses
}

func wantStatus(w *sitetest.World, id, status string) {
	w.T.Helper()
	if told := statusesTold(w, id); w.Known(id).Status != status || len(told) == 0 || told[len(told)-1] != status {
		w.T.Fatalf("%s is shown as %s after the events %v, want %s", id, w.Known(id).Status, told, status)
	}
}

func wantEvents(w *sitetest.World, kind, id string, want int) {
	w.T.Helper()
	if got := len(w.Events(kind, id)); got != want {
		w.T.Fatalf("%d %s events, want %d", got, kind, want)
	}
}

// requestsDuring returns the requests that MAAS answers during work, less the polls of the event log.
func requestsDuring(w *sitetest.World, work func()) []simulator.Request {
	before := len(w.MAAS.Requests())
	work()
	return slices.DeleteFunc(w.MAAS.Requests()[before:], func(r simulator.Request) bool { return strings.HasSuffix(r.Path, "/events/") })
}

func isPoll(r *http.Request) bool {
	return strings.HasSuffix(r.URL.Path, "/events/") && r.URL.Query().Has("after")
}

func isCensus(r *http.Request) bool {
	return r.URL.Query().Get("op") == "power_parameters" && !r.URL.Query().Has("id")
}

func reply(status int, body string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}
}

// answer stands in for MAAS on the requests that it picks.
func answer(w *sitetest.World, picks func(*http.Request) bool, status int, body string) {
	w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
		if picks(r) {
			return reply(status, body), nil
		}
		return next(), nil
	})
}
