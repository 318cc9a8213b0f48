package allocation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

var seeds = flag.Int("seeds", 2, "how many random mixes of intents to run")

// Callers who allocate, queue, cancel and release at random on a slow MAAS, with restarts in between,
// get only outcomes that they asked for, and leave every machine as it was.
func TestChurn(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			sitetest.Run(t, simulator.Options{Version: sitetest.Versions[seed%2], Machines: 5, Costs: true}, func(w *world) {
				churn(w, rand.New(rand.NewPCG(uint64(seed), 0)))
			})
		})
	}
}

func churn(w *world, random *rand.Rand) {
	before := w.MAAS.Machines()
	sets := []string{numbered, labels + ", " + bondedBridge, labels + ", " + mirroredRoot}
	var intents, cancelled []string
	for range 10 {
		switch random.IntN(8) {
		case 0:
			w.Restart()
		case 1:
			if len(intents) > 0 {
				cancelled = append(cancelled, intents[random.IntN(len(intents))])
				w.Submit(`{kind: cancel, intent: %s}`, cancelled[len(cancelled)-1])
			}
		default:
			intents = append(intents, w.Submit(`{kind: allocate, count: %d, mark: %t, wait: 2h, ttl: %ds, set: {%s}}`,
				1+random.IntN(4), random.IntN(4) > 0, 30+random.IntN(60), sets[random.IntN(len(sets))]))
		}
		w.Pass(time.Duration(random.IntN(8000)) * time.Millisecond)
	}
	var started []time.Time
	for _, id := range intents {
		got := w.Await(id)
		if got.State == api.StateCancelled && slices.Contains(cancelled, id) {
			continue
		}
		if notes := notesOf(w.Succeeded(got)); notes != "" {
			for note := range strings.Lines(notes) {
				contains(w, note, "it is borrowed") // Only that lets it go out of order.
			}
			continue
		}
		started = append(started, w.Allocation(id).CreatedAt)
	}
	equal(w, "served in order of arrival", slices.IsSortedFunc(started, time.Time.Compare), true)
	w.Eventually("every lease has run out", func() bool {
		return !slices.ContainsFunc(intents, func(id string) bool { return w.Allocation(id).State == "active" })
	})
	asBefore(w, before...)
}
