package handlers

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/policies"
)

// draft is a task in the making: a machine, what it should become, and the changes in between.
type draft struct {
	task   model.Task
	record *model.MachineRecord
	// set is merged and not yet rendered.
	set api.Set
	seq int
	// willAllocate says that the task goes from Ready to Allocated, and can make any change on the way.
	willAllocate bool
	steps        []string
	changes      []model.Change
}

// facts are the records that rules and templates read.
func (h *handlers) facts(intent *model.Intent, allocation string, record *model.MachineRecord) rule.Facts {
	public := intent.Public(nil)
	facts := rule.Facts{Intent: &public}
	if record != nil {
		facts.Machine = record.Public()
	}
	if stored := h.Store.Allocations.Get(allocation); stored.Active() {
		facts.Allocation = &stored.Allocation
	} else if allocation != "" {
		facts.Allocation = &api.Allocation{
			Name: allocation, Caller: intent.Caller, Intent: intent.ID(), Labels: intent.Request.Labels, State: model.AllocationActive,
		}
	}
	return facts
}

// decide lays a set over the policies of a trigger.
func (h *handlers) decide(trigger policies.Trigger, intent *model.Intent, d *draft, own api.Set) {
	facts := h.facts(intent, d.task.Allocation, d.record)
	// A replacement gets the policies that its member was allocated under.
	if source := d.task.Member.Source; trigger == policies.Allocate && source != intent.ID() {
		facts.Intent = sourceOf(facts)
	}
	decision := h.policies().Decide(trigger, facts, own)
	d.set, d.task.Member.Enforced = decision.Set, decision.Enforced
	d.task.Policies, d.task.Notes = decision.Policies, model.With(d.task.Notes, decision.Problems...)
}

// sourceOf stands in for the intent that made an allocation, which may be long gone.
func sourceOf(facts rule.Facts) *api.Intent {
	source := *facts.Intent
	source.Caller, source.Labels = facts.Allocation.Caller, facts.Allocation.Labels
	return &source
}

// amend drafts a later intent's settings for a machine that it does not take. What a policy enforces stays.
func amend(record *model.MachineRecord, set *api.Set) *draft {
	d := &draft{task: taskFor(record), record: record}
	if set != nil {
		d.set = render.Merge(*set, d.task.Member.Enforced)
		d.task.Member.Set = render.Merge(d.task.Member.Set, *set)
	}
	return d
}

// shape renders the drafts' sets and works out their changes, so that what cannot work fails before any write.
// barred reports whether another task has reserved a name.
func (h *handlers) shape(ctx context.Context, intent *model.Intent, barred func(lock string) bool, drafts ...*draft) error {
	checked := map[string]bool{}
	for {
		names, failure := h.renderAll(intent, barred, drafts)
		// Renaming logs nothing, so only MAAS knows whether a name is free now.
		names = slices.DeleteFunc(names, func(name string) bool { return checked[name] })
		if len(names) == 0 && failure != nil {
			return failure
		} else if len(names) == 0 {
			break
		}
		for _, name := range names {
			checked[name] = true
		}
		changed, err := h.checkNames(ctx, names, failure != nil)
		if err != nil {
			return err
		} else if !changed && failure == nil {
			break
		}
	}
	for _, d := range drafts {
		if name := d.task.Set.Hostname; name != "" {
			d.task.Locks = model.With(d.task.Locks, fleet.HostnameToken(name))
		}
		if err := h.planChanges(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

// renderAll returns the new hostnames or, with an error, the name that may have been in the way.
func (h *handlers) renderAll(intent *model.Intent, barred func(lock string) bool, drafts []*draft) (names []string, err error) {
	given := map[string]bool{}
	for _, d := range drafts {
		facts, member := h.facts(intent, d.task.Allocation, d.record), &d.task.Member
		var obstacle []string
		set, seq, err := render.Set(d.set,
			render.Vars{Machine: facts.Machine, Intent: facts.Intent, Allocation: facts.Allocation, Index: member.Index, Member: member.Name, Seq: member.Seq},
			func(name string) bool {
				if given[name] || barred(fleet.HostnameToken(name)) {
					return true
				}
				obstacle = []string{name}
				return h.Fleet.NameTaken(name, d.record.SystemID)
			})
		if err != nil {
			return obstacle, about(d.record, err)
		}
		if _, clash := set.Annotations[model.MarkKey]; clash {
			return nil, model.Errorf(api.CodeInvalid, "set.annotations: %s is the agent's own mark", model.MarkKey)
		}
		d.task.Set, d.seq, given[set.Hostname] = set, seq, true
		if set.Hostname != "" && !strings.EqualFold(set.Hostname, d.record.Hostname) {
			names = append(names, set.Hostname)
		}
	}
	return names, nil
}

func (h *handlers) checkNames(ctx context.Context, names []string, taken bool) (changed bool, err error) {
	if taken {
		return true, h.Fleet.Read(ctx, h.Fleet.NameHolders(names[0])...)
	}
	found, err := h.Fleet.Search(ctx, maas.Filter{Hostnames: names})
	return len(found) > 0, err
}

func (h *handlers) planChanges(ctx context.Context, d *draft) (err error) {
	if reflect.ValueOf(d.set).IsZero() {
		return nil
	}
	if d.set.Hostname != "" {
		d.task.Member.Seq = d.seq
	}
	if d.changes, err = h.Changes(ctx, &d.record.Machine, d.task.Set); err != nil {
		return about(d.record, err)
	}
	if refusal := changes.Allowed(&d.record.Machine, d.changes); refusal != nil && !d.willAllocate {
		return about(d.record, refusal)
	}
	return nil
}

// about makes sure that an error says which machine it is about.
func about(record *model.MachineRecord, err error) error {
	failure, final := errors.AsType[*api.Error](err)
	if !final || strings.Contains(failure.Message, record.Hostname) {
		return err
	}
	named := *failure
	named.Message = fmt.Sprintf("%s: %s", record.Hostname, failure.Message)
	return &named
}

// reserved is shape's barred for a claim, which has no locks of its own yet.
func (h *handlers) reserved(lock string) bool { return h.Engine.LockedBy(lock) != "" }

// propose makes drafts the claim's tasks, or its plan.
func propose(c *engine.Claim, drafts ...*draft) engine.Result {
	for _, d := range drafts {
		c.Tasks = append(c.Tasks, d.task)
		if c.Plan == nil {
			continue
		}
		planned := api.PlannedMachine{Steps: d.steps, Policies: d.task.Policies, Notes: d.task.Notes}
		if planned.IPAddresses, planned.Tags = []string{}, []string{}; d.record != nil {
			planned.MachineSummary = d.record.Summary()
		}
		planned.Member = d.task.Member.Name
		for _, change := range d.changes {
			planned.Changes = append(planned.Changes, api.Change{What: change.What, Old: change.Old, New: change.New})
		}
		c.Plan.Machines = append(c.Plan.Machines, planned)
	}
	return engine.Done()
}

// adopt makes a draft the task's own, if its machine and name can still be had.
func adopt(t *engine.Task, d *draft) bool {
	if !t.Lock(d.task.Locks...) {
		return false
	}
	t.SystemID, t.Set, t.Member = d.task.SystemID, d.task.Set, d.task.Member
	t.Policies, t.Notes = d.task.Policies, model.With(t.Notes, d.task.Notes...)
	return true
}
