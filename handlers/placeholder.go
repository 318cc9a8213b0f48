package handlers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// MAAS can boot only what it has a record of, so a server that it does not know gets a placeholder. The server
// then either enlists into that record, which becomes the real one, or gets a twin, and the placeholder goes.

// A running server's BMC is asked again after these times, and ever less often in between.
const (
	firstPowerPoll = 5 * time.Second
	lastPowerPoll  = 2 * time.Minute
)

// creatable reports whether the intent says enough for a record to be made and booted.
func creatable(r api.Request) bool {
	if r.BMC == nil || r.Boot == api.BootNever {
		return false
	}
	return fleet.PowerOf(*r.BMC).Host != "" || r.BMC.Type == "manual" && deref(r.Machine).MAC != ""
}

// lastingName is a machine's hostname, or what takes the place of a placeholder's.
func lastingName(record *model.MachineRecord) string {
	if strings.HasPrefix(record.Hostname, model.PlaceholderPrefix) {
		return "node-" + record.SystemID
	}
	return record.Hostname
}

func (h *handlers) createPlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	r, p := t.Intent.Request, &t.Placeholder
	if err := h.locatePlaceholder(ctx, t); err != nil || p.SystemID != "" {
		return hold.Outcome(err)
	}
	keys := h.Fleet.KeysOf(ctx, r.Machine, r.BMC)
	t.Watch(keys.Signals()...)
	if record, err := h.Fleet.Match(keys, ""); err != nil || record != nil {
		t.FreeSlot()
		return engine.Goto(stepFind) // It has enlisted meanwhile.
	}
	if !t.TakeSlot(hold.SlotCommissioning) {
		return h.queuedToCommission()
	}
	bmc, err := h.bmc(ctx, t.Intent)
	if err != nil {
		return hold.Outcome(err)
	}
	mac := deref(r.Machine).MAC
	if p.Hostname == "" {
		p.Hostname = model.PlaceholderPrefix + strings.ToLower(rand.Text()[:10])
		if mac == "" && bmc.Type != "ipmi" {
			p.MAC = madeUpMAC()
		}
	}
	unanswered := p.AskedAt
	p.AskedAt = time.Now()
	if err := t.Save(ctx); err != nil {
		p.AskedAt = unanswered
		return hold.Outcome(err)
	}
	id, err := h.Fleet.Create(ctx, fleet.PowerOf(bmc), func() (*model.Machine, error) {
		return h.MAAS.Create(ctx, maas.NewMachine{
			Hostname: p.Hostname, Architecture: cmp.Or(r.Architecture, "amd64/generic"), MACs: model.Without([]string{mac, p.MAC}, ""), BMC: bmc,
		})
	})
	if p.SystemID = id; err == nil {
		return engine.Done()
	} else if maas.IsUncertain(err) {
		return hold.Outcome(err)
	}
	p.AskedAt = unanswered
	// MAAS refuses a MAC or BMC that it has by now, so look once more before giving up.
	if record, findErr := h.Fleet.Find(ctx, keys, time.Now()); findErr == nil && record != nil {
		return again()
	}
	if refusal, ok := errors.AsType[*maas.Error](err); ok && refusal.Status == http.StatusConflict {
		return engine.Retry(maas.AsAPIError(err), 2) // A clash over a BMC looks like a database conflict, and never passes.
	}
	return hold.Outcome(err)
}

// madeUpMAC is locally administered, so no real NIC has it.
func madeUpMAC() string {
	mac := make(net.HardwareAddr, 6)
	rand.Read(mac)
	mac[0] = 0x02
	return mac.String()
}

// locatePlaceholder finds the record of a create that has had no clear answer.
func (h *handlers) locatePlaceholder(ctx context.Context, t *engine.Task) error {
	p := &t.Placeholder
	if p.Hostname == "" || p.SystemID != "" {
		return nil
	}
	found, err := h.Fleet.Search(ctx, maas.Filter{Hostnames: []string{p.Hostname}})
	if len(found) > 0 {
		p.SystemID = found[0]
	}
	return err
}

