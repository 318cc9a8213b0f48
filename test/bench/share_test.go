package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

var daySeed = flag.Uint64("day", 1, "the `seed` of the day on which three callers share a lab")

const (
	labSize   = 24
	day       = 24 * time.Hour
	mostSmall = 2 // A request for more is a large one.
)

type booking struct {
	id, caller string
	at, lease  time.Duration
	machines   int
}

// seededDay asks for about three quarters of the lab's time, at random moments.
func seededDay() (bookings []booking) {
	random := rand.New(rand.NewPCG(*daySeed, 0))
	between := func(least, most int) int { return least + random.IntN(most-least+1) }
	for _, kind := range []struct {
		caller            string
		requests          int
		machines, minutes [2]int
	}{{"ci", 240, [2]int{1, 2}, [2]int{10, 30}}, {"dev", 60, [2]int{1, 2}, [2]int{30, 120}}, {"research", 8, [2]int{8, 16}, [2]int{60, 180}}} {
		for n := range kind.requests {
			bookings = append(bookings, booking{
				id: fmt.Sprint(kind.caller, n), caller: kind.caller, at: time.Duration(random.Int64N(int64(day))),
				machines: between(kind.machines[0], kind.machines[1]), lease: time.Duration(between(kind.minutes[0], kind.minutes[1])) * time.Minute,
			})
		}
	}
	slices.SortFunc(bookings, func(a, b booking) int { return int(a.at - b.at) })
	return bookings
}

type dayResult struct {
	small, large []time.Duration
	unserved     int
	// used is the part of the day's machine time that was leased.
	used float64
}

// playDay sends the bookings to the agent. For first come, first served they all come from one caller, who
// gives no lease and releases each when its time is up, so that there are no turns to take and nothing can borrow.
func playDay(t *testing.T, bookings []booking, firstCome bool) (result dayResult) {
	onFakeClock(t, labSize, func(w *sitetest.World) {
		w.Config.Callers = map[string]config.Caller{"ci": {}, "dev": {}, "research": {}}
		w.Config.Poll.Events = api.Duration(10 * time.Second) // A day of polls would be most of the work.
		learnFleet(w)
		start := time.Now()
		var mu sync.Mutex
		var users sync.WaitGroup
		for _, b := range bookings {
			time.Sleep(time.Until(start.Add(b.at)))
			r := api.Request{ID: b.id, Kind: api.KindAllocate, Count: b.machines, Wait: api.Duration(day / 2), TTL: api.Duration(b.lease)}
			if firstCome {
				b.caller, r.TTL = "ci", 0
			}
			w.Send(b.caller, r)
			users.Go(func() {
				intent := w.Await(b.id)
				got := w.Allocation(b.id).CreatedAt
				if intent.State == api.StateSucceeded && firstCome {
					time.Sleep(time.Until(got.Add(b.lease)))
					w.Send(b.caller, api.Request{ID: b.id + "-end", Kind: api.KindRelease, Allocation: b.id})
				}
				mu.Lock()
				defer mu.Unlock()
				switch waited := got.Sub(intent.CreatedAt); {
				case intent.State != api.StateSucceeded:
					result.unserved++
					return
				case b.machines <= mostSmall:
					result.small = append(result.small, waited)
				default:
					result.large = append(result.large, waited)
				}
				result.used += float64(b.machines) * max(min(b.lease, day-got.Sub(start)), 0).Hours() / (labSize * day.Hours())
			})
		}
		users.Wait()
	})
	return result
}

func mean(samples []time.Duration) (sum time.Duration) {
	for _, sample := range samples {
		sum += sample
	}
	return sum / time.Duration(len(samples))
}

func shareRows(t *testing.T) []row {
	bookings := seededDay()
	shared, firstCome := playDay(t, bookings, false), playDay(t, bookings, true)
	small := func(r dayResult) string {
		return fmt.Sprintf("mean %.1f min; p95 %.0f min", mean(r.small).Minutes(), percentile(r.small, 95).Minutes())
	}
	large := func(r dayResult) string {
		return fmt.Sprintf("mean %.0f min; longest %.0f min; %d requests unserved", mean(r.large).Minutes(), slices.Max(r.large).Minutes(), r.unserved)
	}
	used := func(r dayResult) string { return fmt.Sprintf("%.0f%%", 100*r.used) }
	both := func(show func(dayResult) string) string {
		return show(shared) + " (first come: " + show(firstCome) + ")"
	}
	return []row{
		{"A shared day: the wait of small requests", both(small), "under half the mean", 2*mean(shared.small) < mean(firstCome.small)},
		{"The same day: the wait of large requests", both(large), "all served", shared.unserved == 0},
		{Measure: "The same day: utilisation", Figure: both(used)},
	}
}
