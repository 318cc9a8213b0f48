package ownership

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Protects reports whether a machine is a running member of a protected allocation.
func (m *Manager) Protects(record *model.MachineRecord) bool {
	allocation := m.store.Allocations.Get(record.Hold.Allocation)
	return record.HasSystem() && allocation.Active() && allocation.Protected
}

// Guards is Protects for an intent's claim. A sender must also approve a member that has been found without its mark.
// The agent's own intents leave that one, and go on with the others.
func (m *Manager) Guards(intent *model.Intent) func(*model.MachineRecord) bool {
	return func(record *model.MachineRecord) bool {
		return m.Protects(record) || intent.Trigger == "" && m.lacksMark(record) && record.Hold.Attention.Reason != ""
	}
}

// lacksMark is for a member that is known to be still allocated to us. After a restore it may be anyone's.
func (m *Manager) lacksMark(record *model.MachineRecord) bool {
	return record.Held() && record.HasSystem() && record.Status != model.StatusFailedReleasing && !m.LooksOurs(record)
}

// NoteLostMark asks for a person if a member that MAAS has just shown to be ours lacks its mark.
func (m *Manager) NoteLostMark(ctx context.Context, record *model.MachineRecord) error {
	if !m.lacksMark(record) || record.Hold.Attention.Reason != "" {
		return nil
	}
	return m.Attend(ctx, record, api.Attention{Reason: model.ReasonUnconfirmed, Message: lostMark + "; " + lostMarkHint})
}

const (
	lostMark     = "its annotation " + model.MarkKey + " is gone or changed, as after a forget that these records have missed"
	lostMarkHint = "forget it, deploy it again to keep it as it is, or release it with approve"
)

// Approves reports whether an intent may stop the machine that has these names. A repair never releases one.
func Approves(intent *model.Intent, names ...string) bool {
	return intent.Trigger == model.TriggerRepair || Named(intent.Request.Approve, names...)
}

// Named reports whether an approve list has one of a machine's names.
func Named(approve []string, names ...string) bool {
	return slices.ContainsFunc(approve, func(given string) bool {
		return given == api.ApproveAll || slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, strings.TrimSuffix(given, ".")) })
	})
}

// NeedsApproval is the error for protected machines that an intent would stop.
func NeedsApproval(allocation string, records ...*model.MachineRecord) *api.Error {
	var ids, names []string
	for _, record := range records {
		ids, names = append(ids, record.SystemID), append(names, record.Hostname)
	}
	if len(names) > 10 {
		names = append(names[:10], fmt.Sprintf("and %d more", len(names)-10))
	}
	refusal := model.Hinted(api.CodeNeedsApproval, "read the plan, then send it under a new id with these machines in approve",
		"this would wipe or power off %s in allocation %s, which needs approval", strings.Join(names, ", "), allocation)
	refusal.Machines = ids
	return refusal
}
