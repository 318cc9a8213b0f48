package planner

import (
	"maps"
	"reflect"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/policies"
)

// Draft is a task in the making: a machine, what it should become, and the changes in between.
type Draft struct {
	Task   model.Task
	Record *model.MachineRecord
	// Set is merged and not yet rendered, and enforced is the part of it that policies enforce.
	Set, enforced api.Set
	seq           int
	// chosen says that the machine is new to its allocation.
	chosen bool
	// WillAllocate says that the task goes from Ready to Allocated, and can make any change on the way.
	WillAllocate bool
	// Wipes and Stops say that the task would release the machine, or switch it off.
	Wipes, Stops bool
	Steps        []string
	Changes      []model.Change
}

// Drafter works out what machines should become, from intents and policies.
type Drafter struct {
	store    *store.Store
	fleet    *fleet.Fleet
	engine   *engine.Engine
	policies func() *policies.List
}

// NewDrafter returns a drafter that asks for the current policies each time.
func NewDrafter(records *store.Store, machines *fleet.Fleet, intents *engine.Engine, current func() *policies.List) *Drafter {
	return &Drafter{records, machines, intents, current}
}

// facts are the records that rules and templates read.
func (p *Drafter) facts(intent *model.Intent, allocation string, record *model.MachineRecord) rule.Facts {
	public := intent.Public(nil)
	facts := rule.Facts{Intent: &public}
	if record != nil {
		facts.Machine = record.Public()
	}
	if stored := p.store.Allocations.Get(allocation); stored.Active() {
		facts.Allocation = &stored.Allocation
	} else if allocation != "" {
		facts.Allocation = &api.Allocation{
			Name: allocation, Caller: intent.Caller, By: intent.By(), Intent: intent.ID(), Labels: intent.Request.Labels, State: model.AllocationActive,
		}
	}
	return facts
}

// memberFacts show the intent that asked for a member, so that a replacement is judged and named as the first machine was.
func (p *Drafter) memberFacts(intent *model.Intent, allocation string, member model.Member, record *model.MachineRecord) rule.Facts {
	facts := p.facts(intent, allocation, record)
	if member.Source == "" || member.Source == intent.ID() {
		return facts
	}
	if source := p.store.Intents.Get(member.Source); source != nil {
		*facts.Intent = source.Public(nil)
	} else {
		facts.Intent.ID, facts.Intent.Caller, facts.Intent.Labels = member.Source, facts.Allocation.Caller, facts.Allocation.Labels
		facts.Intent.By = facts.Allocation.By
	}
	return facts
}

// vars are what a draft's templates read.
func (p *Drafter) vars(intent *model.Intent, d *Draft) render.Vars {
	member := d.Task.Member
	facts := p.facts(intent, d.Task.Allocation, d.Record)
	if d.chosen {
		facts = p.memberFacts(intent, d.Task.Allocation, member, d.Record)
		// A replacement's set has parts from the present intent too.
		labels := map[string]string{}
		maps.Copy(labels, intent.Request.Labels)
		maps.Copy(labels, facts.Intent.Labels)
		facts.Intent.Labels = labels
	}
	if member.Declared != nil && facts.Allocation != nil {
		facts.Intent.ID = facts.Allocation.Intent // Each apply has a new id, which must not rename the members.
	}
	return render.Vars{Machine: facts.Machine, Intent: facts.Intent, Allocation: facts.Allocation, Index: member.Index, Member: member.Name, Seq: member.Seq}
}

// ApplyPolicies lays a set over the policies of a trigger.
func (p *Drafter) ApplyPolicies(trigger policies.Trigger, intent *model.Intent, d *Draft, own api.Set) {
	decision := p.policies().Decide(trigger, p.memberFacts(intent, d.Task.Allocation, d.Task.Member, d.Record), own)
	d.Set, d.enforced, d.Task.Member.Enforcers = decision.Set, decision.Enforced, decision.Enforcers
	d.Task.Policies, d.Task.Notes = decision.Policies, model.With(d.Task.Notes, decision.Problems...)
}

// Amend drafts a later intent's settings for a machine that it does not take. What a policy enforces stays.
func Amend(record *model.MachineRecord, set *api.Set) *Draft {
	d := &Draft{Task: TaskFor(record), Record: record}
	if set == nil {
		return d
	}
	member := &d.Task.Member
	d.Set, member.Set = render.Overrule(*set, member.Enforced), render.Merge(member.Set, *set)
	if !reflect.DeepEqual(d.Set, render.Merge(*set)) {
		d.Task.Policies = member.Enforcers
	}
	return d
}

// Propose makes drafts the claim's tasks, or its plan.
func Propose(c *engine.Claim, drafts ...*Draft) engine.Result {
	created := map[[2]string]bool{}
	shownAlready := func(change model.Change) bool {
		key := [2]string{change.What, change.Name}
		shown := created[key]
		created[key] = change.Creates()
		return shown
	}
	for _, d := range drafts {
		c.Tasks = append(c.Tasks, d.Task)
		if c.Plan == nil {
			continue
		}
		planned := api.PlannedMachine{Action: d.Task.Action, Warm: d.Task.Warm, Steps: d.Steps, Policies: d.Task.Policies, Notes: d.Task.Notes}
		if planned.IPAddresses, planned.Tags = []string{}, []string{}; d.Record != nil {
			planned.MachineSummary = d.Record.Summary()
			planned.Wipes, planned.Stops = d.Wipes && d.Record.HasSystem(), d.Stops && d.Record.HasSystem()
			planned.Changes = changes.Describe(&d.Record.Machine, slices.DeleteFunc(slices.Clone(d.Changes), shownAlready))
		}
		planned.Member = d.Task.Member.Name
		c.Plan.Machines = append(c.Plan.Machines, planned)
	}
	return engine.Done()
}

// ProposeApproved is Propose for drafts that may stop protected machines. A plan shows them all the same.
func ProposeApproved(c *engine.Claim, protected func(*model.MachineRecord) bool, drafts ...*Draft) engine.Result {
	var needed []*model.MachineRecord
	for _, d := range drafts {
		if r := d.Record; (d.Wipes || d.Stops) && protected(r) && !ownership.Approves(c.Intent, r.SystemID, r.Hostname, r.FQDN()) {
			needed = append(needed, r)
		}
	}
	if result := Propose(c, drafts...); len(needed) == 0 {
		return result
	}
	return engine.Fail(ownership.NeedsApproval(needed[0].Hold.Allocation, needed...))
}

// Assign makes a draft the task's own, if its machine and name can still be had.
func Assign(t *engine.Task, d *Draft) bool {
	if !t.Lock(d.Task.Locks...) {
		return false
	}
	t.SystemID, t.Set, t.Member = d.Task.SystemID, d.Task.Set, d.Task.Member
	t.Policies, t.Notes = d.Task.Policies, model.With(t.Notes, d.Task.Notes...)
	return true
}

// KeepAnnotations has a member's annotations written again after the release that clears them.
func KeepAnnotations(d *Draft) {
	if kept := maps.Clone(d.Record.Public().Annotations); kept != nil {
		maps.Copy(kept, d.Task.Set.Annotations)
		d.Task.Set.Annotations = kept
	}
}
