package web

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/maas-agent/maas-agent/api"
)

const (
	operatorToken = "operator-s3cret"
	hookToken     = "hook-s3cret"
	callerToken   = "ci-s3cret"
	hookSecret    = "whsec_czNjcmV0LXMzY3JldC1zM2NyZXQtczNjcmV0"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a Server on a fake agent. It fails the test if a secret reaches the log.
type rig struct {
	t       testing.TB
	agent   *fakeAgent
	server  *Server
	handler http.Handler
}

func newRig(t testing.TB, changes ...func(*Options)) *rig {
	t.Helper()
	agent := newFakeAgent()
	options := Options{
		Backend: agent, Token: operatorToken, HookToken: hookToken, HookSecret: hookSecret,
		Callers: map[string]string{"ci": callerToken, "nats-only": ""},
		Metrics: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "up 1\n") }),
		Logger:  slog.New(slog.NewTextHandler(secretCheck{t}, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	for _, change := range changes {
		change(&options)
	}
	server, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	return &rig{t, agent, server, server.Handler(t.Context())}
}

type secretCheck struct{ t testing.TB }

func (c secretCheck) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("s3cret")) {
		c.t.Errorf("the log holds a secret: %s", line)
	}
	return len(line), nil
}

// do makes a request such as "GET /v1/machines" from another host, with headers as name, value pairs.
func (r *rig) do(line, token, body string, headers ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(line, " ")
	request := httptest.NewRequest(method, target, strings.NewReader(body))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return r.answer(request)
}

func (r *rig) answer(request *http.Request) *httptest.ResponseRecorder {
	r.t.Helper()
	answer := httptest.NewRecorder()
	r.handler.ServeHTTP(answer, request)
	if strings.Contains(answer.Body.String(), "s3cret") {
		r.t.Errorf("the answer holds a secret: %s", answer.Body)
	}
	return answer
}

// want checks an answer's status, and that its body has the given texts. An error must be an api.Error.
func (r *rig) want(answer *httptest.ResponseRecorder, status int, texts ...string) {
	r.t.Helper()
	if answer.Code != status {
		r.t.Errorf("status = %d, want %d; body: %.300s", answer.Code, status, answer.Body)
	}
	for _, text := range texts {
		if !strings.Contains(answer.Body.String(), text) {
			r.t.Errorf("the body lacks %q: %.300s", text, answer.Body)
		}
	}
	var body struct{ Error api.Error }
	if status >= 400 && (json.Unmarshal(answer.Body.Bytes(), &body) != nil || body.Error.Code == "" || body.Error.Message == "") {
		r.t.Errorf("the body is no error: %.300s", answer.Body)
	}
}

func (r *rig) wantCalls(calls ...string) {
	r.t.Helper()
	if diff := cmp.Diff(calls, r.agent.takeCalls()); diff != "" {
		r.t.Errorf("calls to the agent (-want +got):\n%s", diff)
	}
}

// serve runs the server until the test ends or stop is called.
func (r *rig) serve(listener net.Listener) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := r.server.Serve(ctx, listener); err != nil {
			r.t.Errorf("Serve: %v", err)
		}
	}()
	stop = func() {
		cancel()
		<-ended
	}
	r.t.Cleanup(stop)
	return stop
}

func loopback(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

// listen serves on loopback, and returns the address.
func (r *rig) listen() string {
	listener := loopback(r.t)
	r.serve(listener)
	return listener.Addr().String()
}

// pipes is a listener with no buffers and no sockets, for tests on synctest's clock.
type pipes struct {
	t      testing.TB
	conns  chan net.Conn
	closed chan struct{}
	stop   func()
}

func (r *rig) servePipes() *pipes {
	p := &pipes{t: r.t, conns: make(chan net.Conn), closed: make(chan struct{})}
	p.stop = r.serve(p)
	return p
}

// send writes raw to a new connection, as far as the server reads it.
func (p *pipes) send(raw string) net.Conn {
	client, server := net.Pipe()
	p.conns <- server
	p.t.Cleanup(func() { _ = client.Close() })
	go func() { _, _ = io.WriteString(client, raw) }()
	return client
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error   { close(p.closed); return nil }
func (p *pipes) Addr() net.Addr { return &net.UnixAddr{Name: "pipes"} }

// rawRequest is the start of an operator's request, up to the blank line after its headers.
func rawRequest(line string, headers ...string) string {
	return strings.Join(append([]string{line + " HTTP/1.1", "Host: agent", "Authorization: Bearer " + operatorToken}, headers...), "\r\n") + "\r\n\r\n"
}