// takenOver reports whether a server has enlisted into the placeholder, from its record alone.
func takenOver(t *engine.Task, record *model.MachineRecord) bool {
	known := []string{t.Placeholder.MAC, deref(t.Intent.Request.Machine).MAC}
	return t.Placeholder.Taken || record.CPUCount > 0 || len(model.Without(record.Public().MACs, known...)) > 0 ||
		record.Status == model.StatusTesting || record.Status == model.StatusReady
}

// lookAgain reads the placeholder and its login, which is all that enlistment changes at first.
func (h *handlers) lookAgain(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	p := &t.Placeholder
	record, err := h.Fleet.Fresh(ctx, p.SystemID)
	if err != nil || record == nil {
		return nil, err
	}
	if p.Taken = takenOver(t, record); p.Taken || record.PowerType != "ipmi" && record.PowerType != "redfish" {
		return record, nil
	}
	bmc, err := h.bmc(ctx, t.Intent)
	if err != nil {
		return nil, err
	}
	power, err := h.Fleet.ReadPower(ctx, p.SystemID)
	p.Taken = err == nil && power.Host != "" && power.Login != fleet.PowerOf(bmc).Login
	return record, err
}

// twin returns the server's own record, if it has enlisted beside the placeholder.
func (h *handlers) twin(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	keys := h.Fleet.KeysOf(ctx, t.Intent.Request.Machine, t.Intent.Request.BMC)
	t.Watch(keys.Signals()...)
	record, err := h.Fleet.Match(keys, t.Placeholder.SystemID)
	if record != nil && record.IsPlaceholder() {
		return nil, err
	}
	return record, err
}

// bootPlaceholder starts the server, and ends when the task has its real record.
func (h *handlers) bootPlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	p := &t.Placeholder
	if p.SystemID == "" {
		return engine.Skip()
	}
	t.Lock(engine.MachineSignal(p.SystemID))
	t.Watch(engine.MachineSignal(p.SystemID))
	record, err := h.Fleet.Known(ctx, p.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	if record != nil {
		noteStart(t, record)
		p.Taken = takenOver(t, record)
	}
	if p.Taken && record != nil {
		if t.Commissioned = true; record.Status == model.StatusNew && record.CPUCount == 0 && !t.Started {
			t.FreeSlot()
			return engine.Wait("the server is enlisting") // Commissioning it now would restart it half-way.
		}
		return h.bind(ctx, t, record)
	}
	if twin, err := h.twin(ctx, t); err != nil {
		return hold.Outcome(err)
	} else if twin != nil {
		t.Started, t.Commissioned = false, false
		return h.bind(ctx, t, twin)
	}
	switch {
	case record == nil:
		return refuse(api.CodeWrongState, "send the intent again under a new id", "the record %s, made to boot the server, was deleted", p.Hostname)
	case commissioning(record):
		return engine.Wait("waiting for the server to boot and enlist")
	case t.Started || record.Status != model.StatusNew:
		return h.bootFailed(ctx, t, record)
	}
	return h.bootIfAllowed(ctx, t, record)
}

func (h *handlers) bootIfAllowed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	const running = "the server is running, and is left alone until it is off or has enlisted; boot: always would restart it"
	if time.Now().Before(t.Try.Until) {
		return engine.Wait(running).Until(t.Try.Until)
	}
	if !t.TakeSlot(hold.SlotCommissioning) {
		return h.queuedToCommission()
	}
	// Asking also tries the login once, before MAAS would try it many times.
	state, err := h.MAAS.QueryPower(ctx, record.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	if state != "off" && t.Intent.Request.Boot != api.BootAlways && record.PowerType != "manual" {
		t.FreeSlot()
		waited := time.Since(t.Steps[len(t.Steps)-1].StartedAt)
		t.Try.Until = time.Now().Add(min(max(firstPowerPoll, waited/2), lastPowerPoll))
		return engine.Wait(running).Until(t.Try.Until)
	}
	// A server that was just off is not in the middle of enlisting.
	if state != "off" {
		if _, err := h.lookAgain(ctx, t); err != nil {
			return hold.Outcome(err)
		} else if t.Placeholder.Taken {
			return again()
		}
	}
	return h.startCommissioning(ctx, t, record)
}

