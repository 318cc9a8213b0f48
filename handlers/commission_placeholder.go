package handlers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

// MAAS can boot only what it has a record of, so a server that it does not know gets a placeholder. The server
// then either enlists into that record, which becomes the real one, or gets a twin, and the placeholder goes.

// creatable reports whether the intent says enough for a record to be made and booted.
func creatable(r api.Request) bool {
	if r.BMC == nil || r.Boot == api.BootNever {
		return false
	}
	// Without a host, as for virsh's qemu:///system, only its MAC tells the server from others.
	power := fleet.PowerOf(*r.BMC)
	return power.Host != "" || model.Deref(r.Machine).MAC != "" && (power.Address != "" || r.BMC.Type == "manual")
}

func checkCreatable(bmc api.BMC) error {
	// One port does not serve both.
	if plain, port := model.PlainHTTP(bmc); plain && port != "" {
		return &api.Error{
			Code: api.CodeInvalid, Field: "bmc.address", Hint: "give the port on which the BMC serves https",
			Message: fmt.Sprintf("bmc.address: MAAS cannot be given http:// for a %s BMC, and would use https on port %s", bmc.Type, port),
		}
	}
	if missing := model.MissingParameters(bmc); len(missing) > 0 {
		return &api.Error{
			Code: api.CodeInvalid, Field: "bmc.parameters", Hint: "with boot: never, the agent waits for the server to enlist instead",
			Message: fmt.Sprintf("bmc.parameters: MAAS does not know this server, and a new %s record needs %s", bmc.Type, strings.Join(missing, " and ")),
		}
	}
	return nil
}

func (h *commissionHandler) createPlaceholder(ctx context.Context, t *engine.Task) engine.Result {
	r, p := t.Intent.Request, placeholderOf(t)
	if err := h.locatePlaceholder(ctx, t); err != nil || p.SystemID != "" {
		return ownership.Outcome(err)
	}
	keys := h.keysOf(ctx, t.Intent)
	t.Watch(keys.Signals()...)
	// The agent may have restarted since the first look.
	if err := h.fleet.LookFor(ctx, keys, t.Intent.AcceptedAt); err != nil {
		return ownership.Outcome(err)
	}
	if record, err := h.fleet.Match(keys); err != nil || record != nil {
		t.FreeSlot()
		return engine.Goto(stepFind) // It has enlisted meanwhile.
	}
	bmc, err := h.bmc(ctx, t.Intent)
	if err = cmp.Or(err, checkCreatable(bmc)); err != nil {
		return ownership.Outcome(err)
	}
	if !t.TakeSlot(SlotCommissioning) {
		return h.queuedToCommission()
	}
	mac := model.Deref(r.Machine).MAC
	if p.Hostname == "" {
		p.Hostname = model.PlaceholderPrefix + strings.ToLower(rand.Text()[:10])
		t.Lock(fleet.HostnameToken(p.Hostname)) // This tells other intents that the record has an owner.
		if mac == "" && bmc.Type != "ipmi" {
			p.MAC = madeUpMAC()
		}
	}
	unanswered := p.AskedAt
	p.AskedAt = time.Now()
	if err := t.Save(ctx); err != nil {
		p.AskedAt = unanswered
		return ownership.Outcome(err)
	}
	id, err := h.fleet.Create(ctx, fleet.PowerOf(bmc), func() (*model.Machine, error) {
		return h.maas.Create(ctx, maas.NewMachine{
			Hostname: p.Hostname, Architecture: r.Architecture, MACs: model.Without([]string{mac, p.MAC}, ""), BMC: bmc,
		})
	})
	if p.SystemID = id; err == nil {
		p.AskedAt = unanswered // That one may still be on its way.
		return engine.Done()
	} else if maas.IsUncertain(err) {
		return ownership.Outcome(err)
	}
	p.AskedAt = unanswered
	// MAAS refuses a MAC or BMC that it has by now, so look once more before giving up.
	if record, findErr := h.fleet.Find(ctx, keys, time.Now()); findErr == nil && record != nil {
		return engine.Again()
	}
	if refusal, ok := errors.AsType[*maas.Error](err); ok && refusal.Status == http.StatusConflict {
		return engine.Retry(maas.AsAPIError(err), 2) // A clash over a BMC looks like a database conflict, and never passes.
	}
	return ownership.Outcome(err)
}

// madeUpMAC is locally administered, so no real NIC has it.
func madeUpMAC() string {
	mac := make(net.HardwareAddr, 6)
	rand.Read(mac)
	mac[0] = 0x02
	return mac.String()
}

// locatePlaceholder finds the record of a create that has had no clear answer.
func (h *commissionHandler) locatePlaceholder(ctx context.Context, t *engine.Task) error {
	p := placeholderOf(t)
	if p.Hostname == "" || p.SystemID != "" {
		return nil
	}
	found, err := h.fleet.Search(ctx, maas.Filter{Hostnames: []string{p.Hostname}})
	if len(found) > 0 {
		p.SystemID, p.AskedAt = found[0], time.Time{}
	}
	return err
}

// takenOver reports whether a server has enlisted into the placeholder, from its record alone.
func takenOver(t *engine.Task, record *model.MachineRecord) bool {
	known := []string{placeholderOf(t).MAC, model.Deref(t.Intent.Request.Machine).MAC}
	return placeholderOf(t).Taken || record.CPUCount > 0 || len(model.Without(record.Public().MACs, known...)) > 0 ||
		record.Status == model.StatusTesting || record.Status == model.StatusReady
}

// lookAgain reads the placeholder and its login, which is all that enlistment changes at first.
func (h *commissionHandler) lookAgain(ctx context.Context, t *engine.Task) (*model.MachineRecord, error) {
	p := placeholderOf(t)
	record, err := h.fleet.Fresh(ctx, p.SystemID)
	if err != nil || record == nil {
		return nil, err
	}
	if p.Taken = takenOver(t, record); p.Taken || record.PowerType != "ipmi" && record.PowerType != "redfish" {
		return record, nil
	}
	bmc, err := h.bmc(ctx, t.Intent)
	if _, lost := errors.AsType[*api.Error](err); lost && t.Undoing() {
		return record, nil // With no login to compare, the placeholder must go all the same.
	} else if err != nil {
		return nil, err
	}
	power, err := h.fleet.ReadPower(ctx, p.SystemID)
	p.Taken = err == nil && power.Host != "" && power.Login != fleet.PowerOf(bmc).Login
	return record, err
}
