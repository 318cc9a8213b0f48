package fleet

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

// readState is when a machine was last read by this leader.
type readState struct {
	// clock is the start of the read that the record comes from, or the end of a later write.
	clock uint64
	// since is the start of that read or write. The record shows all that had happened by then.
	since uint64
	// at is zero while the record cannot be trusted, as after a write whose effect is unknown.
	at time.Time
	// logged is when the event log last named the machine.
	logged time.Time
	// moved is when a read or a write last showed another status or owner.
	moved time.Time
	// power is the start of the last read of its power control.
	power time.Time
	// unlogged are the statuses that our own writes have reached and whose events are yet to come.
	unlogged []model.Status
	// absent says that MAAS has no such machine: it was deleted, or is a controller or device.
	absent bool
}

// timestamp is the start of a request.
type timestamp struct {
	clock uint64
	at    time.Time
}

func (f *Fleet) now() timestamp {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.clock++
	return timestamp{f.clock, time.Now()}
}

// updateRead runs use on what is known of a machine's last read, under the fleet's lock.
func (f *Fleet) updateRead(id string, use func(*readState)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reads[id] == nil {
		f.reads[id] = &readState{}
	}
	use(f.reads[id])
}

func (f *Fleet) lastRead(id string) readState {
	f.mu.Lock()
	defer f.mu.Unlock()
	if seen := f.reads[id]; seen != nil {
		return *seen
	}
	return readState{}
}

// forgetAbsent drops the read states of machines that are long gone, which no read under way can bring back.
func (f *Fleet) forgetAbsent() {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.reads, func(_ string, seen *readState) bool {
		return seen.absent && !seen.at.IsZero() && time.Since(seen.at) > time.Hour
	})
}

// storeRead stores the machines that a read begun at start has given.
func (f *Fleet) storeRead(ctx context.Context, start timestamp, machines []*model.Machine) error {
	// An answer counts as new when it arrives, unless it was long on its way.
	asOf := timestamp{start.clock, start.at.Add(min(time.Since(start.at), freshFor))}
	if err := f.mayStore(ctx, slices.ContainsFunc(machines, func(machine *model.Machine) bool {
		return holding(f.store.Machines.Get(machine.SystemID)) && !f.marked(machine)
	})); err != nil {
		return err
	}
	powers, err := f.powersFor(ctx, machines)
	if err != nil {
		return err
	}
	for _, machine := range machines {
		if _, err := f.observe(ctx, start, asOf, machine, powers[machine.SystemID]); err != nil {
			return err
		}
	}
	return nil
}

// observe stores one machine as of a moment, unless something has been learnt of it since start.
func (f *Fleet) observe(ctx context.Context, start, asOf timestamp, machine *model.Machine, power *model.Power) (stored bool, err error) {
	id := machine.SystemID
	_, err = f.store.ObserveMachine(ctx, id, func(record *model.MachineRecord, known bool) string {
		f.updateRead(id, func(seen *readState) {
			if stored = seen.clock < start.clock; stored {
				seen.clock, seen.absent = asOf.clock, false
				if record.Status != machine.Status || record.Owner != machine.Owner {
					seen.moved = time.Now()
				}
			}
		})
		if stored {
			f.merge(record, known, machine, power)
		}
		return ""
	})
	if err != nil || !stored {
		return false, err
	}
	f.updateRead(id, func(seen *readState) {
		// Only now, since a plan may give up before the record is stored.
		seen.since = max(seen.since, start.clock)
		if delete(f.unread, id); seen.clock == asOf.clock {
			seen.at = asOf.at
		}
	})
	return true, nil
}

func (f *Fleet) merge(record *model.MachineRecord, known bool, machine *model.Machine, power *model.Power) {
	before := record.Machine
	record.Machine = *machine
	record.Marked = f.marked(machine)
	if power != nil {
		record.Power = power
	}
	if machine.Status.Installed() {
		record.DataOf = model.With(record.DataOf, f.callerOf(record))
	}
	notePowerCheck(record, &before, known)
	if before.Quarantined() && !machine.Quarantined() {
		record.Quarantine, record.Mismatch, record.FailedTests = "", "", nil
	}
	tested := machine.Status == model.StatusTesting || machine.Status == model.StatusFailedTesting
	if machine.Status == model.StatusNew || machine.Status == model.StatusCommissioning ||
		!known && tested || known && before.CommissioningID != machine.CommissioningID {
		record.Unsettled = true
	}
	if !known || before.Status == machine.Status && before.CommissioningID == machine.CommissioningID {
		return
	}
	if !record.Held() {
		record.Drift = ""
	}
	record.Due = model.Due{}
	if trigger := triggerFor(&before, record); trigger != "" {
		record.Unsettled = record.Unsettled && trigger != model.TriggerReady
		if record.Refresh(); f.options.Fires(trigger, record.Public()) {
			record.Due = model.Due{Trigger: trigger, Revision: record.Revision}
		}
	}
}

// callerOf is the caller for whom a machine is held.
func (f *Fleet) callerOf(record *model.MachineRecord) string {
	if allocation := f.store.Allocations.Get(record.Hold.Allocation); allocation != nil {
		return allocation.Party()
	}
	return model.UnknownParty
}

