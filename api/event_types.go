package api

import (
	"path"
	"slices"
	"strings"
)

// EventTypes lists the types of the events that an agent publishes.
func EventTypes() []string {
	var types []string
	add := func(record string, whats ...string) {
		for _, what := range whats {
			types = append(types, "maas."+record+"."+what)
		}
	}
	add("intent", "accepted", "progress", "waiting", "succeeded", "failed", "cancelled", "rejected", "duplicate", "conflict")
	add("machine", "discovered", "status", "changed", "unmatched", "booted", "quarantined", "removed")
	add("allocation", "created", "changed", "drifted", "expiring", "released")
	add("agent", "leader", "maas_unreachable", "maas_reachable", "unreadable")
	return types
}

// EventPattern is an event's type, with or without "maas." in front. A * stands for any text, and intent alone for intent.*.
type EventPattern string

// Fits reports whether an event of this type is meant.
func (p EventPattern) Fits(eventType string) bool {
	pattern := strings.TrimPrefix(string(p), "maas.")
	if !strings.Contains(pattern, ".") {
		pattern += ".*"
	}
	fits, _ := path.Match("maas."+pattern, eventType) // A malformed one fits nothing.
	return fits
}

// Known reports whether any event fits the pattern.
func (p EventPattern) Known() bool { return slices.ContainsFunc(EventTypes(), p.Fits) }
