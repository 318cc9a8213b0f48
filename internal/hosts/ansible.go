package hosts

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// Inventory is what Ansible expects of an inventory script.
type Inventory struct {
	// Groups lists the hosts of each group.
	Groups map[string][]string
	Hosts  map[string]Variables
}

// Variables are one host's. All are always there, so that a playbook needs no defaults.
type Variables struct {
	Address          text            `json:"ansible_host"`
	SystemID         text            `json:"maas_system_id"`
	Hostname         text            `json:"maas_hostname"`
	FQDN             text            `json:"maas_fqdn"`
	Status           text            `json:"maas_status"`
	PowerState       text            `json:"maas_power_state"`
	PowerAddress     text            `json:"maas_power_address"`
	Owner            text            `json:"maas_owner"`
	Description      text            `json:"maas_description"`
	DistroSeries     text            `json:"maas_distro_series"`
	Zone             text            `json:"maas_zone"`
	Pool             text            `json:"maas_pool"`
	Tags             []text          `json:"maas_tags"`
	Labels           map[string]text `json:"maas_labels"`
	Annotations      map[string]text `json:"maas_annotations"`
	IPAddresses      []text          `json:"maas_ip_addresses"`
	PXEMAC           text            `json:"maas_pxe_mac"`
	Serial           text            `json:"maas_serial"`
	Vendor           text            `json:"maas_vendor"`
	Product          text            `json:"maas_product"`
	Architecture     text            `json:"maas_architecture"`
	CPUCount         int             `json:"maas_cpu_count"`
	Memory           int64           `json:"maas_memory"`
	Allocation       text            `json:"maas_allocation"`
	AllocationLabels map[string]text `json:"maas_allocation_labels"`
	Member           text            `json:"maas_member"`
	Caller           text            `json:"maas_caller"`
}

// Ansible lists the machines that fit the filters, in groups by allocation, tag, zone, pool and status.
func Ansible(ctx context.Context, source Source, filters api.Query) (Inventory, error) {
	hosts, err := list(ctx, source, filters)
	if err != nil {
		return Inventory{}, err
	}
	// Two records can have one hostname while it passes from one machine to another.
	uses := map[string]int{}
	for _, h := range hosts {
		uses[h.Hostname]++
		uses[h.SystemID]++
	}
	inventory := Inventory{Groups: map[string][]string{}, Hosts: map[string]Variables{}}
	for _, h := range hosts {
		name := h.Hostname
		if uses[name] > 1 || !hostname.MatchString(name) || slices.Contains(ansiblesOwn, name) {
			name = h.SystemID
		}
		inventory.Hosts[name] = h.variables()
		for prefix, values := range map[string][]string{
			"allocation_": {h.Allocation}, "tag_": h.Tags, "zone_": {h.Zone}, "pool_": {h.Pool}, "status_": {strings.ReplaceAll(h.Status, "_", "-")},
		} {
			for _, value := range values {
				if group := prefix + identifier(value); value != "" {
					inventory.Groups[group] = append(inventory.Groups[group], name)
				}
			}
		}
	}
	return inventory, nil
}

var (
	// hostname has no underscore, so it is no group's name.
	hostname = regexp.MustCompile(`^[A-Za-z0-9-]+$`)
	// A host with one of these names would give its variables to a whole group, or get the tasks meant for the control node.
	ansiblesOwn = []string{"all", "ungrouped", "localhost"}
)

func (h host) variables() Variables {
	return Variables{
		Address: text(h.address()), SystemID: text(h.SystemID), Hostname: text(h.Hostname), FQDN: text(h.FQDN), Status: text(h.Status),
		PowerState: text(h.PowerState), PowerAddress: text(h.PowerAddress), Owner: text(h.Owner), Description: text(h.Description),
		DistroSeries: text(h.DistroSeries), Zone: text(h.Zone), Pool: text(h.Pool), Tags: textList(h.Tags),
		Labels: textMap(h.Labels), Annotations: textMap(h.Annotations), IPAddresses: textList(h.IPAddresses), PXEMAC: text(h.PXEMAC),
		Serial: text(h.Serial), Vendor: text(h.Vendor), Product: text(h.Product), Architecture: text(h.Architecture),
		CPUCount: h.CPUCount, Memory: h.Memory,
		Allocation: text(h.Allocation), AllocationLabels: textMap(h.allocationLabels), Member: text(h.member), Caller: text(h.caller),
	}
}

// MarshalJSON puts the groups beside _meta, which spares Ansible a call for each host.
func (i Inventory) MarshalJSON() ([]byte, error) {
	type entry struct {
		Hosts    []string             `json:"hosts,omitzero"`
		HostVars map[string]Variables `json:"hostvars,omitzero"`
	}
	entries := map[string]entry{"_meta": {HostVars: i.Hosts}}
	for group, hosts := range i.Groups {
		entries[group] = entry{Hosts: hosts}
	}
	return json.Marshal(entries)
}

// text is a string that Ansible will not evaluate. Every release trusts a script's strings as templates, unless they are marked.
type text string

// MarshalJSON marks only what needs it, which leaves the rest easy for other programs to read.
func (t text) MarshalJSON() ([]byte, error) {
	if mayBeTemplate(string(t)) {
		return json.Marshal(map[string]string{"__ansible_unsafe": string(t)})
	}
	return json.Marshal(string(t))
}

// mayBeTemplate counts a lone brace, which a playbook may join to another, and the header that chooses other delimiters.
func mayBeTemplate(s string) bool { return strings.Contains(s, "{") || strings.Contains(s, "#jinja2") }

func textList(values []string) []text {
	texts := make([]text, len(values))
	for i, value := range values {
		texts[i] = text(value)
	}
	return texts
}

// textMap leaves out the keys that Ansible would act on, since a key cannot be marked.
func textMap(values map[string]string) map[string]text {
	texts := map[string]text{}
	for key, value := range values {
		if !mayBeTemplate(key) && !strings.HasPrefix(key, "__ansible") {
			texts[key] = text(value)
		}
	}
	return texts
}
