package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
)

func TestSubmit(t *testing.T) {
	r := newRig(t)
	submit := func(body string, status int, texts ...string) http.Header {
		t.Helper()
		answer := r.do("POST /v1/intents", operatorToken, body)
		r.want(answer, status, texts...)
		return answer.Header()
	}
	location := submit(`{"id": "web-1", "state": "queued"}`, 202, `"id":"web-1"`).Get("Location")
	r.want(r.do("GET "+location, operatorToken, ""), 200, `"state":"queued"`)
	submit(`{"id": "web-1", "state": "queued"}`, 200)
	submit(`{"id": "web-2", "state": "rejected", "error": {"code": "quota", "message": "full"}}`, 429, `"id":"web-2"`)
	submit(`{`, 400, "not JSON")
	r.want(r.do("POST /v1/intents?dry_run=1", operatorToken, `{"id": "web-3"}`), 400, "/v1/plan")
	submit(`{"id": "big"}`+strings.Repeat(" ", api.MaxRequestSize-13), 202)
	submit(strings.Repeat(" ", api.MaxRequestSize+1), 413, "512 KiB")

	for status, err := range map[int]error{
		409: fmt.Errorf("web-1: %w", api.ErrConflict),
		403: &api.Error{Code: api.CodeForbidden, Message: "no"},
		504: context.DeadlineExceeded,
		503: errors.New("nats://internal.example.test is down"),
	} {
		r.agent.err = err
		answer := r.do("POST /v1/intents", operatorToken, "{}")
		if r.want(answer, status); strings.Contains(answer.Body.String(), "internal") {
			t.Errorf("an unknown error was shown: %s", answer.Body)
		}
	}
}

func TestEveryQueryFieldIsAParameter(t *testing.T) {
	r := newRig(t)
	r.want(r.do("GET /v1/machines?id=i&kind=deploy&state=s&caller=c&labels=a=b=c&labels=d%3D&allocation=al&system_id=si&name=n"+
		"&mac=m&serial=se&bmc_mac=bm&power_address=pa&by=b&since=2026-03-02T09:00:00+01:00"+
		"&hostname=h&status=st&pool=p+q&zone=z&tags=a,b&tags=c&attention=true&limit=1000&next=x", operatorToken, ""), 200, `"items":[]`)
	want := api.Query{
		ID: "i", Kind: "deploy", State: "s", Caller: "c", Labels: map[string]string{"a": "b=c", "d": ""}, Allocation: "al", SystemID: "si",
		Name: "n", Hostname: "h", Status: "st", Pool: "p q", Zone: "z", Tags: []string{"a", "b", "c"}, Attention: true, Limit: 1000, Next: "x",
		MAC: "m", Serial: "se", BMCMAC: "bm", PowerAddress: "pa", By: "b", Since: "2026-03-02T09:00:00+01:00",
	}
	if diff := cmp.Diff(want, r.agent.query); diff != "" {
		t.Error(diff)
	}
	for field, value := range reflect.ValueOf(want).Fields() {
		if value.IsZero() {
			t.Errorf("api.Query.%s has no parameter", field.Name)
		}
	}
}

func TestBadRequestsSayWhy(t *testing.T) {
	r := newRig(t)
	for query, text := range map[string]string{
		"stauts=ready": "stauts", "status=": "no value", "pool=a&pool=b": "more than once", "limit=0": "1 to 1000",
		"limit=1001": "1 to 1000", "attention=maybe": "true or false", "labels=role": "NAME=VALUE", "pool=%zz": "malformed",
	} {
		r.want(r.do("GET /v1/machines?"+query, operatorToken, ""), 400, text)
	}
	r.want(r.do("GET /v1/events?after=-1", operatorToken, ""), 400, "sequence number")
	r.want(r.do("GET /v1/events?since=1", operatorToken, ""), 400, "since")
	r.want(r.do("DELETE /v1/intents", operatorToken, ""), 405, "GET, POST")
	r.want(r.do("GET /v2", "", ""), 404)
	r.want(r.do("GET /ui/..%2fserver.go", "", ""), 404)
}

func TestOneRecord(t *testing.T) {
	r := newRig(t)
	r.agent.publish("discovered", api.Machine{SystemID: "aaa", Hostname: "twin"})
	r.agent.publish("discovered", api.Machine{SystemID: "bbb", Hostname: "twin"})
	r.agent.publish("discovered", api.Machine{SystemID: "ccc", Hostname: "aaa"})
	r.agent.publish("discovered", api.Machine{SystemID: "ddd", Hostname: "web-01"})
	r.agent.publish("released", api.Allocation{Name: "old", State: "released"})
	r.want(r.do("GET /v1/machines/aaa", callerToken, ""), 200, `"system_id":"aaa"`)
	r.want(r.do("GET /v1/machines/web-01", callerToken, ""), 200, `"system_id":"ddd"`)
	r.want(r.do("GET /v1/machines/twin", callerToken, ""), 409, "ambiguous")
	r.want(r.do("GET /v1/allocations/old", callerToken, ""), 200, "released")
	r.agent.health.Complete = false
	r.want(r.do("GET /v1/machines/zzz", callerToken, ""), 503, "still learning")
}

func TestProbesFollowHealthAndTellNothingElse(t *testing.T) {
	r := newRig(t)
	r.agent.health = api.Health{Message: "cannot reach nats.example.test"}
	r.want(r.do("GET /healthz", "", ""), 200)
	if answer := r.do("GET /readyz", "", ""); answer.Code != 503 || strings.Contains(answer.Body.String(), "nats") {
		t.Errorf("/readyz = %d %s", answer.Code, answer.Body)
	}
	r.want(r.do("GET /v1/health", operatorToken, ""), 200, "nats.example.test")
}

func TestDashboardFilesAreTypedAndFenced(t *testing.T) {
	r := newRig(t)
	files, _ := dashboardFiles.ReadDir("ui")
	for _, file := range files {
		answer := r.do("GET /ui/"+file.Name(), "", "")
		r.want(answer, 200)
		if header := answer.Header(); header.Get("Content-Type") == "" || !strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s has the headers %v", file.Name(), header)
		}
	}
}
