// Package metrics keeps the agent's Prometheus metrics.
package metrics

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/maas-agent/maas-agent/api"
)

const prefix = "maas_agent_"

// Metrics is one agent's metrics.
type Metrics struct {
	registry *prometheus.Registry
	gauges   *gauges

	intents        *prometheus.CounterVec
	intentSeconds  *prometheus.HistogramVec
	waitSeconds    *prometheus.HistogramVec
	stepSeconds    *prometheus.HistogramVec
	requests       *prometheus.CounterVec
	requestSeconds *prometheus.HistogramVec
	reloads        *prometheus.CounterVec
	stockAsked     *prometheus.CounterVec
	posts          *prometheus.CounterVec
	policiesValid  prometheus.Gauge
}

// New returns metrics with a registry of their own.
func New(version string) *Metrics {
	// Work runs from a rename, under a second, to a disk erase of hours.
	workBuckets := []float64{0.25, 1, 5, 15, 60, 180, 300, 450, 600, 900, 1200, 1800, 3600, 14400}
	waitBuckets := []float64{1, 15, 60, 300, 900, 1800, 3600, 7200, 14400, 43200, 86400}
	requestBuckets := []float64{0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60}

	registry := prometheus.NewRegistry()
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, labels)
	}
	m := &Metrics{
		registry:       registry,
		gauges:         newGauges(),
		intents:        counter("intents_total", "Intents that have ended.", "kind", "outcome"),
		intentSeconds:  histogram("intent_duration_seconds", "Time from storing an intent to its outcome.", workBuckets, "kind", "outcome"),
		waitSeconds:    histogram("wait_duration_seconds", `Time that an intent waited for machines. The caller is "" for the operator.`, waitBuckets, "caller"),
		stepSeconds:    histogram("step_duration_seconds", "Time that one machine spent in one step.", workBuckets, "kind", "step"),
		requests:       counter("maas_requests_total", `Requests to MAAS, by HTTP status or "none" for no answer.`, "op", "status"),
		requestSeconds: histogram("maas_request_duration_seconds", "Time that MAAS took to answer.", requestBuckets, "op"),
		stockAsked:     counter("stock_machines_total", "Machines asked of a stock: a hit was handed over, a miss deployed from cold.", "stock", "result"),
		posts:          counter("notifications_total", "Posts to a receiver, delivered or failed.", "receiver", "result"),
		reloads:        counter("policy_reloads_total", "Edits of the policies, loaded or refused.", "result"),
		policiesValid: with.NewGauge(prometheus.GaugeOpts{
			Name: prefix + "policies_valid", Help: "0 while the last edit of the policies stands refused.",
		}),
	}
	with.NewGauge(prometheus.GaugeOpts{
		Name: prefix + "build_info", Help: "Always 1, with the agent's version.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	registry.MustRegister(m.gauges, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.policiesValid.Set(1)
	m.startAtZero()
	return m
}

// startAtZero makes the series whose first increase an alert must see.
func (m *Metrics) startAtZero() {
	for _, kind := range api.Kinds() {
		for _, outcome := range []string{"succeeded", "failed", "cancelled", "rejected"} {
			m.intents.WithLabelValues(string(kind), outcome)
		}
	}
	m.reloads.WithLabelValues("loaded")
	m.reloads.WithLabelValues("refused")
}

// Handler serves the metrics to Prometheus.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// IntentEnded counts an intent's outcome.
func (m *Metrics) IntentEnded(kind, outcome string, took time.Duration) {
	// A rejected intent's kind is whatever its sender wrote, which must not make series without end.
	if !slices.Contains(api.Kinds(), api.Kind(kind)) {
		kind = "unknown"
	}
	m.intents.WithLabelValues(kind, outcome).Inc()
	m.intentSeconds.WithLabelValues(kind, outcome).Observe(took.Seconds())
}

// WaitEnded times an intent's wait for machines. The caller must be one of the config's.
func (m *Metrics) WaitEnded(caller string, took time.Duration) {
	m.waitSeconds.WithLabelValues(caller).Observe(took.Seconds())
}

// StepEnded times one machine's step.
func (m *Metrics) StepEnded(kind, step string, took time.Duration) {
	m.stepSeconds.WithLabelValues(kind, step).Observe(took.Seconds())
}

// StockAsked counts the machines of one deploy from a stock, whose name is the operator's choice.
func (m *Metrics) StockAsked(stock string, hits, misses int) {
	m.stockAsked.WithLabelValues(stock, "hit").Add(float64(hits))
	m.stockAsked.WithLabelValues(stock, "miss").Add(float64(misses))
}

// MAASRequest counts and times a request. The status is 0 if MAAS did not answer.
// The op must come from a fixed set, and so hold no ids.
func (m *Metrics) MAASRequest(op string, status int, took time.Duration) {
	answer := "none"
	if status > 0 {
		answer = strconv.Itoa(status)
	}
	m.requests.WithLabelValues(op, answer).Inc()
	m.requestSeconds.WithLabelValues(op).Observe(took.Seconds())
}

// PoliciesReloaded counts an edit of the policies.
func (m *Metrics) PoliciesReloaded(ok bool) {
	result := "refused"
	if ok {
		result = "loaded"
	}
	m.reloads.WithLabelValues(result).Inc()
	m.policiesValid.Set(oneIf(ok))
}

// Notified counts a post to one of the config's receivers.
func (m *Metrics) Notified(receiver string, ok bool) {
	result := "failed"
	if ok {
		result = "delivered"
	}
	m.posts.WithLabelValues(receiver, result).Inc()
}

// Gauges sets where each scrape reads the agent's present state. A later call replaces it.
func (m *Metrics) Gauges(read func() Snapshot) {
	m.gauges.read.Store(&read)
}
