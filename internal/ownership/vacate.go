package ownership

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// A replaced machine is asked this often, and this many times, to switch off.
const (
	powerOffPoll, powerOffAgain = 3 * time.Second, time.Minute
	powerOffTries               = 3
)

// MayVacate reports whether the agent may take a member's name and addresses from a machine that has been that member.
// It may not once someone else is using the machine.
func MayVacate(record *model.MachineRecord, allocation string) bool {
	if record.Held() {
		return record.Hold.Allocation == allocation || record.Hold.MarkedFor == allocation
	}
	return record != nil && (record.Status == model.StatusBroken || record.Idle())
}

// CheckVacate asks the BMC of a machine that is being replaced, and reports whether it has to be switched off.
// It refuses to have two machines answer at one of the addresses.
func (m *Manager) CheckVacate(ctx context.Context, intent *model.Intent, allocation string, old model.LostMember, addresses []string) (on bool, err error) {
	record, names, had := m.store.Machines.Get(old.SystemID), []string{old.SystemID, old.Hostname}, old.Addresses
	if record != nil {
		names, had = append(names, record.Hostname, record.FQDN()), model.With(had, record.StaticAddresses()...)
	}
	reused := common(addresses, had)
	switch {
	case record != nil && !MayVacate(record, allocation), !record.Held() && len(reused) == 0:
		return false, nil
	case record.Held() && record.Locked:
		return false, Locked(record)
	case record.Held() && record.Status.InRescue():
		return false, InRescue(record)
	case record.Held() && record.Status.Installed() && !m.MayAnnotate(record) && len(common(addresses, record.StaticAddresses())) > 0:
		return false, model.Hinted(api.CodeWrongState, "have "+record.Owner+" mark it broken in MAAS, and send this again",
			"MAAS will not free %s while %s is deployed, and only its owner can change that", reused[0], record.Hostname)
	}
	power := "unknown"
	if record != nil {
		if power, err = m.maas.QueryPower(ctx, old.SystemID); err != nil && !maas.IsBMCFailure(err) && Outcome(err).Retries() {
			return false, err
		}
	}
	switch {
	case power == "off":
	case power == "on" && record.Held():
		if m.Protects(record) && !Approves(intent, names...) {
			return true, NeedsApproval(record.Hold.Allocation, record)
		}
		return true, nil
	case maas.IsBMCFailure(err) && record.Held() && record.Status.Installed() && record.PowerState != "off" && !m.fleet.Status().Before35() &&
		len(common(addresses, record.StaticAddresses())) > 0:
		// From 3.5, marking it broken is taken back when the BMC does not answer, and has lost the agent_name by then.
		return false, model.Hinted(api.CodeWrongState,
			"make sure that it is off or unplugged, give it the power type manual in MAAS, then send this under a new id with it in approve",
			"%s (%s) may still be running with %s, and MAAS will not free that while it cannot switch it off", old.Hostname, old.SystemID, reused[0])
	case len(reused) > 0 && old.Deployment != nil && !Named(intent.Request.Approve, names...):
		refusal := model.Hinted(api.CodeNeedsApproval, "make sure that it is off or unplugged, then send this under a new id with it in approve",
			"%s (%s) may still be running with %s, and the agent cannot switch it off", old.Hostname, old.SystemID, strings.Join(reused, ", "))
		refusal.Machines = []string{old.SystemID}
		return false, refusal
	}
	return false, nil
}

func common(a, b []string) []string { return model.Without(a, model.Without(a, b...)...) }

// replaced returns the machine that the task's replaces, as it is now, and as the member that it was.
func (m *Manager) replaced(ctx context.Context, t *engine.Task) (*model.MachineRecord, model.LostMember, error) {
	id := t.Member.Replaces
	record, err := m.fleet.Fresh(ctx, id)
	// One that is set aside and broken is so by this task's doing.
	if err == nil && record.Held() && MayVacate(record, t.Allocation) && (record.Hold.MarkedFor == "" || record.Status != model.StatusBroken) {
		var ours bool
		switch record, ours, err = m.Ours(ctx, id); {
		case err != nil || record == nil:
		case !ours && (record.Hold.Owned() || !m.LooksOurs(record)):
			_, err = m.LetGo(ctx, record)
		case record.Hold.Allocation == t.Allocation:
			return record, record.AsLost(), nil
		}
	}
	old, _ := m.store.Allocations.Get(t.Allocation).LostMember(id)
	old.SystemID = id
	return m.store.Machines.Get(id), old, err
}

