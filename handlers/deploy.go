package handlers

import (
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const stepDeploy = "deploy"

func (h *handlers) deployHandler() engine.Handler {
	pending := func(t *engine.Task) bool { return !t.Deployed }
	return engine.Handler{
		Claim: h.claimDeploy,
		Steps: slices.Concat(
			when(pending, h.allocateSteps()...),
			when(pending, engine.Step{Name: "assemble", Run: assemble}, engine.Step{Name: stepDeploy, Run: h.deploy}),
			[]engine.Step{{Name: "cloud-init", Run: h.awaitBoot}},
			when(pending, h.replaceSteps()...),
		),
		Undo: slices.Concat(
			[]engine.Step{{Name: "explain", Run: h.explain}, {Name: "acquit", Run: h.acquit}},
			when(givesBack, h.giveBackSteps()...),
		),
		// The others go on if they would be kept anyway.
		AllOrNothing: func(intent *model.Intent, failed *model.Task) bool {
			return failed.Token != "" && !failed.StandsIn && (intent.Request.OnFailure != api.OnFailureKeep || !failed.Started)
		},
		Settle: h.settleDeploy,
	}
}

// givesBack reports whether a deploy that did not succeed gives the task's machine back.
func givesBack(t *engine.Task) bool {
	if !took(t) || t.StandsIn && t.Deployed && t.Error == nil {
		return false
	}
	if t.Intent.Request.OnFailure != api.OnFailureKeep || t.Intent.Outcome == api.StateCancelled {
		return true
	}
	return !t.Started && !slices.ContainsFunc(t.Siblings(), func(other *model.Task) bool { return other.Started })
}

func (h *handlers) claimDeploy(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if r.WaitFor == api.WaitForCloudInit && h.config.HTTP.PublicURL == "" {
		return refuse(api.CodeUnsupported, "set http.public_url to an address at which machines reach the agent",
			"wait_for: cloud-init needs an address to phone home to")
	}
	if result := h.begin(c); !result.Passed() {
		return result
	}
	if allocates(r) {
		return h.claimNew(ctx, c, r.Match)
	}
	if r.Machine == nil {
		records, result := h.targets(ctx, c)
		if !result.Passed() {
			return result
		}
		records, err := h.reread(ctx, records)
		if err != nil {
			return hold.Outcome(err)
		}
		return h.claimMembers(ctx, c, records)
	}

	record, result := h.find(ctx, c)
	if !result.Passed() {
		return result
	}
	if !record.Held() {
		if result := h.whenFree(c, record); !result.Passed() {
			return result
		}
		if reason := unavailable(record); reason != "" && r.Wait == 0 {
			return refuse(api.CodeWrongState, "give wait to queue for it, or adopt it if the agent's MAAS user holds it",
				"%s is %s (%s), and the agent does not hold it", record.Hostname, reason, record.Status)
		}
		return h.claimNew(ctx, c, &api.Match{SystemID: record.SystemID})
	}
	records, result := h.target(c, record)
	if !result.Passed() {
		return result
	}
	if refusal := h.checkQuota(c.Intent, c.Allocation, 0); refusal != nil {
		return engine.Fail(refusal)
	}
	c.Commit = func(ctx context.Context) error { return h.openAllocation(ctx, c.Intent, c.Allocation) }
	return h.claimMembers(ctx, c, records)
}

// claimMembers drafts the deployment of machines that are held already.
func (h *handlers) claimMembers(ctx context.Context, c *engine.Claim, records []*model.MachineRecord) engine.Result {
	r := c.Intent.Request
	var drafts []*draft
	for _, record := range records {
		d := amend(record, r.Set)
		switch status := record.Status; {
		case !h.LooksOurs(record): // Its first step will find out, and say so.
			d = amend(record, nil)
		case status == model.StatusDeployed:
			d = amend(record, nil)
			d.task.Deployed = true
			d.task.Note("it was deployed already")
		case status == model.StatusFailedDeployment && r.OnFailure == api.OnFailureReplace:
			d.set = api.Set{}
		case status == model.StatusReady:
			d.willAllocate = true
		case status != model.StatusAllocated && status != model.StatusDeploying || record.Hold.Releasing:
			return refuse(api.CodeWrongState, "release that member and grow the allocation, or use on_failure: replace after a failed deployment",
				"%s is %s, and MAAS cannot deploy it from there", record.Hostname, status)
		}
		drafts = append(drafts, d)
	}
	if err := h.shape(ctx, c.Intent, h.reserved, drafts...); err != nil {
		return hold.Outcome(err)
	}
	for _, d := range drafts {
		d.steps = plannedSteps(r, d)
		if name := fleet.HostnameToken(d.record.Hostname); r.OnFailure == api.OnFailureReplace && !h.reserved(name) {
			d.task.Locks = model.With(d.task.Locks, name) // Kept for a replacement.
		}
	}
	return propose(c, drafts...)
}

// assemble holds deployments back until every machine of an all-or-nothing request is ready for one.
func assemble(_ context.Context, t *engine.Task) engine.Result {
	if t.Token == "" || len(t.Failed) > 0 {
		return engine.Skip()
	}
	if slices.ContainsFunc(t.Siblings(), func(other *model.Task) bool { return !other.Configured && !other.Deployed }) {
		return engine.Wait("waiting for the other machines to be configured")
	}
	return engine.Skip()
}

func (h *handlers) deploy(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.Known(ctx, t.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	if !h.LooksOurs(record) {
		if record, err = h.Confirm(ctx, t); err != nil {
			return hold.Outcome(err)
		}
	}
	switch record.Status {
	case model.StatusDeployed:
		t.Deployed = true
		t.FreeSlot()
		return engine.Done()
	case model.StatusDeploying:
		return engine.Wait("MAAS is deploying it")
	case model.StatusFailedDeployment:
		return h.deploymentFailed(ctx, t, record)
	case model.StatusAllocated:
		if !t.Try.Accepted {
			return h.startDeployment(ctx, t)
		}
	}
	if _, err := h.Confirm(ctx, t); err != nil {
		return hold.Outcome(err)
	}
	return refuse(api.CodeWrongState, "", "the deployment of %s was stopped outside the agent, and it is now %s", record.Hostname, record.Status)
}

func (h *handlers) startDeployment(ctx context.Context, t *engine.Task) engine.Result {
	if !t.TakeSlot(hold.SlotDeploying) {
		return engine.Wait("%d deployments are under way", h.config.Limits.Deploying)
	}
	r, err := h.wholeRequest(ctx, t.Intent)
	if err != nil {
		return hold.Outcome(err)
	}
	userData, bootToken, err := h.userData(ctx, t, r)
	if err != nil {
		return hold.Outcome(err)
	}
	record, err := h.Confirm(ctx, t)
	if err != nil {
		return hold.Outcome(err)
	} else if record.Status != model.StatusAllocated {
		return again()
	}
	_, err = h.Update(ctx, t.SystemID, func(record *model.MachineRecord) {
		record.Hold.Nameless = record.Hold.Nameless || r.InstallKVM || r.RegisterVMHost // MAAS overwrites the agent_name for these.
		record.Hold.Booted = false
		// From here on the disks hold the caller's data, whoever comes to release the machine.
		if allocation := h.Store.Allocations.Get(t.Allocation); allocation != nil {
			record.EraseOwed = hold.Owe(record.EraseOwed, deref(allocation.OnRelease))
		}
		if bootToken != "" {
			record.Hold.BootTokens = model.With(record.Hold.BootTokens, bootToken)
		}
	})
	if err != nil {
		return hold.Outcome(err)
	}
	started := t.Started
	t.Started = true
	err = h.Send(ctx, t, t.SystemID, func() (*model.Machine, error) {
		return h.MAAS.Deploy(ctx, t.SystemID, maas.Deployment{
			DistroSeries: r.DistroSeries, HWEKernel: r.HWEKernel, Comment: r.Comment, UserData: userData,
			InstallKVM: r.InstallKVM, InstallRackd: r.InstallRackd, RegisterVMHost: r.RegisterVMHost, Ephemeral: r.Ephemeral, EnableHWSync: r.EnableHWSync,
		})
	})
	if err == nil {
		return h.deploy(ctx, t)
	}
	result := hold.Outcome(err)
	switch {
	case maas.IsConflict(err):
		return engine.Retry(result.Failure(), 3) // An earlier call of ours may have landed late.
	case maas.IsBMCFailure(err) && t.Intent.Request.OnFailure == api.OnFailureReplace && t.Try.Faults > 0:
		return h.failed(t, record, result.Failure().Message)
	case !result.Retries():
		t.Started = started
	}
	return result
}
