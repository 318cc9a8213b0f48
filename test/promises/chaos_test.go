package promises

import (
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/metrics"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

var (
	soak     = flag.Int("soak", 0, "how many intents TestSoak sends; with 0 it runs three rounds, with fixed seeds")
	soakSeed = flag.Uint64("seed", 0, "the seed of TestSoak's first round; the default is random")
)

const (
	// roundSize is how many intents one site gets. Each round has a seed of its own, so a replay is short.
	roundSize   = 100
	chaosFleet  = 12
	defaultSeed = 1
)

func TestSoak(t *testing.T) {
	first := *soakSeed
	switch {
	case first != 0:
	case *soak == 0:
		first = defaultSeed
	default:
		first = rand.Uint64N(1e9) + 1
	}
	total := tally{counts: map[string]int{}}
	t.Cleanup(func() { t.Logf("from seed %d: %v", first, total.counts) })
	for round := range uint64(max((*soak+roundSize-1)/roundSize, 3)) {
		seed := first + round
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("to replay: go test ./test/promises -run TestSoak -seed=%d -count=10 -timeline", seed)
				}
			})
			options := simulator.Options{Version: sitetest.Versions[seed%2], Machines: chaosFleet, Seed: seed, EventLag: time.Duration(seed%3) * time.Second}
			keep(t, options, func(r *rig) { chaos(r, seed, &total) })
		})
	}
}

type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string, count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what] += count
}

func chaos(r *rig, seed uint64, total *tally) {
	r.Metrics = metrics.New("test")
	r.Config.Limits.Deploying, r.Config.Limits.Commissioning, r.Config.Retention.Intents = 4, 2, 40
	if seed%4 < 2 {
		r.Config.Secrets.Key = secretsKey
	}
	r.befall((&weather{rig: r, seed: seed, counts: map[string]uint64{}, total: total}).decide)
	c := newCrowd(r, rand.New(rand.NewPCG(seed, 0)))
	c.clustered, c.stocked = seed%3 != 1, seed%3 == 0
	for len(r.sent) < roundSize {
		c.act()
		if c.chance(2) {
			r.Pass(time.Duration(c.random.IntN(90_000)) * time.Millisecond)
		}
	}
	r.Pass(10 * time.Minute)
	r.befall(nil)
	c.repair()
	r.settle()
	r.auditEnd()

	succeeded := 0
	r.locked(func() {
		total.add("races lost", r.ledger.races)
		for _, request := range r.sent {
			outcome := r.ledger.outcomes[request.ID]
			total.add("intents", 1)
			if outcome.Error != nil {
				total.add("failed with "+string(outcome.Error.Code), 1)
			} else if total.add(string(outcome.State), 1); outcome.State == "succeeded" {
				succeeded++
			}
		}
	})
	// An agent that did nothing would keep most of the promises.
	if succeeded < roundSize/10 {
		r.T.Errorf("only %d intents succeeded", succeeded)
	}
	r.releaseAll()
	for _, m := range r.MAAS.Machines() {
		if agents(m) && !r.excused(m.SystemID) {
			r.breach(noLeak, "%s is still %s after every allocation was released", m.SystemID, m.Status)
		}
	}
}

// weather decides each call's fault from the seed, the call's name and how often that name has come.
// So the same calls meet the same faults even when goroutines take other turns.
type weather struct {
	rig                  *rig
	seed                 uint64
	counts               map[string]uint64
	maasBack, bucketBack time.Time
	total                *tally
}

func (w *weather) decide(c call) fault {
	name, f := w.pick(c)
	if name != "" {
		w.total.add(name, 1)
	}
	return f
}

func (w *weather) pick(c call) (name string, f fault) {
	if c.toMAAS && time.Now().Before(w.maasBack) || !c.toMAAS && time.Now().Before(w.bucketBack) {
		return "", fault{refused: true}
	}
	w.counts[c.name]++
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, c.name, w.counts[c.name])
	random := rand.New(rand.NewPCG(w.seed, hash.Sum64()))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	upTo := func(longest time.Duration) time.Duration { return time.Duration(1 + random.Int64N(int64(longest))) }

	switch {
	case c.toMAAS && c.write && oneIn(50), c.write && oneIn(600):
		return "crashes", fault{dropped: oneIn(2), down: upTo([]time.Duration{time.Second, 10 * time.Second, longDown}[random.IntN(3)])}
	case c.write && oneIn(50):
		return "lost requests and replies", fault{dropped: oneIn(2), unanswered: true}
	case !c.toMAAS && oneIn(2000):
		// Any longer, and the agent would lose its lease, which is a crash.
		const outage, lastPause = 5 * time.Second, 4 * time.Second
		w.bucketBack = time.Now().Add(outage)
		w.rig.ledger.stalled(outage + lastPause)
		return "NATS outages", fault{refused: true}
	case !c.toMAAS:
	case oneIn(60):
		statuses := []int{http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}
		status := statuses[random.IntN(len(statuses))]
		return "5xx replies", fault{status: status, dropped: status == http.StatusServiceUnavailable || oneIn(2)}
	case oneIn(100):
		return "slow replies", fault{stall: upTo(30 * time.Second)}
	case c.write && oneIn(100):
		return "late requests", fault{late: true, status: http.StatusGatewayTimeout}
	case oneIn(1500):
		w.maasBack = time.Now().Add(upTo(5 * time.Minute))
		return "MAAS outages", fault{refused: true}
	}
	return "", fault{}
}
