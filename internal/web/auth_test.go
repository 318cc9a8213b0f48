package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestWhichTokenOpensWhichRoute(t *testing.T) {
	tokens := []string{"", "wrong-s3cret", operatorToken, callerToken, hookToken}
	open, api, hooks := [5]int{200, 200, 200, 200, 200}, [5]int{401, 401, 200, 200, 403}, [5]int{401, 401, 200, 403, 200}
	for line, statuses := range map[string][5]int{
		"GET /":                        open,
		"GET /ui/main.js":              open,
		"GET /healthz":                 open,
		"GET /readyz":                  open,
		"POST /hooks/phone-home/token": open,
		"GET /v1/intents":              api,
		"GET /v1/machines":             api,
		"GET /v1/allocations":          api,
		"GET /v1/health":               api,
		"GET /metrics":                 api,
		"POST /v1/plan":                api,
		"POST /v1/intents":             {401, 401, 202, 200, 403},
		"GET /v1/intents/x":            {401, 401, 404, 404, 403},
		"GET /v1/machines/x":           {401, 401, 404, 404, 403},
		"GET /v1/allocations/x":        {401, 401, 404, 404, 403},
		"GET /v1/events?after=9":       {401, 401, 410, 410, 403},
		"POST /hooks/machine":          {401, 401, 202, 403, 202},
		"POST /hooks/alertmanager":     {401, 401, 400, 403, 400},
		"POST /hooks/power/on":         hooks,
		"POST /hooks/power/off":        hooks,
		"GET /hooks/power/query":       hooks,
	} {
		t.Run(line, func(t *testing.T) {
			r := newRig(t)
			for i, token := range tokens {
				r.want(r.do(line, token, `{"hostname": "a"}`, "System_Id", "abc123"), statuses[i])
				if calls := r.agent.takeCalls(); statuses[i] >= 400 && calls != nil {
					t.Errorf("a refused request made the calls %q", calls)
				}
			}
		})
	}
}

func TestTokenNamesTheCaller(t *testing.T) {
	r := newRig(t)
	r.do("POST /v1/intents", callerToken, `{"id": "a"}`)
	r.do("POST /v1/intents", operatorToken, `{"id": "b"}`)
	r.do("POST /v1/plan", "", `{}`, "Authorization", "bearer  "+callerToken)
	r.wantCalls(`submit as "ci"`, `submit as ""`, `plan as "ci"`)
}

func TestOnlyLoopbackReadsWithoutAToken(t *testing.T) {
	for _, test := range []struct {
		line, peer, host, header string
		status                   int
	}{
		{"GET /v1/machines", "127.0.0.1:9", "127.0.0.1:8480", "", 200},
		{"GET /v1/machines", "[::1]:9", "[::1]:8480", "", 200},
		{"GET /metrics", "[::ffff:127.0.0.1]:9", "LocalHost", "", 200},
		{"POST /v1/plan", "127.0.0.1:9", "localhost", "", 200},
		{"GET /v1/machines", "192.0.2.1:9", "localhost", "", 401},
		{"GET /v1/machines", "127.0.0.1:9", "rebound.example.test:8480", "", 401},
		{"GET /v1/machines", "127.0.0.1:9", "127.0.0.1.example.test", "", 401},
		{"GET /v1/machines", "127.0.0.1:9", "localhost", "X-Forwarded-For", 401},
		{"GET /v1/machines", "127.0.0.1:9", "localhost", "Forwarded", 401},
		{"GET /v1/machines", "127.0.0.1:9", "localhost", "X-Real-IP", 401},
		{"POST /v1/plan", "127.0.0.1:9", "localhost", "Origin", 401},
		{"POST /v1/intents", "127.0.0.1:9", "localhost", "", 401},
		{"POST /hooks/machine", "127.0.0.1:9", "localhost", "", 401},
		{"GET /hooks/power/query", "127.0.0.1:9", "localhost", "", 401},
	} {
		t.Run(strings.Join([]string{test.line, test.peer, test.host, test.header}, " "), func(t *testing.T) {
			method, target, _ := strings.Cut(test.line, " ")
			request := httptest.NewRequest(method, target, nil)
			request.RemoteAddr, request.Host = test.peer, test.host
			if test.header != "" {
				request.Header.Set(test.header, "http://other.example.test")
			}
			r := newRig(t)
			r.want(r.answer(request), test.status)
		})
	}
}

func TestWithNoTokenConfiguredWritesGetAHint(t *testing.T) {
	r := newRig(t, func(o *Options) { *o = Options{Backend: o.Backend, Callers: map[string]string{"ci": " "}} })
	r.want(r.do("POST /v1/intents", "", "{}", "Authorization", "Bearer "), http.StatusForbidden, "set http.token")
	r.want(r.do("POST /hooks/machine", "any", "{}", "Webhook-Signature", "v1,x"), http.StatusForbidden, "set http.hook_token")
	r.wantCalls()
}

func TestNewRefusesBadOptions(t *testing.T) {
	for want, options := range map[string]Options{
		"http.token and http.hook_token":       {Token: "s3cret", HookToken: "s3cret"},
		"callers.a.token and callers.b.token":  {Callers: map[string]string{"a": "s3cret", "b": "s3cret"}},
		"no name":                              {Callers: map[string]string{"": "s3cret"}},
		"http.hook_secret":                     {HookSecret: "s3cret!"},
		"together":                             {TLSCert: "cert.pem"},
		"http.tls_cert and http.tls_key: open": {TLSCert: "missing.pem", TLSKey: "missing.pem"},
	} {
		options.Backend = newFakeAgent()
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("error = %v, want one about %s", err, want)
		}
	}
}
