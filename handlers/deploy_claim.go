package handlers

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

func (h *deployHandler) claimDeploy(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if refusal := checkKernel(r.HWEKernel); refusal != nil {
		return engine.Fail(refusal)
	}
	if r.DistroSeries != "" && r.From == "" {
		if _, err := h.maas.FindImage(ctx, r.DistroSeries); err != nil {
			return ownership.Outcome(err)
		}
	}
	if err := h.checkPhoneHome(ctx, c.Intent); err != nil {
		return ownership.Outcome(err)
	}
	if result := h.targets.Begin(c); !result.Passed() {
		return result
	}
	switch {
	case r.From != "":
		return h.claimFromStock(ctx, c)
	case planner.Allocates(r) && !h.resumes(c):
		return h.claimNew(ctx, c, r.Match)
	case r.Machine != nil:
		return h.claimNamed(ctx, c)
	}
	records, result := h.targets.All(ctx, c)
	if !result.Passed() {
		return result
	}
	return h.claimMembers(ctx, c, records)
}

// claimNew allocates first. A machine that it adopts may be deployed already.
func (h *deployHandler) claimNew(ctx context.Context, c *engine.Claim, match *api.Match) engine.Result {
	return h.allocate.claimNew(ctx, c, match, func(d *planner.Draft) error {
		return cmp.Or(h.checkOptions(ctx, c.Intent, d, planner.DeploymentOf(c.Intent)), h.checkSame(ctx, c.Intent, d), h.checkUserData(ctx, c.Intent, d))
	})
}

// resumes reports whether a deploy is the retry of one that failed and kept its machines, and so goes on with those.
func (h *deployHandler) resumes(c *engine.Claim) bool {
	r, allocation := c.Intent.Request, h.store.Allocations.Get(c.Allocation)
	if !allocation.Active() || r.Grow || r.Members != nil || !request.IsRetry(r.ID, allocation.Intent) {
		return false
	}
	maker := h.store.Intents.Get(allocation.Intent)
	return maker != nil && maker.Outcome == api.StateFailed && maker.Caller == c.Intent.Caller &&
		reflect.DeepEqual(maker.Request.Match, r.Match) && len(h.fleet.Members(c.Allocation)) == max(r.Count, 1)
}

// checkKernel refuses a name that MAAS would ignore in silence.
func checkKernel(name string) *api.Error {
	if parts := strings.Split(name, "-"); name == "" || slices.Contains(parts, "ga") || slices.Contains(parts, "hwe") {
		return nil
	}
	refusal := model.Hinted(api.CodeInvalid, "give a name such as ga-24.04 or hwe-22.04, or leave it out",
		"hwe_kernel: MAAS would ignore %.40q and install its default kernel", name)
	refusal.Field = "hwe_kernel"
	return refusal
}

// claimNamed deploys one machine, and allocates it first unless the agent holds it.
func (h *deployHandler) claimNamed(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	record, result := h.targets.Find(ctx, c)
	if !result.Passed() {
		return result
	}
	if !record.Held() {
		if result := h.targets.WhenFree(ctx, c, record); !result.Passed() {
			return result
		}
		if existing := h.store.Allocations.Get(r.Allocation); existing.Active() && existing.Intent != c.Intent.ID() {
			return engine.Refuse(api.CodeWrongState, "to add it, name it in match and give grow: true", "%s is not in allocation %s", record.Hostname, r.Allocation)
		}
		if reason := scheduler.Unavailable(record); reason != "" && r.Wait == 0 {
			return engine.Refuse(api.CodeWrongState, wayToFree(record), "%s cannot be taken: it is %s (status %s)", record.Hostname, reason, record.Status)
		}
		return h.claimNew(ctx, c, &api.Match{SystemID: record.SystemID})
	}
	records, result := h.targets.One(ctx, c, record)
	if !result.Passed() {
		return result
	}
	return h.claimMembers(ctx, c, records)
}

func wayToFree(record *model.MachineRecord) string {
	switch {
	case record.Retired():
		return "to use it again, remove the tags " + model.RetiredTag + " and " + model.QuarantineTag
	case record.Quarantined():
		return "mend it, then remove the tag " + model.QuarantineTag + ", as maintain in does"
	case record.Idle() && record.EraseOwed.Erase:
		return "the operator can have it erased with a release intent that names it"
	}
	return "give wait to queue for it; if the agent's MAAS user holds it, the operator can adopt it"
}

