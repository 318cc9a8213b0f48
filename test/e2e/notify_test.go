//go:build unix

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/maas-agent/maas-agent/api"
)

const (
	webhookSecret = "whsec_c2lnbmluZy1rZXktZm9yLXRoZS10ZXN0cy1vbmx5ISE="
	secretPath    = "/hooks/s3cret-path"
)

// receiver takes signed CloudEvents while it is up.
type receiver struct {
	url  string
	down atomic.Bool
	// got has a line for each event, with its type and subject.
	got transcript
}

func newReceiver(t *testing.T) *receiver {
	verifier, err := webhooks.NewWebhook(webhookSecret)
	must(t, err)
	r := &receiver{}
	r.url = serve(t, func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		var event api.Event
		switch {
		case err != nil, r.down.Load():
			http.Error(w, "cannot serve "+request.URL.Path, http.StatusServiceUnavailable)
		case verifier.Verify(body, request.Header) != nil, json.Unmarshal(body, &event) != nil, event.ID != request.Header.Get("Webhook-Id"),
			request.Header.Get("Content-Type") != "application/cloudevents+json", request.URL.Path != secretPath, strings.Contains(string(body), "s3cret"):
			t.Errorf("got %s %v %s", request.URL, request.Header, body)
		default:
			_, _ = io.WriteString(&r.got, event.Type+":"+event.Subject+"\n")
		}
	}) + secretPath
	return r
}

func (r *receiver) settings(name string) []string {
	prefix := "MAAS_AGENT_NOTIFY__" + name
	return []string{prefix + "__URL=" + r.url, prefix + "__SECRET=" + webhookSecret, prefix + "__EVENTS=intent.succeeded"}
}

// has waits for the last of the intents, and wants them all in order. One may come again.
func (r *receiver) has(t *testing.T, ids ...string) {
	t.Helper()
	eventually(t, "the event of "+ids[len(ids)-1], func() bool { return strings.Contains(r.got.String(), ":"+ids[len(ids)-1]+"\n") })
	var got []string
	for id := range strings.FieldsSeq(strings.ReplaceAll(r.got.String(), "maas.intent.succeeded:", "")) {
		if !slices.Contains(got, id) {
			got = append(got, id)
		}
	}
	same(t, got, ids)
}

func TestNotificationsOutlastARestartAndADeadReceiver(t *testing.T) {
	t.Parallel()
	steady, flaky, added := newReceiver(t), newReceiver(t), newReceiver(t)
	flaky.down.Store(true)
	var slack transcript
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	s, a := startSite(t, 4, slices.Concat(steady.settings("STEADY"), flaky.settings("FLAKY"), []string{
		"MAAS_AGENT_NOTIFY__SILENT__URL=" + serve(t, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}),
		"MAAS_AGENT_NOTIFY__MOVED__URL=" + serve(t, http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect).ServeHTTP) + secretPath,
		"MAAS_AGENT_NOTIFY__CLOSED__URL=http://" + freeAddress(t) + secretPath,
		"MAAS_AGENT_NOTIFY__CHAT__URL=" + serve(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&slack, r.Body) }),
		"MAAS_AGENT_NOTIFY__CHAT__FORMAT=slack",
	})...)

	s.do(decode[api.Request](t, `{"id": "one", "kind": "deploy", "match": {}, "user_data": "#!/bin/sh\necho s3cret"}`))
	s.do(allocate("two", 1))
	a.post("/v1/intents", callerToken, `{"id": "picky", "kind": "allocate", "match": {"min_cpu_count": 999}}`).is(202)
	steady.has(t, "one", "two")
	eventually(t, "a Slack message", func() bool {
		return strings.Contains(slack.String(), "Intent picky (allocate by ci) failed: no_capacity")
	})
	for name, why := range map[string]string{"flaky": "503", "moved": "307", "closed": "refused"} {
		a.says("cannot notify "+name, why)
		a.awaitShown("/metrics", `maas_agent_receiver_failing{receiver="`+name+`",site="default"} 1`)
	}
	a.get("/metrics").is(200, `maas_agent_receiver_failing{receiver="steady",site="default"} 0`)
	a.get("/readyz").is(200)

	a.kill()
	next := s.startAgent(added.settings("ADDED")...).awaitReady()
	s.connect()
	s.do(allocate("three", 1))
	next.says("cannot notify flaky")
	flaky.down.Store(false)
	flaky.has(t, "one", "two", "three")
	steady.has(t, "one", "two", "three")
	added.has(t, "three")
	next.says("can notify flaky again")
	next.stop()
	a.neverSaid("s3cret", webhookSecret)
	next.neverSaid("s3cret", webhookSecret)
}

func TestAStandbyPostsWhatTheLeaderCouldNot(t *testing.T) {
	t.Parallel()
	r := newReceiver(t)
	r.down.Store(true)
	m := startTeam(t, "default", 2, 2, append(startCluster(t).settings(), r.settings("CMDB")...))
	m.do(allocate("one", 1))
	leader := m.withoutLeader()
	leader.says("cannot notify cmdb")
	leader.kill()
	r.down.Store(false)
	m.do(allocate("two", 1))
	r.has(t, "one", "two")
}
