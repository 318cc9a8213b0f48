package query

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

var intentStates = []api.State{api.StateQueued, api.StateRunning, api.StateSucceeded, api.StateFailed, api.StateCancelled, api.StateRejected}

// Intents lists intents. One that is asked for by id is found however old it is.
func (v View) Intents(ctx context.Context, query api.Query) (api.Page[api.Intent], error) {
	err := cmp.Or(
		check(query, "intents", "id", "name", "kind", "state", "caller", "by", "labels", "allocation", "system_id"),
		oneOf("state", api.State(query.State), intentStates), oneOf("kind", query.Kind, api.Kinds()),
	)
	if err != nil {
		return api.Page[api.Intent]{}, err
	}
	records := func() []*model.Intent { return v.Store.Intents.After(query.Next) }
	if id := cmp.Or(query.ID, query.Name); id != "" {
		records = func() []*model.Intent {
			var intent *model.Intent
			if api.ValidName(id) && is(query.Name, id) {
				intent, err = v.Store.FindIntent(ctx, id)
			}
			return model.Without([]*model.Intent{intent}, nil)
		}
	}
	labelled, recent, positions := labelledAs(query.Labels), since(query), sync.OnceValue(v.Store.Positions)
	result := page(v, query, records,
		func(intent *model.Intent) bool {
			return mayFit(intent, &query) && labelled(intent.Request.Labels) && recent(intent.StoredAt, intent.EndedAt)
		},
		func(intent *model.Intent) (api.Intent, string, bool) {
			public := v.Store.PublicIntent(intent)
			if public.Queue != nil {
				public.Queue.Position = positions()[public.ID]
			}
			involved := query.SystemID == "" || slices.ContainsFunc(public.Machines, func(m api.IntentMachine) bool { return m.SystemID == query.SystemID })
			return public, public.ID, involved && is(query.State, public.State)
		})
	return result, store.ExplainDamage(err)
}

// mayFit judges an intent as far as its own record goes. State and machines may need its tasks.
func mayFit(intent *model.Intent, query *api.Query) bool {
	switch {
	case !is(string(query.Kind), intent.Request.Kind), !is(query.Caller, intent.Caller), !is(query.Allocation, intent.Allocation),
		query.By != "" && query.By != intent.By():
		return false
	case intent.Phase == model.PhaseClaim:
		return is(query.State, api.StateQueued) && query.SystemID == ""
	}
	return intent.Open() || is(query.State, intent.Outcome)
}

// Machines lists machines.
func (v View) Machines(query api.Query) (api.Page[api.Machine], error) {
	status := model.Status(strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(query.Status)))
	if err := check(query, "machines", "name", "system_id", "hostname", "mac", "serial", "bmc_mac", "power_address",
		"status", "pool", "zone", "tags", "labels", "allocation", "attention"); err != nil {
		return api.Page[api.Machine]{}, err
	}
	records := func() []*model.MachineRecord { return v.Store.Machines.After(query.Next) }
	if query.SystemID > query.Next {
		records = func() []*model.MachineRecord {
			return model.Without([]*model.MachineRecord{v.Store.Machines.Get(query.SystemID)}, nil)
		}
	}
	named, labelled, recent := namedBy(query.Name), labelledAs(query.Labels), since(query)
	keyed, err := keyedBy(query)
	if err != nil {
		return api.Page[api.Machine]{}, err
	}
	result := page(v, query, records, func(record *model.MachineRecord) bool {
		m := record.Public()
		return is(query.SystemID, m.SystemID) && is(string(status), m.Status) && is(query.Pool, m.Pool) && is(query.Zone, m.Zone) &&
			is(query.Allocation, m.Allocation) && (!query.Attention || len(m.Attention) > 0) && hasTags(m.Tags, query.Tags) &&
			(query.Hostname == "" || hasHostname(m, query.Hostname)) && labelled(m.Labels) && named(record) && keyed(record) && recent(record.ChangedAt)
	}, func(record *model.MachineRecord) (api.Machine, string, bool) {
		return *record.Public(), record.SystemID, true
	})
	if len(result.Items) == 0 {
		// Checked last, since a later MAAS may have more statuses.
		return result, oneOf("status", status, model.Statuses[:])
	}
	return result, nil
}

