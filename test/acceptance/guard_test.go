package acceptance

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// guard is the agent's only way to MAAS. It passes on reads, and writes to one machine and one tag if it has them.
type guard struct {
	machine, tag string

	mu            sync.Mutex
	reads, writes int
	refused       []string
}

// serve returns the URL to give the agent.
func (g *guard) serve(t *testing.T, maas target) string {
	proxy := &httputil.ReverseProxy{
		Transport: maas.transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Path = strings.TrimPrefix(r.Out.URL.Path, "/MAAS")
			r.SetURL(maas.url)
		},
		ModifyResponse: func(r *http.Response) error {
			r.Header.Del("Location") // it would lead around the guard
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.admit(r) {
			proxy.ServeHTTP(w, r)
		} else {
			http.Error(w, "the acceptance suite does not allow this request", http.StatusBadRequest)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/MAAS"
}

func (g *guard) admit(r *http.Request) bool {
	form, err := peekForm(r)
	where := strings.TrimPrefix(path.Clean(r.URL.Path), "/MAAS/api/2.0/")
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	// Asking for the power state is a GET, but it calls the BMC and stores the answer.
	case err == nil && r.Method == http.MethodGet && form.Get("op") != "query_power_state":
		g.reads++
	case err == nil && g.machine != "" && g.isOurs(r.Method, where, form):
		g.writes++
	default:
		g.refused = append(g.refused, r.Method+" "+r.URL.RequestURI())
		return false
	}
	return true
}

func (g *guard) isOurs(method, where string, form url.Values) bool {
	only := func(value string, values ...[]string) bool {
		return slices.Equal(slices.Concat(values...), []string{value})
	}
	switch where {
	case "machines/" + g.machine:
		return method != http.MethodDelete
	case "machines":
		return only("allocate", form["op"]) && only(g.machine, form["system_id"])
	case "tags":
		return only(g.tag, form["name"])
	case "tags/" + g.tag:
		return only(g.machine, form["add"], form["remove"])
	}
	return strings.HasPrefix(where, "nodes/"+g.machine+"/")
}

// peekForm reads the query and the form, and leaves the body to be read again.
func peekForm(r *http.Request) (url.Values, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	copied := r.Clone(r.Context())
	r.Body, copied.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
	if err := copied.ParseMultipartForm(1 << 20); err != nil && !errors.Is(err, http.ErrNotMultipart) {
		return nil, err
	}
	return copied.Form, nil
}

func (g *guard) counts() (reads, writes int, refused []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.reads, g.writes, slices.Clone(g.refused)
}

func TestGuardRules(t *testing.T) {
	for _, c := range []struct {
		request, form    string
		readOnly, wiping bool
	}{
		{"GET machines/", "", true, true},
		{"GET machines/mine/?op=query_power_state", "", false, true},
		{"GET machines/other/?op=query_power_state", "", false, false},
		{"POST machines/mine/?op=deploy", "", false, true},
		{"POST machines/other/?op=deploy", "", false, false},
		{"DELETE machines/mine/", "", false, false},
		{"PUT nodes/mine/interfaces/7/", "mtu=1400", false, true},
		{"PUT nodes/mine2/interfaces/7/", "mtu=1400", false, false},
		{"POST machines/?op=allocate", "system_id=mine", false, true},
		{"POST machines/?op=allocate", "system_id=other", false, false},
		{"POST machines/?op=allocate", "", false, false},
		{"POST machines/", "system_id=mine", false, false},
		{"POST tags/", "name=ours", false, true},
		{"POST tags/", "name=web", false, false},
		{"POST tags/ours/?op=update_nodes", "remove=mine", false, true},
		{"POST tags/ours/?op=update_nodes", "add=mine&add=other", false, false},
		{"POST resourcepools/", "name=ours", false, false},
	} {
		for g, want := range map[*guard]bool{{}: c.readOnly, {machine: "mine", tag: "ours"}: c.wiping} {
			method, where, _ := strings.Cut(c.request, " ")
			r := httptest.NewRequestWithContext(t.Context(), method, "/MAAS/api/2.0/"+where, strings.NewReader(c.form))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			if got := g.admit(r); got != want {
				t.Errorf("%s %s, with the machine %q: admitted is %v, want %v", c.request, c.form, g.machine, got, want)
			}
		}
	}
}
