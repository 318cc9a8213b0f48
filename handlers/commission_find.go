package handlers

import (
	"context"
	"errors"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
)

// Which machine a commission intent means may be known only when its server has enlisted.
// Until then the intent locks its keys, so that later intents for the server keep their order.

const stepFind = "find"

func (h *commissionHandler) keysOf(ctx context.Context, intent *model.Intent) fleet.Keys {
	return h.fleet.KeysOf(ctx, intent.Request.Machine, intent.Request.BMC)
}

func (h *commissionHandler) findServer(ctx context.Context, t *engine.Task) engine.Result {
	r, keys := t.Intent.Request, h.keysOf(ctx, t.Intent)
	t.Watch(keys.Signals()...)
	record, err := h.fleet.Match(keys)
	if t.Try.Rounds == 0 {
		record, err = h.fleet.Find(ctx, keys, t.Intent.AcceptedAt)
	}
	if errors.Is(err, fleet.ErrLearning) {
		return planner.WaitForFleet(t).Until(time.Now().Add(time.Minute))
	} else if err != nil {
		return ownership.Outcome(err)
	}
	t.Try.Rounds = 1
	if name := keys.Unresolved(); name != "" && record == nil {
		t.Note("the agent cannot resolve %s, so it does not recognise a machine that MAAS has under the BMC's IP address", name)
	}
	switch {
	case record != nil && !record.IsPlaceholder():
		return h.bind(ctx, t, record)
	case record != nil && creatable(r) && record.Hostname != placeholderOf(t).Hostname:
		return h.clearPlaceholder(ctx, t, record)
	case creatable(r):
		return engine.Done()
	case !keys.Awaitable():
		return engine.Fail(unknownServer(keys))
	}
	// Waiting does no harm, so it need not hold up an intent that can boot the server.
	t.Unlock(t.Locks...)
	return engine.Wait("waiting for a server with %s to enlist%s", keys, waitingHint(r, keys))
}

// waitingHint ends the message of a wait that its sender may not have expected.
func waitingHint(r api.Request, keys fleet.Keys) string {
	switch {
	case keys.OnlyBMCMAC():
		return "; MAAS learns a BMC's MAC only over IPMI, so a Redfish server needs its serial, mac or BMC address too"
	case model.Deref(r.Machine).MAC != "" && r.Boot != api.BootNever:
		return "; with bmc.address, the agent would create its record and start it"
	}
	return ""
}

func unknownServer(keys fleet.Keys) *api.Error {
	return model.Hinted(api.CodeNotFound, "for a server that MAAS does not know yet, give its bmc, mac or serial", "MAAS has no machine with %s", keys)
}

// clearPlaceholder waits for another intent's placeholder to go, and deletes one that no intent owns, as after a restore from a backup.
func (h *commissionHandler) clearPlaceholder(ctx context.Context, t *engine.Task, seen *model.MachineRecord) engine.Result {
	if lock := fleet.HostnameToken(seen.Hostname); !t.Lock(lock) {
		return engine.Wait("waiting for intent %s, which is commissioning this server", h.engine.LockedBy(lock))
	}
	record, err := h.fleet.Fresh(ctx, seen.SystemID)
	switch {
	case err != nil:
		return ownership.Outcome(err)
	case record == nil || !record.IsPlaceholder():
		return engine.Again()
	case commissioning(record):
		return engine.Wait("waiting for the server to boot and enlist, through the record %s", record.Hostname)
	}
	t.Note("the placeholder %s was left over from earlier, and has been deleted", record.Hostname)
	if err = t.Save(ctx); err == nil {
		err = h.fleet.Delete(ctx, record.SystemID)
	}
	if err != nil {
		return ownership.Outcome(err)
	}
	return engine.Again()
}

// bind makes a machine the task's own.
func (h *commissionHandler) bind(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	lock := engine.MachineSignal(record.SystemID)
	// Broken may be another intent's way out of Failed testing, so it is judged once this one has its turn.
	if refusal := commissionable(record); refusal != nil && record.Status != model.StatusBroken {
		t.Summary = record.Summary()
		return engine.Fail(refusal)
	}
	if !t.Lock(lock) {
		t.FreeSlot() // The other intent may be queued for it.
		h.targets.StopScheduledTest(t.Intent, record.SystemID)
		return engine.Wait("waiting for intent %s, which is at work on %s", h.engine.LockedBy(lock), record.Hostname)
	}
	t.SystemID = record.SystemID
	t.Watch(lock)
	return ownership.Outcome(h.expect(ctx, t.SystemID))
}

// expect keeps the discovered policies and the unmatched event away from a machine.
func (h *commissionHandler) expect(ctx context.Context, id string) error {
	_, err := h.owner.Update(ctx, id, func(record *model.MachineRecord) { record.Expected = true })
	return err
}
