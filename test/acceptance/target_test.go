// Package acceptance runs the agent against a MAAS: the simulator, or with -maas the user's own.
// See docs/acceptance.md.
package acceptance

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

var (
	useOwnMAAS = flag.Bool("maas", false, "test the MAAS that MAAS_API_URL and MAAS_API_KEY name, not the simulator")
	wipe       = flag.String("wipe", "", "with -maas, the `system id` of a machine to commission, deploy and erase")
	series     = flag.String("series", "", "the `image` to deploy; by default MAAS's own")
)

// target is the MAAS under test.
type target struct {
	url       *url.URL // ends in /MAAS
	key       string
	transport http.RoundTripper
	machine   string          // the system id that may be written to, if any
	simulator *simulator.MAAS // nil for the user's own MAAS
}

// eachTarget runs test on the user's MAAS if they asked for that, and otherwise on both simulated versions.
func eachTarget(t *testing.T, test func(*testing.T, target)) {
	own, err := ownMAAS(*useOwnMAAS, *wipe, os.Getenv)
	must(t, err)
	if own != nil {
		test(t, *own)
		return
	}
	for _, version := range []string{"3.4", "3.7"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, simulated(t, version))
		})
	}
}

// ownMAAS returns nil without the flag, whatever the environment holds.
func ownMAAS(optedIn bool, machine string, getenv func(string) string) (*target, error) {
	if !optedIn {
		if machine != "" {
			return nil, errors.New("-wipe needs -maas")
		}
		return nil, nil
	}
	address, err := url.Parse(getenv("MAAS_API_URL"))
	if err != nil || address.Host == "" {
		return nil, errors.New("-maas needs MAAS_API_URL, such as http://maas.example.com:5240/MAAS")
	}
	address.Path = strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(address.Path, "/"), "/api/2.0"), "/MAAS") + "/MAAS"
	key := strings.TrimSpace(getenv("MAAS_API_KEY"))
	if strings.Count(key, ":") != 2 {
		return nil, errors.New("-maas needs MAAS_API_KEY, an admin's key from `maas apikey --username NAME`")
	}
	transport, err := trusting(getenv("MAAS_API_CACERT"))
	return &target{url: address, key: key, transport: transport, machine: machine}, err
}

func trusting(caFile string) (*http.Transport, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	if caFile == "" {
		return transport, nil
	}
	pem, err := os.ReadFile(caFile)
	roots := x509.NewCertPool()
	if err != nil || !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("MAAS_API_CACERT: %.80q is not a readable PEM file", caFile)
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	return transport, nil
}

// simulated serves a site with Ready machines, one of which may be wiped, and one that someone else has deployed.
func simulated(t *testing.T, version string) target {
	maas, err := simulator.New(simulator.Options{Version: version, Machines: 4, Speed: 1000})
	must(t, err)
	t.Cleanup(maas.Close)
	server := httptest.NewServer(maas)
	t.Cleanup(server.Close)
	address, err := url.Parse(server.URL + "/MAAS")
	must(t, err)
	machines := maas.Machines()
	site := target{url: address, key: simulator.AdminKey, transport: server.Client().Transport, machine: machines[0].SystemID, simulator: maas}
	someone := site
	someone.key = simulator.UserKey
	must(t, someone.call(t.Context(), http.MethodPost, "machines/"+machines[1].SystemID+"/?op=deploy", nil))
	return site
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyTheFlagOptsIn(t *testing.T) {
	full := map[string]string{"MAAS_API_URL": "http://maas.example.com:5240/MAAS/api/2.0/", "MAAS_API_KEY": "a:b:c"}
	for name, c := range map[string]struct {
		optedIn       bool
		machine, want string
		env           map[string]string
	}{
		"the environment alone": {env: full, want: "the simulator"},
		"a machine alone":       {env: full, machine: "8xk3fq", want: "-wipe needs -maas"},
		"the flag alone":        {optedIn: true, want: "needs MAAS_API_URL"},
		"no key":                {optedIn: true, env: map[string]string{"MAAS_API_URL": "http://maas.example.com"}, want: "needs MAAS_API_KEY"},
		"both":                  {optedIn: true, env: full, want: "at http://maas.example.com:5240/MAAS."},
	} {
		got := "the simulator"
		if own, err := ownMAAS(c.optedIn, c.machine, func(key string) string { return c.env[key] }); err != nil {
			got = err.Error()
		} else if own != nil {
			got = fmt.Sprintf("at %s.", own.url)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
