package metrics

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/maas-agent/maas-agent/api"
)

// Snapshot is the agent's state at one scrape.
type Snapshot struct {
	Health            api.Health
	IntentsByState    map[string]int
	MachinesByStatus  map[string]int
	AttentionByReason map[string]int
	// StockReady and StockWanted are by stock.
	StockReady, StockWanted map[string]int
	// Allocations counts the active ones.
	Allocations int
	// Backlog counts the intents that are stored in the stream and not yet recorded.
	Backlog uint64
	// UnpublishedEvents counts the events that are saved and not yet in the stream.
	UnpublishedEvents int
}

// gauges collects a Snapshot, so that a status that no machine has any more disappears.
type gauges struct {
	read atomic.Pointer[func() Snapshot]

	leader, ready, nats, reachable, complete, pollAge *prometheus.Desc
	intents, machines, attention                      *prometheus.Desc
	allocations, backlog, unpublished                 *prometheus.Desc
	stockReady, stockWanted                           *prometheus.Desc
	all                                               []*prometheus.Desc
}

func newGauges() *gauges {
	g := &gauges{}
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		desc := prometheus.NewDesc(prefix+name, help, append([]string{"site"}, labels...), nil)
		g.all = append(g.all, desc)
		return desc
	}
	g.leader = describe("leader", "1 on the site's active agent, 0 on a standby.")
	g.ready = describe("ready", "1 if the agent is ready, as /readyz says.")
	g.nats = describe("nats_connected", "1 if the agent is connected to NATS.")
	g.reachable = describe("maas_reachable", "1 if MAAS answers. Only the leader reports it.")
	g.complete = describe("fleet_complete", "0 while the agent is still learning the fleet.")
	g.pollAge = describe("poll_age_seconds", "Time since the last good poll of MAAS. Only the leader reports it.")
	g.intents = describe("intent_records", "Open intents, by state.", "state")
	g.machines = describe("machines", "Machines, by MAAS status.", "status")
	g.attention = describe("machines_needing_attention", "Machines that need a person, by reason.", "reason")
	g.allocations = describe("allocations", "Active allocations.")
	g.stockReady = describe("stock_ready", "Members of a stock that can be handed over now.", "stock")
	g.stockWanted = describe("stock_count", "Members that a stock is to have.", "stock")
	g.backlog = describe("intent_backlog", "Intents stored in the stream and not yet recorded.")
	g.unpublished = describe("unpublished_events", "Events saved and not yet in the stream.")
	return g
}

func (g *gauges) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range g.all {
		descs <- desc
	}
}

func (g *gauges) Collect(out chan<- prometheus.Metric) {
	read := g.read.Load()
	if read == nil {
		return
	}
	now := (*read)()
	health := now.Health
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{health.Site}, labels...)...)
	}
	// counts also reports the given keys when they are zero, so that graphs and alerts see them fall.
	counts := func(desc *prometheus.Desc, values map[string]int, always ...string) {
		for key, count := range values {
			gauge(desc, float64(count), strings.ToValidUTF8(key, "?"))
		}
		for _, key := range always {
			if _, found := values[key]; !found {
				gauge(desc, 0, key)
			}
		}
	}

	gauge(g.leader, oneIf(health.Leader))
	gauge(g.ready, oneIf(health.Ready))
	gauge(g.nats, oneIf(health.NATSConnected))
	gauge(g.complete, oneIf(health.Complete))
	if health.Leader {
		gauge(g.reachable, oneIf(health.MAASReachable))
		if !health.LastPoll.IsZero() {
			gauge(g.pollAge, time.Since(health.LastPoll).Seconds())
		}
	}
	counts(g.intents, now.IntentsByState, string(api.StateQueued), string(api.StateRunning))
	counts(g.machines, now.MachinesByStatus, "ready")
	counts(g.attention, now.AttentionByReason, "failed", "unmatched", "quarantined", "drifted", "erase_owed", "orphaned", "stale", "unconfirmed", "unhealthy", "outage")
	gauge(g.allocations, float64(now.Allocations))
	counts(g.stockReady, now.StockReady)
	counts(g.stockWanted, now.StockWanted)
	gauge(g.backlog, float64(now.Backlog))
	gauge(g.unpublished, float64(now.UnpublishedEvents))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
