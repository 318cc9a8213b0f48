package bench

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// onFakeClock runs measure with a MAAS that has one worker and the real one's costs, and the default config.
func onFakeClock(t *testing.T, machines int, measure func(*sitetest.World)) {
	t.Helper()
	sitetest.Run(t, simulator.Options{Machines: machines, Costs: true, Seed: 1}, func(w *sitetest.World) {
		w.Config.Poll = config.Default().Poll
		measure(w)
	})
}

func learnFleet(w *sitetest.World) {
	w.Eventually("the fleet is known", func() bool { return w.Site().Fleet.Status().Complete })
}

// doAll sends intents at once, each of which must succeed.
func doAll(w *sitetest.World, requests ...api.Request) (results []api.Intent) {
	for _, request := range requests {
		w.Send("", request)
	}
	for _, request := range requests {
		results = append(results, w.Succeeded(w.Await(request.ID)))
	}
	return results
}

// cost is what MAAS was asked during some time. costOf leaves the polls of the event log out of requests, but not of the rest.
type cost struct {
	requests, bytes, seconds float64
	took                     time.Duration
}

func costOf(maas *simulator.MAAS, work func()) cost {
	before, start := maas.Stats(), time.Now()
	work()
	after := maas.Stats()
	return cost{
		requests: float64(after.Requests - after.EventPolls - before.Requests + before.EventPolls),
		bytes:    float64(after.Bytes - before.Bytes), seconds: after.MAASSeconds - before.MAASSeconds, took: time.Since(start),
	}
}

// profile counts a MAAS's requests and their bytes by kind.
type profile struct {
	mu    sync.Mutex
	kinds map[string]cost
}

func newProfile() *profile { return &profile{kinds: map[string]cost{}} }

var idInPath = regexp.MustCompile(`(\w+)/\w+/`)

func startProfile(maas *simulator.MAAS) *profile {
	p := newProfile()
	maas.Intercept(p.intercept)
	return p
}

func (p *profile) intercept(r *http.Request, next func() *http.Response) (*http.Response, error) {
	response := next()
	p.add(r, int(response.ContentLength))
	return response, nil
}

func (p *profile) add(r *http.Request, bytes int) {
	query := r.URL.Query()
	path := idInPath.ReplaceAllString(strings.TrimPrefix(r.URL.Path, "/MAAS/api/2.0/"), "$1/ID/")
	filters := model.Without(slices.Sorted(maps.Keys(query)), "op")
	kind := strings.Join(slices.Concat([]string{r.Method, path, query.Get("op")}, filters), " ")
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kinds[kind] = cost{requests: p.kinds[kind].requests + 1, bytes: p.kinds[kind].bytes + float64(bytes)}
}

// sum adds up the kinds that start with prefix.
func (p *profile) sum(prefix string) (sum cost) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for kind, each := range p.kinds {
		if strings.HasPrefix(kind, prefix) {
			sum.requests, sum.bytes = sum.requests+each.requests, sum.bytes+each.bytes
		}
	}
	return sum
}

func (p *profile) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(p.kinds)) {
		fmt.Fprintf(&text, "\n%6.0f %8.2f MB  %s", p.kinds[kind].requests, megabytes(p.kinds[kind].bytes), kind)
	}
	return text.String()
}