// claimMembers drafts the deployment of machines that are held already.
func (h *deployHandler) claimMembers(ctx context.Context, c *engine.Claim, records []*model.MachineRecord) engine.Result {
	r := c.Intent.Request
	if refusal := h.chooser.CheckQuota(c.Intent, c.Allocation, 0); refusal != nil {
		return engine.Fail(refusal)
	}
	c.Commit = func(ctx context.Context) error { return h.allocations.Open(ctx, c.Intent, c.Allocation) }
	records, err := h.targets.Reread(ctx, records)
	if err != nil {
		return ownership.Outcome(err)
	}
	if len(records) == 0 {
		return engine.Refuse(api.CodeWrongState, "add machines with match and grow: true", "allocation %s has no machines to deploy", c.Allocation)
	}
	if refusal := h.allocations.CheckWhole(c.Allocation); refusal != nil && r.Machine == nil {
		return engine.Fail(refusal)
	}
	if err := h.allocations.CheckTerms(ctx, c, records...); err != nil {
		return ownership.Outcome(err)
	}
	drafts := make([]*planner.Draft, len(records))
	for i, record := range records {
		var refusal *api.Error
		if drafts[i], refusal = h.draftMember(record, r.Set); refusal != nil {
			return engine.Fail(refusal)
		}
		if h.owner.LooksOurs(record) {
			if err := cmp.Or(h.checkSame(ctx, c.Intent, drafts[i]), h.checkSameSet(ctx, c.Intent, record)); err != nil {
				return ownership.Outcome(err)
			}
		}
	}
	if err := h.drafter.Render(ctx, c.Intent, h.drafter.Locked, drafts...); err != nil {
		return ownership.Outcome(err)
	}
	for _, d := range drafts {
		if err := cmp.Or(h.checkOptions(ctx, c.Intent, d, planner.DeploymentOf(c.Intent)), h.checkUserData(ctx, c.Intent, d)); err != nil {
			return ownership.Outcome(err)
		}
		if d.Steps = plannedSteps(r, d); d.Task.Phase == phaseResetting {
			d.Steps = slices.Insert(d.Steps, 0, stepReset)
			planner.KeepAnnotations(d)
		}
		if name := fleet.HostnameToken(d.Record.Hostname); replaces(c.Intent) && !h.drafter.Locked(name) {
			d.Task.Locks = model.With(d.Task.Locks, name) // Kept for a replacement.
		}
	}
	return planner.Propose(c, drafts...)
}

func (h *deployHandler) draftMember(record *model.MachineRecord, set *api.Set) (*planner.Draft, *api.Error) {
	d := planner.Amend(record, set)
	switch status := record.Status; {
	case !h.owner.LooksOurs(record): // Its first step will find out, and say so.
		d = planner.Amend(record, nil)
	case status == model.StatusDeployed:
		if refusal := checkHandover(record); refusal != nil {
			return nil, refusal
		}
		d = planner.Amend(record, nil)
		d.Task.Phase = phaseFound
		d.Task.Note("it was deployed already")
	case record.Hold.Releasing():
		return nil, model.Hinted(api.CodeWrongState, "send its release again, then grow the allocation",
			"%s is being given back, and is %s", record.Hostname, status)
	case status == model.StatusFailedDeployment:
		// A release drops the file systems that were made while the machine was Allocated.
		d = planner.Amend(record, new(render.Merge(api.Set{Storage: record.Hold.Member.Set.Storage}, model.Deref(set))))
		d.Task.Phase, d.WillAllocate = phaseResetting, true
	case status == model.StatusReady:
		d.WillAllocate = true
	case status == model.StatusDeploying:
		d.Task.Note("it was being deployed already")
	case status.InRescue():
		return nil, ownership.InRescue(record)
	case status != model.StatusAllocated:
		return nil, model.Hinted(api.CodeWrongState, "release that member and grow the allocation",
			"%s is %s, and MAAS cannot deploy it from there", record.Hostname, status)
	}
	return d, nil
}

func checkDeploy(r *api.Request) *api.Error {
	switch {
	case r.Machine != nil:
		if field := request.FirstGiven(r, "match", "count", "members", "grow", "spread", "borrow", "mark", "adopt", "from"); field != "" {
			return request.Invalid(field, "leave out machine, and name it in match", "cannot be given with machine")
		}
	case r.From != "" && r.Adopt:
		return request.Invalid("adopt", "", "cannot be given with from")
	case r.From != "" && r.From == r.Allocation:
		return request.Invalid("allocation", "name the allocation that is to get the machines", "is the stock itself")
	case planner.Allocates(*r):
		if r.Mark != nil && !*r.Mark {
			return request.Invalid("mark", "", "cannot be false in a deploy, since deploying allocates the machine in MAAS")
		}
		return checkAllocate(r)
	case r.Allocation == "":
		return request.Invalid("match", "match: {} is any machine", "deploy needs allocation, machine or match")
	default:
		// wait is not among these: it also applies to a replacement.
		if field := request.FirstGiven(r, "grow", "spread", "borrow", "mark", "adopt", "ttl", "on_release"); field != "" {
			return request.Invalid(field, "add match to allocate machines first", "does not apply to an allocation that exists")
		}
	}
	return nil
}

func deploySelectors(r api.Request) []string {
	switch {
	case r.Machine != nil:
		return []string{"allocation"}
	case r.Match == nil && r.Members == nil:
		return append(allocateSelectors(r), "machine", "from")
	}
	return append(allocateSelectors(r), "from")
}
