package promises

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// crowd is everyone but the agent: callers, other users of MAAS, and the hardware.
// It never waits for the agent, so the seed alone decides which intents it sends, and when.
type crowd struct {
	*rig
	random *rand.Rand
	// live are the allocations that it has asked for and not released, and gone the others.
	live, gone []string
	fleet      []string
	servers    int
	// clustered has it keep a declared allocation too, and stocked a stock.
	clustered, stocked bool
}

func newCrowd(r *rig, random *rand.Rand) *crowd {
	c := &crowd{rig: r, random: random}
	for _, m := range r.MAAS.Machines() {
		c.fleet = append(c.fleet, m.SystemID)
	}
	return c
}

func (c *crowd) chance(oneIn int) bool { return c.random.IntN(oneIn) == 0 }

func (c *crowd) oneOf(options ...string) string { return options[c.random.IntN(len(options))] }

func (c *crowd) maybe(oneIn int, text string) string {
	if c.chance(oneIn) {
		return text
	}
	return ""
}

func (c *crowd) act() {
	recent := func() int { return len(c.sent) - 1 - c.random.IntN(min(len(c.sent), 3)) }
	switch roll := c.random.IntN(100); {
	case c.stocked && c.chance(5):
		c.useStock()
		c.Pass(time.Duration(c.random.IntN(120_000)) * time.Millisecond)
	case c.clustered && c.chance(3):
		c.keepCluster()
		c.Pass(time.Duration(c.random.IntN(120_000)) * time.Millisecond)
	case len(c.live) == 0, roll < 25 && c.clustered && len(c.live) < 2, roll < 25 && !c.clustered && len(c.live) < 5:
		c.acquire()
	case roll < 36:
		c.release()
	case roll < 44:
		c.submit(`{kind: deploy, allocation: %s, on_failure: %s, %s}`, c.oneOf(c.live...), c.oneOf("release", "keep", "replace"), userData)
	case roll < 52:
		c.submit(`{kind: power, allocation: %s, state: "%s"}`, c.oneOf(c.live...), c.oneOf("on", "off", "cycle"))
	case roll < 55:
		c.submit(`{kind: renew, allocation: %s, ttl: %s}`, c.oneOf(c.live...), c.oneOf("1m", "1h"))
	case roll < 59:
		c.submit(`{kind: configure, allocation: %s, set: {tags: [%s]}}`, c.oneOf(c.live...), c.oneOf("blue", "green"))
	case roll < 62:
		c.submit(`{kind: deploy, allocation: %s, grow: true, count: 1}`, c.oneOf(c.live...))
	case roll < 68:
		c.submit(`{kind: cancel, intent: %s}`, c.sent[recent()].ID)
	case roll < 70:
		c.Send("", c.sent[c.random.IntN(len(c.sent))])
	case roll < 73:
		c.commission()
	case roll < 76 && len(c.gone) > 0:
		c.submit(`{kind: release, allocation: %s}`, c.oneOf(c.gone...))
	case roll < 84:
		c.wear()
	case roll < 88:
		c.test()
	case roll < 91:
		c.maintain()
	default:
		c.interfere()
	}
}

func (c *crowd) acquire() {
	name := fmt.Sprint("a", len(c.sent)+1)
	c.live = append(c.live, name)
	terms := c.maybe(2, ", wait: 5m") + c.maybe(5, ", ttl: 6m") + c.maybe(3, ", on_release: {quick_erase: true}") + c.maybe(8, ", timeout: 90s") +
		c.oneOf("", ", set: "+labels, ", set: "+labels, ", set: {interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{subnet: data}]}]}")
	size := c.oneOf("count: 1", "count: 1", "count: 2", "count: 3", "members: [{name: a, "+userData+"}, {name: b}]")
	if c.chance(3) {
		c.submit(`{id: %s, kind: allocate, %s%s%s}`, name, size, terms, c.maybe(5, ", mark: false"))
		return
	}
	c.submit(`{id: %s, kind: deploy, %s%s, on_failure: %s, %s}`, name, size, terms, c.oneOf("null", "release", "keep", "replace"), userData)
}

func (c *crowd) release() {
	name := c.oneOf(c.live[:(len(c.live)+1)/2]...)
	c.live, c.gone = model.Without(c.live, name), append(c.gone, name)
	c.submit(`{kind: release, allocation: %s%s}`, name, c.maybe(3, ", quick_erase: true"))
}

func (c *crowd) commission() {
	c.servers++
	server := simulator.Server{PowerType: c.oneOf("ipmi", "redfish"), PowerAddress: fmt.Sprint("192.0.2.", 200+c.servers), PoweredOn: c.chance(3), Dead: c.chance(8)}
	c.check(c.MAAS.Rack(server))
	c.submit(`{kind: commission, timeout: 20m, bmc: {type: %s, address: %s, user: u, password: %s}}`, server.PowerType, server.PowerAddress, secret)
}

// wear breaks one machine, or mends them all.
func (c *crowd) wear() {
	id, what := c.oneOf(c.fleet...), c.oneOf("deploy", "deploy", "hang", "erase", "power")
	if !c.chance(3) {
		c.trace("hardware: %s of %s fails", what, id)
		c.check(c.MAAS.Fault(id, what))
		return
	}
	for _, m := range c.MAAS.Machines() {
		if c.MAAS.ClearFault(m.SystemID); slices.Contains(m.Tags, model.QuarantineTag) {
			c.Outsider(simulator.AdminKey, http.MethodPost, "tags/"+model.QuarantineTag+"/?op=update_nodes", "remove", m.SystemID)
		}
	}
}

// repair is an operator's last round. MAAS 3.7 leaves a machine erasing for ever if it then cannot power it off.
func (c *crowd) repair() {
	for _, id := range c.fleet {
		// The agent releases nothing from rescue mode.
		if c.MAAS.ClearFault(id); model.Status(c.Machine(id).Status).InRescue() {
			c.submit(`{kind: maintain, state: in, force: true, machine: {system_id: %s}}`, id)
		}
	}
	c.Pass(2 * time.Minute)
	for _, m := range c.InStatus("disk_erasing") {
		if time.Since(m.StatusSince) > time.Minute {
			c.Outsider(simulator.AdminKey, http.MethodPost, "machines/"+m.SystemID+"/?op=abort")
		}
	}
}

// interfere acts as another user of MAAS, or as a person who shares the agent's own user.
func (c *crowd) interfere() {
	at := c.random.IntN(len(c.fleet))
	id, key := c.fleet[at], c.oneOf(simulator.UserKey, simulator.AdminKey)
	what := c.oneOf("allocate", "allocate", "deploy", "deploy", "release", "give back", "give back", "delete")
	switch what {
	case "allocate", "deploy":
		if c.meddle(key, http.MethodPost, "machines/?op=allocate", id, url.Values{"system_id": {id}}) && what == "deploy" {
			c.deployAs(key, id)
		}
	case "release":
		c.meddle(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op=release", id, nil)
	case "give back":
		for _, m := range c.MAAS.Machines() {
			if foreign(m) {
				c.meddle(simulator.AdminKey, http.MethodPost, "machines/"+m.SystemID+"/?op=release", m.SystemID, nil)
			}
		}
	case "delete":
		if c.meddle(simulator.AdminKey, http.MethodDelete, "machines/"+id+"/", id, nil) {
			c.fleet[at] = c.MAAS.AddReady(simulator.Server{})
		}
	}
}
