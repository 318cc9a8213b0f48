package handlers

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/stock"
)

const (
	stepChooseWarm = "choose-warm"
	// serviceSilence is how long a machine that is being handed over may go without a word.
	serviceSilence = time.Minute
	// maxSilent is how many of a stock's machines one task tries, before it deploys from cold.
	maxSilent = 2
	// afterKeptScript is the hint for a machine that stays held after its handover has gone wrong.
	afterKeptScript = "see /var/log/maas-agent-claim.log on it; a script runs only once on a machine, so release it, then take another from the stock"
)

// serviceStatuses are those that the waiting service also gives by itself.
var serviceStatuses = map[int]string{125: ", or the hostname or keys could not be set", 255: ", or was cut off by a restart"}

func warm(t *engine.Task) bool { return t.Warm }

func scriptFailure(record *model.MachineRecord) string {
	status := record.Hold.Service.Status
	return fmt.Sprintf("the script failed on %s with exit status %d%s", record.Hostname, status, serviceStatuses[status])
}

// checkHandover refuses a member that MAAS calls Deployed, though its script has failed or was never seen to end.
func checkHandover(record *model.MachineRecord) *api.Error {
	switch service := model.Deref(record.Hold.Service); {
	case service.State == model.ServiceReported && service.Status != 0:
		return model.Hinted(api.CodeWrongState, afterKeptScript, "%s, when it was taken from stock", scriptFailure(record))
	case service.State == model.ServiceClaimed:
		return model.Hinted(api.CodeWrongState, afterKeptScript, "the handover of %s from stock did not finish, so its script may not have", record.Hostname)
	}
	return nil
}

// checkService refuses a stock whose machines could not reach the agent, or only in the clear.
func (h *deployHandler) checkService() *api.Error {
	address, err := url.Parse(h.home)
	switch {
	case h.home == "" || err != nil:
		return model.Hinted(api.CodeUnsupported, "set http.public_url to an https address at which machines reach the agent", "a stock's machines need an address to ask at")
	case address.Scheme != "https" && !isLoopback(address.Hostname()) && !h.http.InsecureStock:
		return model.Hinted(api.CodeUnsupported, "set http.tls_cert and http.tls_key, or put a TLS proxy in front, and give an https http.public_url; http.insecure_stock does without",
			"scripts and keys would reach a stock's machines in the clear, from %s", h.home)
	}
	return nil
}

