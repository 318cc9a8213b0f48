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

// These are the tags that the agent names itself. A kernel tag's name goes on with a digest.
const (
	quarantinedTag = "maas-agent-quarantined"
	retiredTag     = "maas-agent-retired"
	kernelTag      = "maas-agent-kernel-"
)

// guard is the agent's only way to MAAS. It passes on reads, and writes to its machines and their tags. It lets no machine be deleted.
type guard struct {
	machines []string
	name     string // begins the name of each tag of the test's own
	// onDeploy is given the form of each deploy call.
	onDeploy func(systemID string, form url.Values)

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
	case err == nil && len(g.machines) > 0 && g.isOurs(r.Method, where, form):
		g.writes++
		if form.Get("op") == "deploy" && g.onDeploy != nil {
			g.onDeploy(path.Base(where), form)
		}
	default:
		g.refused = append(g.refused, r.Method+" "+r.URL.RequestURI())
		return false
	}
	return true
}

func (g *guard) isOurs(method, where string, form url.Values) bool {
	ours := func(ids ...string) bool {
		return len(ids) > 0 && !slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(g.machines, id) })
	}
	only := func(op string) bool { return slices.Equal(form["op"], []string{op}) }
	switch parts := strings.Split(where, "/"); {
	case where == "machines":
		return only("allocate") && ours(form["system_id"]...)
	case where == "tags":
		return len(form["name"]) == 1 && g.isOurTag(form.Get("name")) && form.Get("definition") == ""
	case parts[0] == "machines" && len(parts) == 2:
		return ours(parts[1]) && method != http.MethodDelete
	case parts[0] == "tags" && len(parts) == 2:
		return g.isOurTag(parts[1]) && only("update_nodes") && ours(slices.Concat(form["add"], form["remove"])...)
	default:
		return parts[0] == "nodes" && len(parts) > 2 && ours(parts[1])
	}
}

func (g *guard) isOurTag(name string) bool {
	return strings.HasPrefix(name, g.name) || strings.HasPrefix(name, kernelTag) || name == quarantinedTag || name == retiredTag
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
		{"POST tags/", "name=ours&definition=//node", false, false},
		{"POST tags/maas-agent-retired/?op=update_nodes", "add=mine", false, true},
		{"POST tags/maas-agent-retired/?op=update_nodes", "add=other", false, false},
		{"PUT tags/maas-agent-kernel-1f/", "kernel_opts=quiet&add=mine", false, false},
		{"DELETE tags/maas-agent-quarantined/", "", false, false},
		{"DELETE nodes/mine/", "", false, false},
		{"POST resourcepools/", "name=ours", false, false},
	} {
		for g, want := range map[*guard]bool{{}: c.readOnly, {machines: []string{"mine"}, name: "ours"}: c.wiping} {
			method, where, _ := strings.Cut(c.request, " ")
			r := httptest.NewRequestWithContext(t.Context(), method, "/MAAS/api/2.0/"+where, strings.NewReader(c.form))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			if got := g.admit(r); got != want {
				t.Errorf("%s %s, with the machines %q: admitted is %v, want %v", c.request, c.form, g.machines, got, want)
			}
		}
	}
}
