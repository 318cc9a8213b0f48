package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
)

// aimed is the request for one machine, or for a renew its allocation. With the hostname, the agent refuses a machine that has been renamed since.
func aimed(r api.Request, m api.Machine) api.Request {
	if r.ID = randomID(r.Kind); r.Kind == api.KindRenew {
		r.Allocation = m.Allocation
	} else {
		r.Machine = &api.MachineRef{SystemID: m.SystemID, Hostname: m.Hostname}
	}
	return r
}

// requestsFor finds all the machines before anything is sent, and gives each one intent.
func requestsFor(ctx context.Context, conn *connection, r api.Request, names []string, filter api.Query) (requests []api.Request, err error) {
	// Releasing each member would leave the allocation declared, and repair would fill it again.
	if (r.Kind == api.KindRelease || r.Kind == api.KindRenew) && len(names) == 0 && reflect.DeepEqual(filter, api.Query{Allocation: filter.Allocation}) {
		r.ID, r.Allocation = randomID(r.Kind), filter.Allocation
		return []api.Request{r}, nil
	}
	var machines []api.Machine
	if len(names) == 0 {
		if machines, err = filterMachines(ctx, conn, r, filter); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		m, err := findTarget(ctx, conn, r, strings.TrimSpace(name))
		if err != nil {
			return nil, err
		}
		machines = append(machines, m)
	}
	for _, m := range machines {
		next := aimed(r, m)
		if r.Kind == api.KindRenew && m.Allocation == "" {
			return nil, fmt.Errorf("%s (%s) is in no allocation, so nothing was sent", m.Hostname, m.SystemID)
		}
		if !hasTarget(requests, next) {
			requests = append(requests, next)
		}
	}
	return requests, nil
}

// reread has the agent ask MAAS about machines, as it does for a plan. Queries answer from what it saw last, and MAAS logs no change of a name or tag.
func reread(ctx context.Context, conn *connection, r api.Request, refs ...api.MachineRef) error {
	if r.Kind == api.KindRenew {
		return nil
	}
	var requests []api.Request
	for _, ref := range refs {
		r.ID, r.Machine = randomID(r.Kind), &ref
		requests = append(requests, r)
	}
	plans, err := planAll(ctx, conn, requests)
	for _, plan := range plans {
		if plan.Message == api.PlanQueued+api.WaitingForMAAS || faulted(plan) {
			return errors.New(joined(": ", "the agent cannot ask MAAS how these machines stand now, so nothing was sent", errorText(plan.Error)))
		}
	}
	return err
}

// filterMachines returns the machines that still fit once they have been read again.
func filterMachines(ctx context.Context, conn *connection, r api.Request, filter api.Query) ([]api.Machine, error) {
	seen, err := listFitting(ctx, conn, filter)
	if err != nil {
		return nil, err
	}
	if err := reread(ctx, conn, r, idsOf(seen)...); err != nil {
		return nil, err
	}
	return listFitting(ctx, conn, filter)
}

// stillChosen refuses requests whose machines have left the filter while a person was deciding.
func stillChosen(ctx context.Context, conn *connection, r api.Request, filter api.Query, requests []api.Request) error {
	now, err := requestsFor(ctx, conn, r, nil, filter)
	if err == nil && slices.ContainsFunc(requests, func(request api.Request) bool { return !hasTarget(now, request) }) {
		return errors.New("some of these machines no longer fit the filters, so nothing was sent")
	}
	return err
}

func hasTarget(requests []api.Request, r api.Request) bool {
	return slices.ContainsFunc(requests, func(other api.Request) bool {
		return other.Allocation == r.Allocation && reflect.DeepEqual(other.Machine, r.Machine)
	})
}

func listFitting(ctx context.Context, conn *connection, filter api.Query) ([]api.Machine, error) {
	machines, err := conn.allMachines(ctx, filter)
	if err == nil && len(machines) == 0 {
		return nil, errors.New("no machine fits the filters, so nothing was sent")
	}
	return machines, err
}

// findTarget finds the one machine with a key. For a renew, an allocation of that name comes first.
func findTarget(ctx context.Context, conn *connection, r api.Request, name string) (api.Machine, error) {
	if r.Kind == api.KindRenew {
		if page, err := conn.Allocations(ctx, api.Query{Name: name}); err != nil || len(page.Items) > 0 {
			return api.Machine{Allocation: name}, err
		}
	}
	found, complete, err := listNamed(ctx, conn, r, name)
	if at := slices.IndexFunc(found, func(m api.Machine) bool { return m.SystemID == name }); at >= 0 {
		return found[at], nil
	}
	switch {
	case err != nil:
		return api.Machine{}, asBadInput(err)
	case !complete:
		return api.Machine{}, fmt.Errorf("the agent is still learning the fleet, and cannot yet tell which machine %q is; try again when it has", name)
	case len(found) == 0:
		return api.Machine{}, fmt.Errorf("found no %smachine %q, so nothing was sent", only(r.Kind == api.KindRenew, "allocation or "), name)
	case len(found) > 1:
		return api.Machine{}, fmt.Errorf("%q fits %d machines, such as %s and %s; give a system id", name, len(found), found[0].SystemID, found[1].SystemID)
	}
	return found[0], nil
}

// listNamed lists the machines that have a key now. If none that the agent knew by it does, MAAS is asked for that hostname.
func listNamed(ctx context.Context, conn *connection, r api.Request, name string) (found []api.Machine, complete bool, err error) {
	after := func(refs ...api.MachineRef) {
		if err = reread(ctx, conn, r, refs...); err == nil {
			found, complete, err = api.ListAll(ctx, conn.Machines, api.Query{Name: name})
		}
	}
	if after(); err == nil && len(found) > 0 {
		after(idsOf(found)...)
	}
	if byName := (api.MachineRef{Hostname: name}); err == nil && len(found) == 0 {
		if _, refusal := handlers.Requests.Check(api.Request{ID: "any", Kind: api.KindRelease, Machine: &byName}); refusal == nil {
			after(byName)
		}
	}
	return found, complete, err
}

func idsOf(machines []api.Machine) (refs []api.MachineRef) {
	for _, m := range machines {
		refs = append(refs, api.MachineRef{SystemID: m.SystemID})
	}
	return refs
}
