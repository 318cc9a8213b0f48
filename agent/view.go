package agent

import (
	"context"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/query"
	"github.com/maas-agent/maas-agent/internal/store"
)

// loadTimeout is how long a query waits for records that are being loaded, or are behind.
const loadTimeout = 2 * time.Second

// view returns records that hold every write made before the call. A standby that answered from
// older ones would tell a caller who has just seen an intent succeed that its machines are not held.
func (a *Agent) view(ctx context.Context) (query.View, error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	var latest uint64
	for asked := false; ; {
		records := a.records.Load()
		if leader := a.leading.Load(); leader != nil && records == leader.site.Store && leader.held() == nil {
			return query.View{Store: records}, nil
		}
		if records != nil && !asked {
			var err error
			latest, err = records.LastRevision(ctx)
			asked = err == nil
		}
		if records != nil && asked && records.HasMirrored(latest) {
			return query.View{Store: records}, nil
		}
		// With a fault the records will not come soon, and each query that waits holds up the next.
		if fault := a.faults.first(); fault != "" {
			return query.View{}, unavailable("the agent %s", fault)
		}
		if a.awaitsMigration.Load() {
			return query.View{}, unavailable("%v", store.ErrNotMigrated)
		}
		delay := 50 * time.Millisecond
		if asked {
			delay = time.Millisecond
		}
		if !model.Sleep(ctx, delay) {
			return query.View{}, unavailable("the agent's records are not up to date yet")
		}
	}
}

// awaitRecords reports whether the agent has loaded its records before ctx ends.
func (a *Agent) awaitRecords(ctx context.Context) bool {
	for a.records.Load() == nil {
		if !model.Sleep(ctx, 10*time.Millisecond) {
			return false
		}
	}
	return true
}
