//go:build browser

package web_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/agent"
	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/web"
)

// lab is a real agent on a simulated MAAS, with the operator ops and the callers ci and qa.
type lab struct {
	t    *testing.T
	maas *simulator.MAAS
	url  string
	// ids has the system id of each machine, by the hostname that it starts with.
	ids  map[string]string
	sent int
}

func tokenOf(name string) string { return name + "-0123456789abcdef" }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLab(t *testing.T, hostnames ...string) *lab {
	t.Parallel()
	maas, err := simulator.New(simulator.Options{Speed: 1000, RequestLog: -1})
	must(t, err)
	server := httptest.NewServer(maas)
	t.Cleanup(func() { maas.Close(); server.Close() })
	l := &lab{t: t, maas: maas, ids: map[string]string{}}
	for _, name := range hostnames {
		l.ids[name] = maas.AddReady(simulator.Server{Hostname: name})
	}

	cfg := config.Default()
	cfg.StateDir, cfg.MAAS.URL, cfg.MAAS.APIKey = t.TempDir(), server.URL, simulator.AdminKey
	cfg.NATS.Listen, cfg.HTTP.Listen, cfg.Poll.Events = "127.0.0.1:0", "127.0.0.1:0", api.Duration(100*time.Millisecond)
	cfg.Operators = map[string]config.Operator{"ops": {Token: config.Secret(tokenOf("ops"))}}
	cfg.Callers = map[string]config.Caller{
		"ci": {Token: config.Secret(tokenOf("ci")), MaxTTL: api.Duration(36 * time.Hour)}, "qa": {Token: config.Secret(tokenOf("qa"))},
	}
	ctx, stop := context.WithCancel(context.Background())
	running, err := agent.Start(ctx, cfg, agent.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		stop()
		t.Fatal(err)
	}
	t.Cleanup(func() { stop(); must(t, running.Wait()) })
	l.url = running.HTTPURL()
	l.eventually("the fleet is known", func() bool { return get[api.Health](l, "health").Complete })
	return l
}

// open follows a sign-in link.
func (l *lab) open(name string, scripts ...string) *web.Tab {
	l.t.Helper()
	b := web.OpenTab(l.t, l.url+"/#token="+tokenOf(name), scripts...)
	b.SeesIn("header", "Live "+name)
	return b
}

func signIn(b *web.Tab, name, path string) {
	b.Eval(`location.hash = "token=` + tokenOf(name) + `"`)
	b.SeesIn("header", "Live "+name)
	b.Visit(path)
}

func (l *lab) eventually(what string, holds func() bool) {
	l.t.Helper()
	for limit, tick := time.Now().Add(time.Minute), time.Tick(20*time.Millisecond); !holds(); <-tick {
		if time.Now().After(limit) {
			l.t.Fatalf("waiting until %s", what)
		}
	}
}

func (l *lab) call(name, method, path, body string) (status int, answer []byte) {
	l.t.Helper()
	request, err := http.NewRequestWithContext(l.t.Context(), method, l.url+"/v1/"+path, strings.NewReader(body))
	must(l.t, err)
	if request.Close = true; name != "" {
		request.Header.Set("Authorization", "Bearer "+tokenOf(name))
	}
	response, err := http.DefaultClient.Do(request)
	must(l.t, err)
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	must(l.t, err)
	return response.StatusCode, answer
}

func get[T any](l *lab, path string) (record T) {
	l.t.Helper()
	_, answer := l.call("ops", http.MethodGet, path, "")
	must(l.t, json.Unmarshal(answer, &record))
	return record
}

// submit sends an intent from its JSON fields, and gives it an id.
func (l *lab) submit(name, fields string, args ...any) (id string) {
	l.t.Helper()
	l.sent++
	id = fmt.Sprint("job-", l.sent)
	if status, answer := l.call(name, http.MethodPost, "intents", fmt.Sprintf(`{"id": %q, %s}`, id, fmt.Sprintf(fields, args...))); status != http.StatusAccepted {
		l.t.Fatalf("%s: %s", fields, answer)
	}
	return id
}

func (l *lab) await(id string, want api.State) (intent api.Intent) {
	l.t.Helper()
	l.eventually(id+" has ended", func() bool { intent = get[api.Intent](l, "intents/"+id); return intent.State.Ended() })
	if intent.State != want {
		l.t.Fatalf("%s is %s: %v", id, intent.State, intent.Error)
	}
	return intent
}

func (l *lab) do(name, fields string, args ...any) api.Intent {
	l.t.Helper()
	return l.await(l.submit(name, fields, args...), api.StateSucceeded)
}

// confirm presses a dialog's button, and returns the request once its intent has ended as wanted.
func (l *lab) confirm(b *web.Tab, label string, want api.State) (r api.Request) {
	l.t.Helper()
	b.Press("dialog", label)
	b.Until(`!all("dialog").length`)
	must(l.t, json.Unmarshal([]byte(b.Eval(`JSON.stringify(sent.at(-1))`)), &r))
	l.await(r.ID, want)
	return r
}

// refused opens a dialog that the page does not offer, and wants the agent to refuse both its plan and its intent.
func (l *lab) refused(b *web.Tab, name, action, target, fields string) {
	l.t.Helper()
	b.Until(fmt.Sprintf(`!all("[data-action=%s]").length`, action))
	b.Eval(fmt.Sprintf(`(() => {
		const button = document.body.appendChild(document.createElement("button"));
		Object.assign(button.dataset, {action: %q, target: %q});
		button.click();
		button.remove();
	})()`, action, target))
	b.SeesIn("dialog", "Forbidden")
	b.Until(`all("dialog [aria-disabled=true]").length`)
	b.Press("dialog", "Close")

	l.sent++
	id := fmt.Sprint("refused-", l.sent)
	if status, _ := l.call(name, http.MethodPost, "intents", fmt.Sprintf(`{"id": %q, %s}`, id, fields)); status != http.StatusForbidden {
		if intent := l.await(id, api.StateFailed); intent.Error.Code != api.CodeForbidden {
			l.t.Errorf("%s: %v", fields, intent.Error)
		}
	}
}

// outsider acts on a machine in MAAS itself.
func (l *lab) outsider(method, hostname, op string) {
	l.t.Helper()
	if status, body := l.maas.Do(simulator.AdminKey, method, "machines/"+l.ids[hostname]+"/"+op, nil); status >= http.StatusMultipleChoices {
		l.t.Fatalf("%s %s: %s", hostname, op, body)
	}
}

// wantInMAAS checks the status and the real power of the machine that started with a hostname.
func (l *lab) wantInMAAS(hostname, status string, on bool) simulator.Snapshot {
	l.t.Helper()
	machine, _ := l.maas.Machine(l.ids[hostname])
	if machine.Status != status || machine.PoweredOn != on {
		l.t.Fatalf("%s is %s and on is %v, want %s and %v", hostname, machine.Status, machine.PoweredOn, status, on)
	}
	return machine
}
