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
	"github.com/maas-agent/maas-agent/internal/model"
)

var soakTime = flag.Duration("soak", 2*time.Minute, "how long machines are deployed and released while memory is watched")

func sizeRows(b *testing.B) []row {
	small, smallCPU := filledRig(b, 1000)
	smallPeak := small.memory("VmHWM")
	small.stop()

	r, cpu := filledRig(b, fullSite)
	peak := r.memory("VmHWM")
	queries := r.queryRow()
	first, last, cycles := r.soak()
	highest := r.memory("VmHWM")
	rows := []row{
		{"Peak memory in a full site of 10,000 machines", fmt.Sprintf("%.0f MB", megabytes(highest)), "under 250 MB", highest < 250e6},
		{
			"Memory early and late in a soak there",
			fmt.Sprintf("%.0f MB and %.0f MB, over %s and %d deployments", megabytes(first), megabytes(last), *soakTime, cycles),
			"flat: within 5%", 100*last <= 105*first,
		},
		queries,
		{"Full sites of 1,000 and 10,000: memory once filled", fmt.Sprintf("%.0f MB and %.0f MB", megabytes(smallPeak), megabytes(peak)), linear, peak <= 10*smallPeak},
	}
	for n, stage := range stages {
		rows = append(rows, row{"The same: CPU time " + stage, fmt.Sprintf("%.2f s and %.2f s", smallCPU[n].Seconds(), cpu[n].Seconds()), linear, cpu[n] <= 10*smallCPU[n]})
	}
	return rows
}

const (
	fullSite = 10_000
	linear   = "at most ten times as much"
)

var stages = [...]string{"to read the fleet", "to deploy the allocations and stock", "to take in the intents", "in an idle minute"}

// declarations are what a full site holds: an allocation of two for every 50 machines, and a twentieth of the fleet in stock.
func declarations(machines int) (requests []api.Request) {
	declare := func(name string, count int, stock *api.Stock) {
		requests = append(requests, api.Request{ID: name, Kind: api.KindApply, Allocation: name, Match: &api.Match{}, Count: count, Stock: stock})
	}
	for n := range machines / 50 {
		declare(fmt.Sprint("declared-", n), 2, nil)
	}
	for n := range machines / 1000 {
		declare(fmt.Sprint("stock-", n), 50, &api.Stock{})
	}
	return requests
}

// filledRig is a full site, with as many open intents as machines. It also returns the agent's CPU time in each stage.
func filledRig(b *testing.B, size int) (r *rig, cpu [len(stages)]time.Duration) {
	var before time.Duration
	for n, stage := range [len(stages)]func(){
		// The history of ended intents grows until its limit, which a short soak would not reach.
		func() { r = startRig(b, size, "MAAS_AGENT_RETENTION__INTENTS=100", "MAAS_AGENT_MAAS__RATE=1000") },
		func() {
			for requests := range slices.Chunk(declarations(size), 10) {
				r.do(requests...)
			}
		},
		func() {
			waiting := r.count(api.DefaultSite.EventSubject("intent", "*", "progress"))
			r.publish(api.DefaultSite.IntentSubject(api.KindAllocate, ""), waitingIntents(size))
			r.await("each intent says why it waits", func() bool { return waiting.Load() >= int64(size) })
		},
		func() { time.Sleep(time.Minute) },
	} {
		stage()
		cpu[n], before = r.cpu()-before, r.cpu()
	}
	page, err := r.client.Allocations(b.Context(), api.Query{Limit: 1000})
	must(b, err)
	ready := 0
	for _, allocation := range page.Items {
		ready += model.Deref(allocation.Stock).Ready
	}
	if ready != size/20 {
		b.Fatalf("%d machines wait in stock, want %d", ready, size/20)
	}
	return r, cpu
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
		"p99 under 20 ms", slowest < 20*time.Millisecond,
	}
}

// soak deploys and releases machines, and returns the median resident size in its second quarter and its last.
func (r *rig) soak() (early, late int64, deployed int) {
	const atOnce = 20
	var sizes []int64
	for start := time.Now(); time.Since(start) < *soakTime || len(sizes) < 4; deployed += atOnce {
		name := fmt.Sprintf("soak-%d", deployed)
		r.do(api.Request{ID: name, Kind: api.KindDeploy, Count: atOnce, Set: &api.Set{Tags: []string{"soak"}}})
		sizes = append(sizes, r.memory("VmRSS"))
		r.do(api.Request{ID: name + "-end", Kind: api.KindRelease, Allocation: name})
		sizes = append(sizes, r.memory("VmRSS"))
	}
	median := func(sizes []int64) int64 { return slices.Sorted(slices.Values(sizes))[len(sizes)/2] }
	quarter := len(sizes) / 4
	return median(sizes[quarter : 2*quarter]), median(sizes[len(sizes)-quarter:]), deployed
}
