// Package allocations keeps the record of each allocation: its members, its terms, its lease and its stamp.
package allocations

import (
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/store"
)

// Options configure a Manager.
type Options struct {
	Callers map[string]config.Caller
	// Grace is the time to renew a lease that neared its end while renewals could not be heard.
	Grace time.Duration
	// CaughtUp returns nil once every intent that is in the stream now has been recorded or rejected.
	CaughtUp func(context.Context) error
}

// Manager makes, reviews and ends allocations. It releases nothing itself.
type Manager struct {
	store   *store.Store
	fleet   *fleet.Fleet
	engine  *engine.Engine
	owner   *ownership.Manager
	options Options
	intake  intake
}

// New returns a manager for one leader.
func New(records *store.Store, machines *fleet.Fleet, intents *engine.Engine, owner *ownership.Manager, options Options) *Manager {
	return &Manager{store: records, fleet: machines, engine: intents, owner: owner, options: options}
}

// Settle publishes what the intent has made of its allocation, and deletes its secrets.
func (m *Manager) Settle(ctx context.Context, c *engine.Claim) engine.Result {
	id := c.Intent.ID()
	names := []string{c.Intent.Allocation}
	for _, task := range c.Tasks {
		names = model.With(names, task.Allocation)
	}
	if c.Intent.Request.TTL > 0 {
		if result := m.AwaitStamp(c, c.Intent.Allocation); !result.Passed() {
			return result
		}
	}
	if err := m.makeUp(ctx, c); err != nil {
		return ownership.Outcome(err)
	}
	for _, name := range model.Without(names, "") {
		if err := m.Review(ctx, name, id); err != nil {
			return ownership.Outcome(err)
		}
	}
	if allocation := m.store.Allocations.Get(c.Intent.Allocation); !c.Intent.HasSecrets || allocation.Active() && slices.Contains(allocation.Secrets, id) {
		return engine.Done()
	}
	return ownership.Outcome(m.store.DropSecrets(ctx, id))
}
