package allocations

import (
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

// stampPatience is how long an intent's result waits for its stamp to reach MAAS.
const stampPatience = 10 * time.Second

// unstamped returns the member that is to carry an allocation's stamp, or nil if one does or none can.
// MAAS takes annotations only from the owner.
func (m *Manager) unstamped(name string) (carrier *model.MachineRecord) {
	allocation := m.store.Allocations.Get(name)
	if !allocation.Active() || allocation.Stale() {
		return nil
	}
	for _, record := range m.fleet.Members(name) {
		switch {
		case !record.Hold.Owned() || !m.owner.LooksOurs(record):
		case record.Stamp() >= max(allocation.Stamp, allocation.NextStamp):
			return nil
		case !m.owner.MayAnnotate(record) || m.aboutToLeave(record):
		case carrier == nil || record.Stamp() > carrier.Stamp():
			carrier = record
		}
	}
	return carrier
}

func (m *Manager) aboutToLeave(record *model.MachineRecord) bool {
	task := m.engine.TaskWith(engine.MachineSignal(record.SystemID))
	if task == nil || record.Hold.Releasing() {
		return record.Hold.Releasing()
	}
	intent := m.store.Intents.Get(task.Intent)
	return intent != nil && (intent.Undoing() && task.Status != model.TaskUndone || leaves(intent, task) && !task.Done())
}

func leaves(intent *model.Intent, task *model.Task) bool {
	kind := intent.Request.Kind
	return kind == api.KindRelease || kind == api.KindForget || task.Action == api.ActionRemove || task.Action == api.ActionReinstall
}

// Stamp leaves an allocation's stamp in MAAS, and never over a higher one.
func (m *Manager) Stamp(ctx context.Context, name string) error {
	if m.unstamped(name) == nil {
		return nil
	}
	_, err := m.owner.Compare(ctx, name, m.engine.Started())
	carrier := m.unstamped(name)
	if err != nil || carrier == nil {
		return err
	}
	if _, ours, err := m.owner.Ours(ctx, carrier.SystemID); err != nil || !ours {
		return err
	}
	if _, err := m.owner.NoteStamps(ctx, name); err != nil {
		return err
	}
	allocation, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		if !allocation.Stale() {
			allocation.Stamp, allocation.NextStamp = max(allocation.Stamp, allocation.NextStamp), 0
		}
		return ""
	})
	if latest := m.unstamped(name); err != nil || latest == nil || latest.SystemID != carrier.SystemID {
		return err // What has changed brings another look.
	}
	return m.owner.WriteStamp(ctx, carrier, allocation.Stamp)
}

// SettleStamped is Settle for an intent that, if a restore reopened it, could stop a machine which it has left running.
func (m *Manager) SettleStamped(ctx context.Context, c *engine.Claim) engine.Result {
	name := c.Intent.Allocation
	if ref := c.Intent.Request.Machine; c.Intent.Tasks == 0 && ref != nil {
		if record, _ := m.fleet.Match(m.fleet.KeysOf(ctx, ref, nil)); record.Held() {
			name = record.Hold.Allocation
		}
	}
	_, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		if at := c.Intent.DecidedAt.UnixMilli(); allocation.Active() && at > allocation.Stamp {
			allocation.NextStamp = max(allocation.NextStamp, at)
		}
		return ""
	})
	if err != nil {
		return ownership.Outcome(err)
	}
	if result := m.AwaitStamp(c, name); !result.Passed() {
		return result
	}
	return m.Settle(ctx, c)
}

// AwaitStamp holds a result back until MAAS has an allocation's stamp, unless MAAS is away or slow.
func (m *Manager) AwaitStamp(c *engine.Claim, name string) engine.Result {
	until := c.Intent.DecidedAt
	for _, task := range c.Tasks {
		if last := len(task.Steps) - 1; last >= 0 && task.Steps[last].EndedAt.After(until) {
			until = task.Steps[last].EndedAt
		}
	}
	until = until.Add(stampPatience)
	if carrier := m.unstamped(name); carrier != nil && m.fleet.Status().Trouble == nil && time.Now().Before(until) {
		if c.Watch(engine.MachineSignal(carrier.SystemID)); m.store.Machines.Get(carrier.SystemID) != carrier {
			return engine.Again()
		}
		return engine.Wait("").Until(until)
	}
	return engine.Done()
}
