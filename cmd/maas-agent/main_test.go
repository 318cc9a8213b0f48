package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/maas-agent/maas-agent/api"
)

type outcome struct {
	status         int
	stdout, stderr string
}

func invoke(ctx context.Context, stdin string, args ...string) outcome {
	var stdout, stderr strings.Builder
	status := run(ctx, args, strings.NewReader(stdin), &stdout, &stderr, nil)
	return outcome{status, stdout.String(), stderr.String()}
}

// expect checks the exit status, and that each text was printed, whatever the spacing.
func (o outcome) expect(t *testing.T, status int, texts ...string) outcome {
	t.Helper()
	printed := strings.Join(strings.Fields(o.stdout+" "+o.stderr), " ")
	for _, text := range texts {
		if !strings.Contains(printed, text) {
			t.Errorf("%q is missing from:\n%s%s", text, o.stdout, o.stderr)
		}
	}
	if o.status != status {
		t.Errorf("exit status %d, want %d:\n%s%s", o.status, status, o.stdout, o.stderr)
	}
	return o
}

func TestBadUsageAndInput(t *testing.T) {
	for line, want := range map[string]string{
		"sumbit":                      "submit",
		"submit":                      "--help",
		"submit missing.yaml":         "missing.yaml",
		"submit -":                    "standard input:2",
		"plan -":                      "count",
		"version --output xml":        "text or json",
		"get":                         "intents, machines, allocations, history, erasures or usage",
		"get racks":                   "not racks",
		"watch racks":                 "watch intents",
		"cancel a.b":                  "intent",
		"inventory --list --host a":   "--help",
		"schema nothing":              "the names are",
		"run":                         "maas.url",
		"check --config missing.yaml": "missing.yaml",
		"import - --retry":            "need --apply",
		"import - --boot sometimes":   "boot",
		"import - --timeout soon":     "not a duration",
		"simulate --listen 0.0.0.0:0": "loopback",
		"simulate --speed 0":          "--speed",
		"simulate --maas-version 2.9": "3.4 and 3.7",
		"simulate --servers 245":      "0 to 244",
		"version --nats-url nats://u:hunter@127.0.0.1:1": "holds a login",
	} {
		t.Run(line, func(t *testing.T) {
			got := invoke(t.Context(), "kind: allocate\ncuont: 2\n", strings.Fields(line)...).expect(t, exitBadInput, want)
			if got.stdout != "" || strings.Contains(got.stderr, "hunter") {
				t.Errorf("printed %q and %q", got.stdout, got.stderr)
			}
		})
	}
}

func TestCommandsThatNeedNoAgent(t *testing.T) {
	invoke(t.Context(), "").expect(t, exitOK, "Usage:")
	invoke(t.Context(), "", "completion", "bash").expect(t, exitOK, "__start_maas-agent")
	invoke(t.Context(), "", "schema").expect(t, exitOK, `"$schema"`)
	if got := decode[build](t, invoke(t.Context(), "", "version", "-o", "json").stdout); got != currentBuild() {
		t.Errorf("version: %+v", got)
	}
}

func TestPrintedTextIsHarmlessAndJSONKeepsIt(t *testing.T) {
	pieces := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"\x1b[2J", "\u009b", "\x9b", "\r\n", "\u202e", "\x7f", "%s"}))
	rapid.Check(t, func(r *rapid.T) {
		text := strings.Join(rapid.SliceOf(pieces).Draw(r, "pieces"), "")
		var printed strings.Builder
		p := printer{w: &printed}
		p.record(text)
		p.line("%s", text)
		p.table("", [][]string{{text, text}})
		lines := strings.Split(printed.String(), "\n")
		if all := strings.Join(lines, ""); len(lines) != 4 || !utf8.ValidString(all) || strings.ContainsFunc(all, unicode.IsControl) || strings.Contains(all, "\u202e") {
			r.Fatalf("printed %q", lines)
		}
		if utf8.ValidString(text) && decode[string](t, lines[0]) != text {
			r.Fatalf("the JSON is %s", lines[0])
		}
	})
}

func TestAnEventInJSONIsHarmless(t *testing.T) {
	const text = "\u009b2J\u202e\x7f"
	var printed strings.Builder
	c := cli{out: &printer{w: &printed}, output: "json"}
	must(t, c.printEvent(api.Event{Data: encode(text)}))
	if line := printed.String(); strings.ContainsAny(line, "\u009b\u202e\x7f") || decode[struct{ Data string }](t, line).Data != text {
		t.Errorf("printed %q", line)
	}
}

func TestHealth(t *testing.T) {
	var ready atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/readyz" || !ready.Load() {
			http.Error(w, "NATS is away", http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	args := []string{"health", "--http-listen", server.Listener.Addr().String()}
	invoke(t.Context(), "", args...).expect(t, exitFailed, "NATS is away")
	ready.Store(true)
	invoke(t.Context(), "", args...).expect(t, exitOK)
}

// background runs a command until the function that it returns interrupts it. The scanner has both of its outputs.
func background(t *testing.T, stdin string, args ...string) (*bufio.Scanner, func() outcome) {
	ctx, interrupt := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer writer.Close()
		status <- run(ctx, args, strings.NewReader(stdin), writer, writer, nil)
	}()
	lines := bufio.NewScanner(reader)
	return lines, func() (o outcome) {
		interrupt()
		for lines.Scan() {
			o.stdout += lines.Text() + "\n"
		}
		o.status = <-status
		return o
	}
}

func awaitLine(t *testing.T, lines *bufio.Scanner, text string) string {
	t.Helper()
	for lines.Scan() {
		if strings.Contains(lines.Text(), text) {
			return lines.Text()
		}
	}
	t.Fatalf("the command ended without printing %q", text)
	return ""
}

func TestSimulateSpreadsMachinesOverZones(t *testing.T) {
	lines, interrupt := background(t, "", "simulate", "--listen", "127.0.0.1:0", "--machines", "3", "--zones", "zone-a,zone-b", "-o", "json")
	maas := decode[simulated](t, awaitLine(t, lines, "url"))
	question, err := http.NewRequestWithContext(t.Context(), http.MethodGet, maas.URL+"/api/2.0/machines/?zone=zone-a", nil)
	must(t, err)
	question.Header.Set("Authorization", `OAuth oauth_version="1.0", oauth_signature_method="PLAINTEXT", oauth_consumer_key="sim", `+
		`oauth_token="admin", oauth_signature="&secret", oauth_nonce="1", oauth_timestamp="`+strconv.FormatInt(time.Now().Unix(), 10)+`"`)
	answer, err := http.DefaultClient.Do(question)
	must(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	must(t, err)
	if got := decode[[]struct{}](t, string(body)); len(got) != 2 {
		t.Errorf("zone-a has %d machines, want 2", len(got))
	}
	interrupt().expect(t, exitOK)
}
