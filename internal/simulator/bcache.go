package simulator

import "slices"

var cacheModes = []string{"writeback", "writethrough", "writearound"}

// freeDevice resolves the fields ROLE_device and ROLE_partition, of which one is needed.
func (c *call) freeDevice(role string, problems fieldErrors) []*device {
	found := c.freeDevices(role+"_device", role+"_partition", nil, problems)
	if len(found) != 1 {
		problems.add(wholeForm, "Either %s_device or %s_partition must be specified.", role, role)
	}
	return found
}

func (c *call) addOnMembers(g *group) groupJSON {
	g.members = c.partitionWhole(g.members, func(d *device) bool { return d == c.mc.bootDevice() })
	return c.mc.showGroup(c.addGroup(c.mc, g))
}

func (c *call) createCacheSet() (any, error) {
	if err := c.needReady("create cache set because the node"); err != nil {
		return nil, err
	}
	problems := fieldErrors{}
	members := c.freeDevice("cache", problems)
	if len(problems) > 0 {
		return nil, problems
	}
	return c.addOnMembers(&group{kind: cacheSets, members: members}), nil
}

// parseCache reads cache_set and cache_mode over those that g has.
func (c *call) parseCache(g *group, problems fieldErrors) {
	if c.has("cache_set") {
		g.cacheSet = find(c.mc.groupsOf(cacheSets), func(set *group) bool { return refersTo(c.get("cache_set"), set.id, set.name) })
	}
	if g.cacheSet == nil {
		problems.badChoice("cache_set", c.get("cache_set"))
	}
	if c.has("cache_mode") {
		g.cacheMode = c.get("cache_mode")
	}
	if g.cacheMode == "" {
		problems.add("cache_mode", required)
	} else if !slices.Contains(cacheModes, g.cacheMode) {
		problems.badChoice("cache_mode", g.cacheMode)
	}
}

func (c *call) createBcache() (any, error) {
	if err := c.needReady("create Bcache because the machine"); err != nil {
		return nil, err
	}
	problems := fieldErrors{}
	g := &group{kind: bcaches, name: c.get("name"), members: c.freeDevice("backing", problems)}
	switch c.parseCache(g, problems); {
	case len(problems) > 0:
		return nil, problems
	case g.name == "":
		return nil, invalid("name", "This field cannot be blank.")
	case findDevice(c.mc.devices, g.name) != nil:
		return nil, invalid(wholeForm, nameInUse)
	}
	made := c.addOnMembers(g)
	return groupJSON{ID: made.ID, UUID: made.UUID, Name: made.Name, CacheMode: made.CacheMode, CacheSet: made.CacheSet, VirtualDevice: made.VirtualDevice}, nil
}

func (c *call) updateBcache(g *group) (any, error) {
	problems, next := fieldErrors{}, *g
	if c.parseCache(&next, problems); len(problems) > 0 {
		return nil, problems
	}
	*g = next
	return c.mc.showGroup(g), nil
}

// bootsFromBcache says that / is on a bcache, with no /boot to start from.
func (s *storage) bootsFromBcache() bool {
	return !s.isMounted("/boot") && slices.ContainsFunc(s.devices, func(d *device) bool {
		return d.from != nil && d.from.kind == bcaches && d.fs != nil && d.fs.mountPoint == "/"
	})
}
