package handlers

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

const (
	// A running server's BMC is asked again after these times, and ever less often in between.
	firstPowerPoll = 5 * time.Second
	lastPowerPoll  = 2 * time.Minute
	// loginTries are few: MAAS words a wrong password like a dead BMC, and a third try may lock the account.
	loginTries = 2
)

// bootEvent is what MAAS logs when it hears from the server itself.
var bootEvent = regexp.MustCompile(`PXE|TFTP Request|HTTP Request|Loading ephemeral|Gathering information`)

// twin returns the server's own record, if it has enlisted beside the placeholder.
func (h *commissionHandler) twin(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	keys := h.keysOf(ctx, t.Intent)
	t.Watch(keys.Signals()...)
	return h.fleet.Twin(keys, placeholderOf(t).SystemID)
}

// latestTwin is twin for a step that must be sure of it as of a time.
func (h *commissionHandler) latestTwin(ctx context.Context, t *engine.Task, since time.Time) (*model.MachineRecord, error) {
	if err := h.fleet.LookFor(ctx, h.keysOf(ctx, t.Intent), since); err != nil {
		return nil, err
	}
	return h.twin(ctx, t)
}

// bootPlaceholder starts the server, and ends when the task has its real record.
func (h *commissionHandler) bootPlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	p := placeholderOf(t)
	if p.SystemID == "" {
		return engine.Skip()
	}
	t.Lock(engine.MachineSignal(p.SystemID))
	t.Watch(engine.MachineSignal(p.SystemID))
	record, err := h.fleet.Known(ctx, p.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	if record != nil {
		noteStart(t, record)
		p.Taken = takenOver(t, record)
	}
	if p.Taken && record != nil {
		if noteObserved(t); record.Status == model.StatusNew && record.CPUCount == 0 && t.Phase != phaseCommissioning {
			t.FreeSlot()
			return engine.Wait("the server is enlisting") // Commissioning it now would restart it half-way.
		}
		// A server that has booted by itself from the record's MAC may be at another BMC, whose address it has now reported.
		if t.Phase != phaseCommissioning && model.Deref(t.Intent.Request.Machine).MAC != "" {
			if _, err := h.fleet.ReadPower(ctx, p.SystemID); err != nil {
				return ownership.Outcome(err)
			}
		}
		return h.bind(ctx, t, record)
	}
	if twin, err := h.twin(ctx, t); err != nil {
		return ownership.Outcome(err)
	} else if twin != nil {
		t.Phase = phaseNotCommissioned
		return h.bind(ctx, t, twin)
	}
	switch {
	case record == nil:
		return engine.Refuse(api.CodeWrongState, "send the intent again under a new id", "the record %s, made to boot the server, was deleted", p.Hostname)
	case commissioning(record) && record.PowerType == "manual":
		return engine.Wait("waiting for someone to switch the server on")
	case commissioning(record):
		return whileScriptsRun(t, engine.Wait("waiting for the server to boot and enlist"))
	case t.Phase == phaseCommissioning || record.Status != model.StatusNew:
		return h.bootFailed(ctx, t, record)
	}
	return h.bootIfAllowed(ctx, t, record)
}

