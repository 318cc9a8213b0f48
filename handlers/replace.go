package handlers

import (
	"cmp"
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
)

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:   api.KindReplace,
			Fields: []string{"machine", "allocation", "reason", "wait", "priority", "approve", "user_data", "user_data_template", "ssh_keys", "license_key", "plan_digest"},
			Check:  func(r *api.Request) *api.Error { return request.Required("machine", r.Machine != nil) },
		},
		Timeout: func(t config.Timeouts) api.Duration { return t.Deploy },
		Senders: AnyCaller,
		New:     func(p Parts) engine.Handler { return (&replaceHandler{newDeployHandler(p)}).handler() },
	})
}

// replaceHandler has one task, on the machine that takes over. The old one is not touched until that is allocated.
type replaceHandler struct{ *deployHandler }

func (h *replaceHandler) handler() engine.Handler {
	return engine.Handler{
		Claim: h.claimReplace,
		Steps: slices.Concat([]engine.Step{{Name: "isolate", Run: h.setAsideMember}}, h.installSteps(), []engine.Step{{Name: stepFinish, Run: h.finish}}),
		Undo: slices.Concat(
			h.diagnoseSteps(),
			engine.When(givesBack, h.allocate.giveBackSteps()...),
		),
		Settle: h.settleMembers,
	}
}

func (h *replaceHandler) claimReplace(ctx context.Context, c *engine.Claim) engine.Result {
	if result := h.targets.Begin(c); !result.Passed() {
		return result
	}
	old, held, result := h.findMember(ctx, c)
	if !result.Passed() {
		return result
	}
	allocation, repairs := h.store.Allocations.Get(c.Allocation), c.Intent.Trigger == model.TriggerRepair
	if allocation.IsStock() {
		return h.claimSetAside(c, held)
	}
	if c.Intent.Trigger == model.TriggerRefill || repairs && (model.Deref(allocation.Spec).Repair == nil || held != nil && len(held.Hold.Alerts) == 0) {
		return engine.Done() // It has got better meanwhile, or repair has been turned off.
	}
	more := 1
	if held != nil {
		more = 0
	}
	if refusal := cmp.Or(h.chooser.CheckQuota(c.Intent, c.Allocation, more), h.chooser.CheckReplacements(c.Intent)); refusal != nil {
		return engine.Fail(refusal)
	}
	if err := h.allocations.CheckTerms(ctx, c); err != nil {
		return ownership.Outcome(err)
	}
	member, deployment, err := h.inherit(ctx, c, old)
	if err != nil {
		return ownership.Outcome(err)
	}
	drafts, result := h.chooseReplacements(ctx, c, []model.Member{h.inPlaceOf(planner.Unnamed(member), old, repairs)}, h.drafter.Locked)
	if !result.Passed() {
		return result
	}
	d := drafts[0]
	d.Task.State = engine.Encode(allocateState{Source: sourceChosen, Deployment: deployment})
	if deployment == nil {
		d.Steps = model.Without(d.Steps, stepDeploy)
	}
	if err := h.drafter.CheckInstall(ctx, h.maas, h.drafter.Texts(c.Intent), []*planner.Difference{{Draft: d, Deployment: model.Deref(deployment)}}); err != nil {
		return ownership.Outcome(err)
	}
	on, result := h.checkVacate(ctx, c, d)
	if planner.Propose(c, d); c.Plan != nil && held != nil {
		c.Plan.Machines = append(c.Plan.Machines, api.PlannedMachine{
			MachineSummary: held.Summary(), Stops: on && held.Running(), Steps: []string{stepSetAside}, Notes: []string{"it would be quarantined, with its disks untouched"},
		})
	}
	return result
}

