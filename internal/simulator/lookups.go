package simulator

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func siteRoutes() routeTable {
	zones := shelf[namedJSON]{func(c *call) *catalog { return &c.zones }, showZone}
	pools := shelf[namedJSON]{func(c *call) *catalog { return &c.pools }, showPool}
	domains := shelf[domainJSON]{func(c *call) *catalog { return &c.domains }, showDomain}
	get := func(h handler) map[string]route { return map[string]route{"GET": {anyUser, h}} }
	return routeTable{
		"version/":           {"GET": {anyone, (*call).version}},
		"users/":             {"GET whoami": {anyUser, func(c *call) (any, error) { return showUser(c.user), nil }}},
		"maas/":              {"GET get_config": {anyUser, (*call).getConfig}, "POST set_config": {adminMethod, (*call).setConfig}},
		"zones/":             {"GET": {anyUser, zones.list}, "POST": {adminMethod, zones.create}},
		"resourcepools/":     {"GET": {anyUser, pools.list}, "POST": {admin, pools.create}},
		"domains/":           {"GET": {anyUser, domains.list}, "POST": {adminMethod, domains.create}},
		"zones/*/":           get(zones.read),
		"resourcepool/*/":    get(pools.read),
		"domains/*/":         get(domains.read),
		"fabrics/":           get(func(c *call) (any, error) { return each(byID(c.fabrics), showFabric), nil }),
		"fabrics/*/":         get(inFabric(func(_ *call, f fabricJSON) (any, error) { return f, nil })),
		"fabrics/*/vlans/":   get(inFabric(func(_ *call, f fabricJSON) (any, error) { return f.VLANs, nil })),
		"fabrics/*/vlans/*/": get(inFabric((*call).vlanByVID)),
		"vlans/*/":           get((*call).vlanByID),
		"spaces/":            get((*call).listSpaces),
		"boot-resources/":    get((*call).listBootResources),
		"subnets/":           get(func(c *call) (any, error) { return each(c.subnets, showSubnet), nil }),
		"subnets/*/": {
			"GET":                      {anyUser, ofSubnet(func(s *subnet) any { return showSubnet(s) })},
			"GET ip_addresses":         {anyUser, func(c *call) (any, error) { return ofSubnet(c.addressesOn)(c) }},
			"GET reserved_ip_ranges":   {anyUser, ofSubnet(func(s *subnet) any { return s.spans(true) })},
			"GET unreserved_ip_ranges": {anyUser, ofSubnet(func(s *subnet) any { return s.spans(false) })},
		},
		"ipranges/": {
			"GET":  {anyUser, func(c *call) (any, error) { return each(c.ranges, showRange), nil }},
			"POST": {anyUser, (*call).createRange},
		},
		"scripts/": get((*call).listScripts),
		"tags/":    {"GET": {anyUser, (*call).listTags}, "POST": {admin, (*call).createTag}},
		"tags/*/": {
			"GET":               {anyUser, onTag(func(_ *call, t *tagJSON) (any, error) { return *t, nil })},
			"PUT":               {admin, onTag((*call).updateTag)},
			"DELETE":            {admin, onTag((*call).deleteTag)},
			"GET machines":      {anyUser, onTag((*call).taggedMachines)},
			"POST update_nodes": {anyUser, onTag((*call).updateTagged)},
		},
	}
}

func byID[T any](items map[int]T) []T {
	return each(slices.Sorted(maps.Keys(items)), func(id int) T { return items[id] })
}

// shelf serves a catalog.
type shelf[T any] struct {
	catalog func(*call) *catalog
	show    func(*named) T
}

var catalogName = regexp.MustCompile(`^\w[\w .-]*$`)

func (s shelf[T]) list(c *call) (any, error) { return each(s.catalog(c).items, s.show), nil }

func (s shelf[T]) read(c *call) (any, error) {
	if item := s.catalog(c).byRef(c.args[0]); item != nil {
		return s.show(item), nil
	}
	return nil, notFound(s.catalog(c).model)
}

func (s shelf[T]) create(c *call) (any, error) {
	name, catalog := c.get("name"), s.catalog(c)
	if err := checkName(name, catalogName, catalog.title, catalog.byName(name) != nil); err != nil {
		return nil, err
	}
	item := catalog.ensure(name)
	item.description = c.get("description")
	return s.show(item), nil
}

func checkName(name string, pattern *regexp.Regexp, title string, taken bool) error {
	switch {
	case name == "":
		return invalid("name", required)
	case !pattern.MatchString(name):
		return invalid("name", "Enter a valid value.")
	case taken:
		return invalid("name", "%s with this Name already exists.", title)
	}
	return nil
}

func inFabric(h func(*call, fabricJSON) (any, error)) handler {
	return func(c *call) (any, error) {
		if f := c.findFabric(c.args[0]); f != nil {
			return h(c, showFabric(f))
		}
		return nil, notFound("Fabric")
	}
}

func (c *call) vlanByVID(f fabricJSON) (any, error) {
	for _, v := range f.VLANs {
		if strconv.Itoa(v.VID) == c.args[1] {
			return v, nil
		}
	}
	return nil, notFound("VLAN")
}

func (c *call) vlanByID() (any, error) {
	if v := c.findVLAN(c.args[0]); v != nil {
		return showVLAN(v), nil
	}
	return nil, notFound("VLAN")
}

func ofSubnet(show func(*subnet) any) handler {
	return func(c *call) (any, error) {
		if s := c.findSubnet(c.args[0]); s != nil {
			return show(s), nil
		}
		return nil, notFound("Subnet")
	}
}

func (c *call) listSpaces() (any, error) {
	undefined := namedJSON{-1, "undefined", "Whatever is in no space.", uri("spaces/undefined/")}
	return []spaceJSON{{undefined, each(byID(c.vlans), showVLAN), each(c.subnets, showSubnet)}}, nil
}

func (c *call) version() (any, error) {
	release := "3.4.10"
	if c.v37 {
		release = "3.7.3"
	}
	return versionJSON{
		Version: release,
		Capabilities: strings.Fields("networks-management static-ipaddresses ipv6-deployment-ubuntu devices-management " +
			"storage-deployment-ubuntu network-deployment-ubuntu bridging-interface-ubuntu bridging-automatic-ubuntu " +
			"authenticate-api"),
	}, nil
}

func (c *call) getConfig() (any, error) {
	switch name := c.get("name"); name {
	case "default_distro_series", "commissioning_distro_series":
		return defaultSeries, nil
	case "default_osystem", "commissioning_osystem":
		return "ubuntu", nil
	case "default_storage_layout":
		return "flat", nil
	case "maas_name":
		return "simulator", nil
	case "":
		return nil, refuse(http.StatusBadRequest, "No provided name!")
	case "node_timeout":
		return int(silenceLimit.Minutes()), nil
	default:
		if setting := c.erasing.named(name); setting != nil {
			return *setting, nil
		}
		return nil, invalid(name, "%s is not a valid config setting (valid settings are: node_timeout, ...).", name)
	}
}
