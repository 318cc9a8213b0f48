package bench

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

var soakTime = flag.Duration("soak", 2*time.Minute, "how long machines are deployed and released while memory is watched")

func sizeRows(b *testing.B) []row {
	small, _ := filledRig(b, 1000)
	smallPeak := small.memory("VmHWM")
	small.stop()

	r, placed := filledRig(b, 10_000)
	peak := r.memory("VmHWM")
	queries := r.queryRow()
	first, last, cycles := r.soak()
	highest := r.memory("VmHWM")
	return []row{
		{"Peak memory, 10,000 machines and 10,000 open intents", fmt.Sprintf("%.0f MB", megabytes(highest)), "", "under 250 MB", highest < 250e6},
		{
			"Peak memory before the soak, 1,000 and 10,000 of each", fmt.Sprintf("%.0f MB and %.0f MB", megabytes(smallPeak), megabytes(peak)),
			"", "no worse than linear", peak <= 10*smallPeak,
		},
		{
			"Memory early and late in a soak at that size",
			fmt.Sprintf("%.0f MB and %.0f MB, over %s and %d deployments", megabytes(first), megabytes(last), *soakTime, cycles),
			"", "flat: within 5%", 100*last <= 105*first,
		},
		queries,
		{Measure: "10,000 intents all checked against 10,000 machines", Agent: fmt.Sprintf("%.1f s", placed.Seconds())},
	}
}

// filledRig has as many open intents as machines. It also returns how long each intent's first look at the fleet took in all.
func filledRig(b *testing.B, size int) (*rig, time.Duration) {
	// The history of ended intents grows until this limit, which a short soak would not reach.
	r := startRig(b, size, "MAAS_AGENT_RETENTION__INTENTS=100")
	waiting, start := r.count(api.DefaultSite.EventSubject("intent", "*", "progress")), time.Now()
	r.publish(api.DefaultSite.IntentSubject(api.KindAllocate, ""), waitingIntents(size))
	r.await("each intent says why it waits", func() bool { return waiting.Load() >= int64(size) })
	return r, time.Since(start)
}

// queryRow takes the slowest of several kinds of query, through NATS and the Go client.
func (r *rig) queryRow() row {
	ctx := r.b.Context()
	machines := func(query api.Query) func() error {
		return func() error {
			page, err := r.client.Machines(ctx, query)
			query.Next = page.Next
			return err
		}
	}
	intents := func(query api.Query) func() error {
		return func() error {
			page, err := r.client.Intents(ctx, query)
			query.Next = page.Next
			return err
		}
	}
	// This process also holds MAAS and NATS, and collecting their heap would take both cores from the agent.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var slowest time.Duration
	var which string
	for _, kind := range []struct {
		name string
		ask  func() error
	}{
		{"100 machines", machines(api.Query{})},
		{"a machine by serial", machines(api.Query{Name: "SIM009999"})},
		{"machines by a tag that none has", machines(api.Query{Tags: []string{"gpu"}})},
		{"100 intents", intents(api.Query{})},
		{"an intent by label", intents(api.Query{Labels: map[string]string{"job": "9999"}})},
		{"intents by a state that none has", intents(api.Query{State: string(api.StateRunning)})},
	} {
		runtime.GC()
		times := make([]time.Duration, 500)
		for n := range times {
			start := time.Now()
			must(r.b, kind.ask())
			times[n] = time.Since(start)
		}
		p99 := percentile(times, 99)
		r.b.Logf("%s: median %s, p99 %s", kind.name, percentile(times, 50).Round(10*time.Microsecond), p99.Round(10*time.Microsecond))
		if p99 > slowest {
			slowest, which = p99, kind.name
		}
	}
	return row{
		"A page of a query at that size", fmt.Sprintf("p99 %.1f ms for the slowest kind, %s", slowest.Seconds()*1000, which),
		"", "p99 under 20 ms", slowest < 20*time.Millisecond,
	}
}

// soak deploys and releases machines, and returns the median resident size in its second quarter and its last.
func (r *rig) soak() (early, late int64, deployed int) {
	const atOnce = 20
	do := func(request api.Request) {
		result, err := r.client.Do(r.b.Context(), request, nil)
		must(r.b, err)
		if result.State != api.StateSucceeded {
			r.b.Fatalf("%s has %s: %v", result.ID, result.State, result.Error)
		}
	}
	var sizes []int64
	for start := time.Now(); time.Since(start) < *soakTime || len(sizes) < 4; deployed += atOnce {
		name := fmt.Sprintf("soak-%d", deployed)
		do(api.Request{ID: name, Kind: api.KindDeploy, Count: atOnce, Set: &api.Set{Tags: []string{"soak"}}})
		sizes = append(sizes, r.memory("VmRSS"))
		do(api.Request{ID: name + "-end", Kind: api.KindRelease, Allocation: name})
		sizes = append(sizes, r.memory("VmRSS"))
	}
	median := func(sizes []int64) int64 { return slices.Sorted(slices.Values(sizes))[len(sizes)/2] }
	quarter := len(sizes) / 4
	return median(sizes[quarter : 2*quarter]), median(sizes[len(sizes)-quarter:]), deployed
}
