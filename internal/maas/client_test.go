package maas

import (
	"context"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

const testKey = "consumer-key:token-key-1:token-secret"

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func answer(status int, body string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
}

func always(status int, body string) transportFunc {
	return func(*http.Request) (*http.Response, error) { return answer(status, body), nil }
}

// clientWith fills in the URL and key, where options has none.
func clientWith(t testing.TB, options Options) *Client {
	t.Helper()
	if options.URL == "" {
		options.URL = "http://127.0.0.1/MAAS"
	}
	if options.APIKey == "" {
		options.APIKey = testKey
	}
	c, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestBaseURL(t *testing.T) {
	for want, paths := range map[string][]string{
		"/MAAS/":      {"", "/", "/MAAS", "/maas/ ", "/MAAS/api/2.0", "/MAAS/api/2.0/", "/api/2.0/", "/MAAS/r/machines?x=1"},
		"/east/MAAS/": {"/east", "/east/MAAS/api/2.0/"},
	} {
		for _, path := range paths {
			if got, err := baseURL("http://127.0.0.1:5240" + path); got != "http://127.0.0.1:5240"+want {
				t.Errorf("%q: %q, %v", path, got, err)
			}
		}
	}
}

func TestNewShowsNoSecret(t *testing.T) {
	for _, options := range []Options{
		{URL: "http://127.0.0.1", APIKey: "a:hunter2"},
		{URL: "http://127.0.0.1", APIKey: "a::hunter2"},
		{URL: "http://u:hunter2@127.0.0.1", APIKey: testKey},
		{URL: "a:b:hunter2", APIKey: testKey},
		{URL: "http://127.0.0.1", APIKey: testKey, CACert: "-----BEGIN PRIVATE KEY-----\nhunter2"},
	} {
		if _, err := New(options); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: %v", options, err)
		}
	}
}

func TestPrivateCAAndKeptConnections(t *testing.T) {
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(r.TransferEncoding) > 0 {
			t.Error("the request is chunked, which Django reads as empty")
		}
		_, _ = io.WriteString(w, `{"system_id": "abc"}`+"\n")
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	defer server.Close()
	file := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}

	c := clientWith(t, Options{URL: server.URL, CACert: file})
	for range 5 {
		if _, err := c.Abort(t.Context(), "abc"); err != nil {
			t.Fatal(err)
		}
	}
	if n := connections.Load(); n != 1 {
		t.Errorf("five requests took %d connections", n)
	}
	_, err := clientWith(t, Options{URL: server.URL}).Abort(t.Context(), "abc")
	if !IsUnreachable(err) || IsUncertain(err) || !strings.Contains(err.Error(), "maas.ca_cert") || !errors.Is(err, ErrCertificate) {
		t.Errorf("without the CA: %v", err)
	}
}

func TestWriteIsSentOnce(t *testing.T) {
	for _, status := range []int{409, 503, 301, 307, 0} {
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet && r.URL.Path != "/elsewhere" {
				_, _ = io.WriteString(w, "[]")
				return
			}
			if requests.Add(1); status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Retry-After", "0")
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
		}))
		c := clientWith(t, Options{URL: server.URL})
		// On a kept connection net/http is readier to send again.
		if _, err := c.Zones(t.Context()); err != nil {
			t.Fatal(err)
		}
		_, err := c.Deploy(t.Context(), "abc", Deployment{})
		if !IsPassing(err) || IsUncertain(err) != (status == 0) || requests.Load() != 1 {
			t.Errorf("%d: %d requests, %v", status, requests.Load(), err)
		}
		server.Close()
	}
}

func TestOddIDSendsNothing(t *testing.T) {
	c := clientWith(t, Options{Transport: transportFunc(func(r *http.Request) (*http.Response, error) {
		t.Errorf("sent %s %s", r.Method, r.URL)
		return answer(200, "{}"), nil
	})})
	for _, id := range []string{"", ".", "..", "a/b", "../zones/a", "a?op=x"} {
		if err := c.Delete(t.Context(), id); !IsNotFound(err) {
			t.Errorf("%q: %v", id, err)
		}
	}
	if _, err := c.Allocate(t.Context(), "", "agent"); err == nil {
		t.Error("allocated with no id")
	}
	if _, err := c.Machines(t.Context(), Filter{IDs: []string{}, AgentName: " "}); err == nil {
		t.Error("listed with an empty filter")
	}
	if got, err := c.Machines(t.Context(), Filter{IDs: []string{""}}); got != nil || err != nil {
		t.Errorf("a blank id: %v, %v", got, err)
	}
	if got, err := c.Powers(t.Context(), nil); len(got) != 0 || err != nil {
		t.Errorf("the powers of no machine: %v, %v", got, err)
	}
}

func TestTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clientWith(t, Options{Timeout: time.Minute, Transport: transportFunc(func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			return nil, r.Context().Err()
		})})
		ctx, spent := Meter(t.Context())
		err := c.Delete(ctx, "abc")
		if !IsUnreachable(err) || !IsUncertain(err) || errors.Is(err, context.DeadlineExceeded) || spent() != time.Minute {
			t.Errorf("after %s: %v", spent(), err)
		}
		if _, err = c.Zones(Patient(ctx)); IsUncertain(err) || spent() != 16*time.Minute {
			t.Errorf("patient, after %s: %v", spent(), err)
		}
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if err = c.Delete(short, "abc"); !errors.Is(err, context.DeadlineExceeded) || !IsUncertain(err) || IsUnreachable(err) {
			t.Errorf("the caller gave up: %v", err)
		}
	})
}

func TestBrokenReplies(t *testing.T) {
	const one = `[{"system_id": "a"}`
	for name, test := range map[string]struct {
		body                 io.Reader
		unreachable, passing bool
	}{
		"a list cut short":    {strings.NewReader(one), false, true},
		"a broken connection": {io.MultiReader(strings.NewReader(one), iotest.ErrReader(io.ErrUnexpectedEOF)), true, true},
		"no list":             {strings.NewReader(`{}`), false, true},
		"nothing":             {strings.NewReader(``), false, true},
		"a login page":        {strings.NewReader("\n<html>Sign in</html>"), true, true},
	} {
		c := clientWith(t, Options{Transport: transportFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(test.body)}, nil
		})})
		got, err := c.Machines(t.Context(), Filter{Zone: "z"})
		if got != nil || err == nil || IsUnreachable(err) != test.unreachable || IsPassing(err) != test.passing {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
	c := clientWith(t, Options{Transport: always(200, strings.Repeat("x", maxReply+1<<20))})
	if err := c.Delete(t.Context(), "abc"); err == nil || !strings.Contains(err.Error(), "too large") || IsPassing(err) {
		t.Errorf("a huge reply: %v", err)
	}
}
