package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
)

func TestTrustedCert(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	cert := func(subject string) string {
		der, err := x509.CreateCertificate(rand.Reader,
			&x509.Certificate{Subject: pkix.Name{CommonName: subject}}, &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}}, public, private)
		if err != nil {
			t.Fatal(err)
		}
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "cert.pem")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	own, issued, key := cert("ca"), cert("agent"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	for name, test := range map[string]struct {
		settings HTTP
		want     string
		fails    bool
	}{
		"no TLS":         {},
		"self-signed":    {settings: HTTP{TLSCert: file(key + own)}, want: own},
		"issued":         {settings: HTTP{TLSCert: file(issued + own)}},
		"an authority":   {settings: HTTP{TLSCert: file(issued), CACert: file(issued + key + own)}, want: issued + own},
		"no certificate": {settings: HTTP{CACert: file(key)}, fails: true},
		"no file":        {settings: HTTP{CACert: t.TempDir()}, fails: true},
	} {
		if got, err := test.settings.TrustedCert(); got != test.want || (err != nil) != test.fails {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}
