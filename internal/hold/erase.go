package hold

import (
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Owe adds erase flags to those that are owed.
func Owe(owed, more api.Erasing) api.Erasing {
	owed.SecureErase, owed.QuickErase = owed.SecureErase || more.SecureErase, owed.QuickErase || more.QuickErase
	owed.Erase = owed.Erase || more.Erase || owed.SecureErase || owed.QuickErase
	return owed
}

// allowErasing stops the task's clock while its machine erases, unless the intent gave a timeout of its own.
func (k *Keeper) allowErasing(t *engine.Task) {
	if t.Try.Until.IsZero() && t.Intent.Request.Timeout == 0 {
		t.Try.Until = time.Now().Add(k.EraseTime)
		t.Allowance += k.EraseTime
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

// Acquit clears an owed erase if MAAS's log shows that the last release went through erasing.
// The status cannot show that: a machine that skipped it is just as Ready.
func (k *Keeper) Acquit(ctx context.Context, record *model.MachineRecord) (erased bool, err error) {
	events, err := k.MAAS.MachineEvents(ctx, record.SystemID, 200)
	if err != nil {
		return false, err
	}
	released := Idle(record) // The event that says so may not be in the log yet.
	for _, event := range slices.Backward(events) {
		if event.From == model.StatusDiskErasing && (event.To == model.StatusReleasing || event.To == model.StatusReady) {
			_, err = k.Update(ctx, record.SystemID, func(r *model.MachineRecord) { r.EraseOwed = api.Erasing{} })
			return err == nil, err
		}
		if released && (event.To == model.StatusDeploying || event.To == model.StatusAllocated) {
			break
		}
		released = released || event.To == model.StatusReady
	}
	return false, nil
}

// acquitFor is Acquit for a task, whose result then says so.
func (k *Keeper) acquitFor(ctx context.Context, t *engine.Task, record *model.MachineRecord) (erased bool, err error) {
	if erased, err = k.Acquit(ctx, record); erased {
		t.Note("MAAS has erased the disks of %s", record.SystemID)
	}
	return erased, err
}