// claimFromStock takes what the stock has ready, and deploys the rest from cold.
func (h *deployHandler) claimFromStock(ctx context.Context, c *engine.Claim) engine.Result {
	r, from := c.Intent.Request, h.store.Allocations.Get(c.Intent.Request.From)
	if !from.IsStock() {
		// It may be on its way.
		if result := h.targets.Follow(c, r.From, func(earlier *model.Intent) bool { return earlier.FillsStock() && earlier.Phase == model.PhaseClaim }); !result.Passed() {
			return result
		}
		if from = h.store.Allocations.Get(r.From); !from.IsStock() {
			return engine.Refuse(api.CodeNotFound, "see: maas-agent get allocations", "there is no stock %s", r.From)
		}
	}
	if !from.Serves(c.Intent.Caller) {
		return engine.Refuse(api.CodeForbidden, "the operator can add it to the stock's callers", "stock %s is not for caller %s", r.From, c.Intent.Caller)
	}
	if kept := h.store.Allocations.Get(c.Allocation); kept.Active() && !r.Grow && kept.Intent != r.ID && request.IsRetry(r.ID, kept.Intent) {
		return engine.Refuse(api.CodeWrongState, "release that allocation, then retry",
			"allocation %s still holds the machines of intent %s, and a deploy from stock takes new ones", c.Allocation, kept.Intent)
	}
	members, refusal := h.chooser.MembersFor(c, r.Match)
	if refusal = cmp.Or(refusal, h.chooser.CheckQuota(c.Intent, c.Allocation, len(members)), h.checkService()); refusal != nil {
		return engine.Fail(refusal)
	}
	if err := h.allocations.CheckTerms(ctx, c); err != nil {
		return ownership.Outcome(err)
	}
	c.Watch(stock.Signal(r.From))
	if until := h.stock.CallingBack(from); time.Now().Before(until) && len(h.stock.Ready(from)) < len(members) {
		return engine.Wait("waiting for the machines in stock to find the agent again").Until(until)
	}
	drafts, why, err := h.chooseWarm(ctx, planner.Order{Intent: c.Intent, Allocation: c.Allocation, Members: members, Barred: h.drafter.Locked}, from)
	if err != nil {
		return ownership.Outcome(err)
	}
	hits, deployment := len(drafts), planner.DeploymentFrom(c.Intent, from)
	if hits < len(members) {
		cold, result := h.chooseCold(ctx, c, members[hits:], from, drafts, why)
		if !result.Passed() {
			return result
		}
		for _, d := range cold {
			d.Task.Note("not from stock %s, since %s", r.From, why)
		}
		drafts = append(drafts, cold...)
	}
	for _, d := range drafts {
		if err := cmp.Or(h.checkOptions(ctx, c.Intent, d, deployment), h.checkUserData(ctx, c.Intent, d)); err != nil {
			return ownership.Outcome(err)
		}
		d.Task.State = engine.Encode(allocateState{Source: sourceChosen, Deployment: &deployment})
	}
	c.Commit = func(ctx context.Context) error {
		h.stock.Count(r.From, hits, len(members)-hits)
		return h.allocations.Open(ctx, c.Intent, c.Allocation)
	}
	return planner.Propose(c, drafts...)
}

func (h *deployHandler) chooseWarm(ctx context.Context, o planner.Order, from *model.Allocation) (drafts []*planner.Draft, why string, err error) {
	ready := h.stock.Ready(from)
	if len(ready) == 0 {
		return nil, "it has none ready", nil
	}
	whole, err := planner.WholeRequest(ctx, h.store, o.Intent)
	if err == nil {
		why, err = planner.NeedsInstallation(ctx, h.maas, whole, from, ready[0].DistroSeries, ready[0].HWEKernel)
	}
	if err != nil || why != "" {
		return nil, why, err
	}
	return h.chooser.Warm(ctx, o, ready)
}

func (h *deployHandler) chooseCold(ctx context.Context, c *engine.Claim, members []model.Member, from *model.Allocation, warm []*planner.Draft, why string) ([]*planner.Draft, engine.Result) {
	if series := c.Intent.Request.DistroSeries; series != "" {
		if _, err := h.maas.FindImage(ctx, series); err != nil {
			return nil, ownership.Outcome(err)
		}
	}
	order := planner.Order{
		ExcludedAs: "taken from stock for this request",
		Preface:    fmt.Sprintf("stock %s gives %d of %d, since %s. From cold, ", from.Name, len(warm), len(warm)+len(members), why),
	}
	var locks []string
	for _, d := range warm {
		order.Exclude, locks = append(order.Exclude, d.Task.SystemID), append(locks, d.Task.Locks...)
	}
	for _, member := range members {
		order.Members = append(order.Members, planner.Cold(member, *from.Spec))
	}
	order.Barred = func(lock string) bool { return h.drafter.Locked(lock) || slices.Contains(locks, lock) }
	return h.allocate.choose(ctx, c, order)
}

func (h *deployHandler) handoverSteps() []engine.Step {
	return []engine.Step{
		{Name: stepChooseWarm, Run: h.chooseAnotherWarm},
		{Name: "take", Run: h.take},
		{Name: "assemble-warm", Run: assemble},
		{Name: "hand-over", Run: h.handOver},
		{Name: "set-aside", Run: func(ctx context.Context, t *engine.Task) engine.Result {
			if deployed(&t.Task) {
				return engine.Skip()
			}
			return orAnother(t, cmp.Or(h.owner.SetAsideSilent(ctx, t, "it did not report during its handover"), errSilent))
		}},
	}
}