// StopReplaced switches off the machine that the task's replaces, if it can be reached.
func (m *Manager) StopReplaced(ctx context.Context, t *engine.Task, addresses []string) engine.Result {
	if time.Now().Before(t.Try.Until) {
		return engine.Wait("waiting for the old machine to be off").Until(t.Try.Until)
	}
	record, old, err := m.replaced(ctx, t)
	on := false
	if err == nil {
		on, err = m.CheckVacate(ctx, t.Intent, t.Allocation, old, addresses)
	}
	switch {
	case err != nil || !on:
		return Outcome(err)
	case time.Since(t.Try.SentAt) < powerOffAgain:
	case t.Try.Rounds >= powerOffTries:
		return engine.Refuse(api.CodeMAASFailed, "check its BMC", "%s is still on, though MAAS was asked to switch it off", record.Hostname)
	default:
		if err := m.PowerOff(ctx, t, record); err != nil {
			return Outcome(err)
		}
	}
	t.Try.Until = time.Now().Add(powerOffPoll)
	return engine.Wait("waiting for the old machine to be off").Until(t.Try.Until)
}

// Vacate takes a member's name and addresses from the machine that the task's replaces, and leaves its disks alone.
// One that is still held, or broken, is quarantined.
func (m *Manager) Vacate(ctx context.Context, t *engine.Task, addresses []string, why string) error {
	record, _, err := m.replaced(ctx, t)
	if err != nil || !MayVacate(record, t.Allocation) {
		return err
	}
	id := record.SystemID
	if record.Held() || record.Status == model.StatusBroken {
		if err := m.Quarantine(ctx, t, record, why); err != nil {
			return err
		}
	}
	if record.Hold.Allocation == t.Allocation {
		if err := m.moveOut(ctx, t, record); err != nil {
			return err
		}
	}
	if record.Held() {
		if err := m.freeAddresses(ctx, t, id, addresses); err != nil {
			return err
		}
	}
	if record, err = m.fleet.Fresh(ctx, id); err != nil || !MayVacate(record, t.Allocation) {
		return err
	}
	if list := changes.Vacate(&record.Machine, t.Set.Hostname, addresses); len(list) > 0 {
		if refusal := changes.Allowed(&record.Machine, list); refusal != nil {
			return refusal
		}
		if err := m.apply(ctx, t, record, list, true); err != nil {
			return fmt.Errorf("%s must give up its name and addresses: %w", record.Hostname, err)
		}
	}
	if record.Held() && record.Status == model.StatusBroken {
		return m.dropBroken(ctx, t, record)
	}
	return nil
}

// dropBroken gives up the hold on a machine that has been marked broken, which releases it.
func (m *Manager) dropBroken(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	id := record.SystemID
	// MAAS 3.7 leaves the owner and the annotations on one that it cannot switch off.
	if record.Marked && m.fleet.OwnUser(record.Owner) {
		annotations := map[string]string{model.MarkKey: "", model.StampKey: ""}
		err := m.sendNow(ctx, t, id, func() (*model.Machine, error) { return m.maas.Annotate(ctx, id, annotations) })
		if Outcome(err).Retries() {
			return err
		} else if err != nil && !maas.IsConflict(err) { // A conflict says that MAAS has finished the release after all.
			t.Note("%s keeps the annotation %s: %v", record.Hostname, model.MarkKey, err)
		}
	}
	// Its alerts must not pass to the replacement.
	_, err := m.Update(ctx, id, func(r *model.MachineRecord) { r.Hold = model.Hold{Alerts: r.Hold.Alerts} })
	return err
}

// moveOut takes a member out of its allocation, which misses it until the replacement is there.
func (m *Manager) moveOut(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	_, err := m.store.UpdateAllocation(ctx, t.Allocation, func(allocation *model.Allocation) string {
		allocation.Remember(record)
		return ""
	})
	if err == nil {
		t.Note("replaces %s (%s), which is quarantined with its disks untouched", record.Hostname, record.SystemID)
		err = m.moveAside(ctx, t, record)
	}
	return err
}

// freeAddresses puts back the settings of a machine that has been set aside. For an address that takes marking it broken,
// which is the one way out of Deployed that no site's settings turn into an erase.
func (m *Manager) freeAddresses(ctx context.Context, t *engine.Task, id string, addresses []string) error {
	_, err := m.store.UpdateAllocation(ctx, t.Allocation, func(allocation *model.Allocation) string {
		allocation.Lose(id)
		return ""
	})
	if err != nil {
		return err
	}
	record, only := m.store.Machines.Get(id), model.Change.AnyState
	if record == nil {
		return nil
	}
	if needed := common(addresses, record.StaticAddresses()); len(needed) > 0 {
		only = func(change model.Change) bool { return change.AnyState() || change.Network() }
		if changes.Allowed(&record.Machine, []model.Change{{Op: model.OpUnlink}}) != nil {
			err := m.sendStop(ctx, t, id, func() (*model.Machine, error) { return m.maas.MarkBroken(ctx, id, "replaced by "+t.SystemID) })
			if err != nil {
				return fmt.Errorf("%s must be marked broken to free %s: %w", record.Hostname, needed[0], err)
			}
		}
	}
	return m.putBack(ctx, t, id, func(r *model.MachineRecord) bool { return r.Status == model.StatusBroken || m.OwnedByUs(r) }, only)
}
