package hosts

import (
	"cmp"
	"context"
	"net"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const labelPrefix = "__meta_maas_"

// TargetGroup is one machine, as Prometheus's HTTP service discovery takes it.
type TargetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// Prometheus lists the machines that fit the filters. Without a status it lists the Deployed ones, since any other would be a target that is down.
func Prometheus(ctx context.Context, source Source, filters api.Query, port uint16) ([]TargetGroup, error) {
	filters.Status = cmp.Or(filters.Status, string(model.StatusDeployed))
	hosts, err := list(ctx, source, filters)
	if err != nil {
		return nil, err
	}
	groups := make([]TargetGroup, len(hosts))
	for i, h := range hosts {
		groups[i] = TargetGroup{[]string{net.JoinHostPort(h.address(), strconv.Itoa(int(port)))}, h.metaLabels()}
	}
	return groups, nil
}

func (h host) metaLabels() map[string]string {
	labels := map[string]string{}
	add := func(prefix string, values map[string]string) {
		for name, value := range values {
			if value != "" {
				labels[labelPrefix+prefix+identifier(name)] = value
			}
		}
	}
	add("", map[string]string{
		"system-id": h.SystemID, "hostname": h.Hostname, "fqdn": h.FQDN, "status": h.Status, "power-state": h.PowerState,
		"power-address": h.PowerAddress, "owner": h.Owner, "distro-series": h.DistroSeries, "architecture": h.Architecture,
		"zone": h.Zone, "pool": h.Pool, "tags": enclosed(h.Tags), "ip-addresses": enclosed(h.IPAddresses),
		"allocation": h.Allocation, "member": h.member, "caller": h.caller,
	})
	add("label_", h.Labels)
	add("annotation_", h.Annotations)
	add("allocation_label_", h.allocationLabels)
	return labels
}

// enclosed has a comma on both sides of each item, as Prometheus's own discoveries do, so that .*,ssd,.* finds one anywhere.
func enclosed(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return "," + strings.Join(items, ",") + ","
}