var errSilent error = model.Errorf(api.CodeWrongState, "it did not report in time")

// orAnother moves on to another machine if this one has been lost or has stopped waiting.
func orAnother(t *engine.Task, err error) engine.Result {
	result := ownership.Outcome(err)
	if failure := result.Failure(); failure == nil || result.Retries() || failure.Code != api.CodeWrongState && failure.Code != api.CodeNotFound {
		return result
	}
	t.Note("%s (%s) was not handed over: %s", t.Summary.Hostname, t.SystemID, result.Failure().Message)
	stateOf(t).Passed = model.With(stateOf(t).Passed, t.SystemID)
	t.Unlock(engine.MachineSignal(t.SystemID))
	startOver(t)
	t.Phase = phasePreparing
	return engine.Goto(stepChooseWarm)
}

// chooseAnotherWarm finds another machine in stock or, failing that, has the task go on from cold.
func (h *deployHandler) chooseAnotherWarm(ctx context.Context, t *engine.Task) engine.Result {
	if t.SystemID != "" {
		return engine.Skip()
	}
	from := h.store.Allocations.Get(t.Intent.Request.From)
	if !from.IsStock() {
		return engine.Refuse(api.CodeWrongState, "", "stock %s is gone", t.Intent.Request.From)
	}
	if len(stateOf(t).Passed) < maxSilent {
		order := orderFor(t)
		order.Exclude = stateOf(t).Passed
		switch drafts, _, err := h.chooseWarm(ctx, order, from); {
		case err != nil:
			return ownership.Outcome(err)
		case len(drafts) > 0 && !planner.Assign(t, drafts[0]):
			return engine.Again()
		case len(drafts) > 0:
			t.Token = drafts[0].Task.Token
			return engine.Done()
		}
	}
	t.Warm, t.Token, t.Member = false, newToken(), planner.Cold(t.Member, *from.Spec)
	return engine.Done()
}

func (h *deployHandler) take(ctx context.Context, t *engine.Task) engine.Result {
	deployment, texts := deploymentFor(t), h.drafter.Texts(t.Intent)
	text, err := texts.For(ctx, t.Allocation, t.Member, deployment)
	if deployment.UserData = texts.Digest(model.Hold{Token: t.Token}, deployment, text); err == nil {
		err = h.owner.TakeFromStock(ctx, t, deployment)
	}
	if err != nil {
		return orAnother(t, err)
	}
	if !reflect.ValueOf(t.Set).IsZero() {
		if _, err := h.owner.Configure(ctx, t); err != nil {
			return ownership.Outcome(err)
		}
	}
	t.Phase = phaseConfigured
	return engine.Done()
}

// handOver gives the machine's service its claim, and waits for its report.
func (h *deployHandler) handOver(ctx context.Context, t *engine.Task) engine.Result {
	record := h.store.Machines.Get(t.SystemID)
	if !record.Held() || record.Hold.Allocation != t.Allocation || record.Hold.Service == nil {
		return engine.Done()
	}
	if !h.owner.LooksOurs(record) {
		if _, err := h.owner.Confirm(ctx, t); err != nil {
			if !ownership.Outcome(err).Retries() {
				noteStarted(t, record)
			}
			return orAnother(t, err)
		}
	}
	switch service := record.Hold.Service; {
	case service.State == model.ServiceReported:
		return reported(t, record)
	case service.Claim == "":
		t.Phase, t.Try.SentAt = phaseDeploying, time.Now()
		if err := h.stock.Offer(ctx, t, record); err != nil {
			return ownership.Outcome(err)
		}
	}
	last := slices.MaxFunc([]time.Time{t.Try.SentAt, h.engine.Started(), h.stock.Heard(t.SystemID)}, time.Time.Compare)
	if time.Since(last) < serviceSilence {
		return engine.Wait("waiting for the machine to report").Until(last.Add(serviceSilence))
	}
	noteStarted(t, record)
	return engine.Done()
}

