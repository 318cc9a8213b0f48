package query

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

// History lists what has happened to the machines that have, or had, a key.
func (v View) History(ctx context.Context, query api.Query) (api.Page[api.HistoryEntry], error) {
	if err := check(query, "history", "name", "system_id"); err != nil {
		return api.Page[api.HistoryEntry]{}, err
	}
	if query.Name == "" && query.SystemID == "" {
		return api.Page[api.HistoryEntry]{}, &api.Error{Code: api.CodeInvalid, Field: "name", Message: "name is required", Hint: "give a system id, hostname, MAC or serial"}
	}
	entries, err := v.historyOf(ctx, query)
	return v.historyPage(query, entries, err)
}

// Erasures lists the entries that have an erasure: those of a key's machines, or all.
func (v View) Erasures(ctx context.Context, query api.Query) (api.Page[api.HistoryEntry], error) {
	if err := check(query, "erasures", "name", "system_id"); err != nil {
		return api.Page[api.HistoryEntry]{}, err
	}
	if query.Name == "" && query.SystemID == "" {
		entries, err := v.Store.Erasures(ctx)
		return v.historyPage(query, entries, err)
	}
	entries, err := v.historyOf(ctx, query)
	return v.historyPage(query, slices.DeleteFunc(entries, func(entry api.HistoryEntry) bool { return entry.Erasure == nil }), err)
}

func (v View) historyOf(ctx context.Context, query api.Query) ([]api.HistoryEntry, error) {
	if query.Name != "" && query.SystemID != "" {
		return nil, &api.Error{Code: api.CodeInvalid, Field: "system_id", Message: "give a name or a system_id, not both"}
	}
	key := cmp.Or(query.Name, query.SystemID)
	// A system id wins over another machine's hostname or serial that is spelt the same.
	if api.ValidName(key) {
		if entries, err := v.Store.History(ctx, []string{key}); err != nil || len(entries) > 0 || v.Store.Machines.Get(key) != nil {
			return entries, err
		}
	}
	ids, err := v.everKnownAs(ctx, query.Name)
	switch {
	case err != nil:
		return nil, err
	case len(ids) > 0:
		return v.Store.History(ctx, ids)
	case !v.Complete():
		return nil, model.Hinted(api.CodeUnavailable, "try again", "the agent is still learning the fleet, and has not seen that machine yet")
	}
	return nil, model.Hinted(api.CodeNotFound, "give a system id, hostname, MAC or serial", "no machine is or was known as %.80q", key)
}

func (v View) everKnownAs(ctx context.Context, name string) (ids []string, err error) {
	if name == "" {
		return nil, nil
	}
	named := namedBy(name)
	for _, record := range v.Store.Machines.All() {
		if named(record) {
			ids = append(ids, record.SystemID)
		}
	}
	former, err := v.Store.FormerlyKnownAs(ctx, name)
	// Former hostnames are kept without their domain.
	hostname, _, hasDomain := strings.Cut(name, ".")
	if _, notIP := netip.ParseAddr(name); err == nil && len(former) == 0 && notIP != nil && hasDomain {
		former, err = v.Store.FormerlyKnownAs(ctx, hostname)
	}
	return model.With(ids, former...), err
}

// historyPage goes on after the entry that Next names. If that has been dropped meanwhile, so have those before it.
func (v View) historyPage(query api.Query, entries []api.HistoryEntry, err error) (api.Page[api.HistoryEntry], error) {
	if err != nil {
		return api.Page[api.HistoryEntry]{}, store.ExplainDamage(err)
	}
	var records []*api.HistoryEntry
	recent := since(query)
	for i := slices.IndexFunc(entries, func(entry api.HistoryEntry) bool { return entry.ID == query.Next }) + 1; i < len(entries); i++ {
		records = append(records, &entries[i])
	}
	return page(v, query, func() []*api.HistoryEntry { return records }, func(entry *api.HistoryEntry) bool { return recent(entry.At) },
		func(entry *api.HistoryEntry) (api.HistoryEntry, string, bool) { return *entry, entry.ID, true }), nil
}
