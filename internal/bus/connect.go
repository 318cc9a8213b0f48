package bus

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/config"
)

func baseOptions(name string) []nats.Option {
	return []nats.Option{
		nats.Name(name), nats.Timeout(callTimeout),
		nats.MaxReconnects(-1), nats.ReconnectWait(500 * time.Millisecond), nats.IgnoreAuthErrorAbort(),
		// A write that cannot be sent fails now, and does not turn up after the outage.
		nats.ReconnectBufSize(-1),
		// A server that has gone silent is left within seconds, not the default minutes.
		nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(3),
		// The library would print to standard error. Each call that fails says why.
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
}

// Connect connects to nats.url, or without one to the embedded server of the agent
// that uses state_dir. It reconnects for ever, but fails if the first try does, unless
// options has nats.RetryOnFailedConnect. Its errors show no secret.
func Connect(cfg config.Config, name string, options ...nats.Option) (*nats.Conn, error) {
	prepare := externalOptions
	if cfg.NATS.URL == "" {
		prepare = embeddedOptions
	}
	address, own, err := prepare(cfg)
	if err != nil {
		return nil, err
	}
	nc, err := nats.Connect(address, append(append(baseOptions(name), own...), options...)...)
	if err == nil {
		return nc, nil
	}
	return nil, fmt.Errorf("connect to NATS at %s: %w", RedactURL(address), ExplainConnect(cfg, err))
}

// ExplainConnect adds what to do to the error of a try at connecting, and takes any secret out of it.
func ExplainConnect(cfg config.Config, err error) error {
	hint := ""
	switch {
	case errors.As(err, new(*url.Error)):
		err = errors.New("it is not a URL like nats://host:4222")
	case errors.Is(err, nats.ErrAuthorization) && cfg.NATS.URL == "" && cfg.NATS.Token == "":
		hint = "; its token is not in " + cfg.StateDir + ", so give the agent's --config or --state-dir, or set nats.token"
	case errors.Is(err, nats.ErrAuthorization):
		hint = "; check nats.token, nats.creds or nats.nkey"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		hint = "; give its certificate authority as nats.ca_cert"
	case cfg.NATS.URL == "" && (errors.Is(err, nats.ErrNoServers) || errors.As(err, new(*net.OpError))):
		hint = "; start the agent, or set nats.url"
	}
	return fmt.Errorf("%w%s", err, hint)
}

func externalOptions(cfg config.Config) (string, []nats.Option, error) {
	n := cfg.NATS
	// The library would take a part of such a login for a host, look that up and name it in errors.
	if mapLogins(n.URL, strings.NewReplacer(",", "", "/", "", "?", "", "#", "").Replace) != n.URL {
		return "", nil, fmt.Errorf("nats.url %s: start each URL with its scheme, and percent-encode , / ? and # in a login", RedactURL(n.URL))
	}
	var options []nats.Option
	if n.Token != "" {
		options = append(options, nats.Token(string(n.Token)))
	}
	if n.Creds != "" {
		if _, err := os.Stat(n.Creds); err != nil {
			return "", nil, fmt.Errorf("nats.creds must be the path of a credentials file: %w", withoutPath(err))
		}
		options = append(options, nats.UserCredentials(n.Creds))
	}
	if n.NKey != "" {
		option, err := nats.NkeyOptionFromSeed(n.NKey)
		if err != nil {
			return "", nil, fmt.Errorf("nats.nkey must be the path of a file with a user's seed: %w", withoutPath(err))
		}
		options = append(options, option)
	}
	if n.CACert != "" {
		options = append(options, nats.RootCAs(n.CACert))
	}
	if n.TLSCert != "" || n.TLSKey != "" {
		options = append(options, nats.ClientCert(n.TLSCert, n.TLSKey))
	}
	return n.URL, options, nil
}

// withoutPath hides a setting that may be the secret itself, given in place of its file.
func withoutPath(err error) error {
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		return failure.Err
	}
	return err
}

func embeddedOptions(cfg config.Config) (string, []nats.Option, error) {
	token := string(cfg.NATS.Token)
	if token == "" {
		var err error
		if token, err = stateDir(cfg.StateDir).read(tokenFile); err != nil {
			return "", nil, fmt.Errorf("read the operator's token: %w; run as the agent's user, or set nats.token", err)
		}
	}
	dialer := embeddedDialer{cfg}
	options := []nats.Option{nats.Token(token), nats.SetCustomDialer(dialer), nats.SkipHostLookup()}
	switch {
	case cfg.NATS.TLSCert != "":
		trust, err := trustOnly(cfg.NATS.TLSCert)
		if err != nil {
			return "", nil, fmt.Errorf("nats.tls_cert: %w", err)
		}
		options = append(options, nats.Secure(trust))
	case cfg.NATS.CACert != "":
		options = append(options, nats.RootCAs(cfg.NATS.CACert))
	}
	return dialer.url(), options, nil
}

// embeddedDialer finds the server anew each time, since port 0 moves at a restart.
type embeddedDialer struct{ cfg config.Config }

func (d embeddedDialer) url() string {
	left, _ := stateDir(d.cfg.StateDir).read(urlFile)
	return cmp.Or(left, localURL(d.cfg.NATS.Listen, d.cfg.NATS.TLSCert != ""))
}

func (d embeddedDialer) Dial(network, _ string) (net.Conn, error) {
	_, address, _ := strings.Cut(d.url(), "://")
	return net.DialTimeout(network, address, callTimeout)
}

// trustOnly accepts the embedded server's own certificate, which seldom names loopback.
func trustOnly(certFile string) (*tls.Config, error) {
	data, err := os.ReadFile(certFile)
	if err != nil {
		return nil, err
	}
	block, rest := pem.Decode(data)
	for block != nil && block.Type != "CERTIFICATE" {
		block, rest = pem.Decode(rest)
	}
	if block == nil {
		return nil, fmt.Errorf("%s holds no PEM certificate", certFile)
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, err
	}
	trust := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	trust.RootCAs.AddCert(cert)
	if len(cert.DNSNames) > 0 {
		trust.ServerName = cert.DNSNames[0]
	} else if len(cert.IPAddresses) > 0 {
		trust.ServerName = cert.IPAddresses[0].String()
	}
	return trust, nil
}

var (
	scheme  = regexp.MustCompile(`^\s*\w+://`)
	nextURL = regexp.MustCompile(`,\s*\w+://`)
)

// mapLogins replaces each login in a list of URLs. A login runs to the last @ before
// the next URL, so that this holds for a password with any character in it.
func mapLogins(urls string, replace func(login string) string) string {
	if next := nextURL.FindStringIndex(urls); next != nil {
		return mapLogins(urls[:next[0]], replace) + "," + mapLogins(urls[next[0]+1:], replace)
	}
	start, end := len(scheme.FindString(urls)), strings.LastIndex(urls, "@")
	if end < 0 {
		return urls
	}
	return urls[:start] + replace(urls[start:end]) + urls[end:]
}

// RedactURL hides the token or password in a NATS URL, or in a list of them.
func RedactURL(urls string) string {
	return mapLogins(urls, func(login string) string {
		if user, _, hasPassword := strings.Cut(login, ":"); hasPassword && !strings.Contains(user, "@") {
			return user + ":xxxxx"
		}
		return "xxxxx"
	})
}
