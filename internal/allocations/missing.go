package allocations

import (
	"context"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// CheckWhole refuses to deploy an allocation that is short of a member.
func (m *Manager) CheckWhole(name string) *api.Error {
	allocation := model.Deref(m.store.Allocations.Get(name))
	var lost []string
	for _, member := range allocation.Missing {
		lost = append(lost, member.Hostname+" ("+member.SystemID+")")
	}
	for _, member := range allocation.Machines {
		if m.store.Machines.Get(member.SystemID) == nil {
			lost = append(lost, member.Hostname+" ("+member.SystemID+")")
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return model.Hinted(api.CodeWrongState, "send a replace for it, add another with grow: true, or do without it: send a release with the allocation and that machine",
		"allocation %s has lost %s", name, strings.Join(lost, ", "))
}

// NoteMissing records the machines that a deploy has given back while it kept others.
func (m *Manager) NoteMissing(ctx context.Context, name string, members []api.MachineSummary) error {
	_, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		for _, member := range members {
			if !allocation.Misses(member.SystemID) {
				allocation.Missing = append(slices.Clip(allocation.Missing), member)
			}
		}
		return ""
	})
	return err
}

// makeUp counts the machines of a grow against those that its allocation is missing.
func (m *Manager) makeUp(ctx context.Context, c *engine.Claim) error {
	if !c.Intent.Request.Grow || c.Intent.Outcome != api.StateSucceeded {
		return nil
	}
	_, err := m.store.UpdateAllocation(ctx, c.Intent.Allocation, func(allocation *model.Allocation) string {
		if len(allocation.Missing) == 0 || allocation.MadeUpBy == c.Intent.ID() {
			return ""
		}
		allocation.MadeUpBy = c.Intent.ID()
		for _, task := range c.Tasks {
			if len(allocation.Missing) > 0 {
				at := max(slices.IndexFunc(allocation.Missing, func(lost api.MachineSummary) bool { return lost.Member == task.Member.Name }), 0)
				id := allocation.Missing[at].SystemID
				allocation.DoWithout(func(lost api.MachineSummary) bool { return lost.SystemID == id })
			}
		}
		return ""
	})
	return err
}

// DoWithout claims a release that names a machine which its allocation has lost. It writes nothing to MAAS.
func (m *Manager) DoWithout(c *engine.Claim, allocation *model.Allocation) (claimed bool) {
	r := c.Intent.Request
	named := func(lost api.MachineSummary) bool { return names(r.Machine, lost) }
	if r.Machine == nil || !allocation.Active() || c.Intent.Trigger != "" || r.Erase || r.Force ||
		!slices.ContainsFunc(allocation.Missing, named) || slices.ContainsFunc(allocation.Machines, named) {
		return false
	}
	if c.Plan != nil {
		c.Plan.Message = "allocation " + allocation.Name + " would do without this machine, which it has lost"
	}
	c.Commit = func(ctx context.Context) error {
		_, err := m.store.UpdateAllocation(ctx, allocation.Name, func(latest *model.Allocation) string {
			latest.DoWithout(named)
			return ""
		})
		return err
	}
	return true
}

func names(ref *api.MachineRef, member api.MachineSummary) bool {
	byName := ref.Hostname != "" && (strings.EqualFold(ref.Hostname, member.Hostname) || strings.EqualFold(ref.Hostname, member.FQDN))
	return ref.SystemID == member.SystemID || ref.SystemID == "" && byName
}
