package simulator

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
)

func (c *call) readMachine() (any, error) { return c.show(c.mc), nil }

func (c *call) deleteMachine() (any, error) {
	c.values = c.query
	if err := c.checkFlags("force"); err != nil {
		return nil, err
	}
	c.removeMachine(c.mc)
	return nil, nil
}

func (c *call) listMachines() (any, error) {
	matches, err := c.parseFilters(listFilters)
	if err != nil {
		return nil, err
	}
	return each(filter(c.candidates(), matches), c.show), nil
}

// candidates narrows a list by an index where the filters allow it.
func (c *call) candidates() []*machine {
	for key, index := range map[string]map[string]*machine{
		"id": c.byID, "system_id": c.byID, "hostname": c.byHostname, "mac_address": c.byMAC,
	} {
		if values := without(c.values[key], ""); len(values) > 0 {
			found := without(each(values, func(value string) *machine { return index[value] }), nil)
			slices.SortFunc(found, byAge)
			return slices.Compact(found)
		}
	}
	return c.machines
}

func (c *call) listAllocated() (any, error) {
	return each(filter(c.machines, func(mc *machine) bool {
		return mc.status == statusAllocated && mc.owner == c.user
	}), c.show), nil
}

func (c *call) isRegistered() (any, error) {
	mac, _ := parseMAC(c.get("mac_address"))
	mc := c.byMAC[mac]
	return mc != nil && !mc.status.in(statusNew, statusCommissioning), nil
}

// namedMachines resolves the machines of a bulk operation, all or none.
func (c *call) namedMachines() ([]*machine, error) {
	ids := c.values["machines"]
	if unknown := filter(ids, func(id string) bool { return c.byID[id] == nil }); len(unknown) > 0 {
		return nil, refuse(http.StatusBadRequest, "Unknown machine(s): %s.", strings.Join(unknown, ", "))
	}
	return each(ids, func(id string) *machine { return c.byID[id] }), nil
}

// settings are the fields that creating and updating a machine share, checked but not yet applied.
type settings struct {
	hostname, architecture string
	domain, pool, zone     *named
}

var architectures = []string{"amd64/generic", "arm64/generic"}

func (c *call) parseSettings(mc *machine, problems fieldErrors) settings {
	s := settings{hostname: c.get("hostname"), architecture: withSubarchitecture(c.get("architecture"))}
	if s.architecture != "" {
		problems.oneOf("architecture", s.architecture, architectures...)
	}
	for field, place := range map[string]struct {
		in *catalog
		to **named
	}{"pool": {&c.pools, &s.pool}, "zone": {&c.zones, &s.zone}} {
		if *place.to = place.in.byName(c.get(field)); *place.to == nil && c.get(field) != "" {
			problems.add(field, unknownChoice)
		}
	}
	if s.domain = c.domains.byRef(c.get("domain")); s.domain == nil && c.get("domain") != "" {
		problems.add("domain", "Unable to find domain %s", c.get("domain"))
	}
	if host, domain, dotted := strings.Cut(s.hostname, "."); dotted {
		if s.hostname, s.domain = host, c.domains.byName(domain); s.domain == nil {
			problems.add("hostname", "Nonexistant domain.") // MAAS's own spelling
		}
	}
	checkLabel(s.hostname, problems)
	if other := c.byHostname[s.hostname]; other != nil && other != mc {
		problems.add("hostname", "Node with this Hostname already exists.")
	}
	return s
}

var labelPattern = regexp.MustCompile(`^[a-zA-Z0-9-]*$`)

func checkLabel(label string, problems fieldErrors) {
	switch {
	case len(label) > 63:
		problems.add("hostname", "Label is too long: '%s'.  Maximum allowed is 63 characters.", label)
	case strings.Contains(label, "_"):
		problems.add("hostname", "Host label cannot contain underscore: '%s'.", label)
	case strings.HasPrefix(label, "-") || strings.HasSuffix(label, "-"):
		problems.add("hostname", "Label cannot start or end with hyphen: '%s'.", label)
	case !labelPattern.MatchString(label):
		problems.add("hostname", "Label contains disallowed characters: '%s'.", label)
	}
}

func (c *call) applySettings(mc *machine, s settings) {
	for field, value := range map[**named]*named{&mc.domain: s.domain, &mc.pool: s.pool, &mc.zone: s.zone} {
		if value != nil {
			*field = value
		}
	}
	if s.architecture != "" {
		mc.architecture = s.architecture
	}
	if c.has("description") {
		mc.description = strings.TrimSpace(c.get("description"))
	}
	if c.has("min_hwe_kernel") {
		mc.minKernel = c.get("min_hwe_kernel")
	}
}

func (c *call) updateMachine() (any, error) {
	problems := fieldErrors{}
	s := c.parseSettings(c.mc, problems)
	power, err := c.parsePower(c.mc, problems)
	if err != nil {
		return nil, err
	}
	if len(problems) > 0 {
		return nil, problems
	}
	if c.clashes(c.mc, power) {
		return c.databaseConflict()
	}
	if c.has("hostname") {
		c.rename(c.mc, s.hostname)
	}
	c.applySettings(c.mc, s)
	c.setPower(c.mc, power)
	return c.show(c.mc), nil
}

var annotationKey = regexp.MustCompile(`^[\w.-]+$`)

func (c *call) annotate() (any, error) {
	if c.mc.owner != c.user {
		return nil, conflict("Cannot set workload annotation: it hasn't been acquired.")
	}
	keys := without(sortedKeys(c.form), "op")
	if slices.ContainsFunc(keys, func(key string) bool { return !annotationKey.MatchString(key) }) {
		return nil, refuse(http.StatusInternalServerError, "Invalid character in key name")
	}
	if c.mc.annotations == nil {
		c.mc.annotations = map[string]string{}
	}
	for _, key := range keys {
		if c.mc.annotations[key] = c.get(key); c.get(key) == "" {
			delete(c.mc.annotations, key)
		}
	}
	return c.show(c.mc), nil
}

func (c *call) lockMachine() (any, error) {
	switch {
	case c.mc.locked:
		return nil, conflict("Machine is already locked")
	case !c.mc.status.in(statusDeployed, statusDeploying):
		return nil, conflict("Can't lock, node is not deployed or deploying")
	}
	c.logRequest(c.mc, "User locking node")
	c.mc.locked = true
	return c.show(c.mc), nil
}

func (c *call) unlockMachine() (any, error) {
	if !c.mc.locked {
		return nil, conflict("Machine is not locked")
	}
	c.logRequest(c.mc, "User unlocking node")
	c.mc.locked = false
	return c.show(c.mc), nil
}

func restore(what string, network, disks bool) handler {
	return func(c *call) (any, error) {
		if !c.mc.status.in(statusReady, statusFailedTesting) {
			return nil, conflict("Machine must be in a ready or failed testing state to restore %s", what)
		}
		if network && c.mc.scanned {
			c.scanNetwork(c.mc)
		}
		if disks && c.mc.scanned {
			c.scanStorage(c.mc)
		}
		return c.show(c.mc), nil
	}
}