func hasHostname(machine *api.Machine, name string) bool {
	name = strings.TrimSuffix(name, ".")
	return sameName(machine.Hostname, name) || sameName(machine.FQDN, name)
}

// sameName compares lengths first, which spares a scan of the fleet most of its cache misses.
func sameName(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

// namedBy matches a machine by any of its keys.
func namedBy(name string) func(*model.MachineRecord) bool {
	if name == "" {
		return func(*model.MachineRecord) bool { return true }
	}
	mac, _ := model.ParseMAC(name)
	power := model.ParsePower("", map[string]string{"power_address": name})
	return func(record *model.MachineRecord) bool {
		m := record.Public()
		return m.SystemID == name || hasHostname(m, name) || sameName(m.Serial, name) ||
			mac != "" && (slices.Contains(m.MACs, mac) || m.BMCMAC == mac) ||
			power.Host != "" && record.Power != nil && atHost(record.Power, power.Host)
	}
}

// keyedBy matches a machine by the keys of its hardware, each of which must fit.
func keyedBy(query api.Query) (func(*model.MachineRecord) bool, error) {
	for field, mac := range map[string]*string{"mac": &query.MAC, "bmc_mac": &query.BMCMAC} {
		if *mac == "" {
			continue
		}
		var err error
		if *mac, err = model.ParseMAC(*mac); err != nil {
			return nil, &api.Error{Code: api.CodeInvalid, Field: field, Message: field + ": " + err.Error()}
		}
	}
	host := model.ParsePower("", map[string]string{"power_address": query.PowerAddress}).Host
	return func(record *model.MachineRecord) bool {
		m := record.Public()
		return (query.MAC == "" || slices.Contains(m.MACs, query.MAC)) && is(query.BMCMAC, m.BMCMAC) &&
			(query.Serial == "" || sameName(m.Serial, query.Serial)) &&
			(query.PowerAddress == "" || host != "" && record.Power != nil && atHost(record.Power, host))
	}, nil
}

func atHost(power *model.Power, host string) bool {
	if power.Resolved == nil && !strings.Contains(host, power.Host) {
		return false // Every spelling contains Host, so the common case allocates nothing.
	}
	return slices.Contains(power.Hosts(), host)
}

// Allocations lists the active allocations, unless a name or a state asks for released ones.
func (v View) Allocations(query api.Query) (api.Page[api.Allocation], error) {
	err := cmp.Or(
		check(query, "allocations", "name", "allocation", "state", "caller", "by", "labels", "system_id"),
		oneOf("state", query.State, []string{model.AllocationActive, model.AllocationReleased}),
	)
	if err != nil {
		return api.Page[api.Allocation]{}, err
	}
	state := query.State
	if query.Name == "" && query.Allocation == "" && state == "" {
		state = model.AllocationActive
	}
	labelled, recent := labelledAs(query.Labels), since(query)
	records := func() []*model.Allocation { return v.Store.Allocations.After(query.Next) }
	return page(v, query, records, func(a *model.Allocation) bool {
		holds := query.SystemID == "" || slices.ContainsFunc(a.Machines, func(m api.MachineSummary) bool { return m.SystemID == query.SystemID })
		return holds && is(query.Name, a.Name) && is(query.Allocation, a.Name) && is(state, a.State) &&
			is(query.Caller, a.Caller) && (is(query.By, a.Caller) || is(query.By, a.Public().By)) && labelled(a.Labels) &&
			recent(a.ChangedAt, a.CreatedAt, a.ReleasedAt)
	}, func(a *model.Allocation) (api.Allocation, string, bool) { return a.Public(), a.Name, true }), nil
}
