package config

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
)

// TrustedCert is the PEM text that machines are to trust for PublicURL: CACert, or else TLSCert if that is self-signed.
// It is empty where the system's certificates will do, and never holds a key that shares the file.
func (h HTTP) TrustedCert() (string, error) {
	key, file := "http.ca_cert", cmp.Or(h.CACert, h.TLSCert)
	if file == "" {
		return "", nil
	} else if h.CACert == "" {
		key = "http.tls_cert"
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", key, err)
	}
	var text []byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return "", fmt.Errorf("%s: %s: %w", key, file, err)
		}
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		if h.CACert != "" {
			continue
		} else if !bytes.Equal(cert.RawIssuer, cert.RawSubject) {
			return "", nil
		}
		break
	}
	if text == nil {
		return "", fmt.Errorf("%s: %s has no PEM certificate", key, file)
	}
	return string(text), nil
}
