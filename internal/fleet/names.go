package fleet

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	nameLifetime = 10 * time.Minute
	// nameKept is how long a name that nothing asks for is remembered.
	nameKept      = 7 * 24 * time.Hour
	lookupTimeout = 3 * time.Second
)

// names remembers what the DNS names of BMCs resolve to.
type names struct {
	resolver Resolver
	mu       sync.Mutex
	known    map[string]resolved
	// stalled is when a lookup last timed out. A census must not wait that long for each of its names.
	stalled time.Time
	// pruned is when the names that are no longer asked for were last dropped.
	pruned time.Time
}

type resolved struct {
	ips []string
	at  time.Time
}

// resolve keeps the last answer through a failure. A name that never resolved still matches the same name.
func (n *names) resolve(ctx context.Context, power model.Power) model.Power {
	name := power.Name()
	if name == "" {
		return power
	}
	n.mu.Lock()
	last, stalled := n.known[name], time.Since(n.stalled) < time.Minute
	n.mu.Unlock()
	lifetime := nameLifetime
	if last.ips == nil {
		lifetime = 30 * time.Second
	}
	if time.Since(last.at) >= lifetime && !stalled {
		lookup, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		if ips, err := n.resolver.LookupHost(lookup, name); err == nil {
			last.ips = ips
		}
		last.at = time.Now()
		n.mu.Lock()
		if n.known[name] = last; lookup.Err() != nil && ctx.Err() == nil {
			n.stalled = last.at
		}
		if time.Since(n.pruned) > time.Hour {
			n.pruned = last.at
			maps.DeleteFunc(n.known, func(_ string, old resolved) bool { return time.Since(old.at) > nameKept })
		}
		n.mu.Unlock()
	}
	return power.WithResolved(last.ips)
}
