package handlers

import (
	"maps"
	"reflect"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/policies"
)

// draft is a task in the making: a machine, what it should become, and the changes in between.
type draft struct {
	task   model.Task
	record *model.MachineRecord
	// set is merged and not yet rendered, and enforced is the part of it that policies enforce.
	set, enforced api.Set
	seq           int
	// chosen says that the machine is new to its allocation.
	chosen bool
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

// memberFacts show the intent that asked for a member, so that a replacement is judged and named as the first machine was.
func (h *handlers) memberFacts(intent *model.Intent, allocation string, member model.Member, record *model.MachineRecord) rule.Facts {
	facts := h.facts(intent, allocation, record)
	if member.Source == "" || member.Source == intent.ID() {
		return facts
	}
	if source := h.Store.Intents.Get(member.Source); source != nil {
		*facts.Intent = source.Public(nil)
	} else {
		facts.Intent.ID, facts.Intent.Caller, facts.Intent.Labels = member.Source, facts.Allocation.Caller, facts.Allocation.Labels
	}
	return facts
}

// vars are what a draft's templates read.
func (h *handlers) vars(intent *model.Intent, d *draft) render.Vars {
	member := d.task.Member
	facts := h.facts(intent, d.task.Allocation, d.record)
	if d.chosen {
		facts = h.memberFacts(intent, d.task.Allocation, member, d.record)
		// A replacement's set has parts from the present intent too.
		labels := map[string]string{}
		maps.Copy(labels, intent.Request.Labels)
		maps.Copy(labels, facts.Intent.Labels)
		facts.Intent.Labels = labels
	}
	return render.Vars{Machine: facts.Machine, Intent: facts.Intent, Allocation: facts.Allocation, Index: member.Index, Member: member.Name, Seq: member.Seq}
}

// decide lays a set over the policies of a trigger.
func (h *handlers) decide(trigger policies.Trigger, intent *model.Intent, d *draft, own api.Set) {
	decision := h.policies().Decide(trigger, h.memberFacts(intent, d.task.Allocation, d.task.Member, d.record), own)
	d.set, d.enforced, d.task.Member.Enforcers = decision.Set, decision.Enforced, decision.Enforcers
	d.task.Policies, d.task.Notes = decision.Policies, model.With(d.task.Notes, decision.Problems...)
}

// amend drafts a later intent's settings for a machine that it does not take. What a policy enforces stays.
func amend(record *model.MachineRecord, set *api.Set) *draft {
	d := &draft{task: taskFor(record), record: record}
	if set == nil {
		return d
	}
	member := &d.task.Member
	d.set, member.Set = render.Overrule(*set, member.Enforced), render.Merge(member.Set, *set)
	if !reflect.DeepEqual(d.set, render.Merge(*set)) {
		d.task.Policies = member.Enforcers
	}
	return d
}

// propose makes drafts the claim's tasks, or its plan.
func propose(c *engine.Claim, drafts ...*draft) engine.Result {
	created := map[[2]string]bool{}
	shownAlready := func(change model.Change) bool {
		key := [2]string{change.What, change.Name}
		shown := created[key]
		created[key] = change.Creates()
		return shown
	}
	for _, d := range drafts {
		c.Tasks = append(c.Tasks, d.task)
		if c.Plan == nil {
			continue
		}
		planned := api.PlannedMachine{Steps: d.steps, Policies: d.task.Policies, Notes: d.task.Notes}
		if planned.IPAddresses, planned.Tags = []string{}, []string{}; d.record != nil {
			planned.MachineSummary = d.record.Summary()
			planned.Changes = changes.Describe(&d.record.Machine, slices.DeleteFunc(slices.Clone(d.changes), shownAlready))
		}
		planned.Member = d.task.Member.Name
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