// findMember returns the member that the intent names, with its record if its allocation still holds it.
func (h *replaceHandler) findMember(ctx context.Context, c *engine.Claim) (old model.LostMember, held *model.MachineRecord, result engine.Result) {
	r := c.Intent.Request
	record, found := h.targets.Find(ctx, c)
	if failure := found.Failure(); !found.Passed() && (failure == nil || failure.Code != api.CodeNotFound) {
		return old, nil, found
	}
	if record.Held() && record.Hold.MarkedFor == "" && cmp.Or(r.Allocation, record.Hold.Allocation) == record.Hold.Allocation {
		if _, result := h.targets.One(ctx, c, record); !result.Passed() {
			return old, nil, result
		}
		held, err := h.owner.Settled(ctx, record)
		switch {
		case err != nil:
			return old, nil, ownership.Outcome(err)
		case held != nil && held.Hold.Releasing() && !model.Deref(held.Hold.Deployment).Pending && h.store.Allocations.Get(c.Allocation).Spec == nil:
			return old, nil, engine.Refuse(api.CodeWrongState, "send its release again, then grow the allocation", "%s is being given back", held.Hostname)
		case held != nil:
			return held.AsLost(), held, h.afterReplacement(c, held.SystemID)
		}
	}
	allocation, missing := h.allocations.Missing(r, record)
	switch {
	case allocation == nil && record == nil:
		return old, nil, found
	case c.Intent.Caller != "" && planner.MayUse(c.Intent, allocation) != nil:
		return old, nil, engine.Fail(planner.MayUse(c.Intent, allocation))
	case allocation == nil:
		return old, nil, engine.Refuse(api.CodeWrongState, "see: maas-agent get allocations", "%s is no member that an allocation has or misses", record.Hostname)
	}
	c.Allocation = allocation.Name
	old, known := allocation.LostMember(missing.SystemID)
	if !known {
		return old, nil, engine.Refuse(api.CodeWrongState, "send an apply, or a deploy with grow: true", "the agent has no record of what %s was", missing.Hostname)
	}
	return old, nil, h.afterReplacement(c, old.SystemID)
}

// afterReplacement waits for the intents that may replace the member themselves, or change what it should be.
func (h *replaceHandler) afterReplacement(c *engine.Claim, id string) engine.Result {
	c.Watch(engine.UnlockSignal(replacementLock(id)))
	if other := h.engine.LockedBy(replacementLock(id)); other != "" {
		return engine.Wait("waiting for intent %s, which is replacing it", other)
	}
	return h.targets.Follow(c, c.Allocation, func(earlier *model.Intent) bool {
		return earlier.Request.Kind == api.KindApply && earlier.Phase == model.PhaseClaim
	})
}

func replacementLock(id string) string { return "replacement:" + id }

// inherit returns what the replacement is to be and, unless the member was only allocated, to run.
func (h *replaceHandler) inherit(ctx context.Context, c *engine.Claim, old model.LostMember) (model.Member, *model.Deployment, error) {
	member := old.Member
	inTheWay := func(id string) bool {
		return id != old.SystemID || !ownership.MayVacate(h.store.Machines.Get(id), c.Allocation)
	}
	if member.Set.Hostname == "" && !slices.ContainsFunc(h.fleet.NameHolders(old.Hostname), inTheWay) {
		member.Set.Hostname = old.Hostname
	}
	if old.Deployment == nil {
		return member, nil, nil
	}
	deployment, texts := *old.Deployment, h.drafter.Texts(c.Intent)
	if deployment.Pending = false; h.home == "" {
		deployment.Options = model.Without(deployment.Options, planner.OptionWaitForBoot)
	}
	given := planner.DeploymentOf(c.Intent)
	text, err := texts.For(ctx, c.Allocation, model.Member{}, given)
	if texts.LicenseKey(given) != "" {
		deployment.LicenseSource = given.Source
	} else if deployment.License != "" {
		deployment.LicenseSource = cmp.Or(deployment.LicenseSource, deployment.Source)
	}
	if text != "" || len(texts.Keys(given)) > 0 {
		deployment.Source, deployment.Template, member.Position = given.Source, given.Template, -1
	} else if err == nil {
		text, err = texts.For(ctx, c.Allocation, member, deployment)
	}
	if err == nil && texts.Digest(model.Hold{}, deployment, text) == "" && deployment.UserData != "" {
		err = model.Hinted(api.CodeWrongState, "give it as user_data; the agent keeps it for an allocation that an apply has declared",
			"%s was deployed with user data that the agent no longer has", old.Hostname)
	}
	if err == nil && deployment.License != "" {
		if _, err = texts.For(ctx, c.Allocation, member, deployment); err == nil && texts.LicenseKey(deployment) == "" {
			err = model.Hinted(api.CodeWrongState, "give it as license_key", "%s was deployed with a license key that the agent no longer has", old.Hostname)
		}
	}
	return member, &deployment, err
}
