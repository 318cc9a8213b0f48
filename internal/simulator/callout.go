package simulator

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"time"
)

const callOutTimeout = 30 * time.Second

// loopbackClient reaches nothing but this host, and resolves no names.
func loopbackClient() *http.Client {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		ip, ok := loopback(host)
		if !ok {
			return nil, fmt.Errorf("the simulator calls loopback addresses only, not %s", host)
		}
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(ip.String(), port))
	}
	return &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
}

func loopback(host string) (netip.Addr, bool) {
	if host == "localhost" {
		host = "127.0.0.1"
	}
	ip, _ := netip.ParseAddr(host)
	return ip, ip.IsLoopback()
}

func (m *MAAS) callOut(ctx context.Context, method, target, body string, header http.Header) (int, []byte, error) {
	return m.callWith(ctx, m.options.Client, method, target, body, header)
}

func (m *MAAS) callWith(ctx context.Context, client *http.Client, method, target, body string, header http.Header) (int, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callOutTimeout)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	request, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	return response.StatusCode, answer, err
}

// webhook is MAAS's webhook power driver for one machine. Its methods run without the mutex.
type webhook struct {
	m          *MAAS
	systemID   string
	parameters map[string]string
}

func (m *MAAS) webhookFor(mc *machine) webhook {
	return webhook{m, mc.systemID, mc.powerSettings().parameters}
}

func (w webhook) call(ctx context.Context, method, action string) ([]byte, error) {
	request := http.Request{Header: http.Header{"Accept": {"application/json"}}}
	if !w.m.v37 { // from 3.5 the rack runs the driver without a system id
		request.Header.Set("System_Id", w.systemID)
	}
	if token := w.parameters["power_token"]; token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	} else if user := w.parameters["power_user"]; user != "" {
		request.SetBasicAuth(user, w.parameters["power_pass"])
	}
	status, body, err := w.m.callOut(ctx, method, w.parameters["power_"+action+"_uri"], "", request.Header)
	if err == nil && status >= http.StatusBadRequest && status != http.StatusNotFound {
		err = fmt.Errorf("the request failed with response status code %d", status)
	}
	return body, err
}

func (w webhook) query(ctx context.Context) (string, error) {
	body, err := w.call(ctx, http.MethodGet, "query")
	if err != nil {
		return "error", err
	}
	for _, state := range []string{"on", "off"} {
		if found, _ := regexp.Match(w.parameters["power_"+state+"_regex"], body); found {
			return state, nil
		}
	}
	return "unknown", nil
}

func (w webhook) change(ctx context.Context, change powerChange) error {
	if change.reboot {
		state, err := w.query(ctx)
		if state == "on" {
			err = w.set(ctx, "off")
		}
		if err != nil {
			return err
		}
	}
	return w.set(ctx, onOff(change.on))
}

// set asks for a state, and again after longer and longer waits, until the query shows it.
func (w webhook) set(ctx context.Context, want string) (err error) {
	for _, seconds := range []time.Duration{1, 2, 2, 4, 6, 8, 12} {
		_, err = w.call(ctx, http.MethodPost, want)
		if stopped := w.m.sleep(ctx, seconds*time.Second); stopped != nil {
			return stopped
		}
		if err != nil {
			continue
		}
		var state string
		if state, err = w.query(ctx); state == want || state == "unknown" {
			return nil
		} else if err == nil {
			err = fmt.Errorf("the power never went %s", want)
		}
	}
	return err
}
