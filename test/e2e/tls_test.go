//go:build unix

package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/nats-io/nkeys"
)

// internal/bus and internal/web test each kind of login and certificate. These are the ways from the settings to them.

// secureSite has MAAS behind TLS, and its certificate for loopback in cert.pem and key.pem.
func secureSite(t *testing.T) (s *site, maas *httptest.Server) {
	s = newSite(t, 1)
	maas = httptest.NewTLSServer(s.maas)
	t.Cleanup(maas.Close)
	key, err := x509.MarshalPKCS8PrivateKey(maas.TLS.Certificates[0].PrivateKey)
	must(t, err)
	s.write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: maas.Certificate().Raw})))
	s.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	s.shell = s.with("MAAS_API_URL=" + maas.URL)
	return s, maas
}

func TestTLSToMAASAndOnBothListeners(t *testing.T) {
	t.Parallel()
	s, maas := secureSite(t)
	s.run(1, "check").says("FAILED", "certificate")
	terminal := s.with("MAAS_API_CACERT=cert.pem", "MAAS_AGENT_HTTP__LISTEN="+freeAddress(t),
		"MAAS_AGENT_HTTP__TLS_CERT=cert.pem", "MAAS_AGENT_HTTP__TLS_KEY=key.pem", "MAAS_AGENT_NATS__TLS_CERT=cert.pem", "MAAS_AGENT_NATS__TLS_KEY=key.pem")
	run := terminal.start(agentBinary, "run")
	url := decode[struct{ HTTP string }](t, run.says(`"nats":"tls://`, `"http":"https://`)).HTTP
	run.says("the fleet is known")
	terminal.input("{kind: allocate, match: {}}").run(0, "submit", "-")
	terminal.run(0, "health")

	response, err := maas.Client().Get(url + "/v1/allocations")
	must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusOK {
		t.Errorf("HTTPS gives %s", response.Status)
	}
	call(t, "GET", strings.Replace(url, "https", "http", 1)+"/healthz", "", "").is(400)
}

func TestAnExternalServerWithTLSAndAnNKey(t *testing.T) {
	t.Parallel()
	s, _ := secureSite(t)
	user, err := nkeys.CreateUser()
	must(t, err)
	seed, err := user.Seed()
	must(t, err)
	public, err := user.PublicKey()
	must(t, err)
	address := freeAddress(t)
	s.start(serverBinary, "-c", s.write("nats.conf", fmt.Sprintf(`listen: %q
		jetstream {store_dir: nats}
		tls {cert_file: cert.pem, key_file: key.pem, timeout: 30}
		authorization {users: [{nkey: %s}], timeout: 30}`, address, public))).says("Server is ready")

	terminal := s.with("MAAS_API_CACERT=cert.pem", "NATS_URL=tls://"+address, "MAAS_AGENT_NATS__NKEY="+s.write("agent.nk", string(seed)))
	terminal.run(1, "check").says("FAILED", "nats.ca_cert")
	terminal = terminal.with("MAAS_AGENT_NATS__CA_CERT=cert.pem")
	run := terminal.start(agentBinary, "run")
	run.says("the fleet is known")
	terminal.input("{kind: allocate, match: {}}").run(0, "submit", "-")
	run.neverSaid(string(seed))
}
