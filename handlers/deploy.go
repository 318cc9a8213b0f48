package handlers

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/allocations"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/stock"
	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	stepReset  = "reset"
	stepDeploy = "deploy"
)

var deployFields = []string{
	"distro_series", "hwe_kernel", "user_data", "user_data_template", "ssh_keys", "comment", "install_kvm", "install_rackd",
	"register_vmhost", "ephemeral", "enable_hw_sync", "enable_kernel_crash_dump", "license_key", "wait_for", "on_failure", "max_replacements",
}

func init() {
	declare(Kind{
		Kind: request.Kind{
			Name:      api.KindDeploy,
			Fields:    slices.Concat(allocateFields, deployFields, []string{"machine", "from"}),
			Check:     checkDeploy,
			Selectors: deploySelectors,
		},
		Timeout:         func(t config.Timeouts) api.Duration { return t.Deploy },
		Senders:         AnyCaller,
		MakesAllocation: true,
		New:             func(p Parts) engine.Handler { return newDeployHandler(p).handler() },
	})
}

type deployHandler struct {
	store       *store.Store
	fleet       *fleet.Fleet
	maas        *maas.Client
	engine      *engine.Engine
	owner       *ownership.Manager
	allocations *allocations.Manager
	targets     *planner.Targets
	drafter     *planner.Drafter
	chooser     *planner.Chooser
	limit       int
	home        string
	http        config.HTTP
	stock       *stock.Manager
	allocate    *allocateHandler
}

func newDeployHandler(p Parts) *deployHandler {
	return &deployHandler{
		store: p.Store, fleet: p.Fleet, maas: p.MAAS, engine: p.Engine, owner: p.Owner, allocations: p.Allocations, targets: p.Targets,
		drafter: p.Drafter, chooser: p.Chooser, limit: p.Config.Limits.Deploying, home: homeURL(p.Config), allocate: newAllocateHandler(p),
		http: p.Config.HTTP, stock: p.Stock,
	}
}

func (h *deployHandler) handler() engine.Handler {
	pending := func(t *engine.Task) bool { return !deployed(&t.Task) }
	resetting := func(t *engine.Task) bool { return t.Phase == phaseResetting }
	reset := engine.Step{Name: stepReset, Run: h.reset}
	return engine.Handler{
		Claim: h.claimDeploy,
		Steps: slices.Concat(
			engine.When(resetting, reset),
			engine.When(warm, h.handoverSteps()...),
			engine.When(pending, h.allocate.allocateSteps()...),
			engine.When(pending, engine.Step{Name: "assemble", Run: assemble}, engine.Step{Name: stepDeploy, Run: h.deploy}),
			[]engine.Step{{Name: "cloud-init", Run: h.awaitBoot}, {Name: "hand-over-cold", Run: h.handOverCold}},
			engine.When(pending, h.replaceSteps()...),
		),
		Undo: slices.Concat(
			h.diagnoseSteps(),
			engine.When(warm, engine.Step{Name: "withdraw", Run: h.withdraw}),
			// A member that was released to be deployed again is not left for anyone to take.
			engine.When(resetting, slices.Insert(h.allocate.allocateSteps(), 0, reset)...),
			engine.When(givesBack, h.allocate.giveBackSteps()...),
		),
		AllOrNothing: stopsTheOthers,
		Settle:       h.settleDeploy,
	}
}

// stopsTheOthers lets them go on if they would be kept anyway.
func stopsTheOthers(intent *model.Intent, failed *model.Task) bool {
	return failed.Token != "" && engine.StateOf[allocateState](failed).Source != sourceStandIn &&
		(intent.Request.OnFailure != api.OnFailureKeep || !started(failed))
}

