package bus

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"pgregory.net/rapid"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

func file(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

// certificate returns the files of a self-signed certificate.
func certificate(t *testing.T, cert x509.Certificate) (certFile, keyFile string) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	cert.NotAfter = time.Now().Add(time.Hour)
	signed, err := x509.CreateCertificate(rand.Reader, &cert, &cert, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return file(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})),
		file(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

func keys(t *testing.T, kind nkeys.PrefixByte) (pair nkeys.KeyPair, public string, seed []byte) {
	pair, err := nkeys.CreatePair(kind)
	must(t, err)
	public, _ = pair.PublicKey()
	seed, _ = pair.Seed()
	return pair, public, seed
}

// trustOperator returns a server's options for logins by JWT, and a user's credentials file.
func trustOperator(t *testing.T) (func(*server.Options), string) {
	operator, operatorID, _ := keys(t, nkeys.PrefixByteOperator)
	account, accountID, _ := keys(t, nkeys.PrefixByteAccount)
	_, systemID, _ := keys(t, nkeys.PrefixByteAccount)
	_, userID, seed := keys(t, nkeys.PrefixByteUser)
	withStreams := jwt.NewAccountClaims(accountID)
	withStreams.Limits.DiskStorage, withStreams.Limits.MemoryStorage = -1, -1
	resolver := &server.MemAccResolver{}
	for _, claims := range []*jwt.AccountClaims{withStreams, jwt.NewAccountClaims(systemID)} {
		signed, err := claims.Encode(operator)
		must(t, err)
		must(t, resolver.Store(claims.Subject, signed))
	}
	user, err := jwt.NewUserClaims(userID).Encode(account)
	must(t, err)
	creds, err := jwt.FormatUserConfig(user, seed)
	must(t, err)
	return func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{operatorID}, resolver, systemID
	}, file(t, creds)
}

func TestConnectLogsInToAnExternalServer(t *testing.T) {
	t.Parallel()
	_, user, seed := keys(t, nkeys.PrefixByteUser)
	byJWT, creds := trustOperator(t)
	cert, key := certificate(t, x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}})
	for name, test := range map[string]struct {
		server func(*server.Options)
		login  config.NATS
	}{
		"token": {func(o *server.Options) { o.Authorization = "secret" }, config.NATS{Token: "secret"}},
		"nkey":  {func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: user}} }, config.NATS{NKey: file(t, seed)}},
		"creds": {byJWT, config.NATS{Creds: creds}},
		"mutual TLS": {func(o *server.Options) {
			o.TLSConfig, _ = server.GenTLSConfig(&server.TLSConfigOpts{CertFile: cert, KeyFile: key, CaFile: cert, Verify: true})
		}, config.NATS{CACert: cert, TLSCert: cert, TLSKey: key}},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := config.Default()
			cfg.NATS.URL = bustest.Start(t, test.server).URL()
			says(t, second(Connect(cfg, "stranger")), "connect to NATS at "+cfg.NATS.URL)
			test.login.URL = cfg.NATS.URL
			cfg.NATS = test.login
			ensured(t, keeper(t)(Connect(cfg, "agent")), cfg)
		})
	}
}

func TestTheEmbeddedServerServesTLS(t *testing.T) {
	t.Parallel()
	cfg := embeddedConfig(t)
	cfg.NATS.TLSCert, cfg.NATS.TLSKey = certificate(t, x509.Certificate{DNSNames: []string{"agent.example.test"}})
	s := started(t, cfg)
	ensured(t, keeper(t)(s.Connect("agent")), cfg)
	state, err := keeper(t)(Connect(cfg, "cli")).TLSConnectionState()
	must(t, err)
	same(t, "TLS version", state.Version, uint16(tls.VersionTLS13))

	cfg.NATS.TLSCert, _ = certificate(t, x509.Certificate{DNSNames: []string{"agent.example.test"}})
	says(t, second(Connect(cfg, "cli")), "certificate")
}

func TestConnectWaitsForAServerThatIsDownAtFirst(t *testing.T) {
	t.Parallel()
	node, cfg := bustest.Start(t), config.Default()
	node.Stop()
	cfg.NATS.URL = node.URL()
	in := startIntake(t, opened(t, keeper(t)(Connect(cfg, "agent", nats.RetryOnFailedConnect(true))), cfg), nil)
	is(t, receive(t, in.health), errDisconnected)
	node.Restart()
	for receive(t, in.health) != nil {
		t.Log("not well yet")
	}
}

func TestConnectErrorsShowNoSecret(t *testing.T) {
	t.Parallel()
	host := strings.TrimPrefix(bustest.Start(t, func(o *server.Options) { o.Authorization = "right" }).URL(), "nats://")
	for _, test := range []struct {
		login config.NATS
		want  string
	}{
		{config.NATS{URL: host, Token: "hunter2"}, "check nats.token"},
		{config.NATS{URL: "nats://hunter2@" + host}, "nats://xxxxx@" + host},
		{config.NATS{URL: "nats://agent:hunter2@" + host}, "nats://agent:xxxxx@" + host},
		{config.NATS{URL: "nats://agent:hunter2%zz@" + host}, "not a URL"},
		{config.NATS{URL: "nats://agent:hunter2/a@" + host}, "percent-encode"},
		{config.NATS{URL: host, NKey: "hunter2"}, "nats.nkey must be the path"},
		{config.NATS{URL: host, NKey: file(t, []byte("hunter2"))}, "nats.nkey must be the path"},
		{config.NATS{URL: host, Creds: "hunter2"}, "nats.creds must be the path"},
	} {
		_, err := Connect(config.Config{NATS: test.login}, "agent")
		if says(t, err, test.want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v shows the secret", err)
		}
	}
}

func TestRedactURL(t *testing.T) {
	for given, want := range map[string]string{
		"":                                   "",
		"nats://a:4222,nats://b":             "nats://a:4222,nats://b",
		"token@a":                            "xxxxx@a",
		"nats://a, tls://u:p@b,wss://t@c/ws": "nats://a, tls://u:xxxxx@b,wss://xxxxx@c/ws",
	} {
		same(t, given, RedactURL(given), want)
	}
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringMatching(`[a-c@:/,?#% ]{0,5}`).Draw(t, "password")
		if got := RedactURL("nats://u:" + password + "@a,tls://v:" + password + "@b"); got != "nats://u:xxxxx@a,tls://v:xxxxx@b" && !nextURL.MatchString(password) {
			t.Fatalf("got %s", got)
		}
	})
}
