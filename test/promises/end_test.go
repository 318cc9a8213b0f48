package promises

import (
	"cmp"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/sitetest"
	"github.com/maas-agent/maas-agent/internal/store"
)

// auditEnd compares MAAS with what the agent tells others, once it has nothing left to do.
func (r *rig) auditEnd() {
	view := r.View()
	intents := everything(r, func(q api.Query) (api.Page[api.Intent], error) { return view.Intents(r.T.Context(), q) })
	machines, allocations := everything(r, view.Machines), everything(r, view.Allocations)

	var l ledger
	r.locked(func() {
		l = ledger{requests: maps.Clone(r.ledger.requests), revisions: maps.Clone(r.ledger.revisions), outcomes: maps.Clone(r.ledger.outcomes)}
	})
	r.auditOutcomes(l, intents)
	for _, machine := range machines {
		r.auditLastEvent(l, "machine "+machine.SystemID, machine.Revision)
	}
	for _, allocation := range allocations {
		r.auditLastEvent(l, "allocation "+allocation.Name, allocation.Revision)
	}
	r.auditHolds(l, allocations)
	r.auditSecrets(allocations)
	r.auditText("an answer", []byte(sitetest.Show([]any{intents, machines, allocations})))
	r.auditLog()
}

func everything[T any](r *rig, list func(api.Query) (api.Page[T], error)) (items []T) {
	for query := (api.Query{}); ; {
		page, err := list(query)
		r.check(err)
		if items, query.Next = append(items, page.Items...), page.Next; page.Next == "" {
			return items
		}
	}
}

func (r *rig) auditOutcomes(l ledger, intents []api.Intent) {
	for id := range l.requests {
		if _, ended := l.outcomes[id]; !ended {
			r.breach(oneOutcome, "intent %s has none: %s", id, sitetest.Show(r.Intent(id)))
		}
	}
	for _, intent := range intents {
		_, sent := l.requests[intent.ID]
		if outcome, ended := l.outcomes[intent.ID]; outcome.State != intent.State && (ended || !sent) {
			r.breach(oneOutcome, "intent %s is %s, and its events say %q", intent.ID, intent.State, outcome.State)
		}
		r.auditLastEvent(l, "intent "+intent.ID, intent.Revision)
	}
}

func (r *rig) auditLastEvent(l ledger, key string, revision uint64) {
	if l.revisions[key] != revision {
		r.breach(inOrder, "%s is at revision %d, and its last event at %d", key, revision, l.revisions[key])
	}
}

func (r *rig) auditHolds(l ledger, allocations []api.Allocation) {
	// origins has the allocation that each machine was taken for, if it has been set aside since.
	holders, origins := map[string]string{}, map[string]string{}
	for _, allocation := range allocations {
		if allocation.State == model.AllocationActive && len(allocation.Machines) == 0 && allocation.Stock == nil && (allocation.Spec == nil || len(allocation.Missing) == 0) {
			r.breach(noLeak, "allocation %s is active, with no machine", allocation.Name)
		}
		for _, member := range allocation.Machines {
			if other := holders[member.SystemID]; other != "" {
				r.breach(noLeak, "%s is in allocations %s and %s", member.SystemID, other, allocation.Name)
			}
			if holders[member.SystemID] = allocation.Name; strings.HasPrefix(allocation.Name, "auto-aside-") {
				origins[member.SystemID] = l.outcomes[allocation.Intent].Allocation
			}
		}
	}
	for _, m := range r.MAAS.Machines() {
		holder := holders[m.SystemID]
		mark := l.requests[cmp.Or(origins[m.SystemID], holder)].Mark
		switch {
		case r.excused(m.SystemID):
		case agents(m) && holder == "":
			r.breach(noLeak, "%s is %s under the agent's name, and in no allocation: %s", m.SystemID, m.Status, sitetest.Show(r.Known(m.SystemID).Attention))
		case holder != "" && !agents(m) && (mark == nil || *mark) && !l.requests[holder].Adopt:
			r.breach(noLeak, "allocation %s lists %s, which is %s for %q", holder, m.SystemID, m.Status, m.Owner)
		}
		if m.ScriptRuns > m.Deployments {
			r.breach(onlyOnce, "%s has run %d claims' scripts in %d deployments", m.SystemID, m.ScriptRuns, m.Deployments)
		}
		// A real server that someone took before it was renamed is not the agent's to rename.
		if m.Placeholder || strings.HasPrefix(m.Hostname, model.PlaceholderPrefix) && !foreign(m) {
			r.breach(noPlaceholder, "%s (%s) is %s", m.Hostname, m.SystemID, m.Status)
		}
	}
}

// excused reports whether an outsider has won a race for a machine, or has begun a release
// that then failed. In that case the agent must have said so.
func (r *rig) excused(machine string) (excused bool) {
	drifted := slices.ContainsFunc(r.Known(machine).Attention, func(a api.Attention) bool { return a.Reason == "drifted" })
	r.locked(func() {
		excused = r.ledger.raced[machine] || r.ledger.forgotten[machine] || drifted && !r.ledger.meddled[machine].IsZero()
	})
	return excused
}

// auditSecrets lets only the user data of an active allocation's members outlive its intent.
func (r *rig) auditSecrets(allocations []api.Allocation) {
	needed := map[string]bool{}
	for _, allocation := range allocations {
		needed["secret."+allocation.Intent] = allocation.State == model.AllocationActive
		if record := r.Site().Store.Allocations.Get(allocation.Name); record.Active() && (record.Spec != nil || r.ledger.declared[record.Name]) {
			for _, apply := range record.Secrets {
				needed["secret."+apply] = true
			}
		}
	}
	for _, entry := range r.Memory.Entries() {
		if strings.HasPrefix(entry.Key, "secret.") && !needed[entry.Key] {
			r.breach(noSecret, "%s is still stored", entry.Key)
		}
	}
	if r.Metrics != nil {
		page := httptest.NewRecorder()
		r.Metrics.Handler().ServeHTTP(page, httptest.NewRequestWithContext(r.T.Context(), http.MethodGet, "/metrics", nil))
		r.auditText("a metric", page.Body.Bytes())
	}
}

func (r *rig) auditLog() {
	log := r.Log()
	r.auditText("the log", []byte(log))
	for line := range strings.Lines(log) {
		expected := strings.Contains(line, "MAAS cannot be used") || r.deposed && strings.Contains(line, store.ErrSuperseded.Error())
		if strings.Contains(line, "level=ERROR") && !expected {
			r.breach(noSurprise, "%s", line)
		}
	}
}
