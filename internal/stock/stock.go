// Package stock keeps track of the members that wait in a stock, and gives their services their claims.
package stock

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	// heardWithin is how lately a member must have called to be handed over. Its long polls are shorter.
	heardWithin = 40 * time.Second
	// callsBack is how long a new leader gives the services to find it. A poll that a standby holds for a dead leader has to run out first.
	callsBack = 35 * time.Second
)

// Meter counts the machines that are asked of a stock.
type Meter interface {
	StockAsked(stock string, hits, misses int)
}

// Manager hears the services for one leader. When each last called is kept in memory only, so that
// waiting costs no writes, and no record from before this leader makes a machine ready.
type Manager struct {
	store   *store.Store
	fleet   *fleet.Fleet
	engine  *engine.Engine
	drafter *planner.Drafter
	meter   Meter
	// back is told of a stock whose member has begun to ask, or does so again.
	back func(name string)

	mu       sync.Mutex
	services map[string]*service
	// asked is what has yet to be added to each stock's hits and misses.
	asked map[string]api.StockLevel
}

type service struct {
	heard time.Time
	// changed is closed when its record does.
	changed chan struct{}
}

// New returns a manager for one leader.
func New(records *store.Store, machines *fleet.Fleet, intents *engine.Engine, drafter *planner.Drafter, meter Meter) *Manager {
	m := &Manager{store: records, fleet: machines, engine: intents, drafter: drafter, meter: meter, services: map[string]*service{}, asked: map[string]api.StockLevel{}}
	records.Machines.OnChange(m.machineChanged)
	intents.OnUnlock(func(lock string) {
		if record := records.Machines.Get(strings.TrimPrefix(lock, engine.MachineSignal(""))); record != nil && record.Hold.Service != nil {
			intents.Signal(Signal(record.Hold.Allocation))
		}
	})
	return m
}

// OnReady has tell called when a stock's level may have risen. It must be called before any service does.
func (m *Manager) OnReady(tell func(name string)) { m.back = tell }

// Signal fires when a member of a stock may have become ready.
func Signal(name string) string { return "stock:" + name }

func (m *Manager) machineChanged(before, after *model.MachineRecord) {
	if before == nil || before.Hold.Service == nil || after != nil && after.Hold.Service == before.Hold.Service {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.services[before.SystemID]; s != nil {
		close(s.changed)
		if s.changed = make(chan struct{}); after == nil || len(model.Deref(after.Hold.Service).Tokens) == 0 {
			delete(m.services, before.SystemID)
		}
	}
}

// Heard is when a machine's service last called this leader, or zero.
func (m *Manager) Heard(id string) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return model.Deref(m.services[id]).heard
}

// Waiting reports whether a member runs, has never been claimed, and is asking now.
func (m *Manager) Waiting(record *model.MachineRecord) bool {
	return model.Deref(record.Hold.Service).State == model.ServiceWaiting && record.Status == model.StatusDeployed && !record.Hold.Releasing() &&
		time.Since(m.Heard(record.SystemID)) < heardWithin
}

// Ready lists the members that can be handed over now.
func (m *Manager) Ready(stock *model.Allocation) []*model.MachineRecord {
	return slices.DeleteFunc(m.fleet.Members(stock.Name), func(record *model.MachineRecord) bool {
		return !m.Waiting(record) || model.Deref(record.Hold.Deployment).Source != stock.SpecIntent ||
			record.Locked || record.Quarantined() || len(record.Hold.Alerts) > 0 || m.engine.LockedBy(engine.MachineSignal(record.SystemID)) != ""
	})
}

// CallingBack returns until when members that waited under the last leader may still be finding this one.
func (m *Manager) CallingBack(stock *model.Allocation) (until time.Time) {
	if slices.ContainsFunc(m.fleet.Members(stock.Name), func(record *model.MachineRecord) bool {
		return model.Deref(record.Hold.Service).State == model.ServiceWaiting && m.Heard(record.SystemID).IsZero()
	}) {
		return m.engine.Started().Add(callsBack)
	}
	return until
}

// Count notes how many machines a stock has given, and how many it has not had.
func (m *Manager) Count(name string, hits, misses int) {
	m.meter.StockAsked(name, hits, misses)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.asked[name] = api.StockLevel{Hits: m.asked[name].Hits + hits, Misses: m.asked[name].Misses + misses}
}

// Publish brings a stock's level up to date in its record.
func (m *Manager) Publish(ctx context.Context, name string) (*model.Allocation, error) {
	return m.store.UpdateAllocation(ctx, name, func(stock *model.Allocation) string {
		m.mu.Lock()
		asked := m.asked[name]
		delete(m.asked, name)
		m.mu.Unlock()
		if level := model.Deref(stock.Stock); stock.IsStock() {
			stock.Stock = &api.StockLevel{Ready: len(m.Ready(stock)), Hits: level.Hits + asked.Hits, Misses: level.Misses + asked.Misses}
		}
		return ""
	})
}
