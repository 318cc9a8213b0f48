package agent

import (
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/metrics"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/query"
)

// healthTimeout leaves a probe its answer when the leader has frozen.
const healthTimeout = 250 * time.Millisecond

// ownHealth is what the process knows, whether or not it leads.
func (a *Agent) ownHealth() api.Health {
	health := api.Health{
		Site: string(a.config.Site), Agent: a.name, Version: a.options.Version, NATSConnected: a.nats.IsConnected(), Time: time.Now().UTC(),
	}
	health.Message = a.whyNotReady()
	health.Ready = health.Message == ""
	return health
}

// whyNotReady says why the agent is not ready, MAAS apart.
func (a *Agent) whyNotReady() string {
	if fault := a.faults.first(); fault != "" {
		return fault
	}
	if !a.nats.IsConnected() {
		return "not connected to NATS"
	}
	if leader := a.leading.Load(); leader != nil {
		if err := leader.held(); err != nil {
			return err.Error()
		}
	}
	if a.awaitsMigration.Load() {
		return "" // It can take over, and a rolling upgrade stops the old leader only once it is ready.
	}
	select {
	case <-a.serving:
		if a.records.Load() != nil {
			return ""
		}
	default:
	}
	return "the records have not been loaded yet"
}

func (a *Agent) health() api.Health {
	health := a.ownHealth()
	if leader := a.leading.Load(); leader != nil {
		health = leader.site.Describe(health)
		health.Leader = leader.held() == nil
		return health
	}
	if records := a.records.Load(); records != nil {
		health.Complete, health.Machines = query.View{Store: records}.Complete(), records.Machines.Len()
		for _, intent := range records.Intents.All() {
			if intent.Open() {
				health.OpenIntents++
			}
		}
	}
	// A standby's records are no fresher than the leader's.
	var leader api.Health
	if health.Ready && a.askLeader(context.Background(), healthCall, healthTimeout, nil, nil, &leader) == nil {
		if health.LastPoll, health.MAASSlow = leader.LastPoll, leader.MAASSlow; leader.MAASSlow {
			health.Message = leader.Message
		}
	}
	return health
}

func (a *Agent) snapshot() metrics.Snapshot {
	snapshot := metrics.Snapshot{
		Health: a.health(), IntentsByState: map[string]int{}, MachinesByStatus: map[string]int{}, AttentionByReason: map[string]int{},
		StockReady: map[string]int{}, StockWanted: map[string]int{},
	}
	if snapshot.Health.NATSConnected {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		snapshot.Backlog, _ = a.bus.Backlog(ctx) // A scrape does without it.
	}
	records := a.records.Load()
	if records == nil {
		return snapshot
	}
	snapshot.UnpublishedEvents = records.Unpublished()
	for _, intent := range records.Intents.All() {
		if intent.Open() {
			snapshot.IntentsByState[string(records.PublicIntent(intent).State)]++
		}
	}
	for _, machine := range records.Machines.All() {
		snapshot.MachinesByStatus[string(machine.Status)]++
		for _, attention := range machine.Public().Attention {
			snapshot.AttentionByReason[attention.Reason]++
		}
	}
	for _, allocation := range records.Allocations.All() {
		if allocation.Active() {
			snapshot.Allocations++
		}
		if allocation.IsStock() {
			snapshot.StockReady[allocation.Name], snapshot.StockWanted[allocation.Name] = model.Deref(allocation.Stock).Ready, allocation.Spec.Count
		}
	}
	return snapshot
}
