package maas

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/canonical/gomaasclient/entity"
)

// VMHostAgentName is the agent_name that MAAS gives a machine that it deploys as a VM host.
const VMHostAgentName = "maas-kvm-pod"

// VMHost is MAAS's entry for a hypervisor. MAAS refuses to release the machine under it.
type VMHost struct {
	ID   int
	Name string
	// MayBeClustered says that deleting it may delete the other hosts of a cluster, with their VMs.
	MayBeClustered bool
}

// VMHosts lists the VM hosts that run on a machine.
func (c *Client) VMHosts(ctx context.Context, id string) ([]VMHost, error) {
	var all []entity.VMHost // The library asks at pods/, which MAAS has deprecated, and knows no clusters.
	if err := c.call(ctx, http.MethodGet, "vm-hosts/", "", nil, &all); err != nil {
		return nil, err
	}
	var hosts []VMHost
	for _, host := range all {
		if host.Host.SystemID != id {
			continue
		}
		// MAAS does not say which hosts a cluster has, but those that it deploys use the LXD project maas.
		var clusters []clusterJSON
		if host.Type == "lxd" {
			if err := c.call(ctx, http.MethodGet, "vm-clusters/", "", nil, &clusters); err != nil {
				return nil, err
			}
		}
		hosts = append(hosts, VMHost{host.ID, host.Name, slices.Contains(clusters, clusterJSON{"maas"})})
	}
	return hosts, nil
}

type clusterJSON struct {
	Project string `json:"project"`
}

// DeleteVMHost removes a VM host from MAAS, and with it the record of every VM on it.
func (c *Client) DeleteVMHost(ctx context.Context, host VMHost) error {
	if err := c.call(ctx, http.MethodDelete, fmt.Sprintf("vm-hosts/%d/", host.ID), "", nil, nil); !IsNotFound(err) {
		return err
	}
	return nil
}
