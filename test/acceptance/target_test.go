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
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

var (
	useOwnMAAS = flag.Bool("maas", false, "test the MAAS that MAAS_API_URL and MAAS_API_KEY name, not the simulator")
	wipe       = flag.String("wipe", "", "with -maas, the `system ids`, with commas, of up to three machines to commission, deploy and erase")
	series     = flag.String("series", "", "the `image` to deploy; by default MAAS's own")
	windows    = flag.String("windows", "", "with -wipe, a Windows image to deploy and its license key, as `image=key`")
)

// target is the MAAS under test.
type target struct {
	url       *url.URL // ends in /MAAS
	key       string
	transport http.RoundTripper
	machines  []string        // the system ids that may be written to
	windows   string          // as the flag gives it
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
func ownMAAS(optedIn bool, machines string, getenv func(string) string) (*target, error) {
	if !optedIn {
		if machines != "" {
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
	ids := strings.FieldsFunc(machines, func(r rune) bool { return r == ',' || r == ' ' })
	if len(ids) > 3 || len(slices.Compact(slices.Sorted(slices.Values(ids)))) != len(ids) {
		return nil, errors.New("-wipe takes up to three different system ids")
	}
	transport, err := trusting(getenv("MAAS_API_CACERT"))
	return &target{url: address, key: key, transport: transport, machines: ids, windows: *windows}, err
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

// simulated serves a site with Ready machines, three of which may be wiped, and one that someone else has deployed.
func simulated(t *testing.T, version string) target {
	maas, err := simulator.New(simulator.Options{Version: version, Machines: 5, Speed: 5000})
	must(t, err)
	t.Cleanup(maas.Close)
	server := httptest.NewServer(maas)
	t.Cleanup(server.Close)
	address, err := url.Parse(server.URL + "/MAAS")
	must(t, err)
	machines := maas.Machines()
	maas.AddImage("windows/win2019")
	site := target{
		url: address, key: simulator.AdminKey, transport: server.Client().Transport, simulator: maas,
		machines: []string{machines[2].SystemID, machines[3].SystemID, machines[4].SystemID}, windows: "win2019=AAAAA-BBBBB-CCCCC-DDDDD-EEEEE",
	}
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
		"a machine twice":       {optedIn: true, env: full, machine: "8xk3fq,8xk3fq", want: "three different"},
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
