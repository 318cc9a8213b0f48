package ownership

import (
	"cmp"
	"context"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// emptyVMHosts returns the VM hosts on a machine if they can go with it: its deployment made them, and nothing else
// would be deleted with them.
func (m *Manager) emptyVMHosts(ctx context.Context, record *model.MachineRecord) ([]maas.VMHost, error) {
	hosts, err := m.maas.VMHosts(ctx, record.SystemID)
	if err != nil || len(hosts) == 0 {
		return nil, err
	}
	deployedAsHost, err := m.fleet.Named(ctx, record.SystemID, maas.VMHostAgentName)
	if err != nil {
		return nil, err
	}
	const hint = "delete the VM host in MAAS, and release the machine again"
	for _, host := range hosts {
		vms, err := m.maas.Machines(ctx, maas.Filter{VMHost: host.Name})
		switch {
		case err != nil:
			return nil, err
		case len(vms) > 0:
			return nil, model.Hinted(api.CodeWrongState, "delete its VMs in MAAS, and release it again",
				"%s is the VM host of %s, and a release would destroy its VMs (%d)", record.Hostname, vms[0].Hostname, len(vms))
		case !deployedAsHost:
			return nil, model.Hinted(api.CodeWrongState, hint, "someone has added %s to MAAS as the VM host %s", record.Hostname, host.Name)
		case host.MayBeClustered:
			return nil, model.Hinted(api.CodeWrongState, hint, "%s is a VM host, and may be part of an LXD cluster that would go with it", record.Hostname)
		}
	}
	return hosts, nil
}

// releaseRefused deletes the VM hosts for which MAAS has refused a release. The record is from before that call.
func (m *Manager) releaseRefused(ctx context.Context, t *engine.Task, record *model.MachineRecord, refusal error) engine.Result {
	hosts, err := m.emptyVMHosts(ctx, record)
	if err != nil || len(hosts) == 0 {
		return Outcome(cmp.Or(err, refusal))
	}
	for _, host := range hosts {
		if err := m.maas.DeleteVMHost(ctx, host); err != nil {
			return Outcome(err)
		}
		t.Note("the VM host %s had no VMs, and is deleted from MAAS", host.Name)
	}
	return engine.Wait("MAAS can now release it").Until(time.Now())
}
