package handlers

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/request"
)

func (h *handlers) claimDeploy(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if refusal := checkKernel(r.HWEKernel); refusal != nil {
		return engine.Fail(refusal)
	}
	if r.DistroSeries != "" {
		if _, err := h.MAAS.FindImage(ctx, r.DistroSeries); err != nil {
			return hold.Outcome(err)
		}
	}
	if err := h.checkPhoneHome(ctx, c.Intent); err != nil {
		return hold.Outcome(err)
	}
	if result := h.begin(c); !result.Passed() {
		return result
	}
	switch {
	case allocates(r) && !h.resumes(c):
		return h.claimNew(ctx, c, r.Match)
	case r.Machine != nil:
		return h.claimNamed(ctx, c)
	}
	records, result := h.targets(ctx, c)
	if !result.Passed() {
		return result
	}
	return h.claimMembers(ctx, c, records)
}

// resumes reports whether a deploy is the retry of one that failed and kept its machines, and so goes on with those.
func (h *handlers) resumes(c *engine.Claim) bool {
	r, allocation := c.Intent.Request, h.Store.Allocations.Get(c.Allocation)
	if !allocation.Active() || r.Grow || r.Members != nil || !request.IsRetry(r.ID, allocation.Intent) {
		return false
	}
	maker := h.Store.Intents.Get(allocation.Intent)
	return maker != nil && maker.Outcome == api.StateFailed && maker.Caller == c.Intent.Caller &&
		reflect.DeepEqual(maker.Request.Match, r.Match) && len(h.Fleet.Members(c.Allocation)) == max(r.Count, 1)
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
func (h *handlers) claimNamed(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	record, result := h.find(ctx, c)
	if !result.Passed() {
		return result
	}
	if !record.Held() {
		if result := h.whenFree(c, record); !result.Passed() {
			return result
		}
		if existing := h.Store.Allocations.Get(r.Allocation); existing.Active() && existing.Intent != c.Intent.ID() {
			return refuse(api.CodeWrongState, "to add it, name it in match and give grow: true", "%s is not in allocation %s", record.Hostname, r.Allocation)
		}
		if reason := unavailable(record); reason != "" && r.Wait == 0 {
			return refuse(api.CodeWrongState, wayToFree(record), "%s cannot be taken: it is %s (status %s)", record.Hostname, reason, record.Status)
		}
		return h.claimNew(ctx, c, &api.Match{SystemID: record.SystemID})
	}
	records, result := h.target(c, record)
	if !result.Passed() {
		return result
	}
	return h.claimMembers(ctx, c, records)
}

func wayToFree(record *model.MachineRecord) string {
	switch {
	case record.Quarantined():
		return "mend it, then remove the tag " + model.QuarantineTag + " in MAAS"
	case hold.Idle(record) && record.EraseOwed.Erase:
		return "the operator can have it erased with a release intent that names it"
	}
	return "give wait to queue for it; if the agent's MAAS user holds it, the operator can adopt it"
}

// claimMembers drafts the deployment of machines that are held already.
func (h *handlers) claimMembers(ctx context.Context, c *engine.Claim, records []*model.MachineRecord) engine.Result {
	r := c.Intent.Request
	if refusal := h.checkQuota(c.Intent, c.Allocation, 0); refusal != nil {
		return engine.Fail(refusal)
	}
	c.Commit = func(ctx context.Context) error { return h.openAllocation(ctx, c.Intent, c.Allocation) }
	records, err := h.reread(ctx, records)
	if err != nil {
		return hold.Outcome(err)
	}
	if len(records) == 0 {
		return refuse(api.CodeWrongState, "add machines with match and grow: true", "allocation %s has no machines to deploy", c.Allocation)
	}
	if refusal := h.checkWhole(c.Allocation); refusal != nil && r.Machine == nil {
		return engine.Fail(refusal)
	}
	if err := h.checkTerms(ctx, c, records...); err != nil {
		return hold.Outcome(err)
	}
	drafts := make([]*draft, len(records))
	for i, record := range records {
		var refusal *api.Error
		if drafts[i], refusal = h.draftMember(record, r.Set); refusal != nil {
			return engine.Fail(refusal)
		}
		if h.LooksOurs(record) {
			if err := cmp.Or(h.checkSame(ctx, c.Intent, drafts[i]), h.checkSameSet(ctx, c.Intent, record)); err != nil {
				return hold.Outcome(err)
			}
		}
	}
	if err := h.shape(ctx, c.Intent, h.reserved, drafts...); err != nil {
		return hold.Outcome(err)
	}
	for _, d := range drafts {
		if d.steps = plannedSteps(r, d); d.task.Phase == phaseResetting {
			d.steps = slices.Insert(d.steps, 0, stepReset)
			keepAnnotations(d)
		}
		if name := fleet.HostnameToken(d.record.Hostname); replaces(c.Intent) && !h.reserved(name) {
			d.task.Locks = model.With(d.task.Locks, name) // Kept for a replacement.
		}
	}
	return propose(c, drafts...)
}

func (h *handlers) draftMember(record *model.MachineRecord, set *api.Set) (*draft, *api.Error) {
	d := amend(record, set)
	switch status := record.Status; {
	case !h.LooksOurs(record): // Its first step will find out, and say so.
		d = amend(record, nil)
	case status == model.StatusDeployed:
		d = amend(record, nil)
		d.task.Phase = phaseFound
		d.task.Note("it was deployed already")
	case record.Hold.Releasing():
		return nil, model.Hinted(api.CodeWrongState, "send its release again, then grow the allocation",
			"%s is being given back, and is %s", record.Hostname, status)
	case status == model.StatusFailedDeployment:
		// A release drops the file systems that were made while the machine was Allocated.
		d = amend(record, new(render.Merge(api.Set{Storage: record.Hold.Member.Set.Storage}, deref(set))))
		d.task.Phase, d.willAllocate = phaseResetting, true
	case status == model.StatusReady:
		d.willAllocate = true
	case status == model.StatusDeploying:
		d.task.Note("it was being deployed already")
	case status.InRescue():
		return nil, hold.InRescue(record)
	case status != model.StatusAllocated:
		return nil, model.Hinted(api.CodeWrongState, "release that member and grow the allocation",
			"%s is %s, and MAAS cannot deploy it from there", record.Hostname, status)
	}
	return d, nil
}

// keepAnnotations has a member's annotations written again after the release that clears them.
func keepAnnotations(d *draft) {
	if kept := maps.Clone(d.record.Public().Annotations); kept != nil {
		maps.Copy(kept, d.task.Set.Annotations)
		d.task.Set.Annotations = kept
	}
}
