package ownership

import (
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Owe adds erase flags to those that are owed.
func Owe(owed, more api.Erasing) api.Erasing {
	owed.SecureErase, owed.QuickErase = owed.SecureErase || more.SecureErase, owed.QuickErase || more.QuickErase
	owed.Erase = owed.Erase || more.Erase || owed.SecureErase || owed.QuickErase
	return owed
}

// ErasingOf is the erase that an intent asks for.
func ErasingOf(r api.Request) api.Erasing {
	return Owe(api.Erasing{}, api.Erasing{Erase: r.Erase, SecureErase: r.SecureErase, QuickErase: r.QuickErase})
}

// allowErasing stops the task's clock while its machine erases, unless the intent gave a timeout of its own.
func (m *Manager) allowErasing(t *engine.Task) {
	if t.Try.Until.IsZero() && t.Intent.Request.Timeout == 0 {
		t.Try.Until = time.Now().Add(m.options.EraseTime)
		t.Allowance += m.options.EraseTime
	}
}

// endErasing takes back what the erase has not used, so that the steps after it do not get its hours.
func endErasing(t *engine.Task) {
	if !t.Try.Until.IsZero() {
		t.Allowance -= max(time.Until(t.Try.Until), 0)
		t.Try.Until = time.Time{}
	}
}

// EraseHint is the way to erase a machine that the agent does not hold.
const EraseHint = "once it is Ready, the operator can erase it with a release that names the machine and has erase and force"

func notErased(record *model.MachineRecord) *api.Error {
	return model.Hinted(api.CodeWrongState, EraseHint, "%s was not erased: it is %s and not the agent's", record.Hostname, record.Status)
}

// Erasing reports whether MAAS is erasing a machine. From 3.5, a site that erases on every release shows that as Releasing.
func Erasing(record *model.MachineRecord) bool {
	return record.Status == model.StatusDiskErasing || record.Status == model.StatusReleasing && record.EraseOwed.Erase && !record.DPU
}

// appliedErase returns the erase that MAAS will run for a machine that is owed this one, and refuses a weaker one.
func (m *Manager) appliedErase(ctx context.Context, record *model.MachineRecord, owed api.Erasing) (api.Erasing, error) {
	if !owed.Erase {
		return api.Erasing{}, nil
	}
	site, err := m.maas.EraseSettings(ctx)
	applied := site.Applied(askable(record, owed))
	if err == nil && applied.QuickErase && owed.SecureErase && !owed.QuickErase {
		err = model.Hinted(api.CodeUnsupported, "turn off disk_erase_with_quick_erase in MAAS, or accept it: release with quick_erase too, or set erase_between_callers to quick",
			"%s is owed a secure erase, and MAAS's own settings would make it a quick one", record.Hostname)
	}
	return applied, err
}

// askable leaves out the erase of a DPU, with which MAAS would refuse the whole release.
func askable(record *model.MachineRecord, owed api.Erasing) api.Erasing {
	if record.DPU {
		return api.Erasing{}
	}
	return owed
}

// noteMethod says how MAAS is erasing a machine, which its settings may have chosen.
func noteMethod(t *engine.Task, applied api.Erasing) {
	switch {
	case applied.QuickErase && applied.SecureErase:
		t.Note("method: secure erase, or quick erase for a disk that has none; %s", quickIsWeak)
	case applied.QuickErase:
		t.Note("method: quick erase; %s", quickIsWeak)
	case applied.SecureErase:
		t.Note("method: secure erase, or zeros for a disk that has none")
	case applied.Erase:
		t.Note("method: zeros")
	}
}

const quickIsWeak = "a quick erase leaves most data readable, and MAAS may not report a disk on which it fails"

// leaveDPU ends the release of a DPU that is owed an erase. It stays withheld until the operator vouches for it.
func (m *Manager) leaveDPU(ctx context.Context, t *engine.Task, record *model.MachineRecord) engine.Result {
	refusal := cannotEraseDPU(record, "clean it by other means; then a release that names it and has force makes it available")
	switch {
	case record.Hold.Releasing() || record.Hold.Owned() || !record.Held():
		t.Note("%s; %s", refusal.Message, refusal.Hint)
		return engine.Done()
	case !t.Intent.Request.Force:
		return engine.Fail(refusal)
	}
	t.Note("%s; it is available again, as forced", refusal.Message)
	_, err := m.Update(ctx, record.SystemID, func(r *model.MachineRecord) { r.EraseOwed = api.Erasing{} })
	return Outcome(err)
}

func cannotEraseDPU(record *model.MachineRecord, hint string) *api.Error {
	return model.Hinted(api.CodeUnsupported, hint, "%s is not erased: MAAS cannot erase a DPU", record.Hostname)
}

// ClearErase clears an owed erase if MAAS's log shows that the last release went through erasing.
// The status cannot show that: a machine that skipped it is just as Ready.
func (m *Manager) ClearErase(ctx context.Context, record *model.MachineRecord) (maas.EraseResult, error) {
	events, err := m.RecentEvents(ctx, record.SystemID)
	if err != nil {
		return maas.EraseMissing, err
	}
	released := record.Idle() // The event that says so may not be in the log yet.
	for _, event := range slices.Backward(events) {
		result, err := m.maas.EraseShownBy(ctx, event)
		if result == maas.EraseDone {
			_, err = m.Update(ctx, record.SystemID, func(r *model.MachineRecord) {
				r.QuickErased = r.EraseOwed.QuickErase && !m.options.BetweenCallers.QuickErase
				if r.EraseOwed = (api.Erasing{}); !r.Status.Installed() && !r.QuickErased {
					r.DataOf = nil
				}
			})
		}
		if err != nil || result != maas.EraseMissing {
			return result, err
		}
		if released && (event.To == model.StatusDeploying || event.To == model.StatusAllocated) {
			break
		}
		released = released || event.To == model.StatusReady
	}
	return maas.EraseMissing, nil
}

// clearEraseFor is ClearErase for a task, whose result then says so. It fails if the task's own erase has.
func (m *Manager) clearEraseFor(ctx context.Context, t *engine.Task, record *model.MachineRecord) (erased bool, err error) {
	result, err := m.ClearErase(ctx, record)
	switch {
	case err != nil:
		return false, err
	case result == maas.EraseDone:
		t.Note("MAAS has erased the disks of %s", record.SystemID)
	case result == maas.EraseIncomplete && !t.Try.SentAt.IsZero():
		return false, model.Hinted(api.CodeMAASFailed, "see the output of wipe-disks in MAAS, and release it again; the erase is still owed",
			"the quick erase failed on a disk of %s, though MAAS counts it as done", record.Hostname)
	}
	return result == maas.EraseDone, nil
}

// OnRelease is the erase that a held machine gets however it comes to be released.
func (m *Manager) OnRelease(record *model.MachineRecord) api.Erasing {
	erasing := record.Hold.Member.OnRelease
	if allocation := m.store.Allocations.Get(record.Hold.Allocation); allocation != nil && allocation.OnRelease != nil {
		erasing = Owe(erasing, *allocation.OnRelease)
	}
	return erasing
}

// ErasingFor is the erase that a task's intent asks for, together with its machine's OnRelease.
func (m *Manager) ErasingFor(t *engine.Task) api.Erasing {
	erasing := ErasingOf(t.Intent.Request)
	if record := m.store.Machines.Get(t.SystemID); record != nil && record.Hold.Owned() {
		return Owe(erasing, m.OnRelease(record))
	}
	return erasing
}
