package bench

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/config"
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

// varyBoots has each server take up to half a minute to power on. Otherwise all would
// take the same time to the millisecond, and any poller's luck would repeat for each.
func varyBoots(maas *simulator.MAAS) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	maas.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
		if r.Method == http.MethodPost {
			mu.Lock()
			maas.SetBMCDelay(time.Second + time.Duration(random.Int64N(int64(30*time.Second))))
			mu.Unlock()
		}
		return next(), nil
	})
}

func learnFleet(w *sitetest.World) {
	w.Eventually("the fleet is known", func() bool { return w.Site().Fleet.Status().Complete })
}

// cost is what MAAS was asked during some time.
type cost struct {
	// requests leaves out the polls of the event log. The bytes and seconds count them.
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

func (c cost) String() string {
	return fmt.Sprintf("%.0f requests, %.1f MB, %.0f MAAS-seconds", c.requests, megabytes(c.bytes), c.seconds)
}

// above takes away what idle would have cost in the same time.
func (c cost) above(idle cost) cost {
	share := c.took.Seconds() / idle.took.Seconds()
	return cost{c.requests - idle.requests*share, c.bytes - idle.bytes*share, c.seconds - idle.seconds*share, c.took}
}

var idInPath = regexp.MustCompile(`(\w+)/\w+/`)

// profile counts the requests since a time by their kind.
func profile(maas *simulator.MAAS, since time.Time) string {
	counts := map[string]int{}
	for _, r := range maas.Requests() {
		if !r.Time.Before(since) {
			path := idInPath.ReplaceAllString(strings.TrimPrefix(r.Path, "/MAAS/api/2.0/"), "$1/ID/")
			filters := slices.DeleteFunc(slices.Sorted(maps.Keys(r.Query)), func(key string) bool { return key == "op" })
			counts[strings.Join(slices.Concat([]string{r.Method, path, r.Op}, filters), " ")]++
		}
	}
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&text, "\n%5d %s", counts[kind], kind)
	}
	return text.String()
}