// reset leaves a failed member as it is if the intent has stopped before its release.
func (h *deployHandler) reset(ctx context.Context, t *engine.Task) engine.Result {
	record := h.store.Machines.Get(t.SystemID)
	if t.Undoing() && (!record.Held() || record.Status == model.StatusFailedDeployment && !record.Hold.Releasing()) {
		t.Phase = phasePreparing
		return engine.Skip()
	}
	return h.owner.Reset(ctx, t)
}

// givesBack reports whether a deploy that did not succeed gives the task's machine back.
func givesBack(t *engine.Task) bool {
	if t.Action != "" && took(t) && allAdded(t) {
		return false
	}
	// A stand-in stays where the member that it replaced would have.
	if !took(t) || stateOf(t).Source == sourceStandIn && (deployed(&t.Task) && t.Error == nil || configured(&t.Task) && !t.Intent.Request.Adopt) {
		return false
	}
	if t.Intent.Request.OnFailure != api.OnFailureKeep || t.Intent.Outcome == api.StateCancelled {
		return true
	}
	return !started(&t.Task) && !slices.ContainsFunc(t.Siblings(), started)
}

// assemble holds deployments back until every machine of an all-or-nothing request is ready for one.
func assemble(_ context.Context, t *engine.Task) engine.Result {
	if t.Token == "" || len(stateOf(t).Failed) > 0 {
		return engine.Skip()
	}
	siblings := t.Siblings()
	// The hours that another machine gets for its erase do not count against this one.
	if slices.ContainsFunc(siblings, func(other *model.Task) bool { return other.Allowance > 0 && !started(other) }) {
		t.Allowance = max(t.Allowance, time.Since(t.Intent.StoredAt))
	}
	if slices.ContainsFunc(siblings, func(other *model.Task) bool { return other.Phase == phasePreparing }) {
		return engine.Wait("waiting for the other machines to be configured")
	}
	return engine.Skip()
}

func (h *deployHandler) deploy(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.owner.StillOurs(ctx, t)
	if err != nil {
		return ownership.Outcome(err)
	}
	switch record.Status {
	case model.StatusDeployed:
		if t.Phase == phaseDeploying {
			t.Phase = phaseDeployed
		} else {
			t.Phase = phaseFound
		}
		t.FreeSlot()
		return engine.Done()
	case model.StatusDeploying:
		return engine.Wait("MAAS is deploying it")
	case model.StatusFailedDeployment:
		return h.deploymentFailed(ctx, t, record, "")
	case model.StatusAllocated:
		if t.Try.Accepted() {
			undone, err := h.owner.Undone(ctx, record)
			if err != nil {
				return ownership.Outcome(err)
			}
			if undone {
				t.Try.Answer = ""
			}
		}
		if !t.Try.Accepted() {
			return h.startDeployment(ctx, t)
		}
	}
	if _, err := h.owner.Confirm(ctx, t); err != nil {
		return ownership.Outcome(err)
	}
	return engine.Refuse(api.CodeWrongState, "see its events in MAAS, and deploy it again if that was a mistake",
		"the deployment of %s was stopped outside the agent, and it is now %s", record.Hostname, record.Status)
}

