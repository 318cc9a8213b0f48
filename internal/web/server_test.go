package web

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

func TestBadRequestsGetAQuickAnswer(t *testing.T) {
	huge := strings.Repeat("x", api.MaxRequestSize+1)
	for name, test := range map[string]struct {
		raw    string
		status int
		within time.Duration
	}{
		"not HTTP":           {"hello\r\n\r\n", 400, 0},
		"huge header":        {rawRequest("GET /", "X-Big: "+huge), 431, 0},
		"announced as huge":  {rawRequest("POST /v1/intents", "Content-Length: 999999999"), 413, 0},
		"huge in chunks":     {rawRequest("POST /v1/intents", "Transfer-Encoding: chunked") + fmt.Sprintf("%x\r\n%s\r\n", len(huge), huge), 413, 0},
		"bad chunks":         {rawRequest("POST /v1/intents", "Transfer-Encoding: chunked") + "zz\r\n", 400, 0},
		"slow body":          {rawRequest("POST /v1/intents", "Content-Length: 9") + "{", 408, readTimeout},
		"slow with no token": {"POST /v1/intents HTTP/1.1\r\nHost: agent\r\nContent-Length: 9\r\n\r\n{", 401, 0},
		"slow headers":       {"GET / HTTP/1.1\r\nHost: agent\r\nX-Slow", 400, headerTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				started := time.Now()
				conn := r.servePipes().send(test.raw)
				response, err := http.ReadResponse(bufio.NewReader(conn), nil)
				if err != nil {
					t.Fatal(err)
				}
				defer response.Body.Close()
				if took := time.Since(started); response.StatusCode != test.status || took > test.within {
					t.Errorf("got %s after %s", response.Status, took)
				}
				r.wantCalls()
				_, _ = io.Copy(io.Discard, conn)
			})
		})
	}
}

// issue writes a new certificate for loopback, and returns a client that trusts only it.
func issue(t *testing.T, certFile, keyFile string, serial int64) *http.Client {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(serial), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, _ := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	trusted := x509.NewCertPool()
	for file, block := range map[string]*pem.Block{certFile: {Type: "CERTIFICATE", Bytes: cert}, keyFile: {Type: "PRIVATE KEY", Bytes: key}} {
		text := pem.EncodeToMemory(block)
		trusted.AppendCertsFromPEM(text)
		if err := os.WriteFile(file, text, 0o600); err != nil {
			t.Fatal(err)
		}
		_ = os.Chtimes(file, time.Time{}, time.Unix(serial, 0))
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, ForceAttemptHTTP2: true, DisableKeepAlives: true}}
}

func TestTLSFollowsARenewal(t *testing.T) {
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	client := issue(t, certFile, keyFile, 1)
	address := newRig(t, func(o *Options) { o.TLSCert, o.TLSKey = certFile, keyFile }).listen()
	stream := func(when string) {
		response, err := client.Get("https://" + address + "/v1/events")
		if err != nil {
			t.Fatalf("%s: %v", when, err)
		}
		defer response.Body.Close()
		if line, err := bufio.NewReader(response.Body).ReadString('\n'); line != "id: 0\n" || response.ProtoMajor != 2 {
			t.Errorf("%s: read %q, %v over %s", when, line, err, response.Proto)
		}
	}
	stream("at first")
	client = issue(t, certFile, keyFile, 2)
	stream("after a renewal")
	if err := os.WriteFile(keyFile, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	stream("with a half-written key")
}
