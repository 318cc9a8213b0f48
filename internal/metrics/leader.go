package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

func leaderGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help+" Only the leader reports it.", append([]string{"site"}, labels...), nil)
}

var (
	receiverFailing = leaderGauge("receiver_failing", "1 if the last post to a receiver failed.", "receiver")
	membersMissing  = leaderGauge("members_missing", "Members that a declared allocation has lost.", "allocation")
	repairStopped   = leaderGauge("repair_stopped", "1 while repair, or the refilling of a stock, needs a person.", "allocation", "reason")
	rolloutLeft     = leaderGauge("rollout_members_left", "Members that an open apply has yet to reinstall or remove.", "allocation")
	rolloutIdle     = leaderGauge("rollout_idle_seconds", "Time since a rollout began or ended a step, less its pause.", "allocation")
	rolloutFailed   = leaderGauge("rollout_failed", "1 if the last apply of an allocation was a rollout, and failed.", "allocation")
)

// Lead reports on the leader's declared allocations and its receivers, until stop is called.
func (m *Metrics) Lead(site api.Site, records *store.Store, failing func() map[string]bool) (stop func()) {
	collector := &leader{site, records, failing}
	m.registry.MustRegister(collector)
	return func() { m.registry.Unregister(collector) }
}

type leader struct {
	site    api.Site
	records *store.Store
	failing func() map[string]bool
}

func (*leader) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{receiverFailing, membersMissing, repairStopped, rolloutLeft, rolloutIdle, rolloutFailed} {
		descs <- desc
	}
}

func (l *leader) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{string(l.site)}, labels...)...)
	}
	for name, failing := range l.failing() {
		gauge(receiverFailing, oneIf(failing), name)
	}
	for _, allocation := range l.records.Allocations.All() {
		if !allocation.Active() || allocation.Spec == nil {
			continue
		}
		gauge(membersMissing, float64(len(allocation.Missing)), allocation.Name)
		for _, reason := range []string{model.ReasonFailed, model.ReasonOutage} {
			stopped := slices.ContainsFunc(allocation.Attention, func(a api.Attention) bool { return a.Reason == reason })
			gauge(repairStopped, oneIf(stopped), allocation.Name, reason)
		}
		r := l.rolloutOf(allocation)
		gauge(rolloutLeft, float64(r.left), allocation.Name)
		gauge(rolloutIdle, r.idle.Seconds(), allocation.Name)
		gauge(rolloutFailed, oneIf(r.failed), allocation.Name)
	}
}

type rollout struct {
	left   int
	idle   time.Duration
	failed bool
}

func (l *leader) rolloutOf(allocation *model.Allocation) (r rollout) {
	intent := l.records.Intents.Get(allocation.SpecIntent)
	if intent == nil {
		return r
	}
	rolls := func(action api.Action) bool { return action == api.ActionReinstall || action == api.ActionRemove }
	r.failed = intent.Outcome == api.StateFailed && slices.ContainsFunc(intent.Result, func(m api.IntentMachine) bool { return rolls(m.Action) })
	moves := []time.Time{intent.AcceptedAt}
	for _, task := range l.records.TasksOf(intent) {
		if rolls(task.Action) && !task.Done() {
			r.left++
		}
		for _, step := range task.Steps {
			moves = append(moves, step.StartedAt, step.EndedAt)
		}
	}
	if r.left > 0 {
		r.idle = max(time.Since(slices.MaxFunc(moves, time.Time.Compare))-time.Duration(model.Deref(intent.Request.Rollout).Pause), 0)
	}
	return r
}