// reported ends a handover by its script's exit status.
func reported(t *engine.Task, record *model.MachineRecord) engine.Result {
	if record.Hold.Service.Status == 0 {
		t.Phase = phaseDeployed
		return engine.Done()
	}
	hint := "on_failure: keep would leave the machine to look into"
	if t.Intent.Request.OnFailure == api.OnFailureKeep {
		hint = afterKeptScript
	}
	return engine.Refuse(api.CodeMAASFailed, hint, "%s", scriptFailure(record))
}

// inPlaceOfWarm reports whether a machine is deployed from cold only because its stock is short.
// It then gets the waiting service too, so that the result does not depend on the stock's level.
func (h *deployHandler) inPlaceOfWarm(ctx context.Context, t *engine.Task) (bool, error) {
	from := h.store.Allocations.Get(t.Intent.Request.From)
	if !from.IsStock() {
		return false, nil
	}
	whole, err := planner.WholeRequest(ctx, h.store, t.Intent)
	if err != nil {
		return false, err
	}
	why, err := planner.NeedsInstallation(ctx, h.maas, whole, from, from.Spec.DistroSeries, from.Spec.HWEKernel)
	return why == "" && err == nil, err
}

// handOverCold gives such a machine its claim, and waits for its report. No silence is counted, since cloud-init has yet to finish.
func (h *deployHandler) handOverCold(ctx context.Context, t *engine.Task) engine.Result {
	record := h.store.Machines.Get(t.SystemID)
	if t.Warm || t.Intent.Request.From == "" || !deployed(&t.Task) || record.Held() && record.Hold.Service == nil {
		return engine.Skip()
	}
	if !record.Held() || !h.owner.LooksOurs(record) || record.Status != model.StatusDeployed {
		var err error
		if record, err = h.owner.Confirm(ctx, t); err != nil {
			return ownership.Outcome(err)
		}
	}
	switch service := model.Deref(record.Hold.Service); {
	case service.State == model.ServiceReported:
		return reported(t, record)
	case record.Status != model.StatusDeployed:
		return engine.Refuse(api.CodeWrongState, "see its events in MAAS", "%s became %s before it had reported", record.Hostname, record.Status)
	case service.Claim == "":
		if err := h.stock.Offer(ctx, t, record); err != nil {
			return ownership.Outcome(err)
		}
	}
	return engine.Wait("waiting for the machine to report to %s", h.home)
}

// noteStarted warns, of a machine that is being given up, that the next will not be the first to run the script.
func noteStarted(t *engine.Task, record *model.MachineRecord) {
	if record.Hold.Service.Started {
		t.Note("the script, if any, had already started on %s (%s) and may still be running there; the machine that takes its place runs it again", record.Hostname, record.SystemID)
	}
}

// showStock brings a stock's record up to date ahead of the controller, so that it agrees with the result of a deploy from it.
func (h *deployHandler) showStock(ctx context.Context, name string) error {
	if !h.store.Allocations.Get(name).IsStock() {
		return nil
	}
	if err := h.allocations.Review(ctx, name, ""); err != nil {
		return err
	}
	_, err := h.stock.Publish(ctx, name)
	return err
}

// withdraw sees to it that a machine whose handover is given up gets no claim later, and has the mark that its hold says.
func (h *deployHandler) withdraw(ctx context.Context, t *engine.Task) engine.Result {
	record := h.store.Machines.Get(t.SystemID)
	if !record.Held() || record.Hold.Allocation != t.Allocation {
		return engine.Skip()
	}
	if err := h.stock.Withdraw(ctx, record); err != nil {
		return ownership.Outcome(err)
	}
	return unlessPassing(h.owner.TakeFromStock(ctx, t, deploymentFor(t)))
}