func notePowerCheck(record *model.MachineRecord, before *model.Machine, known bool) {
	booted := before.Status == model.StatusCommissioning || before.Status == model.StatusTesting || before.Status == model.StatusDeploying ||
		known && before.CommissioningID != record.CommissioningID
	switch {
	case booted && !underWay(record.Status), !known && record.Status == model.StatusReady && record.PowerState == "on":
		record.PowerCheckFrom = time.Now()
	case before.Status == record.Status && before.PowerState != record.PowerState, underWay(record.Status):
		record.PowerCheckFrom = time.Time{}
	}
}

func (f *Fleet) marked(machine *model.Machine) bool {
	return strings.HasPrefix(machine.Annotations[model.MarkKey], string(f.options.Site)+":")
}

func triggerFor(before *model.Machine, after *model.MachineRecord) model.Trigger {
	// Tests alone, run on a machine that was Ready, are no commissioning.
	commissioned := before.CommissioningID != after.CommissioningID || after.Unsettled &&
		slices.Contains([]model.Status{model.StatusNew, model.StatusCommissioning, model.StatusTesting, model.StatusFailedTesting}, before.Status)
	switch {
	case after.Status == model.StatusReady && commissioned && !after.Held():
		return model.TriggerReady
	case after.Status == model.StatusAllocated && !after.Held() && !after.Marked && !after.EraseOwed.Erase &&
		before.Status != model.StatusDeploying:
		return model.TriggerExternalAllocate
	}
	return ""
}

// powersFor reads the power address of each machine that is new, or may just have reported one.
func (f *Fleet) powersFor(ctx context.Context, machines []*model.Machine) (map[string]*model.Power, error) {
	powers := map[string]*model.Power{}
	var wanted []string
	for _, machine := range machines {
		id := machine.SystemID
		record := f.store.Machines.Get(id)
		f.mu.Lock()
		power, counted := f.unread[id]
		f.mu.Unlock()
		switch {
		case record == nil && counted && machine.Status != model.StatusCommissioning && machine.Status != model.StatusNew:
			powers[id] = &power
		case record == nil, record.Power == nil, record.PowerType != machine.PowerType,
			record.Status == model.StatusCommissioning && machine.Status != record.Status:
			wanted = append(wanted, id)
		}
	}
	if len(wanted) == 0 {
		return powers, nil
	}
	start := time.Now()
	read, err := f.maas.Powers(ctx, wanted)
	for id, power := range read {
		powers[id] = f.withoutLogin(ctx, power)
		f.updateRead(id, func(seen *readState) { seen.power = start })
	}
	return powers, err
}

func (f *Fleet) withoutLogin(ctx context.Context, power model.Power) *model.Power {
	power = f.names.resolve(ctx, power)
	power.Login = ""
	return &power
}

// remove removes a machine that MAAS has not listed when asked for it.
func (f *Fleet) remove(ctx context.Context, id string) error {
	now := f.now()
	f.updateRead(id, func(seen *readState) {
		*seen = readState{clock: now.clock, since: now.clock, absent: true}
		delete(f.unread, id)
	})
	var err error
	if record := f.store.Machines.Get(id); record.Held() && record.Hold.Owned() && !record.Hold.Releasing() {
		_, err = f.store.UpdateAllocation(ctx, record.Hold.Allocation, func(allocation *model.Allocation) string {
			if allocation.IndexOf(id) >= 0 {
				allocation.Remember(record)
			}
			return ""
		})
	}
	if err == nil {
		err = f.store.RemoveMachine(ctx, id)
	}
	f.updateRead(id, func(seen *readState) { seen.at = now.at })
	return err
}

// Write makes a write to a machine and stores the machine that MAAS answers with.
// After an error, or with no such answer, the next step to look at the machine reads it again.
func (f *Fleet) Write(ctx context.Context, id string, write func() (*model.Machine, error)) error {
	start, before := f.now(), f.store.Machines.Get(id)
	machine, err := write()
	end := f.now()
	if err == nil && machine != nil {
		stored, saveErr := f.observe(ctx, start, end, machine, nil)
		if stored && before != nil && before.Status != machine.Status {
			f.updateRead(id, func(seen *readState) { seen.unlogged = append(seen.unlogged, machine.Status) })
		}
		if stored || saveErr != nil {
			return saveErr
		}
	}
	// A read that overlapped the write may be older or newer than its answer, so neither is trusted.
	f.updateRead(id, func(seen *readState) { seen.clock, seen.at = max(seen.clock, end.clock), time.Time{} })
	return err
}

// Create makes a record in MAAS and stores it, with the power control that it was given.
func (f *Fleet) Create(ctx context.Context, power model.Power, create func() (*model.Machine, error)) (id string, err error) {
	start := f.now()
	machine, err := create()
	if err != nil {
		return "", err
	}
	f.updateRead(machine.SystemID, func(seen *readState) { seen.power = start.at })
	_, err = f.observe(ctx, start, start, machine, f.withoutLogin(ctx, power))
	return machine.SystemID, err
}

// Delete removes a record from MAAS and from the store.
func (f *Fleet) Delete(ctx context.Context, id string) error {
	if err := f.Write(ctx, id, func() (*model.Machine, error) { return nil, f.maas.Delete(ctx, id) }); err != nil {
		return err
	}
	return f.remove(ctx, id)
}
