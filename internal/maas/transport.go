package maas

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

func newTransport(caCert string, concurrency int) (*http.Transport, error) {
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: concurrency,
		// Well within nginx's own, so that no write meets a connection that is just being closed.
		IdleConnTimeout: 30 * time.Second,
	}
	if caCert == "" {
		return transport, nil
	}
	pem := []byte(caCert)
	if !strings.Contains(caCert, "-----BEGIN") {
		var err error
		if pem, err = os.ReadFile(caCert); err != nil {
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
				err = pathErr.Err
			}
			return nil, fmt.Errorf("cannot read MAAS's CA certificate from %.200q: %w", caCert, err)
		}
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(pem), "\ufeff"))) {
		return nil, errors.New("MAAS's CA certificate holds no certificate in PEM form")
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	return transport, nil
}

// outcome is how one request went.
type outcome struct {
	err    error
	status int
	took   time.Duration
	size   int64
	// unanswered is err when that speaks for an outage.
	unanswered *Error
	// abandoned says that the caller gave up, which says nothing about MAAS.
	abandoned bool
}

// A read is slow beyond slowRead and a second for each slowBytes, about a quarter of a healthy MAAS's speed.
const (
	slowRead  = 3 * time.Second
	slowBytes = 100_000
)

func (o outcome) load(ctx context.Context, r request) load {
	switch {
	case o.status == http.StatusTooManyRequests:
		return loadHeavy
	case r.writes() || r.op == opQueryPower || isPatient(ctx):
		return loadUnknown // these may wait for a BMC, or are long by nature
	case o.took > slowRead+time.Duration(o.size)*time.Second/slowBytes:
		return loadHeavy
	case o.err != nil:
		return loadUnknown
	}
	return loadLight
}

// send makes the request now, whatever the budget and the breaker say.
func (c *Client) send(ctx context.Context, r request, timeout time.Duration, into any) outcome {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	start := time.Now()
	var result outcome
	response, sent, err := c.roundTrip(limited, r)
	if err == nil {
		body := &replyReader{reader: response.Body}
		result.err = c.readReply(r, response, body, into)
		_ = response.Body.Close()
		result.status, result.size, err = response.StatusCode, body.size, body.err
	}
	if err != nil {
		lost := &Error{Op: r.label(), fault: faultUnreachable, uncertain: sent && r.writes(), cause: err}
		switch {
		case ctx.Err() != nil:
			lost.fault, lost.cause, result.abandoned = faultFinal, ctx.Err(), true
		case limited.Err() != nil:
			// Not the context's error, which callers would take for their own deadline.
			lost.cause = fmt.Errorf("no answer within %s", timeout)
		}
		if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
			lost.cause = fmt.Errorf("%w: %w; give the certificate, or that of its CA, as maas.ca_cert", ErrCertificate, err)
		}
		lost.Message = lost.cause.Error()
		result.err, result.status = lost, 0
	}
	if failure, ok := errors.AsType[*Error](result.err); ok && failure.fault == faultUnreachable {
		result.unanswered = failure
	}
	result.took = time.Since(start)
	charge(ctx, result.took)
	if c.options.OnRequest != nil {
		c.options.OnRequest(r.label(), result.status, result.took)
	}
	return result
}

// roundTrip also reports whether the request may have reached MAAS.
func (c *Client) roundTrip(ctx context.Context, r request) (response *http.Response, sent bool, err error) {
	var connecting, connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connecting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	signed, err := c.signed(ctx, r)
	if err != nil {
		return nil, false, err
	}
	response, err = c.options.Transport.RoundTrip(signed)
	if err == nil || connecting.Load() {
		return response, err == nil || connected.Load(), err
	}
	// A transport that does not tell of its connections is judged by its error.
	netErr, isNet := errors.AsType[*net.OpError](err)
	refused := isNet && netErr.Op == "dial" || errors.Is(err, syscall.ECONNREFUSED)
	return nil, !refused, err
}

// signed makes the request for the network. It is signed after its wait for the budget, since a signature lasts five minutes.
func (c *Client) signed(ctx context.Context, r request) (*http.Request, error) {
	query, form := url.Values{}, r.params.Encode()
	if !r.writes() {
		maps.Copy(query, r.params)
		form = ""
	}
	setText(query, "op", r.op)
	signed, err := http.NewRequestWithContext(ctx, r.method, c.api.ResolveReference(&url.URL{Path: r.path, RawQuery: query.Encode()}).String(), strings.NewReader(form))
	if err != nil {
		return nil, err
	}
	if r.method == http.MethodPost || r.method == http.MethodPut {
		signed.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	signed.Header.Set("Accept", "application/json")
	signed.Header.Set("User-Agent", "maas-agent")
	return signed, c.sign(signed)
}
