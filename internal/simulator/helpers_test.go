package simulator

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t testing.TB, options Options) *MAAS {
	t.Helper()
	m, err := New(options)
	must(t, err)
	t.Cleanup(m.Close)
	return m
}

// oauthHeader signs as user, with one of the recordings' deliberate faults if it is named.
func oauthHeader(user, fault string) string {
	fields := map[string]string{
		"consumer_key": "sim", "token": user, "signature": "&secret", "signature_method": "PLAINTEXT",
		"nonce": rand.Text(), "timestamp": fmt.Sprint(time.Now().Unix()), "version": "1.0",
	}
	var offset int64
	switch _, notTime := fmt.Sscanf(fault, "timestamp%d", &offset); {
	case notTime == nil:
		fields["timestamp"] = fmt.Sprint(time.Now().Unix() + offset)
	case fault == "bad-consumer":
		fields["consumer_key"] = "nobody"
	case fault == "bad-token":
		fields["token"] = "nobody"
	case fault == "bad-secret":
		fields["signature"] = "&wrong"
	case fault == "no-nonce":
		delete(fields, "nonce")
	case fault == "fixed-nonce":
		fields["nonce"], fields["timestamp"] = "n1", fmt.Sprint(time.Now().Truncate(time.Minute).Unix())
	}
	header := `OAuth realm="MAAS API"`
	for key, value := range fields {
		header += fmt.Sprintf(`, oauth_%s="%s"`, key, url.QueryEscape(value))
	}
	return header
}

// newRequest is signed as admin. The call reads "METHOD path", and the form is urlencoded already.
func newRequest(t testing.TB, base, call, form string) *http.Request {
	method, path, _ := strings.Cut(call, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, base+apiRoot+path, strings.NewReader(form))
	must(t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", oauthHeader("admin", ""))
	return request
}

const anyHost = "http://maas.test"

// expect makes a request, requires a status, and returns the body.
func expect(t testing.TB, m *MAAS, status int, call, form string) []byte {
	t.Helper()
	response, err := m.RoundTrip(newRequest(t, anyHost, call, form))
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != status {
		t.Fatalf("%s %s: status %d, want %d: %.300s", call, form, response.StatusCode, status, body)
	}
	return body
}

// answer has the fields of any reply that the tests look at.
type answer struct {
	ID       int
	SystemID string `json:"system_id"`
	State    string
	VLAN     struct{ ID int }
	Events   []struct{ ID int }
}

func ok(t testing.TB, m *MAAS, call, form string) (a answer) {
	t.Helper()
	if body := expect(t, m, http.StatusOK, call, form); body[0] == '{' {
		must(t, json.Unmarshal(body, &a))
	}
	return a
}

// operate sends a POST operation to a machine.
func operate(t testing.TB, m *MAAS, id, op, form string) {
	t.Helper()
	ok(t, m, "POST machines/"+id+"/?op="+op, form)
}

// statusAfter lets time pass, and then requires a status.
func statusAfter(t testing.TB, m *MAAS, d time.Duration, id, want string) Snapshot {
	t.Helper()
	time.Sleep(d)
	got, _ := m.Machine(id)
	if got.Status != want {
		t.Fatalf("after %v the machine is %q (%s), want %q", d, got.Status, got.StatusMessage, want)
	}
	return got
}

func deployed(t testing.TB, m *MAAS, form string) string {
	t.Helper()
	id := m.AddReady(Server{})
	operate(t, m, id, "deploy", form)
	statusAfter(t, m, 10*time.Minute, id, "deployed")
	return id
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
