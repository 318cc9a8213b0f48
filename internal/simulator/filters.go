package simulator

import (
	"slices"
	"strconv"
	"strings"
)

type predicate func(*machine) bool

// The filters that lists and allocation share, and those of each alone.
var (
	commonFilters = strings.Fields("system_id arch not_arch tags not_tags zone not_in_zone pool not_in_pool owner not_owner " +
		"fabrics not_fabrics subnets not_subnets vlans not_vlans power_state not_power_state cpu_count mem link_speed " +
		"storage interfaces pod")
	listFilters = append(strings.Fields("id not_id hostname not_hostname mac_address domain not_domain agent_name "+
		"not_agent_name status not_status"), commonFilters...)
	allocateFilters = append([]string{"name"}, commonFilters...)
)

// parseFilters makes one test of all the request's filters. Other parameters are errors, but for the ignored ones.
func (c *call) parseFilters(allowed []string, ignored ...string) (predicate, error) {
	problems := fieldErrors{}
	tests := []predicate{c.sees}
	for key, values := range c.values {
		switch {
		case key == "op" || slices.Contains(ignored, key):
			continue
		case !slices.Contains(allowed, key):
			problems.add(key, "No such constraint.")
			continue
		case last(values) == "" && key != "id" && key != "agent_name":
			continue
		}
		name, negated := strings.CutPrefix(strings.Replace(key, "not_in_", "not_", 1), "not_")
		test, problem := c.parseFilter(name, values, negated)
		if problem != "" {
			problems.add(key, "%s", problem)
		}
		tests = append(tests, func(mc *machine) bool { return test(mc) != negated })
	}
	return func(mc *machine) bool {
		return !slices.ContainsFunc(tests, func(test predicate) bool { return !test(mc) })
	}, problems.orNil()
}

var textFields = map[string]func(*machine) string{
	"id":          func(mc *machine) string { return mc.systemID },
	"system_id":   func(mc *machine) string { return mc.systemID },
	"hostname":    func(mc *machine) string { return mc.hostname },
	"domain":      func(mc *machine) string { return mc.domain.name },
	"zone":        func(mc *machine) string { return mc.zone.name },
	"pool":        func(mc *machine) string { return mc.pool.name },
	"owner":       func(mc *machine) string { return mc.owner },
	"agent_name":  func(mc *machine) string { return mc.agentName },
	"status":      func(mc *machine) string { return mc.status.filter() },
	"power_state": func(mc *machine) string { return mc.powerState },
	"pod":         (*machine).vmHostName,
	"arch":        func(mc *machine) string { return mc.architecture },
}

func (c *call) parseFilter(name string, values []string, negated bool) (test predicate, problem string) {
	switch name {
	case "arch":
		values = each(values, withSubarchitecture)
	case "tags":
		values = words(values...)
	}
	for _, value := range values {
		if problem := c.checkFilterValue(name, value, negated); problem != "" {
			return nil, problem
		}
	}
	if field := textFields[name]; field != nil {
		return func(mc *machine) bool { return slices.Contains(values, field(mc)) }, ""
	}
	value := last(values)
	least, _ := strconv.ParseFloat(value, 64)
	switch name {
	case "name":
		return func(mc *machine) bool { return value == mc.hostname || value == mc.fqdn() }, ""
	case "cpu_count":
		return func(mc *machine) bool { return float64(mc.cpus) >= least }, ""
	case "mem":
		return func(mc *machine) bool { return float64(mc.memory) >= least }, ""
	case "storage":
		wanted, problem := parseStorageConstraint(value)
		return func(mc *machine) bool { return mc.matchStorage(wanted) != nil }, problem
	case "interfaces":
		wanted, problem := parseInterfacesConstraint(value)
		return func(mc *machine) bool { return mc.matchInterfaces(wanted) != nil }, problem
	}
	needsAll := !negated && (name == "tags" || name == "subnets")
	return func(mc *machine) bool {
		found := filter(values, func(value string) bool { return mc.has(name, value) })
		return len(found) == len(values) || !needsAll && len(found) > 0
	}, ""
}

func (mc *machine) has(filterName, value string) bool {
	if filterName == "tags" {
		return slices.Contains(mc.tags, value)
	}
	return slices.ContainsFunc(mc.nics, func(n *nic) bool {
		if filterName == "mac_address" {
			return n.mac == value // as typed: another spelling finds nothing
		}
		return nicTests[strings.TrimSuffix(filterName, "s")](n, value)
	})
}

func withSubarchitecture(arch string) string {
	if arch == "" || strings.Contains(arch, "/") {
		return arch
	}
	return arch + "/generic"
}

func (c *call) checkFilterValue(name, value string, negated bool) string {
	_, notNumber := strconv.ParseFloat(value, 64)
	switch {
	case name == "zone" && c.zones.byName(value) == nil, name == "pool" && c.pools.byName(value) == nil:
		return "No such " + name + "(s): " + value + "."
	case name == "tags" && !negated && c.findTag(value) == nil:
		return "No such tag(s): '" + value + "'."
	case name == "owner" && !isUser(value):
		return "No such owner: '" + value + "'."
	case name == "arch" && !slices.Contains(architectures, value):
		return "Architecture not recognised."
	case name == "cpu_count" && notNumber != nil:
		return "Invalid CPU count: number required."
	case name == "mem" && notNumber != nil:
		return "Invalid memory: number of MiB required."
	case name == "mac_address":
		if _, ok := parseMAC(value); !ok {
			return "'" + value + "' is not a valid MAC address."
		}
	case name == "status":
		for _, known := range statusNames {
			if known.filter == value {
				return ""
			}
		}
		return "Select a valid choice. " + value + " is not one of the available choices."
	}
	return ""
}
