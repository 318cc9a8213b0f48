// Package changes compares wanted settings with a machine's, and lists the
// writes that lead from one to the other. It does no I/O.
//
// Planning and restoring each work out a target, for the interfaces and for the
// storage, and share the code that gets from the machine to a target. That code
// simulates each write on a copy of the machine, side effects included, and Remember
// simulates the same writes to learn every state that they pass through.
package changes

import (
	"maps"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Plan lists, in a working order, the changes that make m as wanted. It does so
// whatever m's status and from any half-applied state. Its error is an *api.Error.
func Plan(m *model.Machine, want api.Set, catalog *model.Catalog, pins ...model.Pin) ([]model.Change, error) {
	list, err := plan(m, want, catalog, pins)
	if err != nil {
		return nil, err
	}
	return list, nil
}

func plan(m *model.Machine, want api.Set, catalog *model.Catalog, pins []model.Pin) ([]model.Change, *api.Error) {
	if catalog == nil {
		catalog = &model.Catalog{}
	}
	interfaceTags, tagsAlone := planTagsAlone(m, want.Interfaces)
	want.Interfaces = withExistingTypes(m, want.Interfaces)
	check := checker{final: true}
	if check.set(want); check.err != nil {
		return nil, check.err
	}
	fields, err := planFields(m, want, catalog)
	if err != nil {
		return nil, err
	}
	if tagsAlone {
		if want.Interfaces = nil; m.Status.Installed() {
			pins = nil
		}
	}
	rewiring, err := planNetwork(m, want.Interfaces, catalog, pins)
	if err != nil {
		return nil, err
	}
	storage, err := planStorage(m, want.Storage)
	if err != nil {
		return nil, err
	}
	// MAAS answers the last two with the machine, which saves reading it again.
	return slices.Concat(storage, planTags(m, want, catalog), planKernelOpts(m, want.KernelOpts), rewiring, interfaceTags, fields, annotate(m, want.Annotations)), nil
}

// fieldOrder is the order in which a machine's own fields are shown.
var fieldOrder = []string{"hostname", "domain", "pool", "zone", "description"}

func fieldsOf(m *model.Machine) map[string]string {
	return map[string]string{"hostname": m.Hostname, "domain": m.Domain, "pool": m.Pool, "zone": m.Zone, "description": m.Description}
}

func planFields(m *model.Machine, want api.Set, catalog *model.Catalog) ([]model.Change, *api.Error) {
	have := fieldsOf(m)
	values := map[string]string{"hostname": strings.ToLower(want.Hostname), "domain": want.Domain, "pool": want.Pool, "zone": want.Zone}
	maps.DeleteFunc(values, func(field, value string) bool { return value == "" || value == have[field] })
	// MAAS trims the description.
	if want.Description != nil && strings.TrimSpace(*want.Description) != m.Description {
		values["description"] = strings.TrimSpace(*want.Description)
	}
	if domain, ok := values["domain"]; ok && !slices.Contains(catalog.Domains, domain) {
		return nil, notFound("domain", "domain", domain, catalog.Domains)
	}
	if zone, ok := values["zone"]; ok && !slices.Contains(catalog.Zones, zone) {
		return nil, notFound("zone", "zone", zone, catalog.Zones)
	}
	var list []model.Change
	if pool, ok := values["pool"]; ok && !slices.Contains(catalog.Pools, pool) {
		list = append(list, model.Change{Op: model.OpCreatePool, Name: pool, What: "create pool", New: pool})
	}
	return append(list, update(m, values)...), nil
}

// update is the one write for a machine's own fields, or none.
func update(m *model.Machine, values map[string]string) []model.Change {
	if len(values) == 0 {
		return nil
	}
	have := fieldsOf(m)
	var names, old, wanted []string
	for _, field := range fieldOrder {
		if value, ok := values[field]; ok {
			names, old, wanted = append(names, field), append(old, have[field]), append(wanted, value)
		}
	}
	return []model.Change{{Op: model.OpUpdate, Values: values, What: join(names), Old: join(old), New: join(wanted)}}
}

// Describe says a list of m's changes in words, with a line for each of its own fields.
func Describe(m *model.Machine, list []model.Change) []api.Change {
	var described []api.Change
	have := fieldsOf(m)
	for _, change := range list {
		if change.Op != model.OpUpdate {
			described = append(described, api.Change{What: change.What, Old: change.Old, New: change.New})
			continue
		}
		for _, field := range fieldOrder {
			if value, ok := change.Values[field]; ok {
				described = append(described, api.Change{What: field, Old: have[field], New: value})
			}
		}
	}
	return described
}

func planTags(m *model.Machine, want api.Set, catalog *model.Catalog) []model.Change {
	var list []model.Change
	for _, tag := range sorted(want.Tags) {
		if slices.Contains(m.Tags, tag) || slices.Contains(want.RemoveTags, tag) {
			continue
		}
		if !slices.Contains(catalog.Tags, tag) {
			list = append(list, model.Change{Op: model.OpCreateTag, Name: tag, What: "create tag", New: tag})
		}
		list = append(list, retag(tag, true))
	}
	for _, tag := range sorted(want.RemoveTags) {
		if slices.Contains(m.Tags, tag) {
			list = append(list, retag(tag, false))
		}
	}
	return list
}

func retag(tag string, add bool) model.Change {
	if add {
		return model.Change{Op: model.OpTag, Name: tag, What: "add tag", New: tag}
	}
	return model.Change{Op: model.OpUntag, Name: tag, What: "remove tag", Old: tag}
}

// annotate is the one write for the annotations that differ, or none.
func annotate(m *model.Machine, want map[string]string) []model.Change {
	values, old := map[string]string{}, map[string]string{}
	for key, value := range want {
		if value != m.Annotations[key] {
			values[key], old[key] = value, m.Annotations[key]
		}
	}
	if len(values) == 0 {
		return nil
	}
	return []model.Change{{Op: model.OpAnnotate, Values: values, What: "annotations", Old: pairs(old, "="), New: pairs(values, "=")}}
}
