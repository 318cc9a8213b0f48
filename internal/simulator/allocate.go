package simulator

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const maxAgentName = 255

var allocateOptions = []string{"agent_name", "comment", "dry_run", "verbose", "bridge_all", "bridge_type", "bridge_stp", "bridge_fd"}

type constraintsJSON struct {
	Storage    map[string][]int `json:"storage,omitempty"`
	Interfaces map[string][]int `json:"interfaces,omitempty"`
	// The verbose forms cover every machine that matched, by its database id.
	VerboseStorage    map[int]map[int]string   `json:"verbose_storage,omitzero"`
	VerboseInterfaces map[string]map[int][]int `json:"verbose_interfaces,omitzero"`
}

func (c *call) allocate() (any, error) {
	matches, err := c.parseFilters(allocateFilters, allocateOptions...)
	if err = cmp.Or(err, c.checkFlags("dry_run", "verbose")); err != nil {
		return nil, err
	}
	if n := len([]rune(c.get("agent_name"))); n > maxAgentName {
		return nil, invalid("agent_name", "Ensure this value has at most %d characters (it has %d).", maxAgentName, n)
	}
	found := filter(c.candidates(), func(mc *machine) bool { return mc.status == statusReady && matches(mc) })
	switch id := c.get("system_id"); {
	case len(found) > 0:
	case id != "":
		return nil, conflict("No machine with system ID %s available.", id)
	case c.composes:
		found = append(found, c.addReady(c.vmSpec(Server{})))
		found[0].server.virtual = true
	default:
		return nil, c.noMatch()
	}
	cost := func(mc *machine) int { return mc.cpus*1024 + mc.memory }
	c.mc = slices.MinFunc(found, func(a, b *machine) int { return cost(a) - cost(b) })
	constraints := c.showConstraints(found)
	if !c.flag("dry_run") {
		c.acquire(c.mc)
	}
	answer := c.show(c.mc)
	answer.Constraints = constraints
	return answer, nil
}

func (c *call) noMatch() error {
	var given, resolved []string
	for _, key := range sortedKeys(c.form) {
		given = append(given, fmt.Sprintf("('%s', ['%s'])", key, strings.Join(c.form[key], "', '")))
		if !slices.Contains(allocateOptions, key) {
			resolved = append(resolved, key+"="+c.get(key))
		}
	}
	if len(resolved) == 0 {
		return conflict("No machine available.")
	}
	return conflict("No available machine matches constraints: [%s] (resolved to %s)",
		strings.Join(given, ", "), strconv.Quote(strings.Join(resolved, " ")))
}

func (c *call) showConstraints(found []*machine) *constraintsJSON {
	disks, _ := parseStorageConstraint(c.get("storage"))
	nics, _ := parseInterfacesConstraint(c.get("interfaces"))
	out := &constraintsJSON{Storage: c.mc.matchStorage(disks), Interfaces: c.mc.matchInterfaces(nics)}
	if !c.flag("verbose") {
		return out
	}
	out.VerboseStorage, out.VerboseInterfaces = map[int]map[int]string{}, map[string]map[int][]int{}
	for label := range nics {
		out.VerboseInterfaces[label] = map[int][]int{}
	}
	for _, mc := range found {
		for label, ids := range mc.matchInterfaces(nics) {
			out.VerboseInterfaces[label][mc.rowID] = ids
		}
		if disks != nil {
			out.VerboseStorage[mc.rowID] = map[int]string{}
		}
		for label, ids := range mc.matchStorage(disks) {
			out.VerboseStorage[mc.rowID][ids[0]] = label
		}
	}
	return out
}

func (c *call) acquire(mc *machine) {
	c.logRequest(mc, "User acquiring node")
	mc.owner, mc.agentName = c.user, c.get("agent_name")
	mc.keepFilesystems()
	c.setStatus(mc, statusAllocated)
}
