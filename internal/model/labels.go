package model

import (
	"maps"

	"github.com/maas-agent/maas-agent/api"
)

// SpreadZone is the spread over zones. Any other names a label of the machines.
const SpreadZone = "zone"

// Unplaced is how full a spread takes the group of machines without its label to be. They may
// stand anywhere, so they are the last to be chosen and the first to be given up.
const Unplaced = 1 << 20

// GroupOf is the zone, or the label's value, under which a spread counts a machine.
func GroupOf(machine *api.Machine, spread string) string {
	if spread == SpreadZone {
		return machine.Zone
	}
	return machine.Labels[spread]
}

// Spread is what the allocation's members are balanced over, or "".
func (a *Allocation) Spread() string {
	if a.SpreadZones {
		return SpreadZone
	}
	return a.SpreadLabel
}

// SetSpread stores a request's spread.
func (a *Allocation) SetSpread(spread string) {
	if a.SpreadZones, a.SpreadLabel = spread == SpreadZone, spread; a.SpreadZones {
		a.SpreadLabel = ""
	}
}

// AddLabels puts labels over those that the machine has, and removes those that are empty.
// If that would make more than most, only the new ones stay.
func (r *MachineRecord) AddLabels(labels map[string]string, most int) {
	merged := map[string]string{}
	maps.Copy(merged, r.Labels)
	maps.Copy(merged, labels)
	maps.DeleteFunc(merged, func(_, value string) bool { return value == "" })
	if len(merged) > most {
		maps.DeleteFunc(merged, func(name, _ string) bool { return labels[name] == "" })
	}
	if r.Labels = merged; len(merged) == 0 {
		r.Labels = nil
	}
}
