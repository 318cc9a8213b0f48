package query

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/request"
)

// Intents lists intents. One that is asked for by id is found however old it is.
func (v View) Intents(ctx context.Context, query api.Query) (api.Page[api.Intent], error) {
	if err := check(query, "intents", "id", "name", "kind", "state", "caller", "labels", "allocation", "system_id"); err != nil {
		return api.Page[api.Intent]{}, err
	}
	var err error
	records := func() []*model.Intent { return v.Store.Intents.After(query.Next) }
	if id := cmp.Or(query.ID, query.Name); id != "" {
		records = func() []*model.Intent {
			var intent *model.Intent
			if request.ValidName(id) {
				intent, err = v.Store.FindIntent(ctx, id)
			}
			return model.Without([]*model.Intent{intent}, nil)
		}
	}
	result := page(v, query, records, func(intent *model.Intent) (public api.Intent, key string, fits bool) {
		if !is(string(query.Kind), intent.Request.Kind) || !is(query.Caller, intent.Caller) ||
			!is(query.Allocation, intent.Allocation) || !hasLabels(intent.Request.Labels, query.Labels) {
			return public, "", false
		}
		public = v.Store.PublicIntent(intent)
		involved := query.SystemID == "" || slices.ContainsFunc(public.Machines, func(m api.IntentMachine) bool { return m.SystemID == query.SystemID })
		return public, public.ID, involved && is(query.State, public.State)
	})
	return result, err
}

// Machines lists machines.
func (v View) Machines(query api.Query) (api.Page[api.Machine], error) {
	if err := check(query, "machines", "name", "system_id", "hostname", "status", "pool", "zone", "tags", "allocation", "attention"); err != nil {
		return api.Page[api.Machine]{}, err
	}
	named := namedBy(query.Name)
	status := strings.ReplaceAll(strings.ToLower(query.Status), " ", "_")
	records := func() []*model.MachineRecord { return v.Store.Machines.After(query.Next) }
	return page(v, query, records, func(record *model.MachineRecord) (public api.Machine, key string, fits bool) {
		m := record.Public()
		if !is(query.SystemID, m.SystemID) || !is(status, m.Status) || !is(query.Pool, m.Pool) || !is(query.Zone, m.Zone) ||
			!is(query.Allocation, m.Allocation) || query.Attention && len(m.Attention) == 0 || len(model.Without(query.Tags, m.Tags...)) > 0 ||
			query.Hostname != "" && !hasHostname(m, query.Hostname) || !named(record) {
			return public, "", false
		}
		return *m, m.SystemID, true
	}), nil
}

func hasHostname(machine *api.Machine, name string) bool {
	return strings.EqualFold(machine.Hostname, name) || strings.EqualFold(machine.FQDN, name)
}

// namedBy matches a machine by any of its keys.
func namedBy(name string) func(*model.MachineRecord) bool {
	if name == "" {
		return func(*model.MachineRecord) bool { return true }
	}
	mac, _ := model.ParseMAC(name)
	power := model.ParsePower("", map[string]string{"power_address": name})
	return func(record *model.MachineRecord) bool {
		m := record.Public()
		return m.SystemID == name || hasHostname(m, name) || strings.EqualFold(m.Serial, name) ||
			mac != "" && (slices.Contains(m.MACs, mac) || m.BMCMAC == mac) ||
			power.Host != "" && record.Power != nil && (record.Power.Host == power.Host || slices.Contains(record.Power.Resolved, power.Host))
	}
}

// Allocations lists the active allocations, unless a name or a state asks for released ones.
func (v View) Allocations(query api.Query) (api.Page[api.Allocation], error) {
	if err := check(query, "allocations", "name", "allocation", "state", "caller", "labels", "system_id"); err != nil {
		return api.Page[api.Allocation]{}, err
	}
	name, state := cmp.Or(query.Name, query.Allocation), query.State
	if name == "" && state == "" {
		state = model.AllocationActive
	}
	records := func() []*model.Allocation { return v.Store.Allocations.After(query.Next) }
	return page(v, query, records, func(a *model.Allocation) (api.Allocation, string, bool) {
		holds := query.SystemID == "" || slices.ContainsFunc(a.Machines, func(m api.MachineSummary) bool { return m.SystemID == query.SystemID })
		return a.Public(), a.Name, holds && is(name, a.Name) && is(state, a.State) && is(query.Caller, a.Caller) && hasLabels(a.Labels, query.Labels)
	}), nil
}
