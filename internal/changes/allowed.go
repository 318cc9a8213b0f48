package changes

import (
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Allowed refuses a list with a change that MAAS cannot make in m's status.
func Allowed(m *model.Machine, list []model.Change) *api.Error {
	in := func(statuses ...model.Status) bool { return slices.Contains(statuses, m.Status) }
	for _, change := range list {
		var hint, needs string
		switch {
		case m.Locked:
			return model.Hinted(api.CodeWrongState, "unlock it in MAAS; the agent never lifts a lock", "%s is locked", m.Hostname)
		case change.NeedsOwner() && m.Owner == "":
			hint, needs = "put annotations in the set of an allocate or deploy intent, without mark: false", "has an owner"
		case change.Op == model.OpKernelOpts && (m.Status.Installed() || m.Running()):
			return model.Hinted(api.CodeWrongState, wayTo(m, "kernel_opts"), "%s is %s, and gets kernel_opts only when it is installed", m.Hostname, m.Status)
		case change.NeedsReady() && !in(model.StatusReady):
			hint, needs = wayTo(m, "storage"), "is ready"
		case change.Storage() && !in(model.StatusReady, model.StatusAllocated):
			hint, needs = wayTo(m, "storage"), "is ready or allocated"
		case change.Network() && !in(model.StatusReady, model.StatusAllocated, model.StatusNew, model.StatusBroken, model.StatusFailedTesting):
			hint, needs = wayTo(m, "interfaces"), "is ready or allocated"
		default:
			continue
		}
		return model.Hinted(api.CodeWrongState, hint, "%s is %s, and MAAS takes this change only while a machine %s: %s", m.Hostname, m.Status, needs, change.What)
	}
	return nil
}

func wayTo(m *model.Machine, key string) string {
	switch m.Status {
	case model.StatusNew, model.StatusFailedCommissioning, model.StatusFailedTesting:
		return "put " + key + " in the set of a commission intent"
	case model.StatusCommissioning, model.StatusTesting, model.StatusReleasing, model.StatusDiskErasing:
		return "send it again when the machine is ready"
	case model.StatusBroken:
		return "mark it fixed in MAAS first"
	}
	return "release it, then put " + key + " in the set of the allocate or deploy intent"
}
