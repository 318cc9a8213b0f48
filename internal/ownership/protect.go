package ownership

import (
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
