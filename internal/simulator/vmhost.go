package simulator

import (
	"net/http"
	"strings"
)

// vmHost is the entry that MAAS makes for a machine once it has deployed it as a VM host.
type vmHost struct {
	id         int
	name, kind string
	host       *machine
}

// vmHostJSON is the part of a VM host that says what and where it is.
type vmHostJSON struct {
	ID   int    `json:"id"`
	Name string `json:"name"`
	Type string `json:"type"`
	Host struct {
		SystemID string `json:"system_id"`
	} `json:"host"`
}

func vmHostRoutes() routeTable {
	return routeTable{
		"vm-hosts/":    {"GET": {anyUser, (*call).listVMHosts}},
		"vm-hosts/*/":  {"DELETE": {adminMethod, (*call).deleteVMHost}},
		"vm-clusters/": {"GET": {anyUser, func(*call) (any, error) { return []struct{}{}, nil }}},
	}
}

func (m *MAAS) registerVMHost(mc *machine) {
	kind := "lxd"
	if kvm, _ := parseBool(last(mc.deployment.options["install_kvm"])); kvm {
		kind = "virsh"
	}
	m.vmHosts = append(m.vmHosts, &vmHost{m.nextID("pod") + 1, mc.hostname, kind, mc}) // 1 hosts the VMs that name no host
}

func (c *call) listVMHosts() (any, error) {
	return each(c.vmHosts, func(h *vmHost) vmHostJSON {
		out := vmHostJSON{ID: h.id, Name: h.name, Type: h.kind}
		out.Host.SystemID = h.host.systemID
		return out
	}), nil
}

func (c *call) deleteVMHost() (any, error) {
	h := find(c.vmHosts, func(h *vmHost) bool { return refersTo(c.args[0], h.id, "") })
	if h == nil {
		return nil, notFound("Pod")
	}
	c.removeVMHost(h)
	return nil, nil
}

// removeVMHost takes the records of its VMs with it, whoever owns them.
func (m *MAAS) removeVMHost(h *vmHost) {
	for _, vm := range filter(m.machines, func(mc *machine) bool { return mc.vmHost == h }) {
		m.removeMachine(vm)
	}
	m.vmHosts = without(m.vmHosts, h)
}

// clearVMHosts refuses the release of a VM host, unless it is forced.
func (c *call) clearVMHosts(mc *machine) error {
	hosted := filter(c.vmHosts, func(h *vmHost) bool { return h.host == mc })
	if len(hosted) > 0 && !c.flag("force") {
		names := each(hosted, func(h *vmHost) string { return h.name })
		return refuse(http.StatusBadRequest, "The following VM hosts must be removed first: %s", strings.Join(names, ", "))
	}
	for _, h := range hosted {
		c.removeVMHost(h)
	}
	return nil
}

func (mc *machine) vmHostName() string {
	if mc.vmHost == nil {
		return ""
	}
	return mc.vmHost.name
}
