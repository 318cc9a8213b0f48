package planner

import (
	"cmp"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/render"
)

// maxMembers keeps an allocation, with an event about it, within one NATS message.
const maxMembers = 1000

// MembersFor spells out what the intent wants of each machine.
func (p *Chooser) MembersFor(c *engine.Claim, match *api.Match) ([]model.Member, *api.Error) {
	r := c.Intent.Request
	allocation := p.store.Allocations.Get(c.Allocation)
	if allocation.Active() && !r.Grow && allocation.Intent != c.Intent.ID() {
		return nil, model.Hinted(api.CodeWrongState, "choose another name, or add to it with grow: true", "allocation %s exists already", c.Allocation)
	}
	has, next, names := 0, 0, map[string]bool{}
	for _, member := range p.membersOf(c.Allocation) {
		has, next, names[member.Name] = has+1, max(next, member.Index+1), true
	}
	listed := r.Members
	if listed == nil {
		listed = make([]api.Member, max(r.Count, 1))
	}
	if has+len(listed) > maxMembers {
		return nil, model.Hinted(api.CodeQuota, "put the rest in another allocation", "an allocation may have %d machines, and %s has %d", maxMembers, c.Allocation, has)
	}
	members := make([]model.Member, len(listed))
	for i, own := range listed {
		if own.Name != "" && names[own.Name] {
			return nil, model.Hinted(api.CodeWrongState, "choose another name", "allocation %s has a member %s already", c.Allocation, own.Name)
		}
		members[i] = memberOf(c.Intent, match, own, i)
		members[i].Index = next + i
		if allocation.Active() && allocation.Intent != c.Intent.ID() {
			members[i].OnRelease = model.Deref(r.OnRelease)
		}
	}
	return members, nil
}

func memberOf(intent *model.Intent, match *api.Match, own api.Member, position int) model.Member {
	return model.Member{
		Name: own.Name, Matches: overlay(model.Deref(match), model.Deref(own.Match)), Source: intent.ID(), Position: position,
		Set: render.WithAddresses(render.Merge(model.Deref(intent.Request.Set), model.Deref(own.Set)), own.Addresses),
	}
}

// Unnamed is a member that takes any machine which fits the rest of its match, though it had named one.
func Unnamed(member model.Member) model.Member {
	member.Matches = slices.Clone(member.Matches)
	for i := range member.Matches {
		member.Matches[i].SystemID, member.Matches[i].Hostname = "", ""
	}
	return member
}

// membersOf lists an allocation's members, with those that open intents are about to add.
func (p *Chooser) membersOf(allocation string) []model.Member {
	var members []model.Member
	for _, task := range p.joining(allocation) {
		members = append(members, task.Member)
	}
	for _, record := range p.fleet.Members(allocation) {
		if !slices.ContainsFunc(members, func(member model.Member) bool { return member.Index == record.Hold.Member.Index }) {
			members = append(members, record.Hold.Member)
		}
	}
	return members
}

// joining lists the tasks that are taking machines for an allocation.
func (p *Chooser) joining(allocation string) (tasks []*model.Task) {
	for _, intent := range p.engine.About(allocation) {
		for _, task := range p.store.TasksOf(intent) {
			if task.Token != "" && !task.Done() && !task.Undoing() {
				tasks = append(tasks, task)
			}
		}
	}
	return tasks
}

// zonesOf counts an allocation's machines in each zone, with those that are joining it and without those that are leaving.
func (p *Chooser) zonesOf(allocation string, wanted []model.Member, spread string) map[string]int {
	machines := map[string]*model.MachineRecord{}
	for _, task := range p.joining(allocation) {
		machines[task.SystemID] = p.store.Machines.Get(task.SystemID)
	}
	for _, record := range p.fleet.Members(allocation) {
		machines[record.SystemID] = record
	}
	for _, member := range wanted {
		delete(machines, member.Replaces)
	}
	counts := map[string]int{}
	for _, record := range machines {
		if record != nil && !record.Hold.Releasing() {
			counts[model.GroupOf(record.Public(), spread)]++
		}
	}
	return counts
}

// overlay gives a member's own values over the shared ones. Tags add up, and both where rules must hold.
func overlay(shared, own api.Match) []api.Match {
	merged := api.Match{
		SystemID: cmp.Or(own.SystemID, shared.SystemID), Hostname: cmp.Or(own.Hostname, shared.Hostname),
		MinCPUCount: cmp.Or(own.MinCPUCount, shared.MinCPUCount), MinMemory: cmp.Or(own.MinMemory, shared.MinMemory),
		Arch: cmp.Or(own.Arch, shared.Arch), Zone: cmp.Or(own.Zone, shared.Zone), Pool: cmp.Or(own.Pool, shared.Pool),
		Tags:    model.With(model.Without(shared.Tags, own.NotTags...), own.Tags...),
		NotTags: model.With(model.Without(shared.NotTags, own.Tags...), own.NotTags...),
		Storage: cmp.Or(own.Storage, shared.Storage), Interfaces: cmp.Or(own.Interfaces, shared.Interfaces), Where: shared.Where,
	}
	if own.Where == "" {
		return []api.Match{merged}
	}
	return []api.Match{merged, {Where: own.Where}}
}
