package handlers

import (
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	stepReset  = "reset"
	stepDeploy = "deploy"
)

func (h *handlers) deployHandler() engine.Handler {
	pending := func(t *engine.Task) bool { return !t.Deployed }
	resetting := func(t *engine.Task) bool { return t.Redeploy && !t.Configured }
	reset := engine.Step{Name: stepReset, Run: h.Reset}
	return engine.Handler{
		Claim: h.claimDeploy,
		Steps: slices.Concat(
			when(resetting, reset),
			when(pending, h.allocateSteps()...),
			when(pending, engine.Step{Name: "assemble", Run: assemble}, engine.Step{Name: stepDeploy, Run: h.deploy}),
			[]engine.Step{{Name: "cloud-init", Run: h.awaitBoot}},
			when(pending, h.replaceSteps()...),
		),
		Undo: slices.Concat(
			[]engine.Step{{Name: "explain", Run: h.explain}, {Name: "acquit", Run: h.acquit}},
			// A member that was released to be deployed again is not left for anyone to take.
			when(resetting, slices.Insert(h.allocateSteps(), 0, reset)...),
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
	// A stand-in stays where the member that it replaced would have.
	if !took(t) || t.StandsIn && (t.Deployed && t.Error == nil || t.Configured && !t.Intent.Request.Adopt) {
		return false
	}
	if t.Intent.Request.OnFailure != api.OnFailureKeep || t.Intent.Outcome == api.StateCancelled {
		return true
	}
	return !t.Started && !slices.ContainsFunc(t.Siblings(), func(other *model.Task) bool { return other.Started })
}

// assemble holds deployments back until every machine of an all-or-nothing request is ready for one.
func assemble(_ context.Context, t *engine.Task) engine.Result {
	if t.Token == "" || len(t.Failed) > 0 {
		return engine.Skip()
	}
	if slices.ContainsFunc(t.Siblings(), func(other *model.Task) bool { return !other.Configured && len(other.Failed) == 0 }) {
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
		return h.deploymentFailed(ctx, t, record, "")
	case model.StatusAllocated:
		if !t.Try.Accepted {
			return h.startDeployment(ctx, t)
		}
	}
	if _, err := h.Confirm(ctx, t); err != nil {
		return hold.Outcome(err)
	}
	return refuse(api.CodeWrongState, "see its events in MAAS, and deploy it again if that was a mistake",
		"the deployment of %s was stopped outside the agent, and it is now %s", record.Hostname, record.Status)
}

func (h *handlers) startDeployment(ctx context.Context, t *engine.Task) engine.Result {
	if !t.TakeSlot(hold.SlotDeploying) {
		return engine.Wait("limits.deploying allows %d deployments at once", h.config.Limits.Deploying)
	}
	if result := h.trustImage(t); !result.Passed() {
		return result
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
		if t.Try.Unanswered {
			record.Hold.AskedAt = t.Try.SentAt
		}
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
	return h.deployRefused(ctx, t, record, started, err)
}

// deployRefused answers for a deploy call that gave an error. The record and started are from before the call.
func (h *handlers) deployRefused(ctx context.Context, t *engine.Task, record *model.MachineRecord, started bool, err error) engine.Result {
	result := hold.LastTry(t, err)
	switch {
	case maas.IsConflict(err):
		return engine.Retry(result.Failure(), 3) // An earlier call of ours may have landed late.
	case result.Retries():
		return result
	case maas.IsBMCFailure(err):
		return h.deploymentFailed(ctx, t, record, result.Failure().Message)
	}
	// Nothing has been written to the disks, so a mistyped series costs no hours of erasing.
	if t.Started = started; !started {
		if _, err := h.Update(ctx, t.SystemID, func(latest *model.MachineRecord) { latest.EraseOwed = record.EraseOwed }); err != nil {
			return hold.Outcome(err)
		}
	}
	return result
}
