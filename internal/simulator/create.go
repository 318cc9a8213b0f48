package simulator

import (
	"context"
	"net"
	"net/http"
	"strings"
)

func parseMAC(text string) (string, bool) {
	mac, err := net.ParseMAC(strings.TrimSpace(text))
	return mac.String(), err == nil && len(mac) == 6
}

func (c *call) createMachine() (any, error) {
	if err := c.checkFlags("commission"); err != nil {
		return nil, err
	}
	if c.user == "" {
		return c.enlist()
	}
	commission := c.isAdmin() && (!c.has("commission") || c.flag("commission"))
	mc, err := c.create()
	if mc == nil {
		return nil, err
	}
	if commission && c.checkCommission(mc) == nil { // options that MAAS dislikes just leave the machine New
		if err := c.refuseBoot(mc); err != nil {
			c.removeMachine(mc)
			return nil, err
		}
		return c.startCommissioning(mc)
	}
	return c.show(mc), nil
}

// create checks the form and makes a New record. It may give neither a record nor an error if c.finish is set.
func (c *call) create() (*machine, error) {
	problems := fieldErrors{}
	s := c.parseSettings(nil, problems)
	power, err := c.parsePower(nil, problems)
	if err != nil {
		return nil, err
	}
	macs, err := c.parseMACs(problems)
	if err != nil {
		return nil, err
	}
	if power.powerType != "ipmi" {
		if s.architecture == "" {
			problems.add("architecture", required)
		}
		if len(c.values["mac_addresses"]) == 0 {
			problems.add("mac_addresses", required)
			problems.add("power_type", "Can't set power type to %s without network interfaces", power.powerType)
		}
	}
	if len(problems) > 0 {
		return nil, problems
	}
	if c.clashes(nil, power) {
		_, err := c.databaseConflict()
		return nil, err
	}
	if s.architecture == "" {
		macs = nil
	}
	mc := c.addMachine(s.hostname)
	c.mc = mc
	c.applySettings(mc, s)
	c.setPower(mc, power)
	for _, mac := range macs {
		c.addPhysical(mc, mc.nextNICName(), mac)
	}
	if len(macs) > 0 {
		c.findServer(mc, macs)
	}
	return mc, nil
}

func (c *call) parseMACs(problems fieldErrors) ([]string, error) {
	var macs []string
	for _, text := range c.values["mac_addresses"] {
		mac, ok := parseMAC(text)
		switch {
		case strings.Contains(text, ","):
			return nil, refuse(http.StatusInternalServerError, "'ValidationError' object has no attribute 'message'")
		case !ok:
			problems.add("mac_addresses", "'%s' is not a valid MAC address.", text)
		case c.byMAC[mac] != nil:
			problems.add("mac_addresses", "MAC address %s already in use on %s.", mac, c.byMAC[mac].hostname)
		}
		macs = append(without(macs, mac), mac)
	}
	return macs, nil
}

// databaseConflict hangs, then asks for a retry that can never work.
func (c *call) databaseConflict() (any, error) {
	refused := &refusal{http.StatusConflict,
		"<!DOCTYPE html>\n<html><head><title>Error: Conflict Error</title></head><body>Conflict error.</body></html>\n", "5"}
	c.finish = func(ctx context.Context) (any, error) {
		if err := c.sleep(ctx, conflictTime); err != nil {
			return nil, err
		}
		return nil, refused
	}
	return nil, refused
}

// enlist is the anonymous create that a booting server sends. It takes over a record that seems to be its own.
func (c *call) enlist() (any, error) {
	problems := fieldErrors{}
	power, err := c.parsePower(nil, problems)
	if err != nil {
		return nil, err
	}
	mc := c.recordToTakeOver(power)
	if mc != nil {
		s := c.parseSettings(mc, problems)
		if len(problems) > 0 {
			return nil, problems
		}
		c.mc = mc
		c.applySettings(mc, settings{architecture: s.architecture})
		if power.powerType != "" {
			c.setPower(mc, power)
		}
	} else {
		if mc, err = c.create(); err != nil {
			return nil, err
		}
		if c.flag("commission") {
			mc.enlisting = true
			mc.commissioning = scriptSet{c.nextID("scripts"), resultPending}
			c.setStatus(mc, statusCommissioning)
			c.watch(mc)
		}
	}
	summary := mc.summary()
	summary.Domain.ResourceURI, summary.Zone.ResourceURI = "", ""
	return summary, nil
}

func (c *call) recordToTakeOver(power powerSettings) *machine {
	var candidates []*machine
	if power.powerType == "ipmi" {
		candidates = copyOf(c.byAddress[power.parameters["power_address"]])
	}
	for _, text := range c.values["mac_addresses"] {
		if mac, _ := parseMAC(text); c.byMAC[mac] != nil {
			candidates = append(candidates, c.byMAC[mac])
		}
	}
	return find(candidates, func(mc *machine) bool { return mc.status.in(statusNew, statusCommissioning) })
}