func (h *deployHandler) startDeployment(ctx context.Context, t *engine.Task) engine.Result {
	if !t.TakeSlot(SlotDeploying) {
		return engine.Wait("limits.deploying allows %d deployments at once", h.limit)
	}
	if result := h.trustImage(t); !result.Passed() {
		return result
	}
	want := deploymentFor(t)
	has := func(option string) bool { return slices.Contains(want.Options, option) }
	known, err := h.owner.Known(ctx, t.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	userData, licenseKey, digests, err := h.userData(ctx, t, known, &want)
	if err == nil {
		err = planner.CheckOptions(ctx, h.maas, &known.Machine, want, licenseKey) // It may be a replacement for the one that was checked.
	}
	if err != nil {
		return ownership.Outcome(err)
	}
	record, err := h.owner.Confirm(ctx, t)
	switch {
	case err != nil:
		return ownership.Outcome(err)
	case record.Status != model.StatusAllocated:
		return engine.Again()
	case !hasRow(record, t.Set):
		return engine.Goto(stepConfigure)
	}
	_, err = h.owner.Update(ctx, t.SystemID, func(record *model.MachineRecord) {
		record.Hold.Nameless = record.Hold.Nameless || has(planner.OptionInstallKVM) || has(planner.OptionRegisterVMHost) // MAAS overwrites the agent_name for these.
		record.Hold.Booted, record.Hold.Deployment = false, &want
		if t.Try.Answer == model.AnswerPending {
			record.Hold.AskedAt = t.Try.SentAt
		}
		// From here on the disks hold the caller's data, whoever comes to release the machine.
		record.EraseOwed = ownership.Owe(record.EraseOwed, h.owner.OnRelease(record))
		if digests.boot != "" {
			record.Hold.BootTokens = model.With(record.Hold.BootTokens, digests.boot)
		}
		if digests.service != "" {
			record.Hold.Service = &model.Service{Tokens: model.With(model.Deref(record.Hold.Service).Tokens, digests.service), State: digests.serviceState}
		} else {
			record.Hold.Service = nil
		}
	})
	if err != nil {
		return ownership.Outcome(err)
	}
	phase := t.Phase
	t.Phase = phaseDeploying
	err = h.owner.Send(ctx, t, t.SystemID, func() (*model.Machine, error) {
		return h.maas.Deploy(ctx, t.SystemID, maas.Deployment{
			DistroSeries: want.Series, HWEKernel: want.Kernel, Comment: t.Intent.Request.Comment, UserData: userData, AgentName: record.Hold.Token,
			InstallKVM: has(planner.OptionInstallKVM), InstallRackd: has(planner.OptionInstallRackd), RegisterVMHost: has(planner.OptionRegisterVMHost),
			Ephemeral: has(planner.OptionEphemeral), EnableHWSync: has(planner.OptionEnableHWSync), CrashDump: has(planner.OptionCrashDump), LicenseKey: licenseKey,
		})
	})
	if err != nil {
		return h.deployRefused(ctx, t, record, phase, err)
	}
	if latest := h.store.Machines.Get(t.SystemID); latest != nil && !hasRow(latest, t.Set) {
		return engine.Refuse(api.CodeMAASFailed, "send it again under a new id", "MAAS undid the settings of %s just as it began to deploy", latest.Hostname)
	}
	return h.deploy(ctx, t)
}

// hasRow reports whether a machine still has the settings that MAAS 3.4 can lose after it has accepted them.
func hasRow(record *model.MachineRecord, set api.Set) bool {
	same := func(wanted, has string) bool { return wanted == "" || strings.EqualFold(wanted, has) }
	return (same(set.Hostname, record.Hostname) || same(set.Hostname, record.FQDN())) &&
		same(set.Domain, record.Domain) && same(set.Pool, record.Pool) && same(set.Zone, record.Zone)
}

// deployRefused answers for a deploy call that gave an error. The record and phase are from before the call.
func (h *deployHandler) deployRefused(ctx context.Context, t *engine.Task, record *model.MachineRecord, phase model.TaskPhase, err error) engine.Result {
	result := ownership.LastTry(t, err)
	switch {
	case maas.IsConflict(err):
		return engine.Retry(result.Failure(), 3) // An earlier call of ours may have landed late.
	case result.Retries():
		return result
	case maas.IsBMCFailure(err):
		return h.deploymentFailed(ctx, t, record, result.Failure().Message)
	}
	// Nothing has been written to the disks, so a mistyped series costs no hours of erasing.
	if t.Phase = phase; phase != phaseDeploying {
		if _, err := h.owner.Update(ctx, t.SystemID, func(latest *model.MachineRecord) { latest.EraseOwed = record.EraseOwed }); err != nil {
			return ownership.Outcome(err)
		}
	}
	return result
}