func (h *commissionHandler) bootIfAllowed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	if time.Now().Before(t.Try.Until) {
		return engine.Wait("%s", t.Message).Until(t.Try.Until)
	}
	if !t.TakeSlot(SlotCommissioning) {
		return h.queuedToCommission()
	}
	// Asking also tries the login once, before MAAS would try it many times.
	state, err := h.maas.QueryPower(ctx, record.SystemID)
	if maas.IsNotFound(err) {
		if err = h.fleet.Read(ctx, record.SystemID); err == nil {
			return engine.Again()
		}
	}
	if err != nil {
		return queryFailed(record, err)
	}
	if state != "off" && t.Intent.Request.Boot != api.BootAlways && record.PowerType != "manual" {
		t.FreeSlot()
		waited := time.Since(t.Steps[len(t.Steps)-1].StartedAt)
		t.Try.Until, t.Try.Faults = time.Now().Add(min(max(firstPowerPoll, waited/2), lastPowerPoll)), 0
		if state != "on" {
			return engine.Wait("MAAS cannot tell whether the server is running, so it is left alone until it enlists; boot: always would start it").Until(t.Try.Until)
		}
		return engine.Wait("the server is running, and is left alone until it is off or has enlisted; boot: always would restart it").Until(t.Try.Until)
	}
	// The server may have enlisted while the agent was stopped, and be in use by now.
	if twin, err := h.latestTwin(ctx, t, t.Intent.AcceptedAt); err != nil {
		return ownership.Outcome(err)
	} else if twin != nil {
		return engine.Again()
	}
	// A server that was just off is not in the middle of enlisting.
	if state != "off" {
		if _, err := h.lookAgain(ctx, t); err != nil {
			return ownership.Outcome(err)
		} else if placeholderOf(t).Taken {
			return engine.Again()
		}
	}
	return h.startCommissioning(ctx, t, record)
}

// queryFailed names the BMC, where MAAS names a placeholder that its sender has never heard of.
func queryFailed(record *model.MachineRecord, err error) engine.Result {
	if !maas.IsBMCFailure(err) {
		return ownership.Outcome(err)
	}
	address, failure := model.Deref(record.Power).Address, maas.AsAPIError(err)
	if maas.IsBMCLogin(err) {
		failure.Message = "the BMC at " + address + " refuses the login: " + failure.Message
		return engine.Fail(failure)
	}
	failure.Message = "MAAS cannot reach the BMC at " + address + ", or its login is wrong"
	if !model.Deref(record.Power).HasLogin {
		failure.Hint = "give its user and password, or use boot: never and switch the server on yourself"
	}
	return engine.Retry(failure, loginTries)
}

func (h *commissionHandler) bootFailed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	// After an outage, the placeholder's failure may be read before the twin's arrival.
	if twin, err := h.latestTwin(ctx, t, time.Now()); err != nil {
		return ownership.Outcome(err)
	} else if twin != nil {
		return engine.Again()
	}
	if _, err := h.lookAgain(ctx, t); err != nil {
		return ownership.Outcome(err)
	}
	events, err := h.owner.RecentEvents(ctx, record.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	// A record that the server has booted into is real enough to keep, with its logs.
	if placeholderOf(t).Taken || slices.ContainsFunc(events, func(event maas.Event) bool { return bootEvent.MatchString(event.Type) }) {
		placeholderOf(t).Taken, t.Phase = true, phaseCommissioning
		return h.bind(ctx, t, record)
	}
	reason, err := h.owner.Explain(ctx, t, record.SystemID)
	if err != nil {
		return ownership.Outcome(err)
	}
	keys := h.keysOf(ctx, t.Intent)
	if record.Status != model.StatusFailedCommissioning || record.PowerState == "off" || record.PowerState == "error" {
		return engine.Refuse(api.CodeMAASFailed, "MAAS's last events are in the result", "the server with %s could not be booted: %s", keys, reason)
	}
	hint := "check that it is cabled and set to boot from the network"
	if !h.recognisable(ctx, t, record) {
		hint += "; if it has enlisted without this address, add its mac or serial"
	}
	return engine.Refuse(api.CodeTimeout, hint, "the server with %s was started, but did not enlist: %s", keys, reason)
}

// recognisable reports whether the server would be matched by its BMC's address if it enlisted. Only IPMI and Redfish ones report it.
func (h *commissionHandler) recognisable(ctx context.Context, t *engine.Task, record *model.MachineRecord) bool {
	return (record.PowerType == "ipmi" || record.PowerType == "redfish") && h.keysOf(ctx, t.Intent).Unresolved() == ""
}
