package simulator

import (
	"cmp"
	"net/http"
	"strings"
)

// access is who may use a route. The levels that concern a machine follow MAAS's node permissions.
type access int

const (
	anyone      access = iota
	anyUser            // on a machine: its owner or an admin, or anybody while it has no owner
	editor             // the same, and the machine is not locked
	admin              // and the machine, if there is one, is not locked
	adminMethod        // refused with an explanation
)

type handler func(*call) (any, error)

type route struct {
	access access
	handle handler
}

// routeTable maps a path pattern, then "METHOD" or "METHOD op", to a route. Every second segment is a "*".
type routeTable map[string]map[string]route

func newRouteTable() routeTable {
	t := routeTable{}
	for _, part := range []routeTable{machineRoutes(), siteRoutes(), interfaceRoutes(), storageRoutes(), vmHostRoutes()} {
		for pattern, routes := range part {
			t[pattern] = routes
		}
	}
	return t
}

func machineRoutes() routeTable {
	return routeTable{
		"events/":            {"GET query": {anyUser, (*call).queryEvents}},
		"nodes/*/results/":   {"GET": {anyUser, (*call).listResults}},
		"nodes/*/results/*/": {"GET": {anyUser, (*call).readTests}, "PUT": {admin, (*call).suppressTests}},
		"machines/": {
			"GET":                  {anyUser, (*call).listMachines},
			"GET list_allocated":   {anyUser, (*call).listAllocated},
			"GET is_registered":    {anyone, (*call).isRegistered},
			"GET power_parameters": {adminMethod, (*call).listPowerParameters},
			"POST":                 {anyone, (*call).createMachine},
			"POST accept":          {admin, (*call).accept},
			"POST allocate":        {anyUser, (*call).allocate},
			"POST release":         {anyUser, (*call).releaseMany},
		},
		"machines/*/": {
			"GET":                                   {anyUser, (*call).readMachine},
			"PUT":                                   {admin, (*call).updateMachine},
			"DELETE":                                {admin, (*call).deleteMachine},
			"GET power_parameters":                  {anyUser, (*call).readPowerParameters},
			"GET query_power_state":                 {anyUser, (*call).queryPowerState},
			"POST power_on":                         {editor, (*call).powerOn},
			"POST power_off":                        {editor, (*call).powerOff},
			"POST commission":                       {admin, (*call).commission},
			"POST test":                             {admin, (*call).test},
			"POST override_failed_testing":          {admin, (*call).overrideFailedTesting},
			"POST abort":                            {editor, (*call).abort},
			"POST deploy":                           {editor, (*call).deploy},
			"POST release":                          {editor, (*call).release},
			"POST rescue_mode":                      {admin, (*call).rescueMode},
			"POST exit_rescue_mode":                 {admin, (*call).exitRescueMode},
			"POST lock":                             {anyUser, (*call).lockMachine},
			"POST unlock":                           {anyUser, (*call).unlockMachine},
			"POST mark_broken":                      {editor, (*call).markBroken},
			"POST mark_fixed":                       {admin, (*call).markFixed},
			"POST set_workload_annotations":         {editor, (*call).annotate},
			"POST set_owner_data":                   {editor, (*call).annotate},
			"POST clear_default_gateways":           {admin, (*call).clearDefaultGateways},
			"POST set_storage_layout":               {admin, (*call).setStorageLayout},
			"POST mount_special":                    {editor, (*call).mountSpecial},
			"POST restore_networking_configuration": {admin, restore("networking configuration", true, false)},
			"POST restore_storage_configuration":    {admin, restore("storage configuration.", false, true)},
			"POST restore_default_configuration":    {admin, restore("default configuration.", true, true)},
		},
	}
}

// pattern splits the path into its fixed and variable parts.
func (c *call) pattern() string {
	path, ok := strings.CutPrefix(c.path, apiRoot)
	if !ok {
		return ""
	}
	if subnet, ok := strings.CutPrefix(path, "subnets/"); ok && strings.HasSuffix(subnet, "/") {
		c.args = []string{strings.TrimSuffix(subnet, "/")} // a CIDR has a slash of its own
		return "subnets/*/"
	}
	segments := strings.Split(path, "/")
	for i := 1; i < len(segments); i += 2 {
		if segments[i] != "" {
			c.args = append(c.args, segments[i])
			segments[i] = "*"
		}
	}
	return strings.Join(segments, "/")
}

func (c *call) dispatch() (any, error) {
	pattern := c.pattern()
	routes, ok := c.routes[pattern]
	if !ok {
		return nil, refuse(http.StatusNotFound, "Unknown API endpoint: %s.", c.path)
	}
	r, ok := routes[strings.TrimSpace(c.method+" "+c.op)]
	anonymous := c.user == "" && (!ok || r.access != anyone)
	switch {
	case anonymous && pattern != "machines/":
		return nil, refuse(http.StatusUnauthorized, "Forbidden")
	case !ok && c.method != http.MethodGet && c.method != http.MethodPost:
		return nil, &refusal{status: http.StatusMethodNotAllowed}
	case !ok || anonymous:
		return nil, refuse(http.StatusBadRequest, "Unrecognised signature: method=%s op=%s", c.method, cmp.Or(c.op, "None"))
	case r.access == adminMethod && !c.isAdmin():
		return nil, refuse(http.StatusForbidden, "This method is reserved for admin users.")
	}
	if strings.HasPrefix(pattern, "machines/*") || strings.HasPrefix(pattern, "nodes/*") {
		if c.mc = c.byID[c.args[0]]; c.mc == nil && (c.op == "power_parameters" || strings.HasPrefix(pattern, "nodes/*/results/")) {
			return nil, notFound("Node")
		} else if c.mc == nil {
			return nil, notFound("Machine")
		}
		if !c.sees(c.mc) || c.mc.locked && r.access >= editor {
			return nil, forbidden()
		}
	}
	if r.access == admin && !c.isAdmin() {
		return nil, forbidden()
	}
	return r.handle(c)
}

func (c *call) sees(mc *machine) bool {
	return c.isAdmin() || mc.owner == "" || mc.owner == c.user || mc.status == statusReady
}