func (h *handlers) bootFailed(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	if _, err := h.lookAgain(ctx, t); err != nil {
		return hold.Outcome(err)
	}
	// A record with the server's own MAC is real enough to keep, with its logs.
	if t.Placeholder.Taken = t.Placeholder.Taken || deref(t.Intent.Request.Machine).MAC != ""; t.Placeholder.Taken {
		t.Started = true
		return h.bind(ctx, t, record)
	}
	reason, err := h.Explain(ctx, t, record.SystemID)
	if err != nil {
		return hold.Outcome(err)
	}
	return refuse(api.CodeMAASFailed, "check that it is cabled and set to boot from the network",
		"the server at %s was powered on, but did not enlist: %s", deref(record.Power).Address, reason)
}

// removePlaceholder deletes the placeholder of a server that has a record of its own.
func (h *handlers) removePlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	p := &t.Placeholder
	if err := h.locatePlaceholder(ctx, t); err != nil {
		return hold.Outcome(err)
	}
	if settled := p.AskedAt.Add(h.Grace); p.SystemID == "" && time.Now().Before(settled) {
		return engine.Wait("a create call got no answer, and MAAS may yet act on it").Until(settled)
	}
	if p.SystemID == "" || p.SystemID == t.SystemID {
		return engine.Skip()
	}
	record, err := h.Fleet.Fresh(ctx, p.SystemID)
	if err != nil || record == nil {
		return outcome(t.Try.Rounds > 0, err)
	}
	if takenOver(t, record) || record.Hostname != p.Hostname {
		t.Note("%s (%s) is kept: it was made as a placeholder, but is in use as a record of its own", record.Hostname, record.SystemID)
		return engine.Skip()
	}
	t.Try.Rounds++
	if err := t.Save(ctx); err != nil {
		return hold.Outcome(err)
	}
	return hold.Outcome(h.Fleet.Delete(ctx, p.SystemID))
}

// withdrawPlaceholder cleans up after an intent that stopped early. A server that
// the agent has powered on and that has not enlisted is powered off again.
func (h *handlers) withdrawPlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	p := &t.Placeholder
	if err := h.locatePlaceholder(ctx, t); err != nil {
		return hold.Outcome(err)
	}
	if p.SystemID == "" || t.SystemID != "" {
		return h.removePlaceholder(ctx, t)
	}
	twin, err := h.twin(ctx, t)
	if twin != nil || err != nil {
		return h.removePlaceholder(ctx, t)
	}
	record, err := h.lookAgain(ctx, t)
	switch {
	case err != nil || record == nil:
		return hold.Outcome(err)
	case p.Taken:
		t.SystemID = p.SystemID
		_, err := h.Update(ctx, t.SystemID, func(record *model.MachineRecord) { record.Expected = true })
		return hold.Outcome(err)
	case commissioning(record):
		err := h.Send(ctx, t, p.SystemID, func() (*model.Machine, error) { return h.MAAS.Abort(ctx, p.SystemID) })
		if maas.IsUnreachable(err) || ctx.Err() != nil {
			return hold.Outcome(err)
		}
	}
	return h.removePlaceholder(ctx, t)
}

// rename takes the placeholder's name off a record that has become a real one.
func (h *handlers) rename(ctx context.Context, t *engine.Task) engine.Result {
	record, err := h.Fleet.Known(ctx, t.SystemID)
	if err != nil || record == nil || lastingName(record) == record.Hostname {
		return outcome(false, err)
	}
	t.Set = api.Set{Hostname: lastingName(record)}
	return outcome(h.Configure(ctx, t))
}
